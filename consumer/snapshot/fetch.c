#include "snapshot/fetch.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "postgres/server.h"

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

enum { SAMPLED_PAGES = 100, PAGE_SIZE_GUESS = 8192 };

/* The columns of Fetcher.facts. The names are quoted for SQL. */
enum {
    NAME,
    SCHEMA,
    ROLE,
    IS_HEAP,
    COLUMN_COUNT,
    SCHEMA_USABLE,
    ROW_SECURITY,
    TABLE_READABLE,
    COLUMN_READABLE,
    ROOT_NAME,     /* NULL unless the table can be read only through its root, like the next */
    ROOT_CONDITION /* picks this leaf's rows among the root's */
};

#define CONDITION_OF_LEAF "coalesce(pg_get_partition_constraintdef(%u), 'true')"

static const char *fact(const Fetcher *fetcher, int column)
{
    return PQgetvalue(fetcher->facts, 0, column);
}

static bool is_so(const Fetcher *fetcher, int column)
{
    return result_bool(fetcher->facts, 0, column);
}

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

/* This is the connection's on_wait, and is also called between a COPY's rows. */
static bool mind_others(void *context, Error *error)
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
        return mind_others(fetcher, error) &&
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

static void add_columns(Buffer *sql, const Relation *relation)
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
        add_columns(&sql, relation);
        buffer_add_char(&sql, ')');
    }
    buffer_printf(&sql, " ON %s TO %s", chunk->name, fact(fetcher, ROLE));
    chunk->command = buffer_take_text(&sql);
}

/* Names the table in the chunk's error, and adds the fix if one is known. Returns false. */
static bool explain(const Fetcher *fetcher, Chunk *chunk)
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
    return explain(fetcher, chunk);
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

