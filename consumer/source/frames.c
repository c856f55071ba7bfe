/*
 * The decoder for our own plugin's frames (stream.proto).
 *
 * Rows are not unpacked: their values are passed on as slices of the frame. The rare entries go
 * through protobuf-c. No input can make this read out of bounds.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "base/map.h"
#include "event/message.h"
#include "event/row_builder.h"
#include "observe/metrics.h"
#include "postgres/open_transactions.h"
#include "source/plugin.h"
#include "walferry/v1/stream.pb-c.h"
#include "wire.h"

typedef struct FrameDecoder {
    Decoder base;
    const Source *source;
    Connection *catalog; /* only for the details that a plugin has not sent */
    EventHandler handler;
    IdMap tables;
    RowBuilder rows;
    bool in_transaction;
    Event transaction; /* what all of its events have in common */
    Buffer origin;     /* outlives the frame that named it */
} FrameDecoder;

static bool malformed(Error *error, const char *what)
{
    return fail(error, ERROR_FAILED,
                "the output plugin sent %s; check that the plugin and the daemon are of matching "
                "releases",
                what);
}

static Bytes bytes_in(const WireField *field)
{
    return (Bytes){field->data, field->size};
}

static WireReader reader_of(const WireField *field)
{
    return wire_reader(field->data, field->size);
}

static bool emit(FrameDecoder *decoder, Event *event, Error *error)
{
    return (event->table != NULL && event->table->is_left_out) ||
           decoder->handler.event(decoder->handler.context, event, error);
}

static Table *build_table(const Walferry__V1__Table *sent)
{
    Table *table = table_new(
        sent->id, (TableNames){sent->schema, sent->name, sent->leaf_schema, sent->leaf_name},
        (ReplicaIdentity)sent->replica_identity);

    for (size_t i = 0; i < sent->n_columns; i++) {
        const Walferry__V1__ColumnSchema *column = sent->columns[i];

        table_add_column(table, column->name, column->type, column->not_null, column->generated);
        if (sent->n_details == sent->n_columns)
            table_number_column(table, (uint32_t)i, sent->details[i]->number,
                                bytes_of_binary(sent->details[i]->missing));
    }
    for (size_t i = 0; i < sent->n_key; i++)
        table_add_key_column(table, sent->key[i]);
    table->roster.kind = sent->n_roster > 0 ? ROSTER_NUMBERED : ROSTER_NAMES;
    for (size_t i = 0; i < sent->n_roster; i++)
        roster_add(&table->roster, sent->roster[i]->number, sent->roster[i]->name);
    for (size_t i = 0; sent->n_roster == 0 && i < sent->n_columns; i++)
        roster_add(&table->roster, 0, sent->columns[i]->name);
    table_finish(table, sent->key_needs_leaf);
    return table;
}

/* stream.proto lists the cases in which a plugin sends no details. */
static bool add_details(FrameDecoder *decoder, const Walferry__V1__Table *sent, Table *table,
                        Error *error)
{
    DetailsCache *cache = decoder->source->details;

    if (cache == NULL)
        return true;
    if (sent->n_details == sent->n_columns) {
        for (uint32_t i = 0; i < sent->n_details; i++)
            table_set_details(table, i, sent->details[i]);
        details_cache_forget(cache, table->id);
        return true;
    }
    if (details_cache_recall(cache, table))
        return true;
    if (!open_transactions_await_visible(decoder->catalog, decoder->transaction.xid,
                                         decoder->source->config->allow_synchronous, error) ||
        !column_details_read(decoder->catalog, table, error))
        return false;
    details_cache_keep(cache, table);
    return true;
}

static bool decode_table(FrameDecoder *decoder, const WireField *field, Error *error)
{
    Walferry__V1__Table *sent = message_unpack(&walferry__v1__table__descriptor, bytes_in(field));
    const Selection *selection = &decoder->source->config->selection;
    bool ok = sent != NULL;

    for (size_t i = 0; ok && i < sent->n_key; i++)
        ok = sent->key[i] < sent->n_columns;
    if (ok) {
        Table *table = build_table(sent);

        /* Without numbers, the same names can stand for other columns each time. */
        table->roster.hash ^= sent->n_roster == 0 ? decoder->transaction.xid : 0;
        table->is_left_out = !selection_has_table(selection, table->schema, table->name);
        ok = add_details(decoder, sent, table, error);
        table_free(id_map_remove(&decoder->tables, table->id));
        id_map_add(&decoder->tables, table);
    } else {
        (void)malformed(error, "a malformed table description");
    }
    walferry__v1__table__free_unpacked(sent, NULL);
    return ok;
}

