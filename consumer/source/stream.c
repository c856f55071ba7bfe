/* The streaming transport: START_REPLICATION, keepalives and status updates. */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>

#include "source/replication_message.h"
#include "source/slot.h"
#include "source/transport.h"

/* Also how often the server is asked for its position while it has nothing to send. */
#define STATUS_INTERVAL SECONDS(1)
#define FINISH_TIMEOUT SECONDS(2)

typedef struct Stream {
    Feed base;
    Connection *connection;
    const Plugin *plugin;
    Lsn server_position; /* the highest that a keepalive has told; they can go backwards */
    Lsn confirmed;       /* the latest flush position sent */
    Millis status_interval;
    Millis next_status;
    Millis last_heard;
} Stream;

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
    stream->confirmed = stream->base.stored; /* or the next wait would take this answer back */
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
    return false;
}

static ReadResult read_packet(Feed *feed, Packet *packet, Error *error)
{
    Stream *stream = (Stream *)feed;

    for (;;) {
        char *memory = NULL;
        int size = PQgetCopyData(stream->connection->pg, &memory, true);
        ServerMessage message;
        bool valid;

        if (stream->connection->lacked_publication) {
            PQfreemem(memory);
            (void)connection_fail_on_publication(stream->connection, error);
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
                               .ends_transaction = stream->plugin->ends_transaction(message.data)};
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

static bool wait_for_work(Feed *feed, int wake_fd, bool wants_input, Error *error)
{
    Stream *stream = (Stream *)feed;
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
static bool finish(Feed *feed, Error *error)
{
    Stream *stream = (Stream *)feed;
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

static void close_stream(Feed *feed)
{
    free(feed);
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

Feed *stream_open(Connection *connection, const char *slot, const Plugin *plugin, Lsn start,
                  Error *error)
{
    Buffer options = {0};
    Millis interval;
    Stream *stream;
    bool ok;

    plugin->list_options(connection->config, add_option, &options);
    ok = choose_status_interval(connection, &interval, error) &&
         (connection_execute(connection, error,
                             "START_REPLICATION SLOT \"%s\" LOGICAL " LSN_FORMAT " (%s)", slot,
                             LSN_PARTS(start), buffer_text(&options)) ||
          slot_explain_failure(connection, error)) &&
         (PQsetnonblocking(connection->pg, true) == 0 || connection_fail(connection, NULL, error));
    buffer_free(&options);
    if (!ok)
        return NULL;
    stream = xcalloc(1, sizeof(*stream));
    stream->base = (Feed){read_packet, wait_for_work, finish, close_stream, .stored = start};
    stream->connection = connection;
    stream->plugin = plugin;
    stream->status_interval = interval;
    stream->last_heard = clock_now();
    return &stream->base;
}
