/*
 * Keeps the lineages up to date, from descriptions in the stream and from looks at the catalog.
 *
 * A look is ahead of the stream, so the two can show names in any order. That does no harm, since a
 * name is only ever added, and a lineage with more names only hides more.
 */
#include "privacy/follow.h"

#include <stdlib.h>

#include "config/shaping.h"
#include "observe/log.h"
#include "postgres/open_transactions.h"
#include "privacy/chosen_key.h"
#include "privacy/identify.h"
#include "privacy/models.h"

/* docs/guides/hiding-data.md states the first limit. */
enum { MAX_DROPPED_MODELS = 1000, MAX_KNOWN_TABLES = 200000 };

/* The lineage with this id lists the old tables. */
enum { OLD_TABLES = 0 };

/* This is PostgreSQL's FirstNormalObjectId. Lower ids are free for another database's tables. */
enum { FIRST_TABLE_OID = 16384 };

static void free_known(void *pointer)
{
    KnownTable *known = pointer;

    shape_clear(&known->streamed.shape);
    shape_clear(&known->copied.shape);
    free(known);
}

void follow_forget_known(Rulebook *book)
{
    id_map_clear(&book->known, free_known);
    book->latest = NULL;
}

KnownTable *follow_known(Rulebook *book, uint32_t id)
{
    KnownTable *known = id_map_obtain(&book->known, id, sizeof(*known));

    book->latest = known;
    return known;
}

/* Judges the columns anew, and lists the table as a model. Returns whether that changed it. */
static bool review(Rulebook *book, Lineage *lineage)
{
    TableNames names = lineage_names(lineage);
    const char *choice = key_choice_of(&book->config->sink, names.schema, names.name);
    bool has_list = lineage_hides_new_columns(book->config, lineage, names);
    bool changed = false;

    for (size_t i = 0; i < lineage->n_columns; i++) {
        ColumnLineage *column = lineage->columns[i];
        Treatment treatment = lineage_judge_column(book->config, lineage, names, column).treatment;
        bool is_ruled = treatment != TREAT_PUBLISH || chosen_key_has(choice, column);

        if (has_list && column->is_key && column->is_ruled && !is_ruled && !book->is_quiet)
            log_warning(
                "column \"%s\" has become a key of \"%s\".\"%s\", and so is published although "
                "source.include_columns lacks it; to hide it, list it in mask.hash",
                column->names[column->n_names - 1], names.schema, names.name);
        changed |= is_ruled != (bool)column->is_ruled;
        column->is_ruled = is_ruled;
        if ((treatment != TREAT_PUBLISH || has_list) && !lineage->is_leaf)
            models_list(book, lineage->id, column, has_list ? TREAT_OMIT : treatment);
    }
    return changed;
}

void follow_save(Rulebook *book, Lineage *lineage)
{
    KnownTable *known = follow_known(book, lineage->id);

    lineage_trim(book->config, lineage);
    (void)review(book, lineage);
    (void)state_change_lineage(book->state, lineage->id);
    known->streamed.description = known->copied.description = 0;
}

static bool set_flag(protobuf_c_boolean *flag, bool value)
{
    bool changed = (bool)*flag != value;

    *flag = value;
    return changed;
}

static bool is_key_name(const Table *table, const char *name)
{
    return table_is_key_column(table, table_find_column(table, name));
}

/* Whether a rule matches the table by its present names. */
static bool is_concerned(const Config *config, const Table *table)
{
    if (selection_spares_repack(&config->source.selection, table->schema, table->name))
        return false;
    for (size_t i = 0; i < table->roster.count; i++) {
        if (rules_judge(config, table_names(table), table->roster.columns[i].name, true, true)
                .treatment != TREAT_PUBLISH)
            return true;
    }
    return rules_list_columns(config, table->schema, table->name) ||
           key_choice_of(&config->sink, table->schema, table->name) != NULL;
}

