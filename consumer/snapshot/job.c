/* Keeps the jobs, the held chunks and the state in step as chunks are published or fail. */
#include "snapshot/job.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"
#include "observe/log.h"
#include "snapshot/plan.h"
#include "snapshot/stale.h"

/* This is above any transaction's ordinals, so a chunk sorts after the commit that it follows. */
#define FIRST_ORDINAL (UINT64_C(1) << 48)

enum { FIRST_LIMIT = 64, FIRST_REREAD_LIMIT = 256 };

/* A failure that may pass by itself, such as a lost connection, marks a table only if it recurs. */
enum { PASSING_FAILURES = 2 };

/* A reading that other work has spoilt is tried this often before that counts as trouble. */
enum { PASSING_RESTARTS = 5 };

/* Each attempt at a whole table publishes its rows again, so those are spread out further. */
#define FIRST_RETRY_PAUSE ((Millis)500)
#define MAX_RETRY_PAUSE SECONDS(30)
#define MAX_WHOLE_RETRY_PAUSE SECONDS(3600)

void job_recount(Copier *copier, Job *job)
{
    size_t first = overtakers_end(&job->overtakers);

    job->tasks = job->held = 0;
    for (size_t i = 0; i < copier->worker_count; i++) {
        const Assignment *assignment = &copier->assignments[i];

        /* Once a whole table's view is known, its cover speaks for the changes. */
        if (assignment->job == job && (!job->read_whole || assignment->task.keys.size > 0)) {
            job->tasks++;
            first = assignment->overtakers_from < first ? assignment->overtakers_from : first;
        }
    }
    for (const Chunk *chunk = copier->held; chunk != NULL; chunk = chunk->next) {
        if (chunk->table_id == job->id) {
            job->held++;
            first = chunk->overtakers_from < first ? chunk->overtakers_from : first;
        }
    }
    overtakers_forget(&job->overtakers, first);
}

static void drop_cover(Copier *copier, Job *job)
{
    copier->covers -= job->cover != NULL;
    chunk_free(job->cover);
    job->cover = NULL;
    job->ends_at = 0;
    job->read_whole = job->all_published = false;
}

static void drop_tasks_and_chunks(Copier *copier, Job *job, bool spares_copy)
{
    for (size_t i = 0; i < copier->worker_count; i++) {
        const Assignment *assignment = &copier->assignments[i];

        if (assignment->job == job && (!spares_copy || assignment->task.keys.size > 0)) {
            copier->assignments[i].job = NULL;
            workers_cancel(copier->workers, i);
        }
    }
    for (Chunk **link = &copier->held; *link != NULL;) {
        Chunk *chunk = *link;

        if (chunk->table_id == job->id) {
            *link = chunk->next;
            chunk_free(chunk);
        } else {
            link = &chunk->next;
        }
    }
    job->is_rereading = false;
}

static void drop_readings(Copier *copier, Job *job)
{
    drop_tasks_and_chunks(copier, job, false);
    drop_cover(copier, job);
    copy_clear(&job->unread);
    job_recount(copier, job);
}

void job_remove(Copier *copier, uint32_t table_id)
{
    Job *job = id_map_remove(&copier->jobs, table_id);

    if (job != NULL)
        drop_readings(copier, job);
    free(job);
}

/* Cancels the job's tasks, and forgets what has been read and not published. */
static void job_rewind(Copier *copier, Job *job)
{
    const TableState *table = id_map_find(&copier->state->tables, job->id);
    const Copy *copy = &table->copy;

    drop_readings(copier, job);
    job->generation = table->generation;
    job->unread.shape = copy->range_count > 0 ? copy->shape : 0;
    for (size_t i = 0; i < copy->range_count; i++)
        copy_insert_range(&job->unread, i, buffer_bytes(&copy->ranges[i].cursor),
                          buffer_bytes(&copy->ranges[i].end));
    if (copy->pending && copy->range_count == 0)
        copy_insert_range(&job->unread, 0, (Bytes){0}, (Bytes){0});
    copier->rereads_due |= table->rereads.size > 0;
    copier->next_hand_out = 0;
}

