/* Keeps the jobs, the held chunks and the state in step as chunks are published. */
#include "snapshot/job.h"

#include <inttypes.h>
#include <stdlib.h>

#include "observe/log.h"
#include "snapshot/plan.h"

/* Above any transaction's ordinals, so that a chunk sorts after the commit that it follows. */
#define FIRST_ORDINAL (UINT64_C(1) << 48)

enum { FIRST_LIMIT = 64, FIRST_REREAD_LIMIT = 256 };

void job_remove(Copier *copier, uint32_t table_id)
{
    Job *job = id_map_remove(&copier->jobs, table_id);

    if (job == NULL)
        return;
    for (Chunk **link = &copier->held; *link != NULL;) {
        Chunk *chunk = *link;

        if (chunk->relation->table->id == table_id) {
            *link = chunk->next;
            chunk_free(chunk);
        } else {
            link = &chunk->next;
        }
    }
    copier->covers -= job->cover != NULL;
    chunk_free(job->cover);
    buffer_free(&job->cursor);
    free(job);
}

void job_sync(Copier *copier, uint32_t table_id)
{
    const TableState *table = id_map_find(&copier->state->tables, table_id);
    Job *job = id_map_find(&copier->jobs, table_id);

    if (table == NULL || (!table->copy.pending && table->rereads.size == 0)) {
        job_remove(copier, table_id);
        return;
    }
    copier->rereads_due |= table->rereads.size > 0;
    copier->next_read = millis_min(copier->next_read, clock_now());
    if (job != NULL && job->generation == table->generation)
        return;
    job_remove(copier, table_id);
    job = xcalloc(1, sizeof(*job));
    *job = (Job){.id = table_id,
                 .generation = table->generation,
                 .shape = table->copy.shape,
                 .all_read = !table->copy.pending,
                 .limit = FIRST_LIMIT,
                 .reread_limit = FIRST_REREAD_LIMIT};
    buffer_add(&job->cursor, table->copy.cursor.data, table->copy.cursor.size);
    id_map_add(&copier->jobs, job);
}

void job_restart(Copier *copier, uint32_t table_id, const char *why)
{
    log_info("copying the table with OID %u from its start, because %s", table_id, why);
    plan_restart_copy(copier->state, table_id, false);
    job_sync(copier, table_id);
}

void job_hold(Copier *copier, Chunk *chunk)
{
    Chunk **link = &copier->held;

    while (*link != NULL)
        link = &(*link)->next;
    *link = chunk;
}

void job_keep_cover(Copier *copier, Job *job, Chunk *chunk)
{
    job->cover = chunk;
    job->all_read = true;
    copier->covers++;
}

static Event next_event(Copier *copier, Op op, const Table *table, int64_t time)
{
    return (Event){.op = op,
                   .table = table,
                   .id.ordinal = FIRST_ORDINAL + copier->state->position.snapshot_sequence++,
                   .commit_time = time};
}

bool copier_publish_mark(Copier *copier, Op op, const Table *table, Error *error)
{
    Event mark = next_event(copier, op, table, clock_wall_micros());

    return copier->output.publish(copier->output.context, &mark, error);
}

bool job_publish_rows(Copier *copier, Chunk *chunk, Error *error)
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

bool job_publish_start(Copier *copier, const Chunk *chunk, Error *error)
{
    const Table *table = chunk->relation->table;

    log_debug("copying table %s", chunk->name);
    state_change_table(copier->state, table->id)->copy.rows = 0;
    return copier_publish_mark(copier, OP_SNAPSHOT_START, table, error);
}

bool job_publish_end(Copier *copier, const Chunk *chunk, Error *error)
{
    const Table *table = chunk->relation->table;
    Copy *copy = &state_change_table(copier->state, table->id)->copy;

    log_info("copied %" PRIu64 " rows of table %s", copy->rows, chunk->name);
    buffer_free(&copy->cursor);
    *copy = (Copy){0};
    return copier_publish_mark(copier, OP_SNAPSHOT_END, table, error);
}

static void note_published(Copier *copier, const Chunk *chunk)
{
    uint32_t id = chunk->relation->table->id;
    TableState *table = state_change_table(copier->state, id);

    if (chunk->reread_bytes > 0) {
        Job *job = id_map_find(&copier->jobs, id);

        job->rereading = false;
        table->rereads.size -= chunk->reread_bytes;
        memmove(table->rereads.data, table->rereads.data + chunk->reread_bytes,
                table->rereads.size);
    } else if (chunk->rows > 0) {
        table->copy.shape = chunk->relation->shape;
        table->copy.cursor.size = 0;
        buffer_add(&table->copy.cursor, chunk->cursor.data, chunk->cursor.size);
    }
}

/* A key change that the chunk saw, and that is yet to come, may have moved a row out of its way. */
static bool ends_too_early(const Copier *copier, const Chunk *chunk)
{
    return chunk->ends_copy && plan_rereads_only_in_copies(copier->config) &&
           copier->state->position.lsn < view_end(&chunk->view);
}

/* Nothing commits in between, so the cursor is stored with exactly these rows. */
bool job_publish_first(Copier *copier, Error *error)
{
    Chunk *chunk = copier->held;
    uint32_t id = chunk->relation->table->id;
    bool ok;

    copier->held = chunk->next;
    note_published(copier, chunk);
    ok = (!chunk->starts_copy || job_publish_start(copier, chunk, error)) &&
         job_publish_rows(copier, chunk, error);
    if (ends_too_early(copier, chunk)) {
        job_keep_cover(copier, id_map_find(&copier->jobs, id), chunk);
        buffer_free(&chunk->values);
        return ok;
    }
    ok = ok && (!chunk->ends_copy || job_publish_end(copier, chunk, error));
    if (chunk->ends_copy || chunk->reread_bytes > 0)
        job_sync(copier, id);
    chunk_free(chunk);
    return ok;
}

bool job_publish_passed(Copier *copier, Error *error)
{
    while (copier->held != NULL && copier->held->view.lsn <= copier->state->position.lsn) {
        if (!job_publish_first(copier, error))
            return false;
    }
    return true;
}
