#include "cli/tail_reader.h"

#include <stdlib.h>

#include "cli/tail_topics.h"
#include "observe/log.h"
#include "service/signals.h"

enum {
    POLL_MILLIS = 100,
    REFRESH_MILLIS = 500,
    /* How long --exit waits for a Kafka transaction that was open at the start. */
    OPEN_TRANSACTION_MILLIS = 5000,
    /* How long the start, or --exit, goes on with no answer from a partition. */
    SILENCE_MILLIS = 3 * KAFKA_REQUEST_TIMEOUT
};

/*
 * A partition's end at the start. It is the high watermark rather than the last stable offset: a
 * commit reaches its partitions after the daemon is told, so `wait` followed by `tail --exit` would
 * otherwise miss records.
 */
typedef struct End {
    int64_t offset;
    bool reached;
    bool held; /* all has been read up to an open transaction, which lies before `offset` */
} End;

struct TailReader {
    KafkaClient *client;
    const Options *options;
    PartitionList *partitions; /* those assigned, sorted */
    Millis refresh_at;
    bool warned; /* of the present outage */

    /* Used at the start and with --exit, when `partitions` does not change. */
    End *ends; /* one for each partition */
    int unreached;
    int held;
    Millis progress_at;
};

static bool assign_all(TailReader *reader, Error *error)
{
    rd_kafka_resp_err_t code = rd_kafka_assign(reader->client->handle, reader->partitions);

    reader->progress_at = clock_now();
    return code == RD_KAFKA_RESP_ERR_NO_ERROR ||
           kafka_fail(reader->client, code, error, "cannot choose the partitions to read");
}

/*
 * Moves each partition to its offset in the list. Assigning them again would do that too, but
 * librdkafka 2.0.2 fails an assertion if it is closed while the old fetchers are still stopping.
 */
static bool seek_all(TailReader *reader, Error *error)
{
    rd_kafka_error_t *failure =
        rd_kafka_seek_partitions(reader->client->handle, reader->partitions, KAFKA_REQUEST_TIMEOUT);
    rd_kafka_resp_err_t code = RD_KAFKA_RESP_ERR_NO_ERROR;

    if (failure != NULL) {
        code = rd_kafka_error_code(failure);
        rd_kafka_error_destroy(failure);
    }
    for (int i = 0; code == RD_KAFKA_RESP_ERR_NO_ERROR && i < reader->partitions->cnt; i++)
        code = reader->partitions->elems[i].err;
    reader->progress_at = clock_now();
    return code == RD_KAFKA_RESP_ERR_NO_ERROR ||
           kafka_fail(reader->client, code, error, "cannot choose where to start reading");
}

static bool is_position(const rd_kafka_message_t *message)
{
    return message->rkt != NULL && (message->err == RD_KAFKA_RESP_ERR_NO_ERROR ||
                                    message->err == RD_KAFKA_RESP_ERR__PARTITION_EOF);
}

static int index_of(const TailReader *reader, const rd_kafka_message_t *message)
{
    return partition_index(reader->partitions, rd_kafka_topic_name(message->rkt),
                           message->partition);
}

/* Passes over the errors that the client recovers from by itself, or that a refresh settles. */
static bool check_problem(TailReader *reader, const rd_kafka_message_t *message, Error *error)
{
    const char *topic = message->rkt != NULL ? rd_kafka_topic_name(message->rkt) : "Kafka";

    switch (message->err) {
    case RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART:
    case RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC:
    case RD_KAFKA_RESP_ERR__UNKNOWN_PARTITION:
        log_debug("%s: %s", topic, rd_kafka_message_errstr(message));
        return true;
    case RD_KAFKA_RESP_ERR__AUTO_OFFSET_RESET:
    case RD_KAFKA_RESP_ERR_OFFSET_OUT_OF_RANGE:
        return fail(error, ERROR_FAILED,
                    "records of %s were deleted before they could be read; run tail again", topic);
    default:
        (void)kafka_fail(reader->client, message->err, error, "cannot read from %s", topic);
        if (!error_is_transient(error))
            return false;
        log_warning("%s", error->message);
        return true;
    }
}

