/*
 * The SQL transport, for servers that allow no replication connection.
 *
 * Each round reads the end of WAL, peeks up to it, waits until the sink has stored what came, and
 * only then advances the slot. The end is read first because a commit that lands during the peek
 * must stay ahead of the slot. The functions that consume changes are never used: they move the
 * slot before anything is stored.
 */
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>

#include "postgres/server.h"
#include "source/transport.h"

/*
 * The server builds a round's whole result, in a temporary file if need be, before it sends any. A
 * round is therefore cut short at the first commit after some number of messages. But each round
 * also reads earlier WAL again, so that number grows while there is a backlog, and a limit on the
 * WAL then bounds the result in its place.
 *
 * A round of the first size has no limit on its WAL. With one, a transaction of 100 GB would take a
 * hundred rounds, and each would decode it from its start.
 */
enum { FIRST_ROUND_MESSAGES = 10000, ROUND_GROWTH = 16 };
#define GROWN_ROUND_WAL ((Lsn)1024 * 1024 * 1024)

enum { FIRST_PAUSE = 10 };

enum { COLUMN_LSN, COLUMN_DATA, COLUMN_SLOT_POSITION };

typedef enum Round { RESTING, FETCHING, AWAITING_STORE } Round;

typedef struct Peek {
    Transport base;
    Connection *connection;
    const Source *source;
    const char *slot;
    Buffer options;

    Round round;
    Lsn advanced;     /* where we have put the slot */
    Lsn peeked;       /* every commit that starts before this has been passed on */
    Lsn round_end;    /* at most the end of WAL when this round began */
    Lsn last_commit;  /* the latest that was passed on */
    int64_t messages; /* in this round */
    int max_messages;
    bool may_grow;   /* The role has no temp_file_limit, which a larger result could pass. */
    bool is_partial; /* This round ends before the end of WAL. */
    int syncs;       /* that were sent after the peek, and whose answers have not been read */
    Millis synced_at;
    bool allows_pause;
    Millis pause;
    Millis next_round;
    Millis last_heard;
} Peek;

/* A peek starts wherever the slot is, so anyone who moves the slot makes it skip. */
static bool check_unmoved(Peek *peek, Lsn slot_position, Error *error)
{
    return (slot_position != 0 && slot_position <= peek->base.stored) ||
           fail(error, ERROR_TRANSIENT, "something else has moved or dropped slot \"%s\"",
                peek->slot);
}

/*
 * Between two rounds nobody holds the slot, and PostgreSQL 18 can invalidate one that stays idle.
 * Advancing it to where it is counts as a use.
 */
#define SQL_USE_IDLE_SLOT                                                                          \
    "(SELECT pg_replication_slot_advance(slot_name, confirmed_flush_lsn) FROM "                    \
    "pg_replication_slots"                                                                         \
    " WHERE slot_name = '%s' AND NOT active AND invalidation_reason IS NULL"                       \
    " AND now() - inactive_since >"                                                                \
    " nullif(current_setting('idle_replication_slot_timeout')::interval, '0') / 4)"

/* This also reads temp_file_limit, which a reload of the server can set at any time. */
static bool read_positions(Peek *peek, Lsn *wal_end, Error *error)
{
    char *use_slot = PQserverVersion(peek->connection->pg) >= 180000
                         ? xprintf(SQL_USE_IDLE_SLOT, peek->slot)
                         : xstrdup("NULL");
    PGresult *result = connection_query_row(
        peek->connection, error,
        "SELECT " SQL_WAL_END ", (SELECT confirmed_flush_lsn FROM pg_replication_slots"
        " WHERE slot_name = '%s'), current_setting('temp_file_limit') = '-1', %s",
        peek->slot, use_slot);

    free(use_slot);
    if (result == NULL)
        return false;
    *wal_end = result_lsn(result, 0, 0);
    peek->advanced = result_lsn(result, 0, 1);
    peek->may_grow = result_bool(result, 0, 2);
    PQclear(result);
    return check_unmoved(peek, peek->advanced, error);
}

static bool advance(Peek *peek, Error *error)
{
    if (peek->base.stored <= peek->advanced)
        return true;
    peek->advanced = peek->base.stored;
    return connection_execute(peek->connection, error,
                              "SELECT pg_replication_slot_advance('%s', '" LSN_FORMAT "')",
                              peek->slot, LSN_PARTS(peek->advanced));
}

static void rest(Peek *peek, bool found_work)
{
    const SourceConfig *config = peek->source->config;
    /* The server would end a session that rests for a whole timeout. */
    Millis longest = millis_min(config->poll_interval, config->connection.timeout / 4);

    peek->pause = found_work ? 0 : millis_min(peek->pause * 2 + FIRST_PAUSE, longest);
    peek->next_round = clock_now() + peek->pause;
    peek->round = RESTING;
}

/*
 * A server that has written its whole answer into the socket finds the session idle, and would end
 * it while we are still busy with the rows. In libpq's pipeline mode a sync can be sent meanwhile.
 */
