#include "privacy/lineage.h"

#include <stdlib.h>

#include "event/message.h"
#include "pattern.h"

enum { NAMES_KEPT = 16 };

typedef Walferry__V1__TableName TableName;

/* The patterns of each setting that hides columns. Their order is a part of the stored hash. */
typedef struct Rules {
    const char *lists[5];
} Rules;

static Rules rules_of(const Config *config)
{
    const Selection *selection = &config->source.selection;

    return (Rules){{selection->exclude_columns, selection->include_columns, config->mask.hash,
                    config->mask.redact, config->mask.null}};
}

bool rules_hide_columns(const Config *config)
{
    Rules rules = rules_of(config);

    for (size_t i = 0; i < LENGTH_OF(rules.lists); i++) {
        if (!pattern_list_is_empty(rules.lists[i]))
            return true;
    }
    return false;
}

uint64_t rules_hash(const Config *config)
{
    Rules rules = rules_of(config);
    uint64_t hash = HASH_START;

    for (size_t i = 0; i < LENGTH_OF(rules.lists); i++)
        hash = hash_text(hash, rules.lists[i]);
    return hash | 1;
}

bool rules_list_columns(const Config *config, const char *schema, const char *table)
{
    return pattern_list_matches_any_case(config->source.selection.include_columns,
                                         (const char *[]){schema, table, NULL}, 3);
}

Ruling rules_judge(const Config *config, TableNames names, const char *column, bool is_key,
                   bool any_case)
{
    const char *lists[] = {[TREAT_HASH] = config->mask.hash,
                           [TREAT_REDACT] = config->mask.redact,
                           [TREAT_NULL] = config->mask.null,
                           [TREAT_OMIT] = config->source.selection.exclude_columns};
    const char *parts[] = {names.schema, names.name, column};
    Ruling ruling = {TREAT_OMIT, "source.include_columns", names.schema, names.name, column};

    if (!is_key && !pattern_list_allows_column(config->source.selection.include_columns,
                                               names.schema, names.name, column))
        return ruling;
    while (ruling.treatment > TREAT_PUBLISH &&
           !(any_case ? pattern_list_matches_any_case
                      : pattern_list_matches)(lists[ruling.treatment], parts, 3))
        ruling.treatment--;
    ruling.setting = treatment_setting(ruling.treatment);
    return ruling;
}

static TableNames names_of(const TableName *name)
{
    return (TableNames){name->schema, name->name, "", ""};
}

/* A table that has an allow-list of its own follows no other, so its columns pass as keys do. */
Ruling lineage_judge_name(const Config *config, const Lineage *lineage, TableNames names,
                          const char *column, bool is_key)
{
    Ruling ruling = rules_judge(config, names, column, is_key, true);
    bool passes_lists = is_key || rules_list_columns(config, names.schema, names.name);

    for (size_t i = 0; lineage != NULL && i < lineage->n_names; i++) {
        if (!names_have_same_table(names, names_of(lineage->names[i])))
            ruling = stricter_ruling(ruling, rules_judge(config, names_of(lineage->names[i]),
                                                         column, passes_lists, true));
    }
    return ruling;
}

Ruling lineage_judge_column(const Config *config, const Lineage *lineage, TableNames names,
                            const ColumnLineage *column)
{
    Ruling ruling = {TREAT_PUBLISH, "", "", "", ""};

    for (size_t i = 0; i < column->n_names; i++)
        ruling = stricter_ruling(
            ruling, lineage_judge_name(config, lineage, names, column->names[i], column->is_key));
    return ruling;
}

bool lineage_hides_new_columns(const Config *config, const Lineage *lineage, TableNames names)
{
    return lineage_judge_name(config, lineage, names, "", false).treatment == TREAT_OMIT;
}

TableNames lineage_names(const Lineage *lineage)
{
    return lineage->n_names > 0 ? names_of(lineage->names[lineage->n_names - 1])
                                : (TableNames){"", "", "", ""};
}

static size_t find_table_name(const Lineage *lineage, TableNames names)
{
    size_t place = 0;

    while (place < lineage->n_names &&
           !names_have_same_table(names_of(lineage->names[place]), names))
        place++;
    return place;
}

bool lineage_has_table_name(const Lineage *lineage, TableNames names)
{
    return find_table_name(lineage, names) < lineage->n_names;
}

