#include "snapshot/fetch.h"

#include <stdlib.h>

#include "source/server.h"

/*
 * Publishing waits while we do, so a lock is not waited for long. With row_security off a policy is
 * an error, never fewer rows. The planner has to walk the key's index even with no statistics.
 * Keys go back to the server as the text that it printed, and an array's may hold NULL.
 */
#define READING_SETTINGS                                                                           \
    "SET lock_timeout = '100ms'; SET row_security = off;"                                          \
    "SET enable_seqscan = off; SET enable_sort = off;"                                             \
    "SET max_parallel_workers_per_gather = 0; SET array_nulls = on"

void fetch_close(Fetcher *fetcher)
{
    connection_close(fetcher->connection);
    fetcher->connection = NULL;
    fetcher->copying = false;
}

void fetch_free(Fetcher *fetcher)
{
    fetch_close(fetcher);
    free(fetcher->last_snapshot);
}

static bool connect_if_needed(Fetcher *fetcher, Error *error)
{
    if (fetcher->connection != NULL)
        return true;
    fetcher->connection = connection_open_beside(fetcher->beside, CONNECTION_ORDINARY, error);
    return fetcher->connection != NULL &&
           connection_execute(fetcher->connection, error, READING_SETTINGS);
}

void fetch_end(Fetcher *fetcher)
{
    Error error;

    /* Hanging up is the one way to stop a COPY that cannot hit a later query. */
    if (fetcher->connection == NULL ||
        (!fetcher->copying && (PQtransactionStatus(fetcher->connection->pg) == PQTRANS_IDLE ||
                               connection_execute(fetcher->connection, &error, "ROLLBACK"))))
        return;
    fetch_close(fetcher);
}

bool fetch_met_lock(const Error *error)
{
    return error_has_sqlstate(error, "55P03"); /* lock_not_available */
}

bool fetch_flushed_lsn(Fetcher *fetcher, Lsn *lsn, Error *error)
{
    return connect_if_needed(fetcher, error) &&
           server_read_wal_end(fetcher->connection, lsn, error);
}

static bool explain(const Fetcher *fetcher, const Chunk *chunk, Error *error)
{
    Error cause = *error;
    Buffer role = {0};

    error_set(error, cause.kind, "cannot copy table %s: %s", chunk->name, cause.message);
    memcpy(error->sqlstate, cause.sqlstate, sizeof(error->sqlstate));
    sql_add_identifier(&role, PQuser(fetcher->connection->pg));
    if (error_has_sqlstate(error, "42501") && strstr(cause.message, "row-level security") != NULL)
        (void)error_advise(error, ERROR_USAGE, "exclude the table, or run: ALTER ROLE %s BYPASSRLS",
                           buffer_text(&role));
    else if (error_has_sqlstate(error, "42501"))
        (void)error_advise(error, ERROR_USAGE,
                           "exclude the table, or, with USAGE on its schema, run: GRANT SELECT ON "
                           "%s TO %s",
                           chunk->name, buffer_text(&role));
    else if (error_has_sqlstate(error, "54000") || error_has_sqlstate(error, "22P05"))
        (void)error_advise(
            error, ERROR_OPERATOR,
            "SQL cannot deliver a row of it: mend the value, or leave its column out "
            "with source.exclude_columns");
    buffer_free(&role);
    return false;
}

/* Before the view is taken, so that on a standby every commit up to this position is in it. */
static Begun find_name(Fetcher *fetcher, uint32_t table_id, Chunk *chunk, Error *error)
{
    PGresult *result = connection_query(
        fetcher->connection, error,
        "SELECT oid::regclass, pg_last_wal_replay_lsn() FROM pg_class WHERE oid = %u"
        " AND relkind = 'r' AND relpersistence = 'p'",
        table_id);

    if (result == NULL)
        return BEGUN_FAILED;
    if (PQntuples(result) > 0) {
        chunk->name = xstrdup(PQgetvalue(result, 0, 0));
        chunk->view.lsn = result_lsn(result, 0, 1);
    }
    PQclear(result);
    return chunk->name != NULL ? BEGUN : BEGUN_GONE;
}

