/* Keeps a worker's connections and its transaction: the lock, the view, and giving way to DDL. */
#include "snapshot/fetch.h"

#include <stdlib.h>
#include <sys/socket.h>

#include "postgres/server.h"
#include "snapshot/fetch_table.h"

/*
 * DDL queues behind a wait for a lock, so that is short. With row_security off a policy is an
 * error, never fewer rows. The planner has to walk the key's index even with no statistics. Keys go
 * back to the server as the text that it printed, and an array's may hold NULL. A fuzzy limit would
 * drop rows from a publication's row filter that an index serves.
 */
#define READING_SETTINGS                                                                           \
    "SET lock_timeout = '100ms'; SET row_security = off;"                                          \
    "SET enable_seqscan = off; SET enable_sort = off; SET enable_indexscan = on;"                  \
    "SET enable_nestloop = on; SET gin_fuzzy_search_limit = 0;"                                    \
    "SET max_parallel_workers_per_gather = 0; SET array_nulls = on"

#define BEGIN_READING "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;"

/* This carries a standby's replay position into the transaction that follows. */
#define REPLAYED_BEFORE "walferry_copy.replayed"
#define NOTE_REPLAYED                                                                              \
    "BEGIN; SELECT set_config('" REPLAYED_BEFORE "', pg_last_wal_replay_lsn()::text, false);"      \
    "COMMIT;"

/* A transaction that lasts longer than this looks, this often, at whether it blocks DDL. */
#define LOOK_INTERVAL SECONDS(1)

#define CONDITION_OF_LEAF "coalesce(pg_get_partition_constraintdef(%u), 'true')"

static void forget_table(Fetcher *fetcher)
{
    PQclear(fetcher->facts);
    relation_free(fetcher->relation);
    fetcher->facts = NULL;
    fetcher->relation = NULL;
}

void fetch_close(Fetcher *fetcher)
{
    connection_close(fetcher->connection);
    connection_close(fetcher->helper);
    fetcher->connection = fetcher->helper = NULL;
    fetcher->copying = false;
    forget_table(fetcher);
}

/*
 * A cancel request would need a new connection to a server that may not answer. The server ends
 * the query by itself within a second of this, and the next read here fails at once.
 */
static void hang_up(const Connection *connection)
{
    if (connection != NULL)
        (void)shutdown(PQsocket(connection->pg), SHUT_RDWR);
}

static bool hang_up_if_cancelled(void *context, Error *error)
{
    Fetcher *fetcher = context;

    (void)error;
    if (*fetcher->cancelled) {
        hang_up(fetcher->connection);
        hang_up(fetcher->helper);
    }
    return true;
}

static bool connect_if_needed(Fetcher *fetcher, Connection **connection,
                              bool (*on_wait)(void *, Error *), Error *error)
{
    if (*connection != NULL)
        return true;
    *connection = connection_open_as(fetcher->login, fetcher->beside, error);
    if (*connection == NULL)
        return false;
    (*connection)->on_wait = on_wait;
    (*connection)->on_wait_context = fetcher;
    return connection_execute(*connection, error, READING_SETTINGS);
}

/*
 * A statement that wants a stronger lock waits for ours, and CREATE INDEX CONCURRENTLY waits for
 * our snapshot. Neither must wait for a sink. On a standby the replay of such a lock waits too, but
 * pg_blocking_pids() does not know the startup process, so that wait is matched by its relation.
 */
static bool check_blocks_nothing(Fetcher *fetcher, Connection *asker, Error *error)
{
    PGresult *result = connection_query(
        asker, error,
        "WITH locks AS (TABLE pg_locks) SELECT FROM locks WHERE NOT granted"
        " AND locktype IN ('relation', 'virtualxid') AND (%d = ANY (pg_blocking_pids(pid))"
        "  OR mode = 'AccessExclusiveLock' AND (database, relation) IN"
        "  (SELECT database, relation FROM locks WHERE pid = %d AND granted))",
        fetcher->connection->pid, fetcher->connection->pid);

    fetcher->next_look = clock_now() + LOOK_INTERVAL;
    fetcher->gave_way = PQntuples(result) > 0;
    if (result == NULL)
        return false;
    PQclear(result);
    return !fetcher->gave_way || fail(error, ERROR_TRANSIENT, "it blocks DDL");
}

bool fetch_mind_others(void *context, Error *error)
{
    Fetcher *fetcher = context;
    Error problem;

    if (*fetcher->cancelled || clock_now() < fetcher->next_look)
        return hang_up_if_cancelled(fetcher, error);
    if (connect_if_needed(fetcher, &fetcher->helper, hang_up_if_cancelled, &problem) &&
        check_blocks_nothing(fetcher, fetcher->helper, &problem))
        return true;
    /* If the server has no connection to spare for the question, the reading goes on without it. */
    fetcher->next_look = clock_now() + LOOK_INTERVAL;
    if (fetcher->gave_way) {
        hang_up(fetcher->connection);
    } else {
        connection_close(fetcher->helper);
        fetcher->helper = NULL;
    }
    return true;
}

