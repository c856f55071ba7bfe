/*
 * Decides between a copy and a mark, for the tables whose drift is due.
 *
 * A migration is many statements, so the decision waits until none has come for a moment and the
 * stream has no backlog that could hold more. The leaves of one root are decided together, and the
 * smallest roots come first, for as long as all the copies that heal stay within the limit.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "config/units.h"
#include "drift/tracker.h"
#include "event/message.h"
#include "observe/log.h"
#include "postgres/server.h"
#include "snapshot/plan.h"
#include "snapshot/stale.h"

#define QUIET_TIME SECONDS(2)

/* DDL that never ends must not put the decision off for ever. */
#define LONGEST_BURST SECONDS(60)

#define LOCK_RETRY SECONDS(1)

bool tracker_may_truncate(const Tracker *tracker)
{
    const Tracking *tracking = &tracker->state->position.tracking;

    return stale_truncates_arrive(tracker->config) && tracking->omitted_origins == 0 &&
           (tracking->omitted_operations & (1U << OP_DELETE | 1U << OP_TRUNCATE)) == 0;
}

int64_t tracker_heal_limit(const Tracker *tracker)
{
    const SnapshotConfig *config = &tracker->config->snapshot;
    bool has_default = tracker->state->position.tracking.heals && config->mode == SNAPSHOT_INITIAL;

    return config->heal_limit_is_set || has_default ? config->heal_limit : 0;
}

/* A mark gains nothing by waiting, unless a truncate that is yet to come would explain a doubt. */
void tracker_make_due(Tracker *tracker, TableState *table)
{
    const Drift *drift = &table->drift;
    bool may_copy = !drift->is_doubt && (tracker_heal_limit(tracker) > 0 ||
                                         tracker->config->snapshot.mode == SNAPSHOT_INITIAL);
    Millis now = clock_now();

    table->drift.stage = DRIFT_DUE;
    if (tracker->due_since == 0)
        tracker->due_since = tracker->quiet_at = now;
    if (now - tracker->due_since >= LONGEST_BURST)
        return;
    if (may_copy || drift->file_xid != 0)
        tracker->quiet_at = now + QUIET_TIME;
    tracker->heal_at = 0;
}

void tracker_resume(Tracker *tracker)
{
    State *state = tracker->state;
    Remains **all = (Remains **)name_map_items(&state->remains);
    TableState *table;

    for (uint32_t id = 0; (table = id_map_next(&state->tables, id)) != NULL; id = table->id) {
        const Drift *drift = &table->drift;

        if (drift->stage == DRIFT_DUE || (drift->stage == DRIFT_HEALING && !table->copy.pending) ||
            (drift->stage == DRIFT_MARKED && !drift->is_doubt &&
             drift->size < (uint64_t)tracker_heal_limit(tracker)))
            tracker_make_due(tracker, state_change_table(state, table->id));
    }
    for (size_t i = 0; i < state->remains.count; i++) {
        for (size_t k = 0; k < all[i]->holder_count; k++) {
            const Holder *holder = all[i]->holders[k];

            tracker->has_truncates |= holder->truncate_due;
            if (holder->truncate_due)
                tracker->publish_at = lsn_max(tracker->publish_at, holder->left_at);
        }
    }
    free(all);
}

bool tracker_check_heal(Tracker *tracker, Connection *connection, bool *ready, Error *error)
{
    *ready = false;
    if (tracker->due_since == 0 || clock_now() < tracker->quiet_at)
        return true;
    if (tracker->heal_at == 0 && !server_read_wal_end(connection, &tracker->heal_at, error))
        return false;
    *ready = tracker->state->position.lsn >= tracker->heal_at;
    return true;
}

/* A table that is being decided on. */
typedef struct Patient {
    TableState *table;
    bool is_keyed;
    bool may_truncate;
    bool is_sized; /* false while DDL holds or wants its lock, and if it is gone */
    bool is_empty;
    uint64_t size;

    /* These are of all patients with the same root. */
    bool root_is_sized;
    uint64_t root_size; /* of the copies that count against the limit */
} Patient;

typedef struct Ward {
    Patient *patients; /* in the order of their ids, until they are sorted by size */
    size_t count;
    uint64_t spent; /* by the copies that are healing other tables */
} Ward;

/* Whether the leaf at this home has the name now, or has left remains under it. */
static bool has_had_leaf_name(const Remains *remains, uint32_t id, Home home, TableNames names)
{
    for (size_t i = 0; i < remains->holder_count; i++) {
        if (remains->holders[i]->id == id &&
            names_have_same_leaf(names, holder_names(remains, remains->holders[i])))
            return true;
    }
    return names_have_same_leaf(names, home.names);
}

/* The rows of a dropped partition whose name this leaf has taken would go with its truncate. */
static bool has_kept_namesake(const Tracker *tracker, const Remains *remains, uint32_t id,
                              Home home)
{
    if (remains == NULL || tracker->config->source.on_drop == ON_DROP_TRUNCATE ||
        remains_are_foreign(remains, home.root_id, home_is_leaf(home)))
        return false;
    for (size_t i = 0; i < remains->holder_count; i++) {
        const Holder *holder = remains->holders[i];
        const TableState *present = id_map_find(&tracker->state->tables, holder->id);
        bool is_kept = holder->id != id && (present == NULL || present->root_id != home.root_id);

        if (is_kept && has_had_leaf_name(remains, id, home, holder_names(remains, holder)))
            return true;
    }
    return false;
}

