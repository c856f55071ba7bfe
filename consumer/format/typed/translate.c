/* Turns a typed record into a walferry.v1.Event, by the stored numbering. Any input is safe. */
#include "format/typed/typed.h"

#include <stdlib.h>

#include "base/json_text.h"
#include "event/text_value.h"
#include "format/protobuf_fields.h"
#include "format/schemas.h"
#include "service/signals.h"

/* A commit reaches its partitions one by one, so a record can be seen before its numbering. */
#define NUMBERING_PATIENCE SECONDS(10)
#define NUMBERING_POLL 50

/* The highest version of a numbering that has been waited for. A lost state never reaches it. */
typedef struct Awaited {
    char *name; /* first, for NameMap */
    uint32_t version;
} Awaited;

/* Where a field's encoded Value is in Typed.values. The size is 0 if it has none. */
typedef struct Cell {
    size_t start;
    size_t size;
} Cell;

typedef struct Reading {
    Typed *typed;
    WireField parts[TYPED_NEW_KEY_MARKS + 1]; /* by number; that is 0 for one that is not there */
    const Numbering *numbering;
    Cell *cells; /* one for each of its fields */
    size_t guess;
} Reading;

static Bytes bytes_of_field(const WireField *field)
{
    return (Bytes){field->data, field->size};
}

static Bytes without_frame(Bytes bytes)
{
    uint32_t id;
    Bytes rest = bytes;

    return schema_take_frame(&rest, &id) && rest.size > 0 && rest.data[0] == 0
               ? (Bytes){rest.data + 1, rest.size - 1}
               : bytes;
}

static bool find_parts(Bytes value, WireField *parts)
{
    WireReader reader = wire_reader(value.data, value.size);
    WireField field;

    while (wire_next(&reader, &field)) {
        if (field.number <= TYPED_NEW_KEY_MARKS)
            parts[field.number] = field;
    }
    return !reader.malformed && parts[TYPED_VERSION].value != 0;
}

static void add_field(Buffer *out, uint32_t number, const WireField *field)
{
    uint8_t *at = buffer_room(out, WIRE_MAX_HEADER);

    if (field->type == WIRE_BYTES)
        add_element(out, number, bytes_of_field(field));
    else if (field->type == WIRE_VARINT)
        buffer_end_at(out, wire_put_varint(at, number, field->value));
    else if (field->type == WIRE_FIXED64)
        buffer_end_at(out, wire_put_fixed64(at, number, field->value));
    else
        buffer_end_at(out, wire_put_fixed32(at, number, (uint32_t)field->value));
}

/* A field of the wrong wire type gives a Value that its reader refuses. */
static bool add_scalar(Buffer *out, uint32_t kind, const WireField *field)
{
    WireReader reader = wire_reader(field->data, field->size);
    uint64_t micros = 0;
    WireField part;

    if (kind != VALUE_TIMESTAMP && kind != VALUE_TIMESTAMPTZ) {
        add_field(out, kind, field);
        return true;
    }
    while (wire_next(&reader, &part))
        micros += part.number == TIMESTAMP_SECONDS ? part.value * 1000000 : part.value / 1000;
    add_field(out, kind, &(WireField){.type = WIRE_FIXED64, .value = micros});
    return !reader.malformed;
}

static bool add_array_element(Buffer *out, uint32_t kind, const WireField *element, uint64_t *count)
{
    size_t start = out->size;

    if (!add_scalar(out, kind, element))
        return false;
    wrap_message(out, ARRAY_ELEMENTS, start);
    ++*count;
    return true;
}

static bool add_array(Buffer *out, uint32_t kind, Bytes list)
{
    WireReader reader = wire_reader(list.data, list.size);
    size_t start = out->size;
    uint64_t count = 0;
    WireField field;

    while (wire_next(&reader, &field)) {
        WireReader packed = wire_reader(field.data, field.size);
        WireField element = {.type = kind == VALUE_FLOAT4   ? WIRE_FIXED32
                                     : kind == VALUE_FLOAT8 ? WIRE_FIXED64
                                                            : WIRE_VARINT};

        if (kind > VALUE_FLOAT8 && !add_array_element(out, kind, &field, &count))
            return false;
        while (kind <= VALUE_FLOAT8 && packed.next != packed.end) {
            if (!wire_get_payload(&packed, &element) ||
                !add_array_element(out, kind, &element, &count))
                return false;
        }
    }
    if (count > 0) {
        size_t dimension = out->size;

        add_number(out, DIMENSION_LENGTH, count);
        add_number(out, DIMENSION_LOWER_BOUND, wire_zigzag(1));
        wrap_message(out, ARRAY_DIMENSIONS, dimension);
    }
    wrap_message(out, VALUE_ARRAY, start);
    return !reader.malformed;
}