bool fetch_keep_open(Fetcher *fetcher, Error *error)
{
    if (fetcher->copying)
        return fetch_mind_others(fetcher, error) &&
               (!fetcher->gave_way || fail(error, ERROR_TRANSIENT, "it blocks DDL"));
    /* This query must not start the same look through its own wait. */
    fetcher->next_look = NEVER;
    return check_blocks_nothing(fetcher, fetcher->connection, error);
}

void fetch_end(Fetcher *fetcher)
{
    Connection *connection = fetcher->connection;
    Error error;

    forget_table(fetcher);
    fetcher->next_look = NEVER;
    /* Hanging up is the one way to stop a COPY that cannot hit a later query. */
    if (connection == NULL || fetcher->copying || fetcher->gave_way || *fetcher->cancelled ||
        (PQtransactionStatus(connection->pg) != PQTRANS_IDLE &&
         !connection_execute(connection, &error, "ROLLBACK")))
        fetch_close(fetcher);
}

bool fetch_met_lock(const Error *error)
{
    return error_has_sqlstate(error, "55P03"); /* lock_not_available */
}

bool fetch_met_rename(const Error *error)
{
    /* These are undefined_table and invalid_schema_name. */
    return error_has_sqlstate(error, "42P01") || error_has_sqlstate(error, "3F000");
}

void fetch_add_columns(Buffer *sql, const Relation *relation)
{
    for (size_t i = 0; i < relation->table->column_count; i++)
        buffer_printf(sql, "%s%s", i > 0 ? ", " : "", relation->identifiers[i]);
}

/* The grant covers no more than is published, since a column may be left out to keep it private. */
static void advise_grant(const Fetcher *fetcher, Chunk *chunk)
{
    const Relation *relation = fetcher->relation;
    Buffer sql = {0};

    if (!is_so(fetcher, SCHEMA_USABLE))
        buffer_printf(&sql, "GRANT USAGE ON SCHEMA %s TO %s; ", fact(fetcher, SCHEMA),
                      fact(fetcher, ROLE));
    buffer_add_text(&sql, "GRANT SELECT");
    if (relation != NULL && relation->table->column_count > 0 &&
        relation->table->column_count < (size_t)result_number(fetcher->facts, 0, COLUMN_COUNT)) {
        buffer_add_text(&sql, " (");
        fetch_add_columns(&sql, relation);
        buffer_add_char(&sql, ')');
    }
    buffer_printf(&sql, " ON %s TO %s", chunk->name, fact(fetcher, ROLE));
    chunk->command = buffer_take_text(&sql);
}

bool fetch_explain(const Fetcher *fetcher, Chunk *chunk)
{
    Error *error = &chunk->error;
    Error cause = *error;

    error_set(error, cause.kind, "cannot copy table %s: %s", chunk->name, cause.message);
    memcpy(error->sqlstate, cause.sqlstate, sizeof(error->sqlstate));
    if (error_has_sqlstate(error, "42501") && chunk->command == NULL)
        advise_grant(fetcher, chunk);
    if (chunk->command != NULL)
        return error_advise(error, ERROR_USAGE, "exclude the table, or run: %s", chunk->command);
    if (error_has_sqlstate(error, "54000") || error_has_sqlstate(error, "22P05"))
        return error_advise(error, ERROR_OPERATOR,
                            "SQL cannot deliver a row of it: mend the value, or leave its column "
                            "out with source.exclude_columns");
    return false;
}

static bool refuse_access(const Fetcher *fetcher, Chunk *chunk)
{
    if (is_so(fetcher, SCHEMA_USABLE) && is_so(fetcher, COLUMN_READABLE)) {
        error_set(&chunk->error, ERROR_USAGE, "its row-level security would hide rows from role %s",
                  fact(fetcher, ROLE));
        chunk->command = xprintf("ALTER ROLE %s BYPASSRLS", fact(fetcher, ROLE));
    } else {
        error_set(&chunk->error, ERROR_USAGE, "role %s may not read it", fact(fetcher, ROLE));
        advise_grant(fetcher, chunk);
    }
    return fetch_explain(fetcher, chunk);
}

