#include "privacy/look.h"

#include <stdlib.h>

#include "catalog/catalog.h"
#include "catalog/relation.h"
#include "postgres/server.h"

/* The query has a row for each column, or one for a table that has none. */
enum {
    ID,
    NAMES,
    LAST_NUMBER = NAMES + NAMES_WIDTH,
    UNIQUE_KEYS,
    NUMBER,
    COLUMN_NAME,
    TYPE,
    NOT_NULL,
    IS_KEY,
    IS_TEXT,
    IS_TIMESTAMP,
    IS_INTEGER,
    IS_UNSENT
};

/* Each index is its columns' numbers and a semicolon. A leaf's own says nothing of its siblings. */
#define SQL_UNIQUE_KEYS                                                                            \
    "(SELECT string_agg(array_to_string((indkey::int2[])[0:indnkeyatts - 1], ' ') || ';', '')"     \
    " FROM pg_index JOIN pg_class AS x ON x.oid = indexrelid WHERE indrelid = c.oid"               \
    " AND indisunique AND indisvalid AND indimmediate AND indpred IS NULL"                         \
    " AND x.relispartition = c.relispartition)"

static PGresult *ask(Connection *connection, const char *publication, const char *ids, Error *error)
{
    bool has_lists = publication != NULL && PQserverVersion(connection->pg) >= 150000;
    Buffer name = {0};
    Buffer chosen = {0};
    PGresult *result;

    sql_add_literal(&name, publication != NULL ? publication : "");
    if (ids != NULL)
        buffer_printf(&chosen,
                      " AND c.oid = ANY (ARRAY(SELECT unnest(ARRAY[id, pg_partition_root(id)::oid])"
                      " FROM unnest('{%s}'::oid[]) AS id))",
                      ids);
    result = connection_query(
        connection, error,
        "WITH p AS (SELECT p.oid, to_jsonb(p)->>'pubgencols' = 's' AS has_generated"
        " FROM (SELECT) AS always LEFT JOIN pg_publication AS p ON pubname = %s),"
        " tables (oid, nspname, relname, leaf_schema, leaf_name, identity, relnatts,"
        " unique_keys, key) AS MATERIALIZED"
        " (SELECT c.oid, " SQL_TABLE_NAMES ", c.relnatts, " SQL_UNIQUE_KEYS ","
        " (SELECT (i.indkey::int2[])[0:i.indnkeyatts - 1] FROM pg_index AS i"
        "  WHERE " SQL_IS_KEY_INDEX " LIMIT 1)" SQL_FROM_TABLES
        " WHERE (c.relkind = 'r' OR c.relkind = 'p' AND c.oid = r.oid) AND c.relpersistence <> 't'"
        " AND c.oid >= 16384%s)"
        " SELECT c.oid, nspname, relname, leaf_schema, leaf_name, identity, relnatts,"
        " unique_keys, a.attnum, a.attname, format_type(a.atttypid, a.atttypmod), a.attnotnull,"
        " a.attnum = ANY (key), t.typcategory = 'S',"
        " t.typoutput IN ('timestamp_out'::regproc, 'timestamptz_out'::regproc),"
        " t.typoutput IN ('int2out'::regproc, 'int4out'::regproc, 'int8out'::regproc),"
        " a.attgenerated = 'v' OR a.attgenerated = 's' AND has_generated IS NOT TRUE OR %s"
        " FROM p, tables AS c LEFT JOIN pg_attribute AS a ON a.attrelid = c.oid AND a.attnum > 0"
        "  AND NOT a.attisdropped LEFT JOIN pg_type AS t ON t.oid = a.atttypid"
        " ORDER BY 1, a.attnum",
        buffer_text(&name), buffer_text(&chosen), has_lists ? SQL_IS_UNLISTED("p.oid") : "false");
    buffer_free(&name);
    buffer_free(&chosen);
    return result;
}

static void add_column(const PGresult *result, int row, Looked *looked)
{
    Table *table = looked->table;
    uint32_t place = (uint32_t)table->column_count;
    char *name = result_name(result, row, COLUMN_NAME);
    char *type = result_name(result, row, TYPE);

    table_add_column(table, name, type, result_bool(result, row, NOT_NULL), false);
    roster_add(&table->roster, result_id(result, row, NUMBER), name);
    if (result_bool(result, row, IS_KEY))
        table_add_key_column(table, place);
    looked->columns[place] = (LookedColumn){.is_text = result_bool(result, row, IS_TEXT),
                                            .is_timestamp = result_bool(result, row, IS_TIMESTAMP),
                                            .is_integer = result_bool(result, row, IS_INTEGER),
                                            .is_unsent = result_bool(result, row, IS_UNSENT)};
    free(name);
    free(type);
}

/* Reads the table whose rows are those from `first` up to `end`. */
static Looked read_table(const PGresult *result, int first, int end)
{
    uint32_t id = result_id(result, first, ID);
    Looked looked = {.table = result_table(result, first, NAMES, id),
                     .columns = xcalloc((size_t)(end - first), sizeof(LookedColumn)),
                     .last_number = result_id(result, first, LAST_NUMBER),
                     .unique_keys = xstrdup(PQgetvalue(result, first, UNIQUE_KEYS))};

    looked.table->roster.kind = ROSTER_NUMBERED;
    for (int row = first; row < end && !PQgetisnull(result, row, NUMBER); row++)
        add_column(result, row, &looked);
    table_finish(looked.table, false);
    return looked;
}

bool look_take(Connection *connection, const char *publication, const char *ids, Look *look,
               Error *error)
{
    PGresult *result = NULL;

    *look = (Look){0};
    if (!server_read_committed_end(connection, &look->began_at, error) ||
        (result = ask(connection, publication, ids, error)) == NULL ||
        !server_read_committed_end(connection, &look->ended_at, error)) {
        PQclear(result);
        return false;
    }
    for (int first = 0, end = 0; first < PQntuples(result); first = end) {
        while (end < PQntuples(result) &&
               result_number(result, end, ID) == result_number(result, first, ID))
            end++;
        look->tables = xrealloc(look->tables, look->count + 1, sizeof(Looked));
        look->tables[look->count++] = read_table(result, first, end);
    }
    PQclear(result);
    return true;
}

void look_free(Look *look)
{
    for (size_t i = 0; i < look->count; i++) {
        table_free(look->tables[i].table);
        free(look->tables[i].columns);
        free(look->tables[i].unique_keys);
    }
    free(look->tables);
    *look = (Look){0};
}

static int compare_id(const void *id, const void *looked)
{
    uint32_t wanted = *(const uint32_t *)id;
    uint32_t found = ((const Looked *)looked)->table->id;

    return (wanted > found) - (wanted < found);
}

const Looked *look_find(const Look *look, uint32_t id)
{
    return look->count > 0 ? bsearch(&id, look->tables, look->count, sizeof(Looked), compare_id)
                           : NULL;
}

/* Rows can share a NULL, so only a column that has none counts. */
static bool has_number(const Table *table, const uint32_t *columns, size_t count,
                       unsigned long number)
{
    for (size_t i = 0; i < count; i++) {
        if (table->roster.columns[columns[i]].number == number)
            return table->columns[columns[i]].not_null;
    }
    return false;
}

bool looked_is_unique(const Looked *looked, const uint32_t *columns, size_t count)
{
    for (char *rest = looked->unique_keys; *rest != '\0'; rest++) {
        bool is_covered = true;

        while (*rest != ';')
            is_covered &= has_number(looked->table, columns, count, strtoul(rest, &rest, 10));
        if (is_covered)
            return true;
    }
    return false;
}
