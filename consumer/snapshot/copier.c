/* Gives each chunk its place, and works out what the stream means for the copies under way. */
#include <stdlib.h>

#include "config/shaping.h"
#include "observe/log.h"
#include "snapshot/job.h"
#include "snapshot/plan.h"
#include "snapshot/stale.h"

/* The list is stored whole with each commit. Past this size, copying the table is cheaper. */
enum { MAX_REREAD_BYTES = 256 * 1024 };

#define FIRST_COMPLAINT SECONDS(1)

/*
 * What an open transaction did to a table before it joined the selection is never streamed. So its
 * copy waits for the transactions that are open now, and for no later ones.
 */
bool copier_follow_plan(Copier *copier, Error *error)
{
    TableState *table;
    bool has_looked = false;
    const Job *job;

    for (uint32_t id = 0; (job = id_map_next(&copier->jobs, id)) != NULL;) {
        id = job->id;
        if (id_map_find(&copier->state->tables, id) == NULL)
            job_remove(copier, id);
    }
    for (uint32_t id = 0; (table = id_map_next(&copier->state->tables, id)) != NULL;) {
        if (table->horizon == HORIZON_UNKNOWN || (table->horizon == 0 && table->copy.joined)) {
            if (!has_looked && !open_transactions_read_horizon(copier->connection, copier->standby,
                                                               &copier->horizon, error))
                return false;
            has_looked = true;
            table->horizon = copier->horizon.next;
        }
        job_sync(copier, id = table->id);
    }
    stale_report(copier->state);
    return true;
}

Copier *copier_open(const Config *config, const Source *source, State *state,
                    Connection *connection, bool standby, CopierOutput output, Error *error)
{
    Copier *copier = xcalloc(1, sizeof(*copier));
    size_t count = (size_t)config->snapshot.workers;
    Fetcher model = {.source = source,
                     .beside = connection,
                     .login = &config->snapshot.login,
                     .standby = standby};

    *copier = (Copier){.config = config,
                       .source = source,
                       .state = state,
                       .connection = connection,
                       .standby = standby,
                       .output = output,
                       .workers = workers_open(count, &model, output.wake, output.context),
                       .assignments = xcalloc(count, sizeof(Assignment)),
                       .worker_count = count,
                       .next_hand_out = NEVER,
                       .next_complaint = clock_now() + FIRST_COMPLAINT};
    if (open_transactions_read_horizon(connection, standby, &copier->horizon, error)) {
        /* On a primary, an open one may be a commit that was published and is not visible yet. */
        copier->start_horizon = standby ? 0 : copier->horizon.next;
        if (copier_make_round(copier, error) && copier_follow_plan(copier, error))
            return copier;
    }
    copier_close(copier);
    return NULL;
}

void copier_close(Copier *copier)
{
    const Job *job;

    if (copier == NULL)
        return;
    while ((job = id_map_next(&copier->jobs, 0)) != NULL)
        job_remove(copier, job->id);
    workers_close(copier->workers);
    for (size_t i = 0; i < copier->worker_count; i++)
        task_free(&copier->assignments[i].task);
    free(copier->assignments);
    recent_free(&copier->recent);
    free(copier->known_snapshot);
    free(copier);
}

bool copier_make_round(Copier *copier, Error *error)
{
    PGresult *result;
    const char *snapshot;
    bool ok;
    Lsn end;

    if (copier->standby)
        return true;
    result = connection_query_row(copier->connection, error, "SELECT pg_current_snapshot()");
    if (result == NULL)
        return false;
    snapshot = PQgetvalue(result, 0, 0);
    ok = recent_prune(&copier->recent, snapshot) ||
         fail(error, ERROR_FAILED, "cannot make sense of the snapshot %s", snapshot);
    if (ok && (copier->known_snapshot == NULL || strcmp(copier->known_snapshot, snapshot) != 0)) {
        ok = server_read_committed_end(copier->connection, &end, error);
        if (ok)
            (void)schedule_note_snapshot(copier, snapshot, end);
    }
    PQclear(result);
    return ok;
}