/* Adds "FROM ... WHERE ...", to which further conditions can be joined with AND. */
static void add_source(Buffer *sql, const Fetcher *fetcher, const char *sampling)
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
        add_source(&lock, fetcher, "");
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
        (void)explain(fetcher, chunk);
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

    if (!connect_if_needed(fetcher, &fetcher->connection, mind_others, error)) {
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

/*
 * Renaming a schema takes no lock on its tables, so the name may have passed to another table. The
 * planner drops this condition if it has not, and otherwise the statement fails as
 * invalid_schema_name.
 */
static void add_name_check(Buffer *sql, const Fetcher *fetcher)
{
    bool through_root = fetcher->access == ACCESS_ROOT;

    buffer_add_text(sql, " AND CASE WHEN ");
    sql_add_literal(sql, fact(fetcher, through_root ? ROOT_NAME : NAME));
    buffer_printf(sql,
                  "::regclass::oid = %u::oid THEN true ELSE 'pg_gone'::text::regnamespace = 0 END",
                  through_root ? fetcher->relation->root_id : fetcher->relation->table->id);
}

/* Starts the COPY. It takes further conditions and what follows them, and frees that buffer. */
static bool ask(Fetcher *fetcher, Chunk *chunk, Buffer *clauses)
{
    Buffer select = {0};

    if (fetcher->access != ACCESS_NONE) {
        add_columns(&select, fetcher->relation);
        add_source(&select, fetcher, "");
        add_name_check(&select, fetcher);
        fetcher->copying =
            connection_execute(fetcher->connection, &chunk->error, "COPY (SELECT %s%s) TO STDOUT",
                               buffer_text(&select), buffer_text(clauses));
    }
    buffer_free(&select);
    buffer_free(clauses);
    return fetcher->access == ACCESS_NONE || fetcher->copying || explain(fetcher, chunk);
}

static void add_comparison(Buffer *sql, const KeyColumn *key, const char *operator_name,
                           const char *value)
{
    buffer_printf(sql, " AND source.%s %s ", key->expression, operator_name);
    sql_add_literal(sql, value);
    buffer_printf(sql, "::%s", key->type);
}

bool fetch_ask_after(Fetcher *fetcher, Chunk *chunk, Bytes cursor, size_t depth, Bytes end,
                     size_t limit)
{
    const Relation *relation = fetcher->relation;
    const char *value = (const char *)cursor.data;
    Buffer sql = {0};

    for (size_t i = 0; i < depth; i++, value += strlen(value) + 1) {
        const KeyColumn *key = &relation->key[i];

        add_comparison(&sql, key, i + 1 < depth ? key->equals : key->follows, value);
    }
    if (end.size > 0)
        add_comparison(&sql, &relation->key[0], relation->key[0].not_after, (const char *)end.data);
    for (size_t i = 0; i < relation->table->key_count; i++)
        buffer_printf(&sql, "%s source.%s USING %s", i == 0 ? " ORDER BY" : ",",
                      relation->key[i].expression, relation->key[i].precedes);
    buffer_printf(&sql, " LIMIT %zu", limit);
    return ask(fetcher, chunk, &sql);
}

/* A closed column is compared as text, which serves only if the keys hold its text. */
bool fetch_can_ask_keys(const Fetcher *fetcher)
{
    const Relation *relation = fetcher->relation;

    for (size_t i = 0; i < relation->table->key_count; i++) {
        const ValueType *type = &relation->types[relation->table->key[i]];

        if (relation->key[i].is_closed &&
            (type->is_array || (type->kind != VALUE_LITERAL && type->kind != VALUE_TEXT)))
            return false;
    }
    return true;
}

/* Adds the keys as the rows `wanted`, whose columns are "0", "1" and so on, and "repair". */
static void add_wanted(Buffer *sql, const Relation *relation, Bytes keys)
{
    char *array = xprintf("[%.*s]", (int)keys.size - 1, (const char *)keys.data);

    for (char *line_end = array; (line_end = strchr(line_end, '\n')) != NULL;)
        *line_end = ',';
    buffer_add_text(sql, " FROM json_to_recordset(");
    sql_add_literal(sql, array);
    free(array);
    buffer_add_text(sql, ") AS wanted (repair boolean");
    for (size_t i = 0; i < relation->table->key_count; i++)
        buffer_printf(sql, ", \"%zu\" %s", i,
                      relation->key[i].is_closed ? "text" : relation->key[i].type);
    buffer_add_char(sql, ')');
}

bool fetch_ask_repairs(Fetcher *fetcher, Chunk *chunk, Bytes keys)
{
    const Table *table = chunk->relation->table;
    Buffer sql = {0};

    for (uint32_t column = 0; column < table->column_count; column++) {
        size_t place = 0;

        while (place < table->key_count && table->key[place] != column)
            place++;
        buffer_add_text(&sql, column > 0 ? ", " : "");
        if (place < table->key_count)
            buffer_printf(&sql, "\"%zu\"", place);
        else
            buffer_add_text(&sql, "NULL");
    }
    add_wanted(&sql, chunk->relation, keys);
    fetcher->copying =
        connection_execute(fetcher->connection, &chunk->error,
                           "COPY (SELECT %s WHERE repair) TO STDOUT", buffer_text(&sql));
    buffer_free(&sql);
    return fetcher->copying || explain(fetcher, chunk);
}

bool fetch_ask_keys(Fetcher *fetcher, Chunk *chunk, Bytes keys)
{
    const Relation *relation = chunk->relation;
    Buffer sql = {0};

    buffer_add_text(&sql, " AND EXISTS (SELECT");
    add_wanted(&sql, relation, keys);
    for (size_t i = 0; i < relation->table->key_count; i++) {
        const KeyColumn *key = &relation->key[i];

        buffer_add_text(&sql, i == 0 ? " WHERE" : " AND");
        if (key->is_closed)
            buffer_printf(&sql, " concat(source.%s) = wanted.\"%zu\"",
                          relation->identifiers[relation->table->key[i]], i);
        else
            buffer_printf(&sql, " source.%s %s wanted.\"%zu\"", key->expression, key->equals, i);
    }
    buffer_add_char(&sql, ')');
    return ask(fetcher, chunk, &sql);
}

/* Selecting by ctid takes the right to the whole table, and only a heap is known to have pages. */
static bool can_address_pages(const Fetcher *fetcher)
{
    return fetcher->access == ACCESS_TABLE && is_so(fetcher, IS_HEAP);
}

#define NO_INDEXES                                                                                 \
    "SET LOCAL enable_indexscan = off; SET LOCAL enable_bitmapscan = off;"                         \
    "SET LOCAL enable_indexonlyscan = off;"

bool fetch_shun_indexes(Fetcher *fetcher, Chunk *chunk)
{
    return connection_execute(fetcher->connection, &chunk->error,
                              NO_INDEXES "SET LOCAL enable_seqscan = on") ||
           explain(fetcher, chunk);
}

/* No index is trusted here, since the table may be read whole because its own is out of order. */
bool fetch_prepare_whole(Fetcher *fetcher, Chunk *chunk)
{
    Buffer nothing = {0};

    if (!connection_execute(fetcher->connection, &chunk->error,
                            NO_INDEXES
                            "SET LOCAL enable_tidscan = on; SET LOCAL enable_seqscan = %s",
                            can_address_pages(fetcher) ? "off" : "on"))
        return explain(fetcher, chunk);
    buffer_add_text(&nothing, " LIMIT 0");
    return ask(fetcher, chunk, &nothing) && fetch_rows(fetcher, chunk, SIZE_MAX);
}

bool fetch_ask_pages(Fetcher *fetcher, Chunk *chunk, uint64_t *page, uint64_t count)
{
    Buffer sql = {0};

    if (can_address_pages(fetcher))
        buffer_printf(&sql, " AND source.ctid >= '(%" PRIu64 ",0)'", *page);
    *page += count;
    if (can_address_pages(fetcher) && *page < fetcher->pages)
        buffer_printf(&sql, " AND source.ctid < '(%" PRIu64 ",0)'", *page);
    else
        *page = UINT64_MAX;
    return ask(fetcher, chunk, &sql);
}

bool fetch_rows(Fetcher *fetcher, Chunk *chunk, size_t max_bytes)
{
    Connection *connection = fetcher->connection;
    Error *error = &chunk->error;
    bool ok = true;

    /* A row of no columns takes no bytes, so each row counts as one more. */
    while (ok && fetcher->copying && chunk->values.size + chunk->rows < max_bytes) {
        char *line = NULL;
        int length = PQgetCopyData(connection->pg, &line, true);

        if (length > 0) {
            ok = chunk_add_row(chunk, line, (size_t)length, error);
        } else if (length == 0) {
            ok = mind_others(fetcher, error) && connection_await_input(connection, error);
        } else if (length < -1) {
            ok = connection_fail(connection, NULL, error);
        } else {
            fetcher->copying = false;
            ok = connection_finish_copy(connection, error);
        }
        PQfreemem(line);
    }
    return ok || explain(fetcher, chunk);
}

/* Two values can be equal and yet print differently, so a repeat need not follow the first. */
static bool has_value(Bytes values, const char *text)
{
    for (size_t at = 0; at < values.size; at += strlen((const char *)values.data + at) + 1) {
        if (strcmp((const char *)values.data + at, text) == 0)
            return true;
    }
    return false;
}

/* The bounds come from a sample of pages, since a table that was just loaded has no statistics. */
bool fetch_bounds(Fetcher *fetcher, Chunk *chunk, Bytes end, size_t parts, size_t least_bytes)
{
    const KeyColumn *key = &fetcher->relation->key[0];
    double share = fetcher->pages > SAMPLED_PAGES ? SAMPLED_PAGES / (double)fetcher->pages : 1;
    char sampling[64];
    Buffer sql = {0};
    PGresult *sample;
    size_t count;
    double bytes;

    chunk->has_sampled = true;
    if (fetcher->access == ACCESS_ROOT || !is_so(fetcher, IS_HEAP) || chunk->rows == 0 ||
        fetcher->pages * PAGE_SIZE_GUESS < least_bytes)
        return true;
    print_to(sampling, sizeof(sampling), " TABLESAMPLE SYSTEM (%.9f)", 100 * share);
    add_source(&sql, fetcher, sampling);
    add_comparison(&sql, key, key->follows, (const char *)chunk->cursor.data);
    if (end.size > 0)
        add_comparison(&sql, key, key->not_after, (const char *)end.data);
    sample = connection_query(fetcher->connection, &chunk->error,
                              "SELECT source.%s%s ORDER BY 1 USING %s", key->expression,
                              buffer_text(&sql), key->precedes);
    buffer_free(&sql);
    if (sample == NULL)
        return explain(fetcher, chunk);
    count = (size_t)PQntuples(sample);
    bytes = (double)count / share * (double)chunk->values.size / (double)chunk->rows;
    if (bytes < (double)(parts * least_bytes))
        parts = (size_t)(bytes / (double)least_bytes);
    for (size_t part = 1; part < parts; part++) {
        const char *bound = PQgetvalue(sample, (int)(count * part / parts), 0);

        if (!has_value(end, bound) && !has_value(buffer_bytes(&chunk->bounds), bound))
            buffer_add(&chunk->bounds, bound, strlen(bound) + 1);
    }
    PQclear(sample);
    return true;
}