/*
 * Fills in what the state knows of the patient. Returns whether the table's name has stood for
 * another root, whose truncate covers all leaves.
 */
static bool examine(const Tracker *tracker, Patient *patient)
{
    TableState *table = patient->table;
    Outline *outline = table_state_outline(table);
    Home home = home_of(tracker_layout(tracker), table->id, outline);
    const Remains *remains = state_find_remains(tracker->state, home.names.schema, home.names.name);
    bool replaces_root = home_is_leaf(home) && table->drift.has_dead_rows &&
                         remains_are_foreign(remains, home.root_id, true);

    patient->is_keyed = outline->n_key > 0;
    patient->may_truncate = tracker_may_truncate(tracker) && !table->drift.spares_rows &&
                            !has_kept_namesake(tracker, remains, table->id, home);
    message_free(outline);
    return replaces_root && patient->may_truncate && !table->drift.is_doubt;
}

static void admit(const Tracker *tracker, Ward *ward)
{
    State *state = tracker->state;
    IdMap replaced_roots = {0};
    TableState *table;

    for (uint32_t id = 0; (table = id_map_next(&state->tables, id)) != NULL; id = table->id) {
        if (table->drift.stage == DRIFT_DUE && table->outline.size == 0)
            drift_clear(&state_change_table(state, table->id)->drift);
        if (table->drift.stage == DRIFT_DUE && examine(tracker, &(Patient){.table = table}))
            id_map_add_id(&replaced_roots, table->root_id);
    }
    for (uint32_t id = 0; (table = id_map_next(&state->tables, id)) != NULL; id = table->id) {
        bool is_sibling = table->drift.stage != DRIFT_NONE && is_followed(table) &&
                          id_map_find(&replaced_roots, table->root_id) != NULL;

        if (table->drift.stage == DRIFT_DUE || is_sibling) {
            ward->patients = xrealloc(ward->patients, ward->count + 1, sizeof(Patient));
            ward->patients[ward->count] = (Patient){.table = state_change_table(state, table->id)};
            (void)examine(tracker, &ward->patients[ward->count++]);
        } else if (table->drift.stage == DRIFT_HEALING) {
            ward->spent += table->drift.size;
        }
    }
    id_map_clear(&replaced_roots, free);
}

/* Asking for a size takes a lock, so a table that DDL holds or waits for is left for later. */
static bool read_sizes(Connection *connection, Ward *ward, Error *error)
{
    Buffer ids = {0};
    PGresult *result;

    for (size_t i = 0; i < ward->count; i++)
        buffer_printf(&ids, "%s%u", i > 0 ? "," : "", ward->patients[i].table->id);
    result = connection_query(
        connection, error,
        "SET LOCAL lock_timeout = '50ms';"
        "SELECT pg_table_size(free), pg_relation_size(free) = 0 FROM (SELECT place, CASE WHEN id"
        " NOT IN (SELECT relation FROM pg_locks WHERE mode = 'AccessExclusiveLock' AND database ="
        "  (SELECT oid FROM pg_database WHERE datname = current_database())"
        "  AND locktype = 'relation')"
        " THEN id END AS free FROM unnest('{%s}'::oid[]) WITH ORDINALITY AS t (id, place) OFFSET 0)"
        " AS t ORDER BY place",
        buffer_text(&ids));
    buffer_free(&ids);
    if (result == NULL)
        return error_has_sqlstate(error, "55P03"); /* lock_not_available */
    for (int row = 0; row < PQntuples(result); row++) {
        ward->patients[row].is_sized = !PQgetisnull(result, row, 0);
        ward->patients[row].size = (uint64_t)result_number(result, row, 0);
        ward->patients[row].is_empty = result_bool(result, row, 1);
    }
    PQclear(result);
    return true;
}

/* A keyless table is always copied after a truncate, since its rows replace nothing. */
static bool wants_copy(const Patient *patient)
{
    const Drift *drift = &patient->table->drift;

    if (!patient->is_keyed && !patient->may_truncate)
        return false;
    if (drift->is_doubt)
        return drift->joins;
    return (drift->lacks_rows && !patient->is_empty) ||
           (drift->has_dead_rows && patient->may_truncate);
}

/* A copy that is due anyway, and that has not begun, sends no more for healing too. */
static bool has_free_copy(const Patient *patient)
{
    const TableState *table = patient->table;

    return table->copy.pending && !table->drift.overtook_copy && table->drift.size == 0 &&
           !(table->drift.has_dead_rows && table->copy.range_count > 0);
}

static int compare_roots(const void *a, const void *b)
{
    const Patient *first = a;
    const Patient *second = b;

    if (first->root_size != second->root_size)
        return first->root_size < second->root_size ? -1 : 1;
    return (first->table->root_id > second->table->root_id) -
           (first->table->root_id < second->table->root_id);
}

