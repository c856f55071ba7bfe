/*
 * Creating topics, with the settings that each kind needs.
 *
 * A cluster's policy can refuse any setting. The user's settings, and the few of ours that the
 * promises rest on, are then an error. Our other settings are wishes, and are left out.
 */
#ifndef WALFERRY_KAFKA_CREATE_H
#define WALFERRY_KAFKA_CREATE_H

#include "config/topics.h"
#include "kafka/admin.h"

typedef struct TopicPlan {
    const char *name;
    TopicKind kind;
    Millis retention; /* for TOPIC_PIECES only: how long to keep them, or NEVER */
} TopicPlan;

/* Creates the topic unless it exists, and waits until it can be written to. */
bool kafka_create_topic(KafkaClient *client, const TopicPlan *plan, TopicShape *shape,
                        Error *error) MUST_CHECK;

/* Asks whether kafka_create_topic() would succeed, and creates nothing. */
bool kafka_validate_topic(KafkaClient *client, const TopicPlan *plan, Error *error) MUST_CHECK;

/* Creates data topics, and does not wait for them. A name that collides is left for later. */
bool kafka_create_data_topics(KafkaClient *client, const char *const *names, size_t count,
                              Error *error) MUST_CHECK;

/* Returns a shell's command with which an administrator creates the topic, for free(). */
char *kafka_creation_command(const SinkConfig *config, const TopicPlan *plan);

/* Returns the value that [topics] gives a setting, or NULL. */
const char *new_topic_setting(const SinkConfig *config, const char *name);

#endif
