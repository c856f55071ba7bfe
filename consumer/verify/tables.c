/* Reads the targets' rows with the copier's workers, and so by the same rules as a snapshot. */
#include <stdlib.h>

#include "observe/log.h"
#include "observe/progress_display.h"
#include "service/signals.h"
#include "snapshot/workers.h"
#include "subscribe/parsed_record.h"
#include "verify/verification.h"

enum { FIRST_LIMIT = 64, POLL_MILLIS = 5, BUSY_PAUSE = 500 };

enum { KEYS_PER_READING = 256, READING_BYTES = 64 * 1024 };

/* What one worker is reading. */
typedef struct Shift {
    Leaf *leaf; /* NULL while the worker is idle */
    Task task;
    Millis starts_at; /* NEVER while the task is under way */
    uint64_t counted; /* its rows so far, in Target.rows */
    bool is_whole;    /* It has had a part of a table that is read under one view. */
    bool has_waited;
} Shift;

typedef struct TableReader {
    Verification *verification;
    Readings *readings;
    RowTaker taker;
    Workers *workers;
    Shift *shifts;
    Leaf *leaf;              /* whose rows are being passed on */
    const TableShape *shape; /* of that leaf */
    Encoded encoded;
    ParsedRecord record;
    uint64_t rows;
    Millis paid_until; /* under snapshot.max_rate */
} TableReader;

Reading *readings_add(Readings *readings, Leaf *leaf)
{
    readings->items = xrealloc(readings->items, readings->count + 1, sizeof(Reading));
    readings->items[readings->count] = (Reading){.leaf = leaf};
    return &readings->items[readings->count++];
}

bool reading_has_room(const Reading *reading, const Leaf *leaf)
{
    return reading->leaf == leaf && reading->key_count < KEYS_PER_READING &&
           reading->keys.size < READING_BYTES;
}

Reading *readings_find_room(Readings *readings, Leaf *leaf)
{
    Reading *last = readings->count > 0 ? &readings->items[readings->count - 1] : NULL;

    return last != NULL && reading_has_room(last, leaf) ? last : readings_add(readings, leaf);
}

void readings_free(Readings *readings)
{
    while (readings->count > 0)
        buffer_free(&readings->items[--readings->count].keys);
    free(readings->items);
    readings->items = NULL;
}

/* Writes the row as the daemon would, and reads it as a record is read. Sets its key as that is. */
static bool digest_written(TableReader *reader, const Encoding *encoding, Bytes *key,
                           Digest *digest, Error *error)
{
    Verification *verification = reader->verification;
    const Format *format = verification->format;
    const Target *target = reader->leaf->target;
    Encoded *encoded = &reader->encoded;
    Bytes value;

    if (!format->encode(&verification->encoder, encoding, encoded, error))
        return false;
    *key = encoding->key == KEY_NONE ? (Bytes){0} : buffer_bytes(&encoded->key);
    value = buffer_bytes(&encoded->value);
    if (format->translate != NULL &&
        !format->translate(&verification->encoder, target->topic, key, &value, error))
        return false;
    if (format->read_view != NULL) {
        if (!digest_json(verification, (JsonRecord){*key, value, &encoded->headers, target},
                         digest))
            digest->target = NULL;
    } else if (parsed_record_read(&reader->record, value) == RECORD_READ) {
        digest_event(verification, &reader->record.event, digest);
    }
    return true;
}

/* Our own protobuf holds a row's values as they are, so that row need not be written. */
static bool pass_row(void *context, Event *row, Error *error)
{
    TableReader *reader = context;
    Verification *verification = reader->verification;
    Leaf *leaf = reader->leaf;
    Encoding encoding = {.event = row,
                         .topic = leaf->target->topic,
                         .prepared = leaf->prepared,
                         .value_limit = SIZE_MAX};
    Row own_key = row->key;
    Digest digest = {0};
    Bytes key = {0};

    if (!transform_shape(&verification->transformer, reader->shape, row, error))
        return false;
    encoding.key = row->keyless ? KEY_NONE : KEY_OF_ROW;
    encoded_reset(&reader->encoded);
    if (verification->format != &protobuf_format) {
        if (!digest_written(reader, &encoding, &key, &digest, error))
            return false;
    } else if (protobuf_encode_key(row, encoding.key, &reader->encoded.key)) {
        digest_event(verification, row, &digest);
        key = buffer_bytes(&reader->encoded.key);
    }
    if (digest.target != leaf->target)
        return fail(error, ERROR_FAILED, "cannot read back a row of table \"%s\".\"%s\"",
                    row->table->schema, row->table->name);
    return reader->taker.take(reader->taker.context, leaf, &digest, key, own_key, error);
}

