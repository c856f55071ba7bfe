#include "privacy/identify.h"

#include <stdlib.h>

static bool may_exist(const ColumnLineage *column, Lsn at)
{
    return column->gone_at == 0 || at <= column->gone_at;
}

/* Such a column is in every message from its creation on. */
static bool is_sent(const Lineage *lineage, const ColumnLineage *column)
{
    return lineage->gone_at == 0 && column->gone_at == 0 && !column->is_unsent;
}

static void place_by_numbers(Identification *found)
{
    for (size_t place = 0; place < found->roster->count; place++) {
        for (size_t i = 0; i < found->lineage->n_columns; i++) {
            if (found->lineage->columns[i]->number == found->roster->columns[place].number)
                found->places[i] = (Places){place, place + 1, true};
        }
    }
}

/*
 * The roster can be just what the table has now. That proves nothing while a hidden column may have
 * been there, since it could have had the name of its successor.
 */
static bool is_present_roster(const Config *config, const Lineage *lineage, const Roster *roster,
                              Lsn at)
{
    size_t place = 0;

    for (size_t i = 0; i < lineage->n_columns; i++) {
        const ColumnLineage *column = lineage->columns[i];

        if (is_sent(lineage, column)) {
            if (place == roster->count || !column_has_name(column, roster->columns[place++].name))
                return false;
        } else if (column->gone_at >= at &&
                   lineage_judge_column(config, lineage, lineage_names(lineage), column)
                           .treatment != TREAT_PUBLISH) {
            return false;
        }
    }
    return place == roster->count && lineage->gone_at == 0;
}

static void place_by_order(Identification *found, Lsn at)
{
    const Lineage *lineage = found->lineage;
    size_t count = found->roster->count;
    size_t sure_before = 0;
    size_t possible_before = 0;
    size_t sure_after = 0;

    for (size_t i = 0; i < lineage->n_columns; i++)
        sure_after += is_sent(lineage, lineage->columns[i]) && lineage->columns[i]->since < at;
    for (size_t i = 0; i < lineage->n_columns; i++) {
        const ColumnLineage *column = lineage->columns[i];
        size_t room;

        sure_after -= is_sent(lineage, column) && column->since < at;
        room = count > sure_after ? count - sure_after : 0;
        if (found->is_exact ? !is_sent(lineage, column) : !may_exist(column, at))
            continue;
        possible_before++;
        found->places[i] =
            (Places){sure_before, possible_before < room ? possible_before : room, false};
        sure_before += is_sent(lineage, column);
    }
}

Identification identify(const Config *config, const Lineage *lineage, const Roster *roster, Lsn at)
{
    Identification found = {lineage, roster, xcalloc(lineage->n_columns, sizeof(Places)),
                            roster->kind == ROSTER_NUMBERED};

    if (roster->kind == ROSTER_NUMBERED) {
        place_by_numbers(&found);
        return found;
    }
    if (roster->kind == ROSTER_ORDERED) {
        found.is_exact = is_present_roster(config, lineage, roster, at);
        place_by_order(&found, at);
    }
    for (size_t i = 0; i < lineage->n_columns; i++) {
        Places *places = &found.places[i];

        if (roster->kind == ROSTER_NAMES && may_exist(lineage->columns[i], at))
            places->end = roster->count;
        for (size_t place = places->first; place < places->end; place++)
            places->is_named |= column_has_name(lineage->columns[i], roster->columns[place].name);
    }
    return found;
}

void identification_free(Identification *identification)
{
    free(identification->places);
    identification->places = NULL;
}

static bool is_claimed(const Identification *found, const char *name)
{
    for (size_t i = 0; i < found->lineage->n_columns; i++) {
        if (found->places[i].is_named && column_has_name(found->lineage->columns[i], name))
            return true;
    }
    return false;
}

/* A roster of names alone never has an excluded column, so there a known name has to be trusted. */
bool may_be_at(const Identification *identification, size_t column, size_t place)
{
    const Places *places = &identification->places[column];
    const char *name = identification->roster->columns[place].name;

    if (place < places->first || place >= places->end)
        return false;
    if (identification->is_exact)
        return true;
    if (places->is_named)
        return column_has_name(identification->lineage->columns[column], name);
    return identification->roster->kind == ROSTER_ORDERED || !is_claimed(identification, name);
}
