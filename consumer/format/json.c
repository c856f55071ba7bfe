/* The JSON view of events and keys, as docs/records.md gives it. */
#include "base/json_text.h"
#include "event/op_names.h"
#include "format/base64.h"
#include "format/format.h"
#include "format/json_member.h"
#include "format/json_value.h"
#include "format/time_text.h"

static inline void add_number(Buffer *out, const char *member, uint64_t number)
{
    buffer_add_text(out, member);
    json_add_unsigned(out, number);
}

static inline void add_boolean(Buffer *out, const char *member, bool value)
{
    buffer_add_text(out, member);
    json_add_boolean(out, value);
}

static void add_column_name(Buffer *out, const Column *column)
{
    json_add_name(out, (Bytes){(const uint8_t *)column->name, column->name_length});
}

/* Call before each item of an array or object. No item ends in an opening bracket. */
static void separate(Buffer *out)
{
    uint8_t last = out->data[out->size - 1];

    if (last != '[' && last != '{')
        buffer_add_char(out, ',');
}

/* Opens the object, and says what happened to which table. */
static bool add_subject(Buffer *out, const Event *event)
{
    const char *op = op_name(event->op);

    if (op == NULL)
        return false;
    add_name(out, "{\"op\":", op);
    if (event->table == NULL)
        return true;
    add_name(out, MEMBER("schema"), event->table->schema);
    add_name(out, MEMBER("table"), event->table->name);
    if (table_is_leaf(event->table)) {
        add_name(out, MEMBER("leaf_schema"), event->table->leaf_schema);
        add_name(out, MEMBER("leaf_table"), event->table->leaf_name);
    }
    return true;
}

static uint8_t *put_lsn_half(uint8_t *at, uint32_t half)
{
    for (int shift = 28; shift >= 0; shift -= 4) {
        if (half >> shift != 0 || shift == 0)
            *at++ = (uint8_t) "0123456789ABCDEF"[half >> shift & 0xf];
    }
    return at;
}

static void add_id(Buffer *out, const EventId *id)
{
    uint8_t *at;

    if (id->epoch != 0)
        add_number(out, MEMBER("epoch"), id->epoch);
    buffer_add_text(out, MEMBER("commit_lsn") "\"");
    at = buffer_room(out, sizeof("FFFFFFFF/FFFFFFFF"));
    at = put_lsn_half(at, (uint32_t)(id->commit_lsn >> 32));
    *at++ = '/';
    buffer_end_at(out, put_lsn_half(at, (uint32_t)id->commit_lsn));
    add_number(out, "\"" MEMBER("ordinal"), id->ordinal);
    if (id->part != 0)
        add_number(out, MEMBER("part"), id->part);
}

static void add_transaction(Buffer *out, const Event *event)
{
    if (event->xid != 0)
        add_number(out, MEMBER("xid"), event->xid);
    else
        buffer_add_text(out, MEMBER("xid") "null");
    if (event->commit_time != 0) {
        buffer_add_text(out, MEMBER("commit_time") "\"");
        buffer_end_at(out,
                      put_sortable_timestamptz(buffer_room(out, TIME_ROOM), event->commit_time));
        buffer_add_char(out, '"');
    } else {
        buffer_add_text(out, MEMBER("commit_time") "null");
    }
    if (event->origin.size > 0) {
        buffer_add_text(out, MEMBER("origin"));
        json_add_name(out, event->origin);
    }
}

/* A column with no value to show is left out, so that it cannot be taken for NULL. */
static bool add_row(Buffer *out, const char *member, Row row, bool present)
{
    buffer_add_text(out, member);
    if (!present) {
        buffer_add_text(out, "null");
        return true;
    }
    buffer_add_char(out, '{');
    for (size_t i = 0; i < row.count; i++) {
        Value value;

        if (!value_decode(row.fields[i].value, &value))
            return false;
        if (value.kind == VALUE_UNCHANGED || value.kind == VALUE_OMITTED)
            continue;
        separate(out);
        add_column_name(out, row.fields[i].column);
        buffer_add_char(out, ':');
        if (!json_add_value(out, &value))
            return false;
    }
    buffer_add_char(out, '}');
    return true;
}

/* Lists the columns that have this mark, if there are any. */
static void add_marked(Buffer *out, const char *member, Row row, ValueKind mark)
{
    bool any = false;

    for (size_t i = 0; i < row.count; i++) {
        if (value_kind(row.fields[i].value) != mark)
            continue;
        if (!any)
            buffer_add_text(out, member);
        buffer_add_char(out, any ? ',' : '[');
        add_column_name(out, row.fields[i].column);
        any = true;
    }
    if (any)
        buffer_add_char(out, ']');
}

static bool add_change(Buffer *out, const Event *event)
{
    bool has_after = event->op != OP_DELETE;
    /* The lists speak of one row. What `before` lacks is unknown in any case. */
    Row marked = has_after ? event->after : event->before;

    if (!add_row(out, MEMBER("key"), event->key, !event->keyless))
        return false;
    if (event->keyless)
        add_boolean(out, MEMBER("keyless"), true);
    if (!add_row(out, MEMBER("before"), event->before, event->before.count > 0) ||
        !add_row(out, MEMBER("after"), event->after, has_after))
        return false;
    add_marked(out, MEMBER("unchanged"), marked, VALUE_UNCHANGED);
    add_marked(out, MEMBER("omitted"), marked, VALUE_OMITTED);
    return (event->old_key.count == 0 || add_row(out, MEMBER("old_key"), event->old_key, true)) &&
           (event->new_key.count == 0 || add_row(out, MEMBER("new_key"), event->new_key, true));
}