static bool check_progress(TailReader *reader, Error *error)
{
    return clock_now() - reader->progress_at < SILENCE_MILLIS ||
           kafka_fail(reader->client, RD_KAFKA_RESP_ERR__TIMED_OUT, error,
                      "cannot read %d of the partitions", reader->unreached);
}

/* The first record or end from a partition that was assigned at its end tells where that is. */
static bool note_end(TailReader *reader, const rd_kafka_message_t *message, Error *error)
{
    int index = index_of(reader, message);
    rd_kafka_topic_partition_t *partition;
    rd_kafka_resp_err_t code;
    int64_t low;

    if (index < 0 || reader->partitions->elems[index].offset != RD_KAFKA_OFFSET_END)
        return true;
    partition = &reader->partitions->elems[index];
    partition->offset = message->offset;
    reader->unreached--;
    reader->progress_at = clock_now();
    /* This is what the fetch reported. A query would give the last stable offset instead. */
    code = rd_kafka_get_watermark_offsets(reader->client->handle, partition->topic,
                                          partition->partition, &low, &reader->ends[index].offset);
    return code == RD_KAFKA_RESP_ERR_NO_ERROR ||
           kafka_fail(reader->client, code, error, "cannot find the end of %s", partition->topic);
}

/* Fills `ends`, and sets each partition's offset to where its next committed record will be. */
static bool find_ends(TailReader *reader, Error *error)
{
    for (int i = 0; i < reader->partitions->cnt; i++)
        reader->partitions->elems[i].offset = RD_KAFKA_OFFSET_END;
    reader->unreached = reader->partitions->cnt;
    if (!assign_all(reader, error))
        return false;
    while (reader->unreached > 0) {
        rd_kafka_message_t *message;
        bool noted;

        if (!check_not_stopped(error) || !check_progress(reader, error))
            return false;
        message = rd_kafka_consumer_poll(reader->client->handle, POLL_MILLIS);
        if (message == NULL)
            continue;
        noted = is_position(message) ? note_end(reader, message, error)
                                     : check_problem(reader, message, error);
        rd_kafka_message_destroy(message);
        if (!noted)
            return false;
    }
    return true;
}

/* Having nothing to read is a mistake, unless the pipeline exists or may yet be started. */
static bool explain_no_topics(const TailReader *reader, bool has_state, Error *error)
{
    const SinkConfig *config = reader->client->config;

    if (reader->options->topic != NULL)
        return fail(error, ERROR_USAGE, "Kafka has no topic \"%s\"; check --topic and --brokers",
                    reader->options->topic);
    if (reader->options->exit_at_end && !has_state)
        return fail(error, ERROR_USAGE,
                    "Kafka has no topics with the prefix \"%s\"; check --slot and "
                    "sink.topic_prefix, or start the pipeline with `walferry run`",
                    config->topic_prefix);
    log_info("no events have been published under the prefix \"%s\" yet", config->topic_prefix);
    return true;
}

static bool start(TailReader *reader, Error *error)
{
    const Options *options = reader->options;
    bool has_state;

    reader->partitions = tail_find_partitions(reader->client, options->topic, &has_state, error);
    if (reader->partitions == NULL)
        return false;
    if (reader->partitions->cnt == 0)
        return explain_no_topics(reader, has_state, error);
    if (options->from_beginning && !options->exit_at_end)
        return assign_all(reader, error);
    reader->ends = xcalloc((size_t)reader->partitions->cnt, sizeof(End));
    if (!find_ends(reader, error))
        return false;
    for (int i = 0; i < reader->partitions->cnt; i++) {
        rd_kafka_topic_partition_t *partition = &reader->partitions->elems[i];
        End *end = &reader->ends[i];

        end->reached = end->offset <= (options->from_beginning ? 0 : partition->offset);
        reader->unreached += !end->reached;
        if (options->from_beginning)
            partition->offset = RD_KAFKA_OFFSET_BEGINNING;
    }
    return seek_all(reader, error);
}

