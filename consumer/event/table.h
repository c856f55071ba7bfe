/* A table as it was at one moment of the stream. */
#ifndef WALFERRY_EVENT_TABLE_H
#define WALFERRY_EVENT_TABLE_H

#include "base/buffer.h"
#include "base/error.h"

/* The numbers are those of walferry.v1.ReplicaIdentity. */
typedef enum ReplicaIdentity {
    IDENTITY_DEFAULT = 1,
    IDENTITY_INDEX,
    IDENTITY_FULL,
    IDENTITY_NOTHING
} ReplicaIdentity;

typedef struct Column {
    char *name;
    size_t name_length;
    char *type;
    bool not_null;
    bool generated;
} Column;

/* What some formats need to know of a column, and the stream does not say. */
typedef struct ColumnDetail {
    char *base_type;     /* Column.type with its domains resolved, an array's element's too */
    char *labels;        /* of an enum, with commas between them; else NULL */
    char *default_value; /* an SQL expression, or NULL */
    bool in_catalog;     /* false if it was dropped or renamed, so that its default is unknown */
} ColumnDetail;

void column_details_free(ColumnDetail *details, size_t count);

/* No string is NULL: the leaf's names are empty unless this is a partition. */
typedef struct Table {
    uint32_t id; /* first, for IdMap */
    char *schema;
    char *name;
    char *leaf_schema;
    char *leaf_name;
    Column *columns;
    size_t column_count;
    uint32_t *key; /* indexes into `columns` */
    size_t key_count;
    bool key_needs_leaf; /* other leaves may hold the same key, so `id` is a part of a row's */
    ReplicaIdentity identity;
    uint64_t hash; /* of everything above but the id; never 0 */
} Table;

/* Call when the description is complete. */
void table_compute_hash(Table *table);

/* Frees the table and all that it points to. Takes void so that it can be given to IdMap. */
void table_free(void *table);

/* Returns the column count if there is no such column. */
uint32_t table_find_column(const Table *table, const char *name);

/* Fails with the words for a key column that source.exclude_columns matches. */
bool table_refuse_excluded_key(const Table *table, const char *column, Error *error);

static inline bool table_is_leaf(const Table *table)
{
    return table->leaf_name[0] != '\0';
}

/* The names of the table that holds the rows: a partition's own, and not its root's. */
static inline const char *table_own_schema(const Table *table)
{
    return table_is_leaf(table) ? table->leaf_schema : table->schema;
}

static inline const char *table_own_name(const Table *table)
{
    return table_is_leaf(table) ? table->leaf_name : table->name;
}

static inline bool table_is_key_column(const Table *table, uint32_t column)
{
    for (size_t i = 0; i < table->key_count; i++) {
        if (table->key[i] == column)
            return true;
    }
    return false;
}

/* Event.key_leaf of event.proto. The table may be NULL. */
static inline uint32_t table_key_leaf(const Table *table)
{
    return table != NULL && table->key_needs_leaf ? table->id : 0;
}

#endif
