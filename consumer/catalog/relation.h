/* A table described from the catalogs through SQL, exactly as the plugin would describe it. */
#ifndef WALFERRY_CATALOG_RELATION_H
#define WALFERRY_CATALOG_RELATION_H

#include <stdatomic.h>

#include "event/table.h"
#include "event/text_value.h"
#include "postgres/connection.h"

/* The type under any number of domains. */
#define SQL_BASE_TYPE(type)                                                                        \
    "(WITH RECURSIVE d AS (SELECT oid, typbasetype FROM pg_type WHERE oid = " type                 \
    " UNION ALL SELECT t.oid, t.typbasetype FROM pg_type AS t JOIN d ON t.oid = d.typbasetype)"    \
    " SELECT oid FROM d WHERE typbasetype = 0)"

/* Two columns for result_value_type(), and the joins that they need for the OID of a type. */
#define SQL_VALUE_TYPE_COLUMNS "coalesce(" SQL_BASE_TYPE("e.oid") ", b.oid), e.typdelim"
#define SQL_VALUE_TYPE_JOINS(type)                                                                 \
    " LEFT JOIN pg_type AS b ON b.oid = " SQL_BASE_TYPE(                                           \
        type) " LEFT JOIN pg_type AS e ON e.oid = b.typelem AND b.typoutput = "                    \
              "'array_out'::regproc"

ValueType result_value_type(const Connection *connection, const PGresult *result, int row,
                            int column);

/* The text of what old rows have in the column whose row of pg_attribute is `own`. */
#define SQL_MISSING_VALUE                                                                          \
    "CASE WHEN own.atthasmissing AND pg_column_size(own.attmissingval) <= 8192"                    \
    " THEN array_to_string(own.attmissingval, '') END"

/*
 * Takes SQL_VALUE_TYPE_COLUMNS and SQL_MISSING_VALUE from `column` on. It writes the encoded Value
 * to `out`, which is empty, unless there is none or it is too large.
 */
void result_missing_value(const Connection *connection, const PGresult *result, int row, int column,
                          Buffer *out);

/* Takes SQL_TABLE_NAMES from `column` on, and returns a new table that has no columns yet. */
Table *result_table(const PGresult *result, int row, int column, uint32_t id);

/* Pieces of SQL for one column of the key's index. */
typedef struct KeyColumn {
    char *expression; /* the column, as its base type and in the index's collation */
    char *type;
    char *equals;
    char *precedes; /* in the index's order; empty if that is no B-tree */
    char *follows;
    char *not_after; /* precedes or equals */
    bool is_closed;  /* The role may not name its type, an operator or its collation. */
} KeyColumn;

typedef struct Relation {
    atomic_int owners;
    Table *table;
    uint32_t root_id;
    ValueType *types;   /* one for each of the table's columns */
    char **identifiers; /* the columns' names, quoted and in the connection's encoding */
    KeyColumn *key;     /* one for each of the table's key columns */
    char *row_filter;   /* the SQL condition on rows that the plugin sends, or NULL */
    bool key_withheld;  /* the plugin leaves out a column of the key, so the table has none */
    uint64_t shape;     /* changes with the table's name, file or key; never 0 */

    /* Some column of the key is closed. */
    bool key_is_closed;
    /* A collation of the key has changed its version, so its index may be out of order. */
    bool key_has_drifted;
} Relation;

/*
 * Describes the table with its selected columns. `column_condition` is NULL, or SQL on the
 * pg_attribute `a` and the pg_class `c` that narrows them further. Unless the caller has locked the
 * table, DDL can come between the queries.
 */
Relation *relation_read(Connection *connection, const Selection *selection, uint32_t id,
                        const char *column_condition, Error *error);

/* Adds an owner, which may be another thread. The last to call relation_free() frees it. */
Relation *relation_share(Relation *relation);
void relation_free(Relation *relation);

/* Frees all but the table, which it returns. */
Table *relation_unwrap(Relation *relation);

/* Whether its rows can be read in the order of a key. */
static inline bool relation_has_order(const Relation *relation)
{
    return relation->table->key_count > 0 && relation->key[0].follows[0] != '\0' &&
           !relation->key_is_closed && !relation->key_has_drifted;
}

#endif
