/*
 * The Kafka sink puts all that is sent between two commits, records and state alike, into one Kafka
 * transaction. So a read_committed subscriber sees a record if and only if the stored position
 * covers it.
 *
 *   open             There is no producer. The state and the requests can be read, and nobody
 *                    is fenced.
 *   taken over       take_over() has fenced the predecessor, and proved where the state ends.
 *   in transaction   The first send has begun a transaction. commit() leads back to the state
 *                    above.
 *   broken           A call has failed, and only close() may follow.
 *
 * When a coordinator dies, Kafka can commit a transaction in only some of its partitions. So each
 * transaction lists its own records (kafka_spans.h), and a successor checks the last one and
 * finishes it (kafka_mend.c).
 *
 * No error is handled here. A commit that failed may have happened, so the only safe recovery is
 * the pipeline's: a new handle, which fences this one, and a fresh reading of the state.
 *
 * For example, the stored position is 100. The daemon sends the rows up to 180, puts 180 into the
 * state, and commits, but the answer is lost. commit() fails, and the sink is closed. The next
 * sink's take_over() makes Kafka finish or abort that transaction, and the state then says which it
 * was. At 180 the rows are visible, and are skipped. At 100 they are aborted, and are sent again.
 */
#include <stdlib.h>

#include "config/topics.h"
#include "observe/log.h"
#include "service/signals.h"
#include "service/watchdog.h"
#include "sink/kafka_mend.h"
#include "sink/kafka_pace.h"
#include "sink/kafka_requests.h"
#include "sink/kafka_state.h"
#include "sink/kafka_topics.h"

enum {
    ONE_BATCH = 2 * 1024 * 1024, /* about one full batch, as `undelivered` counts bytes */
    RECORD_FRAMING = 32,
    POLL_SLICE = 100,
    LINGER_SLICE = 10,
    FIRST_INIT_TIMEOUT = 4000,
    LAST_INIT_TIMEOUT = 16000,
    COURTESY_ABORT_TIMEOUT = 3000,
    STALL_CHECK_INTERVAL = 3000,
    STALL_GRACE = 1000,
    SURVEY_INTERVAL = 30000,
    QUICK_SURVEY_TIMEOUT = 3000
};

/* This is the key of the record that proves where the state ends. It is never committed. */
#define FENCE_KEY "fence"

typedef struct KafkaSink {
    Sink base;
    const SinkConfig *config;
    KafkaClient *reader;   /* until the first commit */
    KafkaClient *producer; /* from take_over() on */
    KafkaTopics topics;
    char *requests_name;
    char *state_name;
    StateReader state_reader;
    StateVisitor visit; /* the caller's, during read_state() */
    void *visit_context;
    Buffer committed_list; /* this and the next are for the Mender */
    bool list_is_latest;
    int64_t proven_end; /* the offset at which the state ends; -1 until take_over() */
    Topic *state_topic;
    KafkaPace pace;
    SpanList spans;   /* of the open transaction */
    bool has_checked; /* the predecessor's last transaction has been looked at */
    bool warned_of_spans;
    bool in_transaction;
    bool has_committed;
    bool broken; /* a call has failed, and an abort might block */
} KafkaSink;

/* Turns what a transactional call returned into an Error, and destroys it. NULL means success. */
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

