#include "privacy/rulebook.h"

#include <stdlib.h>

#include "config/shaping.h"
#include "observe/log.h"
#include "pattern.h"
#include "privacy/chosen_key.h"
#include "privacy/follow.h"
#include "privacy/identify.h"
#include "privacy/models.h"

enum { MAX_WARNINGS_KEPT = 10000 };

static bool is_in_use(const Config *config)
{
    return rules_hide_columns(config) || config->sink.keys.count > 0 ||
           !pattern_list_is_empty(config->sink.outbox.tables);
}

bool rulebook_begin(Rulebook *book, const char *publication, Look *look, Error *error)
{
    Look own = {0};

    rulebook_close(book);
    book->is_in_use = is_in_use(book->config);
    book->publication = publication;
    if (book->is_in_use) {
        if (!look_take(book->connection, publication, NULL, &own, error))
            return false;
        follow_first_look(book, &own);
    }
    /* This gives the warnings now, and not only with each table's next row. */
    for (size_t i = 0; !book->is_quiet && i < own.count; i++) {
        bool is_doubtful;

        free(rulebook_judge(book, own.tables[i].table, own.ended_at, &is_doubtful));
    }
    if (look != NULL)
        *look = own;
    else
        look_free(&own);
    return true;
}

void rulebook_close(Rulebook *book)
{
    follow_forget_known(book);
    models_forget(book);
    id_map_clear(&book->old_tables, free);
}

static void warn_once(char *words)
{
    static NameMap said;

    if (said.count >= MAX_WARNINGS_KEPT)
        name_map_clear(&said);
    if (name_map_find(&said, words) == NULL)
        log_warning("%s", words);
    (void)name_map_obtain(&said, words, sizeof(char *));
    free(words);
}

static void warn_of_reach(const Rulebook *book, const Table *table, const char *column, bool is_key,
                          Ruling ruling)
{
    static const char *const effects[] = {"", "hashed", "redacted", "published as NULL",
                                          "left out"};
    const Config *config = book->config;

    if (book->is_quiet ||
        ruling.treatment ==
            rules_judge(config, table_names(table), column, is_key, false).treatment ||
        !selection_has_table(&config->source.selection, table->schema, table->name))
        return;
    if (ruling.treatment == rules_judge(config, table_names(table), column, is_key, true).treatment)
        warn_once(xprintf("a pattern of %s misses column \"%s\" of \"%s\".\"%s\" only by letter "
                          "case, so the column is %s; write the names as the table has them, in "
                          "double quotes",
                          ruling.setting, column, table->schema, table->name,
                          effects[ruling.treatment]));
    else
        warn_once(
            xprintf("column \"%s\" of \"%s\".\"%s\" is %s, since it takes over the rule that "
                    "%s has for \"%s\".\"%s\".\"%s\"; give it a rule of its own, or list it in "
                    "source.public_columns to publish it",
                    column, table->schema, table->name, effects[ruling.treatment], ruling.setting,
                    ruling.schema, ruling.table, ruling.column));
}

static size_t find_in_roster(const Roster *roster, const char *name)
{
    size_t place = 0;

    while (place < roster->count && strcmp(roster->columns[place].name, name) != 0)
        place++;
    return place;
}

/* `sure` has the rules that are known to be the column's, and the result those that may be. */
static Ruling judge_candidates(const Config *config, const Identification *found,
                               const Table *table, const char *name, bool is_key, Ruling *sure)
{
    size_t place = find_in_roster(found->roster, name);
    Ruling possible = *sure;
    size_t candidates = 0;
    bool is_named = false;

    for (size_t i = 0; place < found->roster->count && i < found->lineage->n_columns; i++) {
        ColumnLineage column = *found->lineage->columns[i];
        bool is_candidate = may_be_at(found, i, place);
        bool has_name = column_has_name(&column, name);
        Ruling ruling;

        /* A place that no candidate explains may still be a column that has had this name. */
        if (!is_candidate &&
            (found->is_exact || !has_name || found->places[i].is_named || column.gone_at != 0))
            continue;
        column.is_key = is_key;
        ruling = lineage_judge_column(config, found->lineage, table_names(table), &column);
        possible = stricter_ruling(possible, ruling);
        if (has_name)
            *sure = stricter_ruling(*sure, ruling);
        candidates += is_candidate;
        is_named |= is_candidate && has_name;
    }
    /* A key is trusted by its name, since a table can do nothing without it. */
    if (is_key && is_named)
        return *sure;
    if (is_key || (candidates == 1 && found->roster->kind != ROSTER_NAMES))
        *sure = possible;
    return possible;
}

Ruling *rulebook_judge(Rulebook *book, const Table *table, Lsn at, bool *is_doubtful)
{
    const Config *config = book->config;
    const Lineage *lineage = state_find_lineage(book->state, table->id);
    Identification found = {0};
    Ruling *rulings = xcalloc(table->column_count, sizeof(Ruling));

    *is_doubtful = false;
    if (lineage != NULL)
        found = identify(config, lineage, &table->roster, at);
    for (uint32_t i = 0; i < table->column_count; i++) {
        const char *name = table->columns[i].name;
        bool is_key = table_is_key_column(table, i);
        Ruling sure = lineage_judge_name(config, lineage, table_names(table), name, is_key);
        Ruling possible =
            lineage != NULL ? judge_candidates(config, &found, table, name, is_key, &sure) : sure;

        if (pattern_list_matches(config->source.selection.public_columns,
                                 (const char *[]){table->schema, table->name, name}, 3))
            sure = possible = rules_judge(config, table_names(table), name, is_key, false);
        warn_of_reach(book, table, name, is_key, sure);
        rulings[i] = sure;
        if (possible.treatment > sure.treatment) {
            rulings[i].treatment = TREAT_OMIT;
            *is_doubtful = true;
        }
    }
    identification_free(&found);
    return rulings;
}

