/*
 * The catalog may have moved on since the table was described. The description always wins: a
 * column that was numeric(5,2) at the time of a change is given that type, even if it is text now.
 * Only its number and its default are today's, and they are found by the column's name.
 */
#include "catalog/column_details.h"

#include <stdlib.h>

#include "base/text.h"

/* Tables that come and go must not grow the cache for ever. */
enum { MAX_CACHED_TABLES = 100000 };

/* The columns of the query in read_attributes(). */
enum { ATTRIBUTE_NAME, ATTRIBUTE_NUMBER, ATTRIBUTE_DEFAULT, TYPE_NAME, TYPE_ID, TYPE_MODIFIER };

/* The columns of the query in read_base_types(). */
enum { BASE_PLACE, BASE_IS_ARRAY, BASE_ID, BASE_MODIFIER, BASE_NAME, BASE_IS_ENUM, BASE_LABEL };

/* Without a table's OID, pg_get_expr() takes no lock; only a generated column would need it. */
static bool read_attributes(Connection *connection, const Table *table, ColumnDetails *details,
                            Error *error)
{
    PGresult *result = connection_query(
        connection, error,
        "SELECT a.attname, r.attnum, pg_get_expr(d.adbin, 0),"
        " format_type(a.atttypid, a.atttypmod), a.atttypid, a.atttypmod"
        " FROM pg_attribute AS a JOIN pg_attribute AS r ON r.attname = a.attname"
        "  AND r.attrelid = coalesce(pg_partition_root(%u)::oid, %u)"
        " LEFT JOIN pg_attrdef AS d"
        "  ON a.attrelid = d.adrelid AND a.attnum = d.adnum AND a.attgenerated = ''"
        " WHERE a.attrelid = %u AND a.attnum > 0 AND NOT a.attisdropped",
        table->id, table->id, table->id);

    if (result == NULL)
        return false;
    for (int row = 0; row < PQntuples(result); row++) {
        char *name = result_name(result, row, ATTRIBUTE_NAME);
        char *type = result_name(result, row, TYPE_NAME);
        uint32_t column = table_find_column(table, name);

        if (column < table->column_count && details[column].number == 0) {
            ColumnDetails *found = &details[column];

            found->number = result_id(result, row, ATTRIBUTE_NUMBER);
            found->default_expression = result_name(result, row, ATTRIBUTE_DEFAULT);
            if (strcmp(type, table->columns[column].type) == 0) {
                found->type_id = result_id(result, row, TYPE_ID);
                found->type_modifier = (int32_t)result_number(result, row, TYPE_MODIFIER);
            }
        }
        free(name);
        free(type);
    }
    PQclear(result);
    return true;
}

/*
 * Finds the type of a column that has since been dropped, renamed or given another type. Only the
 * type's printed name is left, and to_regtype() would need rights on its schema. The modifier is
 * found by trying what PostgreSQL's own types make of "(p)" and "(p,s)", until one prints as that.
 * An interval is left without one, since its modifier is a set of fields.
 */
static bool find_type(Connection *connection, const char *printed, ColumnDetails *details,
                      Error *error)
{
    Buffer literal = {0};
    PGresult *result;

    sql_add_literal(&literal, printed);
    result = connection_query(
        connection, error,
        "SELECT t.oid, coalesce((SELECT m FROM unnest(ARRAY[p, p + 4, (p << 16 | (s & 2047)) + 4])"
        "  AS m WHERE CASE WHEN t.oid < 16384 AND t.typname NOT LIKE '%%interval'"
        " THEN format_type(t.oid, m) = printed END LIMIT 1), -1)"
        " FROM (VALUES (%s::text)) AS sent (printed),"
        " regexp_match(printed, '\\((\\d{1,9})(?:,(-?\\d{1,4}))?\\)') AS numbers,"
        " LATERAL (SELECT numbers[1]::int, numbers[2]::int) AS modifiers (p, s), pg_type AS t"
        " WHERE format_type(t.oid, -1) = printed OR format_type(t.oid, NULL) = regexp_replace("
        "  printed, '\\([^\"]*\\)([^\"]*)$|^(interval)[ (][^[]*', '\\1\\2') ORDER BY 1 LIMIT 1",
        buffer_text(&literal));
    buffer_free(&literal);
    if (result == NULL)
        return false;
    if (PQntuples(result) > 0) {
        details->type_id = result_id(result, 0, 0);
        details->type_modifier = (int32_t)result_number(result, 0, 1);
    }
    PQclear(result);
    return true;
}

