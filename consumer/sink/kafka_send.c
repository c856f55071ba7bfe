/* Hands records to librdkafka, no faster than Kafka takes them, and waits for their delivery. */
#include <inttypes.h>

#include "kafka/failure.h"
#include "service/signals.h"
#include "service/watchdog.h"
#include "sink/kafka_sink.h"

enum {
    RECORD_FRAMING = 32,
    POLL_SLICE = 100,
    LINGER_SLICE = 10,
    STALL_CHECK_INTERVAL = 3000,
    STALL_GRACE = 1000,
    SURVEY_INTERVAL = 30000
};

/* A broker forgets a silent producer after a day by default, and some services do so sooner. */
#define PRODUCER_MEMORY SECONDS(60)

bool kafka_start_sending(KafkaSink *sink, Error *error)
{
    Millis transaction_timeout = kafka_number(sink->producer, "transaction.timeout.ms");
    Millis refresh = kafka_number(sink->producer, "topic.metadata.refresh.interval.ms");

    sink->broken = false;
    sink->producer->on_delivered = kafka_note_delivery;
    sink->topics.producer = sink->producer;
    sink->pace = pace_start(transaction_timeout);
    sink->batch_size = (size_t)kafka_number(sink->producer, "batch.size");
    sink->base.max_open = transaction_timeout / 2; /* The other half is for the commit. */
    sink->base.survey_interval =
        refresh > 0 ? millis_min(refresh, SURVEY_INTERVAL) : SURVEY_INTERVAL;
    sink->state_topic =
        (Topic *)kafka_open_topic(&sink->topics, sink->state_name, TOPIC_STATE, error);
    return sink->state_topic != NULL;
}

/*
 * Waits until at most `limit` bytes are undelivered.
 *
 * librdkafka retries a record until message.timeout.ms, also when its topic is gone or its broker
 * is frozen. So when nothing has arrived for a while, this looks for such a cause. Finding one, it
 * still gives librdkafka a moment, since a broker that has merely died is replaced without our
 * help. Records of no transaction never time out, so that none is passed over, and their wait ends
 * here. A stop ends the wait only before the first commit, while no change is on its way.
 */
static bool drain_to(KafkaSink *sink, size_t limit, Error *error)
{
    KafkaClient *client = sink->producer;
    Millis check_at = clock_now() + STALL_CHECK_INTERVAL;
    Millis moved_at = clock_now();
    bool has_cause = false;

    /* A wait may set any batch off, and no second one must follow a lone one. */
    if (sink->has_lone_batch)
        limit = 0;
    sink->has_lone_batch = false;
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
            moved_at = clock_now();
            check_at = moved_at + STALL_CHECK_INTERVAL;
            has_cause = false;
        } else if (!client->is_transactional && clock_now() - moved_at >= sink->base.max_open * 2) {
            return fail(error, ERROR_TRANSIENT,
                        "cannot publish: Kafka has acknowledged nothing for %" PRId64
                        " ms (transaction.timeout.ms under [kafka])",
                        sink->base.max_open * 2);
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

bool kafka_drain(KafkaSink *sink, size_t limit, Error *error)
{
    return drain_measured(sink, limit, false, error);
}

/*
 * Returns whether the broker would refuse a batch for this partition if it lacked the one before.
 * It does so only for an idempotent producer that it remembers having written there. A transaction
 * needs no such check, since any failure ends all of it.
 */
static bool keeps_order(const KafkaClient *client, Span *span)
{
    Millis now;

    if (client->is_transactional)
        return true;
    now = clock_lately();
    if (now - span->sent_at > PRODUCER_MEMORY)
        span->after_delivered = -1;
    span->sent_at = now;
    return client->is_idempotent && span->after_delivered >= 0;
}

/* Where the broker does not keep the order, a partition has only one batch on its way at a time. */
static bool make_room(KafkaSink *sink, KafkaTopic *topic, int32_t partition, size_t size,
                      Error *error)
{
    const KafkaClient *client = sink->producer;
    bool is_lone = !keeps_order(client, &topic->spans[partition]);
    size_t limit = topic->limits_batches ? topic->base.max_record : SIZE_MAX;
    bool ok = true;

    if (is_lone && limit > sink->batch_size / 2)
        limit = sink->batch_size / 2;
    if (limit != SIZE_MAX && (topic->unflushed += size + RECORD_FRAMING) > limit) {
        topic->unflushed = size + RECORD_FRAMING;
        ok = drain_measured(sink, 0, false, error);
    } else if (client->undelivered > sink->pace.window ||
               client->delivery_error != RD_KAFKA_RESP_ERR_NO_ERROR) {
        ok = drain_measured(sink, sink->pace.window, true, error);
    }
    sink->has_lone_batch |= is_lone;
    return ok;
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

static bool produce(KafkaSink *sink, const Record *record, SpanList *spans, Error *error)
{
    KafkaClient *client = sink->producer;
    KafkaTopic *topic = (KafkaTopic *)record->topic;
    int32_t partition = partition_of(topic, record);
    rd_kafka_resp_err_t code;

    if (!make_room(sink, topic, partition, record_size(record), error))
        return false;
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
        sink->has_lone_batch = !keeps_order(client, &topic->spans[partition]);
    }
    client->undelivered += record->key.size + record->value.size + KAFKA_RECORD_OVERHEAD;
    if (spans != NULL)
        span_list_add(spans, &topic->spans[partition], record->key, record->value);
    return true;
}

bool kafka_send(KafkaSink *sink, const Record *record, SpanList *spans, int64_t *offset,
                Error *error)
{
    if (!produce(sink, record, spans, error))
        return false;
    if (offset == NULL)
        return true;
    if (!kafka_drain(sink, 0, error))
        return false;
    *offset = ((KafkaTopic *)record->topic)->last_offset;
    /* A retried batch that the broker had already stored can be acknowledged with no offset. */
    if (*offset < 0)
        return fail(error, ERROR_TRANSIENT, "Kafka did not say where in \"%s\" a record was stored",
                    record->topic->name);
    return true;
}
