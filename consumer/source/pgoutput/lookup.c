#include "source/pgoutput/lookup.h"

#include <stdlib.h>

#include "catalog/catalog.h"
#include "catalog/relation.h"
#include "observe/log.h"
#include "pattern.h"
#include "postgres/open_transactions.h"
#include "source/pgoutput/publication.h"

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

static bool select_dropped(const TableQuestion *question)
{
    const SentRelation *sent = question->sent;

    if (question->earlier != NULL && table_is_leaf(question->earlier))
        return true;
    if (selection_has_table(&question->config->selection, sent->schema, sent->name))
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
        *selected = select_dropped(question);
    } else if (result_bool(result, 0, 2)) {
        char *schema = result_name(result, 0, 0);
        char *root = result_name(result, 0, 1);

        *selected = selection_has_table(&question->config->selection, schema, root);
        free(schema);
        free(root);
    } else {
        *selected = selection_has_table(&question->config->selection, sent->schema, sent->name);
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

/*
 * If a type has been dropped since, only the name of its base type is left, which pgoutput sends.
 */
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
        facts->types[row] = (ColumnType){result_name(result, row, 0),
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
static bool withhold_columns_of_roots(Connection *connection, const TableQuestion *question,
                                      TableFacts *facts, Error *error)
{
    const Selection *selection = &question->config->selection;
    const SentRelation *sent = question->sent;
    PGresult *columns;

    if (pattern_list_is_empty(selection->exclude_columns))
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

        if (selection_excludes_column(selection, names[0], names[1], names[2]) &&
            !selection_excludes_column(selection, sent->schema, sent->name, names[2]))
            withhold(sent, names, facts);
    }
    PQclear(columns);
    return true;
}

static bool read_present(Connection *connection, const TableQuestion *question, TableFacts *facts,
                         Error *error)
{
    Relation *relation =
        publication_read_relation(connection, question->config, question->sent->id, false, error);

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

    if (!open_transactions_await_visible(connection, question->xid,
                                         question->config->allow_synchronous, error) ||
        !read_selection(connection, question, &exists, &facts->selected, error))
        return false;
    if (!facts->selected)
        return true;
    if (!read_types(connection, question, facts, error))
        return false;
    if (exists)
        return read_present(connection, question, facts, error);
    return (question->earlier != NULL && table_is_leaf(question->earlier)) ||
           withhold_columns_of_roots(connection, question, facts, error);
}

Lookup lookup_on(Connection *connection)
{
    return (Lookup){connection, read_next_xid, table_versions_find, look_up_table};
}
