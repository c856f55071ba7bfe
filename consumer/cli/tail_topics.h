/* Which partitions `tail` reads. */
#ifndef WALFERRY_CLI_TAIL_TOPICS_H
#define WALFERRY_CLI_TAIL_TOPICS_H

#include "sink/kafka_client.h"

typedef rd_kafka_topic_partition_list_t PartitionList;

/*
 * The partitions of `topic`, or of the pipeline's topics if that is NULL, sorted and each set to
 * its beginning. `has_state` tells whether the pipeline exists, which it can without any of those.
 */
PartitionList *tail_find_partitions(KafkaClient *client, const char *topic, bool *has_state,
                                    Error *error);

/* The place of a partition in a sorted list, or -1. */
int partition_index(const PartitionList *list, const char *topic, int32_t partition);

/* Assigns the partitions that only `found` has, and unassigns those that only `known` has. */
bool tail_reassign(KafkaClient *client, const PartitionList *known, const PartitionList *found,
                   Error *error) MUST_CHECK;

#endif