/* Returns the field's index, or their count if it is not known. Fields mostly come in order. */
static size_t find_field(Reading *reading, uint64_t number)
{
    const Numbering *numbering = reading->numbering;

    for (size_t step = 0; step < numbering->n_fields; step++) {
        size_t index = (reading->guess + step) % numbering->n_fields;

        if (numbering->fields[index]->number == number && numbering->fields[index]->kind != 0) {
            reading->guess = index + 1;
            return index;
        }
    }
    return numbering->n_fields;
}

/* Makes all that was added to the values since `start` the value of this field. */
static void set_cell(Reading *reading, size_t index, size_t start)
{
    if (index < reading->numbering->n_fields)
        reading->cells[index] = (Cell){start, reading->typed->values.size - start};
}

static bool read_fields(Reading *reading, Bytes row)
{
    WireReader reader = wire_reader(row.data, row.size);
    Buffer *values = &reading->typed->values;
    WireField field;

    while (wire_next(&reader, &field)) {
        size_t index = find_field(reading, field.number);
        size_t start = values->size;
        const NumberedField *known;

        if (index == reading->numbering->n_fields)
            continue;
        known = reading->numbering->fields[index];
        if (!(known->is_array ? add_array(values, known->kind, bytes_of_field(&field))
                              : add_scalar(values, known->kind, &field)))
            return false;
        set_cell(reading, index, start);
    }
    return !reader.malformed;
}

static bool read_literal(Reading *reading, Bytes literal)
{
    WireReader reader = wire_reader(literal.data, literal.size);
    size_t start = reading->typed->values.size;
    uint64_t number = 0;
    WireField field;

    while (wire_next(&reader, &field)) {
        if (field.number == LITERAL_FIELD)
            number = field.value;
        else
            add_field(&reading->typed->values,
                      field.number == LITERAL_TEXT ? VALUE_LITERAL : VALUE_RAW_TEXT, &field);
    }
    set_cell(reading, find_field(reading, number), start);
    return !reader.malformed;
}

static bool read_marks(Reading *reading, Bytes marks)
{
    static const ValueKind kinds[] = {[MARKS_NULLS] = VALUE_NULL,
                                      [MARKS_UNCHANGED] = VALUE_UNCHANGED,
                                      [MARKS_OMITTED] = VALUE_OMITTED};
    WireReader reader = wire_reader(marks.data, marks.size);
    WireField field;

    while (wire_next(&reader, &field)) {
        WireReader packed = wire_reader(field.data, field.size);

        if (field.number == MARKS_LITERALS && !read_literal(reading, bytes_of_field(&field)))
            return false;
        while (field.number < MARKS_LITERALS && packed.next != packed.end) {
            size_t start = reading->typed->values.size;
            uint64_t number;

            if (!wire_get_raw_varint(&packed, &number))
                return false;
            mark_to_value(kinds[field.number], &reading->typed->values);
            set_cell(reading, find_field(reading, number), start);
        }
    }
    return !reader.malformed;
}

static void add_column(const Reading *reading, uint32_t row, size_t index)
{
    Buffer *out = &reading->typed->value;
    size_t start = out->size;
    Cell cell = index < reading->numbering->n_fields ? reading->cells[index] : (Cell){0};

    if (cell.size == 0)
        return;
    add_bytes(out, COLUMN_NAME,
              bytes_of(field_column_name(reading->numbering->fields[index],
                                         (uint32_t)reading->parts[TYPED_VERSION].value)));
    add_element(out, COLUMN_VALUE, (Bytes){reading->typed->values.data + cell.start, cell.size});
    wrap_message(out, row, start);
}

/* The Kafka key says which of the row's columns are its key. */
static bool add_row(Reading *reading, uint32_t row, Bytes key)
{
    size_t count = reading->numbering->n_fields;
    WireReader reader = wire_reader(key.data, key.size);
    WireField field;

    buffer_reset(&reading->typed->values);
    reading->cells =
        memset(buffer_room(&reading->typed->cells, count * sizeof(Cell)), 0, count * sizeof(Cell));
    if (!read_fields(reading, bytes_of_field(&reading->parts[row])) ||
        !read_marks(reading,
                    bytes_of_field(&reading->parts[row - EVENT_BEFORE + TYPED_BEFORE_MARKS])))
        return false;
    for (size_t i = 0; i < count; i++)
        add_column(reading, row, i);
    while (wire_next(&reader, &field))
        add_column(reading, EVENT_KEY, find_field(reading, field.number));
    return true;
}

