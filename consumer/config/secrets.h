/* Secrets that are given as files: source.password_file, and <secret>_file under [kafka]. */
#ifndef WALFERRY_CONFIG_SECRETS_H
#define WALFERRY_CONFIG_SECRETS_H

#include "config/config.h"

/*
 * Reads those that no higher layer overrides. A relative path starts from `credentials`, which is
 * systemd's directory, or else beside `config_file` if it stands there. Either may be NULL.
 */
bool config_read_secrets(Config *config, const char *credentials, const char *config_file,
                         Error *error) MUST_CHECK;

#endif
