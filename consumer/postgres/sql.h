/* Quotes text on its way into a statement, and reads values out of a result. */
#ifndef WALFERRY_POSTGRES_SQL_H
#define WALFERRY_POSTGRES_SQL_H

#include <libpq-fe.h>

#include "base/buffer.h"
#include "base/lsn.h"
#include "event/table.h"

/* The quoting of these two is valid both in SQL and in replication commands. */
void sql_add_literal(Buffer *sql, const char *text);
void sql_add_identifier(Buffer *sql, const char *name);

/* Adds the name of the table that holds the rows: a partition's own, and not its root's. */
void sql_add_own_name(Buffer *sql, TableNames names);

/* Adds ", 'name', 'value'", as the functions that read a slot take a plugin's options. */
void sql_add_option(Buffer *sql, const char *name, const char *value);

/* These read one column of a result. NULL reads as false or 0. */
bool result_bool(const PGresult *result, int row, int column);
int64_t result_number(const PGresult *result, int row, int column);
uint32_t result_id(const PGresult *result, int row, int column);
Lsn result_lsn(const PGresult *result, int row, int column);

/* Returns a column as utf8_name() spells it. The caller frees it. */
char *result_name(const PGresult *result, int row, int column);

#endif