void job_sync(Copier *copier, uint32_t table_id)
{
    const TableState *table = id_map_find(&copier->state->tables, table_id);
    Job *job = id_map_find(&copier->jobs, table_id);

    if (table == NULL || (!table->copy.pending && table->rereads.size == 0)) {
        job_remove(copier, table_id);
    } else if (job == NULL || job->generation != table->generation) {
        job_remove(copier, table_id);
        job = xcalloc(1, sizeof(*job));
        *job = (Job){.id = table_id,
                     .horizon = table->horizon > copier->start_horizon ? table->horizon
                                                                       : copier->start_horizon,
                     .limit = FIRST_LIMIT,
                     .reread_limit = FIRST_REREAD_LIMIT};
        id_map_add(&copier->jobs, job);
        job_rewind(copier, job);
    } else if (table->rereads.size > 0 && !job->is_rereading) {
        copier->rereads_due = true;
        copier->next_hand_out = 0;
    }
}

static Millis growing_pause(int count, Millis longest)
{
    return millis_min(longest, FIRST_RETRY_PAUSE << (count < 16 ? count : 16));
}

void job_read_again(Copier *copier, Job *job)
{
    job->limit = job->limit / 2 + 1;
    job_rewind(copier, job);
    if (++job->overtaken <= PASSING_RESTARTS)
        return;
    job->not_before =
        clock_now() + growing_pause(job->overtaken - PASSING_RESTARTS, MAX_RETRY_PAUSE);
    log_warning("the table with OID %u has changed too much during each of the last %d readings "
                "of it; trying again after a pause",
                job->id, job->overtaken);
}

void copy_pass_chunk(Copy *copy, const Chunk *chunk)
{
    Bytes end = buffer_bytes(&chunk->range_end);
    Bytes cursor = buffer_bytes(&chunk->cursor);
    size_t place = 0;

    copy->shape = chunk->relation->shape;
    while (place < copy->range_count && !bytes_equal(buffer_bytes(&copy->ranges[place].end), end))
        place++;
    if (place < copy->range_count)
        copy_remove_range(copy, place);
    if (chunk->ends_range)
        return;
    for (size_t at = 0; at < chunk->bounds.size; at += cursor.size) {
        Bytes bound = {chunk->bounds.data + at, strlen((const char *)chunk->bounds.data + at) + 1};

        copy_insert_range(copy, place++, cursor, bound);
        cursor = bound;
    }
    copy_insert_range(copy, place, cursor, end);
}

/* Takes the names. */
static void mark_stale(Copier *copier, const Job *job, const Chunk *chunk, char *schema, char *name)
{
    Stale *stale = &state_change_table(copier->state, job->id)->stale;
    bool is_news = stale->cause == NULL || strcmp(stale->cause, chunk->error.message) != 0;
    char *command = chunk->command != NULL ? utf8_name(chunk->command)
                                           : stale_command("snapshot", schema, name);

    stale_clear(stale);
    *stale = (Stale){schema, name, utf8_name(chunk->error.message), command, chunk->asked_at};
    if (is_news)
        stale_announce(copier->config, copier->state, id_map_find(&copier->state->tables, job->id));
    if (is_news || job->failures == 1) {
        log_warning(
            "table \"%s\".\"%s\" is stale until its copy passes, which is tried again while "
            "the others go on: %s",
            schema, name, stale->cause);
        stale_report(copier->state);
    }
}

/* Nothing has failed, but a table that keeps starting over never gets its rows out. */
static void note_whole_restart(Copier *copier, Job *job, const char *why)
{
    const Table *table = job->cover->relation->table;
    Millis pause = growing_pause(job->whole_restarts++, MAX_WHOLE_RETRY_PAUSE);
    Chunk failure = {.asked_at = clock_wall_micros()};

    if (job->not_before < clock_now() + pause)
        job->not_before = clock_now() + pause;
    if (job->whole_restarts <= PASSING_RESTARTS)
        return;
    error_set(&failure.error, ERROR_TRANSIENT,
              "the copy of table %s keeps starting over, last because %s; with a primary key it "
              "could go on where it was",
              job->cover->name, why);
    mark_stale(copier, job, &failure, xstrdup(table->schema), xstrdup(table->name));
}

