#include "privacy/audit.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "config/shaping.h"
#include "privacy/chosen_key.h"
#include "privacy/follow.h"
#include "privacy/models.h"

enum { SHORT_KEY = 16 };

typedef struct Auditor {
    const Audit *audit;
    const Config *config;
    Rulebook book; /* It works on a copy of the lineages. */
    Look look;
    NameMap said;
    const Table *without_list; /* the first table that hides columns, and has no allow-list */
} Auditor;

static void pass_on(Auditor *auditor, const char *id, Weight weight, const Error *words)
{
    if (name_map_find(&auditor->said, words->message) != NULL)
        return;
    (void)name_map_obtain(&auditor->said, words->message, sizeof(char *));
    auditor->audit->take(auditor->audit->context, &(Objection){id, weight, words});
}

PRINTF_LIKE(4, 5)
static void object(Auditor *auditor, const char *id, Weight weight, const char *format, ...)
{
    Error words = {.kind = ERROR_USAGE};
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(words.message, sizeof(words.message), format, arguments);
    va_end(arguments);
    pass_on(auditor, id, weight, &words);
}

static bool matches_a_column(const Look *look, Pattern pattern)
{
    for (const Looked *looked = look->tables; looked < look->tables + look->count; looked++) {
        const Table *table = looked->table;

        if (!pattern_matches_any_case(pattern, (const char *[]){table->schema, table->name, NULL},
                                      3))
            continue;
        for (size_t i = 0; i < table->column_count; i++) {
            const char *names[] = {table->schema, table->name, table->columns[i].name};

            if (pattern_matches_any_case(pattern, names, 3))
                return true;
        }
    }
    return false;
}

static void check_column_patterns(Auditor *auditor, const char *setting, const char *patterns,
                                  const char *outcome)
{
    Pattern pattern;

    while (pattern_list_next(&patterns, &pattern)) {
        if (!matches_a_column(&auditor->look, pattern))
            object(auditor, "rule-unmatched", WEIGHT_WARNING,
                   "the pattern %.*s in %s matches no column%s; check its spelling, and name a "
                   "partition by its root",
                   (int)pattern.length, pattern.text, setting, outcome);
    }
}

static bool matches_a_selected_table(const Catalog *catalog, Pattern pattern)
{
    for (size_t i = 0; i < catalog->count; i++) {
        const CatalogTable *table = &catalog->tables[i];

        if (table->selected &&
            pattern_matches(pattern, (const char *[]){table->schema, table->name}, 2))
            return true;
    }
    return false;
}

static void check_table_patterns(Auditor *auditor, const char *setting, const char *patterns)
{
    Pattern pattern;

    while (pattern_list_next(&patterns, &pattern)) {
        if (!matches_a_selected_table(auditor->audit->catalog, pattern))
            object(auditor, "rule-unmatched", WEIGHT_WARNING,
                   "the pattern %.*s in %s matches no table that is captured; check its spelling "
                   "and source.tables, quote a name that has capitals, and name a partition by its "
                   "root",
                   (int)pattern.length, pattern.text, setting);
    }
}

static void check_settings(Auditor *auditor)
{
    const Config *config = auditor->config;
    const Selection *selection = &config->source.selection;
    const Catalog *catalog = auditor->audit->catalog;
    const char *keeps_nothing = ", so it keeps nothing back";

    for (size_t i = 0; i < config->warnings.count; i++)
        object(auditor, "setting-idle", WEIGHT_WARNING, "%s %s", config->warnings.items[i].key,
               config->warnings.items[i].value);
    if (auditor->book.state->seal.is_in_use && strlen(config->mask.key) < SHORT_KEY)
        object(auditor, "mask-key-short", WEIGHT_WARNING,
               "the key of mask.key_file has under %d bytes, so it can be guessed and the hashes "
               "undone; make one with `openssl rand -hex 32`",
               SHORT_KEY);
    if (!rules_hide_columns(config) && !pattern_list_is_empty(selection->public_columns))
        object(auditor, "setting-idle", WEIGHT_WARNING,
               "source.public_columns has no effect, since no setting hides a column; remove it");
    else
        check_column_patterns(auditor, "source.public_columns", selection->public_columns, "");
    check_column_patterns(auditor, "source.exclude_columns", selection->exclude_columns,
                          keeps_nothing);
    check_column_patterns(auditor, "source.include_columns", selection->include_columns, "");
    check_column_patterns(auditor, "mask.hash", config->mask.hash, keeps_nothing);
    check_column_patterns(auditor, "mask.redact", config->mask.redact, keeps_nothing);
    check_column_patterns(auditor, "mask.null", config->mask.null, keeps_nothing);
    check_table_patterns(auditor, "outbox.tables", config->sink.outbox.tables);
    for (size_t i = 0; i < config->sink.keys.count; i++)
        check_table_patterns(auditor, "[keys]", config->sink.keys.items[i].key);
    for (const CatalogTable *table = catalog->tables; table < catalog->tables + catalog->count;
         table++) {
        if (selection_excludes_by_case(selection, table->schema, table->name))
            object(
                auditor, "rule-case", WEIGHT_WARNING,
                "a pattern of source.exclude_tables misses \"%s\".\"%s\" only by letter case, so "
                "the table is left out; write its name in double quotes there, or in "
                "source.tables to publish it",
                table->schema, table->name);
    }
}