static const Table *find_table(FrameDecoder *decoder, uint64_t id, Error *error)
{
    const Table *table = id_map_find(&decoder->tables, (uint32_t)id);

    if (table == NULL)
        (void)malformed(error, "a change to a table that it has not described");
    return table;
}

static bool split_row(const WireField *row, size_t columns, Bytes *values)
{
    WireReader reader = reader_of(row);
    WireField field;
    size_t count = 0;

    while (wire_next(&reader, &field)) {
        if (field.number != ROW_VALUES)
            continue;
        if (count == columns)
            return false;
        values[count++] = bytes_in(&field);
    }
    return count == columns && !reader.malformed;
}

static bool decode_change(FrameDecoder *decoder, const WireField *change, Event *event,
                          Error *error)
{
    WireReader reader = reader_of(change);
    WireField field;
    WireField before = {0};
    WireField after = {0};
    uint64_t table_id = 0;
    const Table *table;

    while (wire_next(&reader, &field)) {
        if (field.number == CHANGE_TABLE_ID)
            table_id = field.value;
        else if (field.number == CHANGE_BEFORE)
            before = field;
        else if (field.number == CHANGE_AFTER)
            after = field;
        else if (field.number == CHANGE_OVERSIZE)
            event->oversize = field.value != 0;
    }
    table = find_table(decoder, table_id, error);
    if (table == NULL)
        return false;
    row_builder_start(&decoder->rows, table);
    if (reader.malformed || (after.number == 0) != (event->op == OP_DELETE) ||
        (before.number != 0 && !split_row(&before, table->column_count, decoder->rows.before)) ||
        (after.number != 0 && !split_row(&after, table->column_count, decoder->rows.after)))
        return malformed(error, "a row that does not fit its table");
    row_builder_finish(&decoder->rows, before.number != 0, after.number != 0, event);
    return emit(decoder, event, error);
}

static bool decode_truncate(FrameDecoder *decoder, const WireField *field, Event *event,
                            Error *error)
{
    Walferry__V1__Truncate *truncate =
        walferry__v1__truncate__unpack(NULL, field->size, field->data);
    bool ok = true;

    if (truncate == NULL)
        return malformed(error, "a malformed truncate");
    for (size_t i = 0; ok && i < truncate->n_table_ids; i++) {
        event->table = find_table(decoder, truncate->table_ids[i], error);
        ok = event->table != NULL;
        if (ok) {
            event->op = table_is_leaf(event->table) ? OP_TRUNCATE_PARTITION : OP_TRUNCATE;
            ok = emit(decoder, event, error);
        }
    }
    walferry__v1__truncate__free_unpacked(truncate, NULL);
    return ok;
}

static bool decode_notification(FrameDecoder *decoder, const WireField *entry, Event *event,
                                Error *error)
{
    WireReader reader = reader_of(entry);
    WireField field;

    event->op = OP_NOTIFY;
    event->notification = (Notification){.channel = bytes_of("")};
    while (wire_next(&reader, &field)) {
        if (field.number == NOTIFICATION_CHANNEL)
            event->notification.channel = bytes_in(&field);
        else if (field.number == NOTIFICATION_PAYLOAD)
            event->notification.payload = bytes_in(&field);
        else if (field.number == NOTIFICATION_PID)
            event->notification.pid = (uint32_t)field.value;
    }
    if (reader.malformed || event->notification.payload.size == 0)
        return malformed(error, "a malformed notification");
    return emit(decoder, event, error);
}

static bool decode_message(FrameDecoder *decoder, const WireField *entry, Event *event,
                           Error *error)
{
    Message *message = walferry__v1__logical_message__unpack(NULL, entry->size, entry->data);
    bool ok;

    if (message == NULL)
        return malformed(error, "a malformed message");
    event->op = OP_MESSAGE;
    event->details = &message->base;
    ok = emit(decoder, event, error);
    walferry__v1__logical_message__free_unpacked(message, NULL);
    return ok;
}

