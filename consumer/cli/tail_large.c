#include "cli/tail_large.h"

#include <inttypes.h>

#include "service/signals.h"

#define CANNOT_JOIN "cannot join the large record at offset %" PRId64 " of %s"

enum { POLL_MILLIS = 100 };

static bool take_piece(Joiner *joiner, const LargeRecord *large, uint32_t index,
                       const rd_kafka_message_t *message, Error *error)
{
    const Event *event = &joiner->piece.event;

    if (message->err == RD_KAFKA_RESP_ERR__AUTO_OFFSET_RESET ||
        message->err == RD_KAFKA_RESP_ERR_OFFSET_OUT_OF_RANGE)
        return fail(error, ERROR_FAILED,
                    CANNOT_JOIN ": its pieces are gone; give that topic a retention at least as "
                                "long as that of the others",
                    large->offset, large->topic);
    if (message->err != RD_KAFKA_RESP_ERR_NO_ERROR)
        return kafka_fail(joiner->client, message->err, error, CANNOT_JOIN, large->offset,
                          large->topic);
    if (record_read(&joiner->piece, (Bytes){message->payload, message->len}) != RECORD_READ ||
        event->op != OP_PIECE || event->piece.index != index)
        return fail(error, ERROR_FAILED,
                    CANNOT_JOIN ": offset %" PRId64 " does not hold its piece %" PRIu32,
                    large->offset, large->topic, message->offset, index);
    buffer_add(&joiner->joined, event->piece.data.data, event->piece.data.size);
    return true;
}

/* The end of the partition is no failure: a commit may reach the stub's partition first. */
static bool read_piece(Joiner *joiner, rd_kafka_topic_t *topic, const LargeRecord *large,
                       uint32_t index, Error *error)
{
    Millis deadline = clock_now() + 3 * (Millis)KAFKA_REQUEST_TIMEOUT;

    while (clock_now() < deadline) {
        rd_kafka_message_t *message;
        bool at_end;
        bool taken;

        if (!check_not_stopped(error))
            return false;
        message = rd_kafka_consume(topic, 0, POLL_MILLIS);
        if (message == NULL)
            continue;
        at_end = message->err == RD_KAFKA_RESP_ERR__PARTITION_EOF;
        taken = !at_end && take_piece(joiner, large, index, message, error);
        rd_kafka_message_destroy(message);
        if (!at_end)
            return taken;
    }
    return kafka_fail(joiner->client, RD_KAFKA_RESP_ERR__TIMED_OUT, error, CANNOT_JOIN,
                      large->offset, large->topic);
}

static bool fail_to_consume(Joiner *joiner, const LargeRecord *large, Error *error)
{
    return kafka_fail(joiner->client, rd_kafka_last_error(), error, CANNOT_JOIN, large->offset,
                      large->topic);
}

/* The simple consumer, because it has stopped fetching by the time that its stop returns. */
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
    record_free(&joiner->piece);
    buffer_free(&joiner->joined);
}