static bool open_reader(KafkaSink *sink, Error *error)
{
    if (sink->reader == NULL)
        sink->reader = kafka_open_reader(sink->config, error);
    return sink->reader != NULL;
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

static bool add_request(Sink *base, Bytes request, int64_t served, Error *error)
{
    KafkaSink *sink = (KafkaSink *)base;

    return kafka_add_request(sink->config, sink->requests_name, request, served, error);
}

static bool count_requests(Sink *base, int64_t *end_offset, Error *error)
{
    KafkaSink *sink = (KafkaSink *)base;

    if (sink->producer == NULL && !open_reader(sink, error))
        return false;
    return kafka_count_requests(sink->producer != NULL ? sink->producer : sink->reader,
                                sink->requests_name, end_offset, error);
}

static bool read_requests(Sink *base, int64_t *offset, StateVisitor visit, void *context,
                          Error *error)
{
    KafkaSink *sink = (KafkaSink *)base;

    return kafka_read_requests(sink->config, sink->requests_name, offset, visit, context, error);
}

static Topic *open_topic(Sink *base, const char *name, TopicKind kind, Error *error)
{
    return (Topic *)kafka_open_topic(&((KafkaSink *)base)->topics, name, kind, error);
}

static char *find_collision(Sink *base, const char *name)
{
    return kafka_find_collision(((KafkaSink *)base)->producer, name);
}

static bool prepare_topics(Sink *base, char *const *names, size_t count, bool create, Error *error)
{
    return kafka_prepare_topics(&((KafkaSink *)base)->topics, names, count, create, error);
}

static bool survey_topics(Sink *base, TopicSurvey *surveys, size_t count, Error *error)
{
    KafkaSink *sink = (KafkaSink *)base;

    /*
     * The survey before the first commit is needed to claim the pipeline, so it gets the full time.
     * A later one holds the stream up, and can be skipped.
     */
    return kafka_survey_topics(&sink->topics, surveys, count,
                               sink->has_committed ? QUICK_SURVEY_TIMEOUT : KAFKA_REQUEST_TIMEOUT,
                               error);
}

static void check_pointer(Sink *base, Topic *from, const Topic *pieces)
{
    kafka_check_pointer(&((KafkaSink *)base)->topics, (KafkaTopic *)from,
                        (const KafkaTopic *)pieces);
}

/*
 * Waits until at most `limit` bytes are undelivered.
 *
 * librdkafka retries a record until message.timeout.ms, also when its topic is gone or its broker
 * is frozen. So when nothing has arrived for a while, this looks for such a cause. Finding one, it
 * still gives librdkafka a moment, since a broker that has merely died is replaced without our
 * help. A stop ends the wait only before the first commit, while no change is on its way.
 */
static bool drain_to(KafkaSink *sink, size_t limit, Error *error)
{
    KafkaClient *client = sink->producer;
    Millis check_at = clock_now() + STALL_CHECK_INTERVAL;
    bool has_cause = false;

    while (client->undelivered > limit && client->delivery_error == RD_KAFKA_RESP_ERR_NO_ERROR) {
        size_t before = client->undelivered;

        watchdog_feed();
        if (limit < ONE_BATCH)
            (void)rd_kafka_flush(client->handle, POLL_SLICE); /* fails only by timing out */
        else if (rd_kafka_poll(client->handle, LINGER_SLICE) == 0)
            /* With many partitions, no batch may be full enough to leave by itself. */
            (void)rd_kafka_flush(client->handle, 1);
        pace_note_throttle(&sink->pace, client->throttle);
        client->throttle = 0;
        if (client->undelivered < before) {
            check_at = clock_now() + STALL_CHECK_INTERVAL;
            has_cause = false;
        } else if ((has_cause && clock_now() >= check_at) ||
                   (!sink->has_committed && !check_not_stopped(error))) {
            sink->broken = true;
            return false;
        } else if (clock_now() >= check_at) {
            has_cause = !kafka_check_stall(&sink->topics, error);
            check_at = clock_now() + (has_cause ? STALL_GRACE : STALL_CHECK_INTERVAL);
        }
    }
    if (client->delivery_error == RD_KAFKA_RESP_ERR_NO_ERROR)
        return true;
    sink->broken = true;
    return kafka_fail(client, client->delivery_error, error, "cannot publish");
}

/* Waits as drain_to() does, and tells the pace how fast Kafka delivered meanwhile. */
static bool drain_measured(KafkaSink *sink, size_t limit, bool window_is_full, Error *error)
{
    size_t before = sink->producer->undelivered;
    Millis began = clock_now();

    if (!drain_to(sink, limit, error))
        return false;
    pace_note_wait(&sink->pace, before - sink->producer->undelivered, clock_now() - began,
                   window_is_full);
    return true;
}

static bool make_room(KafkaSink *sink, KafkaTopic *topic, size_t size, Error *error)
{
    const KafkaClient *client = sink->producer;

    if (topic->limits_batches) {
        topic->unflushed += size + RECORD_FRAMING;
        if (topic->unflushed > topic->base.max_record) {
            topic->unflushed = size + RECORD_FRAMING;
            return drain_measured(sink, 0, false, error);
        }
    }
    if (client->undelivered <= sink->pace.window &&
        client->delivery_error == RD_KAFKA_RESP_ERR_NO_ERROR)
        return true;
    return drain_measured(sink, sink->pace.window, true, error);
}

static int32_t partition_of(const KafkaTopic *topic, const Record *record)
{
    if (record->partition != PARTITION_BY_KEY)
        return record->partition;
    if (topic->base.partitions == 1 || record->key.data == NULL)
        return 0;
    return rd_kafka_msg_partitioner_murmur2(topic->handle, record->key.data + record->key_frame,
                                            record->key.size - record->key_frame,
                                            topic->base.partitions, NULL, NULL);
}

static rd_kafka_headers_t *make_headers(const Headers *list)
{
    rd_kafka_headers_t *headers = rd_kafka_headers_new(list->count);

    for (size_t i = 0; i < list->count; i++) {
        Header header = headers_get(list, i);

        /* This fails only on a list that is read-only. */
        (void)rd_kafka_header_add(headers, (const char *)header.name.data,
                                  (ssize_t)header.name.size, header.value.data,
                                  (ssize_t)header.value.size);
    }
    return headers;
}

static rd_kafka_resp_err_t enqueue(KafkaClient *client, KafkaTopic *topic, int32_t partition,
                                   const Record *record)
{
    rd_kafka_headers_t *headers;
    rd_kafka_resp_err_t code;

    if (record->time == 0 && (record->headers == NULL || record->headers->count == 0)) {
        if (rd_kafka_produce(topic->handle, partition, RD_KAFKA_MSG_F_COPY,
                             (void *)record->value.data, record->value.size, record->key.data,
                             record->key.size, topic) != 0)
            return rd_kafka_last_error();
        return RD_KAFKA_RESP_ERR_NO_ERROR;
    }
    headers = make_headers(record->headers != NULL ? record->headers : &(Headers){0});
    code = rd_kafka_producev(
        client->handle, RD_KAFKA_V_RKT(topic->handle), RD_KAFKA_V_PARTITION(partition),
        RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY),
        RD_KAFKA_V_VALUE((void *)record->value.data, record->value.size),
        RD_KAFKA_V_KEY(record->key.data, record->key.size), RD_KAFKA_V_HEADERS(headers),
        RD_KAFKA_V_TIMESTAMP(record->time), RD_KAFKA_V_OPAQUE(topic), RD_KAFKA_V_END);
    if (code != RD_KAFKA_RESP_ERR_NO_ERROR)
        rd_kafka_headers_destroy(headers);
    return code;
}

