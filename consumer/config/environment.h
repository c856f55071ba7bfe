/* The WALFERRY_* variables. `environment` is laid out as environ is. */
#ifndef WALFERRY_CONFIG_ENVIRONMENT_H
#define WALFERRY_CONFIG_ENVIRONMENT_H

#include "config/config.h"

/* NULL if the variable is not set. */
const char *environment_value(char *const *environment, const char *name);

bool config_read_environment(Config *config, char *const *environment, Error *error) MUST_CHECK;

#endif
