/* Writes a table's records as its own Event and Key. Any other record is a walferry.v1.Event. */
#include "format/typed/typed.h"

#include <stdlib.h>

#include "config/topics.h"
#include "format/protobuf_fields.h"
#include "format/schemas.h"
#include "format/value_text.h"

/* A google.protobuf.Timestamp holds the years 1 to 9999. */
#define FIRST_MICROS (INT64_C(-62135596800) * MICROS_PER_SECOND)
#define END_MICROS (INT64_C(253402300800) * MICROS_PER_SECOND)

typedef struct TypedColumn {
    uint32_t number;
    ValueKind kind;
    bool is_array;
} TypedColumn;

typedef struct TypedTable {
    TableSchemas schemas;
    TypedColumn *columns;
    uint32_t version;
    bool names_table;
} TypedTable;

static void release(void *pointer)
{
    TypedTable *prepared = pointer;

    schema_free(&prepared->schemas.key);
    schema_free(&prepared->schemas.value);
    free(prepared->columns);
    free(prepared);
}

static Schema begin_schema(TableTopic topic, const char *package, bool is_key)
{
    char *message = xprintf("%s.%s", package, is_key ? "Key" : "Event");
    Schema schema = {.type = SCHEMA_PROTOBUF, .subject = schema_subject(topic, is_key, message)};

    free(message);
    return schema;
}

/* A table that is only names has nothing to add to a subject, so it takes the latest version. */
static bool adopt_latest(Registry *registry, Schema *schema, Error *error)
{
    Schema latest;
    uint32_t version;

    if (!registry_read_latest(registry, schema->subject, &latest, &version, error))
        return false;
    if (latest.text != NULL) {
        schema_free(schema);
        schema->id = latest.id;
    }
    schema_free(&latest);
    return true;
}

static void *prepare(Encoder *encoder, const Table *table, TableTopic topic, Error *error)
{
    TypedTable *prepared = xcalloc(1, sizeof(*prepared));
    char *package = proto_package(encoder->config, table, topic);
    char *name = numbering_name(topic, package);
    size_t *fields = xcalloc(table->column_count, sizeof(size_t));
    const Numbering *numbering;
    bool ok;

    prepared->schemas.key = begin_schema(topic, package, true);
    prepared->schemas.value = begin_schema(topic, package, false);
    prepared->columns = xcalloc(table->column_count, sizeof(TypedColumn));
    prepared->names_table = topic.is_shared;
    numbering =
        numbering_assign(encoder, table, name, prepared->schemas.value.subject, fields, error);
    if (numbering != NULL) {
        prepared->version = numbering->version;
        prepared->schemas.key.text = proto_of_key(package, numbering, table, fields);
        prepared->schemas.value.text = proto_of_event(package, numbering, table, fields);
        for (size_t i = 0; i < table->column_count; i++) {
            const NumberedField *field = numbering->fields[fields[i]];

            prepared->columns[i] =
                (TypedColumn){field->number, (ValueKind)field->kind, field->is_array};
        }
    }
    ok = numbering != NULL && (!table->is_only_names || encoder->registry == NULL ||
                               (adopt_latest(encoder->registry, &prepared->schemas.key, error) &&
                                adopt_latest(encoder->registry, &prepared->schemas.value, error)));
    if (!ok)
        release(prepared);
    free(fields);
    free(name);
    free(package);
    return ok ? prepared : NULL;
}

static TableSchemas *schemas(void *prepared)
{
    return &((TypedTable *)prepared)->schemas;
}

static void adopt(Encoder *encoder, const Table *table, TableTopic topic, const void *pointer)
{
    const TypedTable *prepared = pointer;
    char *package = proto_package(encoder->config, table, topic);
    char *name = numbering_name(topic, package);
    uint64_t columns = HASH_START;
    uint64_t form = encoder->registry != NULL ? (uint64_t)prepared->schemas.key.id + 2 : 1;

    for (size_t i = 0; i < table->key_count; i++) {
        const TypedColumn *column = &prepared->columns[table->key[i]];

        columns = hash_text(columns, table->columns[table->key[i]].name) + column->kind;
        form = form * (LAST_FIELD + 1) + column->number;
    }
    if (table->key_count > 0)
        numbering_note_key(encoder, table, name, columns, form);
    free(name);
    free(package);
}

