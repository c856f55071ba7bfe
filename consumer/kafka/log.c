#include "kafka/log.h"

#include "kafka/admin.h"
#include "kafka/failure.h"
#include "service/signals.h"

/*
 * POLL_SLICE is short because a transaction marker does not end a poll's wait, and the last offset
 * of a log is usually a marker's.
 */
enum { POLL_SLICE = 2, OFFSET_PATIENCE = 1000, OFFSET_RETRY = 50 };

/* Returns the offset after the last record or marker that was consumed, or -1 before any. */
static int64_t consumed_to(const KafkaLog *log)
{
    rd_kafka_topic_partition_list_t *list = allocated(rd_kafka_topic_partition_list_new(1));
    const rd_kafka_topic_partition_t *place =
        rd_kafka_topic_partition_list_add(list, log->topic, 0);
    int64_t offset = -1;

    if (rd_kafka_position(log->reader->handle, list) == RD_KAFKA_RESP_ERR_NO_ERROR &&
        place->offset >= 0)
        offset = place->offset;
    rd_kafka_topic_partition_list_destroy(list);
    return offset;
}

static void visit_record(KafkaLog *log, const rd_kafka_message_t *record)
{
    log->satisfied = log->visit(log->context, (Bytes){record->key, record->key_len},
                                (Bytes){record->payload, record->len});
    if (record->offset >= log->after_latest)
        log->after_latest = record->offset + 1;
}

/*
 * Each commit leaves a marker, which is never delivered, and a log can hold millions in a row. So
 * progress is measured in offsets, not in messages.
 */
static bool read_up_to(KafkaLog *log, rd_kafka_topic_t *topic, int64_t end, Error *error)
{
    Millis deadline = clock_now() + KAFKA_REQUEST_TIMEOUT;
    int64_t reached = -1;

    while (reached < end) {
        rd_kafka_message_t *message = rd_kafka_consume(topic, 0, POLL_SLICE);
        rd_kafka_resp_err_t code = message != NULL ? message->err : RD_KAFKA_RESP_ERR_NO_ERROR;
        int64_t now_at;

        if (message == NULL) {
            now_at = consumed_to(log);
        } else {
            now_at = message->offset + (code == RD_KAFKA_RESP_ERR_NO_ERROR);
            if (code == RD_KAFKA_RESP_ERR_NO_ERROR && message->offset < end)
                visit_record(log, message);
            rd_kafka_message_destroy(message);
        }
        if (code != RD_KAFKA_RESP_ERR_NO_ERROR && code != RD_KAFKA_RESP_ERR__PARTITION_EOF)
            return kafka_fail(log->reader, code, error, "cannot read \"%s\"", log->topic);
        if (now_at > reached) {
            reached = now_at;
            deadline = clock_now() + KAFKA_REQUEST_TIMEOUT;
            if (log->on_progress != NULL && !log->on_progress(log->progress_context, error))
                return false;
        } else if (clock_now() >= deadline) {
            int64_t low;
            bool is_held_up = rd_kafka_get_watermark_offsets(log->reader->handle, log->topic, 0,
                                                             &low, &log->high_watermark) == 0 &&
                              reached >= 0 && log->high_watermark >= end;

            return fail(error, ERROR_TRANSIENT, "cannot read \"%s\" to its end: %s", log->topic,
                        is_held_up ? "another producer has a transaction open on it, or its broker "
                                     "has stopped answering"
                                   : "its broker does not answer, or waits for its replicas");
        }
        if (!check_not_stopped(error))
            return false;
    }
    return true;
}