void job_restart(Copier *copier, Job *job, const char *why)
{
    log_info("copying the table with OID %u from its start, because %s", job->id, why);
    if (job->read_whole)
        note_whole_restart(copier, job, why);
    plan_start_over(copier->state, copier->config, job->id);
    job->is_small = false;
    job_rewind(copier, job);
}

bool job_fail(Copier *copier, Job *job, const Chunk *chunk, Error *error)
{
    const TableState *table = id_map_find(&copier->state->tables, job->id);
    bool may_pass = error_is_transient(&chunk->error) || chunk->error.kind == ERROR_STOPPED;
    Millis longest = job->read_whole ? MAX_WHOLE_RETRY_PAUSE : MAX_RETRY_PAUSE;
    char *schema;
    char *name;

    if (table->copy.at_first_start && !may_pass) {
        *error = chunk->error;
        return false;
    }
    job_rewind(copier, job);
    job->not_before = clock_now() + growing_pause(job->failures, longest);
    if ((++job->failures <= PASSING_FAILURES || chunk->error.awaits_scan) && may_pass) {
        log_info("%s; trying that table again", chunk->error.message);
        return true;
    }
    if (!catalog_read_names(copier->connection, job->id, &schema, &name, error))
        return false;
    if (name != NULL)
        mark_stale(copier, job, chunk, schema, name);
    return true;
}

static Event next_event(Copier *copier, Op op, const Table *table, int64_t time)
{
    uint64_t number = position_take_snapshot_number(&copier->state->position);

    return (Event){
        .op = op, .table = table, .id.ordinal = FIRST_ORDINAL + number, .commit_time = time};
}

bool copier_publish_mark(Copier *copier, Op op, const Table *table, Error *error)
{
    Event mark = next_event(copier, op, table, clock_wall_micros());

    return copier->output.publish(copier->output.context, &mark, error);
}

/*
 * A row that is too large, or a table that the rules refuse, must fail before any of the chunk is
 * sent, since a failure after that could only end the session.
 */
static bool check_chunk(const Copier *copier, Chunk *chunk)
{
    const SourceConfig *config = &copier->config->source;
    const CopierOutput *output = &copier->output;
    Event model = {.op = OP_SNAPSHOT_START,
                   .table = chunk->relation->table,
                   .id.commit_lsn = copier->state->position.lsn};
    Event start = model;

    if (!output->check(output->context, &start, &chunk->error))
        return false;
    model.op = OP_READ;
    return config->oversize != OVERSIZE_STOP ||
           chunk->largest_row <= (size_t)config->max_row_size ||
           chunk_emit_rows(chunk, &model, (size_t)config->max_row_size, output->check,
                           output->context, &chunk->error);
}

static bool fail_and_free(Copier *copier, Job *job, Chunk *chunk, Error *error)
{
    bool ok = job_fail(copier, job, chunk, error);

    chunk_free(chunk);
    return ok;
}

static bool publish_rows(Copier *copier, const Chunk *chunk, Error *error)
{
    const Table *table = chunk->relation->table;
    Event model = next_event(copier, OP_READ, table, chunk->read_at);

    if (chunk->reread_bytes == 0) {
        state_change_table(copier->state, table->id)->copy.rows += chunk->rows;
        copier->rows_copied += chunk->rows;
    }
    return chunk_emit_rows(chunk, &model, (size_t)copier->config->source.max_row_size,
                           copier->output.publish, copier->output.context, error);
}

/* They go before the rows, since two spellings of a key can be the same key to a subscriber. */
static bool publish_deletes(Copier *copier, const Chunk *chunk, Error *error)
{
    Event model;

    if (chunk->absent == NULL || chunk->absent->rows == 0)
        return true;
    model = next_event(copier, OP_DELETE, chunk->relation->table, chunk->read_at);
    return chunk_emit_rows(chunk->absent, &model, SIZE_MAX, copier->output.publish,
                           copier->output.context, error);
}

