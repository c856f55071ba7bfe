/* The three ways to read: the next chunk in key order, a whole table, and single keys again. */
#include <inttypes.h>

#include "observe/log.h"
#include "service/signals.h"
#include "snapshot/job.h"
#include "snapshot/plan.h"

enum {
    VIEW_TRIES = 20,
    VIEW_RETRY_PAUSE = 2,
    BUSY_PAUSE = 500,
    RESTART_PAUSE = 5000,
    COMPLAINT_INTERVAL = 30000,
    MAX_LIMIT = 1000000,
    MAX_LOST_CURSORS = 2,
    BREATH = 100
};

/* Under a low cap, chunks shrink, so that it holds over short stretches too. */
static size_t chunk_budget(const Copier *copier)
{
    const SnapshotConfig *config = &copier->config->snapshot;
    int64_t quarter = config->max_rate / 4 + 1;

    return (size_t)(config->max_rate > 0 && quarter < config->chunk_size ? quarter
                                                                         : config->chunk_size);
}

static void spend(Copier *copier, Millis began, size_t bytes)
{
    int64_t rate = copier->config->snapshot.max_rate;

    copier->paid_until = began + (rate > 0 ? (Millis)bytes * 1000 / rate : 0);
    copier->next_read = copier->paid_until;
}

static void put_off(Job *job, const Chunk *chunk, const char *why)
{
    job->not_before = clock_now() + BUSY_PAUSE;
    if (clock_now() >= job->next_complaint) {
        job->next_complaint = clock_now() + COMPLAINT_INTERVAL;
        log_info("the copy of table %s waits for %s", chunk->name, why);
    }
}

/* Some keys print as text that never casts back, such as a regproc with namesakes. */
static bool can_resume(const Job *job, const Chunk *chunk)
{
    return relation_has_order(chunk->relation) && job->lost_cursors < MAX_LOST_CURSORS;
}

/* Sets `*chunk` to NULL if the job was put off or is over, and then `job` may be gone. */
static bool begin_chunk(Copier *copier, Job *job, Chunk **chunk, Error *error)
{
    for (int tries = 1;; tries++) {
        Begun begun = fetch_begin(&copier->fetcher, job->id, chunk, error);
        const View *view = &(*chunk)->view;
        uint64_t unseen = begun == BEGUN && !view->standby
                              ? recent_find_unseen(&copier->recent, view, job->id)
                              : 0;
        /* A table with no key to restate rows by wants a view that is sure of every commit. */
        bool wants_better = begun == BEGUN && view->unsure_until > view->lsn &&
                            !can_resume(job, *chunk) && tries < VIEW_TRIES;
        char why[128] = "a lock";

        if (begun == BEGUN && unseen == 0 && !wants_better)
            return true;
        fetch_end(&copier->fetcher);
        if (unseen != 0)
            print_to(why, sizeof(why),
                     "xid %" PRIu64 ", which is committed but not visible: is a synchronous "
                     "standby away?",
                     unseen);
        if (begun == BEGUN_BUSY || (unseen != 0 && tries == VIEW_TRIES))
            put_off(job, *chunk, why);
        chunk_free(*chunk);
        *chunk = NULL;
        if (begun == BEGUN_GONE) {
            plan_cancel(copier->state, job->id);
            job_sync(copier, job->id);
        }
        if (begun != BEGUN || tries == VIEW_TRIES)
            return begun != BEGUN_FAILED;
        if (!pause_for(VIEW_RETRY_PAUSE, error))
            return false;
    }
}

/* Frees the job, and returns its successor. */
static Job *restart(Copier *copier, const Job *job, const char *why)
{
    uint32_t id = job->id;
    int lost_cursors = job->lost_cursors;
    Job *successor;

    job_restart(copier, id, why);
    successor = id_map_find(&copier->jobs, id);
    successor->lost_cursors = lost_cursors;
    return successor;
}

static bool breathe_until(Copier *copier, Millis until, Error *error)
{
    do {
        if (!pause_for(millis_min(clock_until(until), BREATH), error) ||
            !copier->output.breathe(copier->output.context, error))
            return false;
    } while (clock_now() < until);
    return true;
}

/*
 * With no cursor, all of it is read under one view while the stream waits. The copy stays pending
 * until the stream has passed that view, so a crash before then starts over with the truncate.
 * The query has been asked.
 */
static bool read_whole(Copier *copier, Job *job, Chunk *chunk, Error *error)
{
    Fetcher *fetcher = &copier->fetcher;
    const Table *table = chunk->relation->table;
    bool ok;

    job_keep_cover(copier, job, chunk);
    job->read_whole = true;
    fetcher->connection->on_wait = copier->output.breathe;
    fetcher->connection->on_wait_context = copier->output.context;
    ok = copier_publish_mark(copier, table_is_leaf(table) ? OP_TRUNCATE_PARTITION : OP_TRUNCATE,
                             table, error) &&
         job_publish_start(copier, chunk, error);
    while (ok && fetcher->copying) {
        Millis began = clock_now();

        ok = fetch_rows(fetcher, chunk, chunk_budget(copier), error);
        spend(copier, began, chunk->values.size);
        ok = ok && job_publish_rows(copier, chunk, error) &&
             breathe_until(copier, copier->paid_until, error);
    }
    fetcher->connection->on_wait = NULL;
    buffer_free(&chunk->values);
    fetch_end(fetcher);
    if (ok || !fetch_met_lock(error))
        return ok;
    restart(copier, job, "its TOAST index is locked")->not_before = clock_now() + RESTART_PAUSE;
    return true;
}

