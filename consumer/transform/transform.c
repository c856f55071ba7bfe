#include "transform/transform.h"

#include <assert.h>
#include <inttypes.h>

#include "base/json_text.h"
#include "event/value.h"
#include "format/format.h"
#include "format/json_value.h"
#include "observe/log.h"

enum { KEY_SHOWN = 300, HASH_VALUE_SIZE = 2 + 2 * HASH_SIZE };

#define UPDATE_WARNING_INTERVAL SECONDS(60)

void transformer_free(Transformer *transformer)
{
    hasher_free(transformer->hasher);
    row_builder_free(&transformer->rows);
    buffer_free(&transformer->hashes);
    buffer_free(&transformer->redaction);
}

/* A migration can give a hashed column another type, and then its JSON view is what is hashed. */
static bool hash_value(Transformer *transformer, const Event *event, Bytes *encoded, Error *error)
{
    uint8_t hash[HASH_SIZE];
    Buffer *out = &transformer->hashes;
    size_t start = out->size;
    Buffer view = {0};
    Value value;
    bool ok = value_decode(*encoded, &value);

    if (ok && value.kind != VALUE_TEXT && value.kind != VALUE_RAW_TEXT &&
        value.kind != VALUE_LITERAL) {
        ok = json_add_value(&view, &value);
        value.bytes = buffer_bytes(&view);
    }
    if (transformer->hasher == NULL)
        transformer->hasher = hasher_new(transformer->config->mask.key, error);
    ok = transformer->hasher != NULL &&
         (ok ? hasher_hash(transformer->hasher, value.bytes, hash, error)
             : format_refuse_value(event, error));
    buffer_free(&view);
    if (!ok)
        return false;
    buffer_end_at(out, wire_put_length(out->data + start, VALUE_TEXT, 2 * sizeof(hash)));
    json_add_hex(out, (Bytes){hash, sizeof(hash)});
    *encoded = (Bytes){out->data + start, out->size - start};
    return true;
}

static Bytes redaction_of(Transformer *transformer)
{
    Bytes text = bytes_of(transformer->config->mask.redaction);
    Buffer *out = &transformer->redaction;

    if (out->size == 0)
        buffer_end_at(out, wire_put_bytes(buffer_room(out, WIRE_MAX_HEADER + text.size), VALUE_TEXT,
                                          text.data, text.size));
    return buffer_bytes(out);
}

/* Fills `values`, which has a place for each published column. */
static bool shape_row(Transformer *transformer, const TableShape *shape, const Event *event,
                      Row row, Bytes *values, Error *error)
{
    static const uint8_t null_value[] = {VALUE_NULL << 3, 1};

    memset(values, 0, shape->table->column_count * sizeof(Bytes));
    for (const Field *field = row.fields; field < row.fields + row.count; field++) {
        const ShapedColumn *column = &shape->columns[field->column - event->table->columns];
        Bytes value = field->value;

        if (column->treatment == TREAT_OMIT)
            continue;
        if (column->treatment == TREAT_NULL)
            value = (Bytes){null_value, sizeof(null_value)};
        else if (column->treatment == TREAT_REDACT && value_kind(value) != VALUE_NULL)
            value = redaction_of(transformer);
        else if (column->treatment == TREAT_HASH && !value_kind_is_mark(value_kind(value)) &&
                 !hash_value(transformer, event, &value, error))
            return false;
        values[column->place] = value;
    }
    return true;
}

bool transform_shape(Transformer *transformer, const TableShape *shape, Event *event, Error *error)
{
    RowBuilder *rows = &transformer->rows;
    bool has_before = event->before.count > 0;
    bool has_after = event->op != OP_DELETE;

    if (shape->table == NULL || !op_is_row(event->op)) {
        event->table = shape_table(shape, event->table);
        return true;
    }
    /* The room is taken at once, since the rows point into it. */
    transformer->hashes.size = 0;
    (void)buffer_room(&transformer->hashes,
                      (2 * shape->table->column_count + 1) * HASH_VALUE_SIZE + WIRE_MAX_HEADER);
    row_builder_start(rows, shape->table);
    if ((has_before && !shape_row(transformer, shape, event, event->before, rows->before, error)) ||
        (has_after && !shape_row(transformer, shape, event, event->after, rows->after, error)))
        return false;
    event->key = event->old_key = (Row){0};
    row_builder_finish(rows, has_before, has_after, event);
    event->oversize = event->oversize && (row_has_mark(event->before, VALUE_OMITTED) ||
                                          row_has_mark(event->after, VALUE_OMITTED));
    /* A chosen key can be stored out of line, and then the WAL may lack it. */
    if (row_has_mark(event->key, VALUE_UNCHANGED) || row_has_mark(event->key, VALUE_OMITTED) ||
        row_has_mark(event->old_key, VALUE_OMITTED))
        return fail(error, ERROR_OPERATOR,
                    "a row of table \"%s\".\"%s\", committed at " LSN_FORMAT ", came without a "
                    "value of the key that [keys] has chosen; raise source.max_row_size, or choose "
                    "other columns",
                    event->table->schema, event->table->name, LSN_PARTS(event->id.commit_lsn));
    return true;
}

