#include "source/pgoutput/table.h"

#include <stdlib.h>

void table_facts_free(TableFacts *facts)
{
    for (size_t i = 0; i < facts->type_count; i++)
        free(facts->types[i].name);
    free(facts->types);
    table_free(facts->present);
}

void published_table_free(void *pointer)
{
    PublishedTable *published = pointer;

    if (published == NULL)
        return;
    table_free(published->table);
    free(published->cells);
    free(published);
}

/* A partition's root comes from the catalog, and every other name from the message. */
static TableNames choose_names(const SentRelation *sent, const Table *model)
{
    if (table_is_leaf(model))
        return (TableNames){model->schema, model->name, sent->schema, sent->name};
    return (TableNames){sent->schema, sent->name, "", ""};
}

/* Gives each cell that is selected the next column. Returns their number in `count`. */
static bool number_columns(const Selection *selection, const Table *model, const SentRelation *sent,
                           const TableFacts *facts, Cell *cells, size_t *count, Error *error)
{
    TableNames names = choose_names(sent, model);

    *count = 0;
    for (size_t i = 0; i < sent->column_count; i++) {
        const SentColumn *column = &sent->columns[i];
        /* Under REPLICA IDENTITY FULL only the catalog knows the key. */
        bool is_key = sent->identity != IDENTITY_FULL
                          ? column->in_identity
                          : table_is_key_column(model, table_find_column(model, column->name));
        bool excluded =
            facts->types[i].withheld ||
            !selection_has_column(selection, names.schema, names.name, column->name, is_key);

        if (excluded && column->in_identity && sent->identity != IDENTITY_FULL)
            return selection_refuse_key(names.schema, names.name, column->name, error);
        cells[i].type = facts->types[i].value;
        cells[i].column = excluded ? COLUMN_EXCLUDED : (uint32_t)(*count)++;
    }
    return true;
}

/* A leaf may have its columns in another order than its root, whose order all of its rows take. */
static void follow_root_order(const SentRelation *sent, const Table *model, size_t count,
                              Cell *cells)
{
    bool *taken = xcalloc(model->column_count, sizeof(bool));
    bool same = model->column_count == count;

    for (size_t i = 0; same && i < sent->column_count; i++) {
        uint32_t place = table_find_column(model, sent->columns[i].name);

        if (cells[i].column == COLUMN_EXCLUDED)
            continue;
        same = place < model->column_count && !taken[place];
        if (same)
            taken[place] = true;
    }
    for (size_t i = 0; same && i < sent->column_count; i++) {
        if (cells[i].column != COLUMN_EXCLUDED)
            cells[i].column = table_find_column(model, sent->columns[i].name);
    }
    free(taken);
}

static void add_columns(const SentRelation *sent, const TableFacts *facts, const Table *model,
                        size_t count, PublishedTable *published)
{
    size_t *cell_of_column = xcalloc(count, sizeof(size_t));

    for (size_t i = 0; i < sent->column_count; i++) {
        if (published->cells[i].column != COLUMN_EXCLUDED)
            cell_of_column[published->cells[i].column] = i;
    }
    for (size_t column = 0; column < count; column++) {
        size_t cell = cell_of_column[column];
        const SentColumn *source = &sent->columns[cell];
        uint32_t place = table_find_column(model, source->name);
        bool not_null = source->in_identity && sent->identity != IDENTITY_FULL;
        bool generated = false;

        if (place < model->column_count) {
            not_null = model->columns[place].not_null;
            generated = model->columns[place].generated;
        }
        table_add_column(published->table, source->name, facts->types[cell].name, not_null,
                         generated);
        if (place < model->column_count)
            table_number_column(published->table, (uint32_t)column, model->columns[place].number,
                                buffer_bytes(&model->columns[place].missing));
    }
    free(cell_of_column);
}

/*
 * Finds the table's column for one of the model's: by name, or by place and type if it has been
 * renamed since. Returns the column count if there is none.
 */
static uint32_t find_counterpart(const Table *table, const Table *model, uint32_t place)
{
    uint32_t found = table_find_column(table, model->columns[place].name);

    if (found == table->column_count && table->column_count == model->column_count &&
        strcmp(table->columns[place].type, model->columns[place].type) == 0 &&
        table_find_column(model, table->columns[place].name) == model->column_count)
        return place;
    return found;
}

/* Whether the key that the catalog has today is the one that the table had at the change. */
static bool model_has_the_key(const SentRelation *sent, const Table *model,
                              const PublishedTable *published)
{
    const Table *table = published->table;
    bool *in_key = xcalloc(table->column_count + 1, sizeof(bool));
    bool same;

    for (size_t i = 0; i < model->key_count; i++)
        in_key[find_counterpart(table, model, model->key[i])] = true;
    same = !in_key[table->column_count];
    /* Under REPLICA IDENTITY FULL pgoutput marks every column, which says nothing of a key. */
    for (size_t i = 0; same && sent->identity != IDENTITY_FULL && i < sent->column_count; i++) {
        uint32_t column = published->cells[i].column;

        same = (column != COLUMN_EXCLUDED && in_key[column]) == sent->columns[i].in_identity;
    }
    free(in_key);
    return same;
}

static void add_key(const SentRelation *sent, const Table *model, PublishedTable *published)
{
    Table *table = published->table;

    if (model_has_the_key(sent, model, published)) {
        for (size_t i = 0; i < model->key_count; i++)
            table_add_key_column(table, find_counterpart(table, model, model->key[i]));
        return;
    }
    /* The key has been replaced since. The message tells its columns, but their order is lost. */
    for (size_t i = 0; sent->identity != IDENTITY_FULL && i < sent->column_count; i++) {
        if (sent->columns[i].in_identity)
            table_add_key_column(table, published->cells[i].column);
    }
}

PublishedTable *published_table_new(const Selection *selection, const SentRelation *sent,
                                    const TableFacts *facts, const Table *earlier, Error *error)
{
    static const Table unknown = {.leaf_name = ""};
    /* The model supplies what the message lacks. */
    const Table *model = facts->present != NULL ? facts->present
                         : earlier != NULL      ? earlier
                                                : &unknown;
    TableNames names = choose_names(sent, model);
    PublishedTable *published = xcalloc(1, sizeof(*published));
    size_t count;

    published->id = sent->id;
    if (!facts->selected)
        return published;
    published->cell_count = sent->column_count;
    published->cells = xcalloc(sent->column_count, sizeof(Cell));
    if (!number_columns(selection, model, sent, facts, published->cells, &count, error)) {
        published_table_free(published);
        return NULL;
    }
    published->table = table_new(sent->id, names, sent->identity);
    published->table->root_id = model->root_id;
    if (table_is_leaf(published->table))
        follow_root_order(sent, model, count, published->cells);
    add_columns(sent, facts, model, count, published);
    published->table->roster.kind = ROSTER_ORDERED;
    for (size_t i = 0; i < sent->column_count; i++)
        roster_add(&published->table->roster, 0, sent->columns[i].name);
    if (!facts->key_withheld && sent->identity != IDENTITY_NOTHING)
        add_key(sent, model, published);
    table_finish(published->table, published->table->key_count > 0 && model->key_needs_leaf);
    return published;
}
