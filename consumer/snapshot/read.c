/*
 * What a worker does with a task. There are three ways to read: the next chunk of a range in key
 * order, a whole table under one view, and single keys again.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "position/table_state.h"
#include "service/signals.h"
#include "snapshot/workers.h"

enum { VIEW_TRIES = 20, VIEW_RETRY_PAUSE = 2, FIRST_PAGES = 8 };

/* A range is split only into parts of at least this many chunks. */
enum { LEAST_CHUNKS_IN_PART = 2 };

/* The budget is an aim, which rows of uneven size can miss. This is the bound. */
static size_t hard_limit(const Task *task)
{
    return task->budget / 2 * 3 + 1;
}

static bool must_read_whole(const Task *task, const Chunk *chunk)
{
    return task->keys.size == 0 && (task->whole || !relation_has_order(chunk->relation));
}

/* Returns a published transaction on the table that the view does not see, or 0. */
static uint64_t find_unseen(const Task *task, const View *view)
{
    const uint64_t *xids = (const uint64_t *)task->must_see.data;

    for (size_t i = 0; i < task->must_see.size / sizeof(*xids); i++) {
        if (!view_sees_xid(view, xids[i]))
            return xids[i];
    }
    return 0;
}

static Chunk *end_with(Fetcher *fetcher, Chunk *chunk, Outcome outcome)
{
    chunk->outcome = outcome;
    fetch_end(fetcher);
    return chunk;
}

static Chunk *end_for_restart(Fetcher *fetcher, Chunk *chunk, Outcome outcome, const char *why)
{
    error_set(&chunk->error, ERROR_TRANSIENT, "%s", why);
    return end_with(fetcher, chunk, outcome);
}

/* A stored key may no longer cast, as when an enum's label or a regclass has been renamed. */
static bool is_stale_key(const Error *error)
{
    return (strncmp(error->sqlstate, "22", 2) == 0 && error->kind != ERROR_OPERATOR) ||
           (strncmp(error->sqlstate, "42", 2) == 0 && !error_has_sqlstate(error, "42501"));
}

static Chunk *end_failed(Fetcher *fetcher, Chunk *chunk, bool used_keys)
{
    if (fetcher->gave_way)
        return end_with(fetcher, chunk, CHUNK_GAVE_WAY);
    if (fetch_met_lock(&chunk->error))
        return end_for_restart(fetcher, chunk, CHUNK_BUSY, "a lock");
    if (used_keys && is_stale_key(&chunk->error))
        return end_for_restart(fetcher, chunk, CHUNK_LOST_CURSOR,
                               "a key that was stored cannot be looked up");
    if (fetch_met_rename(&chunk->error))
        return end_for_restart(fetcher, chunk, CHUNK_BUSY, "a rename");
    return end_with(fetcher, chunk, CHUNK_FAILED);
}

/* Takes a view that sees all that was published before the task was given. */
static Chunk *begin_chunk(Fetcher *fetcher, const Task *task)
{
    for (int tries = 1;; tries++) {
        Chunk *chunk = fetch_begin(fetcher, task->table_id);
        const View *view = &chunk->view;
        uint64_t unseen;
        Error ignored;

        if (chunk->outcome != CHUNK_ROWS)
            return chunk;
        unseen = find_unseen(task, view);
        if (unseen != 0 && tries == VIEW_TRIES) {
            error_set(&chunk->error, ERROR_TRANSIENT,
                      "xid %" PRIu64 ", which is committed but not visible: is a synchronous "
                      "standby away?",
                      unseen);
            return end_with(fetcher, chunk, CHUNK_BUSY);
        }
        /* A whole copy must know exactly which commits it has seen. */
        if (unseen == 0 && (view->unsure_until <= view->lsn || !must_read_whole(task, chunk) ||
                            tries == VIEW_TRIES))
            return chunk;
        chunk_free(end_with(fetcher, chunk, CHUNK_BUSY));
        if (!pause_for(VIEW_RETRY_PAUSE, &ignored))
            tries = VIEW_TRIES - 1;
    }
}

static bool await_turn(Worker *worker, Fetcher *fetcher, Error *error)
{
    /* The server ends a transaction that is idle for source.timeout. */
    Millis interval = millis_min(SECONDS(1), fetcher->connection->config->timeout / 4);

    while (!worker_await_turn(worker, clock_now() + interval)) {
        if (!fetch_keep_open(fetcher, error))
            return false;
    }
    if (*fetcher->cancelled)
        return fail(error, ERROR_STOPPED, "the copy was cancelled");
    /* If each turn and each answer comes quickly, no wait is long enough to look during it. */
    return clock_now() < fetcher->next_look || fetch_keep_open(fetcher, error);
}

/*
 * With no cursor to go on from, all rows are read under one view. Each part is a statement of its
 * own, over a run of pages, so that the server is not left in the middle of a write while the sink
 * is slow. A part ends inside a statement if its rows turn out far larger than those before, or if
 * the pages cannot be addressed.
 */
