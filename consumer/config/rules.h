/* The rules for values that are text. The caller adds the setting's name and place to an error. */
#ifndef WALFERRY_CONFIG_RULES_H
#define WALFERRY_CONFIG_RULES_H

#include "config/config.h"

bool check_publication(const char *text, Error *error) MUST_CHECK;
bool check_utf8(const char *text, Error *error) MUST_CHECK;
bool check_slot(const char *name, Error *error) MUST_CHECK;
bool check_brokers(const char *list, Error *error) MUST_CHECK;
bool check_topic_prefix(const char *prefix, Error *error) MUST_CHECK;
bool check_patterns(const char *list, int parts, Error *error) MUST_CHECK;
bool check_topic_setting(const char *key, const char *value, Error *error) MUST_CHECK;
bool check_route(const char *topic, const char *patterns, Error *error) MUST_CHECK;
bool check_name_route(const char *topic, const char *patterns, Error *error) MUST_CHECK;

/* Returns whether the pipeline keeps the topic for records of its own. */
bool is_reserved_topic(const SinkConfig *config, const char *topic);

#endif