bool column_has_name(const ColumnLineage *column, const char *name)
{
    for (size_t i = 0; i < column->n_names; i++) {
        if (strcmp(column->names[i], name) == 0)
            return true;
    }
    return false;
}

/* The numbers rise, and mostly by one, so the search starts at the last place that can have it. */
static size_t find_number(const Lineage *lineage, uint32_t number)
{
    size_t place = number < lineage->n_columns ? number : lineage->n_columns;

    while (place > 0 && lineage->columns[place - 1]->number >= number)
        place--;
    return place;
}

ColumnLineage *lineage_find_column(const Lineage *lineage, uint32_t number)
{
    size_t place = find_number(lineage, number);

    return place < lineage->n_columns && lineage->columns[place]->number == number
               ? lineage->columns[place]
               : NULL;
}

/* These two work on any of the arrays of pointers that a lineage has. */
static void *insert_item(void *items, size_t *count, size_t place, void *item)
{
    void **grown = xrealloc(items, *count + 1, sizeof(void *));

    memmove(grown + place + 1, grown + place, ((*count)++ - place) * sizeof(void *));
    grown[place] = item;
    return grown;
}

static void *take_item(void *items, size_t *count, size_t place)
{
    void **list = items;
    void *item = list[place];

    memmove(list + place, list + place + 1, (--*count - place) * sizeof(void *));
    return item;
}

ColumnLineage *lineage_add_column(Lineage *lineage, uint32_t number, Lsn since)
{
    ColumnLineage *column = xcalloc(1, sizeof(*column));

    walferry__v1__column_lineage__init(column);
    column->number = number;
    column->since = since;
    lineage->columns =
        insert_item(lineage->columns, &lineage->n_columns, find_number(lineage, number), column);
    return column;
}

bool lineage_add_table_name(Lineage *lineage, TableNames names, bool latest)
{
    size_t place = find_table_name(lineage, names);
    TableName added = WALFERRY__V1__TABLE_NAME__INIT;
    TableName *name;

    if (place < lineage->n_names && (!latest || place == lineage->n_names - 1))
        return false;
    added.schema = (char *)names.schema;
    added.name = (char *)names.name;
    name = place < lineage->n_names ? take_item(lineage->names, &lineage->n_names, place)
                                    : message_copy(&added.base);
    lineage->names =
        insert_item(lineage->names, &lineage->n_names, latest ? lineage->n_names : 0, name);
    return true;
}

bool column_add_name(ColumnLineage *column, const char *name)
{
    if (column_has_name(column, name))
        return false;
    column->names = insert_item(column->names, &column->n_names, column->n_names, xstrdup(name));
    return true;
}

void column_forget_names(ColumnLineage *column)
{
    while (column->n_names > 1)
        free(take_item(column->names, &column->n_names, 0));
}

/* Fewer names can only lower this sum. A column that is yet to be added counts too. */
static uint64_t sum_treatments(const Config *config, const Lineage *lineage)
{
    TableNames names = lineage_names(lineage);
    uint64_t sum = lineage_judge_name(config, lineage, names, "", false).treatment;

    for (size_t i = 0; i < lineage->n_columns; i++)
        sum += lineage_judge_column(config, lineage, names, lineage->columns[i]).treatment;
    return sum;
}

/* Removes and returns the oldest item that decides nothing, if any. The last one stays. */
static void *take_idle_name(const Config *config, Lineage *lineage, void *names, size_t *count)
{
    uint64_t sum = sum_treatments(config, lineage);
    void **list = names;

    for (size_t place = 0; place + 1 < *count; place++) {
        void *name = take_item(list, count, place);

        if (sum_treatments(config, lineage) == sum)
            return name;
        memmove(list + place + 1, list + place, ((*count)++ - place) * sizeof(void *));
        list[place] = name;
    }
    return NULL;
}

void lineage_trim(const Config *config, Lineage *lineage)
{
    void *name;

    while (lineage->n_names > NAMES_KEPT &&
           (name = take_idle_name(config, lineage, lineage->names, &lineage->n_names)) != NULL)
        message_free(name);
    for (size_t i = 0; i < lineage->n_columns; i++) {
        ColumnLineage *column = lineage->columns[i];

        while (column->n_names > NAMES_KEPT &&
               (name = take_idle_name(config, lineage, column->names, &column->n_names)) != NULL)
            free(name);
    }
}