static bool add_timestamp(Buffer *out, uint32_t number, int64_t micros)
{
    int64_t fraction = micros % MICROS_PER_SECOND;
    uint8_t *start = wire_put_tag(buffer_room(out, 3 * WIRE_MAX_HEADER), number, WIRE_BYTES) + 1;
    uint8_t *end;

    if (micros < FIRST_MICROS || micros >= END_MICROS)
        return false;
    end = wire_put_nonzero(start, TIMESTAMP_SECONDS,
                           (uint64_t)(micros / MICROS_PER_SECOND - (fraction < 0)));
    end = wire_put_nonzero(end, TIMESTAMP_NANOS,
                           (uint64_t)(fraction + (fraction < 0 ? MICROS_PER_SECOND : 0)) * 1000);
    start[-1] = (uint8_t)(end - start);
    buffer_end_at(out, end);
    return true;
}

static bool add_text(Buffer *out, uint32_t number, const Value *value)
{
    size_t start = out->size;

    if (!value_add_text(out, value))
        return false;
    wrap_message(out, number, start);
    return true;
}

/* Adds a number with no tag, as a packed list has it. */
static void add_bare_number(Buffer *out, const Value *value)
{
    uint8_t *at = buffer_room(out, WIRE_MAX_HEADER);
    uint64_t bits = 0;
    uint32_t low_bits;

    if (value->kind == VALUE_BOOLEAN || value->kind == VALUE_INTEGER) {
        bits = value->kind == VALUE_INTEGER ? wire_zigzag(value->number) : (uint64_t)value->number;
        buffer_end_at(out, wire_put_raw_varint(at, bits));
        return;
    }
    memcpy(&low_bits, &value->float4, sizeof(low_bits));
    if (value->kind == VALUE_FLOAT8)
        memcpy(&bits, &value->float8, sizeof(bits));
    else
        bits = low_bits;
    for (size_t i = 0; i < (value->kind == VALUE_FLOAT8 ? sizeof(double) : sizeof(float)); i++)
        *at++ = (uint8_t)(bits >> 8 * i);
    buffer_end_at(out, at);
}

static bool is_number(ValueKind kind)
{
    return kind >= VALUE_BOOLEAN && kind <= VALUE_FLOAT8;
}

/* This is for a kind that is no number. It returns false if a field of that kind cannot hold it. */
static bool add_delimited(Buffer *out, uint32_t number, ValueKind kind, const Value *value)
{
    if (kind == VALUE_TEXT)
        return value->kind != VALUE_RAW_TEXT && value->kind != VALUE_ARRAY &&
               add_text(out, number, value);
    if (value->kind != kind || is_number(kind))
        return false;
    if (kind != VALUE_BYTEA)
        return add_timestamp(out, number, value->number);
    add_element(out, number, value->bytes);
    return true;
}

/* A list has one dimension that starts at 1, and no NULL. */
static bool add_list(Buffer *out, const TypedColumn *column, const Value *value)
{
    size_t start = out->size;
    Array array;

    if (value->kind != VALUE_ARRAY || !array_open(value->bytes, &array) || array.dimensions > 1 ||
        array_has_bounds(&array))
        return false;
    for (size_t i = 0; i < array.count; i++) {
        Value element;

        if (!array_next(&array, &element))
            return false;
        if (is_number(column->kind) && element.kind == column->kind)
            add_bare_number(out, &element);
        else if (!add_delimited(out, LIST_VALUES, column->kind, &element))
            return false;
    }
    if (is_number(column->kind) && array.count > 0)
        wrap_message(out, LIST_VALUES, start);
    wrap_message(out, column->number, start);
    return true;
}

/* Most values need only another tag, since a Value holds them as their fields do. */
static inline bool copy_value(Buffer *out, const TypedColumn *column, Bytes value)
{
    static const uint8_t field_kinds[UINT8_MAX + 1] = {
        [VALUE_BOOLEAN << 3 | WIRE_VARINT] = VALUE_BOOLEAN,
        [VALUE_INTEGER << 3 | WIRE_VARINT] = VALUE_INTEGER,
        [VALUE_FLOAT4 << 3 | WIRE_FIXED32] = VALUE_FLOAT4,
        [VALUE_FLOAT8 << 3 | WIRE_FIXED64] = VALUE_FLOAT8,
        [VALUE_NUMERIC << 3 | WIRE_BYTES] = VALUE_TEXT,
        [VALUE_TEXT << 3 | WIRE_BYTES] = VALUE_TEXT,
        [VALUE_JSON << 3 | WIRE_BYTES] = VALUE_TEXT,
        [VALUE_LITERAL << 3 | WIRE_BYTES] = VALUE_TEXT,
        [VALUE_BYTEA << 3 | WIRE_BYTES] = VALUE_BYTEA};
    uint8_t *at;

    if (field_kinds[value.data[0]] != column->kind || column->is_array)
        return false;
    at = wire_put_tag(buffer_room(out, WIRE_MAX_HEADER + value.size), column->number,
                      (WireType)(value.data[0] & 7));
    buffer_end_at(out, mempcpy(at, value.data + 1, value.size - 1));
    return true;
}

