/* Which topic is called what. These names are public, and can never change. */
#ifndef WALFERRY_RECORD_TOPIC_NAMES_H
#define WALFERRY_RECORD_TOPIC_NAMES_H

#include "config/config.h"
#include "format/format.h"
#include "sink/sink.h"

/* These two are for any role but ROLE_TABLE. The caller frees the name. */
char *own_topic_name(const SinkConfig *config, TopicRole role);
TopicKind own_topic_kind(TopicRole role);

/* The topic of the first route that matches a name of so many parts, or NULL. */
const char *routed_topic(const Properties *routes, const char *const *names, int parts);

/* Returns the topic of the table's route, or else of the template, for free(). Reads only names. */
char *table_topic_name(const SinkConfig *config, const Table *table);

/* Adds to that name whether its route is meant for several tables. The result borrows the name. */
TableTopic table_topic(const SinkConfig *config, const Table *table, const char *name);

/* Whether the table's records could not be told from another's in its topic. Reads only names. */
bool needs_own_topic(const SinkConfig *config, const Table *table);

/* Whether the topic is the state's or a role's, or one that Kafka cannot tell from those. */
bool is_own_topic(const SinkConfig *config, const char *topic);

/* Whether Kafka or a schema registry keeps the name for itself, or refuses it. */
bool is_kafkas_topic(const char *topic);

/* Whether one section of routes names the topic. */
bool has_route_to(const Properties *routes, const char *topic);

/* These two take '.' and '_' for the same, as Kafka does. The table need not exist yet. */
bool collides_with_route(const SinkConfig *config, const char *topic);
bool may_collide_with_table(const SinkConfig *config, const char *topic);

/* Whether a table's topic can be told by its name. If not, is_event_topic() misses those. */
bool table_topics_are_marked(const SinkConfig *config);

/*
 * Whether this pipeline would publish events to the topic: a table's, a route's, or one of
 * -notify, -messages, -schemas and -transactions, by whatever name the format gives it. Not -state,
 * -requests or -large.
 */
bool is_event_topic(const SinkConfig *config, const char *topic);

/* For a message: the table whose topic this is. The caller frees it. */
char *describe_topic_owner(const SinkConfig *config, const char *topic);

/* These two fill the error for a table that must not go to this topic. They return false. */
bool refuse_shared_topic(const SinkConfig *config, const Table *table, const char *topic,
                         Error *error);
bool refuse_repeating_key(const Table *table, const char *topic, Error *error);

#endif
