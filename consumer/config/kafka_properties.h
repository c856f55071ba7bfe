/* What [kafka] may pass to librdkafka. Keys are in lower case. */
#ifndef WALFERRY_CONFIG_KAFKA_PROPERTIES_H
#define WALFERRY_CONFIG_KAFKA_PROPERTIES_H

#include "base/error.h"

bool kafka_property_check(const char *key, const char *value, Error *error) MUST_CHECK;
bool kafka_property_is_secret(const char *key);

#endif
