/* Decides what the copier does next, and what the stream means for the copies under way. */
#include <stdlib.h>

#include "format/json_value.h"
#include "observe/log.h"
#include "snapshot/job.h"
#include "snapshot/plan.h"
#include "source/open_transactions.h"

enum {
    MAX_HELD_CHUNKS = 256,
    /* The list is stored whole with each commit. Past this, copying the table is the cheaper. */
    MAX_REREAD_BYTES = 256 * 1024,
    OLD_TRANSACTIONS_POLL = 100,
    FIRST_COMPLAINT = 1000,
    COMPLAINT_INTERVAL = 30000
};

void copier_follow_plan(Copier *copier)
{
    const TableState *table;
    const Job *job;

    for (uint32_t id = 0; (job = id_map_next(&copier->jobs, id)) != NULL;)
        job_sync(copier, id = job->id);
    for (uint32_t id = 0; (table = id_map_next(&copier->state->tables, id)) != NULL;)
        job_sync(copier, id = table->id);
}

static void remove_jobs(Copier *copier)
{
    const Job *job;

    while ((job = id_map_next(&copier->jobs, 0)) != NULL)
        job_remove(copier, job->id);
}

bool copier_await_open_transactions(Copier *copier, Error *error)
{
    if (copier->fetcher.standby)
        return true;
    free(copier->old_xids);
    copier->old_xids = open_transactions_list(copier->connection, error);
    return copier->old_xids != NULL;
}

Copier *copier_open(const Config *config, State *state, Connection *connection, bool standby,
                    CopierOutput output, Error *error)
{
    Copier *copier = xcalloc(1, sizeof(*copier));

    *copier = (Copier){.config = config,
                       .state = state,
                       .connection = connection,
                       .output = output,
                       .fetcher = {.beside = connection, .standby = standby},
                       .next_read = NEVER,
                       .next_complaint = clock_now() + FIRST_COMPLAINT};
    /* Any of these may be a commit that a predecessor published, and that is not visible yet. */
    if (!copier_await_open_transactions(copier, error) || !copier_make_round(copier, error)) {
        copier_close(copier);
        return NULL;
    }
    copier_follow_plan(copier);
    return copier;
}

void copier_close(Copier *copier)
{
    if (copier == NULL)
        return;
    remove_jobs(copier);
    fetch_free(&copier->fetcher);
    recent_free(&copier->recent);
    free(copier->old_xids);
    free(copier);
}

static bool check_old_transactions(Copier *copier, Error *error)
{
    Buffer blocker = {0};
    bool ok = copier->old_xids == NULL ||
              open_transactions_describe(copier->connection, copier->old_xids, &blocker, error);

    print_to(copier->old_blocker, sizeof(copier->old_blocker), "%s", buffer_text(&blocker));
    if (ok && blocker.size == 0) {
        free(copier->old_xids);
        copier->old_xids = NULL;
    } else if (ok && copier->jobs.count > 0 && clock_now() >= copier->next_complaint) {
        copier->next_complaint = clock_now() + COMPLAINT_INTERVAL;
        log_info("copying waits for a transaction from before the start: %s",
                 buffer_text(&blocker));
    }
    buffer_free(&blocker);
    return ok;
}

bool copier_make_round(Copier *copier, Error *error)
{
    PGresult *result;
    const char *snapshot;
    bool ok;

    if (copier->jobs.count == 0)
        fetch_close(&copier->fetcher);
    if (copier->fetcher.standby)
        return true;
    result = connection_query_row(copier->connection, error, "SELECT pg_current_snapshot()");
    if (result == NULL)
        return false;
    snapshot = PQgetvalue(result, 0, 0);
    ok = recent_prune(&copier->recent, snapshot)
             ? fetch_note_snapshot(&copier->fetcher, copier->connection, snapshot, error)
             : fail(error, ERROR_FAILED, "cannot make sense of the snapshot %s", snapshot);
    PQclear(result);
    return ok && check_old_transactions(copier, error);
}

