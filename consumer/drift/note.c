/*
 * Adds to a table's drift, and ends it.
 *
 * Most drift comes of a change or a sighting. A lost topic and an accepted gap add to it too, and
 * an operator's truncate or repair takes from it. heal.c decides what is done about it.
 */
#include <stdlib.h>

#include "drift/tracker.h"
#include "event/message.h"
#include "observe/log.h"
#include "snapshot/plan.h"
#include "snapshot/stale.h"

void tracker_spoil_readings(Tracker *tracker, TableState *table)
{
    if (!table->copy.pending && table->rereads.size == 0)
        return;
    if (table->copy.began_whole && table->copy.range_count == 0)
        plan_start_over(tracker->state, tracker->config, table->id);
    else
        state_change_table(tracker->state, table->id)->generation++;
    plan_await_writers(table);
    tracker->plan_changed = true;
}

static void set_cause(TableState *table, const char *cause)
{
    Stale *mark = &table->drift.mark;
    Outline *outline = table_state_outline(table);
    char *command = xstrdup(mark->command != NULL ? mark->command : "");

    stale_clear(mark);
    *mark = (Stale){.schema = xstrdup(outline != NULL ? outline->schema : ""),
                    .table = xstrdup(outline != NULL ? outline->name : ""),
                    .cause = xstrdup(cause),
                    .command = command};
    message_free(outline);
}

static void add_drift(Tracker *tracker, TableState *table, const Harm *harm, bool is_doubt)
{
    Drift *drift = &state_change_table(tracker->state, table->id)->drift;
    bool is_first = drift->stage == DRIFT_NONE;
    /* Where no delete is published, every row that the table has lost is kept on purpose. */
    bool has_dead_rows = harm->has_dead_rows && !tracker_omits(tracker, OP_DELETE);

    /* Nobody keeps a copy of an outbox, so there is none to go wrong. */
    if (table->is_outbox)
        return;
    if (is_first || (drift->is_doubt && !is_doubt) || (has_dead_rows && !drift->has_dead_rows))
        set_cause(table, harm->cause);
    drift->is_doubt = is_doubt && (is_first || drift->is_doubt);
    drift->file_xid = 0;
    drift->lacks_rows |= harm->lacks_rows;
    drift->has_dead_rows |= has_dead_rows;
    drift->overtook_copy = table->copy.pending && (is_doubt || table->copy.range_count > 0);
    drift->noted_at = clock_wall_micros();
    tracker_make_due(tracker, table);
}

void tracker_note(Tracker *tracker, TableState *table, const Harm *harm)
{
    tracker_spoil_readings(tracker, table);
    add_drift(tracker, table, harm, false);
}

void tracker_doubt(Tracker *tracker, TableState *table, const char *cause)
{
    Harm harm = {0};

    harm_add(&harm, true, "%s", cause);
    add_drift(tracker, table, &harm, true);
}

void tracker_mark_absent(Tracker *tracker, TableState *table, const char *cause, const char *remedy)
{
    if (table->coverage == COVERAGE_LEFT_OUT && table->drift.stage == DRIFT_MARKED)
        return;
    table->coverage = COVERAGE_LEFT_OUT;
    drift_clear(&table->drift);
    table->drift.stage = DRIFT_MARKED;
    table->drift.is_doubt = tracker->marks_changed = true;
    set_cause(table, cause);
    stale_show_drift(tracker->config, tracker->state, table, remedy,
                     "none of its changes is published, so exclude it if that is meant");
}

void tracker_end_drift(Tracker *tracker, TableState *table)
{
    tracker->marks_changed |= table_stale(table) != NULL;
    stale_end_drift(tracker->config, tracker->state, table);
}

void tracker_lose_topic(Tracker *tracker, const char *topic)
{
    uint64_t hash = hash_text(HASH_START, topic);
    TableState *table;
    Harm harm = {0};

    harm_add(&harm, false, "its topic was deleted");
    for (uint32_t id = 0; (table = tracker_next_outlined(tracker, id)) != NULL; id = table->id) {
        if (table->topic != hash || !table_has_published_rows(table) || table->is_outbox)
            continue;
        /* A subscriber that has read the topic still holds any dead rows, and needs a truncate. */
        if (!stale_truncates_arrive(tracker->config)) {
            tracker_forget_dead_remains(tracker, table, true);
            table->drift.has_dead_rows = false;
        }
        /* The copier may be in the middle of a chunk, so its copy is left alone until healing. */
        add_drift(tracker, table, &harm, false);
        table->drift.overtook_copy = table->copy.pending;
    }
}

static void warn_of_outbox_gap(const TableState *table)
{
    Outline *outline = table_state_outline(table);
    char *command = stale_command("snapshot", outline->schema, outline->name);

    log_warning(
        "messages of the outbox \"%s\".\"%s\" may have been missed; to send all that it still "
        "holds, the earlier ones again, run: %s",
        outline->schema, outline->name, command);
    free(command);
    message_free(outline);
}

void tracker_accept_gap(Tracker *tracker)
{
    TableState *table;

    for (uint32_t id = 0; (table = tracker_next_outlined(tracker, id)) != NULL; id = table->id) {
        table->was_born_empty = false;
        if (table->is_outbox)
            warn_of_outbox_gap(table);
        tracker_doubt(tracker, table, "the position was moved, so changes may have been missed");
    }
}

/* Where the truncate reaches no subscriber, the operator has been told to empty their copies. */
void tracker_pass_truncate(Tracker *tracker, uint32_t table_id)
{
    TableState *table = state_change_table(tracker->state, table_id);
    Outline *outline = table_state_outline(table);

    if (stale_truncates_arrive(tracker->config) || (outline != NULL && outline->n_key == 0)) {
        tracker_forget_dead_remains(tracker, table, true);
        table->drift.has_dead_rows = table->copy.truncates = false;
        table->drift.lacks_rows = table->drift.stage != DRIFT_NONE;
    }
    message_free(outline);
}

void tracker_pass_repair(Tracker *tracker, uint32_t table_id, int64_t noted_at)
{
    TableState *table = id_map_find(&tracker->state->tables, table_id);

    if (table == NULL || table->drift.stage != DRIFT_MARKED || table->drift.noted_at != noted_at)
        return;
    tracker_forget_dead_remains(tracker, table, false);
    tracker_end_drift(tracker, table);
}
