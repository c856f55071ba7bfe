#include "source/pgoutput_lookup.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/utf8.h"
#include "observe/log.h"
#include "pattern.h"
#include "service/signals.h"
#include "source/catalog.h"
#include "source/relation.h"

enum { VISIBILITY_POLL = 5, VISIBILITY_COMPLAINT = 1000 };

static bool read_next_xid(Connection *connection, uint64_t *xid, Error *error)
{
    PGresult *result =
        connection_query_row(connection, error, "SELECT pg_snapshot_xmax(pg_current_snapshot())");

    if (result == NULL)
        return false;
    *xid = (uint64_t)result_number(result, 0, 0);
    PQclear(result);
    return true;
}

/*
 * A commit is streamed before it is visible, and it may be the one that made or changed the table.
 * If we may be the synchronous standby that it waits for, we cannot wait for it in turn.
 */
bool await_visibility(Connection *connection, uint64_t xid, Error *error)
{
    Millis complain_at = clock_now() + VISIBILITY_COMPLAINT;

    for (;;) {
        PGresult *result =
            connection_query_row(connection, error,
                                 "SELECT pg_is_in_recovery() OR pg_visible_in_snapshot('%" PRIu64
                                 "', pg_current_snapshot())",
                                 xid);
        bool visible = result != NULL && result_bool(result, 0, 0);
        bool answered = result != NULL;

        PQclear(result);
        if (visible || !answered)
            return answered;
        if (clock_now() >= complain_at) {
            if (connection->config->allow_synchronous)
                return true;
            complain_at = NEVER;
            log_warning("waiting for transaction %" PRIu64 " to become visible, to look up a table "
                        "that it changed; it may be waiting for a synchronous standby",
                        xid);
        }
        if (!pause_for(complain_at == NEVER ? 20 * VISIBILITY_POLL : VISIBILITY_POLL, error))
            return false;
    }
}

static bool select_dropped(const SourceConfig *config, const TableQuestion *question)
{
    const SentRelation *sent = question->sent;

    if (question->earlier != NULL && table_is_leaf(question->earlier))
        return true;
    if (table_is_selected(config, sent->schema, sent->name))
        return true;
    log_warning("leaving out the changes of \"%s\".\"%s\", which is not selected by that name and "
                "has been dropped; if it was a partition, its root can no longer be told",
                sent->schema, sent->name);
    return false;
}

static bool read_selection(Connection *connection, const TableQuestion *question, bool *exists,
                           bool *selected, Error *error)
{
    const SentRelation *sent = question->sent;
    PGresult *result = connection_query(
        connection, error,
        "SELECT n.nspname, r.relname, c.oid <> r.oid, c.relkind = 'p'" SQL_FROM_TABLES
        " WHERE c.oid = %u",
        sent->id);

    if (result == NULL)
        return false;
    *exists = PQntuples(result) > 0;
    if (!*exists) {
        *selected = select_dropped(connection->config, question);
    } else if (result_bool(result, 0, 2)) {
        char *schema = utf8_name(PQgetvalue(result, 0, 0));
        char *root = utf8_name(PQgetvalue(result, 0, 1));

        *selected = table_is_selected(connection->config, schema, root);
        free(schema);
        free(root);
    } else {
        *selected = table_is_selected(connection->config, sent->schema, sent->name);
    }
    if (*exists && *selected && result_bool(result, 0, 3))
        log_warning("changes of \"%s\".\"%s\" were made under publish_via_partition_root, so they "
                    "name no partition, and truncates of partitions are missing; run `walferry "
                    "snapshot --truncate` on it",
                    sent->schema, sent->name);
    PQclear(result);
    return true;
}

static void add_sent_type(Buffer *rows, const TableQuestion *question, size_t place)
{
    const SentColumn *column = &question->sent->columns[place];
    const SentType *type = id_map_find(question->types, column->type_oid);

    buffer_printf(rows, "%s(%zu, %u::oid, %d, %s, ", place > 0 ? ", " : "", place, column->type_oid,
                  column->type_modifier, type != NULL && type->built_in ? "true" : "false");
    sql_add_literal(rows, type != NULL ? type->base_name : "");
    buffer_add_char(rows, ')');
}

#define VALUE_TYPE_JOINS SQL_VALUE_TYPE_JOINS("found")

