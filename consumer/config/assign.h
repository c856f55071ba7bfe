/*
 * A file, a variable and a flag all change a Config through config_assign(). It also records where
 * each value came from, for `walferry config` and for messages.
 */
#ifndef WALFERRY_CONFIG_ASSIGN_H
#define WALFERRY_CONFIG_ASSIGN_H

#include "config/config.h"

/* Each layer overrides those before it. */
typedef enum Layer { LAYER_DEFAULT, LAYER_FILE, LAYER_ENVIRONMENT, LAYER_FLAG } Layer;

typedef struct Place {
    Layer layer;
    const char *text; /* "walferry.ini:12", "WALFERRY_SLOT" or "--slot" */
} Place;

void origin_record(Config *config, const char *section, const char *key, Place place);

/*
 * Returns where the value came from, which is the default unless another place was recorded. The
 * text is valid until the next place is recorded for the same key.
 */
Place origin_of(const Config *config, const char *section, const char *key);

/* Returns whether the file, a variable or a flag has set the value. */
bool config_is_given(const Config *config, const char *section, const char *key);

void origins_free(Config *config);

enum { CONFIG_MAX_VALUE = 64 * 1024, CONFIG_MAX_PROPERTIES = 1000 };

/* Checks the value, stores it and records its place. An error starts with the place. */
bool config_assign(Config *config, const char *section, const char *key, const char *value,
                   Place place, Error *error) MUST_CHECK;

bool config_check_section(const char *section, Place place, Error *error) MUST_CHECK;

/* Puts the place and the setting's name before an error's message. Returns false. */
bool config_blame(const char *section, const char *key, Place place, Error *error);

/* Fills the error for a setting that does not go with the others. Returns false. */
bool config_refuse(const Config *config, const char *section, const char *key, const char *why,
                   Error *error);

#endif
