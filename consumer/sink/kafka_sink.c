/*
 * The Kafka sink: one Kafka transaction from the first send to each commit.
 *
 * No error is handled here. A commit that failed may have happened, so the only safe recovery is
 * the pipeline's: a new handle, which fences this one, and a fresh reading of the state.
 */
#include <search.h>
#include <stdlib.h>

#include "config/topic_suffixes.h"
#include "observe/log.h"
#include "service/watchdog.h"
#include "sink/kafka_admin.h"
#include "sink/kafka_log.h"
#include "sink/kafka_pace.h"
#include "sink/kafka_requests.h"

enum {
    MAX_UNDELIVERED = 12 * 1024 * 1024,
    ONE_BATCH = 2 * 1024 * 1024,   /* as undelivered bytes count it */
    MAX_RECORD = 64 * 1024 * 1024, /* brokers refuse requests over 100 MB, whatever a topic says */
    BATCH_FRAMING = 128,           /* a batch's header and one record's, generously */
    RECORD_FRAMING = 32,
    POLL_SLICE = 100,
    LINGER_SLICE = 10,
    INIT_TIMEOUT = 30000,
    ABORT_TIMEOUT = 3000
};

typedef struct KafkaTopic {
    Topic base;
    rd_kafka_topic_t *handle;
    /*
     * batch.size is one figure for all topics, and a batch that a topic refuses would be refused on
     * every retry. A topic with a lower limit is flushed before a batch could outgrow it.
     */
    bool limits_batches;
    size_t unflushed;
} KafkaTopic;

typedef struct KafkaSink {
    Sink base;
    const SinkConfig *config;
    KafkaClient *reader;   /* until the state has been read for the last time */
    KafkaClient *producer; /* from take_over() on */
    void *topics;          /* a tsearch() tree of KafkaTopic */
    char *requests_name;
    char *state_name;
    KafkaLog state_log;
    bool state_topic_checked;
    Topic *state_topic;
    KafkaPace pace;
    bool in_transaction;
    bool broken; /* a call has failed, and an abort might block */
} KafkaSink;

/* Takes the error object that the transactional calls return. */
static bool check_call(KafkaSink *sink, rd_kafka_error_t *failure, const char *doing, Error *error)
{
    if (failure == NULL)
        return true;
    sink->broken = true;
    log_debug("librdkafka: %s", rd_kafka_error_string(failure));
    (void)kafka_fail(sink->producer, rd_kafka_error_code(failure), error, "cannot %s", doing);
    rd_kafka_error_destroy(failure);
    return false;
}

static bool check_state_topic(KafkaSink *sink, int32_t partitions, Error *error)
{
    TopicSettings settings;

    if (!kafka_describe_topic(sink->reader, sink->state_name, &settings, error))
        return false;
    if (strcmp(settings.cleanup_policy, "compact") != 0)
        return fail(error, ERROR_OPERATOR,
                    "topic \"%s\" has cleanup.policy=%s, so Kafka would delete the position; run: "
                    "kafka-configs.sh --bootstrap-server %s --alter --topic %s --add-config "
                    "cleanup.policy=compact",
                    sink->state_name, settings.cleanup_policy, sink->config->brokers,
                    sink->state_name);
    if (partitions > 1)
        log_warning("topic \"%s\" has %d partitions; only the first is used", sink->state_name,
                    partitions);
    sink->state_topic_checked = true;
    return true;
}

static bool open_reader(KafkaSink *sink, Error *error)
{
    if (sink->reader == NULL)
        sink->reader = kafka_open_reader(sink->config, error);
    return sink->reader != NULL;
}

static bool read_state(Sink *base, StateVisitor visit, void *context, bool *settled, Error *error)
{
    KafkaSink *sink = (KafkaSink *)base;
    bool taken_over = sink->producer != NULL;
    int32_t partitions;

    *settled = true;
    if (!open_reader(sink, error))
        return false;
    if (!sink->state_topic_checked) {
        if (!kafka_count_partitions(sink->reader, sink->state_name, &partitions, error))
            return false;
        if (partitions == 0 && taken_over)
            return fail(error, ERROR_TRANSIENT, "the brokers disagree whether \"%s\" exists",
                        sink->state_name);
        if (partitions == 0)
            return true;
        if (!check_state_topic(sink, partitions, error))
            return false;
    }
    sink->state_log.visit = visit;
    sink->state_log.context = context;
    return kafka_log_read(sink->reader, &sink->state_log, taken_over, settled, error);
}