/* A shortened record becomes a stub, whose pieces are a typed record again. */
static bool add_event(Reading *reading, Bytes key)
{
    const WireField *parts = reading->parts;
    Buffer *out = &reading->typed->value;
    bool is_stub = parts[EVENT_LARGE].number != 0;
    uint32_t keyed_row = parts[EVENT_OP].value == OP_DELETE ? EVENT_BEFORE : EVENT_AFTER;

    buffer_reset(out);
    add_number(out, EVENT_OP, is_stub ? OP_LARGE : parts[EVENT_OP].value);
    if (parts[EVENT_TABLE].number == 0) {
        add_bytes(out, EVENT_SCHEMA, bytes_of(reading->numbering->schema));
        add_bytes(out, EVENT_TABLE, bytes_of(reading->numbering->table));
    }
    for (uint32_t number = EVENT_SCHEMA; number <= EVENT_KEY_LEAF; number++) {
        if (parts[number].number == 0 || number == TYPED_VERSION)
            continue;
        if (number < EVENT_BEFORE || number > EVENT_NEW_KEY)
            add_field(out, number, &parts[number]);
        else if (!is_stub && !add_row(reading, number, number == keyed_row ? key : (Bytes){0}))
            return false;
    }
    return true;
}

static bool add_json_key(Buffer *out, Bytes key)
{
    WireReader reader = wire_reader(key.data, key.size);
    WireField field;

    buffer_reset(out);
    while (wire_next(&reader, &field)) {
        if (field.number == KEY_JSON) {
            out->size = 0;
            buffer_add(out, field.data, field.size);
            return out->size > 0;
        }
        buffer_add_char(out, out->size == 0 ? '[' : ',');
        if (field.type == WIRE_VARINT)
            json_add_signed(out, wire_unzigzag(field.value));
        else if (field.type != WIRE_BYTES || !json_add_string(out, bytes_of_field(&field)))
            return false;
    }
    buffer_add_char(out, ']');
    return !reader.malformed && out->size > 1;
}

static char *copy_name(const WireField *field)
{
    return field->size > 0 ? xmemdup(field->data, field->size) : xstrdup("");
}

/* Only the records of a shared topic name their table. */
static char *name_numbering(const Encoder *encoder, const char *topic, const WireField *parts)
{
    Table table = {.leaf_name = ""};
    TableTopic shared = {topic, true};
    char *package;
    char *name;

    if (parts[EVENT_TABLE].number == 0)
        return xstrdup(topic);
    table.schema = copy_name(&parts[EVENT_SCHEMA]);
    table.name = copy_name(&parts[EVENT_TABLE]);
    package = proto_package(encoder->config, &table, shared);
    name = numbering_name(shared, package);
    free(package);
    free(table.schema);
    free(table.name);
    return name;
}

static const Numbering *await_numbering(Encoder *encoder, const char *name, uint64_t version,
                                        Error *error)
{
    const FieldStore *store = &encoder->fields;
    const Numbering *found = numberings_find(store->numberings, name);
    Awaited *awaited;

    if (found != NULL && found->version >= version)
        return found;
    awaited = name_map_obtain(&((Typed *)encoder->state)->awaited, name, sizeof(Awaited));
    for (Millis end = clock_now() + NUMBERING_PATIENCE;
         store->refresh != NULL && awaited->version < version;) {
        if (!store->refresh(store->context, error))
            return NULL;
        found = numberings_find(store->numberings, name);
        if ((found != NULL && found->version >= version) || clock_now() >= end)
            awaited->version = (uint32_t)version;
        else if (!pause_for(NUMBERING_POLL, error))
            return NULL;
    }
    if (found == NULL)
        error_set(error, ERROR_FAILED,
                  "the state has no fields for the typed records of \"%s\"; check "
                  "sink.topic_prefix, or read them with the table's .proto file",
                  name);
    return found;
}

bool typed_translate(Encoder *encoder, const char *topic, Bytes *key, Bytes *value, Error *error)
{
    Reading reading = {.typed = encoder->state};
    Bytes bare_key = without_frame(*key);

    if (value->data != NULL) {
        char *name;

        if (!find_parts(without_frame(*value), reading.parts) ||
            reading.parts[TYPED_VERSION].value > UINT32_MAX)
            return true;
        name = name_numbering(encoder, topic, reading.parts);
        reading.numbering =
            await_numbering(encoder, name, reading.parts[TYPED_VERSION].value, error);
        free(name);
        if (reading.numbering == NULL)
            return false;
        if (!add_event(&reading, bare_key))
            return true;
        *value = buffer_bytes(&reading.typed->value);
    }
    if (add_json_key(&reading.typed->key, bare_key))
        *key = buffer_bytes(&reading.typed->key);
    return true;
}
