/* All that a table's records in Debezium's format have in common, worked out once. */
#ifndef WALFERRY_FORMAT_DEBEZIUM_TABLE_H
#define WALFERRY_FORMAT_DEBEZIUM_TABLE_H

#include "format/debezium/emit.h"
#include "format/debezium/type.h"
#include "format/format.h"

typedef struct DebeziumColumn {
    char *name; /* of its field */
    DebeziumType type;
    bool is_optional;
    Buffer schema; /* Its object is left open, for the name of its field. */
    Buffer member; /* the name in quotes, and a colon */
    Buffer filler; /* what it shows when there is no value for it */

    /* These are only for Avro, where a field's union has null second if the field has a default. */
    Buffer avro_branch; /* what precedes a value */
    Buffer avro_filler;
} DebeziumColumn;

typedef struct DebeziumTable {
    DebeziumColumn *columns;
    size_t column_count;
    uint32_t *key; /* as in Table */
    size_t key_count;
    Buffer key_wrapper; /* both are empty if there is to be no wrapper */
    Buffer value_wrapper;
    TableSchemas schemas; /* only for Avro */
    bool is_shared;       /* as in TableTopic */
    Buffer names;         /* the members "schema" and "table" of the block "source" */
} DebeziumTable;

/* Adds the column's schema to a list of fields, under this name. */
void debezium_add_field(Buffer *fields, const DebeziumColumn *column, const char *name);

/* Makes a DebeziumTable with only its columns and key, for an outbox. It has no wrappers. */
DebeziumTable *debezium_columns_new(const SinkConfig *config, const Table *table);

/* These are Format.prepare, release, schemas and column_name, for a DebeziumTable. */
void *debezium_table_new(Encoder *encoder, const Table *table, TableTopic topic, Error *error);
void debezium_table_free(void *pointer);
TableSchemas *debezium_table_schemas(void *prepared);
const char *debezium_column_name(const void *prepared, size_t column);

/* Adds the members that DebeziumTable.names holds. The table may be NULL. */
void debezium_add_names(Emitter to, const Layout *layout, const Table *table);

#endif
