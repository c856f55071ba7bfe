/* The one way in which a file, a variable or a flag changes a Config. */
#ifndef WALFERRY_CONFIG_ASSIGN_H
#define WALFERRY_CONFIG_ASSIGN_H

#include "config/origin.h"

enum { CONFIG_MAX_VALUE = 64 * 1024, CONFIG_MAX_PROPERTIES = 1000 };

/* Checks the value, stores it and records its place. An error starts with the place. */
bool config_assign(Config *config, const char *section, const char *key, const char *value,
                   Place place, Error *error) MUST_CHECK;

bool config_check_section(const char *section, Place place, Error *error) MUST_CHECK;

/* Puts the place and the setting's name before an error's message. Returns false. */
bool config_blame(const char *section, const char *key, Place place, Error *error);

#endif
