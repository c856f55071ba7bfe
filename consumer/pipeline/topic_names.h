/* Which topic is called what. These names are public, and can never change. */
#ifndef WALFERRY_PIPELINE_TOPIC_NAMES_H
#define WALFERRY_PIPELINE_TOPIC_NAMES_H

#include "config/config.h"
#include "event/table.h"

/* The topic of the first route that matches a name of so many parts, or NULL. */
const char *routed_topic(const Properties *routes, const char *const *names, int parts);

/* Its route's, or <prefix>.<schema>.<table>. Reads only the table's names. The caller frees it. */
char *table_topic_name(const SinkConfig *config, const Table *table);

/*
 * Whether this pipeline would publish events to the topic: a table's, a route's, or one of
 * -notify, -messages, -schemas and -transactions, by whatever name the format gives it. Not -state,
 * -requests or -large.
 */
bool is_event_topic(const SinkConfig *config, const char *topic);

/* For a message: the table whose topic this is. The caller frees it. */
char *describe_topic_owner(const SinkConfig *config, const char *topic);

#endif
