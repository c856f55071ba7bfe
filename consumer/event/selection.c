#include "event/selection.h"

#include <string.h>

#include "pattern.h"

const Selection selection_of_everything = {.tables = "",
                                           .exclude_tables = "",
                                           .exclude_columns = "",
                                           .include_columns = "",
                                           .public_columns = "",
                                           .operations = "insert,update,delete,truncate",
                                           .origins = "",
                                           .exclude_origins = "",
                                           .message_prefixes = "*",
                                           .notify_channels = "*"};

/* An empty list of inclusions stands for everything, and an exclusion wins over an inclusion. */
static bool passes(const char *included, const char *excluded, const char *const *names, int parts)
{
    return (pattern_list_is_empty(included) || pattern_list_matches(included, names, parts)) &&
           !pattern_list_matches(excluded, names, parts);
}

/* Whether a pattern of source.tables matches these names, and would not in any schema. */
static bool asks_for_schema(const Selection *selection, const char *const *names)
{
    const char *elsewhere[] = {"", names[1]};
    Pattern pattern;

    for (const char *rest = selection->tables; pattern_list_next(&rest, &pattern);) {
        if (pattern_matches(pattern, names, 2) && !pattern_matches(pattern, elsewhere, 2))
            return true;
    }
    return false;
}

bool selection_excludes_by_case(const Selection *selection, const char *schema, const char *table)
{
    const char *names[] = {schema, table};
    char name[256];
    Pattern pattern;

    if (!pattern_list_matches_any_case(selection->exclude_tables, names, 2) ||
        pattern_list_matches(selection->exclude_tables, names, 2))
        return false;
    for (const char *rest = selection->tables; pattern_list_next(&rest, &pattern);) {
        if (pattern_matches(pattern, names, 2) && pattern_last_name(pattern, 2, name, sizeof(name)))
            return false;
    }
    return true;
}

/* pg_repack copies a table, with every column, to these two. The second holds each row whole. */
bool selection_spares_repack(const Selection *selection, const char *schema, const char *table)
{
    const char *names[] = {schema, table};

    return strcmp(schema, "repack") == 0 && pattern_list_matches("table_*, log_*", names, 2) &&
           !asks_for_schema(selection, names);
}

bool selection_has_table(const Selection *selection, const char *schema, const char *table)
{
    const char *names[] = {schema, table};

    return passes(selection->tables, selection->exclude_tables, names, 2) &&
           !selection_excludes_by_case(selection, schema, table) &&
           !selection_spares_repack(selection, schema, table);
}

bool selection_excludes_column(const Selection *selection, const char *schema, const char *table,
                               const char *column)
{
    const char *names[] = {schema, table, column};

    return pattern_list_matches(selection->exclude_columns, names, 3);
}

bool selection_has_column(const Selection *selection, const char *schema, const char *table,
                          const char *column, bool is_key)
{
    return !selection_excludes_column(selection, schema, table, column) &&
           (is_key ||
            pattern_list_allows_column(selection->include_columns, schema, table, column));
}

bool selection_has_operation(const Selection *selection, const char *operation)
{
    return strstr(selection->operations, operation) != NULL;
}

bool selection_has_origin(const Selection *selection, const char *origin)
{
    return passes(selection->origins, selection->exclude_origins, &origin, 1);
}

bool selection_has_prefix(const Selection *selection, const char *prefix)
{
    return pattern_list_matches(selection->message_prefixes, &prefix, 1);
}

bool selection_has_channel(const Selection *selection, const char *channel)
{
    return pattern_list_matches(selection->notify_channels, &channel, 1);
}

bool selection_goes_by_name(const Selection *selection)
{
    return !pattern_list_is_empty(selection->tables) ||
           !pattern_list_is_empty(selection->exclude_tables);
}

bool selection_refuse_key(const char *schema, const char *table, const char *column, Error *error)
{
    return fail(error, ERROR_USAGE,
                "source.exclude_columns matches \"%s\", a key column of \"%s\".\"%s\"; narrow "
                "the pattern, or exclude the table",
                column, schema, table);
}
