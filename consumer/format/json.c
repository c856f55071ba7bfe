/* The JSON view of events and keys, as docs/reference/records.md gives it. */
#include <ctype.h>
#include <jansson.h>
#include <stdlib.h>

#include "base/json_text.h"
#include "base/text.h"
#include "config/topics.h"
#include "event/message.h"
#include "format/base64.h"
#include "format/flat.h"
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
static bool add_object(Buffer *out, Row row, size_t value_limit)
{
    buffer_add_char(out, '{');
    for (size_t i = 0; i < row.count; i++) {
        Value value;

        if (!value_decode(row.fields[i].value, &value))
            return false;
        if (value.kind == VALUE_UNCHANGED || value.kind == VALUE_OMITTED ||
            row.fields[i].value.size > value_limit)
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

static bool add_row(Buffer *out, const char *member, Row row, bool present)
{
    buffer_add_text(out, member);
    if (!present)
        buffer_add_text(out, "null");
    return !present || add_object(out, row, SIZE_MAX);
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

void json_add_content(Buffer *out, Bytes content)
{
    bool has_nul = content.size > 0 && memchr(content.data, '\0', content.size) != NULL;
    size_t start = out->size;

    if (has_nul || !json_add_string(out, content)) {
        out->size = start;
        json_add_bytes_object(out, content);
    }
}

/* REPLICA_IDENTITY_FULL is shown as "full". An enum's first value is <PREFIX>_UNSPECIFIED. */
static void add_enum(Buffer *out, const ProtobufCEnumDescriptor *type, int number)
{
    const ProtobufCEnumValue *value = protobuf_c_enum_descriptor_get_value(type, number);
    size_t prefix = strlen(type->values[0].name) - strlen("UNSPECIFIED");

    buffer_add_char(out, '"');
    for (const char *c = (value != NULL ? value : type->values)->name + prefix; *c != '\0'; c++)
        buffer_add_char(out, (char)tolower((unsigned char)*c));
    buffer_add_char(out, '"');
}

static bool add_unpacked_value(Buffer *out, const ProtobufCMessage *message)
{
    Buffer encoded = {0};
    Value value;
    bool ok;

    message_pack(message, &encoded);
    ok = value_decode(buffer_bytes(&encoded), &value) && json_add_value(out, &value);
    buffer_free(&encoded);
    return ok;
}

/* Some fields are shown only if set, so that a record which lacks them keeps its view. */
static bool is_left_out(const ProtobufCFieldDescriptor *field, const void *member)
{
    if (field->label == PROTOBUF_C_LABEL_REPEATED)
        return false;
    if (field->type == PROTOBUF_C_TYPE_MESSAGE)
        return *(ProtobufCMessage *const *)member == NULL;
    if (starts_with(field->name, "earlier_"))
        return **(char *const *)member == '\0';
    return strcmp(field->name, "number") == 0 && *(const uint32_t *)member == 0;
}

static bool add_fields(Buffer *out, const ProtobufCMessage *message);

/* Writes the item at `index` of an array of the field's type. False for a type with no form. */
/* NOLINTNEXTLINE(misc-no-recursion): no details hold a message of their own type. */
static bool add_item(Buffer *out, const ProtobufCFieldDescriptor *field, const void *items,
                     size_t index)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_BOOL:
        json_add_boolean(out, ((const protobuf_c_boolean *)items)[index]);
        return true;
    case PROTOBUF_C_TYPE_INT32:
    case PROTOBUF_C_TYPE_SINT32:
    case PROTOBUF_C_TYPE_SFIXED32:
        json_add_signed(out, ((const int32_t *)items)[index]);
        return true;
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
    case PROTOBUF_C_TYPE_SFIXED64:
        json_add_signed(out, ((const int64_t *)items)[index]);
        return true;
    case PROTOBUF_C_TYPE_UINT32:
    case PROTOBUF_C_TYPE_FIXED32:
        json_add_unsigned(out, ((const uint32_t *)items)[index]);
        return true;
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
        json_add_unsigned(out, ((const uint64_t *)items)[index]);
        return true;
    case PROTOBUF_C_TYPE_ENUM:
        add_enum(out, field->descriptor, ((const int *)items)[index]);
        return true;
    case PROTOBUF_C_TYPE_STRING:
        json_add_name(out, bytes_of(((char *const *)items)[index]));
        return true;
    case PROTOBUF_C_TYPE_BYTES:
        json_add_content(out, bytes_of_binary(((const ProtobufCBinaryData *)items)[index]));
        return true;
    case PROTOBUF_C_TYPE_MESSAGE:
        if (field->descriptor == &walferry__v1__value__descriptor)
            return add_unpacked_value(out, ((ProtobufCMessage *const *)items)[index]);
        buffer_add_char(out, '{');
        if (!add_fields(out, ((ProtobufCMessage *const *)items)[index]))
            return false;
        buffer_add_char(out, '}');
        return true;
    default:
        return false;
    }
}

/* Adds each field of the message, with its default too, as a member of the object that is open. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static bool add_fields(Buffer *out, const ProtobufCMessage *message)
{
    const ProtobufCMessageDescriptor *type = message->descriptor;
    bool ok = true;

    for (size_t i = 0; ok && i < type->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &type->fields[i];
        const void *member = (const char *)message + field->offset;
        size_t count;

        if (is_left_out(field, member))
            continue;
        separate(out);
        /* The member "key" always holds values, so a schema's list of names has another name. */
        buffer_printf(out,
                      "\"%s\":", strcmp(field->name, "key") == 0 ? "key_columns" : field->name);
        if (field->label != PROTOBUF_C_LABEL_REPEATED) {
            ok = add_item(out, field, member, 0);
            continue;
        }
        memcpy(&count, (const char *)message + field->quantifier_offset, sizeof(count));
        buffer_add_char(out, '[');
        for (size_t index = 0; ok && index < count; index++) {
            separate(out);
            ok = add_item(out, field, *(void *const *)member, index);
        }
        buffer_add_char(out, ']');
    }
    return ok;
}

