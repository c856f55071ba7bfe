/* All that a table's records in Debezium's format have in common, worked out once. */
#ifndef WALFERRY_FORMAT_DEBEZIUM_TABLE_H
#define WALFERRY_FORMAT_DEBEZIUM_TABLE_H

#include "format/debezium_type.h"
#include "format/format.h"

typedef struct DebeziumColumn {
    DebeziumType type;
    Buffer member; /* the name in quotes, and a colon */
    Buffer filler; /* what it shows when there is no value for it */
} DebeziumColumn;

typedef struct DebeziumTable {
    DebeziumColumn *columns;
    size_t column_count;
    Buffer key_wrapper; /* both are empty if there is to be no wrapper */
    Buffer value_wrapper;
} DebeziumTable;

void debezium_add_topic_name(Buffer *out, const char *prefix, const char *schema,
                             const char *table);

/* Convention.prepare and Convention.release, for a DebeziumTable. */
void *debezium_table_new(const Surroundings *around, const Table *table,
                         const ColumnDetail *details);
void debezium_table_free(void *pointer);

#endif
