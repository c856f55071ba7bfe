/* A table described from the catalogs through SQL, exactly as the plugin would describe it. */
#ifndef WALFERRY_SOURCE_RELATION_H
#define WALFERRY_SOURCE_RELATION_H

#include "event/table.h"
#include "event/text_value.h"
#include "source/connection.h"

/* Pieces of SQL for one column of the key's index. */
typedef struct KeyColumn {
    char *expression; /* the column, as its base type and in the index's collation */
    char *type;
    char *equals;
    char *precedes; /* in the index's order; empty if that is no B-tree */
    char *follows;
} KeyColumn;

typedef struct Relation {
    Table *table;
    uint32_t root_id;
    ValueType *types;   /* one for each of the table's columns */
    char **identifiers; /* the same; quoted, and in the connection's encoding */
    KeyColumn *key;     /* one for each of the table's key columns */
    uint64_t shape;     /* changes with the table's name, file or key; never 0 */
} Relation;

/* The caller holds a lock on the table. */
Relation *relation_read(Connection *connection, uint32_t id, Error *error);
void relation_free(Relation *relation);

/* Whether its rows can be read in the order of a key. */
static inline bool relation_has_order(const Relation *relation)
{
    return relation->table->key_count > 0 && relation->key[0].follows[0] != '\0';
}

#endif