static bool send_sync(Peek *peek)
{
    peek->syncs++;
    peek->synced_at = clock_now();
    return PQpipelineSync(peek->connection->pg);
}

static Millis ping_interval(const Peek *peek)
{
    return millis_min(SECONDS(1), peek->connection->config->timeout / 4);
}

/*
 * A server that is still writing reads no syncs, and needs none. If they filled the socket, libpq
 * would take the whole answer into memory while it waited to send the next.
 */
static bool sync_is_due(const Peek *peek)
{
    struct pollfd socket = {.fd = PQsocket(peek->connection->pg), .events = POLLOUT};

    return clock_now() - peek->synced_at >= ping_interval(peek) && poll(&socket, 1, 0) > 0;
}

/*
 * The subquery reads the slot's position when the first row is ready, which is after the whole
 * peek. So it shows a move that came before or during the peek.
 */
static bool send_peek(Peek *peek, Error *error)
{
    PGconn *pg = peek->connection->pg;
    char *sql = xprintf("SELECT lsn::text, data, (SELECT confirmed_flush_lsn::text"
                        " FROM pg_replication_slots WHERE slot_name = '%s')"
                        " FROM pg_logical_slot_peek_binary_changes('%s', '" LSN_FORMAT "', %d%s)",
                        peek->slot, peek->slot, LSN_PARTS(peek->round_end), peek->max_messages,
                        buffer_text(&peek->options));
    bool sent = PQenterPipelineMode(pg) &&
                PQsendQueryParams(pg, sql, 0, NULL, NULL, NULL, NULL, 1) &&
                PQsetSingleRowMode(pg) && send_sync(peek);

    free(sql);
    peek->round = FETCHING;
    peek->messages = 0;
    peek->last_heard = clock_now();
    return sent || connection_fail(peek->connection, NULL, error);
}

/*
 * The kernel ends a session whose rows are left unread for source.timeout, and nothing else would
 * free the lock of a daemon that is frozen in the middle of a peek. So that is turned off only
 * while a pause is expected.
 */
static bool allow_for_pause(Peek *peek, Error *error)
{
    if (peek->allows_pause == peek->base.expects_pause)
        return true;
    peek->allows_pause = peek->base.expects_pause;
    return connection_execute(peek->connection, error, "SET tcp_user_timeout = %d",
                              peek->allows_pause ? 0 : (int)peek->connection->config->timeout);
}

/*
 * A partial round can end inside a record. The server decodes that record whole, so the round still
 * brings every commit that starts before its end, and those are all that the slot will skip.
 */
static void limit_round(Peek *peek)
{
    Lsn grown_end = lsn_max(peek->advanced, peek->peeked) + GROWN_ROUND_WAL;

    if (!peek->may_grow)
        peek->max_messages = FIRST_ROUND_MESSAGES;
    peek->is_partial = peek->max_messages > FIRST_ROUND_MESSAGES && peek->round_end > grown_end;
    if (peek->is_partial)
        peek->round_end = grown_end;
}

static bool begin_round(Peek *peek, Error *error)
{
    if (!read_positions(peek, &peek->round_end, error) || !advance(peek, error))
        return false;
    limit_round(peek);
    if (peek->round_end > peek->peeked)
        return allow_for_pause(peek, error) && send_peek(peek, error);
    rest(peek, false);
    return true;
}

/* A partial round keeps its size only if a round of the first size would have got less far. */
static int next_round_size(const Peek *peek)
{
    int size = peek->max_messages;

    if (peek->messages >= size)
        return size <= INT_MAX / ROUND_GROWTH ? size * ROUND_GROWTH : size;
    return peek->is_partial && peek->messages > FIRST_ROUND_MESSAGES ? size : FIRST_ROUND_MESSAGES;
}

static ReadResult end_round(Peek *peek, Packet *packet, Error *error)
{
    Lsn wal_end;

    if (!(PQexitPipelineMode(peek->connection->pg) ||
          connection_fail(peek->connection, NULL, error)) ||
        !read_positions(peek, &wal_end, error))
        return READ_FAILED;
    /* A round that was cut short vouches only for what it brought. */
    peek->peeked = peek->messages < peek->max_messages ? peek->round_end : peek->last_commit;
    peek->max_messages = next_round_size(peek);
    if (peek->messages > 0)
        peek->round = AWAITING_STORE;
    else
        rest(peek, peek->is_partial);
    *packet = (Packet){.progress = peek->peeked};
    return READ_PACKET;
}

static bool take_row(Peek *peek, const PGresult *row, Packet *packet, Error *error)
{
    size_t size = (size_t)PQgetlength(row, 0, COLUMN_DATA);

    if (peek->messages++ == 0 &&
        !check_unmoved(peek, result_lsn(row, 0, COLUMN_SLOT_POSITION), error))
        return false;
    *packet = (Packet){.memory = xmemdup(PQgetvalue(row, 0, COLUMN_DATA), size)};
    packet->message = (Bytes){packet->memory, size};
    packet->ends_transaction = peek->source->plugin->ends_transaction(packet->message);
    if (packet->ends_transaction)
        peek->last_commit = result_lsn(row, 0, COLUMN_LSN);
    return true;
}