static size_t count_values(Bytes cursor)
{
    size_t count = 0;

    for (size_t i = 0; i < cursor.size; i++)
        count += cursor.data[i] == '\0';
    return count;
}

/* The first query has been asked. The limit aims at the budget, and this is the hard bound. */
static bool fill_chunk(Copier *copier, Job *job, Chunk *chunk, size_t depth, Error *error)
{
    Fetcher *fetcher = &copier->fetcher;
    size_t max_bytes = chunk_budget(copier) / 2 * 3 + 1;

    for (;;) {
        if (!fetch_rows(fetcher, chunk, max_bytes, error))
            return false;
        if (fetcher->copying || chunk->rows == job->limit)
            return true;
        if (depth <= 1) {
            chunk->ends_copy = true;
            return true;
        }
        if (!fetch_ask_after(fetcher, chunk, buffer_bytes(&job->cursor), --depth,
                             job->limit - chunk->rows, error))
            return false;
    }
}

static void advance_job(Copier *copier, Job *job, const Chunk *chunk)
{
    size_t row_size = chunk->values.size / (chunk->rows + (chunk->rows == 0)) + 1;
    size_t fitting = chunk_budget(copier) / row_size + 1;

    job->shape = chunk->relation->shape;
    job->all_read = chunk->ends_copy;
    job->limit = fitting < job->limit * 16 ? fitting : job->limit * 16;
    job->limit = job->limit < MAX_LIMIT ? job->limit : MAX_LIMIT;
    job->cursor.size = 0;
    buffer_add(&job->cursor, chunk->cursor.data, chunk->cursor.size);
}

/* A stored key may no longer cast, as when an enum's label or a regclass has been renamed. */
static bool is_stale_key(const Error *error)
{
    return (strncmp(error->sqlstate, "22", 2) == 0 && error->kind != ERROR_OPERATOR) ||
           (strncmp(error->sqlstate, "42", 2) == 0 && !error_has_sqlstate(error, "42501"));
}

/* Takes the chunk. */
static bool end_failed_read(Copier *copier, Job *job, Chunk *chunk, bool used_keys, Error *error)
{
    bool locked = fetch_met_lock(error);
    bool stale = used_keys && is_stale_key(error);

    if (locked)
        put_off(job, chunk, "a lock");
    else if (stale)
        restart(copier, job, "a key that was stored cannot be looked up")->lost_cursors++;
    chunk_free(chunk);
    fetch_end(&copier->fetcher);
    return locked || stale;
}

bool read_next_chunk(Copier *copier, Job *job, Error *error)
{
    Millis began = clock_now();
    size_t depth = count_values(buffer_bytes(&job->cursor));
    Chunk *chunk;

    if (!begin_chunk(copier, job, &chunk, error))
        return false;
    if (chunk == NULL)
        return true;
    if (job->shape != 0 &&
        (job->shape != chunk->relation->shape || depth != chunk->relation->table->key_count)) {
        fetch_end(&copier->fetcher);
        chunk_free(chunk);
        job_restart(copier, job->id, "its file, key or name has changed");
        return true;
    }
    if (!can_resume(job, chunk))
        return fetch_ask_all(&copier->fetcher, chunk, error)
                   ? read_whole(copier, job, chunk, error)
                   : end_failed_read(copier, job, chunk, false, error);
    chunk->starts_copy = job->shape == 0;
    if (!fetch_ask_after(&copier->fetcher, chunk, buffer_bytes(&job->cursor), depth, job->limit,
                         error))
        return end_failed_read(copier, job, chunk, depth > 0, error);
    /* While the server works on this chunk. Our own job cannot end there: it has rows left. */
    if (!job_publish_passed(copier, error)) {
        chunk_free(chunk);
        return false;
    }
    if (!fill_chunk(copier, job, chunk, depth, error))
        return end_failed_read(copier, job, chunk, depth > 0, error);
    fetch_end(&copier->fetcher);
    spend(copier, began, chunk->values.size);
    advance_job(copier, job, chunk);
    job_hold(copier, chunk);
    return true;
}

static Bytes first_lines(const Buffer *lines, size_t count)
{
    size_t size = 0;

    while (size < lines->size && count > 0)
        count -= lines->data[size++] == '\n';
    return (Bytes){lines->data, size};
}

bool read_keys_again(Copier *copier, Job *job, Error *error)
{
    const TableState *table = id_map_find(&copier->state->tables, job->id);
    Bytes keys = first_lines(&table->rereads, job->reread_limit);
    Fetcher *fetcher = &copier->fetcher;
    Chunk *chunk;
    bool too_big;

    if (!begin_chunk(copier, job, &chunk, error))
        return false;
    if (chunk == NULL)
        return true;
    chunk->reread_bytes = keys.size;
    /* A table that has lost its key has no row to put right. */
    if (chunk->relation->table->key_count > 0 &&
        (!fetch_ask_keys(fetcher, chunk, keys, error) ||
         !fetch_rows(fetcher, chunk,
                     job->reread_limit > 1 ? (size_t)copier->config->snapshot.chunk_size : SIZE_MAX,
                     error)))
        return end_failed_read(copier, job, chunk, true, error);
    too_big = fetcher->copying;
    fetch_end(fetcher);
    if (too_big) {
        job->reread_limit = chunk->rows / 2 + (chunk->rows < 2);
        chunk_free(chunk);
    } else {
        job->rereading = true;
        job_hold(copier, chunk);
    }
    return true;
}
