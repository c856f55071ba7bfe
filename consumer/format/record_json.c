/* Checks a JSON record, and takes from it only what is needed to filter and reassemble records. */
#include <jansson.h>

#include "event/op_names.h"
#include "format/base64.h"
#include "format/record_parsers.h"

/* JSON allows line breaks, DEL and C1. The view has none, and a record is printed as it is. */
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
    LargeRecord *large = &record->event.large;
    Bytes topic;
    int64_t size;

    if (!get_string(object, "topic", &topic) || !get_int64(object, "size", &size))
        return false;
    buffer_add(&record->text, topic.data, topic.size);
    large->topic = buffer_text(&record->text);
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
    record->event.piece.data = buffer_bytes(&record->text);
    return get_uint32(object, "index", &record->event.piece.index);
}

/* An envelope, a message or a transaction's boundary, with the schema wrapper or without. */
static bool is_debezium(const json_t *object)
{
    const json_t *payload = json_object_get(object, "payload");

    if (json_is_object(payload) && json_is_object(json_object_get(object, "schema")))
        object = payload;
    return json_is_object(json_object_get(object, "source")) ||
           json_object_get(object, "data_collections") != NULL;
}

/* Debezium itself leaves DEL and C1 as they are, which valid JSON has only inside strings. */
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
    if ((record->event.op == OP_LARGE && !read_large(record, object)) ||
        (record->event.op == OP_PIECE && !read_piece(record, object)))
        return RECORD_MALFORMED;
    return RECORD_READ;
}

RecordStatus record_parse_json(ParsedRecord *record, Bytes value)
{
    json_t *object;
    RecordStatus status;

    object = json_loadb((const char *)value.data, value.size, JSON_ALLOW_NUL, NULL);
    if (object == NULL)
        return RECORD_MALFORMED;
    record->json = value;
    if (is_debezium(object)) {
        if (has_control_characters(value))
            record->json = escape_control_characters(value, &record->text);
        status = RECORD_READ;
    } else {
        status = has_control_characters(value) ? RECORD_MALFORMED : read_object(record, object);
    }
    json_decref(object);
    return status;
}