static bool enter_row(void *verification, Leaf *leaf, const Digest *digest, Bytes kafka_key,
                      Row own_key, Error *error)
{
    (void)leaf;
    (void)own_key;
    return digest_enter_row(verification, digest, kafka_key, error);
}

RowTaker tables_enterer(Verification *verification)
{
    return (RowTaker){enter_row, verification};
}

static bool pass_chunk(TableReader *reader, Leaf *leaf, const Chunk *chunk, Error *error)
{
    Verification *verification = reader->verification;
    int64_t rate = verification->config->snapshot.max_rate;
    Event model = {
        .op = OP_READ, .table = chunk->relation->table, .id.commit_lsn = verification->began_at};

    verification->views_end = lsn_max(verification->views_end, view_end(&chunk->view));
    if (rate > 0)
        reader->paid_until = (reader->paid_until > clock_now() ? reader->paid_until : clock_now()) +
                             (Millis)chunk->values.size * 1000 / rate;
    if (reader->taker.take == NULL || leaf->target->problem != NULL)
        return true;
    reader->shape = rulebook_shape(&verification->rules, &model, error);
    if (reader->shape == NULL)
        return false;
    if (shape_table(reader->shape, model.table)->hash != leaf->published_hash) {
        target_give_up(verification, leaf->target, "its rules changed meanwhile; run this again");
        return true;
    }
    reader->leaf = leaf;
    reader->rows += chunk->rows;
    return chunk_emit_rows(chunk, &model, (size_t)verification->config->source.max_row_size,
                           pass_row, reader, error);
}

/* The first half is asked for again by this worker, and the second by any. */
static void halve_keys(TableReader *reader, Shift *shift)
{
    Buffer *keys = &shift->task.keys;
    const uint8_t *cut = memrchr(keys->data, '\n', keys->size / 2 + 1);
    size_t first =
        (size_t)((cut != NULL ? cut : (uint8_t *)rawmemchr(keys->data, '\n')) + 1 - keys->data);

    if (first == keys->size)
        shift->task.budget = SIZE_MAX;
    else
        buffer_add(&readings_add(reader->readings, shift->leaf)->keys, keys->data + first,
                   keys->size - first);
    keys->size = first;
}

/* Sets the task up for the rest of its reading. Returns false if there is none. */
static bool plan_rest(TableReader *reader, Shift *shift, const Chunk *chunk)
{
    Target *target = shift->leaf->target;
    Task *task = &shift->task;

    switch (chunk->outcome) {
    case CHUNK_ROWS:
        if (task->keys.size > 0 || chunk->ends_range)
            return false;
        task->limit = chunk_next_limit(chunk, task->budget, task->limit);
        task->cursor.size = 0;
        buffer_add(&task->cursor, chunk->cursor.data, chunk->cursor.size);
        return true;
    case CHUNK_TOO_BIG:
        halve_keys(reader, shift);
        return true;
    case CHUNK_BUSY:
    case CHUNK_GAVE_WAY:
        shift->starts_at = clock_now() + BUSY_PAUSE;
        if (shift->is_whole)
            target_give_up(reader->verification, target,
                           "its reading gave way to DDL; run this again afterwards");
        else if (!shift->has_waited)
            log_info("waiting for DDL that holds or wants the lock of table \"%s\".\"%s\"",
                     target->schema, target->name);
        shift->has_waited = true;
        return true;
    case CHUNK_LOST_CURSOR:
    case CHUNK_RESTART:
        target->needs_scan |= task->keys.size > 0;
        target->rows -= shift->counted;
        shift->counted = 0;
        task->whole = true;
        return task->keys.size == 0;
    case CHUNK_GONE:
        target_give_up(reader->verification, target,
                       "it or a partition was dropped meanwhile; run this again");
        return false;
    case CHUNK_NO_CONNECTION:
    case CHUNK_FAILED:
        target_give_up(reader->verification, target, "%s", chunk->error.message);
        return false;
    default:
        return false;
    }
}