static bool add_notification(Buffer *out, const Notification *notification)
{
    Value payload;

    if (!value_decode(notification->payload, &payload))
        return false;
    buffer_add_text(out, MEMBER("channel"));
    json_add_name(out, notification->channel);
    buffer_add_text(out, MEMBER("payload"));
    /* No column type tells a reader that this string would be hex. */
    if (payload.kind == VALUE_BYTEA)
        json_add_bytes_object(out, payload.bytes);
    else if (!json_add_value(out, &payload))
        return false;
    add_number(out, MEMBER("pid"), notification->pid);
    return true;
}

static void add_message(Buffer *out, const Message *message)
{
    Bytes content = message->content;
    bool has_nul = content.size > 0 && memchr(content.data, '\0', content.size) != NULL;
    size_t start;

    buffer_add_text(out, MEMBER("prefix"));
    json_add_name(out, message->prefix);
    buffer_add_text(out, MEMBER("content"));
    start = out->size;
    if (has_nul || !json_add_string(out, content)) {
        out->size = start;
        json_add_bytes_object(out, content);
    }
    add_boolean(out, MEMBER("transactional"), message->transactional);
}

static const char *identity_name(ReplicaIdentity identity)
{
    switch (identity) {
    case IDENTITY_DEFAULT:
        return "default";
    case IDENTITY_INDEX:
        return "index";
    case IDENTITY_FULL:
        return "full";
    case IDENTITY_NOTHING:
        return "nothing";
    }
    return "unspecified";
}

static void add_table_schema(Buffer *out, const Table *table)
{
    buffer_add_text(out, MEMBER("columns") "[");
    for (size_t i = 0; i < table->column_count; i++) {
        separate(out);
        add_name(out, "{\"name\":", table->columns[i].name);
        add_name(out, MEMBER("type"), table->columns[i].type);
        add_boolean(out, MEMBER("not_null"), table->columns[i].not_null);
        add_boolean(out, MEMBER("generated"), table->columns[i].generated);
        buffer_add_char(out, '}');
    }
    buffer_add_text(out, "]" MEMBER("key_columns") "[");
    for (size_t i = 0; i < table->key_count; i++) {
        separate(out);
        add_column_name(out, &table->columns[table->key[i]]);
    }
    add_name(out, "]" MEMBER("replica_identity"), identity_name(table->identity));
}

static void add_summary(Buffer *out, const Summary *summary)
{
    add_number(out, MEMBER("events"), summary->events);
    buffer_add_text(out, MEMBER("tables") "[");
    for (size_t i = 0; i < summary->table_count; i++) {
        separate(out);
        add_name(out, "{\"schema\":", summary->tables[i].schema);
        add_name(out, MEMBER("table"), summary->tables[i].table);
        add_number(out, MEMBER("events"), summary->tables[i].events);
        buffer_add_char(out, '}');
    }
    buffer_add_char(out, ']');
}

static void add_large(Buffer *out, const LargeRecord *large)
{
    add_name(out, MEMBER("topic"), large->topic);
    buffer_add_text(out, MEMBER("offset"));
    json_add_signed(out, large->offset);
    add_number(out, MEMBER("pieces"), large->pieces);
    add_number(out, MEMBER("size"), large->size);
    add_number(out, MEMBER("crc32"), large->crc32);
}

static void add_piece(Buffer *out, const Piece *piece)
{
    add_number(out, MEMBER("index"), piece->index);
    buffer_add_text(out, MEMBER("data") "\"");
    base64_encode(out, piece->data);
    buffer_add_char(out, '"');
}

static bool add_details(Buffer *out, const Event *event)
{
    if (table_key_leaf(event->table) != 0)
        add_number(out, MEMBER("key_leaf"), table_key_leaf(event->table));
    if (op_is_row(event->op))
        return add_change(out, event);
    if (event->op == OP_NOTIFY)
        return add_notification(out, &event->notification);
    if (event->op == OP_MESSAGE)
        add_message(out, &event->message);
    else if (event->op == OP_SCHEMA && event->table != NULL)
        add_table_schema(out, event->table);
    else if (event->op == OP_COMMIT)
        add_summary(out, &event->summary);
    else if (event->op == OP_LARGE)
        add_large(out, &event->large);
    else if (event->op == OP_PIECE)
        add_piece(out, &event->piece);
    return true;
}

static bool add_row_key(Buffer *out, const Event *event)
{
    Row key = event->key;
    uint32_t leaf = table_key_leaf(event->table);

    buffer_add_char(out, '[');
    for (size_t i = 0; i < key.count; i++) {
        Value value;

        separate(out);
        if (!value_decode(key.fields[i].value, &value) || !json_add_value(out, &value))
            return false;
    }
    if (leaf != 0) {
        separate(out);
        add_number(out, "{\"leaf\":", leaf);
        buffer_add_char(out, '}');
    }
    buffer_add_char(out, ']');
    return true;
}

static bool add_reserved_key(Buffer *out, const Event *event, KeyKind kind)
{
    if (!add_subject(out, event))
        return false;
    if (kind == KEY_OF_EVENT)
        add_id(out, &event->id);
    buffer_add_char(out, '}');
    return true;
}

/* Both encoders leave `out` as it was when they fail, so that it never holds broken JSON. */

static bool encode_key(const Event *event, KeyKind kind, Buffer *out)
{
    size_t start = out->size;

    if (kind == KEY_OF_ROW ? add_row_key(out, event) : add_reserved_key(out, event, kind))
        return true;
    out->size = start;
    return false;
}

static bool encode_value(const Event *event, Buffer *out)
{
    size_t start = out->size;

    if (!add_subject(out, event) || !add_details(out, event)) {
        out->size = start;
        return false;
    }
    add_id(out, &event->id);
    add_transaction(out, event);
    buffer_add_char(out, '}');
    return true;
}

const Format json_format = {.encode_key = encode_key, .encode_value = encode_value};