TailReader *tail_reader_open(const SinkConfig *config, const Options *options, Error *error)
{
    TailReader *reader = xcalloc(1, sizeof(*reader));

    reader->options = options;
    reader->client = kafka_open_consumer(config, error);
    if (reader->client == NULL || !start(reader, error)) {
        tail_reader_close(reader);
        return NULL;
    }
    if (!options->exit_at_end)
        log_info("waiting for events; press Ctrl-C to stop");
    return reader;
}

/*
 * Returns whether the message lies before the end. No record need be just before it: markers are.
 */
static bool advance(TailReader *reader, const rd_kafka_message_t *message)
{
    int index = index_of(reader, message);
    bool at_eof = message->err == RD_KAFKA_RESP_ERR__PARTITION_EOF;
    End *end;

    if (index < 0 || reader->ends[index].reached)
        return false;
    end = &reader->ends[index];
    reader->held -= end->held;
    end->reached = message->offset + !at_eof >= end->offset;
    end->held = at_eof && !end->reached;
    reader->held += end->held;
    reader->unreached -= end->reached;
    reader->progress_at = clock_now();
    return message->offset < end->offset;
}

/* A transaction that stays open, as a killed daemon's does, has committed nothing to wait for. */
static bool check_waiting(TailReader *reader, Error *error)
{
    if (reader->held == 0 || reader->held < reader->unreached)
        return reader->unreached == 0 || check_progress(reader, error);
    if (clock_now() - reader->progress_at >= OPEN_TRANSACTION_MILLIS) {
        log_warning("stopping at a Kafka transaction that is still open in %d of the partitions",
                    reader->held);
        reader->unreached = reader->held = 0;
    }
    return true;
}

bool tail_reader_next(TailReader *reader, int timeout, rd_kafka_message_t **message, Error *error)
{
    rd_kafka_message_t *polled = rd_kafka_consumer_poll(reader->client->handle, timeout);
    bool exiting = reader->options->exit_at_end;
    bool fine = true;

    *message = NULL;
    if (polled != NULL) {
        if (!is_position(polled)) {
            fine = check_problem(reader, polled, error);
        } else if ((!exiting || advance(reader, polled)) &&
                   polled->err == RD_KAFKA_RESP_ERR_NO_ERROR) {
            *message = polled;
            return true;
        }
        rd_kafka_message_destroy(polled);
    }
    return fine && (!exiting || check_waiting(reader, error));
}

bool tail_reader_refresh(TailReader *reader, Error *error)
{
    PartitionList *found;
    bool has_state;
    bool assigned;

    if (reader->options->exit_at_end || clock_now() < reader->refresh_at)
        return true;
    found = tail_find_partitions(reader->client, reader->options->topic, &has_state, error);
    reader->refresh_at = clock_now() + REFRESH_MILLIS;
    if (found == NULL) {
        if (error_is_transient(error) && !reader->warned)
            log_warning("%s; trying again", error->message);
        reader->warned = true;
        return error_is_transient(error);
    }
    reader->warned = false;
    assigned = tail_reassign(reader->client, reader->partitions, found, error);
    rd_kafka_topic_partition_list_destroy(reader->partitions);
    reader->partitions = found;
    return assigned;
}

bool tail_reader_finished(const TailReader *reader)
{
    return reader->options->exit_at_end && reader->unreached == 0;
}

void tail_reader_close(TailReader *reader)
{
    if (reader->partitions != NULL)
        rd_kafka_topic_partition_list_destroy(reader->partitions);
    if (reader->client != NULL)
        kafka_close(reader->client);
    free(reader->ends);
    free(reader);
}