static void refuse_excluded_key(Auditor *auditor, const Table *table, const char *column)
{
    const char *patterns = auditor->config->source.selection.exclude_columns;
    Pattern pattern;

    while (pattern_list_next(&patterns, &pattern)) {
        if (pattern_matches_any_case(pattern, (const char *[]){table->schema, table->name, column},
                                     3))
            object(auditor, "key-excluded", WEIGHT_REFUSAL,
                   "the pattern %.*s in source.exclude_columns matches \"%s\", a key column of "
                   "\"%s\".\"%s\"; narrow the pattern, or exclude the table",
                   (int)pattern.length, pattern.text, column, table->schema, table->name);
    }
}

/* A rule that was taken over is not the user's mistake, so it never prevents a start. */
static void check_column(Auditor *auditor, const Looked *looked, uint32_t place, Ruling ruling)
{
    const Table *table = looked->table;
    const Column *column = &table->columns[place];
    bool is_key = table_is_key_column(table, place);

    if (ruling.treatment == TREAT_PUBLISH)
        return;
    if (auditor->without_list == NULL &&
        !rules_list_columns(auditor->config, table->schema, table->name))
        auditor->without_list = table;
    if (rules_judge(auditor->config, table_names(table), column->name, is_key, true).treatment !=
        ruling.treatment)
        return;
    if (is_key && ruling.treatment == TREAT_OMIT)
        refuse_excluded_key(auditor, table, column->name);
    else if (is_key && ruling.treatment != TREAT_HASH)
        object(auditor, "key-masked", WEIGHT_REFUSAL,
               "%s matches \"%s\", a key column of \"%s\".\"%s\", which would give all rows one "
               "key; use mask.hash, or exclude the table",
               ruling.setting, column->name, table->schema, table->name);
    else if (ruling.treatment <= TREAT_REDACT && !looked->columns[place].is_text)
        object(auditor, "mask-unsuitable", WEIGHT_REFUSAL,
               "%s matches column \"%s\" of \"%s\".\"%s\", which has the type %s, and that mask "
               "suits only text; %s",
               ruling.setting, column->name, table->schema, table->name, column->type,
               is_key ? "narrow the pattern, or exclude the table"
                      : "use mask.null or source.exclude_columns for it");
}

/* The table's own key has been judged already, so only the choice can be at fault. */
static void check_chosen_key(Auditor *auditor, const Table *table, const Ruling *rulings)
{
    const Audit *audit = auditor->audit;
    Treatment *treatments = xcalloc(table->column_count, sizeof(Treatment));
    Demands demands = {.treatments = treatments,
                       .key_is_unique = follow_known(&auditor->book, table->id)->key_is_unique};
    uint32_t *key;
    Error words;
    bool ok = chosen_key_find(&auditor->book, table, &key, &demands.key_count, &words);

    demands.key = key;
    for (uint32_t i = 0; i < table->column_count; i++)
        treatments[i] = table_is_key_column(table, i) ? TREAT_PUBLISH : rulings[i].treatment;
    if (!ok || !shape_check(&auditor->config->source.selection, table, &demands, &words)) {
        pass_on(auditor, "key-unusable", WEIGHT_REFUSAL, &words);
    } else if (audit->take_repeating_key != NULL) {
        TableShape shape = shape_make(table, &demands);

        if (shape_table(&shape, table)->key_may_repeat)
            audit->take_repeating_key(audit->context, table);
        shape_clear(&shape);
    }
    free(key);
    free(treatments);
}

/* Returns NULL, after an objection unless the setting is empty, if no such column is published. */
static const LookedColumn *find_outbox_column(Auditor *auditor, const Looked *looked,
                                              const Ruling *rulings, const char *setting,
                                              const char *name)
{
    const Table *table = looked->table;
    uint32_t place = table_find_column(table, name);

    if (place < table->column_count && rulings[place].treatment != TREAT_OMIT)
        return &looked->columns[place];
    object(auditor, "outbox-unusable", WEIGHT_REFUSAL,
           "the outbox \"%s\".\"%s\" %s column \"%s\", which outbox.%s names; give the column's "
           "name there, in its exact letter case",
           table->schema, table->name, place < table->column_count ? "does not publish" : "has no",
           name, setting);
    return NULL;
}

