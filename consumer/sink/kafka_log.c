#include "sink/kafka_log.h"

#include "service/signals.h"

enum { POLL_SLICE = 100 };

static bool note_end(KafkaClient *reader, KafkaLog *log, int64_t offset, bool *settled,
                     Error *error)
{
    int64_t low;
    int64_t high;
    /* Unlike a query, the cached figure is the true high watermark, from the latest fetch. */
    rd_kafka_resp_err_t code =
        rd_kafka_get_watermark_offsets(reader->handle, log->topic, 0, &low, &high);

    if (code != RD_KAFKA_RESP_ERR_NO_ERROR)
        return kafka_fail(reader, code, error, "cannot find the end of \"%s\"", log->topic);
    log->next_offset = offset;
    *settled = high >= 0 && offset >= high;
    return true;
}

static bool take_message(KafkaClient *reader, KafkaLog *log, const rd_kafka_message_t *message,
                         bool *at_end, bool *settled, Error *error)
{
    *at_end = message->err == RD_KAFKA_RESP_ERR__PARTITION_EOF;
    if (*at_end)
        return note_end(reader, log, message->offset, settled, error);
    if (message->err != RD_KAFKA_RESP_ERR_NO_ERROR)
        return kafka_fail(reader, message->err, error, "cannot read \"%s\"", log->topic);
    log->next_offset = message->offset + 1;
    log->visit(log->context, (Bytes){message->key, message->key_len},
               (Bytes){message->payload, message->len});
    return true;
}

static bool read_to_end(KafkaClient *reader, rd_kafka_topic_t *topic, KafkaLog *log,
                        bool must_settle, bool *settled, Error *error)
{
    Millis deadline = clock_now() + KAFKA_REQUEST_TIMEOUT;
    bool at_end = false;

    while (!at_end || (must_settle && !*settled)) {
        rd_kafka_message_t *message = rd_kafka_consume(topic, 0, POLL_SLICE);

        if (message != NULL) {
            bool ok = take_message(reader, log, message, &at_end, settled, error);

            rd_kafka_message_destroy(message);
            if (!ok)
                return false;
            deadline = clock_now() + KAFKA_REQUEST_TIMEOUT;
        } else if (clock_now() >= deadline) {
            /* Silence never means that there is nothing more. */
            return fail(error, ERROR_TRANSIENT, "cannot read \"%s\" to its end: %s", log->topic,
                        at_end ? "another producer has a transaction open on it"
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
        ok = read_to_end(reader, topic, log, must_settle, settled, error);
        if (rd_kafka_consume_stop(topic, 0) != 0 && ok)
            ok = kafka_fail(reader, rd_kafka_last_error(), error, "cannot stop reading \"%s\"",
                            log->topic);
    }
    if (topic != NULL)
        rd_kafka_topic_destroy(topic);
    return ok;
}

bool kafka_topic_holds_data(KafkaClient *client, const rd_kafka_metadata_topic_t *topic,
                            bool *holds, Error *error)
{
    *holds = false;
    for (int i = 0; i < topic->partition_cnt && !*holds; i++) {
        int64_t low;
        int64_t high;
        rd_kafka_resp_err_t code =
            rd_kafka_query_watermark_offsets(client->handle, topic->topic, topic->partitions[i].id,
                                             &low, &high, KAFKA_REQUEST_TIMEOUT);

        if (code != RD_KAFKA_RESP_ERR_NO_ERROR)
            return kafka_fail(client, code, error, "cannot look into \"%s\"", topic->topic);
        /* Records that retention has removed count too: subscribers have had them. */
        *holds = high > 0;
    }
    return true;
}