CopierReport copier_report(const Copier *copier)
{
    return (CopierReport){copier->jobs.count > 0, copier->rows_copied, copier->old_blocker};
}

const TableState *copier_next_copy(Copier *copier, uint32_t id)
{
    const Job *job;

    while ((job = id_map_next(&copier->jobs, id)) != NULL) {
        const TableState *table = id_map_find(&copier->state->tables, id = job->id);

        if (table != NULL && table->copy.pending)
            return table;
    }
    return NULL;
}

static bool has_room(const Copier *copier)
{
    size_t bytes = 0;
    size_t count = 0;

    for (const Chunk *chunk = copier->held; chunk != NULL; chunk = chunk->next, count++)
        bytes += chunk->values.size;
    return bytes < 2 * (size_t)copier->config->snapshot.chunk_size && count < MAX_HELD_CHUNKS;
}

Millis copier_deadline(const Copier *copier)
{
    if (copier->jobs.count == 0)
        return NEVER;
    if (copier->held != NULL && copier->held->view.lsn <= copier->state->position.lsn)
        return 0;
    return has_room(copier) ? copier->next_read : NEVER;
}

static bool wants_copy(const Copier *copier, const Job *job)
{
    (void)copier;
    return !job->all_read;
}

static bool wants_reread(const Copier *copier, const Job *job)
{
    const TableState *table = id_map_find(&copier->state->tables, job->id);

    return !job->rereading && table->rereads.size > 0;
}

/* The first job after `id`, going round, that wants work and may have it now. Lowers `later`. */
static Job *pick_job(Copier *copier, uint32_t id, bool (*wants)(const Copier *, const Job *),
                     Millis *later)
{
    for (size_t left = copier->jobs.count; left > 0; left--) {
        Job *job = id_map_next(&copier->jobs, id);

        if (job == NULL)
            job = id_map_next(&copier->jobs, 0);
        id = job->id;
        if (wants(copier, job) && job->not_before <= clock_now())
            return job;
        if (wants(copier, job))
            *later = millis_min(*later, job->not_before);
    }
    return NULL;
}

static bool read_something(Copier *copier, Error *error)
{
    Millis later = NEVER;
    Job *reread =
        copier->rereads_due ? pick_job(copier, copier->last_reread, wants_reread, &later) : NULL;
    Job *copy = NULL;

    copier->rereads_due = reread != NULL || later != NEVER;
    if (clock_now() >= copier->paid_until)
        copy = pick_job(copier, copier->current - 1, wants_copy, &later);
    else
        later = millis_min(later, copier->paid_until);
    copier->rereads_next = !copier->rereads_next;
    if (reread != NULL && (copy == NULL || copier->rereads_next)) {
        copier->last_reread = reread->id;
        return read_keys_again(copier, reread, error);
    }
    if (copy == NULL) {
        copier->next_read = later;
        return true;
    }
    copier->current = copy->id;
    return read_next_chunk(copier, copy, error);
}

static bool retire_covers(Copier *copier, Error *error)
{
    size_t left = copier->covers;

    for (uint32_t id = 0; left > 0;) {
        const Job *job = id_map_next(&copier->jobs, id);
        const Chunk *cover = job->cover;

        id = job->id;
        left -= cover != NULL;
        if (cover != NULL && copier->state->position.lsn >= view_end(&cover->view)) {
            if (!job_publish_end(copier, cover, error))
                return false;
            job_remove(copier, id);
            job_sync(copier, id);
        }
    }
    return true;
}

bool copier_step(Copier *copier, Error *error)
{
    if (copier->jobs.count == 0)
        return true;
    /* Otherwise what is held goes out while the server works on the next chunk. */
    if (clock_now() < copier->next_read || !has_room(copier))
        return job_publish_passed(copier, error) && retire_covers(copier, error);
    if (!check_old_transactions(copier, error))
        return false;
    if (copier->old_xids != NULL) {
        copier->next_read = clock_now() + OLD_TRANSACTIONS_POLL;
        return true;
    }
    return read_something(copier, error) && retire_covers(copier, error);
}

