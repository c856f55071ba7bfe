/*
 * The sink of --stdout and `watch`: one line for each value.
 *
 * The lines are written before the state is, so a crash repeats some and loses none.
 */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "service/watchdog.h"
#include "sink/sink.h"
#include "sink/state_file.h"
#include "wire.h"

enum { WRITE_SIZE = 65536 };

/* Lines cannot be taken back, so storing the position often only spares repeats. */
#define MAX_OPEN SECONDS(1)

typedef struct StdoutSink {
    Sink base;
    const char *state_file; /* empty to keep no state */
    char *requests_file;    /* one protobuf field for each request; offsets count bytes */
    Topic topic;            /* stands for all of them */
    Buffer lines;
    bool unsynced;
    Buffer state;
} StdoutSink;

/* A failed write left half a line. This outlives the sink, as the output does. */
static bool line_is_torn;

static bool fail_on_output(Error *error)
{
    bool is_full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;

    if (errno == EPIPE)
        return fail(error, ERROR_FAILED,
                    "standard output was closed; start walferry again with a "
                    "reader, and it continues from the stored position");
    return fail(error, is_full ? ERROR_TRANSIENT : ERROR_FAILED,
                "cannot write to standard output: %s", strerror(errno));
}

static bool write_lines(StdoutSink *sink, Error *error)
{
    Bytes line_end = bytes_of(line_is_torn ? "\n" : "");
    Bytes rest = buffer_bytes(&sink->lines);

    watchdog_excuse(NEVER); /* the reader sets the pace */
    if (!write_all(STDOUT_FILENO, &line_end))
        return fail_on_output(error);
    line_is_torn = false;
    if (!write_all(STDOUT_FILENO, &rest)) {
        line_is_torn = rest.size < sink->lines.size && rest.data[-1] != '\n';
        return fail_on_output(error);
    }
    watchdog_feed();
    buffer_reset(&sink->lines);
    return true;
}

static bool read_state(Sink *base, StateVisitor visit, void *context, bool *settled, Error *error)
{
    StdoutSink *sink = (StdoutSink *)base;
    Buffer content = {0};
    bool exists;
    bool ok = state_file_read(sink->state_file, &content, &exists, error);

    *settled = true;
    if (ok && exists)
        (void)visit(context, (Bytes){0}, buffer_bytes(&content));
    buffer_free(&content);
    return ok;
}

static bool find_data(Sink *base, bool (*is_ours)(const SinkConfig *, const char *), char **topic,
                      Error *error)
{
    (void)base, (void)is_ours, (void)error;
    *topic = NULL;
    return true;
}

static bool add_request(Sink *base, Bytes request, Error *error)
{
    Buffer field = {0};
    bool ok;

    buffer_end_at(&field, wire_put_bytes(buffer_room(&field, WIRE_MAX_HEADER + request.size), 1,
                                         request.data, request.size));
    ok = state_file_append(((StdoutSink *)base)->requests_file, buffer_bytes(&field), error);
    buffer_free(&field);
    return ok;
}

/* `visit` may be NULL. An offset past the end belongs to a file that has been removed since. */
static bool read_requests(Sink *base, int64_t *offset, StateVisitor visit, void *context,
                          Error *error)
{
    Buffer content = {0};
    bool exists;
    bool ok = state_file_read(((StdoutSink *)base)->requests_file, &content, &exists, error);
    int64_t served = *offset <= (int64_t)content.size ? *offset : 0;
    WireReader reader = wire_reader(content.data, content.size);
    WireField field;

    for (*offset = ok ? 0 : *offset; ok && wire_next(&reader, &field);) {
        *offset = reader.next - content.data;
        if (*offset > served && visit != NULL)
            (void)visit(context, (Bytes){0}, (Bytes){field.data, field.size});
    }
    buffer_free(&content);
    return ok;
}

static bool count_requests(Sink *base, int64_t *end_offset, Error *error)
{
    *end_offset = 0;
    return read_requests(base, end_offset, NULL, NULL, error);
}

static bool take_over(Sink *base, Error *error)
{
    (void)base, (void)error;
    return true;
}

static bool create_topics(Sink *base, char *const *names, size_t count, Error *error)
{
    (void)base, (void)names, (void)count, (void)error;
    return true;
}

static Topic *open_topic(Sink *base, const char *name, TopicKind kind, Error *error)
{
    (void)name, (void)kind, (void)error;
    return &((StdoutSink *)base)->topic;
}

static bool send_record(Sink *base, const Record *record, int64_t *offset, Error *error)
{
    StdoutSink *sink = (StdoutSink *)base;

    (void)offset; /* no record is too big for a line, so none is located */
    buffer_add(&sink->lines, record->value.data, record->value.size);
    buffer_add_char(&sink->lines, '\n');
    sink->unsynced = true;
    return sink->lines.size < WRITE_SIZE || write_lines(sink, error);
}

static bool put_state(Sink *base, Bytes key, Bytes value, Error *error)
{
    StdoutSink *sink = (StdoutSink *)base;

    (void)key, (void)error;
    buffer_reset(&sink->state);
    buffer_add(&sink->state, value.data, value.size);
    return true;
}

static bool commit(Sink *base, Error *error)
{
    StdoutSink *sink = (StdoutSink *)base;

    if (!write_lines(sink, error))
        return false;
    if (sink->state_file[0] == '\0')
        return true;
    /* If the output is a file, it must survive a power cut as well as the position does. */
    if (sink->unsynced && fsync(STDOUT_FILENO) != 0 && errno != EINVAL && errno != EROFS)
        return fail_on_output(error);
    sink->unsynced = false;
    return state_file_write(sink->state_file, buffer_bytes(&sink->state), error);
}

static void close_sink(Sink *base)
{
    StdoutSink *sink = (StdoutSink *)base;

    buffer_free(&sink->lines);
    buffer_free(&sink->state);
    free(sink->requests_file);
    free(base->state_location);
    free(sink);
}

static const SinkOps stdout_ops = {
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

Sink *stdout_sink_open(const SinkConfig *config)
{
    StdoutSink *sink = xcalloc(1, sizeof(*sink));

    sink->state_file = config->state_file;
    sink->requests_file = xprintf("%s.requests", config->state_file);
    sink->topic = (Topic){.name = "standard output", .partitions = 1, .max_record = SIZE_MAX};
    sink->base.ops = &stdout_ops;
    sink->base.state_location = xprintf("the file \"%s\"", config->state_file);
    sink->base.whole_state = true;
    sink->base.max_open = MAX_OPEN;
    return &sink->base;
}
