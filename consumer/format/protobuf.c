/*
 * Event and Key of event.proto, in canonical bytes: fields in the order of their numbers, and none
 * that has its default. Compaction and partitioning depend on that for keys.
 */
#include "format/field_numbers.h"
#include "format/format.h"
#include "format/protobuf_fields.h"

/* What every event has. The put_ functions write into room that was reserved beforehand. */

/* The tags, lengths and numbers of the fields from `op` to `keyless`, rows aside. */
#define HEAD_ROOM (EVENT_KEYLESS * WIRE_MAX_HEADER)

typedef struct Names {
    Bytes schema;
    Bytes table;
    Bytes leaf_schema;
    Bytes leaf_table;
} Names;

static Names names_of(const Table *table)
{
    if (table == NULL)
        return (Names){0};
    return (Names){bytes_of(table->schema), bytes_of(table->name), bytes_of(table->leaf_schema),
                   bytes_of(table->leaf_name)};
}

static size_t names_size(const Names *names)
{
    return names->schema.size + names->table.size + names->leaf_schema.size +
           names->leaf_table.size;
}

static inline uint8_t *put_nonempty(uint8_t *at, uint32_t field, Bytes bytes)
{
    return bytes.size == 0 ? at : wire_put_bytes(at, field, bytes.data, bytes.size);
}

static uint8_t *put_subject(uint8_t *at, Op op, const Names *names)
{
    at = wire_put_nonzero(at, EVENT_OP, op);
    at = put_nonempty(at, EVENT_SCHEMA, names->schema);
    at = put_nonempty(at, EVENT_TABLE, names->table);
    at = put_nonempty(at, EVENT_LEAF_SCHEMA, names->leaf_schema);
    return put_nonempty(at, EVENT_LEAF_TABLE, names->leaf_table);
}

static uint8_t *put_id(uint8_t *at, const EventId *id)
{
    at = wire_put_nonzero(at, EVENT_EPOCH, id->epoch);
    if (id->commit_lsn != 0)
        at = wire_put_fixed64(at, EVENT_COMMIT_LSN, id->commit_lsn);
    at = wire_put_nonzero(at, EVENT_ORDINAL, id->ordinal);
    return wire_put_nonzero(at, EVENT_PART, id->part);
}

/* An upper bound, which is cheaper to find than the exact size. */
static size_t row_room(Row row)
{
    size_t room = row.count * 3 * WIRE_MAX_HEADER;

    for (size_t i = 0; i < row.count; i++)
        room += row.fields[i].column->name_length + row.fields[i].value.size;
    return room;
}

static inline uint8_t *put_row(uint8_t *at, uint32_t field, Row row)
{
    for (size_t i = 0; i < row.count; i++) {
        const Column *column = row.fields[i].column;
        Bytes name = {(const uint8_t *)column->name, column->name_length};
        Bytes value = row.fields[i].value;
        size_t name_size = name.size == 0 ? 0 : wire_bytes_size(COLUMN_NAME, name.size);

        at = wire_put_length(at, field, name_size + wire_bytes_size(COLUMN_VALUE, value.size));
        at = put_nonempty(at, COLUMN_NAME, name);
        at = wire_put_bytes(at, COLUMN_VALUE, value.data, value.size);
    }
    return at;
}

/* The nested messages, which are off the row path. The add_ functions reserve their own room. */

static void add_notification(Buffer *out, const Notification *notification)
{
    size_t start = out->size;

    add_bytes(out, NOTIFICATION_CHANNEL, notification->channel);
    add_bytes(out, NOTIFICATION_PAYLOAD, notification->payload);
    add_number(out, NOTIFICATION_PID, notification->pid);
    wrap_message(out, EVENT_NOTIFICATION, start);
}

/* Adds the fields that follow `keyless`, in the order of their numbers. */
static void add_rest(Buffer *out, const Event *event)
{
    uint32_t details = event->details != NULL ? op_details_field(event->op)->id : 0;

    if (event->op == OP_NOTIFY)
        add_notification(out, &event->notification);
    if (details != 0 && details < EVENT_KEY_LEAF)
        add_details(out, details, event->details);
    add_number(out, EVENT_KEY_LEAF, table_key_leaf(event->table));
    if (details > EVENT_KEY_LEAF)
        add_details(out, details, event->details);
}

static inline uint8_t *put_head(uint8_t *at, const Event *event, const Names *names)
{
    at = put_id(put_subject(at, event->op, names), &event->id);
    at = wire_put_nonzero(at, EVENT_XID, event->xid);
    if (event->commit_time != 0)
        at = wire_put_fixed64(at, EVENT_COMMIT_TIME, (uint64_t)event->commit_time);
    return put_nonempty(at, EVENT_ORIGIN, event->origin);
}

void protobuf_add_head(const Event *event, bool names_table, Buffer *out)
{
    Names names = names_of(event->table);
    uint8_t *at = buffer_room(out, HEAD_ROOM + names_size(&names) + event->origin.size);

    if (!names_table)
        names.schema = names.table = (Bytes){0};
    buffer_end_at(out, put_head(at, event, &names));
}

bool protobuf_encode_event(const Event *event, Buffer *out)
{
    Names names = names_of(event->table);
    size_t room = HEAD_ROOM + names_size(&names) + event->origin.size + row_room(event->key) +
                  row_room(event->before) + row_room(event->after) + row_room(event->old_key) +
                  row_room(event->new_key);
    uint8_t *at = buffer_room(out, room);

    at = put_head(at, event, &names);
    at = put_row(at, EVENT_KEY, event->key);
    at = put_row(at, EVENT_BEFORE, event->before);
    at = put_row(at, EVENT_AFTER, event->after);
    at = put_row(at, EVENT_OLD_KEY, event->old_key);
    at = put_row(at, EVENT_NEW_KEY, event->new_key);
    buffer_end_at(out, wire_put_nonzero(at, EVENT_KEYLESS, event->keyless));
    add_rest(out, event);
    return true;
}

static void add_reserved_key(Buffer *out, const Event *event, KeyKind kind)
{
    Names names = names_of(event->table);
    size_t start = out->size;
    uint8_t *at = put_subject(buffer_room(out, HEAD_ROOM + names_size(&names)), event->op, &names);

    buffer_end_at(out, kind == KEY_OF_EVENT ? put_id(at, &event->id) : at);
    wrap_message(out, KEY_RESERVED, start);
}

bool protobuf_encode_key(const Event *event, KeyKind kind, Buffer *out)
{
    if (kind == KEY_OF_ROW) {
        for (size_t i = 0; i < event->key.count; i++)
            add_element(out, KEY_VALUES, event->key.fields[i].value);
        add_number(out, KEY_LEAF, table_key_leaf(event->table));
    } else if (kind == KEY_OF_NAME) {
        format_add_name_key(event, out);
    } else if (kind != KEY_NONE) {
        add_reserved_key(out, event, kind);
    }
    return true;
}

static bool encode(Encoder *encoder, const Encoding *encoding, Encoded *out, Error *error)
{
    const Event *event = encoding->event;

    (void)encoder;
    if (!protobuf_encode_key(event, encoding->key, &out->key) ||
        !protobuf_encode_event(encoding->stub != NULL ? encoding->stub : event, &out->value))
        return format_refuse_value(event, error);
    return true;
}

const Format protobuf_format = {.name = "protobuf", .layout = &native_layout, .encode = encode};