static bool check_outbox_update(Transformer *transformer, const Event *event, Error *error)
{
    bool stops = transformer->config->sink.outbox.on_update == ON_UPDATE_STOP;

    if (!stops && clock_lately() < transformer->next_update_warning)
        return true;
    transformer->next_update_warning = clock_lately() + UPDATE_WARNING_INTERVAL;
    error_set(error, ERROR_OPERATOR,
              "a row of the outbox \"%s\".\"%s\" was updated at " LSN_FORMAT
              ", and only inserts are messages",
              event->table->schema, event->table->name, LSN_PARTS(event->id.commit_lsn));
    if (stops)
        return error_advise(error, ERROR_OPERATOR, "set outbox.on_update = warn to skip it");
    log_warning("%s; its updates are skipped", error->message);
    return true;
}

bool transform_check(Transformer *transformer, const Event *event, Error *error)
{
    const SourceConfig *config = &transformer->config->source;
    Buffer key = {0};

    if (event->table == NULL)
        return true;
    if (event->table->is_outbox && event->op != OP_INSERT && event->op != OP_READ)
        return event->op != OP_UPDATE || check_outbox_update(transformer, event, error);
    if (!event->oversize)
        return true;
    json_describe_key(event, &key);
    error_set(error, ERROR_OPERATOR,
              "the row of table \"%s\".\"%s\" with key %.*s, committed at " LSN_FORMAT
              ", is larger than source.max_row_size (%" PRId64
              " bytes), or has a value that the server cannot print",
              event->table->schema, event->table->name, KEY_SHOWN, buffer_text(&key),
              LSN_PARTS(event->id.commit_lsn), config->max_row_size);
    buffer_free(&key);
    if (config->oversize == OVERSIZE_STOP)
        return error_advise(
            error, ERROR_OPERATOR,
            "raise the limit, or set source.oversize = omit to go on with its largest "
            "values marked as omitted");
    log_warning("%s; its largest values are marked as omitted", error->message);
    return true;
}

static void pass_on(Transformed *out, Event *event)
{
    assert(out->count < MAX_TRANSFORMED);
    out->events[out->count++] = event;
}

/*
 * Adds a copy of `model` to the result, for the caller to change. It must keep the model's identity
 * and transaction. The sequencer gives it its part afterwards.
 */
static Event *add_copy(Transformed *out, const Event *model)
{
    Event *copy = &out->added[out->count];

    pass_on(out, copy);
    *copy = *model;
    return copy;
}

/*
 * The old key and the new one may belong to different partitions, and the subscriber of the old
 * one has to learn that its row is gone. So the update becomes a delete and an insert.
 */
static void split_key_change(Event *update, Event *removal)
{
    removal->op = OP_DELETE;
    removal->key = update->old_key;
    removal->new_key = update->key;
    removal->old_key = removal->after = (Row){0};
    update->op = OP_INSERT;
    update->before = (Row){0};
}

/*
 * A flat row with an unchanged value is held back, and the copier sends it whole. A flat delete
 * that is only a tombstone is nothing without a key.
 */
static bool has_flat_form(const SinkConfig *config, const Event *event)
{
    if (event->op == OP_DELETE)
        return !event->keyless || config->flat_deletes == FLAT_DELETES_MARK;
    return !row_has_mark(event->after, VALUE_UNCHANGED);
}

void transform_apply(const Transformer *transformer, Event *event, Transformed *out)
{
    const SinkConfig *config = &transformer->config->sink;

    out->count = 0;
    if (event->table != NULL && event->table->is_outbox) {
        if (event->op == OP_INSERT || event->op == OP_READ)
            pass_on(out, event);
        return;
    }
    if (event->old_key.count > 0)
        split_key_change(event, add_copy(out, event));
    if (!config->flatten || config->to_stdout || has_flat_form(config, event))
        pass_on(out, event);
}
