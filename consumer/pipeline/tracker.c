#include "pipeline/tracker.h"

#include <stdlib.h>

#define SAMPLE_INTERVAL 200

typedef struct TrackedCopy {
    uint32_t id; /* first, for IdMap */
    uint64_t estimate;
} TrackedCopy;

static bool copier_is_busy(const Tracker *tracker)
{
    return tracker->copier != NULL && copier_report(tracker->copier).busy;
}

static void note_estimate(void *context, uint32_t table_id, uint64_t rows)
{
    TrackedCopy *copy = id_map_find(context, table_id);

    if (copy != NULL)
        copy->estimate = rows;
}

static bool add_new_copies(Tracker *tracker, Error *error)
{
    const TableState *table;
    Buffer ids = {0};
    bool ok;

    for (uint32_t id = 0; (table = copier_next_copy(tracker->copier, id)) != NULL;) {
        id = table->id;
        if (id_map_find(&tracker->copies, id) != NULL)
            continue;
        id_map_add(&tracker->copies, xmemdup(&(TrackedCopy){.id = id}, sizeof(TrackedCopy)));
        buffer_printf(&ids, "%s%u", ids.size > 0 ? "," : "", id);
        tracker->counts.tables_total++;
        if (tracker->phase == PHASE_STARTING)
            tracker->rows_resumed += table->copy.rows;
    }
    ok = ids.size == 0 || catalog_estimate_rows(tracker->connection, buffer_text(&ids),
                                                note_estimate, &tracker->copies, error);
    buffer_free(&ids);
    return ok;
}

static void count_copies(Tracker *tracker)
{
    ProgressCounts *counts = &tracker->counts;
    const TrackedCopy *copy;

    counts->rows_copied = tracker->rows_resumed + copier_report(tracker->copier).rows;
    counts->rows_estimate = counts->rows_copied;
    for (uint32_t id = 0; (copy = id_map_next(&tracker->copies, id)) != NULL;) {
        const TableState *table = id_map_find(&tracker->session->state.tables, id = copy->id);

        if (table == NULL || !table->copy.pending) {
            free(id_map_remove(&tracker->copies, id));
            counts->tables_copied++;
        } else if (copy->estimate > table->copy.rows) {
            counts->rows_estimate += copy->estimate - table->copy.rows;
        }
    }
}

/* A copy is not over until its end is stored. */
static bool is_copying(const Tracker *tracker)
{
    return tracker->copies.count > 0 ||
           (tracker->phase == PHASE_COPYING_TABLES && tracker->session->state.changed.count > 0);
}

static bool sample(Tracker *tracker, Error *error)
{
    Lsn position = tracker->session->state.position.lsn;

    if (tracker->copier != NULL) {
        if (!add_new_copies(tracker, error))
            return false;
        count_copies(tracker);
    }
    if (is_copying(tracker)) {
        tracker->phase = PHASE_COPYING_TABLES;
    } else if (tracker->phase != PHASE_STREAMING) {
        if (tracker->phase != PHASE_CATCHING_UP &&
            !server_read_wal_end(tracker->connection, &tracker->target, error))
            return false;
        tracker->phase = position < tracker->target ? PHASE_CATCHING_UP : PHASE_STREAMING;
    }
    tracker->counts.bytes_left =
        tracker->phase == PHASE_CATCHING_UP ? tracker->target - position : 0;
    tracker->next_sample =
        tracker->phase == PHASE_STREAMING ? NEVER : clock_now() + SAMPLE_INTERVAL;
    progress_enter_with(tracker->phase, tracker->counts);
    if (tracker->phase == PHASE_COPYING_TABLES)
        progress_wait(0, copier_report(tracker->copier).waiting_for);
    return true;
}

static bool phase_is_over(const Tracker *tracker)
{
    const State *state = &tracker->session->state;

    if (tracker->phase == PHASE_CATCHING_UP)
        return state->position.lsn >= tracker->target;
    return !copier_is_busy(tracker) && state->changed.count == 0;
}

bool tracker_follow(Tracker *tracker, Error *error)
{
    return tracker->phase == PHASE_STREAMING ||
           (!phase_is_over(tracker) && clock_now() < tracker->next_sample) ||
           sample(tracker, error);
}

bool tracker_notice_copies(Tracker *tracker, Error *error)
{
    return !copier_is_busy(tracker) || sample(tracker, error);
}

void tracker_close(Tracker *tracker)
{
    id_map_clear(&tracker->copies, free);
}
