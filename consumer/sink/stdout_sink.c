/*
 * The sink of --stdout and `watch` writes one line for each value.
 *
 * The lines are written before the state is, so a crash repeats some and loses none. The state file
 * is replaced whole, so a crash leaves its old content or its new. Snapshot requests are appended
 * to a second file beside it.
 */
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/error.h"
#include "service/watchdog.h"
#include "sink/sink.h"
#include "wire.h"

enum { READ_SIZE = 65536, MAX_STATE_SIZE = 256 * 1024 * 1024 };

static bool fail_on_file(const char *doing, const char *path, Error *error)
{
    int cause = errno;

    error_set(error, ERROR_TRANSIENT, "cannot %s the state file \"%s\": %s", doing, path,
              strerror(cause));
    if (cause == ENOSPC || cause == EDQUOT || cause == EFBIG)
        return error_advise(error, ERROR_TRANSIENT, "free some space, and walferry will go on");
    if (cause == EIO || cause == EMFILE || cause == ENFILE)
        return false;
    return error_advise(error, ERROR_USAGE,
                        "give --state-file a file in a folder that this user may write to");
}

static bool read_all(int fd, Buffer *content)
{
    while (content->size < MAX_STATE_SIZE) {
        ssize_t got = read(fd, buffer_room(content, READ_SIZE), READ_SIZE);

        if (got == 0)
            return true;
        if (got < 0 && errno != EINTR)
            return false;
        if (got > 0)
            content->size += (size_t)got;
    }
    errno = EINVAL;
    return false;
}

/*
 * Closes the file, and returns whether both that and the work before it succeeded. The errno of an
 * earlier failure is kept.
 */
static bool close_after(int fd, bool ok)
{
    int cause = errno;

    if (close(fd) != 0 && ok)
        return false;
    errno = cause;
    return ok;
}

static bool state_file_read(const char *path, Buffer *content, bool *exists, Error *error)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    *exists = fd >= 0;
    if (fd < 0 && errno == ENOENT)
        return true;
    if (fd < 0 || !close_after(fd, read_all(fd, content)))
        return fail_on_file("read", path, error);
    return true;
}

/* Advances `bytes` past what was written. On failure errno says why. */
static bool write_all(int fd, Bytes *bytes)
{
    while (bytes->size > 0) {
        ssize_t written = write(fd, bytes->data, bytes->size);
        struct pollfd writable = {.fd = fd, .events = POLLOUT};

        if (written >= 0) {
            bytes->data += written;
            bytes->size -= (size_t)written;
        } else if (errno == EAGAIN) {
            /* Whoever shares the descriptor may have made it non-blocking. */
            if (poll(&writable, 1, -1) < 0 && errno != EINTR)
                return false;
        } else if (errno != EINTR) {
            return false;
        }
    }
    return true;
}

static bool write_synced(const char *path, int mode, Bytes content)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | mode, 0644);

    return fd >= 0 && close_after(fd, write_all(fd, &content) && fsync(fd) == 0);
}

static bool sync_folder_of(const char *path)
{
    char *copy = xstrdup(path);
    int fd = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    free(copy);
    return fd >= 0 && close_after(fd, fsync(fd) == 0);
}

/* Replaces the file. The new content is durable when this returns. */
static bool state_file_write(const char *path, Bytes content, Error *error)
{
    char *draft = xprintf("%s.new", path);
    bool ok =
        write_synced(draft, O_TRUNC, content) && rename(draft, path) == 0 && sync_folder_of(path);

    if (!ok)
        (void)fail_on_file("write", path, error);
    free(draft);
    return ok;
}

/* Appends to the log of requests. That is durable too, and safe beside other writers. */
static bool state_file_append(const char *path, Bytes content, Error *error)
{
    if (!write_synced(path, O_APPEND, content) || !sync_folder_of(path))
        return fail_on_file("write", path, error);
    return true;
}

enum { WRITE_SIZE = 65536 };

/* Lines cannot be taken back, so a commit only limits how many of them a crash repeats. */
#define MAX_OPEN SECONDS(1)

typedef struct StdoutSink {
    Sink base;
    const char *state_file; /* empty to keep no state */
    char *requests_file;    /* one protobuf field for each request; offsets count bytes */
    Topic topic;            /* stands for every topic */
    Buffer lines;
    bool unsynced;
    Buffer state;
} StdoutSink;

/* This is set if a failed write left half a line. It outlives the sink, as the output does. */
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

    watchdog_excuse(NEVER); /* Whoever reads the output decides how long this takes. */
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
        (void)visit(context, (Bytes){0}, content.size > 0 ? buffer_bytes(&content) : bytes_of(""));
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

/* `visit` may be NULL. */
static bool read_requests(Sink *base, int64_t *offset, StateVisitor visit, void *context,
                          Error *error)
{
    Buffer content = {0};
    bool exists;
    bool ok = state_file_read(((StdoutSink *)base)->requests_file, &content, &exists, error);
    int64_t served = *offset;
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

static void add_field(Buffer *fields, Bytes value)
{
    buffer_end_at(fields, wire_put_bytes(buffer_room(fields, WIRE_MAX_HEADER + value.size), 1,
                                         value.data, value.size));
}

static bool add_request(Sink *base, Bytes request, int64_t served, Error *error)
{
    Buffer fields = {0};
    int64_t end;
    bool ok;

    if (!count_requests(base, &end, error))
        return false;
    while (end + (int64_t)fields.size < served)
        add_field(&fields, bytes_of(""));
    add_field(&fields, request);
    ok = state_file_append(((StdoutSink *)base)->requests_file, buffer_bytes(&fields), error);
    buffer_free(&fields);
    return ok;
}

static bool take_over(Sink *base, Error *error)
{
    (void)base, (void)error;
    return true;
}

static bool prepare_topics(Sink *base, char *const *names, size_t count, bool create, Error *error)
{
    (void)base, (void)names, (void)count, (void)create, (void)error;
    return true;
}

static Topic *open_topic(Sink *base, const char *name, TopicKind kind, Error *error)
{
    (void)name, (void)kind, (void)error;
    return &((StdoutSink *)base)->topic;
}

static char *find_collision(Sink *base, const char *name)
{
    (void)base, (void)name;
    return NULL;
}

static bool send_record(Sink *base, const Record *record, int64_t *offset, Error *error)
{
    StdoutSink *sink = (StdoutSink *)base;

    (void)offset; /* No record is too big for a line, so nobody asks for an offset. */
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

static bool commit(Sink *base, bool is_renewal, Error *error)
{
    StdoutSink *sink = (StdoutSink *)base;

    (void)is_renewal; /* The file always holds the complete state. */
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
    .prepare_topics = prepare_topics,
    .open_topic = open_topic,
    .find_collision = find_collision,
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
