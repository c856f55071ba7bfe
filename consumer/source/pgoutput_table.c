#include "source/pgoutput_table.h"

#include <stdlib.h>

#include "pattern.h"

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

static void set_names(Table *table, const SentRelation *sent, const Table *model)
{
    bool is_leaf = table_is_leaf(model);

    table->schema = xstrdup(is_leaf ? model->schema : sent->schema);
    table->name = xstrdup(is_leaf ? model->name : sent->name);
    table->leaf_schema = xstrdup(is_leaf ? sent->schema : "");
    table->leaf_name = xstrdup(is_leaf ? sent->name : "");
}

static bool number_columns(const SourceConfig *config, const SentRelation *sent,
                           const TableFacts *facts, PublishedTable *published, Error *error)
{
    Table *table = published->table;

    for (size_t i = 0; i < sent->column_count; i++) {
        const SentColumn *column = &sent->columns[i];
        const char *names[] = {table->schema, table->name, column->name};
        bool excluded =
            facts->types[i].withheld || pattern_list_matches(config->exclude_columns, names, 3);

        if (excluded && column->in_identity && sent->identity != IDENTITY_FULL)
            return table_refuse_excluded_key(table, column->name, error);
        published->cells[i].column = excluded ? COLUMN_EXCLUDED : (uint32_t)table->column_count++;
    }
    return true;
}

/* A leaf may have its columns in another order than its root, whose order all of its rows take. */
static void follow_root_order(const SentRelation *sent, const Table *model,
                              PublishedTable *published)
{
    bool *taken = xcalloc(model->column_count, sizeof(bool));
    bool same = model->column_count == published->table->column_count;

    for (size_t i = 0; same && i < sent->column_count; i++) {
        uint32_t place = table_find_column(model, sent->columns[i].name);

        if (published->cells[i].column == COLUMN_EXCLUDED)
            continue;
        same = place < model->column_count && !taken[place];
        if (same)
            taken[place] = true;
    }
    for (size_t i = 0; same && i < sent->column_count; i++) {
        if (published->cells[i].column != COLUMN_EXCLUDED)
            published->cells[i].column = table_find_column(model, sent->columns[i].name);
    }
    free(taken);
}

static void describe_columns(const SentRelation *sent, const TableFacts *facts, const Table *model,
                             PublishedTable *published)
{
    for (size_t i = 0; i < sent->column_count; i++) {
        const SentColumn *source = &sent->columns[i];
        Cell *cell = &published->cells[i];
        uint32_t place = table_find_column(model, source->name);
        const Column *known = place < model->column_count ? &model->columns[place] : NULL;

        cell->type = facts->types[i].value;
        if (cell->column == COLUMN_EXCLUDED)
            continue;
        published->table->columns[cell->column] = (Column){
            .name = xstrdup(source->name),
            .name_length = strlen(source->name),
            .type = xstrdup(facts->types[i].name),
            .not_null = known != NULL ? known->not_null
                                      : source->in_identity && sent->identity != IDENTITY_FULL,
            .generated = known != NULL && known->generated};
    }
}

/* By name, or by place and type if it has been renamed. The column count if there is none. */
static uint32_t find_counterpart(const Table *table, const Table *model, uint32_t place)
{
    uint32_t found = table_find_column(table, model->columns[place].name);

    if (found == table->column_count && table->column_count == model->column_count &&
        strcmp(table->columns[place].type, model->columns[place].type) == 0 &&
        table_find_column(model, table->columns[place].name) == model->column_count)
        return place;
    return found;
}

static bool take_key_from(Table *table, const Table *model)
{
    for (table->key_count = 0; table->key_count < model->key_count; table->key_count++) {
        uint32_t column = find_counterpart(table, model, model->key[table->key_count]);

        if (column == table->column_count) {
            table->key_count = 0;
            return false;
        }
        table->key[table->key_count] = column;
    }
    return true;
}

static bool key_is_identity(const SentRelation *sent, const PublishedTable *published)
{
    for (size_t i = 0; i < sent->column_count; i++) {
        if (table_is_key_column(published->table, published->cells[i].column) !=
            sent->columns[i].in_identity)
            return false;
    }
    return true;
}

static void set_key(const SentRelation *sent, const Table *model, PublishedTable *published)
{
    Table *table = published->table;

    if (sent->identity == IDENTITY_NOTHING ||
        (take_key_from(table, model) && key_is_identity(sent, published)) ||
        sent->identity == IDENTITY_FULL)
        return;
    /* The key has been replaced since, and its order is lost. */
    table->key_count = 0;
    for (size_t i = 0; i < sent->column_count; i++) {
        if (sent->columns[i].in_identity)
            table->key[table->key_count++] = published->cells[i].column;
    }
}

PublishedTable *published_table_new(const SourceConfig *config, const SentRelation *sent,
                                    const TableFacts *facts, const Table *earlier, Error *error)
{
    static const Table unknown = {.leaf_name = ""};
    const Table *model = facts->present != NULL ? facts->present
                         : earlier != NULL      ? earlier
                                                : &unknown;
    PublishedTable *published = xcalloc(1, sizeof(*published));
    Table *table;

    published->id = sent->id;
    if (!facts->selected)
        return published;
    published->cell_count = sent->column_count;
    published->cells = xcalloc(sent->column_count, sizeof(Cell));
    table = published->table = xcalloc(1, sizeof(*table));
    *table = (Table){.id = sent->id,
                     .identity = sent->identity,
                     .columns = xcalloc(sent->column_count, sizeof(Column)),
                     .key = xcalloc(sent->column_count + model->key_count, sizeof(uint32_t))};
    set_names(table, sent, model);
    if (!number_columns(config, sent, facts, published, error)) {
        published_table_free(published);
        return NULL;
    }
    if (table_is_leaf(table))
        follow_root_order(sent, model, published);
    describe_columns(sent, facts, model, published);
    if (!facts->key_withheld)
        set_key(sent, model, published);
    table->key_needs_leaf = table->key_count > 0 && model->key_needs_leaf;
    table_compute_hash(table);
    return published;
}