static bool produce(KafkaSink *sink, const Record *record, Error *error)
{
    KafkaClient *client = sink->producer;
    KafkaTopic *topic = (KafkaTopic *)record->topic;
    int32_t partition = partition_of(topic, record);
    rd_kafka_resp_err_t code;

    /* A refused record does not spoil the transaction, so the result must never be ignored. */
    while ((code = enqueue(client, topic, partition, record)) != RD_KAFKA_RESP_ERR_NO_ERROR) {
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
    span_list_add(&sink->spans, &topic->spans[partition], record->key, record->value);
    return true;
}

static bool begin(KafkaSink *sink, Error *error)
{
    if (sink->producer->commits.resent)
        return fail(error, ERROR_TRANSIENT,
                    "a commit had to be sent to Kafka twice, and the first request could still end "
                    "a later transaction of this producer");
    pace_await_rest(&sink->pace);
    span_list_clear(&sink->spans);
    sink->in_transaction = check_call(sink, rd_kafka_begin_transaction(sink->producer->handle),
                                      "begin a Kafka transaction", error);
    return sink->in_transaction;
}

static bool send_record(Sink *base, const Record *record, int64_t *offset, Error *error)
{
    KafkaSink *sink = (KafkaSink *)base;

    if (!sink->in_transaction && !begin(sink, error))
        return false;
    if (!make_room(sink, (KafkaTopic *)record->topic, record_size(record), error))
        return false;
    if (!produce(sink, record, error))
        return false;
    if (offset == NULL)
        return true;
    if (!drain_measured(sink, 0, false, error))
        return false;
    *offset = ((KafkaTopic *)record->topic)->last_offset;
    /* A retried batch that the broker had already stored can be acknowledged with no offset. */
    if (*offset < 0)
        return fail(error, ERROR_TRANSIENT, "Kafka did not say where in \"%s\" a record was stored",
                    record->topic->name);
    return true;
}

static bool put_state(Sink *base, Bytes key, Bytes value, Error *error)
{
    Record record = {.topic = ((KafkaSink *)base)->state_topic, .key = key, .value = value};

    return send_record(base, &record, NULL, error);
}

/*
 * Every record is delivered first, because librdkafka's own flush inside a commit would wait out
 * its timeout after a refusal. The commit is then one call, as librdkafka mixes up its phases if
 * one is resumed.
 *
 * The call waits until a coordinator that has died is replaced, and has asked the new one too. The
 * old one may have decided to commit without telling any replica, and if it restarts early it acts
 * on that decision in the partitions that it can reach. Giving up would make the next producer
 * abort the same transaction in the other partitions.
 */
static bool end_transaction(Sink *base, Error *error)
{
    KafkaSink *sink = (KafkaSink *)base;
    Millis timeout = millis_min(base->max_open * 2, KAFKA_FAILOVER_TIME);
    int64_t began;
    bool ok;

    /* Full batches leave by themselves, and librdkafka would spin if they were flushed. */
    if (sink->producer->undelivered > ONE_BATCH && !drain_measured(sink, ONE_BATCH, false, error))
        return false;
    began = clock_micros();
    if (!drain_measured(sink, 0, false, error))
        return false;
    sink->in_transaction = false;
    watchdog_excuse(timeout);
    ok = check_call(sink, rd_kafka_commit_transaction(sink->producer->handle, (int)timeout),
                    "commit to Kafka", error);
    pace_note_commit(&sink->pace, began);
    return ok;
}

/* A transaction that holds only the state is in one partition, so it cannot be torn. */
static bool put_spans(KafkaSink *sink, Error *error)
{
    Buffer value = {0};
    bool ok = true;

    if (span_list_count(&sink->spans) < 2)
        return true;
    /* This wait is needed only for a partition that this producer has not written to before. */
    if (!span_list_is_located(&sink->spans) && !drain_measured(sink, 0, false, error))
        return false;
    span_list_locate(&sink->spans);
    if (!span_list_is_located(&sink->spans))
        return fail(error, ERROR_TRANSIENT, "Kafka did not say where a record was stored");
    span_list_pack(&sink->spans, &value);
    if (strlen(SPANS_KEY) + value.size <= sink->state_topic->max_record) {
        ok = put_state(&sink->base, bytes_of(SPANS_KEY), buffer_bytes(&value), error);
    } else if (!sink->warned_of_spans) {
        sink->warned_of_spans = true;
        log_warning("a commit has too many partitions to list in one record of %s, so it would go "
                    "unnoticed if Kafka committed only a part of it",
                    sink->base.state_location);
    }
    buffer_free(&value);
    return ok;
}

static bool commit(Sink *base, Error *error)
{
    KafkaSink *sink = (KafkaSink *)base;
    bool ok = put_spans(sink, error) && end_transaction(base, error);

    sink->has_committed = true;
    /* The reader's threads and sockets would idle for as long as the daemon runs. */
    kafka_close(sink->reader);
    sink->reader = NULL;
    return ok;
}

static bool abort_transaction(KafkaSink *sink, Millis timeout, Error *error)
{
    sink->in_transaction = false;
    watchdog_excuse(timeout);
    return check_call(sink, rd_kafka_abort_transaction(sink->producer->handle, (int)timeout),
                      "abort a Kafka transaction", error);
}

static bool abort_patiently(Sink *base, Error *error)
{
    KafkaSink *sink = (KafkaSink *)base;

    /* An abort drops the records that have not left yet, and their partitions get no marker. */
    return drain_to(sink, 0, error) && abort_transaction(sink, KAFKA_REQUEST_TIMEOUT, error);
}

/*
 * A handle that began while the brokers were coming up can keep waiting for one of them after the
 * others are ready. So the first attempt is short, and each later one has a new handle.
 */
static bool start_transactions(KafkaSink *sink, Error *error)
{
    for (int timeout = FIRST_INIT_TIMEOUT;; timeout *= 2) {
        sink->producer = kafka_open_producer(sink->config, error);
        if (sink->producer == NULL)
            return false;
        watchdog_excuse(timeout);
        if (check_call(sink, rd_kafka_init_transactions(sink->producer->handle, timeout),
                       "start Kafka transactions", error))
            break;
        if (error->kind != ERROR_TRANSIENT || !check_not_stopped(error))
            return false;
        (void)error_advise(error, ERROR_TRANSIENT, "%s",
                           sink->producer->failure == RD_KAFKA_RESP_ERR_CONCURRENT_TRANSACTIONS
                               ? "Kafka is still ending the previous transaction, which can take "
                                 "the brokers' request.timeout.ms after one of them has failed"
                               : "if this lasts, check that there are as many brokers as "
                                 "transaction.state.log.replication.factor asks for");
        if (timeout >= LAST_INIT_TIMEOUT)
            return false;
        log_info("%s; retrying", error->message);
        kafka_close(sink->producer);
    }
    sink->broken = false;
    sink->producer->on_delivered = kafka_note_delivery;
    sink->topics.producer = sink->producer;
    return true;
}

/*
 * Fencing ends the predecessor's writes, but does not show where they end. After a power cut, a
 * leader serves only what it remembers as replicated, which can be seconds short of what it has
 * acknowledged. Resuming from there would publish those seconds again.
 *
 * So this appends a record to the state. Its acknowledgement proves that everything before it is
 * replicated, and the next reading of the state goes on up to its offset. Only the offset is
 * wanted, so the record is aborted, and no reader ever sees it.
 */
static bool take_over(Sink *base, Error *error)
{
    KafkaSink *sink = (KafkaSink *)base;
    Record fence = {.key = bytes_of(FENCE_KEY), .value = bytes_of("")};
    Millis transaction_timeout;
    Millis refresh;

    if (!start_transactions(sink, error))
        return false;
    transaction_timeout = kafka_number(sink->producer, "transaction.timeout.ms");
    base->max_open = transaction_timeout / 2; /* the other half is for the flush and the commit */
    sink->pace = pace_start(transaction_timeout);
    refresh = kafka_number(sink->producer, "topic.metadata.refresh.interval.ms");
    base->survey_interval = refresh > 0 ? millis_min(refresh, SURVEY_INTERVAL) : SURVEY_INTERVAL;
    fence.topic = sink->state_topic = open_topic(base, sink->state_name, TOPIC_STATE, error);
    if (fence.topic == NULL || !send_record(base, &fence, &sink->proven_end, error))
        return false;
    return abort_patiently(base, error);
}

static bool visit_state(void *context, Bytes key, Bytes value)
{
    KafkaSink *sink = context;

    sink->list_is_latest = bytes_equal(key, bytes_of(SPANS_KEY));
    if (sink->list_is_latest) {
        sink->committed_list.size = 0;
        buffer_add(&sink->committed_list, value.data, value.size);
    }
    return sink->visit(sink->visit_context, key, value);
}

static bool read_state(Sink *base, StateVisitor visit, void *context, bool *settled, Error *error)
{
    KafkaSink *sink = (KafkaSink *)base;
    KafkaLog *log = &sink->state_reader.log;

    log->on_progress = base->on_progress;
    log->progress_context = base->context;
    if (!open_reader(sink, error))
        return false;
    log->reader = sink->reader;
    sink->visit = visit;
    sink->visit_context = context;
    log->visit = visit_state;
    log->context = sink;
    if (!kafka_read_state(&sink->state_reader, sink->proven_end, settled, error))
        return false;
    if (sink->proven_end >= 0 && !sink->has_checked)
        sink->has_checked =
            kafka_mend(&(Mender){.sink = base,
                                 .producer = sink->producer,
                                 .state = log,
                                 .state_end = sink->proven_end,
                                 .committed_list = buffer_bytes(&sink->committed_list),
                                 .list_is_latest = sink->list_is_latest,
                                 .commit = end_transaction,
                                 .abort = abort_patiently},
                       error);
    return sink->proven_end < 0 || sink->has_checked;
}

static void close_sink(Sink *base)
{
    KafkaSink *sink = (KafkaSink *)base;
    Error error;

    base->on_topic = NULL;
    if (sink->topics.producer != NULL)
        kafka_learn_from_failure(&sink->topics);
    /*
     * Aborting now spares subscribers a wait. Otherwise the successor or the broker's timeout does
     * it.
     */
    if (sink->in_transaction && !sink->broken &&
        !abort_transaction(sink, COURTESY_ABORT_TIMEOUT, &error))
        log_debug("%s", error.message);
    kafka_close_topics(&sink->topics);
    kafka_close(sink->producer);
    kafka_close(sink->reader);
    span_list_free(&sink->spans);
    buffer_free(&sink->committed_list);
    free(sink->requests_name);
    free(sink->state_name);
    free(base->state_location);
    free(sink);
}

static const SinkOps kafka_ops = {
    .read_state = read_state,
    .find_data = find_data,
    .add_request = add_request,
    .count_requests = count_requests,
    .read_requests = read_requests,
    .take_over = take_over,
    .prepare_topics = prepare_topics,
    .survey_topics = survey_topics,
    .open_topic = open_topic,
    .find_collision = find_collision,
    .check_pointer = check_pointer,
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
    sink->state_reader.log = (KafkaLog){.topic = sink->state_name};
    sink->proven_end = -1;
    sink->topics.sink = &sink->base;
    sink->base.ops = &kafka_ops;
    sink->base.state_location = xprintf("topic \"%s\"", sink->state_name);
    sink->base.keyed = true;
    return &sink->base;
}
