#include "privacy/chosen_key.h"

#include <strings.h>

#include "config/shaping.h"

/* An unquoted name in [keys] is folded, so one that differs only by case is meant too. */
static bool has_had_name(const ColumnLineage *column, const char *name)
{
    for (size_t i = 0; i < column->n_names; i++) {
        if (strcasecmp(column->names[i], name) == 0)
            return true;
    }
    return false;
}

bool chosen_key_has(const char *choice, const ColumnLineage *column)
{
    ColumnName name;

    while (choice != NULL && key_choice_next(&choice, &name)) {
        if (has_had_name(column, name.text))
            return true;
    }
    return false;
}

/* Returns the column count if there is no such column. */
static uint32_t find_key_column(const Lineage *lineage, const Table *table, const char *name)
{
    uint32_t found = table_find_column(table, name);

    for (uint32_t place = 0; found == table->column_count && place < table->column_count; place++) {
        if (strcasecmp(table->columns[place].name, name) == 0)
            found = place;
    }
    for (size_t i = 0; lineage != NULL && i < lineage->n_columns; i++) {
        const ColumnLineage *column = lineage->columns[i];
        bool had_name = has_had_name(column, name);

        for (size_t k = 0; had_name && found == table->column_count && k < column->n_names; k++)
            found = table_find_column(table, column->names[k]);
    }
    return found;
}

bool chosen_key_find(const Rulebook *book, const Table *table, uint32_t **key, size_t *count,
                     Error *error)
{
    const char *choice = key_choice_of(&book->config->sink, table->schema, table->name);
    const Lineage *lineage = state_find_lineage(book->state, table->id);
    ColumnName name;

    *key = NULL;
    *count = 0;
    while (choice != NULL && key_choice_next(&choice, &name)) {
        *key = xrealloc(*key, *count + 1, sizeof(uint32_t));
        (*key)[*count] = find_key_column(lineage, table, name.text);
        if ((*key)[(*count)++] == table->column_count) {
            *count = 0;
            return fail(error, ERROR_USAGE,
                        "[keys] chooses column \"%s\", which table \"%s\".\"%s\" does not have or "
                        "does not publish; check its spelling, and that no rule leaves it out",
                        name.text, table->schema, table->name);
        }
    }
    return true;
}
