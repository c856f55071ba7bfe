/*
 * A protobuf record is a walferry.v1.Event. An Event holds its values encoded, so they are left
 * where they lie: protobuf-c would unpack each one only for it to be packed again. It does read the
 * details.
 *
 * A JSON record is printed as it is. So it is only checked, and only what is needed to filter and
 * reassemble records is taken from it.
 */
#include "subscribe/parsed_record.h"

#include <jansson.h>

#include "base/json_text.h"
#include "event/message.h"
#include "format/base64.h"
#include "format/field_numbers.h"
#include "format/format.h"
#include "format/json_value.h"
#include "wire.h"

/* This is what a message held under one field number. */
typedef struct FoundField {
    uint64_t number; /* the last occurrence, which is the one that counts */
    Bytes bytes;
    size_t count;    /* of occurrences */
    WireReader rest; /* from the first occurrence on */
} FoundField;

/* These give each message's wire types by field number. A field that is not listed is a varint. */
static const WireType event_types[EVENT_KEY_LEAF + 1] = {
    [EVENT_SCHEMA] = WIRE_BYTES,       [EVENT_TABLE] = WIRE_BYTES,
    [EVENT_LEAF_SCHEMA] = WIRE_BYTES,  [EVENT_LEAF_TABLE] = WIRE_BYTES,
    [EVENT_COMMIT_LSN] = WIRE_FIXED64, [EVENT_COMMIT_TIME] = WIRE_FIXED64,
    [EVENT_ORIGIN] = WIRE_BYTES,       [EVENT_KEY] = WIRE_BYTES,
    [EVENT_BEFORE] = WIRE_BYTES,       [EVENT_AFTER] = WIRE_BYTES,
    [EVENT_OLD_KEY] = WIRE_BYTES,      [EVENT_NEW_KEY] = WIRE_BYTES,
    [EVENT_NOTIFICATION] = WIRE_BYTES,
};
static const WireType column_types[COLUMN_VALUE + 1] = {
    [COLUMN_NAME] = WIRE_BYTES, [COLUMN_VALUE] = WIRE_BYTES};
static const WireType notification_types[NOTIFICATION_PID + 1] = {
    [NOTIFICATION_CHANNEL] = WIRE_BYTES, [NOTIFICATION_PAYLOAD] = WIRE_BYTES};
static const WireType key_types[KEY_LEAF + 1] = {
    [KEY_VALUES] = WIRE_BYTES, [KEY_RESERVED] = WIRE_BYTES};

/*
 * Fills `found`, which has `count` entries, by field number. Fields with higher numbers belong to a
 * later release, and are skipped.
 */
static bool find_fields(Bytes message, const WireType *types, FoundField *found, size_t count)
{
    WireReader reader = wire_reader(message.data, message.size);
    WireField field;

    memset(found, 0, count * sizeof(*found));
    for (WireReader before = reader; wire_next(&reader, &field); before = reader) {
        FoundField *entry;

        /* The fields of the details lie between these two, and read_details() looks for its own. */
        if (field.number >= count || (types == event_types && field.number > EVENT_NOTIFICATION &&
                                      field.number < EVENT_KEY_LEAF))
            continue;
        if (field.type != types[field.number])
            return false;
        entry = &found[field.number];
        entry->number = field.value;
        entry->bytes = (Bytes){field.data, field.size};
        if (entry->count++ == 0)
            entry->rest = before;
    }
    return !reader.malformed;
}

/* Steps through a repeated field. Call it found[number].count times. */
static Bytes next_item(FoundField *found, uint32_t number)
{
    WireField field;

    while (wire_next(&found[number].rest, &field)) {
        if (field.number == number)
            return (Bytes){field.data, field.size};
    }
    return (Bytes){0};
}

/*
 * Copies a name, to give it a terminator. record->text was reserved to the size of the record and
 * never moves: each name is copied once, and its tag makes up for its terminator. Empty names,
 * which may have no tag, share the first byte.
 */
static bool read_name(ParsedRecord *record, Bytes bytes, char **name)
{
    *name = (char *)record->text.data;
    if (bytes.size == 0)
        return true;
    *name += record->text.size;
    buffer_add(&record->text, bytes.data, bytes.size);
    buffer_add_char(&record->text, '\0');
    return strlen(*name) == bytes.size;
}