static bool find_data(Sink *base, bool (*is_ours)(const SinkConfig *, const char *), char **topic,
                      Error *error)
{
    KafkaSink *sink = (KafkaSink *)base;
    const rd_kafka_metadata_t *metadata;
    bool holds = false;
    bool ok = true;

    *topic = NULL;
    if (!open_reader(sink, error) || (metadata = kafka_metadata(sink->reader, NULL, error)) == NULL)
        return false;
    for (int i = 0; ok && !holds && i < metadata->topic_cnt; i++) {
        if (is_ours(sink->config, metadata->topics[i].topic))
            ok = kafka_topic_holds_data(sink->reader, &metadata->topics[i], &holds, error);
        if (ok && holds)
            *topic = xstrdup(metadata->topics[i].topic);
    }
    rd_kafka_metadata_destroy(metadata);
    return ok;
}

static bool add_request(Sink *base, Bytes request, Error *error)
{
    KafkaSink *sink = (KafkaSink *)base;

    return kafka_add_request(sink->config, sink->requests_name, request, error);
}

static bool count_requests(Sink *base, int64_t *end_offset, Error *error)
{
    KafkaSink *sink = (KafkaSink *)base;

    return (sink->producer != NULL || open_reader(sink, error)) &&
           kafka_count_requests(sink->producer != NULL ? sink->producer : sink->reader,
                                sink->requests_name, end_offset, error);
}

static bool read_requests(Sink *base, int64_t *offset, StateVisitor visit, void *context,
                          Error *error)
{
    KafkaSink *sink = (KafkaSink *)base;

    return kafka_read_requests(sink->config, sink->requests_name, offset, visit, context, error);
}

static int compare_topics(const void *a, const void *b)
{
    return strcmp(((const Topic *)a)->name, ((const Topic *)b)->name);
}

static void free_topic(void *pointer)
{
    KafkaTopic *topic = pointer;

    if (topic->handle != NULL)
        rd_kafka_topic_destroy(topic->handle);
    free(topic->base.name);
    free(topic);
}

/* The handle is made first, so that the metadata fetched here spares the first record a wait. */
static bool prepare_topic(KafkaSink *sink, KafkaTopic *topic, TopicKind kind, Error *error)
{
    KafkaClient *client = sink->producer;
    const char *name = topic->base.name;
    TopicSettings settings;
    int64_t limit;

    topic->handle = rd_kafka_topic_new(client->handle, name, NULL);
    if (topic->handle == NULL)
        return kafka_fail(client, rd_kafka_last_error(), error, "cannot use topic \"%s\"", name);
    if (!kafka_count_partitions(client, name, &topic->base.partitions, error))
        return false;
    if (topic->base.partitions == 0 &&
        !kafka_create_topic(client, name, kind, &topic->base.partitions, error)) {
        if (error->kind == ERROR_USAGE)
            sink->base.collision = kafka_find_collision(client, name);
        return false;
    }
    if (!kafka_describe_topic(client, name, &settings, error))
        return false;
    limit = settings.max_message_bytes < MAX_RECORD ? settings.max_message_bytes : MAX_RECORD;
    topic->base.max_record = limit > BATCH_FRAMING ? (size_t)(limit - BATCH_FRAMING) : 0;
    topic->base.compacted = strstr(settings.cleanup_policy, "compact") != NULL;
    topic->limits_batches = limit < kafka_number(client, "batch.size") + BATCH_FRAMING;
    return true;
}

static Topic *open_topic(Sink *base, const char *name, TopicKind kind, Error *error)
{
    KafkaSink *sink = (KafkaSink *)base;
    KafkaTopic *topic = xcalloc(1, sizeof(*topic));
    Topic **known;

    topic->base.name = xstrdup(name);
    known = tfind(topic, &sink->topics, compare_topics);
    if (known == NULL && prepare_topic(sink, topic, kind, error))
        return *(Topic **)allocated(tsearch(topic, &sink->topics, compare_topics));
    free_topic(topic);
    return known != NULL ? *known : NULL;
}

static bool create_topics(Sink *base, char *const *names, size_t count, Error *error)
{
    return kafka_create_missing(((KafkaSink *)base)->producer, names, count, error);
}

static bool take_over(Sink *base, Error *error)
{
    KafkaSink *sink = (KafkaSink *)base;

    sink->producer = kafka_open_producer(sink->config, error);
    if (sink->producer == NULL)
        return false;
    /* The other half is for the flush and the commit. */
    base->max_open = kafka_number(sink->producer, "transaction.timeout.ms") / 2;
    sink->state_topic = open_topic(base, sink->state_name, TOPIC_STATE, error);
    if (sink->state_topic == NULL ||
        open_topic(base, sink->requests_name, TOPIC_HISTORY, error) == NULL)
        return false;
    if (check_call(sink, rd_kafka_init_transactions(sink->producer->handle, INIT_TIMEOUT),
                   "start Kafka transactions", error))
        return true;
    return error->kind == ERROR_TRANSIENT &&
           error_advise(error, ERROR_TRANSIENT,
                        "if this lasts, check that there are as many brokers as "
                        "transaction.state.log.replication.factor asks for");
}