static Outcome find_table(Fetcher *fetcher, uint32_t id, Chunk *chunk)
{
    fetcher->facts = connection_query(
        fetcher->connection, &chunk->error,
        "SELECT c.oid::regclass, c.relnamespace::regnamespace,"
        " quote_ident(current_user), c.relam = 2, (SELECT count(*) FROM pg_attribute"
        "  WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated <> 'v'),"
        " usable, secured, has_table_privilege(c.oid, 'SELECT'), readable, r.oid::regclass,"
        " CASE WHEN r.oid IS NOT NULL THEN " CONDITION_OF_LEAF " END"
        " FROM pg_class AS c CROSS JOIN LATERAL"
        " (SELECT has_schema_privilege(c.relnamespace, 'USAGE'),"
        "  row_security_active(c.oid), has_any_column_privilege(c.oid, 'SELECT'))"
        "  AS own (usable, secured, readable)"
        " LEFT JOIN pg_class AS r ON r.oid = pg_partition_root(c.oid)"
        "  AND NOT (usable AND readable AND NOT secured) AND NOT row_security_active(r.oid)"
        "  AND has_schema_privilege(r.relnamespace, 'USAGE')"
        "  AND has_any_column_privilege(r.oid, 'SELECT')"
        " WHERE c.oid = %u AND c.relkind = 'r' AND c.relpersistence = 'p'",
        id, id);
    if (fetcher->facts == NULL)
        return CHUNK_FAILED;
    if (PQntuples(fetcher->facts) == 0)
        return CHUNK_GONE;
    chunk->name = xstrdup(fact(fetcher, NAME));
    if (is_so(fetcher, SCHEMA_USABLE) && is_so(fetcher, COLUMN_READABLE) &&
        !is_so(fetcher, ROW_SECURITY))
        fetcher->access = is_so(fetcher, TABLE_READABLE) ? ACCESS_TABLE : ACCESS_COLUMNS;
    else
        fetcher->access = PQgetisnull(fetcher->facts, 0, ROOT_NAME) ? ACCESS_NONE : ACCESS_ROOT;
    return CHUNK_ROWS;
}

void fetch_add_source(Buffer *sql, const Fetcher *fetcher, const char *sampling)
{
    if (fetcher->access == ACCESS_ROOT)
        buffer_printf(sql, " FROM %s AS source WHERE (%s)", fact(fetcher, ROOT_NAME),
                      fact(fetcher, ROOT_CONDITION));
    else
        buffer_printf(sql, " FROM ONLY %s AS source%s WHERE true", fact(fetcher, NAME), sampling);
    if (fetcher->relation != NULL && fetcher->relation->row_filter != NULL)
        buffer_printf(sql, " AND (%s)", fetcher->relation->row_filter);
}

static bool locks_by_helper(const Fetcher *fetcher)
{
    return fetcher->access == ACCESS_COLUMNS || fetcher->access == ACCESS_ROOT;
}

/*
 * Returns the row that take_view() reads. All of it goes in one message, so that on a standby
 * little can be replayed between the position before the view and the view itself.
 *
 * The lock must come before the view, since to a view from before a rewrite the table looks empty.
 * A SELECT takes them in the other order. So a role that may not run LOCK TABLE has the lock held
 * by a second connection until the first has both.
 */
static PGresult *lock_and_look(Fetcher *fetcher, uint32_t id, Error *error)
{
    bool needs_helper = locks_by_helper(fetcher);
    PGresult *result = NULL;
    Buffer lock = {0};
    Error ignored;

    buffer_add_text(&lock, BEGIN_READING);
    if (fetcher->access == ACCESS_TABLE)
        buffer_printf(&lock, "LOCK TABLE ONLY %s IN ACCESS SHARE MODE;", fact(fetcher, NAME));
    if (needs_helper) {
        buffer_add_text(&lock, "SELECT");
        fetch_add_source(&lock, fetcher, "");
        buffer_add_text(&lock, " LIMIT 0;");
    }
    if (!needs_helper || connection_execute(fetcher->helper, error, "%s", buffer_text(&lock)))
        result = connection_query_row(
            fetcher->connection, error,
            "%s%s SELECT pg_current_snapshot(), %u::regclass,"
            " pg_relation_size(%u) / current_setting('block_size')::int,"
            " CASE WHEN %s THEN " CONDITION_OF_LEAF " END, pg_partition_root(%u),"
            " current_setting('" REPLAYED_BEFORE "', true)%s",
            fetcher->standby ? NOTE_REPLAYED : "", buffer_text(&lock), id, id,
            fetcher->access == ACCESS_ROOT ? "true" : "false", id, id,
            fetcher->standby ? ", pg_last_wal_replay_lsn(), pg_last_wal_receive_lsn()" : "");
    buffer_free(&lock);
    if (needs_helper && !connection_execute(fetcher->helper, &ignored, "ROLLBACK")) {
        connection_close(fetcher->helper);
        fetcher->helper = NULL;
    }
    return result;
}

