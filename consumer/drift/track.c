/*
 * What a change does to the state.
 *
 * A change is taken apart into a table's departure from one home and its arrival at another. All
 * departures come first, so that two tables can swap their names. A table that stays at home is
 * only judged by its columns and its key.
 */
#include <stdlib.h>

#include "drift/tracker.h"
#include "event/message.h"
#include "observe/log.h"
#include "record/topic_names.h"
#include "snapshot/plan.h"
#include "snapshot/stale.h"

static void clear_changes(Tracker *tracker)
{
    for (size_t i = 0; i < tracker->change_count; i++) {
        message_free(tracker->changes[i].sent);
        buffer_free(&tracker->changes[i].fingerprint);
        free(tracker->changes[i].absence);
        free(tracker->changes[i].remedy);
    }
    free(tracker->changes);
    tracker->changes = NULL;
    tracker->change_count = 0;
}

void tracker_close(Tracker *tracker)
{
    clear_changes(tracker);
}

Change *tracker_add(Tracker *tracker, TableChange *sent)
{
    const Outline *after = sent->after;
    Change *change;

    tracker->changes = xrealloc(tracker->changes, tracker->change_count + 1, sizeof(Change));
    change = &tracker->changes[tracker->change_count++];
    *change = (Change){.sent = sent};
    if (after != NULL && after->selected && after->unlogged) {
        Buffer sql = {0};

        buffer_add_text(&sql, "ALTER TABLE ");
        sql_add_own_name(&sql, outline_names(after));
        buffer_add_text(&sql, " SET LOGGED");
        change->absence = xstrdup("it is unlogged");
        change->remedy = buffer_take_text(&sql);
    }
    return change;
}

static bool shape_reported(Tracker *tracker, uint32_t id, Outline *outline, Lsn at, Error *error)
{
    return outline == NULL ||
           rulebook_shape_outline(tracker->rules, id, outline, NULL, at, NULL, error);
}

bool tracker_add_reported(Tracker *tracker, TableChange *sent, Lsn at, Error *error)
{
    Change *change = tracker_add(tracker, sent);

    if (!shape_reported(tracker, sent->id, sent->before, at, error) ||
        !shape_reported(tracker, sent->id, sent->after, at, error))
        return false;
    if (sent->after == NULL)
        rulebook_note_drop(tracker->rules, sent->id, at);
    change->is_born = sent->is_empty;
    change->joins =
        tracker->config->snapshot.mode == SNAPSHOT_INITIAL && !outline_is_delivered(sent->before);
    change->missed = sent->was_unlogged ? "it was unlogged for a time" : NULL;
    return true;
}

bool tracker_flush(Tracker *tracker, Error *error)
{
    bool plan_changed = tracker->plan_changed;

    if (tracker->copier == NULL)
        return true;
    if (tracker->marks_changed && !plan_changed)
        stale_report(tracker->state);
    tracker->plan_changed = tracker->marks_changed = false;
    return !plan_changed || copier_follow_plan(tracker->copier, error);
}

uint64_t tracker_topic_of(const Tracker *tracker, TableNames names)
{
    Table table = {.schema = (char *)names.schema,
                   .name = (char *)names.name,
                   .leaf_schema = (char *)names.leaf_schema,
                   .leaf_name = (char *)names.leaf_name};
    char *topic = table_topic_name(&tracker->config->sink, &table);
    uint64_t hash = hash_text(HASH_START, topic);

    free(topic);
    return hash;
}

static void note_news(Tracker *tracker, uint32_t id, ChangeKind kind)
{
    if (kind != CHANGE_ANY || tracker->config->sink.schema_changes)
        state_note_news(tracker->state, id, kind);
}

static void store_outline(Tracker *tracker, TableState *table, Change *change)
{
    bool becomes_outbox =
        change->sent->after->is_outbox && !table->is_outbox && table->outline.size > 0;

    table_state_set_outline(table, change->sent->after);
    if (becomes_outbox) {
        plan_cancel(tracker->state, table->id);
        tracker_end_drift(tracker, table);
        tracker->plan_changed = true;
    }
    table->topic = tracker_topic_of(tracker, outline_names(change->sent->after));
    table->sighted_hash = 0;
    buffer_free(&table->fingerprint);
    table->fingerprint = change->fingerprint;
    change->fingerprint = (Buffer){0};
}

static bool stays_at_home(const Tracker *tracker, const TableChange *sent)
{
    return outline_is_delivered(sent->before) && outline_is_delivered(sent->after) &&
           home_is_same(home_of(tracker_layout(tracker), sent->id, sent->before),
                        home_of(tracker_layout(tracker), sent->id, sent->after));
}

/* A leaf that is renamed, or a table that is only no longer delivered, has not been dropped. */
static bool is_dropped(const Tracker *tracker, const Change *change, Home from)
{
    const TableChange *sent = change->sent;
    Home to;

    if (change->by_settings || sent->after == NULL)
        return !change->by_settings;
    to = home_of(tracker_layout(tracker), sent->id, sent->after);
    return to.root_id != from.root_id || !names_have_same_table(from.names, to.names);
}

