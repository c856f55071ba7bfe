#include "event/outline.h"

#include <stdlib.h>

#include "event/message.h"

bool outline_is_valid(const Outline *outline)
{
    for (size_t i = 0; i < outline->n_key; i++) {
        if (outline->key[i] >= outline->n_columns)
            return false;
    }
    return true;
}

Outline *outline_unpack(Bytes encoded)
{
    Outline *outline =
        encoded.size > 0 ? message_unpack(&walferry__v1__outline__descriptor, encoded) : NULL;

    if (outline == NULL || outline_is_valid(outline))
        return outline;
    message_free(outline);
    return NULL;
}

static Outline *make_outline(const Table *table, bool only_key)
{
    Outline outline = WALFERRY__V1__OUTLINE__INIT;
    size_t count = only_key ? table->key_count : table->column_count;
    ColumnOutline *columns = xcalloc(count, sizeof(*columns));
    Outline *copy;

    outline.schema = table->schema;
    outline.name = table->name;
    outline.leaf_schema = table->leaf_schema;
    outline.leaf_name = table->leaf_name;
    outline.selected = true;
    outline.replica_identity = (Walferry__V1__ReplicaIdentity)table->identity;
    outline.columns = xcalloc(count, sizeof(ColumnOutline *));
    outline.key = xcalloc(table->key_count, sizeof(uint32_t));
    for (size_t i = 0; i < count; i++) {
        const Column *column = &table->columns[only_key ? table->key[i] : i];

        walferry__v1__column_outline__init(&columns[i]);
        columns[i].name = column->name;
        if (!only_key) {
            columns[i].number = column->number;
            columns[i].type = column->type;
            columns[i].not_null = column->not_null;
            columns[i].generated = column->generated;
        }
        outline.columns[outline.n_columns++] = &columns[i];
    }
    for (uint32_t i = 0; i < table->key_count; i++)
        outline.key[outline.n_key++] = only_key ? i : table->key[i];
    copy = message_copy(&outline.base);
    free(outline.key);
    free(outline.columns);
    free(columns);
    return copy;
}

Outline *outline_of_table(const Table *table)
{
    return make_outline(table, false);
}

Outline *outline_of_key(const Table *table)
{
    return make_outline(table, true);
}

Table *outline_to_table(const Outline *outline, uint32_t id)
{
    Table *table =
        table_new(id, outline_names(outline), (ReplicaIdentity)outline->replica_identity);

    for (uint32_t i = 0; i < outline->n_columns; i++) {
        const ColumnOutline *column = outline->columns[i];

        table_add_column(table, column->name, column->type, column->not_null, column->generated);
        table_number_column(table, i, column->number, bytes_of_binary(column->missing));
    }
    for (size_t i = 0; i < outline->n_key; i++)
        table_add_key_column(table, outline->key[i]);
    table_finish(table, false);
    return table;
}

/*
 * Whether the two outlines number their columns alike, as they do under one root. An outline that
 * was made from a Table knows no root, but a new root always has other names.
 */
static bool numbers_are_comparable(const Outline *a, const Outline *b)
{
    if (a->root_id != 0 && b->root_id != 0)
        return a->root_id == b->root_id;
    return (a->leaf_name[0] == '\0') == (b->leaf_name[0] == '\0');
}

const ColumnOutline *outline_find_column(const Outline *outline, const Outline *other,
                                         const ColumnOutline *column)
{
    bool by_number = column->number != 0 && numbers_are_comparable(outline, other);

    for (size_t i = 0; i < outline->n_columns; i++) {
        const ColumnOutline *candidate = outline->columns[i];

        if (by_number && candidate->number != 0 ? candidate->number == column->number
                                                : strcmp(candidate->name, column->name) == 0)
            return candidate;
    }
    return NULL;
}

bool outline_has_key_column(const Outline *outline, const ColumnOutline *column)
{
    for (size_t i = 0; i < outline->n_key; i++) {
        if (outline->columns[outline->key[i]] == column)
            return true;
    }
    return false;
}

bool outline_has_same_key(const Outline *a, const Outline *b)
{
    if (a->n_key != b->n_key)
        return false;
    for (size_t i = 0; i < a->n_key; i++) {
        if (outline_find_column(b, a, a->columns[a->key[i]]) != b->columns[b->key[i]])
            return false;
    }
    return true;
}

bool names_have_same_table(TableNames a, TableNames b)
{
    return strcmp(a.schema, b.schema) == 0 && strcmp(a.name, b.name) == 0;
}

bool names_have_same_leaf(TableNames a, TableNames b)
{
    return strcmp(a.leaf_schema, b.leaf_schema) == 0 && strcmp(a.leaf_name, b.leaf_name) == 0;
}
