/*
 * A subscription returns only committed records, in each partition's order. With --exit it returns
 * those that lay before the partition's end at the start, and none after it.
 *
 *   finding ends   Each partition is assigned at its end, and its first answer shows where that
 *                  is. --from-beginning without --exit needs no ends, and skips this.
 *   following      Without --exit, records are returned for ever, and the Follower adds and
 *                  removes partitions.
 *   draining       With --exit, each partition is read until it is `reached`. One that waits
 *                  behind an open transaction is `held`.
 *   finished       No partition is unreached, or all that are have been held for five seconds.
 *
 * For example, `wait` has just returned, and `tail --from-beginning --exit` starts. A partition
 * holds committed records up to offset 40, and records 40 to 49 of the last transaction, whose
 * commit marker has not arrived yet. Its end is 50. The consumer reports the end of the partition
 * at 40, so the partition is held. Then the marker arrives, and record 49 makes it reached. Had the
 * daemon been killed before its commit, the partition would have stayed held, and `tail` would have
 * stopped with a warning.
 */
#include "subscribe/subscription.h"

#include <stdlib.h>

#include "kafka/failure.h"
#include "kafka/log.h"
#include "observe/log.h"
#include "service/signals.h"
#include "subscribe/follow.h"

enum {
    POLL_MILLIS = 100,
    WAKE_BYTES = 4 * 1024 * 1024,
    WAKE_MILLIS = 1,
    /* Without --exit, the start waits this long for partitions that do not answer. */
    STRAGGLER_MILLIS = 3000,
    /* --exit waits this long for a Kafka transaction that was open at the start. */
    OPEN_TRANSACTION_MILLIS = 5000,
    /* --exit fails after this long with no answer from a partition. */
    SILENCE_MILLIS = 3 * KAFKA_REQUEST_TIMEOUT
};

/*
 * This is where a partition ended at the start. It is the high watermark rather than the last
 * stable offset. A commit reaches its partitions after the daemon is told of it, so `wait` followed
 * by `tail --exit` would otherwise miss records.
 */
typedef struct PartitionEnd {
    int64_t offset;
    int64_t first; /* where it began then */
    bool reached;
    bool held; /* all has been read up to an open transaction, which lies before `offset` */
} PartitionEnd;

struct Subscription {
    KafkaClient *client;
    Extent extent;
    Follower *follower; /* NULL during the start, and with --exit */
    size_t run_bytes;   /* taken from the queue since the brokers were last woken */

    /* The rest is used during the start, and with --exit. */
    PartitionList *partitions; /* those that were there at the start, sorted */
    PartitionEnd *ends;        /* one for each partition */
    int unreached;
    int held;
    Millis progress_at;
};

static bool assign_all(Subscription *subscription, Error *error)
{
    rd_kafka_resp_err_t code =
        rd_kafka_assign(subscription->client->handle, subscription->partitions);

    subscription->progress_at = clock_now();
    if (code != RD_KAFKA_RESP_ERR_NO_ERROR)
        return kafka_fail(subscription->client, code, error,
                          "cannot choose the partitions to read");
    return true;
}

/*
 * Moves each partition whose end has been found to its offset in the list. Assigning them again
 * would do that too, but librdkafka 2.0.2 fails an assertion if it is closed while the old fetchers
 * are still stopping.
 */
static bool seek_all(Subscription *subscription, Error *error)
{
    PartitionList *moves = rd_kafka_topic_partition_list_new(subscription->partitions->cnt);
    rd_kafka_resp_err_t code = RD_KAFKA_RESP_ERR_NO_ERROR;
    rd_kafka_error_t *failure = NULL;

    for (int i = 0; i < subscription->partitions->cnt; i++) {
        const rd_kafka_topic_partition_t *item = &subscription->partitions->elems[i];

        if (item->offset != RD_KAFKA_OFFSET_END)
            rd_kafka_topic_partition_list_add(moves, item->topic, item->partition)->offset =
                item->offset;
    }
    if (moves->cnt > 0)
        failure =
            rd_kafka_seek_partitions(subscription->client->handle, moves, KAFKA_REQUEST_TIMEOUT);
    if (failure != NULL) {
        code = rd_kafka_error_code(failure);
        rd_kafka_error_destroy(failure);
    }
    for (int i = 0; code == RD_KAFKA_RESP_ERR_NO_ERROR && i < moves->cnt; i++)
        code = moves->elems[i].err;
    rd_kafka_topic_partition_list_destroy(moves);
    subscription->progress_at = clock_now();
    if (code != RD_KAFKA_RESP_ERR_NO_ERROR)
        return kafka_fail(subscription->client, code, error,
                          "cannot choose where to start reading");
    return true;
}

