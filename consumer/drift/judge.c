#include "drift/judge.h"

#include <stdarg.h>
#include <stdio.h>

#include "event/text_value.h"
#include "widening.h"

/* A table has at most 1,600 columns, but can rename them for ever. */
enum { MAX_RETIRED = 4096 };

Home home_of(const Layout *layout, uint32_t id, const Outline *outline)
{
    if (layout->topic_per_leaf && outline->leaf_name[0] != '\0')
        return (Home){{outline->leaf_schema, outline->leaf_name, "", ""}, id};
    return (Home){outline_names(outline), outline->leaf_name[0] != '\0' ? outline->root_id : id};
}

bool home_is_same(Home a, Home b)
{
    return a.root_id == b.root_id && names_have_same_table(a.names, b.names) &&
           names_have_same_leaf(a.names, b.names);
}

void harm_add(Harm *harm, bool has_dead_rows, const char *format, ...)
{
    va_list arguments;

    if (!harm->lacks_rows || (has_dead_rows && !harm->has_dead_rows)) {
        va_start(arguments, format);
        (void)vsnprintf(harm->cause, sizeof(harm->cause), format, arguments);
        va_end(arguments);
    }
    harm->lacks_rows = true;
    harm->has_dead_rows |= has_dead_rows;
}

static bool is_retired(const Buffer *retired, const char *name)
{
    uint32_t hash = bytes_crc32(bytes_of(name));

    for (size_t at = 0; at + sizeof(hash) <= retired->size; at += sizeof(hash)) {
        if (memcmp(retired->data + at, &hash, sizeof(hash)) == 0)
            return true;
    }
    return retired->size >= MAX_RETIRED * sizeof(hash);
}

static void retire(Buffer *retired, const char *name)
{
    uint32_t hash = bytes_crc32(bytes_of(name));

    if (!is_retired(retired, name))
        buffer_add(retired, &hash, sizeof(hash));
}

/* Without a rewrite the stored bytes stay, but another type can give them another meaning. */
static bool type_keeps_values(uint32_t from, uint32_t to)
{
    return from == to || type_is_widened(from, to) ||
           (value_kind_of_type(from) == VALUE_TEXT && value_kind_of_type(to) == VALUE_TEXT);
}

static void judge_new_column(const Outline *before, const Outline *after,
                             const ColumnOutline *column, const Buffer *retired, Harm *harm)
{
    if (column->filled)
        harm_add(harm, false, "column \"%s\" was added, with a value for the old rows",
                 column->name);
    else if (column->number <= before->last_number && before->root_id == after->root_id)
        harm_add(harm, false, "column \"%s\" is no longer left out", column->name);
    else if (is_retired(retired, column->name))
        harm_add(harm, false, "the new column \"%s\" has the name of an earlier one", column->name);
}

static void judge_column(const Layout *layout, const ColumnOutline *before,
                         const ColumnOutline *after, bool is_key, Harm *harm)
{
    const char *kind = is_key ? "key column" : "column";

    if (!type_keeps_values(before->plain_type_id, after->plain_type_id))
        harm_add(harm, is_key, "the type of %s \"%s\" was changed", kind, after->name);
    if (before->form != after->form)
        harm_add(harm, is_key, "%s \"%s\" has another mask or value mode now", kind, after->name);
    if (after->recomputed)
        harm_add(harm, is_key, "%s \"%s\" was rewritten", kind, after->name);
    if (after->respelled)
        harm_add(harm, is_key, "a label or an attribute of the type of %s \"%s\" was changed", kind,
                 after->name);
    if (strcmp(before->name, after->name) != 0)
        harm_add(harm, is_key && layout->keys_have_names, "%s \"%s\" was renamed to \"%s\"", kind,
                 before->name, after->name);
}

Harm judge_change(const Layout *layout, const Outline *before, const Outline *after,
                  Buffer *retired)
{
    Harm harm = {0};

    if (before->is_outbox)
        harm_add(&harm, false, "it was an outbox until now");
    if (!outline_has_same_key(before, after))
        harm_add(&harm, true, "its key was %s",
                 before->n_key == 0  ? "added"
                 : after->n_key == 0 ? "dropped"
                                     : "replaced");
    for (size_t i = 0; i < before->n_columns; i++) {
        const ColumnOutline *now = outline_find_column(after, before, before->columns[i]);

        if (now == NULL || strcmp(now->name, before->columns[i]->name) != 0)
            retire(retired, before->columns[i]->name);
    }
    for (size_t i = 0; i < after->n_columns; i++) {
        const ColumnOutline *column = after->columns[i];
        const ColumnOutline *was = outline_find_column(before, after, column);

        if (was == NULL)
            judge_new_column(before, after, column, retired, &harm);
        else
            judge_column(layout, was, column, outline_has_key_column(after, column), &harm);
    }
    return harm;
}

const char *judge_find_widened(const Outline *before, const Outline *after)
{
    for (size_t i = 0; i < after->n_columns; i++) {
        const ColumnOutline *was = outline_find_column(before, after, after->columns[i]);

        if (was != NULL && type_is_widened(was->plain_type_id, after->columns[i]->plain_type_id))
            return after->columns[i]->name;
    }
    return NULL;
}
