/* What [kafka] may pass to librdkafka. Keys are in lower case. */
#ifndef WALFERRY_CONFIG_KAFKA_PROPERTIES_H
#define WALFERRY_CONFIG_KAFKA_PROPERTIES_H

#include "base/error.h"

bool kafka_property_check(const char *key, const char *value, Error *error) MUST_CHECK;
bool kafka_property_is_secret(const char *key);

/* A secret's name and this make a property of ours: the path of a file that holds the secret. */
#define SECRET_FILE_SUFFIX "_file"

bool kafka_property_is_secret_file(const char *key);

/* "sasl.password" for "sasl.password_file". The caller frees it. */
char *kafka_secret_of_file(const char *key);

#endif
