/*
 * A table as it was at one moment of the stream.
 *
 * Our plugin's frames, pgoutput's messages and the catalog all describe tables. Each of them does
 * it through the functions below, so that equal descriptions have equal hashes: call table_new(),
 * add the columns and then the key's columns, and call table_finish().
 */
#ifndef WALFERRY_EVENT_TABLE_H
#define WALFERRY_EVENT_TABLE_H

#include "base/buffer.h"
#include "base/error.h"
#include "walferry/v1/stream.pb-c.h"

/* The numbers are those of walferry.v1.ReplicaIdentity. */
typedef enum ReplicaIdentity {
    IDENTITY_DEFAULT = 1,
    IDENTITY_INDEX,
    IDENTITY_FULL,
    IDENTITY_NOTHING
} ReplicaIdentity;

/*
 * A column's number, type and default; stream.proto says what the members mean. If the details come
 * from today's catalog, the number is 0 for a column that has been dropped or renamed since, whose
 * default is then unknown. The type's ids are 0 if the type has been dropped.
 */
typedef Walferry__V1__ColumnDetails ColumnDetails;

typedef struct Column {
    char *name;
    size_t name_length;
    char *type; /* as format_type() prints it; this is for people, and no code takes it apart */
    bool not_null;
    bool generated;
    uint32_t number;        /* as in ColumnSchema of event.proto, like the next; 0 if not known */
    Buffer missing;         /* an encoded Value, or empty */
    ColumnDetails *details; /* may be NULL, unless the format has `needs_details` */
} Column;

typedef struct RosterColumn {
    uint32_t number; /* its attnum in the table itself, or 0 if that is not known */
    char *name;
} RosterColumn;

typedef enum RosterKind {
    ROSTER_NAMES,   /* It may lack any column, and is in no known order. */
    ROSTER_ORDERED, /* It has what pgoutput sends, in the order of the unknown numbers. */
    ROSTER_NUMBERED /* It has every column, with its number. */
} RosterKind;

/* Lists a table's columns as far as its source knows them, even those that are left out. */
typedef struct Roster {
    RosterKind kind;
    RosterColumn *columns;
    size_t count;
    uint64_t hash; /* of the names and numbers */
} Roster;

void roster_add(Roster *roster, uint32_t number, const char *name);
void roster_free(Roster *roster);

/* No string is NULL. A partition has its root's names, and its own as those of the leaf. */
typedef struct Table {
    uint32_t id;      /* first, for IdMap */
    uint32_t root_id; /* 0 unless the catalog has told it */
    char *schema;
    char *name;
    char *leaf_schema; /* empty unless this is a partition, like the next */
    char *leaf_name;
    Column *columns;
    size_t column_count;
    uint32_t *key; /* indexes into `columns` */
    size_t key_count;
    bool key_needs_leaf; /* Other leaves may hold the same key, so `id` is a part of a row's. */
    ReplicaIdentity identity;
    Roster roster; /* empty once the table has been shaped */

    bool is_left_out;    /* Our plugin has sent it, but the selection does not have it. */
    bool is_only_names;  /* It is for a truncate, and says nothing of the columns or the key. */
    bool is_outbox;      /* Shaping sets this and the next. */
    bool key_may_repeat; /* [keys] has chosen the key, and rows can share it. */

    /*
     * This covers all of the above but the ids, the roster, the four flags, and the columns'
     * numbers, missing values and details. It is stored, and is never 0.
     */
    uint64_t hash;
    /* This covers the columns' details. It is not stored, so its makeup may change. */
    uint64_t details_hash;
} Table;

typedef struct TableNames {
    const char *schema;
    const char *name;
    const char *leaf_schema;
    const char *leaf_name;
} TableNames;

/* These functions copy all that they are given. */
Table *table_new(uint32_t id, TableNames names, ReplicaIdentity identity);
void table_add_column(Table *table, const char *name, const char *type, bool not_null,
                      bool generated);
void table_number_column(Table *table, uint32_t column, uint32_t number, Bytes missing);
void table_add_key_column(Table *table, uint32_t column);
void table_finish(Table *table, bool key_needs_leaf);

/* Call this for each column in turn, before or after table_finish(). It replaces any details. */
void table_set_details(Table *table, uint32_t column, const ColumnDetails *details);

/* Frees the table and all that it points to. It takes void so that it can be given to IdMap. */
void table_free(void *table);

/* Returns the column count if there is no such column. */
uint32_t table_find_column(const Table *table, const char *name);

static inline TableNames table_names(const Table *table)
{
    return (TableNames){table->schema, table->name, table->leaf_schema, table->leaf_name};
}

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

/* An index may name a column twice, but a schema can have its field only once. */
static inline bool key_repeats_column(const uint32_t *key, size_t place)
{
    for (size_t i = 0; i < place; i++) {
        if (key[i] == key[place])
            return true;
    }
    return false;
}

#endif