/* Of a type that has been dropped, the name of its base type is all that is left. */
static bool read_types(Connection *connection, const TableQuestion *question, TableFacts *facts,
                       Error *error)
{
    Buffer rows = {0};
    PGresult *result;

    if (question->sent->column_count == 0)
        return true;
    for (size_t i = 0; i < question->sent->column_count; i++)
        add_sent_type(&rows, question, i);
    result = connection_query(
        connection, error,
        "SELECT coalesce(format_type(found, modifier), base_name), " SQL_VALUE_TYPE_COLUMNS
        " FROM (VALUES %s) AS sent (place, id, modifier, built_in, base_name) CROSS JOIN LATERAL"
        " (SELECT coalesce((SELECT oid FROM pg_type WHERE oid = id), (SELECT oid FROM pg_type"
        "  WHERE built_in AND typname = base_name::name"
        "  AND typnamespace = 'pg_catalog'::regnamespace)) OFFSET 0) AS type "
        "(found)" VALUE_TYPE_JOINS " ORDER BY place",
        buffer_text(&rows));
    buffer_free(&rows);
    if (result == NULL)
        return false;
    facts->types = xcalloc(question->sent->column_count, sizeof(ColumnType));
    facts->type_count = question->sent->column_count;
    for (int row = 0; (size_t)row < facts->type_count; row++)
        facts->types[row] = (ColumnType){utf8_name(PQgetvalue(result, row, 0)),
                                         result_value_type(connection, result, row, 1), false};
    PQclear(result);
    return true;
}

static void withhold(const SentRelation *sent, const char *const *names, TableFacts *facts)
{
    for (size_t i = 0; i < sent->column_count; i++) {
        const SentColumn *column = &sent->columns[i];

        if (strcmp(column->name, names[2]) != 0 || facts->types[i].withheld ||
            (column->in_identity && sent->identity != IDENTITY_FULL))
            continue;
        facts->types[i].withheld = true;
        log_warning(
            "leaving out column \"%s\" of \"%s\".\"%s\", which has been dropped and may "
            "have been a partition of \"%s\".\"%s\", where source.exclude_columns matches it",
            column->name, sent->schema, sent->name, names[0], names[1]);
    }
}

/* A dropped partition comes under its own name, which the patterns for its root do not match. */
static bool withhold_columns_of_roots(Connection *connection, const SentRelation *sent,
                                      TableFacts *facts, Error *error)
{
    const char *patterns = connection->config->exclude_columns;
    PGresult *columns;

    if (pattern_list_is_empty(patterns))
        return true;
    columns = connection_query(
        connection, error,
        "SELECT nspname, relname, attname FROM pg_class AS c"
        " JOIN pg_namespace AS n ON n.oid = relnamespace JOIN pg_attribute ON attrelid = c.oid"
        " WHERE relkind = 'p' AND NOT relispartition AND attnum > 0 AND NOT attisdropped");
    if (columns == NULL)
        return false;
    for (int row = 0; row < PQntuples(columns); row++) {
        const char *names[] = {PQgetvalue(columns, row, 0), PQgetvalue(columns, row, 1),
                               PQgetvalue(columns, row, 2)};
        const char *own[] = {sent->schema, sent->name, names[2]};

        if (pattern_list_matches(patterns, names, 3) && !pattern_list_matches(patterns, own, 3))
            withhold(sent, names, facts);
    }
    PQclear(columns);
    return true;
}

static bool read_present(Connection *connection, uint32_t id, TableFacts *facts, Error *error)
{
    Relation *relation = relation_read(connection, id, false, error);

    if (relation == NULL)
        return false;
    facts->key_withheld = relation->key_withheld;
    facts->present = relation_unwrap(relation);
    return true;
}

static bool look_up_table(Connection *connection, const TableQuestion *question, TableFacts *facts,
                          Error *error)
{
    bool exists;

    if (!await_visibility(connection, question->xid, error) ||
        !read_selection(connection, question, &exists, &facts->selected, error))
        return false;
    if (!facts->selected)
        return true;
    if (!read_types(connection, question, facts, error))
        return false;
    if (exists)
        return read_present(connection, question->sent->id, facts, error);
    return (question->earlier != NULL && table_is_leaf(question->earlier)) ||
           withhold_columns_of_roots(connection, question->sent, facts, error);
}

Lookup lookup_on(Connection *connection)
{
    return (Lookup){connection, read_next_xid, look_up_table};
}