static void depart(Tracker *tracker, const Change *change, Lsn at)
{
    const TableChange *sent = change->sent;
    TableState *table = id_map_find(&tracker->state->tables, sent->id);
    Home from = home_of(tracker_layout(tracker), sent->id, sent->before);
    Holder *holder;

    if (table == NULL)
        return;
    tracker_end_drift(tracker, table);
    buffer_free(&table->retired_columns);
    /* The rows of a dropped table that are yet to come will be sighted. */
    if (!table_has_published_rows(table) &&
        !(change->is_ahead && (sent->after != NULL || change->is_listed)))
        return;
    holder = tracker_leave_remains(tracker, sent->id, from, at);
    holder->truncate_due = !table->is_outbox &&
                           tracker->config->source.on_drop == ON_DROP_TRUNCATE &&
                           is_dropped(tracker, change, from);
    tracker->has_truncates |= holder->truncate_due;
}

static bool is_known_empty(const Tracker *tracker, const TableState *table)
{
    return table->was_born_empty && !table_has_published_rows(table) &&
           !tracker_omits(tracker, OP_INSERT) &&
           tracker->state->position.tracking.omitted_origins == 0;
}

/* The copy of a keyless leaf begins with a truncate, which would also take a namesake's rows. */
static bool would_wipe_namesake(const Tracker *tracker, const Outline *outline, Home home)
{
    const Remains *remains = state_find_remains(tracker->state, home.names.schema, home.names.name);

    for (size_t i = 0; outline->n_key == 0 && remains != NULL && i < remains->holder_count; i++) {
        if (names_have_same_leaf(holder_names(remains, remains->holders[i]), home.names))
            return true;
    }
    return false;
}

static void plan_first_copy(Tracker *tracker, TableState *table)
{
    plan_restart_copy(tracker->state, table->id, false);
    plan_await_writers(table);
    tracker->plan_changed = true;
}

/* An outbox that takes another's name may well hold copies of messages that have been sent. */
static void plan_outbox(Tracker *tracker, TableState *table, const Outline *outline, bool replaces)
{
    char *command;

    if (!replaces) {
        table->copy.pending = true;
        plan_first_copy(tracker, table);
        return;
    }
    command = stale_command("snapshot", outline->schema, outline->name);
    log_warning("the outbox \"%s\".\"%s\" has replaced another or has come back, and the rows "
                "that it has are not sent; if they are new messages, run: %s",
                outline->schema, outline->name, command);
    free(command);
}

static bool arrive(Tracker *tracker, Change *change, bool in_place, Error *error)
{
    const TableChange *sent = change->sent;
    TableState *table = state_change_table(tracker->state, sent->id);
    Home home = home_of(tracker_layout(tracker), sent->id, sent->after);
    const char *dead = tracker_claim_remains(tracker, sent->id, home);
    Harm harm = {0};
    bool is_whole;

    table->was_born_empty &= outline_is_delivered(sent->before) && change->missed == NULL;
    table->was_born_empty |= sent->is_empty;
    is_whole = change->is_born || is_known_empty(tracker, table);
    if (table->coverage == COVERAGE_LEFT_OUT) {
        tracker_end_drift(tracker, table);
        table->news &= ~(1U << CHANGE_DROPPED);
    }
    table->coverage = COVERAGE_FOLLOWED;
    store_outline(tracker, table, change);
    if (sent->before == NULL && !change->by_settings)
        note_news(tracker, sent->id, CHANGE_CREATED);
    tracker_spoil_readings(tracker, table);
    if (table->is_outbox) {
        if (change->joins && !is_whole)
            plan_outbox(tracker, table, sent->after, dead != NULL);
        return true;
    }
    /* All rows of a table that is created are yet to come, so a truncate here needs no copy. */
    if (dead != NULL && in_place && sent->is_empty && !home_is_leaf(home) &&
        tracker_may_truncate(tracker) && tracker_heal_limit(tracker) > 0)
        return copier_publish_truncate(tracker->copier, sent->id, home.names, error);
    if (dead != NULL || change->is_rewritten) {
        harm_add(&harm, true, "%s",
                 dead != NULL ? dead : "it got a new file about when it got its name");
    } else if (is_whole || (change->by_settings && !change->joins)) {
        return true;
    } else if (change->joins && !would_wipe_namesake(tracker, sent->after, home)) {
        plan_first_copy(tracker, table);
        return true;
    } else {
        harm_add(&harm, false, "%s",
                 outline_is_delivered(sent->before)
                     ? "it has got its name, or a partition, after the rows were written"
                     : "it had rows before its changes were published");
    }
    tracker_note(tracker, table, &harm);
    table->drift.joins = change->joins && !is_whole;
    return true;
}