/*
 * The record that a standby is replaying can be visible already. It ends no later than what has
 * been received, and no later than the next replay position that differs.
 */
static bool bound_standby_view(Fetcher *fetcher, Lsn replayed, Lsn received, Chunk *chunk)
{
    PGresult *result;
    Lsn later;

    chunk->view.unsure_until = lsn_max(replayed, received);
    if (received <= replayed)
        return true;
    result =
        connection_query_row(fetcher->connection, &chunk->error, "SELECT pg_last_wal_replay_lsn()");
    if (result == NULL)
        return false;
    later = result_lsn(result, 0, 0);
    PQclear(result);
    if (later > replayed && later < received)
        chunk->view.unsure_until = later;
    return true;
}

/* The table's size is taken after the view, so it covers every row that is visible. */
static Outcome take_view(Fetcher *fetcher, uint32_t id, Chunk *chunk)
{
    Error *error = &chunk->error;
    PGresult *result = lock_and_look(fetcher, id, error);
    bool is_same;
    bool ok;

    if (result == NULL) {
        (void)fetch_explain(fetcher, chunk);
        return fetch_met_rename(error) ? CHUNK_BUSY : CHUNK_FAILED;
    }
    fetcher->next_look = clock_now() + LOOK_INTERVAL;
    fetcher->pages = (uint64_t)result_number(result, 0, 2);
    chunk->read_at = clock_wall_micros();
    chunk->snapshot = xstrdup(PQgetvalue(result, 0, 0));
    /* The lock may be on a table that has taken the name, or on a root that has lost the leaf. */
    is_same = strcmp(PQgetvalue(result, 0, 1), chunk->name) == 0 &&
              (fetcher->access != ACCESS_ROOT ||
               (strcmp(PQgetvalue(result, 0, 3), fact(fetcher, ROOT_CONDITION)) == 0 &&
                strcmp(PQgetvalue(result, 0, 4), fact(fetcher, ROOT_NAME)) == 0));
    if (fetcher->standby) {
        chunk->view = (View){.standby = true, .lsn = result_lsn(result, 0, 5)};
        ok = bound_standby_view(fetcher, result_lsn(result, 0, 6), result_lsn(result, 0, 7), chunk);
    } else if (view_parse_snapshot(&chunk->view, chunk->snapshot)) {
        ok = server_read_committed_end(fetcher->connection, &chunk->view.lsn, error);
    } else {
        ok = fail(error, ERROR_FAILED, "cannot make sense of the snapshot %s", chunk->snapshot);
    }
    PQclear(result);
    if (!ok)
        return CHUNK_FAILED;
    return is_same ? CHUNK_ROWS : CHUNK_BUSY;
}

static Outcome begin(Fetcher *fetcher, uint32_t id, Chunk *chunk)
{
    Error *error = &chunk->error;
    Outcome outcome;

    if (!connect_if_needed(fetcher, &fetcher->connection, fetch_mind_others, error)) {
        fetch_close(fetcher);
        return CHUNK_NO_CONNECTION;
    }
    outcome = find_table(fetcher, id, chunk);
    if (outcome != CHUNK_ROWS)
        return outcome;
    if (locks_by_helper(fetcher) &&
        !connect_if_needed(fetcher, &fetcher->helper, hang_up_if_cancelled, error)) {
        fetch_close(fetcher);
        return CHUNK_NO_CONNECTION;
    }
    outcome = take_view(fetcher, id, chunk);
    if (outcome != CHUNK_ROWS)
        return outcome;
    fetcher->relation = source_read_relation(fetcher->source, fetcher->connection, id, error);
    if (fetcher->relation == NULL)
        return CHUNK_FAILED;
    chunk->relation = relation_share(fetcher->relation);
    /* A table with no page has no row to hide, so its copy needs no right to read it. */
    if (fetcher->access == ACCESS_NONE && (fetcher->pages > 0 || !is_so(fetcher, IS_HEAP))) {
        (void)refuse_access(fetcher, chunk);
        return CHUNK_FAILED;
    }
    return CHUNK_ROWS;
}

Chunk *fetch_begin(Fetcher *fetcher, uint32_t table_id)
{
    Chunk *chunk = xcalloc(1, sizeof(*chunk));

    fetcher->gave_way = false;
    fetcher->next_look = NEVER;
    chunk->outcome = begin(fetcher, table_id, chunk);
    if (chunk->outcome == CHUNK_BUSY ||
        (chunk->outcome == CHUNK_FAILED && fetch_met_lock(&chunk->error))) {
        chunk->outcome = CHUNK_BUSY;
        error_set(&chunk->error, ERROR_TRANSIENT, "a lock");
    }
    if (chunk->outcome != CHUNK_ROWS)
        fetch_end(fetcher);
    return chunk;
}