/* Returns whether the message tells an offset, as a record or the end of a partition does. */
static bool is_position(const rd_kafka_message_t *message)
{
    return message->rkt != NULL && (message->err == RD_KAFKA_RESP_ERR_NO_ERROR ||
                                    message->err == RD_KAFKA_RESP_ERR__PARTITION_EOF);
}

static int index_of(const Subscription *subscription, const rd_kafka_message_t *message)
{
    return partition_index(subscription->partitions, rd_kafka_topic_name(message->rkt),
                           message->partition);
}

/* An offset is out of range at either end: retention has passed it, or the topic is a new one. */
static bool handle_lost_offset(Subscription *subscription, const rd_kafka_message_t *message,
                               const char *topic, Error *error)
{
    int64_t first;

    if (subscription->follower != NULL &&
        kafka_find_offset(subscription->client, topic, message->partition,
                          RD_KAFKA_OFFSET_BEGINNING, KAFKA_REQUEST_TIMEOUT,
                          &first) == RD_KAFKA_RESP_ERR_NO_ERROR &&
        message->offset >= first) {
        log_warning("partition %d of %s is shorter than it was, as when a topic is created again; "
                    "reading it from its beginning",
                    (int)message->partition, topic);
        return follower_restart(subscription->follower, topic, message->partition, error);
    }
    return fail(error, ERROR_FAILED,
                "records of %s were deleted before they could be read; run this again", topic);
}

/* Passes over the errors that the client recovers from by itself, or that a refresh settles. */
static bool check_problem(Subscription *subscription, const rd_kafka_message_t *message,
                          Error *error)
{
    const char *topic = message->rkt != NULL ? rd_kafka_topic_name(message->rkt) : "Kafka";

    switch (message->err) {
    case RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART:
    case RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC:
    case RD_KAFKA_RESP_ERR__UNKNOWN_PARTITION:
        log_debug("%s: %s", topic, rd_kafka_message_errstr(message));
        if (subscription->follower != NULL)
            follower_look_soon(subscription->follower);
        return true;
    case RD_KAFKA_RESP_ERR__AUTO_OFFSET_RESET:
    case RD_KAFKA_RESP_ERR_OFFSET_OUT_OF_RANGE:
        return handle_lost_offset(subscription, message, topic, error);
    default:
        (void)kafka_fail(subscription->client, message->err, error, "cannot read from %s", topic);
        if (!error_is_transient(error))
            return false;
        log_warning("%s", error->message);
        return true;
    }
}

static bool check_progress(Subscription *subscription, Error *error)
{
    if (clock_now() - subscription->progress_at >= SILENCE_MILLIS)
        return kafka_fail(subscription->client, RD_KAFKA_RESP_ERR__TIMED_OUT, error,
                          "cannot read %d of the partitions", subscription->unreached);
    return true;
}

/* The first record or end from a partition that was assigned at its end tells where that is. */
static bool note_end(Subscription *subscription, const rd_kafka_message_t *message, Error *error)
{
    int index = index_of(subscription, message);
    rd_kafka_topic_partition_t *partition;
    rd_kafka_resp_err_t code;

    if (index < 0 || subscription->partitions->elems[index].offset != RD_KAFKA_OFFSET_END)
        return true;
    partition = &subscription->partitions->elems[index];
    partition->offset = message->offset;
    subscription->unreached--;
    subscription->progress_at = clock_now();
    /* This is what the fetch reported. A query would give the last stable offset instead. */
    code = rd_kafka_get_watermark_offsets(subscription->client->handle, partition->topic,
                                          partition->partition, &subscription->ends[index].first,
                                          &subscription->ends[index].offset);
    if (code != RD_KAFKA_RESP_ERR_NO_ERROR)
        return kafka_fail(subscription->client, code, error, "cannot find the end of %s",
                          partition->topic);
    return true;
}

