/* Asks for the rows of the table that fetch_begin() has opened, and reads them. */
#include <inttypes.h>
#include <stdlib.h>

#include "snapshot/fetch_table.h"

enum { SAMPLED_PAGES = 100, PAGE_SIZE_GUESS = 8192 };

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
        fetch_add_columns(&select, fetcher->relation);
        fetch_add_source(&select, fetcher, "");
        add_name_check(&select, fetcher);
        fetcher->copying =
            connection_execute(fetcher->connection, &chunk->error, "COPY (SELECT %s%s) TO STDOUT",
                               buffer_text(&select), buffer_text(clauses));
    }
    buffer_free(&select);
    buffer_free(clauses);
    return fetcher->access == ACCESS_NONE || fetcher->copying || fetch_explain(fetcher, chunk);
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
    return fetcher->copying || fetch_explain(fetcher, chunk);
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
           fetch_explain(fetcher, chunk);
}

/* No index is trusted here, since the table may be read whole because its own is out of order. */
bool fetch_prepare_whole(Fetcher *fetcher, Chunk *chunk)
{
    Buffer nothing = {0};

    if (!connection_execute(fetcher->connection, &chunk->error,
                            NO_INDEXES
                            "SET LOCAL enable_tidscan = on; SET LOCAL enable_seqscan = %s",
                            can_address_pages(fetcher) ? "off" : "on"))
        return fetch_explain(fetcher, chunk);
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
            ok = fetch_mind_others(fetcher, error) && connection_await_input(connection, error);
        } else if (length < -1) {
            ok = connection_fail(connection, NULL, error);
        } else {
            fetcher->copying = false;
            ok = connection_finish_copy(connection, error);
        }
        PQfreemem(line);
    }
    return ok || fetch_explain(fetcher, chunk);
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
    fetch_add_source(&sql, fetcher, sampling);
    add_comparison(&sql, key, key->follows, (const char *)chunk->cursor.data);
    if (end.size > 0)
        add_comparison(&sql, key, key->not_after, (const char *)end.data);
    sample = connection_query(fetcher->connection, &chunk->error,
                              "SELECT source.%s%s ORDER BY 1 USING %s", key->expression,
                              buffer_text(&sql), key->precedes);
    buffer_free(&sql);
    if (sample == NULL)
        return fetch_explain(fetcher, chunk);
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
