/* The default settings, for the tests and fuzzers that change a few members by hand. */
#ifndef WALFERRY_TESTS_DEFAULT_CONFIG_H
#define WALFERRY_TESTS_DEFAULT_CONFIG_H

#include "config/load.h"

/* The result shares its strings with all others, and is never freed. */
static Config default_config(void)
{
    static const Config *loaded;
    Error error;

    if (loaded == NULL)
        loaded = allocated(config_load(&(ConfigSources){.environment = (char *[]){NULL}}, &error));
    return *loaded;
}

#endif