static bool read_field(ParsedRecord *record, Bytes message, Field *field, Column *column)
{
    FoundField found[LENGTH_OF(column_types)];

    if (!find_fields(message, column_types, found, LENGTH_OF(found)))
        return false;
    *column = (Column){.name_length = found[COLUMN_NAME].bytes.size};
    *field = (Field){column, found[COLUMN_VALUE].bytes};
    return field->value.size > 0 && read_name(record, found[COLUMN_NAME].bytes, &column->name);
}

static bool read_rows(ParsedRecord *record, FoundField *found)
{
    Event *event = &record->event;
    Row *rows[] = {&event->key, &event->before, &event->after, &event->old_key, &event->new_key};
    size_t total = 0;
    Field *field;
    Column *column;

    for (uint32_t number = EVENT_KEY; number <= EVENT_NEW_KEY; number++)
        total += found[number].count;
    /* Each buffer holds only this one array, so the array is aligned and never moves. */
    field = (Field *)buffer_room(&record->fields, total * sizeof(*field));
    column = (Column *)buffer_room(&record->columns, total * sizeof(*column));
    for (uint32_t number = EVENT_KEY; number <= EVENT_NEW_KEY; number++) {
        *rows[number - EVENT_KEY] = (Row){field, found[number].count};
        for (size_t i = 0; i < found[number].count; i++) {
            if (!read_field(record, next_item(found, number), field++, column++))
                return false;
        }
    }
    return true;
}

static bool read_notification(Bytes message, Notification *notification)
{
    FoundField found[LENGTH_OF(notification_types)];

    if (!find_fields(message, notification_types, found, LENGTH_OF(found)))
        return false;
    *notification =
        (Notification){found[NOTIFICATION_CHANNEL].bytes, found[NOTIFICATION_PAYLOAD].bytes,
                       (uint32_t)found[NOTIFICATION_PID].number};
    return true;
}

static bool read_details(ParsedRecord *record, const ProtobufCFieldDescriptor *wanted, Bytes event)
{
    WireReader reader = wire_reader(event.data, event.size);
    WireField found = {.type = WIRE_BYTES};
    WireField field;

    while (wire_next(&reader, &field)) {
        if (field.number == wanted->id)
            found = field;
    }
    if (found.type != WIRE_BYTES)
        return false;
    record->unpacked = message_unpack(wanted->descriptor, (Bytes){found.data, found.size});
    record->event.details = record->unpacked;
    /* librdkafka would take a stub's negative offset for one of its own, such as "the end". */
    return record->unpacked != NULL &&
           (record->event.op != OP_LARGE || ((LargeRecord *)record->unpacked)->offset >= 0);
}

static bool read_content(ParsedRecord *record, FoundField *found, Bytes event)
{
    const ProtobufCFieldDescriptor *details = op_details_field(record->event.op);

    if (details != NULL)
        return read_details(record, details, event);
    if (record->event.op == OP_NOTIFY)
        return read_notification(found[EVENT_NOTIFICATION].bytes, &record->event.notification);
    return read_rows(record, found);
}

static bool read_table_names(ParsedRecord *record, const FoundField *found)
{
    Table *table = &record->table;

    if (found[EVENT_TABLE].bytes.size > 0)
        record->event.table = table;
    table->id = (uint32_t)found[EVENT_KEY_LEAF].number;
    table->key_needs_leaf = table->id != 0;
    return read_name(record, found[EVENT_SCHEMA].bytes, &table->schema) &&
           read_name(record, found[EVENT_TABLE].bytes, &table->name) &&
           read_name(record, found[EVENT_LEAF_SCHEMA].bytes, &table->leaf_schema) &&
           read_name(record, found[EVENT_LEAF_TABLE].bytes, &table->leaf_name);
}

