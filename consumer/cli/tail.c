/* walferry tail: the pipeline's events, read back from Kafka, as JSON lines. */
#include <inttypes.h>

#include "cli/commands.h"
#include "cli/tail_large.h"
#include "cli/tail_output.h"
#include "cli/tail_reader.h"
#include "format/format.h"
#include "service/signals.h"

enum { POLL_MILLIS = 100, FLUSH_BYTES = 64 * 1024 };

typedef struct Tail {
    TailReader *reader;
    Joiner joiner;
    ParsedRecord record;
    Buffer lines; /* whole lines that have not been written yet */
} Tail;

/* A shortened record has its stub in a header. */
static Bytes value_or_stub(const rd_kafka_message_t *message)
{
    rd_kafka_headers_t *headers;
    const void *stub;
    size_t size;

    if (rd_kafka_message_headers(message, &headers) == RD_KAFKA_RESP_ERR_NO_ERROR &&
        rd_kafka_header_get_last(headers, STUB_HEADER, &stub, &size) == RD_KAFKA_RESP_ERR_NO_ERROR)
        return (Bytes){stub, size};
    return (Bytes){message->payload, message->len};
}

static bool add_line(Tail *tail, const rd_kafka_message_t *message, Error *error)
{
    const Event *event = &tail->record.event;
    RecordStatus status;

    if (message->payload == NULL)
        return true; /* a tombstone */
    status = record_read(&tail->record, value_or_stub(message));
    if (status == RECORD_READ && event->op == OP_LARGE) {
        Bytes joined;

        if (!tail_flush(&tail->lines, error) ||
            !joiner_join(&tail->joiner, &event->large, &joined, error))
            return false;
        status = record_read(&tail->record, joined);
    }
    if (status == RECORD_UNKNOWN ||
        (status == RECORD_READ && op_goes_to_every_partition(event->op) && message->partition != 0))
        return true;
    if (status == RECORD_MALFORMED || !record_add_json(&tail->record, &tail->lines))
        return fail(error, ERROR_FAILED,
                    "the record at offset %" PRId64 " of %s, partition %" PRId32
                    ", is not a walferry event; check what else writes to that topic",
                    message->offset, rd_kafka_topic_name(message->rkt), message->partition);
    buffer_add_char(&tail->lines, '\n');
    return true;
}

static bool step(Tail *tail, Error *error)
{
    rd_kafka_message_t *message;

    /* Lines are held only while more records are waiting. */
    if (!check_not_stopped(error) ||
        !tail_reader_next(tail->reader, tail->lines.size > 0 ? 0 : POLL_MILLIS, &message, error))
        return false;
    if (message != NULL) {
        bool added = add_line(tail, message, error);

        rd_kafka_message_destroy(message);
        if (!added || tail->lines.size < FLUSH_BYTES)
            return added;
    }
    return tail_flush(&tail->lines, error) && tail_reader_refresh(tail->reader, error);
}

static bool print_events(Tail *tail, Error *error)
{
    Error later;

    while (!tail_reader_finished(tail->reader)) {
        if (step(tail, error))
            continue;
        /* What came before a failure is still worth having, but the first error is the cause. */
        if (!tail_flush(&tail->lines, &later) && error->kind == ERROR_STOPPED)
            *error = later;
        return false;
    }
    return tail_flush(&tail->lines, error);
}

bool command_tail(const Config *config, const Options *options, Error *error)
{
    Tail tail = {.joiner = {.config = &config->sink}};
    bool printed = false;

    if (config->sink.to_stdout)
        return fail(error, ERROR_USAGE, "tail reads from Kafka; give --brokers, not --stdout");
    tail.reader = tail_reader_open(&config->sink, options, error);
    if (tail.reader != NULL) {
        printed = print_events(&tail, error);
        tail_reader_close(tail.reader);
    }
    joiner_free(&tail.joiner);
    record_free(&tail.record);
    buffer_free(&tail.lines);
    return printed || error->kind == ERROR_STOPPED;
}