/* No lock keeps a label from being renamed, so a row with the old one may be yet to commit. */
static bool is_respelled(const Outline *outline)
{
    for (size_t i = 0; i < outline->n_columns; i++) {
        if (outline->columns[i]->respelled)
            return true;
    }
    return false;
}

static void stay(Tracker *tracker, Change *change)
{
    const TableChange *sent = change->sent;
    TableState *table = state_change_table(tracker->state, sent->id);
    bool has_rows = change->is_ahead || table_has_published_rows(table);
    uint64_t topic = table->topic;
    Harm harm =
        judge_change(tracker_layout(tracker), sent->before, sent->after, &table->retired_columns);
    const char *widened = judge_find_widened(sent->before, sent->after);

    table->coverage = COVERAGE_FOLLOWED;
    store_outline(tracker, table, change);
    if (harm.lacks_rows && !has_rows && !is_respelled(sent->after)) {
        tracker_spoil_readings(tracker, table);
        harm = (Harm){0};
    }
    if (!has_rows)
        buffer_free(&table->retired_columns);
    if (harm.lacks_rows)
        note_news(tracker, sent->id, CHANGE_VALUES_CHANGED);
    if (change->missed != NULL) {
        table->was_born_empty = false;
        harm_add(&harm, has_rows, "%s", change->missed);
    }
    if (topic != 0 && topic != table->topic && has_rows)
        harm_add(&harm, false, "its rows go to another topic now");
    if (harm.lacks_rows)
        tracker_note(tracker, table, &harm);
    else if (widened != NULL && has_rows && sent->after->root_id == sent->id)
        log_info("column \"%s\" of table \"%s\".\"%s\" was widened, which is taken to keep its "
                 "values; if a USING clause changed them, run `walferry verify --repair`",
                 widened, sent->after->schema, sent->after->name);
    if (change->file_xid != 0 && !harm.has_dead_rows && !table->is_outbox) {
        tracker_doubt(tracker, table,
                      "it may have been unlogged for a time: it has a new file, which VACUUM FULL "
                      "gives too");
        table->drift.file_xid = change->file_xid;
        tracker_make_due(tracker, table);
    }
}

/* Whether subscribers hold rows, under the table's name, that can no longer follow it. */
static bool is_stranded(const Tracker *tracker, const Change *change)
{
    const TableChange *sent = change->sent;
    const Remains *remains;
    Home home;

    if (change->absence == NULL)
        return false;
    home = home_of(tracker_layout(tracker), sent->id, sent->after);
    remains = state_find_remains(tracker->state, home.names.schema, home.names.name);
    return remains_have_table(remains, sent->id) ||
           remains_are_foreign(remains, home.root_id, home_is_leaf(home));
}

/* A table that is not delivered stays in the state only to be marked, or to be announced. */
static void leave(Tracker *tracker, Change *change)
{
    uint32_t id = change->sent->id;
    TableState *table = id_map_find(&tracker->state->tables, id);

    if (table != NULL) {
        tracker->plan_changed |= table->copy.pending || table->rereads.size > 0;
        tracker->marks_changed |= table_stale(table) != NULL;
        plan_cancel(tracker->state, id);
    }
    if (is_stranded(tracker, change)) {
        table = state_change_table(tracker->state, id);
        store_outline(tracker, table, change);
        tracker_mark_absent(tracker, table, change->absence, change->remedy);
    } else if (table != NULL &&
               (tracker->config->sink.schema_changes || table->sightings.size > 0)) {
        drift_clear(&table->drift);
        table->coverage = COVERAGE_LEFT_OUT;
        table->news = 0;
        state_note_news(tracker->state, id, CHANGE_DROPPED);
    } else if (table != NULL) {
        state_remove_table(tracker->state, id);
    }
}

bool tracker_apply(Tracker *tracker, Lsn at, bool in_place, Error *error)
{
    Change *end = tracker->changes + tracker->change_count;
    bool ok = true;

    for (Change *change = tracker->changes; change < end; change++) {
        if (outline_is_delivered(change->sent->before) && !stays_at_home(tracker, change->sent))
            depart(tracker, change, at);
    }
    tracker->publish_at = lsn_max(tracker->publish_at, at);
    if (in_place)
        ok = tracker_truncate_departed(tracker, error);
    for (Change *change = tracker->changes; ok && change < end; change++) {
        if (!outline_is_delivered(change->sent->after)) {
            leave(tracker, change);
            continue;
        }
        if (change->sent->before != NULL)
            note_news(tracker, change->sent->id, CHANGE_ANY);
        if (stays_at_home(tracker, change->sent)) {
            stay(tracker, change);
            continue;
        }
        ok = arrive(tracker, change, in_place, error);
        tracker_check_reported_move(tracker, change->sent, at);
    }
    clear_changes(tracker);
    return ok && tracker_flush(tracker, error);
}
