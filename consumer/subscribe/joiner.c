#include "subscribe/joiner.h"

#include <inttypes.h>

#include "kafka/failure.h"
#include "observe/log.h"
#include "service/signals.h"

#define CANNOT_JOIN "cannot join the large record at offset %" PRId64 " of %s"

enum { POLL_MILLIS = 100, PATIENCE_MILLIS = 3 * KAFKA_REQUEST_TIMEOUT };

static bool take_piece(Joiner *joiner, const LargeRecord *large, uint32_t index,
                       const rd_kafka_message_t *message, Error *error)
{
    RecordStatus status =
        parsed_record_read(&joiner->piece, (Bytes){message->payload, message->len});
    const Piece *piece = (const Piece *)joiner->piece.event.details;

    if (status != RECORD_READ || joiner->piece.event.op != OP_PIECE || piece->index != index)
        return fail(error, ERROR_FAILED,
                    CANNOT_JOIN ": offset %" PRId64 " does not hold its piece %" PRIu32,
                    large->offset, large->topic, message->offset, index);
    buffer_add(&joiner->joined, piece->data.data, piece->data.len);
    return true;
}

/* The end of the partition is no failure: a commit may reach the stub's partition first. */
static bool check_problem(Joiner *joiner, const LargeRecord *large, rd_kafka_resp_err_t code,
                          Error *error)
{
    if (code == RD_KAFKA_RESP_ERR__PARTITION_EOF)
        return true;
    if (code == RD_KAFKA_RESP_ERR__AUTO_OFFSET_RESET ||
        code == RD_KAFKA_RESP_ERR_OFFSET_OUT_OF_RANGE)
        return fail(error, ERROR_FAILED,
                    CANNOT_JOIN ": its pieces are gone; give that topic a retention at least as "
                                "long as that of the others",
                    large->offset, large->topic);
    (void)kafka_fail(joiner->client, code, error, CANNOT_JOIN, large->offset, large->topic);
    return error_is_transient(error);
}

/* Silence is an outage, while a broker that answers and still has no piece will never have it. */
static bool read_piece(Joiner *joiner, rd_kafka_topic_t *topic, const LargeRecord *large,
                       uint32_t index, Error *error)
{
    Millis began = clock_now();
    Millis deadline = joiner->outlasts_outages ? NEVER : began + PATIENCE_MILLIS;
    rd_kafka_resp_err_t cause = RD_KAFKA_RESP_ERR__TIMED_OUT;
    bool warned = false;

    while (clock_now() < deadline) {
        rd_kafka_message_t *message;
        rd_kafka_resp_err_t code;

        if (!check_not_stopped(error))
            return false;
        message = rd_kafka_consume(topic, 0, POLL_MILLIS);
        if (message == NULL) {
            if (!warned && clock_now() - began >= KAFKA_REQUEST_TIMEOUT) {
                log_warning("waiting for Kafka to give the pieces at offset %" PRId64 " of %s",
                            large->offset, large->topic);
                warned = true;
            }
            continue;
        }
        code = message->err;
        if (code == RD_KAFKA_RESP_ERR_NO_ERROR) {
            bool taken = take_piece(joiner, large, index, message, error);

            rd_kafka_message_destroy(message);
            return taken;
        }
        rd_kafka_message_destroy(message);
        if (!check_problem(joiner, large, code, error))
            return false;
        if (code != RD_KAFKA_RESP_ERR__PARTITION_EOF)
            cause = code;
        deadline = millis_min(deadline, clock_now() + PATIENCE_MILLIS);
    }
    return kafka_fail(joiner->client, cause, error, CANNOT_JOIN, large->offset, large->topic);
}

static bool fail_to_consume(Joiner *joiner, const LargeRecord *large, Error *error)
{
    return kafka_fail(joiner->client, rd_kafka_last_error(), error, CANNOT_JOIN, large->offset,
                      large->topic);
}

/* This uses librdkafka's simple consumer, which has stopped fetching when its stop call returns. */
static bool read_pieces(Joiner *joiner, rd_kafka_topic_t *topic, const LargeRecord *large,
                        Error *error)
{
    bool read = true;

    if (rd_kafka_consume_start(topic, 0, large->offset) != 0)
        return fail_to_consume(joiner, large, error);
    buffer_reset(&joiner->joined);
    for (uint32_t i = 0; read && i < large->pieces && joiner->joined.size <= large->size; i++)
        read = read_piece(joiner, topic, large, i, error);
    if (rd_kafka_consume_stop(topic, 0) != 0 && read)
        return fail_to_consume(joiner, large, error);
    return read;
}

bool joiner_join(Joiner *joiner, const LargeRecord *large, Bytes *value, Error *error)
{
    rd_kafka_topic_t *topic;
    bool read;

    if (joiner->client == NULL)
        joiner->client = kafka_open_reader(joiner->config, error);
    if (joiner->client == NULL)
        return false;
    topic = rd_kafka_topic_new(joiner->client->handle, large->topic, NULL);
    if (topic == NULL)
        return fail_to_consume(joiner, large, error);
    read = read_pieces(joiner, topic, large, error);
    rd_kafka_topic_destroy(topic);
    if (!read)
        return false;
    *value = buffer_bytes(&joiner->joined);
    if (value->size != large->size || bytes_crc32(*value) != large->crc32)
        return fail(error, ERROR_FAILED,
                    CANNOT_JOIN ": its pieces do not match the size and checksum in its stub",
                    large->offset, large->topic);
    return true;
}

void joiner_free(Joiner *joiner)
{
    kafka_close(joiner->client);
    parsed_record_free(&joiner->piece);
    buffer_free(&joiner->joined);
}
