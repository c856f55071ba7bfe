/*
 * The streaming transport: START_REPLICATION, keepalives and status updates.
 *
 * The server moves the slot to the flush position of each status update, so that position is always
 * the stored one, or 0. A keepalive's position is passed on as progress, and is confirmed only
 * after the sink has stored it too.
 */
#include <endian.h>
#include <errno.h>
#include <poll.h>
#include <stdlib.h>

#include "source/transport.h"

/*
 * A status update is sent this often. That is also how often the server is asked for its position
 * while it has nothing to send.
 */
#define STATUS_INTERVAL SECONDS(1)
#define FINISH_TIMEOUT SECONDS(2)

typedef struct Stream {
    Transport base;
    Connection *connection;
    const Source *source;
    Lsn server_position; /* the highest that a keepalive has told; they can go backwards */
    Lsn confirmed;       /* the latest flush position sent */
    Millis status_interval;
    Millis next_status;
    Millis last_heard;
} Stream;

/* The type byte, then: start, end and time for XLogData; end, time and a flag for a keepalive. */
enum { XLOG_DATA_HEADER = 25, KEEPALIVE_SIZE = 18 };

static uint64_t get_number(const uint8_t *in)
{
    uint64_t number;

    memcpy(&number, in, sizeof(number));
    return be64toh(number);
}

static uint8_t *put_number(uint8_t *out, uint64_t number)
{
    number = htobe64(number);
    memcpy(out, &number, sizeof(number));
    return out + sizeof(number);
}

bool server_message_parse(Bytes bytes, ServerMessage *message)
{
    if (bytes.size >= XLOG_DATA_HEADER && bytes.data[0] == 'w') {
        *message =
            (ServerMessage){.data = {bytes.data + XLOG_DATA_HEADER, bytes.size - XLOG_DATA_HEADER}};
        return true;
    }
    if (bytes.size >= KEEPALIVE_SIZE && bytes.data[0] == 'k') {
        *message = (ServerMessage){.is_keepalive = true,
                                   .wal_end = get_number(bytes.data + 1),
                                   .wants_reply = bytes.data[KEEPALIVE_SIZE - 1] != 0};
        return true;
    }
    return false;
}

void status_message_build(uint8_t *out, Lsn written, Lsn flushed, bool wants_reply)
{
    *out++ = 'r';
    out = put_number(out, written);
    out = put_number(out, flushed);
    out = put_number(out, flushed); /* applied */
    out = put_number(out, (uint64_t)(clock_wall_micros() - POSTGRES_EPOCH_MICROS));
    *out = wants_reply;
}

static bool send_status(Stream *stream, Lsn written, Lsn flushed, bool wants_reply, Error *error)
{
    PGconn *pg = stream->connection->pg;
    uint8_t message[STATUS_MESSAGE_SIZE];

    status_message_build(message, written, flushed, wants_reply);
    /* The socket does not block. If it is full, the server is not reading and will time us out. */
    if (PQputCopyData(pg, (const char *)message, sizeof(message)) < 0 || PQflush(pg) < 0)
        return connection_fail(stream->connection, NULL, error);
    stream->confirmed = flushed;
    return true;
}

static bool confirm(Stream *stream, bool wants_reply, Error *error)
{
    return send_status(stream, stream->base.stored, stream->base.stored, wants_reply, error);
}

/*
 * A server that is shutting down asks until we report its last position as flushed, which we may
 * not do before it is stored. With no flush position at all it goes by the written one, lets go,
 * and leaves the slot where it is.
 */
static bool answer(Stream *stream, Lsn wal_end, Error *error)
{
    if (stream->base.stored == wal_end)
        return confirm(stream, false, error);
    if (!send_status(stream, wal_end, 0, false, error))
        return false;
    stream->confirmed = stream->base.stored; /* The next wait must not take this answer back. */
    return true;
}

static bool explain_end(Stream *stream, Error *error)
{
    Connection *connection = stream->connection;
    PGresult *result = PQisBusy(connection->pg) ? NULL : PQgetResult(connection->pg);

    if (result == NULL || PQresultStatus(result) != PGRES_FATAL_ERROR)
        error_set(error, ERROR_TRANSIENT, "PostgreSQL ended the stream; it may be shutting down");
    else
        (void)connection_fail(connection, result, error);
    PQclear(result);
    (void)source_check_failure(stream->source, connection, error);
    return false;
}

static ReadResult read_packet(Transport *transport, Packet *packet, Error *error)
{
    Stream *stream = (Stream *)transport;

    for (;;) {
        char *memory = NULL;
        int size = PQgetCopyData(stream->connection->pg, &memory, true);
        ServerMessage message;
        bool valid;

        if (!source_check_reports(stream->source, stream->connection, error)) {
            PQfreemem(memory);
            return READ_FAILED;
        }
        if (size == 0)
            return READ_NOTHING;
        if (size < 0) {
            (void)(size == -1 ? explain_end(stream, error)
                              : connection_fail(stream->connection, NULL, error));
            return READ_FAILED;
        }
        valid = server_message_parse((Bytes){(uint8_t *)memory, (size_t)size}, &message);
        if (valid && !message.is_keepalive) {
            *packet = (Packet){.message = message.data,
                               .memory = memory,
                               .ends_transaction =
                                   stream->source->plugin->ends_transaction(message.data)};
            return READ_PACKET;
        }
        PQfreemem(memory);
        if (!valid)
            error_set(error, ERROR_TRANSIENT, "PostgreSQL sent a malformed replication message");
        if (!valid || (message.wants_reply && !answer(stream, message.wal_end, error)))
            return READ_FAILED;
        if (message.wal_end > stream->server_position) {
            stream->server_position = message.wal_end;
            *packet = (Packet){.progress = message.wal_end};
            return READ_PACKET;
        }
    }
}

