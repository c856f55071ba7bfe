#include "privacy/models.h"

#include <stdlib.h>

#include "privacy/follow.h"

/* The tables in which a column of this name has had a rule. */
typedef struct Models {
    char *name; /* first, for NameMap */
    Treatment strictest;
    IdMap ids;
} Models;

void models_list(Rulebook *book, uint32_t id, const ColumnLineage *column, Treatment treatment)
{
    for (size_t i = 0; i < column->n_names; i++) {
        Models *models = name_map_obtain(&book->models, column->names[i], sizeof(*models));

        models->strictest = treatment > models->strictest ? treatment : models->strictest;
        id_map_add_id(&models->ids, id);
    }
}

void models_forget(Rulebook *book)
{
    Models **all = (Models **)name_map_items(&book->models);

    for (size_t i = 0; i < book->models.count; i++)
        id_map_clear(&all[i]->ids, free);
    free(all);
    name_map_clear(&book->models);
}

static bool roster_has_column(const Roster *roster, const ColumnLineage *column)
{
    for (size_t i = 0; i < roster->count; i++) {
        if (column_has_name(column, roster->columns[i].name))
            return true;
    }
    return false;
}

/*
 * A copy that was made at any time has the founding columns, unless they were dropped before. A
 * shadow table is made to be altered, and may have lost a few by the time that it is seen.
 */
static bool has_its_columns(const Roster *roster, const Lineage *model)
{
    size_t count = 0;
    size_t missing = 0;

    for (size_t i = 0; i < model->n_columns; i++) {
        const ColumnLineage *column = model->columns[i];

        if (column->is_founding && column->gone_at == 0 && !column->is_unsent) {
            count++;
            missing += !roster_has_column(roster, column);
        }
    }
    return missing <= count / 4;
}

static Treatment judge_by_name(const Config *config, const Lineage *lineage, TableNames names,
                               const char *name, bool is_key)
{
    Ruling ruling = lineage_judge_name(config, lineage, names, name, is_key);

    for (size_t i = 0; lineage != NULL && i < lineage->n_columns; i++) {
        if (column_has_name(lineage->columns[i], name))
            ruling = stricter_ruling(
                ruling, lineage_judge_column(config, lineage, names, lineage->columns[i]));
    }
    return ruling.treatment;
}

/*
 * An allow-list that hides nothing yet has no telling column. It would hide much of a table that
 * merely has some common names, so that table must have few others.
 */
static bool lacks_allow_list(const Config *config, const Table *table, const Lineage *own,
                             const Lineage *model)
{
    size_t count = 0;
    size_t shared = 0;

    for (size_t i = 0; i < model->n_columns; i++) {
        count += model->columns[i]->gone_at == 0;
        shared += roster_has_column(&table->roster, model->columns[i]);
    }
    return table->roster.count <= shared + count / 4 &&
           lineage_hides_new_columns(config, model, lineage_names(model)) &&
           !lineage_hides_new_columns(config, own, table_names(table));
}

/* This steps through the pairs of a place in a roster and a table with a rule for its name. */
typedef struct Search {
    bool spares_old;
    size_t place;
    uint32_t id;
} Search;

/* An old table takes over rules only along with a name, as when it is attached or swapped in. */
static const Lineage *next_model(Rulebook *book, const Table *table, Search *search)
{
    const Config *config = book->config;
    const Lineage *own = state_find_lineage(book->state, table->id);
    bool needs_name = search->spares_old && id_map_find(&book->old_tables, table->id) != NULL;

    if (selection_spares_repack(&config->source.selection, table->schema, table->name))
        return NULL;
    for (; search->place < table->roster.count; search->place++, search->id = 0) {
        const char *name = table->roster.columns[search->place].name;
        const Models *models = name_map_find(&book->models, name);
        Treatment has =
            models != NULL ? judge_by_name(config, own, table_names(table), name, false) : 0;
        const uint32_t *id;

        while (models != NULL && has < models->strictest &&
               (id = id_map_next(&models->ids, search->id)) != NULL) {
            const Lineage *model = state_find_lineage(book->state, search->id = *id);

            if (model != NULL && model != own &&
                (!needs_name || lineage_has_table_name(model, table_names(table))) &&
                has_its_columns(&table->roster, model) &&
                (judge_by_name(config, model, lineage_names(model), name, true) > has ||
                 lacks_allow_list(config, table, own, model)))
                return model;
        }
    }
    return NULL;
}

const Lineage *models_find(Rulebook *book, const Table *table)
{
    return next_model(book, table, &(Search){0});
}

bool models_have_one_for(Rulebook *book, const Table *table)
{
    return next_model(book, table, &(Search){.spares_old = true}) != NULL;
}

/* Only the names that the two have now decide which columns are the same. */
static bool take_column_names(Lineage *heir, const Roster *roster, const ColumnLineage *from)
{
    bool changed = false;

    for (size_t place = 0; place < roster->count; place++) {
        const RosterColumn *listed = &roster->columns[place];

        for (size_t i = 0; column_has_name(from, listed->name) && i < heir->n_columns; i++) {
            ColumnLineage *column = heir->columns[i];

            if (listed->number != 0 ? column->number != listed->number
                                    : !column_has_name(column, listed->name))
                continue;
            for (size_t k = 0; k < from->n_names; k++)
                changed |= column_add_name(column, from->names[k]);
        }
    }
    return changed;
}

void models_pass_rules(Rulebook *book, const Table *table, Lineage *heir)
{
    Search search = {.spares_old = true};
    const Lineage *model;

    while ((model = next_model(book, table, &search)) != NULL) {
        bool changed = false;

        for (size_t i = 0; i < model->n_names; i++)
            changed |= lineage_add_table_name(
                heir, (TableNames){model->names[i]->schema, model->names[i]->name, "", ""}, false);
        for (size_t i = 0; i < model->n_columns; i++) {
            if (model->columns[i]->is_ruled)
                changed |= take_column_names(heir, &table->roster, model->columns[i]);
        }
        if (changed)
            follow_save(book, heir);
    }
}
