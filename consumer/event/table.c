#include "event/table.h"

#include <stdlib.h>

static uint64_t hash_number(uint64_t hash, size_t number)
{
    uint8_t bytes[] = {(uint8_t)number, (uint8_t)(number >> 8)};

    return bytes_hash(hash, (Bytes){bytes, sizeof(bytes)});
}

void roster_add(Roster *roster, uint32_t number, const char *name)
{
    roster->columns = xrealloc(roster->columns, roster->count + 1, sizeof(RosterColumn));
    roster->columns[roster->count++] = (RosterColumn){number, xstrdup(name)};
    roster->hash = hash_text(hash_number(roster->hash, number), name);
}

void roster_free(Roster *roster)
{
    while (roster->count > 0)
        free(roster->columns[--roster->count].name);
    free(roster->columns);
    *roster = (Roster){0};
}

Table *table_new(uint32_t id, TableNames names, ReplicaIdentity identity)
{
    Table *table = xcalloc(1, sizeof(*table));

    *table = (Table){.id = id,
                     .schema = xstrdup(names.schema),
                     .name = xstrdup(names.name),
                     .leaf_schema = xstrdup(names.leaf_schema),
                     .leaf_name = xstrdup(names.leaf_name),
                     .identity = identity,
                     .details_hash = HASH_START};
    return table;
}

void table_add_column(Table *table, const char *name, const char *type, bool not_null,
                      bool generated)
{
    table->columns = xrealloc(table->columns, table->column_count + 1, sizeof(Column));
    table->columns[table->column_count++] = (Column){.name = xstrdup(name),
                                                     .name_length = strlen(name),
                                                     .type = xstrdup(type),
                                                     .not_null = not_null,
                                                     .generated = generated};
}

void table_number_column(Table *table, uint32_t column, uint32_t number, Bytes missing)
{
    table->columns[column].number = number;
    if (missing.size > 0)
        buffer_add(&table->columns[column].missing, missing.data, missing.size);
}

void table_add_key_column(Table *table, uint32_t column)
{
    table->key = xrealloc(table->key, table->key_count + 1, sizeof(uint32_t));
    table->key[table->key_count++] = column;
}

/* Packing the details serves both to hash them and, by unpacking, to copy them. */
void table_set_details(Table *table, uint32_t column, const ColumnDetails *details)
{
    size_t size = walferry__v1__column_details__get_packed_size(details);
    uint8_t *packed = xcalloc(size, 1);

    (void)walferry__v1__column_details__pack(details, packed);
    if (column == 0)
        table->details_hash = HASH_START;
    walferry__v1__column_details__free_unpacked(table->columns[column].details, NULL);
    table->columns[column].details =
        allocated(walferry__v1__column_details__unpack(NULL, size, packed));
    table->details_hash = bytes_hash(hash_number(table->details_hash, size), (Bytes){packed, size});
    free(packed);
}

/* The state holds this hash, so a change to its makeup would announce every schema again. */
void table_finish(Table *table, bool key_needs_leaf)
{
    uint64_t hash = HASH_START;

    table->key_needs_leaf = key_needs_leaf;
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

void table_free(void *pointer)
{
    Table *table = pointer;

    if (table == NULL)
        return;
    for (size_t i = 0; i < table->column_count; i++) {
        free(table->columns[i].name);
        free(table->columns[i].type);
        buffer_free(&table->columns[i].missing);
        walferry__v1__column_details__free_unpacked(table->columns[i].details, NULL);
    }
    roster_free(&table->roster);
    free(table->columns);
    free(table->key);
    free(table->schema);
    free(table->name);
    free(table->leaf_schema);
    free(table->leaf_name);
    free(table);
}
