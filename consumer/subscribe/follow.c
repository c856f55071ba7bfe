/*
 * Only a list of the whole cluster's topics shows a new one, and that is dear on a large cluster.
 * So the pause between two looks grows while nothing changes. A new table is still found at once:
 * its first row comes with a record in <prefix>-schemas, which is read as a hint.
 */
#include "subscribe/follow.h"

#include <stdlib.h>
#include <string.h>

#include "config/topics.h"
#include "format/format.h"
#include "observe/log.h"
#include "record/topic_names.h"

static bool is_named(const SinkConfig *config, const char *topic, const char *suffix)
{
    size_t length = strlen(config->topic_prefix);

    return strncmp(topic, config->topic_prefix, length) == 0 && strcmp(topic + length, suffix) == 0;
}

/* Schemas and transactions describe the changes; they are printed only when asked for. */
static bool is_followed(const SinkConfig *config, const char *topic)
{
    const Layout *layout = format_in_use(config)->layout;

    return is_event_topic(config, topic) && !is_named(config, topic, SUFFIX_SCHEMAS) &&
           !is_named(config, topic, layout->transaction_suffix);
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

static void partitions_sort(PartitionList *list)
{
    rd_kafka_topic_partition_list_sort(list, compare_items, NULL);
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

/* Kafka cannot list topics by prefix. Our clients never create one by asking for it. */
PartitionList *partitions_find(KafkaClient *client, const char *topic, bool *has_state,
                               Error *error)
{
    const rd_kafka_metadata_t *metadata = kafka_metadata(client, topic, error);
    PartitionList *list;

    if (metadata == NULL)
        return NULL;
    list = rd_kafka_topic_partition_list_new(1);
    *has_state = false;
    for (int i = 0; i < metadata->topic_cnt; i++) {
        const rd_kafka_metadata_topic_t *found = &metadata->topics[i];

        *has_state |= is_named(client->config, found->topic, SUFFIX_STATE);
        if (topic == NULL && !is_followed(client->config, found->topic))
            continue;
        for (int j = 0; j < found->partition_cnt; j++)
            rd_kafka_topic_partition_list_add(list, found->topic, found->partitions[j].id)->offset =
                RD_KAFKA_OFFSET_BEGINNING;
    }
    rd_kafka_metadata_destroy(metadata);
    partitions_sort(list);
    return list;
}

#define SHORTEST_PAUSE 500
#define LONGEST_PAUSE SECONDS(10)
/*
 * A partition counts as deleted only once it has been missing for this long. One broker's answer
 * can be behind, and a partition that came back would be printed again.
 */
#define DELETED_AFTER SECONDS(2)

struct Follower {
    KafkaClient *client;
    const char *topic;
    PartitionList *assigned; /* sorted, and without the hints' partition */
    char *hint_topic;        /* NULL if there is only one topic to follow */
    bool reads_hints;
    Millis looked_at;
    Millis pause;
    Millis missing_since; /* when the answers began to lack an assigned partition, or 0 */
    bool warned;          /* of the present outage */
};

typedef rd_kafka_error_t *AssignFunction(rd_kafka_t *handle, const PartitionList *partitions);

static bool apply(Follower *follower, AssignFunction *function, const PartitionList *list,
                  Error *error)
{
    rd_kafka_error_t *failure = list->cnt > 0 ? function(follower->client->handle, list) : NULL;

    if (failure == NULL)
        return true;
    error_set(error, ERROR_FAILED, "cannot change the partitions to read: %s",
              rd_kafka_error_string(failure));
    rd_kafka_error_destroy(failure);
    return false;
}

/* Assigns or unassigns one partition. If it is assigned, it is read from its end. */
static bool apply_to_one(Follower *follower, AssignFunction *function, const char *topic,
                         int32_t partition, Error *error)
{
    PartitionList *list = rd_kafka_topic_partition_list_new(1);
    bool applied;

    rd_kafka_topic_partition_list_add(list, topic, partition)->offset = RD_KAFKA_OFFSET_END;
    applied = apply(follower, function, list, error);
    rd_kafka_topic_partition_list_destroy(list);
    return applied;
}

Follower *follower_open(KafkaClient *client, const char *topic, const PartitionList *assigned,
                        Error *error)
{
    Follower *follower = xcalloc(1, sizeof(*follower));

    *follower = (Follower){.client = client,
                           .topic = topic,
                           .assigned = rd_kafka_topic_partition_list_copy(assigned),
                           .looked_at = clock_now(),
                           .pause = SHORTEST_PAUSE};
    if (topic != NULL)
        return follower;
    /* If that topic does not exist yet, the client keeps asking for it. */
    follower->hint_topic = xprintf("%s" SUFFIX_SCHEMAS, client->config->topic_prefix);
    follower->reads_hints = true;
    if (apply_to_one(follower, rd_kafka_incremental_assign, follower->hint_topic, 0, error))
        return follower;
    follower_close(follower);
    return NULL;
}

bool follower_take_hint(Follower *follower, const rd_kafka_message_t *message)
{
    Error error;

    if (follower->hint_topic == NULL || message->rkt == NULL ||
        strcmp(rd_kafka_topic_name(message->rkt), follower->hint_topic) != 0)
        return false;
    if (message->err == RD_KAFKA_RESP_ERR_NO_ERROR ||
        message->err == RD_KAFKA_RESP_ERR__PARTITION_EOF) {
        follower_look_soon(follower);
        return true;
    }
    log_debug("%s: %s", follower->hint_topic, rd_kafka_message_errstr(message));
    /*
     * Hints only save time, so a user who may not read them does without. The topic is unassigned,
     * or the client would ask for it for ever.
     */
    if (message->err == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED && follower->reads_hints) {
        follower->reads_hints = false;
        if (!apply_to_one(follower, rd_kafka_incremental_unassign, follower->hint_topic, 0, &error))
            log_debug("%s", error.message);
    }
    return true;
}

void follower_look_soon(Follower *follower)
{
    follower->pause = SHORTEST_PAUSE;
}

bool follower_restart(Follower *follower, const char *topic, int32_t partition, Error *error)
{
    follower_look_soon(follower);
    if (!rd_kafka_topic_partition_list_del(follower->assigned, topic, partition))
        return true;
    return apply_to_one(follower, rd_kafka_incremental_unassign, topic, partition, error);
}

/* Adds to `out` the partitions of `list` that `except` lacks, each set to its beginning. */
static void add_difference(PartitionList *out, const PartitionList *list,
                           const PartitionList *except)
{
    for (int i = 0; i < list->cnt; i++) {
        const rd_kafka_topic_partition_t *item = &list->elems[i];

        if (partition_index(except, item->topic, item->partition) < 0)
            rd_kafka_topic_partition_list_add(out, item->topic, item->partition)->offset =
                RD_KAFKA_OFFSET_BEGINNING;
    }
}

/* Makes `found` the assignment, and takes that list over. */
static bool reassign(Follower *follower, PartitionList *found, Error *error)
{
    PartitionList *added = rd_kafka_topic_partition_list_new(1);
    PartitionList *missing = rd_kafka_topic_partition_list_new(1);
    bool ok = true;

    add_difference(added, found, follower->assigned);
    add_difference(missing, follower->assigned, found);
    if (missing->cnt == 0 || follower->missing_since == 0)
        follower->missing_since = missing->cnt > 0 ? clock_now() : 0;
    if (missing->cnt > 0 && clock_now() - follower->missing_since >= DELETED_AFTER) {
        ok = apply(follower, rd_kafka_incremental_unassign, missing, error);
        follower->missing_since = 0;
    } else {
        for (int i = 0; i < missing->cnt; i++)
            (void)rd_kafka_topic_partition_list_add(found, missing->elems[i].topic,
                                                    missing->elems[i].partition);
        partitions_sort(found);
    }
    ok = ok && apply(follower, rd_kafka_incremental_assign, added, error);
    if (added->cnt > 0 || missing->cnt > 0)
        follower_look_soon(follower);
    rd_kafka_topic_partition_list_destroy(added);
    rd_kafka_topic_partition_list_destroy(missing);
    rd_kafka_topic_partition_list_destroy(follower->assigned);
    follower->assigned = found;
    return ok;
}

bool follower_refresh(Follower *follower, Error *error)
{
    PartitionList *found;
    bool has_state;

    if (clock_now() < follower->looked_at + follower->pause)
        return true;
    found = partitions_find(follower->client, follower->topic, &has_state, error);
    follower->looked_at = clock_now();
    if (found == NULL) {
        /* A login that has worked and now fails is being changed, or its broker is starting. */
        if (!error_is_transient(error) && !error->login_refused)
            return false;
        if (!follower->warned)
            log_warning("%s; trying again", error->message);
        follower->warned = true;
        follower->missing_since = 0;
        follower_look_soon(follower);
        return true;
    }
    if (follower->warned)
        log_info("Kafka answers again");
    follower->warned = false;
    /* A look at a single topic is cheap, and has no hints to go by. */
    if (follower->topic == NULL)
        follower->pause = millis_min(follower->pause * 2, LONGEST_PAUSE);
    return reassign(follower, found, error);
}

void follower_close(Follower *follower)
{
    if (follower == NULL)
        return;
    rd_kafka_topic_partition_list_destroy(follower->assigned);
    free(follower->hint_topic);
    free(follower);
}
