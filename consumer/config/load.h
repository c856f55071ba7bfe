/* Builds the effective settings: defaults, then the file, then variables, then flags. */
#ifndef WALFERRY_CONFIG_LOAD_H
#define WALFERRY_CONFIG_LOAD_H

#include "base/buffer.h"
#include "config/config.h"

typedef struct Override {
    const char *flag; /* shown as the value's origin */
    char *name;       /* section.key */
    const char *value;
} Override;

typedef struct ConfigSources {
    const char *file; /* NULL for the one that WALFERRY_CONFIG names, if any */
    char *const *environment;
    Override *overrides;
    size_t override_count;
} ConfigSources;

/* Returns NULL on failure. Loading has no side effects, so an earlier Config stays as it is. */
Config *config_load(const ConfigSources *sources, Error *error);

void config_free(Config *config);

#endif
