#include "sink/kafka_log.h"

#include "service/signals.h"
#include "service/watchdog.h"

enum { POLL_SLICE = 100 };

typedef struct Reading {
    KafkaClient *reader;
    KafkaLog *log;
    bool must_settle;
    int64_t first_high; /* the high watermark when the first answer came, or -1 */
    bool at_end;
    bool settled;
} Reading;

static bool take_message(Reading *reading, const rd_kafka_message_t *message, Error *error)
{
    KafkaLog *log = reading->log;
    rd_kafka_resp_err_t code = message->err;
    int64_t low;
    int64_t high = -1;

    /* Unlike a query, the cached figure is the true high watermark, from the latest fetch. */
    if (code == RD_KAFKA_RESP_ERR_NO_ERROR || code == RD_KAFKA_RESP_ERR__PARTITION_EOF)
        code = rd_kafka_get_watermark_offsets(reading->reader->handle, log->topic, 0, &low, &high);
    if (code != RD_KAFKA_RESP_ERR_NO_ERROR || high < 0)
        return kafka_fail(reading->reader, code, error, "cannot read \"%s\"", log->topic);
    if (reading->first_high < 0)
        reading->first_high = high;
    if (message->err == RD_KAFKA_RESP_ERR__PARTITION_EOF) {
        log->next_offset = message->offset;
        reading->at_end = true;
        reading->settled = message->offset >= high;
        return true;
    }
    log->next_offset = message->offset + 1;
    /* A topic that a daemon is writing to may never report its end. The marker takes one offset. */
    reading->at_end = log->visit(log->context, (Bytes){message->key, message->key_len},
                                 (Bytes){message->payload, message->len}) &&
                      !reading->must_settle && log->next_offset + 1 >= reading->first_high;
    reading->settled = log->next_offset + 1 >= high;
    return true;
}

static bool read_to_end(Reading *reading, rd_kafka_topic_t *topic, Error *error)
{
    Millis deadline = clock_now() + KAFKA_REQUEST_TIMEOUT;

    while (!reading->at_end || (reading->must_settle && !reading->settled)) {
        rd_kafka_message_t *message = rd_kafka_consume(topic, 0, POLL_SLICE);

        if (message != NULL) {
            bool ok = take_message(reading, message, error);

            rd_kafka_message_destroy(message);
            if (!ok)
                return false;
            deadline = clock_now() + KAFKA_REQUEST_TIMEOUT;
        } else if (clock_now() >= deadline) {
            /* Silence never means that there is nothing more. */
            return fail(error, ERROR_TRANSIENT, "cannot read \"%s\" to its end: %s",
                        reading->log->topic,
                        reading->at_end ? "another producer has a transaction open on it"
                                        : "its broker does not answer");
        }
        if (!check_not_stopped(error))
            return false;
    }
    return true;
}

bool kafka_log_read(KafkaClient *reader, KafkaLog *log, bool must_settle, bool *settled,
                    Error *error)
{
    rd_kafka_topic_t *topic = rd_kafka_topic_new(reader->handle, log->topic, NULL);
    bool ok;

    if (topic == NULL || rd_kafka_consume_start(topic, 0, log->next_offset) != 0) {
        ok = kafka_fail(reader, rd_kafka_last_error(), error, "cannot read \"%s\"", log->topic);
    } else {
        Reading reading = {reader, log, must_settle, .first_high = -1};

        ok = read_to_end(&reading, topic, error);
        *settled = reading.settled;
        if (rd_kafka_consume_stop(topic, 0) != 0 && ok)
            ok = kafka_fail(reader, rd_kafka_last_error(), error, "cannot stop reading \"%s\"",
                            log->topic);
    }
    if (topic != NULL)
        rd_kafka_topic_destroy(topic);
    return ok;
}

/* Not rd_kafka_query_watermark_offsets(), which in older librdkafkas overruns its timeout. */
rd_kafka_resp_err_t kafka_find_offset(KafkaClient *client, const char *topic, int32_t partition,
                                      int64_t which, Millis timeout, int64_t *offset)
{
    rd_kafka_topic_partition_list_t *list = allocated(rd_kafka_topic_partition_list_new(1));
    rd_kafka_resp_err_t code;

    rd_kafka_topic_partition_list_add(list, topic, partition)->offset = which;
    code = rd_kafka_offsets_for_times(client->handle, list, (int)timeout);
    if (code == RD_KAFKA_RESP_ERR_NO_ERROR)
        code = list->elems[0].err;
    /* A request that was cut off can leave the question in the answer's place. */
    if (code == RD_KAFKA_RESP_ERR_NO_ERROR && list->elems[0].offset < 0)
        code = RD_KAFKA_RESP_ERR_OFFSET_NOT_AVAILABLE;
    if (code == RD_KAFKA_RESP_ERR_NO_ERROR)
        *offset = list->elems[0].offset;
    rd_kafka_topic_partition_list_destroy(list);
    return code;
}

bool kafka_topic_holds_data(KafkaClient *client, const rd_kafka_metadata_topic_t *topic,
                            bool *holds, Error *error)
{
    *holds = false;
    for (int i = 0; i < topic->partition_cnt && !*holds; i++) {
        int64_t high = 0;
        rd_kafka_resp_err_t code =
            kafka_find_offset(client, topic->topic, topic->partitions[i].id, RD_KAFKA_OFFSET_END,
                              KAFKA_REQUEST_TIMEOUT, &high);

        if (code != RD_KAFKA_RESP_ERR_NO_ERROR)
            return kafka_fail(client, code, error, "cannot look into \"%s\"", topic->topic);
        watchdog_feed();
        /* Records that retention has removed count too: subscribers have had them. */
        *holds = high > 0;
    }
    return true;
}