/* Like parse_json(), this expects a record that has been emptied. */
static RecordStatus parse_protobuf(ParsedRecord *record, Bytes value)
{
    FoundField found[LENGTH_OF(event_types)];
    Event *event = &record->event;

    if (!find_fields(value, event_types, found, LENGTH_OF(found)) || found[EVENT_OP].number == 0)
        return RECORD_MALFORMED;
    if (op_name(found[EVENT_OP].number) == NULL)
        return RECORD_UNKNOWN;
    event->op = (Op)found[EVENT_OP].number;
    event->id = (EventId){(uint32_t)found[EVENT_EPOCH].number, found[EVENT_COMMIT_LSN].number,
                          found[EVENT_ORDINAL].number, (uint32_t)found[EVENT_PART].number};
    event->xid = found[EVENT_XID].number;
    event->commit_time = (int64_t)found[EVENT_COMMIT_TIME].number;
    event->origin = found[EVENT_ORIGIN].bytes;
    event->keyless = found[EVENT_KEYLESS].number != 0;
    *buffer_room(&record->text, value.size + 1) = '\0';
    record->text.size = 1;
    if (!read_table_names(record, found) || !read_content(record, found, value))
        return RECORD_MALFORMED;
    return RECORD_READ;
}

/*
 * Appends a row's Kafka key as the JSON format would have written it. If the bytes are no such key,
 * it may append a part, and returns false.
 */
static bool add_protobuf_key(Bytes key, Buffer *out)
{
    FoundField found[LENGTH_OF(key_types)];

    if (!find_fields(key, key_types, found, LENGTH_OF(found)) || found[KEY_VALUES].count == 0)
        return false;
    for (size_t i = 0; i < found[KEY_VALUES].count; i++) {
        Value value;

        buffer_add_char(out, i == 0 ? '[' : ',');
        if (!value_decode(next_item(found, KEY_VALUES), &value) || !json_add_value(out, &value))
            return false;
    }
    if (found[KEY_LEAF].number != 0) {
        buffer_add_text(out, ",{\"leaf\":");
        json_add_unsigned(out, found[KEY_LEAF].number);
        buffer_add_char(out, '}');
    }
    buffer_add_char(out, ']');
    return true;
}

/* JSON allows line breaks, DEL and C1. Our JSON never has them, and they must not be printed. */
static bool has_control_characters(Bytes text)
{
    for (size_t i = 0; i < text.size; i++) {
        uint8_t byte = text.data[i];

        if (byte < ' ' || byte == 0x7f || (i > 0 && text.data[i - 1] == 0xc2 && byte < 0xa0))
            return true;
    }
    return false;
}

static bool get_string(const json_t *object, const char *name, Bytes *text)
{
    const json_t *member = json_object_get(object, name);

    *text = (Bytes){(const uint8_t *)json_string_value(member), json_string_length(member)};
    return text->data != NULL;
}

static bool get_int64(const json_t *object, const char *name, int64_t *number)
{
    const json_t *member = json_object_get(object, name);

    *number = json_integer_value(member);
    return json_is_integer(member) && *number >= 0;
}

static bool get_uint32(const json_t *object, const char *name, uint32_t *number)
{
    int64_t wide;

    if (!get_int64(object, name, &wide) || wide > UINT32_MAX)
        return false;
    *number = (uint32_t)wide;
    return true;
}

static bool read_large(ParsedRecord *record, const json_t *object)
{
    LargeRecord *large = &record->large;
    Bytes topic;
    int64_t size;

    walferry__v1__large_record__init(large);
    record->event.details = &large->base;
    if (!get_string(object, "topic", &topic) || !get_int64(object, "size", &size))
        return false;
    buffer_add(&record->text, topic.data, topic.size);
    large->topic = (char *)buffer_text(&record->text);
    large->size = (uint64_t)size;
    return strlen(large->topic) == topic.size && get_int64(object, "offset", &large->offset) &&
           get_uint32(object, "pieces", &large->pieces) &&
           get_uint32(object, "crc32", &large->crc32);
}

static bool read_piece(ParsedRecord *record, const json_t *object)
{
    Bytes data;

    if (!get_string(object, "data", &data) || !base64_decode(&record->text, data))
        return false;
    walferry__v1__piece__init(&record->piece);
    record->event.details = &record->piece.base;
    record->piece.data = binary_of_bytes(buffer_bytes(&record->text));
    return get_uint32(object, "index", &record->piece.index);
}

static bool is_foreign(const json_t *object)
{
    for (const Format *const *format = formats; *format != NULL; format++) {
        if ((*format)->owns_json != NULL && (*format)->owns_json(object))
            return true;
    }
    return false;
}