/* Forgets what has been read and not published. */
static void rewind_jobs(Copier *copier)
{
    while (copier->held != NULL) {
        uint32_t id = copier->held->relation->table->id;

        job_remove(copier, id);
        job_sync(copier, id);
    }
}

bool copier_before_transaction(Copier *copier, const Event *transaction, Error *error)
{
    Lsn flushed = transaction->id.commit_lsn;

    while (copier->held != NULL && !view_sees(&copier->held->view, transaction)) {
        /* It may have seen asynchronous commits after this one, which a crash could take back. */
        if (copier->held->view.lsn > flushed &&
            !fetch_flushed_lsn(&copier->fetcher, &flushed, error))
            return false;
        if (copier->held->view.lsn > flushed)
            rewind_jobs(copier);
        else if (!job_publish_first(copier, error))
            return false;
    }
    return true;
}

static bool has_unchanged(Row row)
{
    for (size_t i = 0; i < row.count; i++) {
        if (value_kind(row.fields[i].value) == VALUE_UNCHANGED)
            return true;
    }
    return false;
}

/* False for a key that JSON would not bring back as it is. */
static bool add_key_line(Buffer *lines, Row key)
{
    for (size_t i = 0; i < key.count; i++) {
        Value value;

        buffer_printf(lines, "%c\"%zu\":", i == 0 ? '{' : ',', i);
        if (!value_decode(key.fields[i].value, &value) || value.kind == VALUE_JSON ||
            value.kind == VALUE_RAW_TEXT || !json_add_value(lines, &value))
            return false;
    }
    buffer_add_text(lines, "}\n");
    return true;
}

/* A subscriber may hold the old row in another partition, or not have it yet. */
static void reread_if_needed(Copier *copier, const Event *update)
{
    const Config *config = copier->config;
    uint32_t id = update->table->id;
    const Job *job;
    TableState *table;

    if ((update->old_key.count == 0 && !config->source.refetch_unchanged) || update->keyless ||
        !has_unchanged(update->after))
        return;
    job = id_map_find(&copier->jobs, id);
    if (job == NULL && plan_rereads_only_in_copies(config))
        return;
    /* A copy that has read nothing yet will see this row. */
    if (job != NULL && !job->all_read && job->shape == 0)
        return;
    table = state_change_table(copier->state, id);
    if (add_key_line(&table->rereads, update->key) && table->rereads.size <= MAX_REREAD_BYTES)
        job_sync(copier, id);
    else
        job_restart(copier, id, "its rows with unchanged values cannot be read again one by one");
}

/* A truncate of the root that a leaf's copy has seen comes after that copy, and wipes it. */
static void recopy_wiped_leaves(Copier *copier, const Event *truncate)
{
    const Job *job;

    for (uint32_t id = 0; (job = id_map_next(&copier->jobs, id)) != NULL;) {
        id = job->id;
        if (job->read_whole && job->cover->relation->root_id == truncate->table->id &&
            id != truncate->table->id)
            job_restart(copier, id, "its root was truncated");
    }
}

static bool is_covered(Copier *copier, const Event *change)
{
    const Job *job = id_map_find(&copier->jobs, change->table->id);

    if (change->op == OP_TRUNCATE)
        recopy_wiped_leaves(copier, change);
    if (job == NULL || !job->read_whole || change->op == OP_REWRITE)
        return false;
    if (view_sees(&job->cover->view, change))
        return true;
    if (change->id.commit_lsn <= job->cover->view.unsure_until)
        job_restart(copier, job->id, "the standby replayed a change just as the copy began");
    return false;
}

bool copier_admit_change(Copier *copier, const Event *change)
{
    if (copier->covers > 0 && is_covered(copier, change))
        return false;
    if (!copier->fetcher.standby)
        recent_add(&copier->recent, change->xid, change->table->id);
    if (change->op == OP_UPDATE)
        reread_if_needed(copier, change);
    return true;
}
