#include "cli/tail_topics.h"

#include <string.h>

#include "config/topic_suffixes.h"
#include "format/format.h"
#include "pipeline/topic_names.h"

static bool is_named(const SinkConfig *config, const char *topic, const char *suffix)
{
    size_t length = strlen(config->topic_prefix);

    return strncmp(topic, config->topic_prefix, length) == 0 && strcmp(topic + length, suffix) == 0;
}

/* Schemas and transactions describe the changes; they are printed only when asked for. */
static bool is_followed(const SinkConfig *config, const char *topic)
{
    const Convention *convention = format_in_use(config)->convention;

    return is_event_topic(config, topic) && !is_named(config, topic, SUFFIX_SCHEMAS) &&
           !is_named(config, topic,
                     convention != NULL ? convention->transaction_suffix : SUFFIX_TRANSACTIONS);
}

static int compare_to(const rd_kafka_topic_partition_t *item, const char *topic, int32_t partition)
{
    int order = strcmp(item->topic, topic);

    return order != 0 ? order : (item->partition > partition) - (item->partition < partition);
}

static int compare_items(const void *first, const void *second, void *unused)
{
    const rd_kafka_topic_partition_t *other = second;

    (void)unused;
    return compare_to(first, other->topic, other->partition);
}

int partition_index(const PartitionList *list, const char *topic, int32_t partition)
{
    int low = 0;
    int high = list->cnt;

    while (low < high) {
        int middle = low + (high - low) / 2;
        int order = compare_to(&list->elems[middle], topic, partition);

        if (order == 0)
            return middle;
        if (order < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return -1;
}

static void add_partition(PartitionList *list, const char *topic, int32_t partition)
{
    rd_kafka_topic_partition_list_add(list, topic, partition)->offset = RD_KAFKA_OFFSET_BEGINNING;
}

/* Lists all topics even for one, since a broker may create a topic that it is asked about. */
PartitionList *tail_find_partitions(KafkaClient *client, const char *topic, bool *has_state,
                                    Error *error)
{
    const rd_kafka_metadata_t *metadata = kafka_metadata(client, NULL, error);
    PartitionList *list;

    if (metadata == NULL)
        return NULL;
    list = rd_kafka_topic_partition_list_new(1);
    *has_state = false;
    for (int i = 0; i < metadata->topic_cnt; i++) {
        const rd_kafka_metadata_topic_t *found = &metadata->topics[i];

        *has_state |= is_named(client->config, found->topic, SUFFIX_STATE);
        if (topic != NULL ? strcmp(found->topic, topic) != 0
                          : !is_followed(client->config, found->topic))
            continue;
        for (int j = 0; j < found->partition_cnt; j++)
            add_partition(list, found->topic, found->partitions[j].id);
    }
    rd_kafka_metadata_destroy(metadata);
    rd_kafka_topic_partition_list_sort(list, compare_items, NULL);
    return list;
}

typedef rd_kafka_error_t *AssignFunction(rd_kafka_t *handle, const PartitionList *partitions);

static bool apply_to_difference(KafkaClient *client, AssignFunction *apply,
                                const PartitionList *list, const PartitionList *except,
                                Error *error)
{
    PartitionList *difference = rd_kafka_topic_partition_list_new(1);
    rd_kafka_error_t *failure = NULL;

    for (int i = 0; i < list->cnt; i++) {
        if (partition_index(except, list->elems[i].topic, list->elems[i].partition) < 0)
            add_partition(difference, list->elems[i].topic, list->elems[i].partition);
    }
    if (difference->cnt > 0)
        failure = apply(client->handle, difference);
    rd_kafka_topic_partition_list_destroy(difference);
    if (failure == NULL)
        return true;
    error_set(error, ERROR_FAILED, "cannot change the partitions to read: %s",
              rd_kafka_error_string(failure));
    rd_kafka_error_destroy(failure);
    return false;
}

bool tail_reassign(KafkaClient *client, const PartitionList *known, const PartitionList *found,
                   Error *error)
{
    return apply_to_difference(client, rd_kafka_incremental_unassign, known, found, error) &&
           apply_to_difference(client, rd_kafka_incremental_assign, found, known, error);
}
