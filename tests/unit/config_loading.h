/* Loads settings from a scratch file, and checks the outcome. Include this last. */
#ifndef WALFERRY_TESTS_CONFIG_LOADING_H
#define WALFERRY_TESTS_CONFIG_LOADING_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "config/load.h"
#include "config/print.h"

#undef fail /* cmocka has its own */
#include <cmocka.h>

#define LIST(...) ((char *[]){__VA_ARGS__, NULL})

/* Every password in the tests holds this text, and no message or printout may show it. */
#define SECRET "hunter2"

static char *const nothing[] = {NULL};
static char path[] = "/tmp/walferry-config-XXXXXX";
static Error error;

static void write_to(const char *name, Bytes content)
{
    FILE *file = fopen(name, "w");

    assert_non_null(file);
    assert_int_equal(fwrite(content.data, 1, content.size, file), content.size);
    assert_int_equal(fclose(file), 0);
}

/* `sets` holds names and values in turn. If `content` is NULL, the file stays as it is. */
static Config *load(const char *content, char *const *environment, char *const *sets)
{
    Override overrides[8];
    ConfigSources sources = {path, environment, overrides, 0};

    if (content != NULL)
        write_to(path, bytes_of(content));
    for (; *sets != NULL; sets += 2)
        overrides[sources.override_count++] = (Override){"--set", sets[0], sets[1]};
    return config_load(&sources, &error);
}

static Config *accepted(Config *config)
{
    if (config == NULL) {
        fail_msg("%s", error.message);
        abort(); /* not reached, which analysers cannot see */
    }
    return config;
}

static void assert_holds(const char *text, const char *part)
{
    if (strstr(text, part) == NULL)
        fail_msg("expected\n%s\nin\n%s", part, text);
}

static void assert_refused(const Config *config, const char *message)
{
    if (config != NULL)
        fail_msg("accepted, but expected: %s", message);
    assert_int_equal(error.kind, ERROR_USAGE);
    assert_holds(error.message, message);
    assert_null(strstr(error.message, SECRET));
}

/* This also frees the config. */
static void assert_prints(Config *config, const char *part)
{
    Buffer out = {0};

    config_print(accepted(config), &out);
    assert_holds(buffer_text(&out), part);
    assert_null(strstr(buffer_text(&out), SECRET));
    buffer_free(&out);
    config_free(config);
}

static int create_file(void **state)
{
    (void)state;
    return close(mkstemp(path));
}

static int remove_file(void **state)
{
    (void)state;
    return unlink(path);
}

#endif
