/* `walferry tail` reads the pipeline's events back from Kafka, and prints them as JSON lines. */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/error.h"
#include "cli/commands.h"
#include "format/format.h"
#include "pattern.h"
#include "record/topic_names.h"
#include "service/signals.h"
#include "session/translator.h"
#include "subscribe/joiner.h"
#include "subscribe/subscription.h"

static bool fail_as_closed(Error *error)
{
    return fail(error, ERROR_STOPPED, "standard output was closed");
}

/*
 * Waits in poll() and not in write(), since a write that has made no progress is restarted after a
 * signal, and the stop would go unnoticed.
 */
static bool wait_for_room(Error *error)
{
    struct pollfd fds[] = {{.fd = STDOUT_FILENO, .events = POLLOUT},
                           {.fd = stop_fd(), .events = POLLIN}};

    while (poll(fds, LENGTH_OF(fds), -1) < 0) {
        if (errno != EINTR)
            return fail(error, ERROR_FAILED, "cannot wait for standard output: %s",
                        strerror(errno));
    }
    return fds[0].revents != 0 || check_not_stopped(error);
}

static bool write_output(Bytes left, Error *error)
{
    while (left.size > 0) {
        ssize_t written;

        if (!wait_for_room(error))
            return false;
        /* Once the signal has come, nothing would end a write that is larger than the room. */
        written = write(STDOUT_FILENO, left.data,
                        stop_requested() && left.size > PIPE_BUF ? PIPE_BUF : left.size);
        if (written >= 0)
            left = (Bytes){left.data + written, left.size - (size_t)written};
        else if (errno == EPIPE)
            return fail_as_closed(error);
        else if (errno != EINTR && errno != EAGAIN)
            return fail(error, ERROR_FAILED, "cannot write to standard output: %s",
                        strerror(errno));
    }
    return true;
}

/*
 * Writes the lines and empties the buffer. Fails with ERROR_STOPPED if the pipe is closed, even
 * with nothing to write, or if a stop is requested while the pipe is full.
 */
static bool flush_lines(Buffer *lines, Error *error)
{
    struct pollfd output = {.fd = STDOUT_FILENO};
    bool ok = true;

    if (lines->size > 0)
        ok = write_output(buffer_bytes(lines), error);
    else if (poll(&output, 1, 0) > 0 && (output.revents & (POLLERR | POLLHUP)) != 0)
        ok = fail_as_closed(error);
    buffer_reset(lines);
    return ok;
}

enum { POLL_MILLIS = 100, FLUSH_BYTES = 64 * 1024 };

typedef struct Tail {
    const SinkConfig *config;
    const Options *options;
    Subscription *subscription;
    Joiner joiner;
    Translator translator;
    ParsedRecord record;
    Buffer lines; /* whole lines that have not been written yet */
} Tail;

static bool find_header(const rd_kafka_message_t *message, const char *name, Bytes *value)
{
    rd_kafka_headers_t *headers;
    const void *data;

    if (rd_kafka_message_headers(message, &headers) != RD_KAFKA_RESP_ERR_NO_ERROR ||
        rd_kafka_header_get_last(headers, name, &data, &value->size) != RD_KAFKA_RESP_ERR_NO_ERROR)
        return false;
    value->data = data;
    return true;
}

typedef enum Content { CONTENT_EVENT, CONTENT_FLAT_ROW, CONTENT_PAYLOAD } Content;

/* A flat row or a payload can look like anything, so its value is never what decides. */
static Content content_of(const SinkConfig *config, const rd_kafka_message_t *message)
{
    const char *topic = rd_kafka_topic_name(message->rkt);
    Bytes value;

    if (find_header(message, BARE_HEADER, &value) ||
        (!pattern_list_is_empty(config->outbox.tables) && find_header(message, "id", &value)))
        return CONTENT_PAYLOAD;
    if (format_in_use(config)->layout->is_flat && !is_own_topic(config, topic) &&
        !has_route_to(&config->notify_routes, topic) &&
        !has_route_to(&config->message_routes, topic))
        return CONTENT_FLAT_ROW;
    return CONTENT_EVENT;
}

/* Sets the key, and makes the value readable if its format needs that. A payload stays as it is. */
static bool translate(Tail *tail, const rd_kafka_message_t *message, Content content, Bytes *key,
                      Bytes *value, Error *error)
{
    *key = (Bytes){message->key, message->key_len};
    return content == CONTENT_PAYLOAD ||
           translator_apply(&tail->translator, rd_kafka_topic_name(message->rkt), key, value,
                            error);
}