CopierReport copier_report(const Copier *copier)
{
    CopierReport report = {.rows = copier->rows_copied,
                           .waiting_for = copier->awaits_horizon ? copier->horizon.words : ""};

    for (size_t i = 0; i < copier->worker_count; i++)
        report.may_hold_up |=
            copier->assignments[i].job != NULL && copier->assignments[i].job->wants_whole;
    return report;
}

const TableState *copier_next_copy(Copier *copier, uint32_t id)
{
    const Job *job;

    while ((job = id_map_next(&copier->jobs, id)) != NULL) {
        const TableState *table = id_map_find(&copier->state->tables, id = job->id);

        if (table != NULL && table->copy.pending && table->stale.failed_at == 0)
            return table;
    }
    return NULL;
}

/* Chunks go out in the order of their arrival, so that each range's follow one another. */
static bool first_chunk_is_due(const Copier *copier)
{
    return copier->held != NULL && copier->held->view.lsn <= copier->state->position.lsn;
}

Millis copier_deadline(const Copier *copier)
{
    if (workers_have_chunk(copier->workers) || first_chunk_is_due(copier))
        return 0;
    return copier->jobs.count > 0 ? copier->next_hand_out : NEVER;
}

static bool finish_copies(Copier *copier, Error *error)
{
    size_t left = copier->covers;

    for (uint32_t id = 0; left > 0;) {
        Job *job = id_map_next(&copier->jobs, id);

        id = job->id;
        left -= job->cover != NULL;
        if (!job_finish_if_due(copier, job, error))
            return false;
    }
    return true;
}

/* A step publishes one chunk, so a transaction that arrives meanwhile waits for no more. */
bool copier_step(Copier *copier, Error *error)
{
    size_t first = copier->first_served;
    bool published = false;

    for (size_t i = 0;
         i < copier->worker_count && !published && workers_have_chunk(copier->workers); i++) {
        if (!schedule_take(copier, (first + i) % copier->worker_count, 0, &published, error))
            return false;
    }
    if (copier->jobs.count == 0)
        return true;
    /* The workers get their tasks first, so they read on while this chunk is being published. */
    if (clock_now() >= copier->next_hand_out && !schedule_tasks(copier, error))
        return false;
    if (first_chunk_is_due(copier)) {
        Chunk *chunk = copier->held;

        copier->held = chunk->next;
        copier->next_hand_out = 0;
        if (!job_publish_chunk(copier, id_map_find(&copier->jobs, chunk->table_id), chunk, error))
            return false;
    }
    if (!finish_copies(copier, error))
        return false;
    /* The report goes through all tables, so the leaves of a large table share one. */
    if (copier->marks_changed && (copier->jobs.count == 0 || clock_now() >= copier->next_report)) {
        stale_report(copier->state);
        copier->marks_changed = false;
        copier->next_report = clock_now() + SECONDS(1);
    }
    return true;
}

/* Returns the worker that has a task for the job's copy, or the count of workers. */
static size_t find_worker(const Copier *copier, const Job *job)
{
    size_t index = 0;

    while (index < copier->worker_count &&
           (copier->assignments[index].job != job || copier->assignments[index].task.keys.size > 0))
        index++;
    return index;
}

bool copier_holds_up(Copier *copier, const Event *change)
{
    const Job *job;

    if (copier->jobs.count == 0 || (change->op != OP_UPDATE && change->op != OP_DELETE))
        return false;
    job = id_map_find(&copier->jobs, change->table->id);
    if (job == NULL || !(job->wants_whole || change->table->key_count == 0) ||
        find_worker(copier, job) == copier->worker_count)
        return false;
    /* Until the view has arrived, nobody knows whether it sees the change. */
    if (!job->read_whole)
        return true;
    return !view_sees(&job->cover->view, change) &&
           change->id.commit_lsn > job->cover->view.unsure_until;
}

bool copier_step_for(Copier *copier, const Event *change, Millis deadline, Error *error)
{
    size_t index = find_worker(copier, id_map_find(&copier->jobs, change->table->id));
    bool published;

    return schedule_take(copier, index, millis_min(deadline, schedule_turn(copier, index)),
                         &published, error);
}