/* A piece is in base64, since the hex of other bytes would leave less room for its content. */
static void add_piece(Buffer *out, const Piece *piece)
{
    add_number(out, MEMBER("index"), piece->index);
    buffer_add_text(out, MEMBER("data") "\"");
    base64_encode(out, bytes_of_binary(piece->data));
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
    if (event->op == OP_PIECE) {
        add_piece(out, (const Piece *)event->details);
        return true;
    }
    return event->details == NULL || add_fields(out, event->details);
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

bool json_encode_key(const Event *event, KeyKind kind, Buffer *out)
{
    size_t start = out->size;
    bool ok = true;

    if (kind == KEY_OF_ROW)
        ok = add_row_key(out, event);
    else if (kind == KEY_OF_NAME)
        format_add_name_key(event, out);
    else if (kind != KEY_NONE)
        ok = add_reserved_key(out, event, kind);
    if (!ok)
        out->size = start;
    return ok;
}

void json_describe_key(const Event *event, Buffer *out)
{
    if (event->keyless || !json_encode_key(event, KEY_OF_ROW, out))
        buffer_add_text(out, "(none)");
}

bool json_encode_event(const Event *event, Buffer *out)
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

static bool encode(Encoder *encoder, const Encoding *encoding, Encoded *out, Error *error)
{
    const Event *event = encoding->event;

    (void)encoder;
    if (!json_encode_key(event, encoding->key, &out->key) ||
        !json_encode_event(encoding->stub != NULL ? encoding->stub : event, &out->value))
        return format_refuse_value(event, error);
    return true;
}

static json_t *read_view(Bytes key, Bytes value, const Headers *headers)
{
    (void)key;
    (void)headers;
    return json_loadb((const char *)value.data, value.size, JSON_ALLOW_NUL, NULL);
}

/* A row that is too large goes without its largest values, and has its stub in a header. */
static bool encode_flat(Encoder *encoder, const Encoding *encoding, Encoded *out, Error *error)
{
    const Event *event = encoding->event;

    if (!op_is_row(event->op))
        return encode(encoder, encoding, out, error);
    if (!json_encode_key(event, encoding->key, &out->key) ||
        !add_object(&out->value, event->op == OP_DELETE ? event->before : event->after,
                    encoding->value_limit) ||
        !format_add_stub_header(encoding, &out->headers))
        return format_refuse_value(event, error);
    for (size_t i = 0; (encoding->stub != NULL || event->oversize) && i < event->after.count; i++) {
        const Field *field = &event->after.fields[i];

        if (field->value.size > encoding->value_limit || value_kind(field->value) == VALUE_OMITTED)
            encoded_note_loss(out, LOSS_SHORTENED, field->column);
    }
    format_add_leaf_headers(encoder->format->layout, event->table, &out->headers);
    flat_add_extras(&out->value, encoder->state, encoder, event, clock_wall_micros());
    return true;
}

static bool open_flat(Encoder *encoder, Error *error)
{
    FlatExtras extras = flat_extras_of(encoder->config);

    (void)error;
    encoder->state = xmemdup(&extras, sizeof(extras));
    return true;
}

static void close_flat(Encoder *encoder)
{
    free(encoder->state);
}

/* A row's own key is an array, and that of a keyless row an object. */
static json_t *read_flat_view(Bytes key, Bytes value, const Headers *headers)
{
    return flat_view(read_view(key, value, headers), key.size == 0 || key.data[0] != '[');
}

static const Format *choose_variant(const SinkConfig *config)
{
    static const Layout layout = {.spelling = SPELLING_ESCAPED,
                                  .message_suffix = SUFFIX_MESSAGES,
                                  .transaction_suffix = SUFFIX_TRANSACTIONS,
                                  .only_changes = true,
                                  .is_flat = true};
    static const Format flat = {.name = "json",
                                .layout = &layout,
                                .encode = encode_flat,
                                .open = open_flat,
                                .close = close_flat,
                                .read_view = read_flat_view};

    return config->flatten ? &flat : &json_format;
}

const Format json_format = {.name = "json",
                            .layout = &native_layout,
                            .variant = choose_variant,
                            .encode = encode,
                            .read_view = read_view};