static bool send_due_status(Stream *stream, Error *error)
{
    Millis now = clock_now();

    if (now >= stream->next_status) {
        stream->next_status = now + stream->status_interval;
        return confirm(stream, true, error);
    }
    return stream->confirmed == stream->base.stored || confirm(stream, false, error);
}

static bool await_input(Stream *stream, int wake_fd, bool wants_input, Millis until, Error *error)
{
    PGconn *pg = stream->connection->pg;
    struct pollfd fds[] = {{.fd = wants_input ? PQsocket(pg) : -1, .events = POLLIN},
                           {.fd = wake_fd, .events = POLLIN}};

    if (poll(fds, LENGTH_OF(fds), clock_until(until)) < 0 && errno != EINTR)
        return fail(error, ERROR_FAILED, "cannot wait for PostgreSQL: %s", strerror(errno));
    if (fds[0].revents != 0 || !wants_input)
        stream->last_heard = clock_now();
    return fds[0].revents == 0 || PQconsumeInput(pg) ||
           connection_fail(stream->connection, NULL, error);
}

static bool wait_for_work(Transport *transport, int wake_fd, bool wants_input, Error *error)
{
    Stream *stream = (Stream *)transport;
    Millis timeout = stream->connection->config->timeout;

    if (!send_due_status(stream, error) ||
        !await_input(stream, wake_fd, wants_input, stream->next_status, error))
        return false;
    if (clock_now() - stream->last_heard < timeout)
        return true;
    /* A sender is silent while it spills a transaction, and would be again after a reconnection. */
    if (!connection_check_alive(stream->connection, error))
        return false;
    stream->last_heard = clock_now();
    return true;
}

/* Reads on until the server has ended the stream: it has then seen the last status update. */
static bool finish(Transport *transport, Error *error)
{
    Stream *stream = (Stream *)transport;
    PGconn *pg = stream->connection->pg;
    Millis deadline = clock_now() + FINISH_TIMEOUT;

    if (!confirm(stream, false, error))
        return false;
    if (PQputCopyEnd(pg, NULL) < 0 || PQflush(pg) < 0)
        return connection_fail(stream->connection, NULL, error);
    while (clock_now() < deadline) {
        char *memory = NULL;
        int size = PQgetCopyData(pg, &memory, true);

        PQfreemem(memory);
        if (size < 0)
            return true;
        if (size == 0 && !await_input(stream, -1, true, deadline, error))
            return false;
    }
    return fail(error, ERROR_TRANSIENT, "PostgreSQL did not acknowledge the end of the stream");
}

static void close_stream(Transport *transport)
{
    free(transport);
}

static void add_option(Buffer *sql, const char *name, const char *value)
{
    buffer_printf(sql, "%s%s ", sql->size > 0 ? ", " : "", name);
    sql_add_literal(sql, value);
}

static bool choose_status_interval(Connection *connection, Millis *interval, Error *error)
{
    PGresult *result = connection_query_row(
        connection, error, "SELECT setting FROM pg_settings WHERE name = 'wal_sender_timeout'");
    Millis server_timeout;

    if (result == NULL)
        return false;
    server_timeout = result_number(result, 0, 0);
    PQclear(result);
    *interval = millis_min(STATUS_INTERVAL, connection->config->timeout / 4);
    if (server_timeout > 0)
        *interval = millis_min(*interval, server_timeout / 4 + 1);
    return true;
}

Transport *stream_open(const Source *source, Connection *connection, Lsn start, Error *error)
{
    Buffer options = {0};
    Millis interval;
    Stream *stream;
    bool ok;

    source->plugin->list_options(source, add_option, &options);
    /*
     * The kernel would end a sender whose data we leave unread for that long, though we are alive
     * and say so. wal_sender_timeout is what ends the sender of a daemon that is frozen.
     */
    ok = connection_execute(connection, error, "SET tcp_user_timeout = 0") &&
         choose_status_interval(connection, &interval, error) &&
         (connection_execute(connection, error,
                             "START_REPLICATION SLOT \"%s\" LOGICAL " LSN_FORMAT " (%s)",
                             source->config->slot, LSN_PARTS(start), buffer_text(&options)) ||
          source_explain_failure(source, connection, error)) &&
         (PQsetnonblocking(connection->pg, true) == 0 || connection_fail(connection, NULL, error));
    buffer_free(&options);
    if (!ok)
        return NULL;
    stream = xcalloc(1, sizeof(*stream));
    stream->base = (Transport){read_packet, wait_for_work, finish, close_stream, .stored = start};
    stream->connection = connection;
    stream->source = source;
    stream->status_interval = interval;
    stream->last_heard = clock_now();
    return &stream->base;
}