static bool publish_start(Copier *copier, const Chunk *chunk, Error *error)
{
    const Table *table = chunk->relation->table;
    Copy *copy = &state_change_table(copier->state, table->id)->copy;

    log_debug("copying table %s", chunk->name);
    copy->rows = 0;
    copy->joined = false;
    state_change_table(copier->state, table->id)->drift.overtook_copy = false;
    return copier_publish_mark(copier, OP_SNAPSHOT_START, table, error);
}

/* The mark stays until all that was due has been published. */
static void note_success(Copier *copier, Job *job)
{
    TableState *table = state_change_table(copier->state, job->id);

    job->failures = job->overtaken = 0;
    table->stale.failed_at = 0;
    if (table->stale.cause != NULL && !table->copy.pending) {
        log_info("table \"%s\".\"%s\" is no longer stale", table->stale.schema, table->stale.table);
        stale_clear(&table->stale);
        stale_announce(copier->config, copier->state, table);
        stale_report(copier->state);
    }
}

bool job_finish_if_due(Copier *copier, Job *job, Error *error)
{
    TableState *table;
    bool had_drift;
    bool ok;

    if (!job->all_published || copier->state->position.lsn < job->ends_at)
        return true;
    table = state_change_table(copier->state, job->id);
    had_drift = table->drift.stage != DRIFT_NONE;
    log_info("copied %" PRIu64 " rows of table %s", table->copy.rows, job->cover->name);
    copy_clear(&table->copy);
    note_success(copier, job);
    stale_pass_copy(copier->config, copier->state, table);
    copier->marks_changed |= had_drift;
    ok = copier_publish_mark(copier, OP_SNAPSHOT_END, job->cover->relation->table, error);
    drop_cover(copier, job);
    job_sync(copier, job->id);
    return ok;
}

static void keep_cover(Copier *copier, Job *job, Chunk *chunk)
{
    buffer_free(&chunk->values);
    job->cover = chunk;
    copier->covers++;
}

static bool publish_rereads(Copier *copier, Job *job, Chunk *chunk, Error *error)
{
    TableState *table = state_change_table(copier->state, job->id);
    Buffer *rereads = &table->rereads;
    bool ok = publish_deletes(copier, chunk, error) && publish_rows(copier, chunk, error);

    table->rereads_after = job->rest_after;
    rereads->size -= chunk->reread_bytes;
    memmove(rereads->data, rereads->data + chunk->reread_bytes, rereads->size);
    chunk_free(chunk);
    job->is_rereading = false;
    job_sync(copier, job->id);
    return ok;
}

/*
 * A copy begins with a truncate if it heals dead rows, or if the table has got a key since it was
 * partly read whole. That also wipes inserts that the chunk did not see, so the reading begins
 * again after it.
 */
static bool truncate_first(Copier *copier, Job *job, Chunk *chunk, Error *error)
{
    Copy *copy = &state_change_table(copier->state, job->id)->copy;
    bool others = false;
    bool ok = !copy->truncates || job_truncate_others(copier, job, chunk->relation, &others, error);

    if (ok && (copy->truncates || !others))
        ok = job_truncate_own_rows(copier, chunk->relation, error);
    copy->truncates = copy->began_whole = false;
    chunk_free(chunk);
    job_rewind(copier, job);
    return ok;
}

/* Nothing commits in here, so a range's cursor is stored with exactly the rows before it. */
bool job_publish_chunk(Copier *copier, Job *job, Chunk *chunk, Error *error)
{
    Copy *copy = &state_change_table(copier->state, job->id)->copy;
    bool ends_copy = chunk->ends_range && copy->range_count <= 1;

    if (!overtakers_apply(&job->overtakers, chunk)) {
        chunk_free(chunk);
        job_read_again(copier, job);
        return true;
    }
    job_recount(copier, job);
    source_align_details(copier->source, chunk->relation->table);
    if (!check_chunk(copier, chunk))
        return fail_and_free(copier, job, chunk, error);
    if (chunk->starts_copy && (copy->began_whole || copy->truncates))
        return truncate_first(copier, job, chunk, error);
    note_success(copier, job);
    if (chunk->reread_bytes > 0)
        return publish_rereads(copier, job, chunk, error);
    if ((chunk->starts_copy && !publish_start(copier, chunk, error)) ||
        !publish_rows(copier, chunk, error)) {
        chunk_free(chunk);
        return false;
    }
    /*
     * A standby's view may have seen a key change that is yet to come, and that moved a row out of
     * the copy's way. If its unchanged values are read again only during a copy, the copy must
     * last until the stream has passed that view.
     */
    if (plan_rereads_only_in_copies(copier->config))
        job->ends_at = lsn_max(job->ends_at, view_end(&chunk->view));
    /* The last range stays in the state until the end mark is out, since none means "not begun". */
    chunk->ends_range = chunk->ends_range && !ends_copy;
    if (!ends_copy || chunk->cursor.size > 0)
        copy_pass_chunk(copy, chunk);
    if (!ends_copy) {
        chunk_free(chunk);
        return true;
    }
    keep_cover(copier, job, chunk);
    job->all_published = true;
    return job_finish_if_due(copier, job, error);
}