static size_t end_of_root(const Ward *ward, size_t first)
{
    size_t end = first;

    while (end < ward->count &&
           ward->patients[end].table->root_id == ward->patients[first].table->root_id)
        end++;
    return end;
}

static void sort_by_root_size(Ward *ward)
{
    qsort(ward->patients, ward->count, sizeof(Patient), compare_roots);
    for (size_t first = 0, end; first < ward->count; first = end) {
        bool is_sized = true;
        uint64_t size = 0;

        end = end_of_root(ward, first);
        for (const Patient *p = &ward->patients[first]; p < &ward->patients[end]; p++) {
            is_sized &= p->is_sized || p->table->drift.is_doubt;
            size += wants_copy(p) && !has_free_copy(p) ? p->size : 0;
        }
        for (Patient *p = &ward->patients[first]; p < &ward->patients[end]; p++) {
            p->root_is_sized = is_sized;
            p->root_size = size;
        }
    }
    qsort(ward->patients, ward->count, sizeof(Patient), compare_roots);
}

static void start_copy(Tracker *tracker, const Patient *patient, bool heals)
{
    TableState *table = patient->table;
    Drift *drift = &table->drift;
    bool is_free = has_free_copy(patient);

    if (!is_free) {
        plan_start_over(tracker->state, tracker->config, table->id);
        plan_await_writers(table);
        table->copy.spares_rows = !patient->may_truncate && !drift->joins;
    }
    table->copy.truncates = heals && drift->has_dead_rows && patient->may_truncate;
    drift->stage = DRIFT_HEALING;
    drift->size = heals && !is_free ? patient->size : 0;
    tracker->plan_changed = true;
}

static void explain_limit(const Tracker *tracker, const Patient *patient, Buffer *why)
{
    int64_t limit = tracker_heal_limit(tracker);

    if (limit == 0) {
        buffer_add_text(why, "snapshot.heal_limit is 0 for this pipeline");
        return;
    }
    buffer_printf(why, "%s copy of %" PRIu64 " kB would pass snapshot.heal_limit, which is ",
                  patient->root_size > (uint64_t)limit ? "its" : "beside others, its",
                  patient->root_size / 1024);
    quantity_print(MEASURE_SIZE, limit, why);
}

static void mark(Tracker *tracker, const Patient *patient)
{
    Drift *drift = &patient->table->drift;
    Buffer why = {0};

    if (drift->is_doubt)
        buffer_add_text(&why, "that is not healed automatically");
    else if (wants_copy(patient))
        explain_limit(tracker, patient, &why);
    else
        buffer_add_text(&why,
                        "healing it would take a truncate, which this pipeline must not send");
    drift->stage = DRIFT_MARKED;
    drift->size = (uint64_t)tracker_heal_limit(tracker);
    stale_show_drift(tracker->config, tracker->state, patient->table, NULL, buffer_text(&why));
    buffer_free(&why);
}

static void treat_root(Tracker *tracker, Ward *ward, size_t first, size_t end)
{
    uint64_t limit = (uint64_t)tracker_heal_limit(tracker);
    uint64_t size = ward->patients[first].root_size;
    bool fits = limit > 0 && (size == 0 || ward->spent + size <= limit);
    bool has_said = false;

    ward->spent += fits ? size : 0;
    for (const Patient *patient = &ward->patients[first]; patient < &ward->patients[end];
         patient++) {
        TableState *table = patient->table;
        const Stale *stale = &table->drift.mark;

        if (!table->drift.has_dead_rows && patient->is_empty && !table->drift.is_doubt &&
            !table->copy.pending) {
            stale_end_drift(tracker->config, tracker->state, table);
        } else if (wants_copy(patient) && (fits || table->drift.joins || has_free_copy(patient))) {
            if (!has_said)
                log_info("copying table \"%s\".\"%s\", since %s", stale->schema, stale->table,
                         stale->cause);
            has_said = true;
            start_copy(tracker, patient, fits);
        } else if (has_free_copy(patient) && !table->drift.is_doubt) {
            table->drift.stage = DRIFT_HEALING;
        } else {
            mark(tracker, patient);
        }
    }
}

bool tracker_heal(Tracker *tracker, Connection *connection, Error *error)
{
    Ward ward = {0};
    bool ok;

    tracker->due_since = 0;
    tracker->heal_at = 0;
    admit(tracker, &ward);
    ok = ward.count == 0 || read_sizes(connection, &ward, error);
    if (ok && ward.count > 0)
        sort_by_root_size(&ward);
    for (size_t first = 0, end; ok && first < ward.count; first = end) {
        end = end_of_root(&ward, first);
        if (ward.patients[first].root_is_sized) {
            treat_root(tracker, &ward, first, end);
            tracker->marks_changed = true;
        } else {
            tracker->due_since = clock_now();
            tracker->quiet_at = clock_now() + LOCK_RETRY;
        }
    }
    free(ward.patients);
    return ok && tracker_flush(tracker, error);
}