static bool is_raw(const Value *value)
{
    Array array;

    return value->kind == VALUE_RAW_TEXT ||
           (value->kind == VALUE_ARRAY && array_open(value->bytes, &array) && array.has_raw_text);
}

static bool add_literal(Buffer *out, uint32_t number, const Value *value)
{
    size_t start = out->size;

    add_number(out, LITERAL_FIELD, number);
    if (!add_text(out, is_raw(value) ? LITERAL_RAW_TEXT : LITERAL_TEXT, value))
        return false;
    wrap_message(out, MARKS_LITERALS, start);
    return true;
}

/* Adds the value to its row, or else says why not in one of the lists of the row's marks. */
static bool add_rare_value(Encoded *out, const TypedColumn *column, const Value *value,
                           Buffer *marks, uint32_t *mark)
{
    size_t start = out->value.size;

    *mark = value->kind == VALUE_NULL        ? MARKS_NULLS
            : value->kind == VALUE_UNCHANGED ? MARKS_UNCHANGED
            : value->kind == VALUE_OMITTED   ? MARKS_OMITTED
                                             : 0;
    if (*mark != 0) {
        buffer_end_at(
            &marks[*mark],
            wire_put_raw_varint(buffer_room(&marks[*mark], WIRE_MAX_HEADER), column->number));
        return true;
    }
    if (column->is_array ? add_list(&out->value, column, value)
                         : add_delimited(&out->value, column->number, column->kind, value))
        return true;
    out->value.size = start;
    *mark = MARKS_LITERALS;
    return add_literal(&marks[MARKS_LITERALS], column->number, value);
}

static void add_marks(Buffer *out, uint32_t number, Buffer *marks)
{
    size_t start = out->size;

    for (uint32_t list = MARKS_NULLS; list < MARKS_LITERALS; list++)
        add_bytes(out, list, buffer_bytes(&marks[list]));
    buffer_add(out, marks[MARKS_LITERALS].data, marks[MARKS_LITERALS].size);
    wrap_message(out, number, start);
    for (uint32_t list = MARKS_NULLS; list <= MARKS_LITERALS; list++)
        marks[list].size = 0;
}

/* `marks` are empty buffers, by the numbers of the fields of Marks. */
static bool add_row(Encoded *out, const Encoding *encoding, uint32_t number, Row row, Buffer *marks)
{
    static const Loss losses[] = {[MARKS_UNCHANGED] = LOSS_UNCHANGED,
                                  [MARKS_OMITTED] = LOSS_SHORTENED,
                                  [MARKS_LITERALS] = LOSS_UNFIT};
    const Table *table = encoding->event->table;
    const TypedColumn *columns = ((const TypedTable *)encoding->prepared)->columns;
    size_t start = out->value.size;
    bool has_marks = false;

    for (const Field *field = row.fields; field < row.fields + row.count; field++) {
        uint32_t place = (uint32_t)(field->column - table->columns);
        bool fits = field->value.size <= encoding->value_limit || table_is_key_column(table, place);
        Value value = {.kind = VALUE_OMITTED};
        uint32_t mark;

        if (fits && copy_value(&out->value, &columns[place], field->value))
            continue;
        if ((fits && !value_decode(field->value, &value)) ||
            !add_rare_value(out, &columns[place], &value, marks, &mark))
            return false;
        has_marks |= mark != 0;
        if (mark > MARKS_NULLS && number == EVENT_AFTER &&
            !(mark == MARKS_UNCHANGED && encoding->is_refetched))
            encoded_note_loss(out, losses[mark], field->column);
    }
    wrap_message(&out->value, number, start);
    if (has_marks)
        add_marks(&out->value, number - EVENT_BEFORE + TYPED_BEFORE_MARKS, marks);
    return true;
}