bool fetch_note_snapshot(Fetcher *fetcher, Connection *connection, const char *snapshot,
                         Error *error)
{
    if (fetcher->last_snapshot != NULL && strcmp(fetcher->last_snapshot, snapshot) == 0)
        return true;
    if (!server_read_committed_end(connection, &fetcher->last_lsn, error))
        return false;
    free(fetcher->last_snapshot);
    fetcher->last_snapshot = xstrdup(snapshot);
    return true;
}

static bool bound_view(Fetcher *fetcher, const char *snapshot, View *view, Error *error)
{
    if (!fetch_note_snapshot(fetcher, fetcher->connection, snapshot, error))
        return false;
    view->lsn = fetcher->last_lsn;
    return view_parse_snapshot(view, snapshot) ||
           fail(error, ERROR_FAILED, "cannot make sense of the snapshot %s", snapshot);
}

/* The record that replay is working on can be visible already, but it has been received. */
static Begun take_view(Fetcher *fetcher, uint32_t table_id, Chunk *chunk, Error *error)
{
    PGresult *result =
        connection_query_row(fetcher->connection, error,
                             "SELECT pg_current_snapshot(), %u::regclass,"
                             " greatest(pg_last_wal_replay_lsn(), pg_last_wal_receive_lsn())",
                             table_id);
    Begun begun = BEGUN;

    if (result == NULL)
        return BEGUN_FAILED;
    chunk->read_at = clock_wall_micros();
    chunk->view.standby = fetcher->standby;
    if (strcmp(PQgetvalue(result, 0, 1), chunk->name) != 0)
        begun = BEGUN_BUSY; /* the lock is on another table that took the name */
    else if (fetcher->standby)
        chunk->view.unsure_until = result_lsn(result, 0, 2);
    else if (!bound_view(fetcher, PQgetvalue(result, 0, 0), &chunk->view, error))
        begun = BEGUN_FAILED;
    PQclear(result);
    return begun;
}

/* The lock comes first: to a view from before a rewrite, the table looks empty. */
static Begun lock_table(Fetcher *fetcher, const Chunk *chunk, Error *error)
{
    if (connection_execute(fetcher->connection, error,
                           "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;"
                           "LOCK TABLE ONLY %s IN ACCESS SHARE MODE",
                           chunk->name))
        return BEGUN;
    /* undefined_table, invalid_schema_name */
    if (fetch_met_lock(error) || error_has_sqlstate(error, "42P01") ||
        error_has_sqlstate(error, "3F000"))
        return BEGUN_BUSY;
    (void)explain(fetcher, chunk, error);
    return BEGUN_FAILED;
}

Begun fetch_begin(Fetcher *fetcher, uint32_t table_id, Chunk **chunk, Error *error)
{
    Begun begun = connect_if_needed(fetcher, error) ? BEGUN : BEGUN_FAILED;

    *chunk = xcalloc(1, sizeof(Chunk));
    if (begun == BEGUN)
        begun = find_name(fetcher, table_id, *chunk, error);
    if (begun == BEGUN)
        begun = lock_table(fetcher, *chunk, error);
    if (begun == BEGUN)
        begun = take_view(fetcher, table_id, *chunk, error);
    if (begun == BEGUN &&
        ((*chunk)->relation = relation_read(fetcher->connection, table_id, true, error)) == NULL)
        begun = BEGUN_FAILED;
    if (begun == BEGUN_FAILED && (*chunk)->name != NULL && fetch_met_lock(error))
        begun = BEGUN_BUSY; /* on a catalog */
    if (begun != BEGUN)
        fetch_end(fetcher);
    return begun;
}

