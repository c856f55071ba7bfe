/* The rules for [registry]. A value may hold a secret, so no message quotes any of it. */
#ifndef WALFERRY_CONFIG_REGISTRY_H
#define WALFERRY_CONFIG_REGISTRY_H

#include "config/config.h"

/* These check one value each, as the functions of rules.h do. */
bool check_registry_urls(const char *list, Error *error) MUST_CHECK;
bool check_registry_headers(const char *list, Error *error) MUST_CHECK;
bool check_one_line(const char *text, Error *error) MUST_CHECK;

/* Call this once every value has been assigned, and the secrets have been read. */
bool registry_config_settle(const Config *config, Error *error) MUST_CHECK;

/* Returns whether records are framed for a registry, and so whether a command needs one. */
static inline bool uses_registry(const SinkConfig *config)
{
    return *config->registry.url != '\0' && format_traits[config->format].has_schemas &&
           !config->to_stdout;
}

#endif
