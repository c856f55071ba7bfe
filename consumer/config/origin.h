/* Where each effective value came from, for `walferry config` and for messages. */
#ifndef WALFERRY_CONFIG_ORIGIN_H
#define WALFERRY_CONFIG_ORIGIN_H

#include "config/config.h"

/* Each overrides those before it. */
typedef enum Layer { LAYER_DEFAULT, LAYER_FILE, LAYER_ENVIRONMENT, LAYER_FLAG } Layer;

typedef struct Place {
    Layer layer;
    const char *text; /* "walferry.ini:12", "WALFERRY_SLOT" or "--slot" */
} Place;

void origin_record(Config *config, const char *section, const char *key, Place place);

/* The default's place unless another was recorded. Valid until the next one is. */
Place origin_of(const Config *config, const char *section, const char *key);

void origins_free(Config *config);

#endif
