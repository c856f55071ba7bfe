/* What fetch.c knows of the open table, for the queries of fetch_rows.c. */
#ifndef WALFERRY_SNAPSHOT_FETCH_TABLE_H
#define WALFERRY_SNAPSHOT_FETCH_TABLE_H

#include "snapshot/fetch.h"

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

static inline const char *fact(const Fetcher *fetcher, int column)
{
    return PQgetvalue(fetcher->facts, 0, column);
}

static inline bool is_so(const Fetcher *fetcher, int column)
{
    return result_bool(fetcher->facts, 0, column);
}

/* Adds the published columns as a list. */
void fetch_add_columns(Buffer *sql, const Relation *relation);

/* Adds "FROM ... WHERE ...", to which further conditions can be joined with AND. */
void fetch_add_source(Buffer *sql, const Fetcher *fetcher, const char *sampling);

/* Names the table in the chunk's error, and adds the fix if one is known. Returns false. */
bool fetch_explain(const Fetcher *fetcher, Chunk *chunk);

/* This is the connection's on_wait, and is also called between a COPY's rows. */
bool fetch_mind_others(void *context, Error *error);

#endif