/* Steps down through domains, and once from an array to its elements. Each label gets a row. */
static PGresult *read_base_types(Connection *connection, const Table *table,
                                 const ColumnDetails *details, Error *error)
{
    Buffer declared = {0};
    PGresult *result;

    for (size_t i = 0; i < table->column_count; i++)
        buffer_printf(&declared, "%s(%zu, %u::oid, %d, false, 0)", i > 0 ? ", " : "", i,
                      details[i].type_id, details[i].type_modifier);
    result = connection_query(
        connection, error,
        "WITH RECURSIVE step (place, id, modifier, is_array, depth) AS (VALUES %s UNION ALL"
        " SELECT place, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,"
        "  CASE typtype WHEN 'd' THEN typtypmod ELSE modifier END, is_array OR typtype <> 'd',"
        "  depth + 1 FROM step JOIN pg_type ON oid = id"
        "  WHERE typtype = 'd' OR NOT is_array AND typoutput = 'array_out'::regproc)"
        " SELECT place, is_array, id, modifier, typname, typtype = 'e', enumlabel"
        " FROM (SELECT DISTINCT ON (place) * FROM step ORDER BY place, depth DESC) AS base"
        " JOIN pg_type AS t ON t.oid = id LEFT JOIN pg_enum ON enumtypid = id"
        " ORDER BY place, enumsortorder",
        buffer_text(&declared));
    buffer_free(&declared);
    return result;
}

static void take_base_types(const PGresult *result, ColumnDetails *details)
{
    for (int row = 0; row < PQntuples(result); row++) {
        ColumnDetails *column = &details[result_number(result, row, BASE_PLACE)];

        if (column->base_name == NULL) {
            column->is_array = result_bool(result, row, BASE_IS_ARRAY);
            column->base_id = result_id(result, row, BASE_ID);
            column->base_modifier = (int32_t)result_number(result, row, BASE_MODIFIER);
            column->base_name = result_name(result, row, BASE_NAME);
            column->is_enum = result_bool(result, row, BASE_IS_ENUM);
        }
        if (!PQgetisnull(result, row, BASE_LABEL)) {
            column->labels = xrealloc(column->labels, column->n_labels + 1, sizeof(char *));
            column->labels[column->n_labels++] = result_name(result, row, BASE_LABEL);
        }
    }
}

/* A type that has been dropped has left only its printed name, such as "public.hstore[]". */
static void describe_lost_type(const char *printed, ColumnDetails *details)
{
    const char *dot = strrchr(printed, '.');
    const char *name = dot != NULL ? dot + 1 : printed;
    size_t length = strlen(name);

    details->is_array = length >= 2 && strcmp(name + length - 2, "[]") == 0;
    details->base_name = xmemdup(name, details->is_array ? length - 2 : length);
}

static bool read_types(Connection *connection, const Table *table, ColumnDetails *details,
                       Error *error)
{
    PGresult *bases;

    for (size_t i = 0; i < table->column_count; i++) {
        if (details[i].type_id == 0 &&
            !find_type(connection, table->columns[i].type, &details[i], error))
            return false;
    }
    bases = read_base_types(connection, table, details, error);
    if (bases == NULL)
        return false;
    take_base_types(bases, details);
    PQclear(bases);
    for (size_t i = 0; i < table->column_count; i++) {
        if (details[i].base_name == NULL)
            describe_lost_type(table->columns[i].type, &details[i]);
    }
    return true;
}

bool column_details_read(Connection *connection, Table *table, Error *error)
{
    ColumnDetails *details;
    bool ok;

    if (table->column_count == 0)
        return true;
    details = xcalloc(table->column_count, sizeof(*details));
    for (size_t i = 0; i < table->column_count; i++) {
        walferry__v1__column_details__init(&details[i]);
        details[i].type_modifier = details[i].base_modifier = -1;
        details[i].base_name = details[i].default_expression = NULL;
    }
    ok = read_attributes(connection, table, details, error) &&
         read_types(connection, table, details, error);
    for (uint32_t i = 0; i < table->column_count; i++) {
        if (ok)
            table_set_details(table, i, &details[i]);
        while (details[i].n_labels > 0)
            free(details[i].labels[--details[i].n_labels]);
        free(details[i].labels);
        free(details[i].base_name);
        free(details[i].default_expression);
    }
    free(details);
    return ok;
}

bool details_cache_recall(DetailsCache *cache, Table *table)
{
    const Table *kept = id_map_find(&cache->tables, table->id);

    if (kept == NULL || kept->hash != table->hash || kept->column_count != table->column_count)
        return false;
    for (uint32_t i = 0; i < table->column_count; i++)
        table_set_details(table, i, kept->columns[i].details);
    return true;
}

void details_cache_keep(DetailsCache *cache, const Table *table)
{
    Table *kept = table_new(table->id, (TableNames){"", "", "", ""}, table->identity);

    for (uint32_t i = 0; i < table->column_count; i++) {
        table_add_column(kept, "", "", false, false);
        table_set_details(kept, i, table->columns[i].details);
    }
    kept->hash = table->hash;
    if (cache->tables.count >= MAX_CACHED_TABLES)
        details_cache_free(cache);
    details_cache_forget(cache, table->id);
    id_map_add(&cache->tables, kept);
}

void details_cache_forget(DetailsCache *cache, uint32_t table_id)
{
    table_free(id_map_remove(&cache->tables, table_id));
}

void details_cache_free(DetailsCache *cache)
{
    id_map_clear(&cache->tables, table_free);
}