/*
 * A default may have been looked up by the column's name in today's catalog, where a hidden column
 * can have that name. A leaf's columns have their root's numbers, so only names tell there.
 */
static bool may_have_hidden_default(const Rulebook *book, const Table *table, const Column *column)
{
    const Lineage *lineage = state_find_lineage(book->state, table->id);
    uint32_t number = column->details != NULL ? column->details->number : column->number;

    for (size_t i = 0; lineage != NULL && i < lineage->n_columns; i++) {
        const ColumnLineage *other = lineage->columns[i];
        bool is_source =
            table_is_leaf(table) ? column_has_name(other, column->name) : other->number == number;

        if (is_source &&
            lineage_judge_column(book->config, lineage, table_names(table), other).treatment !=
                TREAT_PUBLISH)
            return !pattern_list_matches(book->config->source.selection.public_columns,
                                         (const char *[]){table->schema, table->name, column->name},
                                         3);
    }
    return false;
}

/* With `checks` off this never refuses, and the shape suits only an outline. */
static bool make_shape(Rulebook *book, const Table *table, Lsn at, bool checks, TableShape *shape,
                       Error *error)
{
    const Config *config = book->config;
    bool is_doubtful;
    Ruling *rulings = rulebook_judge(book, table, at, &is_doubtful);
    Treatment *treatments = xcalloc(table->column_count, sizeof(Treatment));
    bool *hidden_defaults = xcalloc(table->column_count, sizeof(bool));
    Demands demands = {.treatments = treatments,
                       .hidden_defaults = hidden_defaults,
                       .key_is_unique = follow_known(book, table->id)->key_is_unique,
                       .is_outbox = is_outbox_table(&config->sink, table->schema, table->name)};
    uint32_t *key;
    bool ok = chosen_key_find(book, table, &key, &demands.key_count, error) || !checks;

    demands.key = key;
    for (size_t i = 0; i < table->column_count; i++) {
        treatments[i] = rulings[i].treatment;
        hidden_defaults[i] = checks && may_have_hidden_default(book, table, &table->columns[i]);
    }
    ok = ok && (!checks || shape_check(&config->source.selection, table, &demands, error));
    if (ok) {
        *shape = shape_make(table, &demands);
        shape->is_doubtful = is_doubtful;
    }
    free(key);
    free(hidden_defaults);
    free(treatments);
    free(rulings);
    return ok;
}

/* A doubt ends where the stream passes the look that found a column dropped. */
static Lsn find_end_of_doubt(const Lineage *lineage, Lsn at)
{
    Lsn end = UINT64_MAX;

    for (size_t i = 0; i < lineage->n_columns; i++) {
        if (lineage->columns[i]->gone_at >= at && lineage->columns[i]->gone_at < end)
            end = lineage->columns[i]->gone_at;
    }
    return end;
}

const TableShape *rulebook_shape(Rulebook *book, const Event *event, Error *error)
{
    static const TableShape unchanged;
    const Table *table = event->table;
    Lsn at = event->id.commit_lsn;
    uint64_t description;
    KnownTable *known;
    KeptShape *kept;
    bool is_row;

    if (!book->is_in_use || table == NULL)
        return &unchanged;
    /* A truncate has no key to refuse, and may be of a root, whose identity counts for nothing. */
    is_row = op_is_row(event->op) || event->op == OP_SNAPSHOT_START;
    description = ((table->hash * 31 + table->details_hash) * 31 + table->roster.hash) * 4 + 1;
    description += is_row ? 2 : 0;
    known = book->latest != NULL && book->latest->id == table->id ? book->latest
                                                                  : follow_known(book, table->id);
    kept = event->xid != 0 ? &known->streamed : &known->copied;
    if (kept->description == description && at <= kept->holds_until)
        return &kept->shape;
    /* The daemon's own truncates have names alone. */
    if (table->roster.count > 0 && !follow_description(book, table, at, event->xid, error))
        return NULL;
    known = follow_known(book, table->id);
    kept = event->xid != 0 ? &known->streamed : &known->copied;
    shape_clear(&kept->shape);
    kept->description = 0;
    if (!make_shape(book, table, at, is_row, &kept->shape, error))
        return NULL;
    kept->description = description;
    kept->holds_until = kept->shape.is_doubtful
                            ? find_end_of_doubt(state_find_lineage(book->state, table->id), at)
                            : UINT64_MAX;
    return &kept->shape;
}

bool rulebook_shape_outline(Rulebook *book, uint32_t id, Outline *outline, const Roster *roster,
                            Lsn at, bool *kept, Error *error)
{
    Table *table = book->is_in_use ? outline_to_table(outline, id) : NULL;
    TableShape shape = {0};
    bool ok = true;

    if (table != NULL) {
        table->roster.kind = ROSTER_NUMBERED;
        for (size_t i = 0; roster != NULL && i < roster->count; i++)
            roster_add(&table->roster, roster->columns[i].number, roster->columns[i].name);
        for (size_t i = 0; i < outline->n_roster; i++)
            roster_add(&table->roster, outline->roster[i]->number, outline->roster[i]->name);
        ok = (table->roster.count == 0 || follow_description(book, table, at, 0, error)) &&
             make_shape(book, table, at, false, &shape, error);
    }
    for (size_t i = 0; kept != NULL && i < outline->n_columns; i++)
        kept[i] = shape.table == NULL || shape.columns[i].treatment != TREAT_OMIT;
    if (ok)
        shape_outline(&shape, &book->config->sink, book->state->seal.mask_key, outline);
    shape_clear(&shape);
    table_free(table);
    return ok;
}
