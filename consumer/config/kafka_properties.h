/* Decides which properties of [kafka] may be passed to librdkafka. Keys are in lower case. */
#ifndef WALFERRY_CONFIG_KAFKA_PROPERTIES_H
#define WALFERRY_CONFIG_KAFKA_PROPERTIES_H

#include "config/config.h"

#define KAFKA_PASSWORD "sasl.password"
#define KAFKA_EXTENSIONS "sasl.oauthbearer.extensions"

/* These two properties are ours. */
#define KAFKA_TOKEN_COMMAND "sasl.oauthbearer.token_command"
#define KAFKA_TOKEN_FILE "sasl.oauthbearer.token_file"

bool kafka_property_check(const char *key, const char *value, Error *error) MUST_CHECK;
bool kafka_property_is_secret(const char *key);

/* A secret's name with this suffix is a property of ours, which names a file holding the secret. */
#define SECRET_FILE_SUFFIX "_file"

bool kafka_property_is_secret_file(const char *key);

/*
 * `key` comes from a variable, and has a dot for each underscore. This puts the last underscore
 * back if that makes the name of a property.
 */
void kafka_property_restore_underscore(char *key);

/* Checks that with these properties librdkafka would log in with a token of ours. */
bool kafka_properties_check_for_token(const Properties *kafka, Error *error) MUST_CHECK;

/* Checks a list of SASL extensions, which is name=value pairs with commas between them. */
bool kafka_extensions_check(const char *list, Error *error) MUST_CHECK;

/* Returns the names and values of such a list in turn. The caller frees them and the array. */
char **kafka_extensions_split(const char *list, size_t *count);

#endif