bool kafka_log_read(KafkaLog *log, int64_t from, int64_t end, Error *error)
{
    KafkaClient *reader = log->reader;
    rd_kafka_topic_t *topic = rd_kafka_topic_new(reader->handle, log->topic, NULL);
    int64_t low;
    bool ok;

    if (topic == NULL || rd_kafka_consume_start(topic, 0, from) != 0) {
        ok = kafka_fail(reader, rd_kafka_last_error(), error, "cannot read \"%s\"", log->topic);
    } else {
        ok = read_up_to(log, topic, end, error);
        /* Unlike a query, the cached figure is the true high watermark, from the latest fetch. */
        if (rd_kafka_get_watermark_offsets(reader->handle, log->topic, 0, &low,
                                           &log->high_watermark) != RD_KAFKA_RESP_ERR_NO_ERROR)
            log->high_watermark = INT64_MAX;
        if (rd_kafka_consume_stop(topic, 0) != 0 && ok)
            ok = kafka_fail(reader, rd_kafka_last_error(), error, "cannot stop reading \"%s\"",
                            log->topic);
    }
    if (topic != NULL)
        rd_kafka_topic_destroy(topic);
    return ok;
}

/*
 * This avoids rd_kafka_query_watermark_offsets(), which in older librdkafkas overruns its timeout.
 */
rd_kafka_resp_err_t kafka_find_offset(KafkaClient *client, const char *topic, int32_t partition,
                                      int64_t which, Millis timeout, int64_t *offset)
{
    rd_kafka_topic_partition_list_t *list = allocated(rd_kafka_topic_partition_list_new(1));
    rd_kafka_resp_err_t code;

    rd_kafka_topic_partition_list_add(list, topic, partition)->offset = which;
    code = rd_kafka_offsets_for_times(client->handle, list, (int)timeout);
    if (code == RD_KAFKA_RESP_ERR_NO_ERROR)
        code = list->elems[0].err;
    /* If the request was cut off, the list can still hold `which` in the place of the answer. */
    if (code == RD_KAFKA_RESP_ERR_NO_ERROR && list->elems[0].offset < 0)
        code = RD_KAFKA_RESP_ERR_OFFSET_NOT_AVAILABLE;
    if (code == RD_KAFKA_RESP_ERR_NO_ERROR)
        *offset = list->elems[0].offset;
    rd_kafka_topic_partition_list_destroy(list);
    return code;
}

bool kafka_await_offset(KafkaClient *client, const char *topic, int32_t partition, int64_t which,
                        int64_t *offset, Error *error)
{
    Millis deadline = clock_now() + KAFKA_REQUEST_TIMEOUT;
    Millis patience = OFFSET_PATIENCE;

    for (;;) {
        rd_kafka_resp_err_t code =
            kafka_find_offset(client, topic, partition, which, patience, offset);
        TopicShape shape;

        if (code == RD_KAFKA_RESP_ERR_NO_ERROR)
            return true;
        if (code == RD_KAFKA_RESP_ERR__TIMED_OUT)
            patience = 2 * (Millis)OFFSET_PATIENCE;
        (void)kafka_fail(client, code, error, "cannot look into \"%s\"", topic);
        if (!error_is_transient(error) || clock_now() >= deadline)
            return false;
        if (!pause_for(OFFSET_RETRY, error))
            return false;
        /* Fetching the metadata also stops older librdkafkas from asking a former leader. */
        if (!kafka_find_topic(client, topic, false, &shape, error))
            return false;
        if (shape.partitions == 0)
            return fail(error, ERROR_TRANSIENT, "topic \"%s\" has disappeared", topic);
    }
}

bool kafka_topic_holds_data(KafkaClient *client, const rd_kafka_metadata_topic_t *topic,
                            bool *holds, Error *error)
{
    *holds = false;
    for (int i = 0; i < topic->partition_cnt && !*holds; i++) {
        int64_t end = 0;

        if (!check_not_stopped(error) ||
            !kafka_await_offset(client, topic->topic, topic->partitions[i].id, RD_KAFKA_OFFSET_END,
                                &end, error))
            return false;
        /* Records that retention has removed count too: subscribers have had them. */
        *holds = end > 0;
    }
    return true;
}