static void check_outbox(Auditor *auditor, const Looked *looked, const Ruling *rulings)
{
    const OutboxConfig *outbox = &auditor->config->sink.outbox;
    const Table *table = looked->table;
    const LookedColumn *column;

    for (size_t i = 0; i < auditor->config->sink.keys.count; i++) {
        if (pattern_list_matches(auditor->config->sink.keys.items[i].key,
                                 (const char *[]){table->schema, table->name}, 2))
            object(auditor, "setting-idle", WEIGHT_WARNING,
                   "[keys] has no effect on the outbox \"%s\".\"%s\"; name its key in "
                   "outbox.key_column",
                   table->schema, table->name);
    }
    (void)find_outbox_column(auditor, looked, rulings, "route_column", outbox->route_column);
    (void)find_outbox_column(auditor, looked, rulings, "payload_column", outbox->payload_column);
    (void)find_outbox_column(auditor, looked, rulings, "id_column", outbox->id_column);
    if (*outbox->key_column != '\0')
        (void)find_outbox_column(auditor, looked, rulings, "key_column", outbox->key_column);
    if (*outbox->time_column != '\0' &&
        (column = find_outbox_column(auditor, looked, rulings, "time_column",
                                     outbox->time_column)) != NULL &&
        !column->is_timestamp)
        object(auditor, "outbox-unusable", WEIGHT_REFUSAL,
               "column \"%s\" of the outbox \"%s\".\"%s\" is no timestamp; name another in "
               "outbox.time_column",
               outbox->time_column, table->schema, table->name);
    for (size_t i = 0; i < outbox->placed_count; i++) {
        const OutboxField *field = &outbox->placed[i];

        column = find_outbox_column(auditor, looked, rulings, "fields", field->column);
        if (column != NULL && field->placement == PLACE_PARTITION && !column->is_integer)
            object(auditor, "outbox-unusable", WEIGHT_REFUSAL,
                   "column \"%s\" of the outbox \"%s\".\"%s\" is no integer, and so cannot be a "
                   "partition; name another in outbox.fields",
                   field->column, table->schema, table->name);
    }
}

static void check_table(Auditor *auditor, const Looked *looked)
{
    const SinkConfig *sink = &auditor->config->sink;
    const Table *table = looked->table;
    const Lineage *model = models_find(&auditor->book, table);
    bool is_doubtful;
    Ruling *rulings = rulebook_judge(&auditor->book, table, auditor->look.ended_at, &is_doubtful);

    for (uint32_t i = 0; i < table->column_count; i++) {
        check_column(auditor, looked, i, rulings[i]);
        if (rulings[i].treatment > rules_judge(auditor->config, table_names(table),
                                               table->columns[i].name,
                                               table_is_key_column(table, i), false)
                                       .treatment)
            object(
                auditor, "rule-followed", WEIGHT_ADVICE,
                "%s hides column \"%s\" of \"%s\".\"%s\", though no pattern has its exact names; "
                "give it a rule of its own, or list it in source.public_columns to publish it",
                rulings[i].setting, table->columns[i].name, table->schema, table->name);
    }
    if (key_choice_of(sink, table->schema, table->name) != NULL)
        check_chosen_key(auditor, table, rulings);
    if (is_outbox_table(sink, table->schema, table->name))
        check_outbox(auditor, looked, rulings);
    if (model != NULL &&
        !pattern_list_matches(auditor->config->source.selection.public_columns,
                              (const char *[]){table->schema, table->name, NULL}, 3))
        object(auditor, "rule-lookalike", WEIGHT_WARNING,
               "table \"%s\".\"%s\" has the columns of \"%s\".\"%s\", which has rules, but is "
               "older than that rule and does not take it over; give it a rule of its own, exclude "
               "it, or list its columns in source.public_columns",
               table->schema, table->name, lineage_names(model).schema, lineage_names(model).name);
    free(rulings);
}

bool audit_rules(const Audit *audit, Error *error)
{
    State state = {.seal = audit->state->seal, .position = audit->state->position};
    Auditor auditor = {.audit = audit,
                       .config = audit->config,
                       .book = {.config = audit->config,
                                .state = &state,
                                .connection = audit->connection,
                                .is_quiet = true}};
    bool ok;

    state_copy_lineages(&state, audit->state);
    ok = rulebook_begin(&auditor.book, audit->publication, &auditor.look, error);
    if (ok)
        check_settings(&auditor);
    for (size_t i = 0; i < auditor.look.count; i++) {
        const CatalogTable *found = catalog_find(audit->catalog, auditor.look.tables[i].table->id);

        if (found != NULL && found->selected)
            check_table(&auditor, &auditor.look.tables[i]);
    }
    if (auditor.without_list != NULL)
        object(&auditor, "columns-unlisted", WEIGHT_ADVICE,
               "table \"%s\".\"%s\" hides some columns, but any column that is added to it will be "
               "published; list those that may be in source.include_columns",
               auditor.without_list->schema, auditor.without_list->name);
    name_map_clear(&auditor.said);
    look_free(&auditor.look);
    rulebook_close(&auditor.book);
    state_free(&state);
    return ok;
}