/* Waits until at most `limit` bytes are undelivered. message.timeout.ms bounds the wait. */
static bool drain_to(KafkaSink *sink, size_t limit, Error *error)
{
    KafkaClient *client = sink->producer;

    while (client->undelivered > limit && client->delivery_error == RD_KAFKA_RESP_ERR_NO_ERROR) {
        watchdog_feed();
        if (limit == 0)
            (void)rd_kafka_flush(client->handle, POLL_SLICE); /* fails only by timing out */
        else if (rd_kafka_poll(client->handle, LINGER_SLICE) == 0)
            (void)rd_kafka_flush(client->handle, 1); /* many partitions, and no batch is full */
    }
    if (client->delivery_error == RD_KAFKA_RESP_ERR_NO_ERROR)
        return true;
    sink->broken = true;
    return kafka_fail(client, client->delivery_error, error, "cannot publish");
}

static bool make_room(KafkaSink *sink, KafkaTopic *topic, size_t size, Error *error)
{
    if (topic->limits_batches) {
        topic->unflushed += size + RECORD_FRAMING;
        if (topic->unflushed > topic->base.max_record) {
            topic->unflushed = size + RECORD_FRAMING;
            return drain_to(sink, 0, error);
        }
    }
    return drain_to(sink, MAX_UNDELIVERED, error);
}

static int32_t partition_of(const KafkaTopic *topic, const Record *record)
{
    if (record->partition != PARTITION_BY_KEY)
        return record->partition;
    if (topic->base.partitions == 1 || record->key.data == NULL)
        return 0;
    return rd_kafka_msg_partitioner_murmur2(topic->handle, record->key.data, record->key.size,
                                            topic->base.partitions, NULL, NULL);
}

static rd_kafka_headers_t *make_headers(Bytes list)
{
    rd_kafka_headers_t *headers = rd_kafka_headers_new(1);
    const char *end = (const char *)list.data + list.size;

    for (const char *name = (const char *)list.data; name < end;) {
        const char *value = name + strlen(name) + 1;

        (void)rd_kafka_header_add(headers, name, -1, value, -1); /* fails only if read-only */
        name = value + strlen(value) + 1;
    }
    return headers;
}

static rd_kafka_resp_err_t enqueue(KafkaClient *client, const KafkaTopic *topic,
                                   const Record *record, bool locate)
{
    int32_t partition = partition_of(topic, record);
    void *opaque = locate ? client : NULL;
    rd_kafka_headers_t *headers;
    rd_kafka_resp_err_t code;

    if (record->headers.size == 0) {
        if (rd_kafka_produce(topic->handle, partition, RD_KAFKA_MSG_F_COPY,
                             (void *)record->value.data, record->value.size, record->key.data,
                             record->key.size, opaque) != 0)
            return rd_kafka_last_error();
        return RD_KAFKA_RESP_ERR_NO_ERROR;
    }
    headers = make_headers(record->headers);
    code =
        rd_kafka_producev(client->handle, RD_KAFKA_V_RKT(topic->handle),
                          RD_KAFKA_V_PARTITION(partition), RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY),
                          RD_KAFKA_V_VALUE((void *)record->value.data, record->value.size),
                          RD_KAFKA_V_KEY(record->key.data, record->key.size),
                          RD_KAFKA_V_HEADERS(headers), RD_KAFKA_V_OPAQUE(opaque), RD_KAFKA_V_END);
    if (code != RD_KAFKA_RESP_ERR_NO_ERROR)
        rd_kafka_headers_destroy(headers);
    return code;
}

static bool produce(KafkaSink *sink, const Record *record, bool locate, Error *error)
{
    KafkaClient *client = sink->producer;
    const KafkaTopic *topic = (const KafkaTopic *)record->topic;
    rd_kafka_resp_err_t code;

    /* A refused record does not spoil the transaction, so the result must never be ignored. */
    while ((code = enqueue(client, topic, record, locate)) != RD_KAFKA_RESP_ERR_NO_ERROR) {
        if (code != RD_KAFKA_RESP_ERR__QUEUE_FULL) {
            sink->broken = true;
            return kafka_fail(client, code, error, "cannot publish to \"%s\"", topic->base.name);
        }
        if (client->undelivered == 0)
            return fail(error, ERROR_USAGE,
                        "a record of %zu bytes for \"%s\" does not fit librdkafka's queue; raise "
                        "or remove queue.buffering.max.kbytes under [kafka]",
                        record->value.size, topic->base.name);
        if (!drain_to(sink, client->undelivered / 2, error))
            return false;
    }
    client->undelivered += record->key.size + record->value.size + KAFKA_RECORD_OVERHEAD;
    return true;
}

