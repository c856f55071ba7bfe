/* Finding, creating and describing topics. */
#ifndef WALFERRY_SINK_KAFKA_ADMIN_H
#define WALFERRY_SINK_KAFKA_ADMIN_H

#include "sink/kafka_client.h"
#include "sink/sink.h"

typedef struct TopicSettings {
    int64_t max_message_bytes;
    char cleanup_policy[32];
    bool unclean_election;
} TopicSettings;

/* 0 where the broker does not tell. */
typedef struct BrokerSettings {
    int64_t max_transaction_timeout;
    int64_t transaction_replicas;
} BrokerSettings;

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

/* Asks whether kafka_create_topic() would succeed, and creates nothing. */
bool kafka_validate_topic(KafkaClient *client, const char *topic, TopicKind kind,
                          Error *error) MUST_CHECK;

bool kafka_describe_broker(KafkaClient *client, int32_t broker, BrokerSettings *settings,
                           Error *error) MUST_CHECK;

/* The existing topic that differs from this one only in '.' and '_', or NULL. Free it. */
char *kafka_find_collision(KafkaClient *client, const char *topic);

#endif
