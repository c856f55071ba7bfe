/* Finds the partitions that `tail` reads, and keeps them in step with topics that come and go. */
#ifndef WALFERRY_SUBSCRIBE_FOLLOW_H
#define WALFERRY_SUBSCRIBE_FOLLOW_H

#include "kafka/client.h"

typedef rd_kafka_topic_partition_list_t PartitionList;

/*
 * Returns the partitions of `topic`, or of the pipeline's topics if that is NULL, sorted and each
 * set to its beginning. `has_state` tells whether the pipeline exists, which it can before it has
 * any of those topics.
 */
PartitionList *partitions_find(KafkaClient *client, const char *topic, bool *has_state,
                               Error *error);

/* Returns the index of a partition in a sorted list, or -1. */
int partition_index(const PartitionList *list, const char *topic, int32_t partition);

typedef struct Follower Follower;

/*
 * Takes over the client's assignment. `assigned` is sorted, and stays the caller's. `topic` is as
 * for partitions_find().
 */
Follower *follower_open(KafkaClient *client, const char *topic, const PartitionList *assigned,
                        Error *error);

/* Returns whether the message is one of the follower's hints, which it has then dealt with. */
bool follower_take_hint(Follower *follower, const rd_kafka_message_t *message);

/* Brings the next look at the topics forward, because there is a sign that they have changed. */
void follower_look_soon(Follower *follower);

/* Has the next look assign this partition anew, from its beginning. */
bool follower_restart(Follower *follower, const char *topic, int32_t partition,
                      Error *error) MUST_CHECK;

/* Looks for new and deleted topics, if that is due. */
bool follower_refresh(Follower *follower, Error *error) MUST_CHECK;

/* `follower` may be NULL. */
void follower_close(Follower *follower);

#endif