static void explain_whole(const Chunk *chunk)
{
    if (chunk->relation->key_has_drifted)
        log_warning(
            "the collation of the key of table %s has changed its version, so its index may "
            "be out of order and the table is read whole; run REINDEX on it, and then "
            "ALTER COLLATION or ALTER DATABASE with REFRESH",
            chunk->name);
    else if (chunk->relation->key_is_closed)
        log_info("table %s is read whole, since the role has no USAGE on the schema of its key's "
                 "type or collation",
                 chunk->name);
}

static void give_up_healing(Copier *copier, TableState *table)
{
    plan_cancel(copier->state, table->id);
    job_sync(copier, table->id);
    if (table->drift.stage == DRIFT_NONE)
        return;
    table->drift.stage = DRIFT_MARKED;
    table->drift.size = (uint64_t)copier->config->snapshot.heal_limit;
    stale_show_drift(
        copier->config, copier->state, table, NULL,
        "it can be read only whole, after a truncate that this pipeline must not send");
    stale_report(copier->state);
}

/*
 * The copy stays pending, with no cursor, until the stream has passed its view. So a crash before
 * then starts over with the truncate, which makes up for the changes that were left out.
 */
static bool start_whole(Copier *copier, Job *job, Chunk *chunk, Error *error)
{
    TableState *stored = state_change_table(copier->state, job->id);
    bool others = false;
    bool ok;

    if (stored->copy.spares_rows) {
        give_up_healing(copier, stored);
        chunk_free(chunk);
        return true;
    }
    job->wants_whole = true;
    if (!overtakers_apply(&job->overtakers, chunk)) {
        chunk_free(chunk);
        job_read_again(copier, job);
        return true;
    }
    ok = !stored->copy.truncates ||
         job_truncate_others(copier, job, chunk->relation, &others, error);
    stored->copy.truncates = false;
    if (!ok || others) {
        chunk_free(chunk);
        job_rewind(copier, job);
        return ok;
    }
    job->overtaken = 0;
    explain_whole(chunk);
    copy_clear(&job->unread);
    /* The view has the rows that were to be read again, and an older reading would undo it. */
    drop_tasks_and_chunks(copier, job, true);
    buffer_free(&stored->rereads);
    job->read_whole = true;
    job->ends_at = view_end(&chunk->view);
    job_recount(copier, job);
    stored->copy.began_whole = true;
    ok = job_truncate_own_rows(copier, chunk->relation, error) &&
         publish_start(copier, chunk, error) && publish_rows(copier, chunk, error);
    keep_cover(copier, job, chunk);
    return ok;
}

bool job_publish_whole(Copier *copier, Job *job, Chunk *chunk, Error *error)
{
    bool ok;

    if (chunk->outcome == CHUNK_WHOLE_START)
        source_align_details(copier->source, chunk->relation->table);
    if (!check_chunk(copier, chunk))
        return fail_and_free(copier, job, chunk, error);
    if (chunk->outcome == CHUNK_WHOLE_START)
        return start_whole(copier, job, chunk, error);
    /* The job's count goes on, so a table that always fails further on is tried ever less often. */
    state_change_table(copier->state, job->id)->stale.failed_at = 0;
    job->all_published = chunk->outcome == CHUNK_WHOLE_END;
    ok = publish_rows(copier, chunk, error);
    chunk_free(chunk);
    return ok;
}