static bool note_names(Lineage *lineage, const Table *table)
{
    bool changed = lineage_add_table_name(lineage, table_names(table), true);

    return set_flag(&lineage->is_leaf, table_is_leaf(table)) || changed;
}

/* The roster's numbers count from 1 in its own order if it has none. */
static bool note_columns(Lineage *lineage, const Table *table, Lsn at)
{
    bool is_first = lineage->n_columns == 0;
    bool changed = false;

    for (size_t i = 0; i < table->roster.count; i++) {
        const RosterColumn *listed = &table->roster.columns[i];
        uint32_t number = listed->number != 0 ? listed->number : (uint32_t)i + 1;
        ColumnLineage *column = lineage_find_column(lineage, number);

        if (column == NULL) {
            column = lineage_add_column(lineage, number, at);
            column->is_founding = is_first;
        }
        changed |= column_add_name(column, listed->name);
        changed |= set_flag(&column->is_key, is_key_name(table, listed->name));
    }
    return changed;
}

/* Only a look can tell that a column is gone, since a description may be older than the lineage. */
static void note_looked(Rulebook *book, const Look *look, const Looked *looked)
{
    const Roster *roster = &looked->table->roster;
    Lineage *lineage = state_find_lineage(book->state, looked->table->id);
    bool changed = lineage == NULL || lineage->gone_at != 0;
    size_t place = 0;

    if (lineage == NULL)
        lineage = state_change_lineage(book->state, looked->table->id);
    lineage->gone_at = 0;
    changed |= note_names(lineage, looked->table);
    changed |= note_columns(lineage, looked->table, look->ended_at);
    for (uint32_t number = 1; number <= looked->last_number; number++) {
        ColumnLineage *column = lineage_find_column(lineage, number);
        bool exists = place < roster->count && roster->columns[place].number == number;

        if (column == NULL)
            column = lineage_add_column(lineage, number, look->ended_at);
        changed |= exists != (column->gone_at == 0);
        if (exists || column->gone_at == 0)
            column->gone_at = exists ? 0 : look->ended_at;
        if (exists)
            changed |= set_flag(&column->is_unsent, looked->columns[place++].is_unsent);
    }
    if (changed)
        follow_save(book, lineage);
}

static uint64_t hash_name(const char *name)
{
    return hash_text(HASH_START, name);
}

/* The columns' hashes are summed, so that a column can be taken out again. */
static uint64_t hash_names(const Table *table)
{
    uint64_t sum = hash_text(hash_name(table->schema), table->name);

    for (size_t i = 0; i < table->roster.count; i++)
        sum += hash_name(table->roster.columns[i].name);
    return sum;
}

static void remember_look(Rulebook *book, const Look *look, const Looked *looked)
{
    const Table *table = looked->table;
    KnownTable *known = follow_known(book, table->id);
    uint32_t *key;
    size_t count;
    Error ignored;

    known->looked_at = look->began_at;
    known->all_names = known->sent_names = hash_names(table);
    for (size_t i = 0; i < table->roster.count; i++) {
        if (looked->columns[i].is_unsent)
            known->sent_names -= hash_name(table->roster.columns[i].name);
    }
    known->key_is_unique = chosen_key_find(book, table, &key, &count, &ignored) &&
                           looked_is_unique(looked, key, count);
    free(key);
}

static void note_concerned(Rulebook *book, const Look *look)
{
    for (size_t i = 0; i < look->count; i++) {
        if (state_find_lineage(book->state, look->tables[i].table->id) == NULL &&
            is_concerned(book->config, look->tables[i].table))
            note_looked(book, look, &look->tables[i]);
    }
}