/* Fills `ends`, and sets each partition's offset to where its next committed record will be. */
static bool find_ends(Subscription *subscription, Error *error)
{
    for (int i = 0; i < subscription->partitions->cnt; i++)
        subscription->partitions->elems[i].offset = RD_KAFKA_OFFSET_END;
    subscription->unreached = subscription->partitions->cnt;
    if (!assign_all(subscription, error))
        return false;
    while (subscription->unreached > 0) {
        rd_kafka_message_t *message;
        bool noted;

        if (!subscription->extent.exit_at_end &&
            clock_now() - subscription->progress_at >= STRAGGLER_MILLIS) {
            log_warning(
                "%d of the partitions do not answer; each is read from its end once it does",
                subscription->unreached);
            return true;
        }
        if (!check_not_stopped(error) || !check_progress(subscription, error))
            return false;
        message = rd_kafka_consumer_poll(subscription->client->handle, POLL_MILLIS);
        if (message == NULL)
            continue;
        noted = is_position(message) ? note_end(subscription, message, error)
                                     : check_problem(subscription, message, error);
        rd_kafka_message_destroy(message);
        if (!noted)
            return false;
    }
    return true;
}

/* Having nothing to read is a mistake, unless the pipeline exists or may yet be started. */
static bool explain_no_topics(const Subscription *subscription, bool has_state, Error *error)
{
    const SinkConfig *config = subscription->client->config;

    if (subscription->extent.topic != NULL)
        return fail(error, ERROR_USAGE, "Kafka has no topic \"%s\"; check --topic and --brokers",
                    subscription->extent.topic);
    if (subscription->extent.exit_at_end && !has_state)
        return fail(error, ERROR_USAGE,
                    "Kafka has no topics with the prefix \"%s\"; check --slot and "
                    "sink.topic_prefix, or start the pipeline with `walferry run`",
                    config->topic_prefix);
    log_info("no events have been published under the prefix \"%s\" yet", config->topic_prefix);
    return true;
}

static bool start(Subscription *subscription, Error *error)
{
    const Extent *extent = &subscription->extent;
    bool has_state = true;

    subscription->partitions =
        extent->starts != NULL
            ? rd_kafka_topic_partition_list_copy(extent->starts)
            : partitions_find(subscription->client, extent->topic, &has_state, error);
    if (subscription->partitions == NULL)
        return false;
    if (subscription->partitions->cnt == 0)
        return explain_no_topics(subscription, has_state, error);
    if (extent->from_beginning && !extent->exit_at_end)
        return assign_all(subscription, error);
    subscription->ends = xcalloc((size_t)subscription->partitions->cnt, sizeof(PartitionEnd));
    if (!find_ends(subscription, error))
        return false;
    for (int i = 0; i < subscription->partitions->cnt; i++) {
        rd_kafka_topic_partition_t *partition = &subscription->partitions->elems[i];
        PartitionEnd *end = &subscription->ends[i];

        if (extent->starts != NULL)
            partition->offset = extent->starts->elems[i].offset;
        else if (extent->from_beginning)
            partition->offset = RD_KAFKA_OFFSET_BEGINNING;
        end->reached = end->offset <= (partition->offset < 0 ? 0 : partition->offset);
        subscription->unreached += !end->reached;
    }
    return seek_all(subscription, error);
}

/*
 * librdkafka keeps asking a broker that has frozen until a request times out, by default after a
 * minute, so the timeout is shorter here. Fetches are smaller in proportion, so that a slow link
 * still gets each through in time.
 */
Properties subscription_properties(const Properties *given)
{
    Properties all = {.items = xcalloc(given->count + 2, sizeof(Property))};
    bool has_size_limit = false;

    for (size_t i = 0; i < given->count; i++)
        has_size_limit |= strstr(given->items[i].key, "message.max.bytes") != NULL;
    all.items[all.count++] = (Property){"socket.timeout.ms", "15000"};
    /* librdkafka refuses a fetch size that does not agree with those limits. */
    if (!has_size_limit)
        all.items[all.count++] = (Property){"fetch.max.bytes", "2097152"};
    for (size_t i = 0; i < given->count; i++)
        all.items[all.count++] = given->items[i];
    return all;
}

