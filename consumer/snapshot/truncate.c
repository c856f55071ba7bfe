/*
 * The truncates that the daemon itself sends.
 *
 * A truncate wipes all rows under its names, whichever table they came from. So each one that heals
 * is followed by a new copy of every table that it covers, and it is sent only once the table has
 * proved readable.
 */
#include <stdlib.h>

#include "event/message.h"
#include "snapshot/job.h"
#include "snapshot/plan.h"
#include "snapshot/stale.h"

static bool publish(Copier *copier, const Table *table, Error *error)
{
    State *state = copier->state;

    if (stale_truncates_arrive(copier->config) &&
        state_find_remains(state, table->schema, table->name) != NULL)
        remains_truncate(state_change_remains(state, table->schema, table->name),
                         table_names(table));
    return copier_publish_mark(copier, table_is_leaf(table) ? OP_TRUNCATE_PARTITION : OP_TRUNCATE,
                               table, error);
}

bool copier_publish_truncate(Copier *copier, uint32_t id, TableNames names, Error *error)
{
    Table *table = table_new(id, names, IDENTITY_NOTHING);
    bool ok;

    table->is_only_names = true;
    table_finish(table, false);
    ok = publish(copier, table, error);
    table_free(table);
    return ok;
}

bool job_truncate_own_rows(Copier *copier, const Relation *relation, Error *error)
{
    const Table *table = relation->table;
    Drift *drift = &state_change_table(copier->state, table->id)->drift;
    bool ok = publish(copier, table, error);
    const Remains *remains = state_find_remains(copier->state, table->schema, table->name);

    if (drift->stage != DRIFT_NONE && stale_truncates_arrive(copier->config)) {
        /* A leaf's truncate does not reach the rows that moved into it from dropped leaves. */
        bool spares_others = drift->has_dead_rows && drift->spares_rows && table_is_leaf(table) &&
                             remains != NULL && remains->holder_count > 0;

        drift->lacks_rows = true;
        drift->has_dead_rows =
            spares_others || remains_have_table(remains, table->id) ||
            remains_are_foreign(remains, relation->root_id, table_is_leaf(table));
    }
    return ok;
}

static bool is_covered(const TableState *table, TableNames names)
{
    Outline *outline = *names.leaf_name != '\0' ? table_state_outline(table) : NULL;
    bool covered = outline == NULL || names_have_same_leaf(outline_names(outline), names);

    message_free(outline);
    return covered;
}

/* Truncates a whole root, or a name that one of its leaves used to have. */
static bool truncate_and_restart(Copier *copier, const Job *own, uint32_t root_id, TableNames names,
                                 Error *error)
{
    TableState *table;

    for (uint32_t id = 0; (table = id_map_next(&copier->state->tables, id)) != NULL;) {
        id = table->id;
        if (table->root_id != root_id || table->coverage != COVERAGE_FOLLOWED ||
            !is_covered(table, names))
            continue;
        plan_start_over(copier->state, copier->config, id);
        if (*names.leaf_name == '\0') {
            table->copy.truncates = table->drift.has_dead_rows = false;
            table->drift.lacks_rows = table->drift.stage != DRIFT_NONE;
        }
        if (id != own->id)
            job_sync(copier, id);
    }
    return copier_publish_truncate(copier, *names.leaf_name != '\0' ? own->id : root_id, names,
                                   error);
}

/* Returns a copy of a holder that this leaf has left under another name, or NULL. */
static Holder *find_earlier_name(const State *state, const Table *table)
{
    const Remains *remains = state_find_remains(state, table->schema, table->name);

    for (size_t i = 0; remains != NULL && i < remains->holder_count; i++) {
        const Holder *holder = remains->holders[i];

        if (holder->id == table->id &&
            !names_have_same_leaf(holder_names(remains, holder), table_names(table)))
            return message_copy(&holder->base);
    }
    return NULL;
}

bool job_truncate_others(Copier *copier, const Job *job, const Relation *relation, bool *any,
                         Error *error)
{
    const Table *table = relation->table;
    Holder *earlier;
    bool ok = true;

    *any = table_is_leaf(table) &&
           remains_are_foreign(state_find_remains(copier->state, table->schema, table->name),
                               relation->root_id, true);
    if (*any)
        return truncate_and_restart(copier, job, relation->root_id,
                                    (TableNames){table->schema, table->name, "", ""}, error);
    while (ok && table_is_leaf(table) && (earlier = find_earlier_name(copier->state, table))) {
        ok = truncate_and_restart(
            copier, job, relation->root_id,
            (TableNames){table->schema, table->name, earlier->leaf_schema, earlier->leaf_name},
            error);
        message_free(earlier);
        *any = true;
    }
    return ok;
}
