#include "source/column_details.h"

#include <stdlib.h>

#include "base/utf8.h"
#include "source/pgoutput_lookup.h"

/* Without a table's OID, pg_get_expr() takes no lock; only a generated column would need it. */
static bool read_defaults(Connection *connection, const Table *table, ColumnDetail *details,
                          Error *error)
{
    PGresult *result = connection_query(
        connection, error,
        "SELECT a.attname, pg_get_expr(d.adbin, 0) FROM pg_attribute AS a LEFT JOIN pg_attrdef AS d"
        " ON a.attrelid = d.adrelid AND a.attnum = d.adnum AND a.attgenerated = ''"
        " WHERE a.attrelid = %u AND a.attnum > 0",
        table->id);

    if (result == NULL)
        return false;
    for (int row = 0; row < PQntuples(result); row++) {
        char *name = utf8_name(PQgetvalue(result, row, 0));
        uint32_t column = table_find_column(table, name);

        if (column < table->column_count && !details[column].in_catalog) {
            details[column].in_catalog = true;
            if (!PQgetisnull(result, row, 1))
                details[column].default_value = utf8_name(PQgetvalue(result, row, 1));
        }
        free(name);
    }
    PQclear(result);
    return true;
}

static size_t element_length(const char *type)
{
    size_t length = strlen(type);

    return length >= 2 && strcmp(type + length - 2, "[]") == 0 ? length - 2 : length;
}

/* By its printed name, since to_regtype() would need rights on the type's schema. */
static PGresult *find_type(Connection *connection, const char *type, Error *error)
{
    char *element = xmemdup(type, element_length(type));
    Buffer literal = {0};
    PGresult *result;

    sql_add_literal(&literal, element);
    result = connection_query(
        connection, error,
        "SELECT typtype = 'e', format_type(typbasetype, typtypmod), (SELECT string_agg(enumlabel,"
        " ',' ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = t.oid) FROM pg_type AS t"
        " WHERE CASE WHEN typtype IN ('d', 'e') THEN format_type(oid, NULL) = %s END",
        buffer_text(&literal));
    buffer_free(&literal);
    free(element);
    return result;
}

/* Returns whether the type under this domain may be another. */
static bool unwrap_domain(ColumnDetail *detail, const char *raw_base)
{
    char *base = utf8_name(raw_base);
    const char *brackets = detail->base_type + element_length(detail->base_type);
    /* The elements of an array of arrays travel as text. */
    bool nested = brackets[0] != '\0' && base[element_length(base)] != '\0';

    if (!nested) {
        char *type = xprintf("%s%s", base, brackets);

        free(detail->base_type);
        detail->base_type = type;
    }
    free(base);
    return !nested;
}

/* Under our search_path, every type but PostgreSQL's own is printed with its schema. */
static bool resolve_type(Connection *connection, ColumnDetail *detail, Error *error)
{
    for (bool deeper = true; deeper && strchr(detail->base_type, '.') != NULL;) {
        PGresult *result = find_type(connection, detail->base_type, error);

        if (result == NULL)
            return false;
        deeper = false;
        if (PQntuples(result) > 0 && result_bool(result, 0, 0))
            detail->labels = utf8_name(PQgetvalue(result, 0, 2));
        else if (PQntuples(result) > 0)
            deeper = unwrap_domain(detail, PQgetvalue(result, 0, 1));
        PQclear(result);
    }
    return true;
}

ColumnDetail *column_details_read(Connection *connection, const Table *table, uint64_t xid,
                                  Error *error)
{
    ColumnDetail *details = xcalloc(table->column_count, sizeof(*details));
    bool ok = (xid == 0 || await_visibility(connection, xid, error)) &&
              read_defaults(connection, table, details, error);

    for (size_t i = 0; ok && i < table->column_count; i++) {
        details[i].base_type = xstrdup(table->columns[i].type);
        ok = resolve_type(connection, &details[i], error);
    }
    if (ok)
        return details;
    column_details_free(details, table->column_count);
    return NULL;
}