/* Checks an outline, and unselects it if the daemon's selection is narrower than the plugin's. */
static bool take_outline(const FrameDecoder *decoder, Outline *outline)
{
    if (outline == NULL)
        return true;
    outline->selected =
        outline->selected &&
        selection_has_table(&decoder->source->config->selection, outline->schema, outline->name);
    return outline_is_valid(outline);
}

static bool decode_table_change(FrameDecoder *decoder, const WireField *entry, uint64_t ordinal,
                                Error *error)
{
    TableChange *change = message_unpack(&walferry__v1__table_change__descriptor, bytes_in(entry));

    if (decoder->source->reports_ddl && change != NULL && change->id != 0 &&
        take_outline(decoder, change->before) && take_outline(decoder, change->after))
        return decoder->handler.table_change(decoder->handler.context, ordinal, change, error);
    message_free(change);
    return malformed(error, "a malformed or unexpected change of a table");
}

static bool decode_kind(FrameDecoder *decoder, const WireField *kind, Event *event, Error *error)
{
    switch (kind->number) {
    case ENTRY_INSERT:
        event->op = OP_INSERT;
        return decode_change(decoder, kind, event, error);
    case ENTRY_UPDATE:
        event->op = OP_UPDATE;
        return decode_change(decoder, kind, event, error);
    case ENTRY_DELETE:
        event->op = OP_DELETE;
        return decode_change(decoder, kind, event, error);
    case ENTRY_TRUNCATE:
        return decode_truncate(decoder, kind, event, error);
    case ENTRY_TABLE:
        return decode_table(decoder, kind, error);
    case ENTRY_FORGET:
        table_free(id_map_remove(&decoder->tables, (uint32_t)kind->value));
        return true;
    case ENTRY_REWRITE:
        event->op = OP_REWRITE;
        event->table = find_table(decoder, kind->value, error);
        return event->table != NULL && emit(decoder, event, error);
    case ENTRY_NOTIFICATION:
        return decode_notification(decoder, kind, event, error);
    case ENTRY_MESSAGE:
        return decode_message(decoder, kind, event, error);
    case ENTRY_REJECTED:
        rejection_note(event->id.commit_lsn, bytes_in(kind));
        return true;
    case ENTRY_TABLE_CHANGE:
        return decode_table_change(decoder, kind, event->id.ordinal, error);
    default:
        /* Skipping it could be a silent gap. */
        return malformed(error, "a kind of entry that this daemon does not know");
    }
}

static bool decode_entry(FrameDecoder *decoder, const WireField *entry, Error *error)
{
    WireReader reader = reader_of(entry);
    WireField field;
    WireField kind = {0};
    Event event = decoder->transaction;

    while (wire_next(&reader, &field)) {
        if (field.number == ENTRY_ORDINAL)
            event.id.ordinal = field.value;
        else if (field.number <= ENTRY_TABLE_CHANGE)
            kind = field;
    }
    if (reader.malformed || !decoder->in_transaction)
        return malformed(error, "a malformed entry");
    decoder->base.has_only_ddl &= kind.number == ENTRY_TABLE_CHANGE;
    return decode_kind(decoder, &kind, &event, error);
}

static bool decode_begin(FrameDecoder *decoder, const WireField *begin, Error *error)
{
    WireReader reader = reader_of(begin);
    WireField field;
    Event *transaction = &decoder->transaction;

    *transaction = (Event){0};
    decoder->origin.size = 0;
    while (wire_next(&reader, &field)) {
        if (field.number == BEGIN_COMMIT_LSN)
            transaction->id.commit_lsn = field.value;
        else if (field.number == BEGIN_XID)
            transaction->xid = field.value;
        else if (field.number == BEGIN_COMMIT_TIME)
            transaction->commit_time = (int64_t)field.value;
        else if (field.number == BEGIN_ORIGIN)
            buffer_add(&decoder->origin, field.data, field.size);
    }
    transaction->origin = buffer_bytes(&decoder->origin);
    if (reader.malformed || decoder->in_transaction || transaction->id.commit_lsn == 0)
        return malformed(error, "a misplaced or malformed begin");
    decoder->in_transaction = true;
    decoder->base.has_only_ddl = decoder->source->reports_ddl;
    return decoder->handler.begin(decoder->handler.context, transaction, error);
}