static bool start_if_due(TableReader *reader, size_t index, Error *error)
{
    Shift *shift = &reader->shifts[index];
    Readings *readings = reader->readings;

    while (shift->starts_at != NEVER &&
           (shift->leaf == NULL || shift->leaf->target->problem != NULL)) {
        Reading *next = readings->count > 0 ? &readings->items[--readings->count] : NULL;

        task_free(&shift->task);
        *shift = (Shift){0};
        if (next == NULL)
            return true;
        *shift =
            (Shift){.leaf = next->leaf,
                    .task = {.table_id = next->leaf->relation->table->id,
                             .budget = (size_t)reader->verification->config->snapshot.chunk_size,
                             .keys = next->keys,
                             .limit = FIRST_LIMIT,
                             .parts = 1}};
    }
    if (clock_now() < shift->starts_at || clock_now() < reader->paid_until)
        return true;
    shift->starts_at = NEVER;
    return workers_start(reader->workers, index, &shift->task, error);
}

/* The worker gets its next task first, so that it reads on while the rows are being entered. */
static bool take(TableReader *reader, size_t index, Chunk *chunk, Error *error)
{
    Shift *shift = &reader->shifts[index];
    Leaf *leaf = shift->leaf;
    bool has_rows = chunk->outcome <= CHUNK_WHOLE_END;
    bool ok = true;

    if (has_rows && chunk->relation->table->hash != leaf->relation->table->hash)
        target_give_up(reader->verification, leaf->target,
                       "it was altered meanwhile; run this again");
    if (has_rows && reader->verification->round == 0 && reader->taker.take == enter_row) {
        leaf->target->rows += chunk->rows;
        shift->counted += chunk->rows;
    }
    if (chunk->outcome == CHUNK_WHOLE_START || chunk->outcome == CHUNK_WHOLE_PART) {
        shift->is_whole = true;
        ok = reader->paid_until <= clock_now() || pause_for(clock_until(reader->paid_until), error);
        if (leaf->target->problem != NULL)
            workers_cancel(reader->workers, index);
        workers_give_turn(reader->workers, index);
    } else {
        shift->starts_at = 0;
        if (!plan_rest(reader, shift, chunk))
            shift->leaf = NULL;
        ok = start_if_due(reader, index, error);
    }
    ok = ok && (!has_rows || pass_chunk(reader, leaf, chunk, error));
    chunk_free(chunk);
    return ok;
}

static bool run(TableReader *reader, size_t count, Error *error)
{
    Verification *verification = reader->verification;

    for (bool any = true; any;) {
        any = false;
        progress_show_work(verification->round == 0 ? "reading tables" : "checking again",
                           reader->rows, verification->round == 0 ? verification->row_estimate : 0,
                           "rows");
        if (!verification_check_time(verification, error))
            return false;
        for (size_t i = 0; i < count; i++) {
            Chunk *chunk;

            if (!start_if_due(reader, i, error))
                return false;
            if (reader->shifts[i].leaf == NULL)
                continue;
            any = true;
            chunk =
                workers_take(reader->workers, i,
                             workers_have_chunk(reader->workers) ? 0 : clock_now() + POLL_MILLIS);
            if (chunk != NULL && !take(reader, i, chunk, error))
                return false;
        }
    }
    return true;
}

static void ignore_wake(void *context)
{
    (void)context;
}

bool tables_read(Verification *verification, Readings *readings, RowTaker taker, Error *error)
{
    const Session *session = &verification->session;
    size_t count = (size_t)verification->config->snapshot.workers;
    Fetcher model = {.source = &session->source,
                     .beside = session->connection,
                     .login = &verification->config->snapshot.login,
                     .standby = session->server.standby};
    TableReader reader = {.verification = verification,
                          .readings = readings,
                          .taker = taker,
                          .workers = workers_open(count, &model, ignore_wake, NULL),
                          .shifts = xcalloc(count, sizeof(Shift))};
    bool ok = run(&reader, count, error);

    workers_close(reader.workers);
    for (size_t i = 0; i < count; i++)
        task_free(&reader.shifts[i].task);
    free(reader.shifts);
    encoded_free(&reader.encoded);
    parsed_record_free(&reader.record);
    readings_free(readings);
    return ok;
}