Subscription *subscription_open(const SinkConfig *config, Extent extent, Error *error)
{
    Subscription *subscription = xcalloc(1, sizeof(*subscription));

    subscription->extent = extent;
    subscription->client = kafka_open_consumer(config, error);
    if (subscription->client == NULL || !start(subscription, error)) {
        subscription_close(subscription);
        return NULL;
    }
    if (extent.exit_at_end)
        return subscription;
    subscription->follower =
        follower_open(subscription->client, extent.topic, subscription->partitions, error);
    if (subscription->follower == NULL) {
        subscription_close(subscription);
        return NULL;
    }
    log_info("waiting for events; press Ctrl-C to stop");
    return subscription;
}

/*
 * Notes how far the message's partition has been read, and returns whether the message lies before
 * its end. The last offset may be a marker's, so the end-of-partition report counts too.
 */
static bool advance(Subscription *subscription, const rd_kafka_message_t *message)
{
    int index = index_of(subscription, message);
    bool at_eof = message->err == RD_KAFKA_RESP_ERR__PARTITION_EOF;
    PartitionEnd *end;

    if (index < 0 || subscription->ends[index].reached)
        return false;
    end = &subscription->ends[index];
    subscription->held -= end->held;
    end->reached = message->offset + !at_eof >= end->offset;
    end->held = at_eof && !end->reached;
    subscription->held += end->held;
    subscription->unreached -= end->reached;
    subscription->progress_at = clock_now();
    return message->offset < end->offset;
}

/* A transaction that stays open, as a killed daemon's does, has committed nothing to wait for. */
static bool check_waiting(Subscription *subscription, Error *error)
{
    if (subscription->held == 0 || subscription->held < subscription->unreached)
        return subscription->unreached == 0 || check_progress(subscription, error);
    if (clock_now() - subscription->progress_at >= OPEN_TRANSACTION_MILLIS) {
        log_warning("stopping at a Kafka transaction that is still open in %d of the partitions",
                    subscription->held);
        subscription->unreached = subscription->held = 0;
    }
    return true;
}

/*
 * librdkafka stops fetching while its queue is full, and before 2.2 it looks again only a second
 * later. Any request to the broker wakes it, so one is sent when a long run of records has ended.
 */
static rd_kafka_message_t *poll_and_wake(Subscription *subscription, int timeout)
{
    KafkaClient *client = subscription->client;
    rd_kafka_message_t *message = rd_kafka_consumer_poll(client->handle, 0);
    int64_t offset;

    if (message != NULL) {
        subscription->run_bytes += message->len + KAFKA_RECORD_OVERHEAD;
        if (subscription->run_bytes >= WAKE_BYTES && is_position(message)) {
            subscription->run_bytes = 0;
            if (kafka_find_offset(client, rd_kafka_topic_name(message->rkt), message->partition,
                                  RD_KAFKA_OFFSET_END, WAKE_MILLIS, &offset) != 0)
                log_debug("a broker was slow to answer");
        }
        return message;
    }
    return timeout > 0 ? rd_kafka_consumer_poll(client->handle, timeout) : NULL;
}

bool subscription_next(Subscription *subscription, int timeout, rd_kafka_message_t **message,
                       Error *error)
{
    rd_kafka_message_t *polled = poll_and_wake(subscription, timeout);
    bool exiting = subscription->extent.exit_at_end;
    bool ok = true;

    *message = NULL;
    if (polled != NULL) {
        bool is_hint = !exiting && follower_take_hint(subscription->follower, polled);

        if (!is_hint && is_position(polled)) {
            bool is_wanted = !exiting || advance(subscription, polled);

            if (is_wanted && polled->err == RD_KAFKA_RESP_ERR_NO_ERROR) {
                *message = polled;
                return true;
            }
        } else if (!is_hint) {
            ok = check_problem(subscription, polled, error);
        }
        rd_kafka_message_destroy(polled);
    }
    if (ok && exiting)
        return check_waiting(subscription, error);
    return ok;
}

bool subscription_refresh(Subscription *subscription, Error *error)
{
    return subscription->follower == NULL || follower_refresh(subscription->follower, error);
}

bool subscription_finished(const Subscription *subscription)
{
    return subscription->extent.exit_at_end && subscription->unreached == 0;
}

Stretch subscription_stretch(const Subscription *subscription, int index)
{
    return (Stretch){subscription->ends[index].first, subscription->ends[index].offset};
}

void subscription_close(Subscription *subscription)
{
    follower_close(subscription->follower);
    if (subscription->partitions != NULL)
        rd_kafka_topic_partition_list_destroy(subscription->partitions);
    kafka_close(subscription->client);
    free(subscription->ends);
    free(subscription);
}
