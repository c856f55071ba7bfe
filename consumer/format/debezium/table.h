/* All that a table's records in Debezium's format have in common, worked out once. */
#ifndef WALFERRY_FORMAT_DEBEZIUM_TABLE_H
#define WALFERRY_FORMAT_DEBEZIUM_TABLE_H

#include "format/debezium/type.h"
#include "format/format.h"

typedef struct DebeziumColumn {
    char *name;
    DebeziumType type;
    Buffer schema; /* Its object is left open, for the name of its field. */
    Buffer member; /* the name in quotes, and a colon */
    Buffer filler; /* what it shows when there is no value for it */
} DebeziumColumn;

typedef struct DebeziumTable {
    DebeziumColumn *columns;
    size_t column_count;
    uint32_t *key; /* as in Table */
    size_t key_count;
    Buffer key_wrapper; /* both are empty if there is to be no wrapper */
    Buffer value_wrapper;
} DebeziumTable;

/* Adds the column's schema to a list of fields, under this name. */
void debezium_add_field(Buffer *fields, const DebeziumColumn *column, const char *name);

/* Makes one with no wrappers, whatever the settings say. */
DebeziumTable *debezium_columns_new(const SinkConfig *config, const Table *table);

/* These are Format.prepare and Format.release, for a DebeziumTable. */
void *debezium_table_new(Encoder *encoder, const Table *table, Error *error);
void debezium_table_free(void *pointer);

#endif
