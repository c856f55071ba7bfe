#include "postgres/sql.h"

#include <stdlib.h>

#include "base/text.h"

/* libpq's own quoting may give E'', which replication commands do not know. */
static void add_quoted(Buffer *sql, const char *text, char quote)
{
    buffer_add_char(sql, quote);
    for (; *text != '\0'; text++) {
        if (*text == quote)
            buffer_add_char(sql, quote);
        buffer_add_char(sql, *text);
    }
    buffer_add_char(sql, quote);
}

void sql_add_literal(Buffer *sql, const char *text)
{
    add_quoted(sql, text, '\'');
}

void sql_add_identifier(Buffer *sql, const char *name)
{
    add_quoted(sql, name, '"');
}

void sql_add_own_name(Buffer *sql, TableNames names)
{
    bool is_leaf = *names.leaf_name != '\0';

    sql_add_identifier(sql, is_leaf ? names.leaf_schema : names.schema);
    buffer_add_char(sql, '.');
    sql_add_identifier(sql, is_leaf ? names.leaf_name : names.name);
}

void sql_add_option(Buffer *sql, const char *name, const char *value)
{
    buffer_printf(sql, ", '%s', ", name);
    sql_add_literal(sql, value);
}

bool result_bool(const PGresult *result, int row, int column)
{
    return PQgetvalue(result, row, column)[0] == 't';
}

int64_t result_number(const PGresult *result, int row, int column)
{
    return strtoll(PQgetvalue(result, row, column), NULL, 10);
}

uint32_t result_id(const PGresult *result, int row, int column)
{
    return (uint32_t)result_number(result, row, column);
}

Lsn result_lsn(const PGresult *result, int row, int column)
{
    Lsn lsn;

    return lsn_parse(PQgetvalue(result, row, column), &lsn) ? lsn : 0;
}

char *result_name(const PGresult *result, int row, int column)
{
    return utf8_name(PQgetvalue(result, row, column));
}
