#include "config/secret_file.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/map.h"
#include "base/text.h"
#include "base/thread.h"
#include "config/assign.h"
#include "config/small_file.h"

typedef struct Remembered {
    char *path; /* first, for NameMap */
    char *secret;
} Remembered;

/* This outlives any Config, because a reload replaces the settings and not the files. */
static NameMap remembered;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

char *secret_without_wrapping(const char *text)
{
    size_t length;

    if (starts_with(text, "\ufeff"))
        text += strlen("\ufeff");
    length = strlen(text);
    while (length > 0 && (text[length - 1] == '\n' || text[length - 1] == '\r'))
        length--;
    return xmemdup(text, length);
}

static char *secret_in(Buffer *content, const char *path, Error *error)
{
    char *secret;

    if (strlen(buffer_text(content)) != content->size) {
        error_set(
            error, ERROR_USAGE,
            "%.1000s holds a NUL byte, as UTF-16 or a binary file does; save it as UTF-8 text",
            path);
        return NULL;
    }
    secret = secret_without_wrapping(buffer_text(content));
    if (*secret != '\0')
        return secret;
    free(secret);
    error_set(error, ERROR_USAGE, "%.1000s is empty; write the secret into it", path);
    return NULL;
}

static void remember(const char *path, const char *secret)
{
    Remembered *entry;

    must(pthread_mutex_lock(&lock));
    entry = name_map_obtain(&remembered, path, sizeof(*entry));
    free(entry->secret);
    entry->secret = xstrdup(secret);
    must(pthread_mutex_unlock(&lock));
}

char *secret_file_read(const char *path, Error *error)
{
    Buffer content = {0};
    char *secret = NULL;

    if (small_file_read(path, "the secret's file", CONFIG_MAX_VALUE, &content, error))
        secret = secret_in(&content, path, error);
    buffer_free(&content);
    if (secret != NULL)
        remember(path, secret);
    return secret;
}

char *secret_file_recall(const char *path)
{
    const Remembered *entry;
    char *secret;

    must(pthread_mutex_lock(&lock));
    entry = name_map_find(&remembered, path);
    secret = entry != NULL ? xstrdup(entry->secret) : NULL;
    must(pthread_mutex_unlock(&lock));
    return secret;
}
