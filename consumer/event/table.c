#include "event/table.h"

#include <stdlib.h>

/* The terminator is hashed too, so that "ab", "c" differs from "a", "bc". */
static uint64_t hash_text(uint64_t hash, const char *text)
{
    return bytes_hash(hash, (Bytes){(const uint8_t *)text, strlen(text) + 1});
}

static uint64_t hash_number(uint64_t hash, size_t number)
{
    uint8_t bytes[] = {(uint8_t)number, (uint8_t)(number >> 8)};

    return bytes_hash(hash, (Bytes){bytes, sizeof(bytes)});
}

void table_compute_hash(Table *table)
{
    uint64_t hash = HASH_START;

    hash = hash_text(hash_text(hash, table->schema), table->name);
    hash = hash_text(hash_text(hash, table->leaf_schema), table->leaf_name);
    hash = hash_number(hash_number(hash, table->identity), table->column_count);
    for (size_t i = 0; i < table->column_count; i++) {
        const Column *column = &table->columns[i];

        hash = hash_text(hash_text(hash, column->name), column->type);
        hash = hash_number(hash_number(hash, column->not_null), column->generated);
    }
    for (size_t i = 0; i < table->key_count; i++)
        hash = hash_number(hash, table->key[i]);
    if (table->key_needs_leaf)
        hash = hash_number(hash, UINT16_MAX); /* which is no column's index */
    table->hash = hash != 0 ? hash : 1;
}

uint32_t table_find_column(const Table *table, const char *name)
{
    uint32_t index = 0;

    while (index < table->column_count && strcmp(table->columns[index].name, name) != 0)
        index++;
    return index;
}

bool table_refuse_excluded_key(const Table *table, const char *column, Error *error)
{
    return fail(error, ERROR_USAGE,
                "source.exclude_columns matches \"%s\", a key column of \"%s\".\"%s\"; narrow "
                "the pattern, or exclude the table",
                column, table->schema, table->name);
}

void table_free(void *pointer)
{
    Table *table = pointer;

    if (table == NULL)
        return;
    for (size_t i = 0; i < table->column_count; i++) {
        free(table->columns[i].name);
        free(table->columns[i].type);
    }
    free(table->columns);
    free(table->key);
    free(table->schema);
    free(table->name);
    free(table->leaf_schema);
    free(table->leaf_name);
    free(table);
}

void column_details_free(ColumnDetail *details, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        free(details[i].base_type);
        free(details[i].labels);
        free(details[i].default_value);
    }
    free(details);
}