static bool decode_commit(FrameDecoder *decoder, const WireField *commit, Error *error)
{
    WireReader reader = reader_of(commit);
    WireField field;
    uint64_t changes = 0;

    while (wire_next(&reader, &field)) {
        if (field.number == COMMIT_CHANGES)
            changes = field.value;
    }
    if (reader.malformed || !decoder->in_transaction)
        return malformed(error, "a misplaced or malformed commit");
    decoder->in_transaction = false;
    return decoder->handler.commit(decoder->handler.context, changes,
                                   decoder->transaction.id.commit_lsn, error);
}

static bool decode_frame(Decoder *base, Bytes frame, Error *error)
{
    FrameDecoder *decoder = (FrameDecoder *)base;
    WireReader reader = wire_reader(frame.data, frame.size);
    WireField field;
    bool ok = true;

    while (ok && wire_next(&reader, &field)) {
        if (field.number == FRAME_ENTRIES)
            ok = decode_entry(decoder, &field, error);
        else if (field.number == FRAME_BEGIN)
            ok = decode_begin(decoder, &field, error);
        else if (field.number == FRAME_COMMIT)
            ok = decode_commit(decoder, &field, error);
    }
    return ok && (!reader.malformed || malformed(error, "a malformed frame"));
}

static bool frame_has_commit(Bytes frame)
{
    WireReader reader = wire_reader(frame.data, frame.size);
    WireField field;

    while (wire_next(&reader, &field)) {
        if (field.number == FRAME_COMMIT)
            return true;
    }
    return false;
}

static int64_t frame_commit_time(Bytes frame)
{
    WireReader reader = wire_reader(frame.data, frame.size);
    WireField field;

    if (!wire_next(&reader, &field) || field.number != FRAME_BEGIN)
        return 0;
    for (reader = reader_of(&field); wire_next(&reader, &field);) {
        if (field.number == BEGIN_COMMIT_TIME)
            return (int64_t)field.value;
    }
    return 0;
}

static void close_decoder(Decoder *base)
{
    FrameDecoder *decoder = (FrameDecoder *)base;

    id_map_clear(&decoder->tables, table_free);
    row_builder_free(&decoder->rows);
    buffer_free(&decoder->origin);
    free(decoder);
}

static Decoder *open_decoder(const Source *source, Connection *connection, EventHandler handler)
{
    FrameDecoder *decoder = xcalloc(1, sizeof(*decoder));

    decoder->source = source;
    decoder->catalog = connection;
    decoder->base = (Decoder){.decode = decode_frame, .close = close_decoder};
    decoder->handler = handler;
    return &decoder->base;
}

static void list_options(const Source *source, AddOption add, Buffer *sql)
{
    const Selection *selection = &source->config->selection;
    char max_row_bytes[24];
    const char *options[][2] = {
        {"proto_version", "1"},
        {"tables", selection->tables},
        {"exclude_tables", selection->exclude_tables},
        {"exclude_columns", selection->exclude_columns},
        {"operations", selection->operations},
        {"origins", selection->origins},
        {"exclude_origins", selection->exclude_origins},
        {"message_prefixes", selection->message_prefixes},
        {"notify_channels", selection->notify_channels},
        {"max_row_bytes", max_row_bytes},
    };

    print_to(max_row_bytes, sizeof(max_row_bytes), "%" PRId64, source->config->max_row_size);
    for (size_t i = 0; i < LENGTH_OF(options); i++)
        add(sql, options[i][0], options[i][1]);
    if (source->truncate_by_leaf)
        add(sql, "truncate_by_leaf", "on");
    if (*selection->include_columns != '\0')
        add(sql, "include_columns", selection->include_columns);
    if (source->plugin == &walferry_plugin && source->config->publication_is_set)
        add(sql, "publication", source->config->publication);
    if (source->reports_ddl)
        add(sql, "table_changes", "on");
    if (source->lists_rosters)
        add(sql, "rosters", "on");
}

const Plugin walferry_plugin = {
    .name = "walferry",
    .list_options = list_options,
    .ends_transaction = frame_has_commit,
    .begin_byte = FRAME_BEGIN << 3 | WIRE_BYTES,
    /* The tag, a length of one or two bytes, and the Begin. */
    .begin_size = "CASE WHEN get_byte(data, 1) < 128 THEN 2 + get_byte(data, 1)"
                  " ELSE 3 + get_byte(data, 1) - 128 + 128 * get_byte(data, 2) END",
    .commit_time = frame_commit_time,
    .open_decoder = open_decoder,
};