/* The models come up to date first, since a copy has the names that they have now. */
static void take_look(Rulebook *book, const Look *look, bool rules_are_new)
{
    for (size_t i = 0; i < look->count; i++) {
        if (state_find_lineage(book->state, look->tables[i].table->id) != NULL)
            note_looked(book, look, &look->tables[i]);
    }
    if (!rules_are_new)
        note_concerned(book, look);
    for (size_t i = 0; i < look->count; i++) {
        const Table *table = look->tables[i].table;

        if (models_have_one_for(book, table)) {
            note_looked(book, look, &look->tables[i]);
            models_pass_rules(book, table, state_find_lineage(book->state, table->id));
        }
    }
    if (rules_are_new)
        note_concerned(book, look);
    for (size_t i = 0; i < look->count; i++)
        remember_look(book, look, &look->tables[i]);
}

static int compare_drops(const void *a, const void *b)
{
    Lsn first = (*(const Lineage *const *)a)->gone_at;
    Lsn second = (*(const Lineage *const *)b)->gone_at;

    return (first < second) - (first > second);
}

/* Once the stream has passed its drop, a table matters only as a model. */
static void forget_dropped(Rulebook *book)
{
    State *state = book->state;
    const Lineage **models = xcalloc(state->lineages.count, sizeof(Lineage *));
    const Lineage *lineage;
    size_t count = 0;

    for (uint32_t id = 0; (lineage = state_next_lineage(state, id)) != NULL;) {
        id = lineage->id;
        if (lineage->gone_at == 0 || lineage->gone_at > state->position.lsn)
            continue;
        if (lineage->is_leaf)
            state_remove_lineage(state, id);
        else
            models[count++] = lineage;
    }
    qsort(models, count, sizeof(Lineage *), compare_drops);
    while (count > MAX_DROPPED_MODELS)
        state_remove_lineage(state, models[--count]->id);
    free(models);
}

static bool note_drop(Rulebook *book, uint32_t id, Lsn at)
{
    Lineage *lineage = state_find_lineage(book->state, id);

    if (lineage == NULL || lineage->gone_at != 0)
        return false;
    lineage->gone_at = at;
    follow_save(book, lineage);
    return true;
}

void rulebook_note_drop(Rulebook *book, uint32_t id, Lsn at)
{
    if (book->is_in_use && note_drop(book, id, at))
        forget_dropped(book);
}

/*
 * A new rule is meant for the columns that have its names now, so the earlier names of the others
 * go. A lineage that no rule concerns any more goes too.
 */
static void follow_new_rules(Rulebook *book, Lineage *lineage)
{
    bool is_ruled =
        lineage_judge_name(book->config, lineage, lineage_names(lineage), "", false).treatment !=
        TREAT_PUBLISH;

    for (size_t i = 0; i < lineage->n_columns; i++) {
        if (!lineage->columns[i]->is_ruled)
            column_forget_names(lineage->columns[i]);
    }
    follow_save(book, lineage);
    for (size_t i = 0; i < lineage->n_columns; i++)
        is_ruled |= lineage->columns[i]->is_ruled;
    if (!is_ruled)
        state_remove_lineage(book->state, lineage->id);
}

static void read_old_tables(Rulebook *book, const Lineage *list)
{
    uint32_t id = 0;

    id_map_clear(&book->old_tables, free);
    for (size_t i = 0; list != NULL && i < list->n_old_tables; i++)
        id_map_add_id(&book->old_tables, id += list->old_tables[i]);
}

/* A table that has taken over a rule stays new, so that it also takes the rule's next spelling. */
static void store_old_tables(Rulebook *book, const Look *look)
{
    Lineage *list = state_change_lineage(book->state, OLD_TABLES);
    uint32_t previous = 0;

    list->rules = rules_hash(book->config);
    list->n_old_tables = 0;
    list->old_tables = xrealloc(list->old_tables, look->count, sizeof(uint32_t));
    for (size_t i = 0; i < look->count; i++) {
        uint32_t id = look->tables[i].table->id;
        const Lineage *lineage = state_find_lineage(book->state, id);

        if (lineage != NULL && lineage->n_names > 1)
            continue;
        list->old_tables[list->n_old_tables++] = id - previous;
        previous = id;
    }
    read_old_tables(book, list);
}