static bool add_value(Encoded *out, const Encoding *encoding, Buffer *marks)
{
    const Event *event = encoding->event;
    const TypedTable *prepared = encoding->prepared;
    const Row rows[] = {event->before, event->after, event->old_key, event->new_key};

    protobuf_add_head(event, prepared->names_table, &out->value);
    add_number(&out->value, TYPED_VERSION, prepared->version);
    for (uint32_t i = 0; i < LENGTH_OF(rows); i++) {
        if (rows[i].count > 0 && !add_row(out, encoding, EVENT_BEFORE + i, rows[i], marks))
            return false;
    }
    add_number(&out->value, EVENT_KEYLESS, event->keyless);
    if (encoding->stub != NULL)
        add_details(&out->value, EVENT_LARGE, encoding->stub->details);
    add_number(&out->value, EVENT_KEY_LEAF, table_key_leaf(event->table));
    return true;
}

/* A key that its fields do not say all of is repeated as JSON, so that no two keys are equal. */
static bool add_key(Buffer *out, const Encoding *encoding)
{
    const Event *event = encoding->event;
    const TypedColumn *columns = ((const TypedTable *)encoding->prepared)->columns;
    bool is_whole = encoding->key == KEY_OF_ROW && table_key_leaf(event->table) == 0;
    size_t start;

    for (size_t i = 0; encoding->key == KEY_OF_ROW && i < event->key.count; i++) {
        const Field *field = &event->key.fields[i];
        const TypedColumn *column = &columns[field->column - event->table->columns];
        Value value;

        if (column->kind == VALUE_INTEGER && !column->is_array) {
            is_whole &= copy_value(out, column, field->value);
            continue;
        }
        if (!value_decode(field->value, &value))
            return false;
        if (value.kind == VALUE_NULL || is_raw(&value))
            is_whole = false;
        else if (!add_text(out, column->number, &value))
            return false;
    }
    if (is_whole)
        return true;
    start = out->size;
    if (!json_encode_key(event, encoding->key, out))
        return false;
    wrap_message(out, KEY_JSON, start);
    return true;
}

/* After the id comes the message's place in its file, which for the first is one zero. */
static void add_frame(Buffer *out, const Schema *schema)
{
    schema_add_frame(out, schema->id);
    buffer_add_char(out, 0);
}

static bool encode(Encoder *encoder, const Encoding *encoding, Encoded *out, Error *error)
{
    const TypedTable *prepared = encoding->prepared;

    if (prepared == NULL)
        return protobuf_format.encode(encoder, encoding, out, error);
    if (encoder->registry != NULL) {
        add_frame(&out->key, &prepared->schemas.key);
        add_frame(&out->value, &prepared->schemas.value);
        out->key_frame = out->key.size;
    }
    return ((encoding->key == KEY_NONE || add_key(&out->key, encoding)) &&
            add_value(out, encoding, ((Typed *)encoder->state)->marks)) ||
           format_refuse_value(encoding->event, error);
}

static bool open_format(Encoder *encoder, Error *error)
{
    (void)error;
    encoder->state = xcalloc(1, sizeof(Typed));
    return true;
}

static void close_format(Encoder *encoder)
{
    Typed *typed = encoder->state;
    Buffer *buffers[] = {&typed->key, &typed->value, &typed->cells, &typed->values};

    for (size_t i = 0; i < LENGTH_OF(buffers); i++)
        buffer_free(buffers[i]);
    for (size_t i = 0; i < LENGTH_OF(typed->marks); i++)
        buffer_free(&typed->marks[i]);
    name_map_clear(&typed->awaited);
    free(typed);
}

/* A framed key's id stands for its columns' names, and a rename can cost a column its number. */
static const Layout layout = {.spelling = SPELLING_ESCAPED,
                              .message_suffix = SUFFIX_MESSAGES,
                              .transaction_suffix = SUFFIX_TRANSACTIONS,
                              .keys_have_names = true};

const Format typed_format = {.name = "typed-protobuf",
                             .layout = &layout,
                             .needs_details = true,
                             .encode = encode,
                             .open = open_format,
                             .close = close_format,
                             .prepare = prepare,
                             .release = release,
                             .schemas = schemas,
                             .adopt = adopt,
                             .list_fields = proto_list_fields,
                             .translate = typed_translate};