static Chunk *read_whole(Worker *worker, Fetcher *fetcher, const Task *task, Chunk *chunk)
{
    uint64_t page = 0;
    uint64_t pages = FIRST_PAGES;
    size_t bytes = 0; /* of the statement at hand */

    if (!fetch_prepare_whole(fetcher, chunk))
        return end_failed(fetcher, chunk, false);
    for (chunk->outcome = CHUNK_WHOLE_START; fetcher->copying || page != UINT64_MAX;
         chunk->outcome = CHUNK_WHOLE_PART) {
        Chunk *next = chunk_new_like(chunk->name, chunk->relation, chunk->read_at);

        worker_hand_over(worker, chunk);
        chunk = next;
        if (!await_turn(worker, fetcher, &chunk->error) ||
            (!fetcher->copying && !fetch_ask_pages(fetcher, chunk, &page, pages)) ||
            !fetch_rows(fetcher, chunk, hard_limit(task)))
            return end_failed(fetcher, chunk, false);
        bytes += chunk->values.size;
        if (!fetcher->copying) {
            uint64_t fitting = pages * task->budget / (bytes + 1) + 1;

            pages = fitting < pages * 4 ? fitting : pages * 4;
            bytes = 0;
        }
    }
    return end_with(fetcher, chunk, CHUNK_WHOLE_END);
}

static size_t count_values(Bytes cursor)
{
    size_t count = 0;

    for (size_t i = 0; i < cursor.size; i++)
        count += cursor.data[i] == '\0';
    return count;
}

static Chunk *read_range(Fetcher *fetcher, const Task *task, Chunk *chunk)
{
    Bytes cursor = buffer_bytes(&task->cursor);
    Bytes end = buffer_bytes(&task->end);
    bool uses_keys = cursor.size > 0 || end.size > 0;

    for (size_t depth = count_values(cursor); !chunk->ends_range; depth--) {
        if (!fetch_ask_after(fetcher, chunk, cursor, depth, end, task->limit - chunk->rows) ||
            !fetch_rows(fetcher, chunk, hard_limit(task)))
            return end_failed(fetcher, chunk, uses_keys);
        if (fetcher->copying || chunk->rows == task->limit)
            break;
        chunk->ends_range = depth <= 1;
    }
    if (task->parts > 1 && !chunk->ends_range && !fetcher->copying &&
        !fetch_bounds(fetcher, chunk, end, task->parts, LEAST_CHUNKS_IN_PART * task->budget))
        return end_failed(fetcher, chunk, true);
    return end_with(fetcher, chunk, CHUNK_ROWS);
}

static size_t count_distinct_lines(Bytes lines)
{
    const uint8_t *end = lines.data + lines.size;
    size_t count = 0;

    /* Each line is counted where it stands last. */
    for (const uint8_t *line = lines.data, *next; line < end; line = next) {
        next = (const uint8_t *)rawmemchr(line, '\n') + 1;
        count += memmem(next, (size_t)(end - next), line, (size_t)(next - line)) == NULL;
    }
    return count;
}

static bool look_up(Fetcher *fetcher, const Task *task, Chunk *chunk)
{
    chunk->values.size = chunk->rows = 0;
    return fetch_ask_keys(fetcher, chunk, buffer_bytes(&task->keys)) &&
           fetch_rows(fetcher, chunk, task->budget);
}

/* The server casts the keys, so that a delete has the bytes that a streamed one would. */
static bool find_absent(Fetcher *fetcher, const Task *task, Chunk *chunk)
{
    Chunk *absent = chunk->absent = chunk_new_like(chunk->name, chunk->relation, chunk->read_at);

    if (!fetch_ask_repairs(fetcher, absent, buffer_bytes(&task->keys)) ||
        !fetch_rows(fetcher, absent, SIZE_MAX)) {
        chunk->error = absent->error;
        return false;
    }
    chunk_subtract(absent, chunk);
    return true;
}

static Chunk *read_keys(Fetcher *fetcher, const Task *task, Chunk *chunk)
{
    /* A table that has lost its key has no row to put right. */
    if (chunk->relation->table->key_count == 0)
        return end_with(fetcher, chunk, CHUNK_ROWS);
    if (!fetch_can_ask_keys(fetcher))
        return end_for_restart(fetcher, chunk, CHUNK_RESTART,
                               "its rows cannot be looked up by key");
    if (!look_up(fetcher, task, chunk))
        return end_failed(fetcher, chunk, true);
    /* An index that is out of order can miss a row, so only the table can say that one is gone. */
    if (chunk->relation->key_has_drifted && !fetcher->copying &&
        chunk->rows < count_distinct_lines(buffer_bytes(&task->keys)) &&
        !(fetch_shun_indexes(fetcher, chunk) && look_up(fetcher, task, chunk)))
        return end_failed(fetcher, chunk, true);
    if (fetcher->copying)
        return end_with(fetcher, chunk, CHUNK_TOO_BIG);
    if (rereads_have_repairs(buffer_bytes(&task->keys)) && !find_absent(fetcher, task, chunk))
        return end_failed(fetcher, chunk, true);
    return end_with(fetcher, chunk, CHUNK_ROWS);
}

Chunk *read_task(Worker *worker, Fetcher *fetcher, const Task *task)
{
    Chunk *chunk = begin_chunk(fetcher, task);
    const Relation *relation = chunk->relation;

    if (chunk->outcome != CHUNK_ROWS)
        return chunk;
    if (task->keys.size > 0)
        return read_keys(fetcher, task, chunk);
    if (task->shape != 0 &&
        (task->shape != relation->shape || must_read_whole(task, chunk) ||
         count_values(buffer_bytes(&task->cursor)) > relation->table->key_count))
        return end_for_restart(fetcher, chunk, CHUNK_RESTART, "its file, key or name has changed");
    return must_read_whole(task, chunk) ? read_whole(worker, fetcher, task, chunk)
                                        : read_range(fetcher, task, chunk);
}
