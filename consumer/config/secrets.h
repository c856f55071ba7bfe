/*
 * Decides where each secret comes from, once all settings have been assigned. Files are read here
 * to find mistakes early, and again by service/secret.h for each connection. No command is run.
 */
#ifndef WALFERRY_CONFIG_SECRETS_H
#define WALFERRY_CONFIG_SECRETS_H

#include "config/config.h"

/*
 * A relative path starts from systemd's directory of credentials, or else from the configuration
 * file's folder if it stands in that file.
 */
typedef struct Folders {
    const char *credentials; /* may be NULL */
    const char *config_file; /* empty if there is none */
} Folders;

bool secrets_settle(Config *config, const Folders *folders, Error *error) MUST_CHECK;
void secrets_free(Config *config);

static inline bool secret_is_set(const Secret *secret)
{
    return secret->setting != NULL;
}

/* Returns NULL unless the setting or property `name` takes its value from a file. */
const Secret *secrets_find(const Secrets *secrets, const char *name);

/* The copy is for a thread that may outlive the settings. */
Secret secret_copy(const Secret *secret);
void secret_free(Secret *secret);

#endif