/* A shortened record has its stub in a header. An event is left parsed in `tail`. */
static bool read_whole_value(Tail *tail, const rd_kafka_message_t *message, Content content,
                             Bytes *key, Bytes *value, RecordStatus *status, Error *error)
{
    const Event *event = &tail->record.event;
    Bytes stub;
    bool has_stub = find_header(message, STUB_HEADER, &stub);

    *status = RECORD_READ;
    if (content != CONTENT_EVENT && !has_stub)
        return true;
    *status = parsed_record_read(&tail->record, has_stub ? stub : *value);
    if (*status != RECORD_READ || event->op != OP_LARGE)
        return true;
    if (!flush_lines(&tail->lines, error) ||
        !joiner_join(&tail->joiner, (const LargeRecord *)event->details, value, error) ||
        !translate(tail, message, content, key, value, error))
        return false;
    if (content == CONTENT_EVENT)
        *status = parsed_record_read(&tail->record, *value);
    return true;
}

static bool add_line(Tail *tail, const rd_kafka_message_t *message, Error *error)
{
    const char *topic = rd_kafka_topic_name(message->rkt);
    Content content = content_of(tail->config, message);
    Bytes value = {message->payload, message->len};
    RecordStatus status;
    Bytes key;

    if (!translate(tail, message, content, &key, &value, error))
        return false;
    if (message->payload == NULL) {
        if (tail->options->tombstones) {
            tombstone_add_json(topic, key, &tail->lines);
            buffer_add_char(&tail->lines, '\n');
        }
        return true;
    }
    if (!read_whole_value(tail, message, content, &key, &value, &status, error))
        return false;
    if (content == CONTENT_PAYLOAD)
        payload_add_json(topic, key, value, &tail->lines);
    else if (status == RECORD_UNKNOWN ||
             (content == CONTENT_EVENT && status == RECORD_READ &&
              operations[tail->record.event.op].to_every_partition && message->partition != 0))
        return true;
    else if (status == RECORD_MALFORMED ||
             !(content == CONTENT_FLAT_ROW ? flat_row_add_json(value, &tail->lines)
                                           : parsed_record_add_json(&tail->record, &tail->lines)))
        return fail(error, ERROR_FAILED,
                    "the record at offset %" PRId64 " of %s, partition %" PRId32
                    ", is not a walferry event; check what else writes to that topic, and give the "
                    "daemon's settings if it has a typed format, flat rows or an outbox",
                    message->offset, topic, message->partition);
    buffer_add_char(&tail->lines, '\n');
    return true;
}

static bool step(Tail *tail, Error *error)
{
    rd_kafka_message_t *message;

    /* Lines are held only while more records are waiting. */
    if (!check_not_stopped(error) ||
        !subscription_next(tail->subscription, tail->lines.size > 0 ? 0 : POLL_MILLIS, &message,
                           error))
        return false;
    if (message != NULL) {
        bool added = add_line(tail, message, error);

        rd_kafka_message_destroy(message);
        if (!added || tail->lines.size < FLUSH_BYTES)
            return added;
    }
    return flush_lines(&tail->lines, error) && subscription_refresh(tail->subscription, error);
}

static bool print_events(Tail *tail, Error *error)
{
    Error later;

    while (!subscription_finished(tail->subscription)) {
        if (step(tail, error))
            continue;
        /* What came before a failure is still worth having, but the first error is the cause. */
        if (!flush_lines(&tail->lines, &later) && error->kind == ERROR_STOPPED)
            *error = later;
        return false;
    }
    return flush_lines(&tail->lines, error);
}

bool command_tail(const Config *config, const Options *options, Error *error)
{
    SinkConfig sink = config->sink;
    Tail tail = {.config = &config->sink,
                 .options = options,
                 .joiner = {.config = &sink, .outlasts_outages = !options->exit_at_end},
                 .translator = {.config = config, .outlasts_outages = !options->exit_at_end}};
    bool printed = false;

    if (config->sink.to_stdout)
        return fail(error, ERROR_USAGE, "tail reads from Kafka; give --brokers, not --stdout");
    if (options->topic == NULL && !table_topics_are_marked(&config->sink))
        return fail(error, ERROR_USAGE,
                    "sink.topic_template has no {prefix}, so this pipeline's topics cannot be told "
                    "from others; name one with --topic");
    sink.kafka = subscription_properties(&config->sink.kafka);
    tail.subscription = subscription_open(
        &sink, (Extent){options->topic, options->from_beginning, options->exit_at_end, NULL},
        error);
    if (tail.subscription != NULL) {
        printed = print_events(&tail, error);
        subscription_close(tail.subscription);
    }
    joiner_free(&tail.joiner);
    translator_close(&tail.translator);
    parsed_record_free(&tail.record);
    buffer_free(&tail.lines);
    free(sink.kafka.items);
    return printed || error->kind == ERROR_STOPPED;
}
