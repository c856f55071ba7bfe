/*
 * The rows that tables have left under names that they no longer have.
 *
 * Such remains are kept on purpose, or truncated as source.on_drop asks, or dead once a table
 * arrives under their name. position/remains.h says how they are stored.
 */
#include <stdlib.h>

#include "drift/tracker.h"
#include "event/message.h"
#include "observe/log.h"
#include "snapshot/stale.h"

Holder *tracker_leave_remains(Tracker *tracker, uint32_t id, Home home, Lsn at)
{
    return remains_add(state_change_remains(tracker->state, home.names.schema, home.names.name), id,
                       home.root_id, home.names, at);
}

const char *tracker_claim_remains(Tracker *tracker, uint32_t id, Home home)
{
    const Remains *found = state_find_remains(tracker->state, home.names.schema, home.names.name);
    bool is_foreign = remains_are_foreign(found, home.root_id, home_is_leaf(home));
    bool replaces = is_foreign;

    for (size_t i = 0; found != NULL && i < found->holder_count; i++) {
        Holder *holder = found->holders[i];
        bool is_namesake = names_have_same_leaf(holder_names(found, holder), home.names);

        if (holder->truncate_due && (is_foreign || is_namesake || holder->id == id)) {
            (void)state_change_remains(tracker->state, found->schema, found->table);
            holder->truncate_due = false;
            replaces |= holder->id != id;
        }
    }
    if (replaces) {
        state_note_news(tracker->state, id, CHANGE_REPLACED);
        return "its name has stood for another table";
    }
    if (!remains_have_table(found, id))
        return NULL;
    return "it was renamed, or its changes were not published for a time";
}

/* A table that has these names already finds the remains as if it had just arrived. */
static void claim_if_at_home(Tracker *tracker, TableState *table, Home home)
{
    Outline *outline = table_state_outline(table);
    Home present;
    const char *dead;
    Harm harm = {0};

    if (outline == NULL)
        return;
    present = home_of(tracker_layout(tracker), table->id, outline);
    dead = names_have_same_table(present.names, home.names)
               ? tracker_claim_remains(tracker, table->id, present)
               : NULL;
    if (dead != NULL) {
        harm_add(&harm, true, "%s", dead);
        tracker_note(tracker, table, &harm);
    }
    message_free(outline);
}

void tracker_note_remains(Tracker *tracker, uint32_t id, Home home, uint64_t topic, bool dropped)
{
    Holder *holder = tracker_leave_remains(tracker, id, home, tracker->state->position.lsn);
    TableState *table;

    holder->truncate_due |= dropped && tracker->config->source.on_drop == ON_DROP_TRUNCATE;
    tracker->has_truncates |= holder->truncate_due;
    for (uint32_t next = 0; (table = tracker_next_outlined(tracker, next)) != NULL;
         next = table->id) {
        if (table->topic == topic)
            claim_if_at_home(tracker, table, home);
    }
}

/* The rows of a dropped partition are dead then, and any of its siblings can carry the mark. */
static void report_withheld_truncate(Tracker *tracker, TableNames names, uint32_t root_id)
{
    TableState *table = tracker_next_outlined(tracker, 0);

    log_warning("subscribers keep the rows of \"%s\".\"%s\" despite source.on_drop, since this "
                "sink.format or source.operations has no truncate for them",
                *names.leaf_name != '\0' ? names.leaf_schema : names.schema,
                *names.leaf_name != '\0' ? names.leaf_name : names.name);
    while (table != NULL && table->root_id != root_id)
        table = tracker_next_outlined(tracker, table->id);
    if (table != NULL && *names.leaf_name != '\0')
        tracker_doubt(tracker, table, "subscribers hold the rows of a partition that it has lost");
}

bool tracker_truncate_departed(Tracker *tracker, Error *error)
{
    State *state = tracker->state;
    size_t count = tracker->has_truncates ? state->remains.count : 0;
    Remains **all = count > 0 ? (Remains **)name_map_items(&state->remains) : NULL;
    bool arrives = stale_truncates_arrive(tracker->config) && !tracker_omits(tracker, OP_TRUNCATE);
    bool ok = true;

    tracker->has_truncates = false;
    for (size_t i = 0; i < count; i++) {
        for (size_t index; ok && (index = remains_find_due(all[i])) < all[i]->holder_count;) {
            Holder *holder = message_copy(&all[i]->holders[index]->base);

            state_change_remains(state, all[i]->schema, all[i]->table)
                ->holders[index]
                ->truncate_due = false;
            if (arrives)
                ok = copier_publish_truncate(tracker->copier, holder->id,
                                             holder_names(all[i], holder), error);
            else
                report_withheld_truncate(tracker, holder_names(all[i], holder), holder->root_id);
            message_free(holder);
        }
    }
    free(all);
    return ok;
}

void tracker_forget_dead_remains(Tracker *tracker, const TableState *table, bool kept_ones_too)
{
    Outline *outline = table_state_outline(table);
    Home home = outline != NULL ? home_of(tracker_layout(tracker), table->id, outline) : (Home){0};

    if (outline != NULL &&
        state_find_remains(tracker->state, home.names.schema, home.names.name) != NULL) {
        Remains *remains = state_change_remains(tracker->state, home.names.schema, home.names.name);

        for (size_t i = remains->holder_count; i-- > 0;) {
            if (kept_ones_too || remains->holders[i]->id == table->id ||
                holder_is_foreign(remains->holders[i], home.root_id, home_is_leaf(home)))
                remains_remove(remains, i);
        }
    }
    message_free(outline);
}