void rulebook_change_database(State *state)
{
    Lineage *list = state_find_lineage(state, OLD_TABLES);
    uint32_t spare_id = OLD_TABLES + 1;
    Lineage *lineage;

    if (list != NULL)
        state_change_lineage(state, OLD_TABLES)->n_old_tables = 0;
    while ((lineage = state_next_lineage(state, FIRST_TABLE_OID - 1)) != NULL) {
        uint32_t id = lineage->id;

        while (state_find_lineage(state, spare_id) != NULL)
            spare_id++;
        if (!lineage->is_leaf && spare_id < FIRST_TABLE_OID) {
            Lineage *model = state_change_lineage(state, spare_id);
            Lineage empty = *model;

            *model = *lineage;
            *lineage = empty;
            lineage->id = id;
            model->id = spare_id;
            model->gone_at = 1;
        }
        state_remove_lineage(state, id);
    }
}

void follow_first_look(Rulebook *book, const Look *look)
{
    const Lineage *list = state_find_lineage(book->state, OLD_TABLES);
    bool rules_are_new = list == NULL || list->rules != rules_hash(book->config);
    Lineage *lineage;

    read_old_tables(book, list);
    for (uint32_t id = 0; (lineage = state_next_lineage(book->state, id)) != NULL;) {
        id = lineage->id;
        if (look_find(look, id) == NULL)
            (void)note_drop(book, id, look->ended_at);
        if (rules_are_new)
            follow_new_rules(book, lineage);
        else if (review(book, lineage))
            (void)state_change_lineage(book->state, id);
    }
    take_look(book, look, rules_are_new);
    if (rules_are_new)
        store_old_tables(book, look);
    forget_dropped(book);
    book->models_looked_at = look->began_at;
}

/* Looks at one table, and at all models if asked. With `follows`, the table gets a lineage. */
static bool look_again(Rulebook *book, uint32_t id, uint64_t xid, bool with_models, bool follows,
                       Error *error)
{
    Buffer ids = {0};
    const Lineage *model = NULL;
    Look look;
    bool ok;

    buffer_printf(&ids, "%u", id);
    while (with_models &&
           (model = state_next_lineage(book->state, model ? model->id : 0)) != NULL) {
        if (!model->is_leaf && model->gone_at == 0)
            buffer_printf(&ids, ",%u", model->id);
    }
    ok = (xid == 0 || open_transactions_await_visible(
                          book->connection, xid, book->config->source.allow_synchronous, error)) &&
         look_take(book->connection, book->publication, buffer_text(&ids), &look, error);
    for (char *rest = (char *)ids.data; ok && *rest != '\0'; rest += *rest == ',') {
        uint32_t asked = (uint32_t)strtoul(rest, &rest, 10);

        if (look_find(&look, asked) == NULL && (asked != id || xid != 0))
            (void)note_drop(book, asked, look.ended_at);
    }
    buffer_free(&ids);
    if (!ok)
        return false;
    if (follows && look_find(&look, id) != NULL)
        note_looked(book, &look, look_find(&look, id));
    take_look(book, &look, false);
    follow_known(book, id)->looked_at = look.began_at;
    if (with_models)
        book->models_looked_at = look.began_at;
    look_free(&look);
    return true;
}

/* Whether the last look saw the table with these names, and so compared it with the models. */
static bool was_seen(const KnownTable *known, const Table *table)
{
    uint64_t names = hash_names(table);

    return names == known->all_names || names == known->sent_names;
}

/*
 * A name goes to the one column that it can belong to. A name that a rule may concern goes to all
 * of them, so that the rule follows whichever it was.
 */