/*
 * A subscriber may lack the unchanged values of a row that has come to a new key, since the old one
 * may be in another partition or not copied yet. It has never seen those of a row that an update
 * has brought into a publication's row filter, which pgoutput sends as an insert.
 */
static void reread_if_needed(Copier *copier, const Event *change)
{
    const Config *config = copier->config;
    uint32_t id = change->table->id;
    bool is_new_row = change->op == OP_INSERT ? copier->source->plugin->uses_publication
                                              : change->old_key.count > 0;
    TableState *table;
    bool is_listed;
    Job *job;

    if (!(is_new_row || (change->op == OP_UPDATE && config->source.refetch_unchanged)) ||
        change->keyless || !row_has_mark(change->after, VALUE_UNCHANGED))
        return;
    if (is_outbox_table(&config->sink, change->table->schema, change->table->name))
        return;
    job = id_map_find(&copier->jobs, id);
    if (job == NULL && plan_rereads_only_in_copies(config))
        return;
    /* A copy that has not begun to read will see this row. */
    if (job != NULL && job->unread.range_count > 0 && job->unread.shape == 0 &&
        job->tasks + job->held == 0)
        return;
    table = state_change_table(copier->state, id);
    if (table->rereads.size == 0)
        table->rereads_after = change->id.commit_lsn - 1;
    is_listed = plan_add_key(&table->rereads, change->key, "}\n") &&
                table->rereads.size <= MAX_REREAD_BYTES;
    /* A table with no key listed has a job only once a copy is due. */
    if (!is_listed && job == NULL)
        plan_start_over(copier->state, config, id);
    job_sync(copier, id);
    if (!is_listed)
        job_restart(copier, id_map_find(&copier->jobs, id),
                    "its rows with unchanged values cannot be read again one by one");
}

/* While the stream works off a backlog, the chunks that wait for it have seen every change. */
static bool may_overtake(const Copier *copier, const Job *job, const Event *change)
{
    if (job->tasks > 0 || job->held == 0)
        return job->tasks > 0;
    for (const Chunk *chunk = copier->held; chunk != NULL; chunk = chunk->next) {
        if (chunk->table_id == job->id && !view_sees(&chunk->view, change))
            return true;
    }
    return false;
}

static void note_overtaker(Copier *copier, Job *job, const Event *change)
{
    bool may_be_whole = job->wants_whole || change->table->key_count == 0;

    if (may_overtake(copier, job, change) &&
        !overtakers_add(&job->overtakers, change, may_be_whole))
        job_read_again(copier, job);
}

/* A root's truncate concerns its leaves, whose jobs know their root only once they have read. */
static void note_truncate(Copier *copier, const Event *truncate)
{
    uint32_t truncated = truncate->table->id;
    Job *job;

    for (uint32_t id = 0; (job = id_map_next(&copier->jobs, id)) != NULL; id = job->id) {
        if (job->id == truncated)
            continue;
        if (job->read_whole && job->cover->relation->root_id == truncated)
            job_restart(copier, job, "its root was truncated");
        else
            note_overtaker(copier, job, truncate);
    }
}

/* Whether the table's whole copy has seen the change. If that is unclear, it starts over. */
static bool is_covered(Copier *copier, Job *job, const Event *change)
{
    const View *view = &job->cover->view;

    if (change->op == OP_REWRITE)
        return false;
    if (view_sees(view, change))
        return true;
    if (change->id.commit_lsn <= view->unsure_until)
        job_restart(copier, job, "the standby replayed a change just as the copy began");
    else if (!op_is_row(change->op) && !job->all_published)
        job_restart(copier, job, "it was truncated");
    return false;
}

bool copier_admit_change(Copier *copier, const Event *change)
{
    Job *job = copier->jobs.count > 0 ? id_map_find(&copier->jobs, change->table->id) : NULL;

    if (change->op == OP_TRUNCATE)
        note_truncate(copier, change);
    if (job != NULL && job->read_whole && is_covered(copier, job, change))
        return false;
    if (job != NULL)
        note_overtaker(copier, job, change);
    if (!copier->standby)
        recent_add(&copier->recent, change->xid, change->table->id);
    if (change->op == OP_UPDATE || change->op == OP_INSERT)
        reread_if_needed(copier, change);
    return true;
}