/* Takes further conditions and what follows them, and frees that. */
static bool ask(Fetcher *fetcher, const Chunk *chunk, Buffer *clauses, Error *error)
{
    const Relation *relation = chunk->relation;
    Buffer columns = {0};

    for (size_t i = 0; i < relation->table->column_count; i++)
        buffer_printf(&columns, "%s%s", i > 0 ? ", " : "", relation->identifiers[i]);
    fetcher->copying = connection_execute(
        fetcher->connection, error,
        "COPY (SELECT %s FROM ONLY %s AS source WHERE (%s)%s) TO STDOUT", buffer_text(&columns),
        chunk->name, relation->row_filter != NULL ? relation->row_filter : "true",
        buffer_text(clauses));
    buffer_free(&columns);
    buffer_free(clauses);
    return fetcher->copying || explain(fetcher, chunk, error);
}

bool fetch_ask_all(Fetcher *fetcher, const Chunk *chunk, Error *error)
{
    Buffer none = {0};

    return ask(fetcher, chunk, &none, error);
}

bool fetch_ask_after(Fetcher *fetcher, const Chunk *chunk, Bytes cursor, size_t depth, size_t limit,
                     Error *error)
{
    const Relation *relation = chunk->relation;
    const char *value = (const char *)cursor.data;
    Buffer sql = {0};

    for (size_t i = 0; i < depth; i++, value += strlen(value) + 1) {
        const KeyColumn *key = &relation->key[i];

        buffer_printf(&sql, " AND source.%s %s ", key->expression,
                      i + 1 < depth ? key->equals : key->follows);
        sql_add_literal(&sql, value);
        buffer_printf(&sql, "::%s", key->type);
    }
    for (size_t i = 0; i < relation->table->key_count; i++)
        buffer_printf(&sql, "%s source.%s USING %s", i == 0 ? " ORDER BY" : ",",
                      relation->key[i].expression, relation->key[i].precedes);
    buffer_printf(&sql, " LIMIT %zu", limit);
    return ask(fetcher, chunk, &sql, error);
}

bool fetch_ask_keys(Fetcher *fetcher, const Chunk *chunk, Bytes keys, Error *error)
{
    const Relation *relation = chunk->relation;
    char *array = xprintf("[%.*s]", (int)keys.size - 1, (const char *)keys.data);
    Buffer sql = {0};

    for (char *line_end = array; (line_end = strchr(line_end, '\n')) != NULL;)
        *line_end = ',';
    buffer_add_text(&sql, " AND EXISTS (SELECT FROM json_to_recordset(");
    sql_add_literal(&sql, array);
    free(array);
    for (size_t i = 0; i < relation->table->key_count; i++)
        buffer_printf(&sql, "%s\"%zu\" %s", i == 0 ? ") AS wanted (" : ", ", i,
                      relation->key[i].type);
    for (size_t i = 0; i < relation->table->key_count; i++)
        buffer_printf(&sql, "%s source.%s %s wanted.\"%zu\"", i == 0 ? ") WHERE" : " AND",
                      relation->key[i].expression, relation->key[i].equals, i);
    buffer_add_char(&sql, ')');
    return ask(fetcher, chunk, &sql, error);
}

bool fetch_rows(Fetcher *fetcher, Chunk *chunk, size_t max_bytes, Error *error)
{
    Connection *connection = fetcher->connection;
    bool ok = true;

    /* A row of no columns takes no bytes. */
    while (ok && fetcher->copying && chunk->values.size + chunk->rows < max_bytes) {
        char *line = NULL;
        int length = PQgetCopyData(connection->pg, &line, true);

        if (length > 0) {
            ok = chunk_add_row(chunk, line, (size_t)length, error);
        } else if (length == 0) {
            ok = connection_await_input(connection, error);
        } else {
            fetcher->copying = false;
            ok = connection_finish_copy(connection, error) || explain(fetcher, chunk, error);
        }
        PQfreemem(line);
    }
    return ok;
}
