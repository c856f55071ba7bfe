/* Finding, creating and describing topics. */
#ifndef WALFERRY_SINK_KAFKA_ADMIN_H
#define WALFERRY_SINK_KAFKA_ADMIN_H

#include "sink/kafka_client.h"
#include "sink/sink.h"

typedef struct TopicSettings {
    int64_t max_message_bytes;
    char cleanup_policy[32];
} TopicSettings;

/* Gives 0 if the topic does not exist. Waits until every partition has a leader. */
bool kafka_count_partitions(KafkaClient *client, const char *topic, int32_t *partitions,
                            Error *error) MUST_CHECK;

/* Creates the topic, and waits until it can be written to. */
bool kafka_create_topic(KafkaClient *client, const char *topic, TopicKind kind, int32_t *partitions,
                        Error *error) MUST_CHECK;

/* Creates the data topics that are missing. A name that collides is left for later. */
bool kafka_create_missing(KafkaClient *client, char *const *topics, size_t count,
                          Error *error) MUST_CHECK;

bool kafka_describe_topic(KafkaClient *client, const char *topic, TopicSettings *settings,
                          Error *error) MUST_CHECK;

/* The existing topic that differs from this one only in '.' and '_', or NULL. Free it. */
char *kafka_find_collision(KafkaClient *client, const char *topic);

#endif