/* Other producers leave DEL and C1 as they are, which valid JSON has only inside strings. */
static Bytes escape_control_characters(Bytes json, Buffer *out)
{
    for (size_t i = 0; i < json.size; i++) {
        uint8_t byte = json.data[i];

        if (byte == 0xc2 && i + 1 < json.size && json.data[i + 1] < 0xa0)
            buffer_printf(out, "\\u%04x", json.data[++i]);
        else if (byte == 0x7f)
            buffer_add_text(out, "\\u007f");
        else if (byte >= ' ')
            buffer_add_char(out, (char)byte);
    }
    return buffer_bytes(out);
}

static RecordStatus read_object(ParsedRecord *record, const json_t *object)
{
    Bytes op;

    if (!get_string(object, "op", &op))
        return RECORD_MALFORMED;
    if (!op_from_name(op, &record->event.op))
        return RECORD_UNKNOWN;
    if (record->event.op == OP_LARGE && !read_large(record, object))
        return RECORD_MALFORMED;
    if (record->event.op == OP_PIECE && !read_piece(record, object))
        return RECORD_MALFORMED;
    return RECORD_READ;
}

/* A record in the shape of another producer's is passed through, and one of ours is checked. */
static RecordStatus parse_json(ParsedRecord *record, Bytes value)
{
    json_t *object = json_loadb((const char *)value.data, value.size, JSON_ALLOW_NUL, NULL);
    RecordStatus status;

    if (object == NULL)
        return RECORD_MALFORMED;
    record->json = value;
    if (is_foreign(object)) {
        if (has_control_characters(value))
            record->json = escape_control_characters(value, &record->text);
        status = RECORD_READ;
    } else {
        status = has_control_characters(value) ? RECORD_MALFORMED : read_object(record, object);
    }
    json_decref(object);
    return status;
}

/*
 * Appends what is JSON already, or returns false. It is copied and not written anew, which could
 * change the digits of its numbers.
 */
static bool copy_json(Bytes json, Buffer *out)
{
    json_t *parsed = json_loadb((const char *)json.data, json.size, JSON_ALLOW_NUL, NULL);

    if (parsed == NULL)
        return false;
    json_decref(parsed);
    (void)escape_control_characters(json, out);
    return true;
}

RecordStatus parsed_record_read(ParsedRecord *record, Bytes value)
{
    record->event = (Event){0};
    record->json = (Bytes){0};
    record->table = (Table){0};
    buffer_reset(&record->text);
    buffer_reset(&record->columns);
    buffer_reset(&record->fields);
    message_free(record->unpacked);
    record->unpacked = NULL;
    /* As a protobuf tag, a brace would open a group, which proto3 does not have. */
    if (value.size > 0 && value.data[0] == '{')
        return parse_json(record, value);
    return parse_protobuf(record, value);
}

bool parsed_record_add_json(const ParsedRecord *record, Buffer *out)
{
    if (record->json.size == 0)
        return json_encode_event(&record->event, out);
    buffer_add(out, record->json.data, record->json.size);
    return true;
}

void kafka_key_add_json(Bytes key, Buffer *out)
{
    size_t start = out->size;
    bool is_json = key.size > 0 && (key.data[0] == '[' || key.data[0] == '{');

    if (key.data == NULL) {
        buffer_add_text(out, "null");
    } else if (!(is_json ? copy_json(key, out) : add_protobuf_key(key, out))) {
        out->size = start;
        json_add_bytes_object(out, key);
    }
}

bool flat_row_add_json(Bytes value, Buffer *out)
{
    return copy_json(value, out);
}

void payload_add_json(const char *topic, Bytes key, Bytes value, Buffer *out)
{
    buffer_add_text(out, "{\"op\":\"payload\",\"topic\":");
    json_add_name(out, bytes_of(topic));
    buffer_add_text(out, ",\"kafka_key\":");
    if (key.data != NULL)
        json_add_content(out, key);
    else
        buffer_add_text(out, "null");
    buffer_add_text(out, ",\"payload\":");
    json_add_content(out, value);
    buffer_add_char(out, '}');
}

void tombstone_add_json(const char *topic, Bytes key, Buffer *out)
{
    buffer_add_text(out, "{\"op\":\"tombstone\",\"topic\":");
    json_add_name(out, bytes_of(topic));
    buffer_add_text(out, ",\"kafka_key\":");
    kafka_key_add_json(key, out);
    buffer_add_char(out, '}');
}

void parsed_record_free(ParsedRecord *record)
{
    buffer_free(&record->text);
    buffer_free(&record->columns);
    buffer_free(&record->fields);
    message_free(record->unpacked);
}