static ReadResult read_packet(Transport *transport, Packet *packet, Error *error)
{
    Peek *peek = (Peek *)transport;
    PGconn *pg = peek->connection->pg;

    while (peek->round == FETCHING && !PQisBusy(pg)) {
        PGresult *result = PQgetResult(pg);
        ExecStatusType status = PQresultStatus(result);
        bool ok = true;

        if (result == NULL && PQstatus(pg) == CONNECTION_OK)
            continue;
        if (status == PGRES_PIPELINE_SYNC) {
            PQclear(result);
            if (--peek->syncs == 0)
                return end_round(peek, packet, error);
            continue;
        }
        if (!source_check_reports(peek->source, peek->connection, error))
            ok = false;
        else if (status == PGRES_SINGLE_TUPLE)
            ok = take_row(peek, result, packet, error);
        else if (status != PGRES_TUPLES_OK)
            ok = connection_fail(peek->connection, result, error) ||
                 source_explain_failure(peek->source, peek->connection, error);
        PQclear(result);
        if (!ok)
            return READ_FAILED;
        if (status == PGRES_SINGLE_TUPLE)
            return READ_PACKET;
    }
    return READ_NOTHING;
}

/* `readable` may be NULL to leave the socket alone. */
static bool sleep_until(Peek *peek, Millis until, int wake_fd, bool *readable, Error *error)
{
    struct pollfd fds[] = {
        {.fd = readable != NULL ? PQsocket(peek->connection->pg) : -1, .events = POLLIN},
        {.fd = wake_fd, .events = POLLIN}};

    if (poll(fds, LENGTH_OF(fds), clock_until(until)) < 0 && errno != EINTR)
        return fail(error, ERROR_FAILED, "cannot wait for PostgreSQL: %s", strerror(errno));
    if (readable != NULL)
        *readable = fds[0].revents != 0;
    return true;
}

static bool await_rows(Peek *peek, int wake_fd, bool wants_input, Error *error)
{
    Connection *connection = peek->connection;
    bool readable = false;

    if (!wants_input && sync_is_due(peek) && !send_sync(peek))
        return connection_fail(connection, NULL, error);
    if (!sleep_until(peek, clock_now() + ping_interval(peek), wake_fd,
                     wants_input ? &readable : NULL, error))
        return false;
    if (!readable && wants_input) {
        if (clock_now() - peek->last_heard < connection->config->timeout)
            return true;
        if (!connection_check_alive(connection, error))
            return false;
    }
    peek->last_heard = clock_now();
    return !readable || PQconsumeInput(connection->pg) || connection_fail(connection, NULL, error);
}

/* While the sink is slow, the lock's session must not look frozen, nor the slot idle. */
static bool await_store(Peek *peek, int wake_fd, Error *error)
{
    Millis interval = ping_interval(peek);
    Lsn wal_end;

    if (clock_now() - peek->last_heard >= interval) {
        peek->last_heard = clock_now();
        if (!read_positions(peek, &wal_end, error))
            return false;
    }
    return sleep_until(peek, peek->last_heard + interval, wake_fd, NULL, error);
}

static bool wait_for_work(Transport *transport, int wake_fd, bool wants_input, Error *error)
{
    Peek *peek = (Peek *)transport;

    if (peek->round == FETCHING)
        return await_rows(peek, wake_fd, wants_input, error);
    if (peek->round == AWAITING_STORE) {
        if (transport->stored < peek->last_commit)
            return await_store(peek, wake_fd, error);
        rest(peek, true);
    }
    if (clock_now() >= peek->next_round)
        return begin_round(peek, error);
    return advance(peek, error) && sleep_until(peek, peek->next_round, wake_fd, NULL, error);
}

static bool finish(Transport *transport, Error *error)
{
    Peek *peek = (Peek *)transport;

    /* In the middle of a peek there is nothing to confirm that the next start will not. */
    return peek->round == FETCHING || advance(peek, error);
}

static void close_peek(Transport *transport)
{
    Peek *peek = (Peek *)transport;

    buffer_free(&peek->options);
    free(peek);
}

Transport *peek_open(const Source *source, Connection *connection, Lsn start, Error *error)
{
    Peek *peek = xcalloc(1, sizeof(*peek));

    (void)error; /* Nothing is asked of the server before the first round. */
    peek->max_messages = FIRST_ROUND_MESSAGES;
    peek->base = (Transport){read_packet, wait_for_work, finish, close_peek, .stored = start};
    peek->connection = connection;
    peek->source = source;
    peek->slot = source->config->slot;
    source->plugin->list_options(source, sql_add_option, &peek->options);
    return &peek->base;
}