static bool begin(KafkaSink *sink, Error *error)
{
    if (sink->producer->commits.resent)
        return fail(error, ERROR_TRANSIENT,
                    "a commit had to be sent to Kafka twice, and the first request could still end "
                    "a later transaction of this producer");
    /* The reader's threads and sockets would idle for as long as the daemon runs. */
    kafka_close(sink->reader);
    sink->reader = NULL;
    pace_await_rest(&sink->pace);
    sink->in_transaction = check_call(sink, rd_kafka_begin_transaction(sink->producer->handle),
                                      "begin a Kafka transaction", error);
    return sink->in_transaction;
}

static bool send_record(Sink *base, const Record *record, int64_t *offset, Error *error)
{
    KafkaSink *sink = (KafkaSink *)base;

    if ((!sink->in_transaction && !begin(sink, error)) ||
        !make_room(sink, (KafkaTopic *)record->topic, record_size(record), error) ||
        !produce(sink, record, offset != NULL, error))
        return false;
    if (offset == NULL)
        return true;
    if (!drain_to(sink, 0, error))
        return false;
    *offset = sink->producer->located;
    /* A retried batch that the broker had already stored can be acknowledged with no offset. */
    return *offset >= 0 || fail(error, ERROR_TRANSIENT,
                                "Kafka did not say where in \"%s\" a "
                                "record was stored",
                                record->topic->name);
}

static bool put_state(Sink *base, Bytes key, Bytes value, Error *error)
{
    Record record = {.topic = ((KafkaSink *)base)->state_topic, .key = key, .value = value};

    return send_record(base, &record, NULL, error);
}

/* One call with a long timeout: librdkafka mixes up its phases if a commit is resumed. */
static bool commit(Sink *base, Error *error)
{
    KafkaSink *sink = (KafkaSink *)base;
    int64_t began;
    bool ok;

    /* Full batches leave by themselves, and librdkafka would spin if they were flushed. */
    if (!drain_to(sink, ONE_BATCH, error))
        return false;
    sink->in_transaction = false;
    watchdog_excuse(base->max_open * 2);
    began = clock_micros();
    ok = check_call(sink,
                    rd_kafka_commit_transaction(sink->producer->handle, (int)base->max_open * 2),
                    "commit to Kafka", error);
    pace_note_commit(&sink->pace, began);
    return ok;
}

static void close_sink(Sink *base)
{
    KafkaSink *sink = (KafkaSink *)base;
    Error error;

    /* A courtesy to subscribers. Otherwise the successor, or the broker's timeout, aborts it. */
    if (sink->in_transaction && !sink->broken &&
        !check_call(sink, rd_kafka_abort_transaction(sink->producer->handle, ABORT_TIMEOUT),
                    "abort the Kafka transaction", &error))
        log_debug("%s", error.message);
    tdestroy(sink->topics, free_topic);
    kafka_close(sink->producer);
    kafka_close(sink->reader);
    free(sink->requests_name);
    free(sink->state_name);
    free(base->state_location);
    free(base->collision);
    free(sink);
}

static const SinkOps kafka_ops = {
    .read_state = read_state,
    .find_data = find_data,
    .add_request = add_request,
    .count_requests = count_requests,
    .read_requests = read_requests,
    .take_over = take_over,
    .create_topics = create_topics,
    .open_topic = open_topic,
    .send = send_record,
    .put_state = put_state,
    .commit = commit,
    .close = close_sink,
};

Sink *kafka_sink_open(const SinkConfig *config)
{
    KafkaSink *sink = xcalloc(1, sizeof(*sink));

    sink->config = config;
    sink->requests_name = xprintf("%s" SUFFIX_REQUESTS, config->topic_prefix);
    sink->state_name = xprintf("%s" SUFFIX_STATE, config->topic_prefix);
    sink->state_log.topic = sink->state_name;
    sink->state_log.next_offset = RD_KAFKA_OFFSET_BEGINNING;
    sink->base.ops = &kafka_ops;
    sink->base.state_location = xprintf("topic \"%s\"", sink->state_name);
    sink->base.keyed = true;
    return &sink->base;
}