static bool learn_name(Rulebook *book, const Identification *found, Lineage *lineage, size_t place)
{
    const char *name = found->roster->columns[place].name;
    bool matters =
        name_map_find(&book->models, name) != NULL ||
        lineage_judge_name(book->config, lineage, lineage_names(lineage), name, true).treatment !=
            TREAT_PUBLISH;
    size_t candidates = 0;
    bool changed = false;

    for (size_t i = 0; i < lineage->n_columns; i++) {
        if (may_be_at(found, i, place) && column_has_name(lineage->columns[i], name))
            return false;
        candidates += may_be_at(found, i, place);
    }
    for (size_t i = 0; (candidates == 1 || matters) && i < lineage->n_columns; i++) {
        if (may_be_at(found, i, place))
            changed |= column_add_name(lineage->columns[i], name);
    }
    return changed;
}

/* No look will ever show the columns that a dropped table gained at its end. */
static bool learn_last_columns(Lineage *lineage, const Roster *roster, Lsn at)
{
    size_t known = 0;
    bool changed = false;

    for (size_t i = 0; i < lineage->n_columns; i++)
        known += lineage->columns[i]->gone_at == 0 || at <= lineage->columns[i]->gone_at;
    for (size_t place = known; lineage->gone_at != 0 && place < roster->count; place++) {
        uint32_t last =
            lineage->n_columns > 0 ? lineage->columns[lineage->n_columns - 1]->number : 0;

        changed =
            column_add_name(lineage_add_column(lineage, last + 1, at), roster->columns[place].name);
    }
    return changed;
}

static bool learn_names(Rulebook *book, Lineage *lineage, const Roster *roster, Lsn at)
{
    bool changed = learn_last_columns(lineage, roster, at);
    Identification found = identify(book->config, lineage, roster, at);

    for (size_t place = 0; !found.is_exact && place < roster->count; place++)
        changed |= learn_name(book, &found, lineage, place);
    identification_free(&found);
    return changed;
}

/* Without numbers, a lineage is of use only if it is as new as the description. */
static bool needs_look(Rulebook *book, const Table *table, const Lineage *lineage, Lsn at)
{
    const KnownTable *known = follow_known(book, table->id);

    if (table->roster.kind == ROSTER_NUMBERED)
        return known->looked_at == 0 &&
               key_choice_of(&book->config->sink, table->schema, table->name) != NULL;
    return lineage == NULL ||
           (lineage->gone_at == 0 && (at > known->looked_at || !was_seen(known, table)));
}

bool follow_description(Rulebook *book, const Table *table, Lsn at, uint64_t xid, Error *error)
{
    bool is_numbered = table->roster.kind == ROSTER_NUMBERED;
    uint64_t awaited = is_numbered ? 0 : xid;
    Lineage *lineage;
    bool changed = false;

    if (book->known.count > MAX_KNOWN_TABLES)
        follow_forget_known(book);
    if (rules_hide_columns(book->config) && !was_seen(follow_known(book, table->id), table) &&
        !look_again(book, table->id, awaited, at > book->models_looked_at, false, error))
        return false;
    lineage = state_find_lineage(book->state, table->id);
    if (lineage == NULL && !is_concerned(book->config, table) && !models_have_one_for(book, table))
        return true;
    if (needs_look(book, table, lineage, at) &&
        !look_again(book, table->id, awaited, false, true, error))
        return false;
    lineage = state_find_lineage(book->state, table->id);
    if (lineage == NULL) {
        lineage = state_change_lineage(book->state, table->id);
        lineage->gone_at = is_numbered ? 0 : follow_known(book, table->id)->looked_at;
        changed = note_columns(lineage, table, at);
    }
    changed |= note_names(lineage, table);
    if (is_numbered)
        changed |= note_columns(lineage, table, at);
    else if (table->roster.kind == ROSTER_ORDERED)
        changed |= learn_names(book, lineage, &table->roster, at);
    if (changed)
        follow_save(book, lineage);
    models_pass_rules(book, table, lineage);
    return true;
}
