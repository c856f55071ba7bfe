#include "format/outbox.h"

#include <jansson.h>

#include "base/json_text.h"
#include "config/topics.h"
#include "format/debezium/respell.h"
#include "format/debezium/schema.h"
#include "format/debezium/table.h"
#include "format/debezium/value.h"

/* One value of the row. */
typedef struct Cell {
    const char *name;
    const DebeziumColumn *column;
    Value value;
} Cell;

typedef struct Reading {
    const Encoder *encoder;
    const OutboxConfig *config;
    const DebeziumTable *columns;
    const Event *row;
    bool wraps;
    Error *why;
} Reading;

static bool find_cell(const Reading *reading, const char *name, Cell *cell)
{
    Row row = reading->row->after;

    for (const Field *field = row.fields; field < row.fields + row.count; field++) {
        if (strcmp(field->column->name, name) != 0)
            continue;
        *cell = (Cell){
            name, &reading->columns->columns[field->column - reading->row->table->columns], {0}};
        if (value_decode(field->value, &cell->value) && cell->value.kind != VALUE_UNCHANGED &&
            cell->value.kind != VALUE_OMITTED)
            return true;
    }
    return fail(reading->why, ERROR_FAILED, "it has no value for column \"%s\"", name);
}

static bool is_text(const Value *value)
{
    return value->kind == VALUE_TEXT || value->kind == VALUE_JSON || value->kind == VALUE_LITERAL;
}

static bool add_json(const Reading *reading, Buffer *out, const Cell *cell)
{
    if (cell->value.kind == VALUE_NULL) {
        buffer_add_text(out, "null");
        return true;
    }
    return debezium_add_value((Emitter){out, false}, &cell->column->type, &cell->value) ==
               FIT_EXACT ||
           fail(reading->why, ERROR_FAILED,
                "the value of column \"%s\" has no form in Debezium's JSON", cell->name);
}

/* Replaces the JSON string that begins at `start`, and ends the buffer, with its content. */
static void unquote(Buffer *out, size_t start)
{
    const char *quoted = (const char *)out->data + start;
    size_t size = out->size - start;
    json_t *string;

    if (memchr(quoted, '\\', size) == NULL) {
        memmove(out->data + start, quoted + 1, size - 2);
        out->size -= 2;
        return;
    }
    string = allocated(json_loadb(quoted, size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL));
    out->size = start;
    buffer_add(out, json_string_value(string), json_string_length(string));
    json_decref(string);
}

/* This is Kafka Connect's text of a value. It has bytes in base64 unless they are `raw`. */
static bool add_bare(const Reading *reading, Buffer *out, const Cell *cell, bool raw)
{
    const Value *value = &cell->value;
    Shape shape = cell->column->type.shape;
    size_t start = out->size;

    if ((is_text(value) && shape == SHAPE_STRING) ||
        (value->kind == VALUE_NUMERIC && shape == SHAPE_DECIMAL) ||
        (raw && (value->kind == VALUE_BYTEA || value->kind == VALUE_RAW_TEXT))) {
        buffer_add(out, value->bytes.data, value->bytes.size);
        return true;
    }
    if (!add_json(reading, out, cell))
        return false;
    if (out->data[start] == '"')
        unquote(out, start);
    return true;
}

static bool add_header(const Reading *reading, Headers *headers, const char *name,
                       const char *column)
{
    Cell cell;

    if (!find_cell(reading, column, &cell))
        return false;
    if (cell.value.kind != VALUE_NULL)
        return add_bare(reading, headers_add(headers, bytes_of(name)), &cell, false);
    headers_add_null(headers, bytes_of(name));
    return true;
}

static bool add_wrapped(const Reading *reading, Buffer *out, const Cell *cell)
{
    const Buffer *schema = &cell->column->schema;

    if (reading->wraps) {
        buffer_add_text(out, "{\"schema\":");
        buffer_add(out, schema->data, schema->size);
        buffer_add_text(out, "},\"payload\":");
    }
    if (!add_json(reading, out, cell))
        return false;
    buffer_add_text(out, reading->wraps ? "}" : "");
    return true;
}

/* The text is copied and not written anew, which could change its numbers or drop members. */
static bool add_expanded(Buffer *out, const Value *payload)
{
    Bytes text = payload->bytes;
    json_t *parsed;
    bool in_string = false;

    if (!is_text(payload) || text.size == 0 || text.data[0] != '{')
        return false;
    parsed = json_loadb((const char *)text.data, text.size,
                        JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
    if (parsed == NULL)
        return false;
    json_decref(parsed);
    for (size_t i = 0; i < text.size; i++) {
        if (in_string && text.data[i] == '\\')
            buffer_add_char(out, (char)text.data[i++]);
        else if (text.data[i] == '"')
            in_string = !in_string;
        else if (!in_string && text.data[i] <= ' ')
            continue;
        buffer_add_char(out, (char)text.data[i]);
    }
    return true;
}

/* Appends each placed column's schema to `fields`, and its name and value to `members`. */
static bool add_envelope_members(const Reading *reading, Buffer *fields, Buffer *members)
{
    const OutboxConfig *config = reading->config;

    for (size_t i = 0; i < config->placed_count; i++) {
        const OutboxField *field = &config->placed[i];
        Cell cell;

        if (field->placement != PLACE_ENVELOPE)
            continue;
        buffer_add_char(members, ',');
        json_add_name(members, bytes_of(field->alias));
        buffer_add_char(members, ':');
        if (!find_cell(reading, field->column, &cell) || !add_json(reading, members, &cell))
            return false;
        debezium_add_field(fields, cell.column, field->alias);
    }
    return true;
}

/* The schema's name has the route in it, which has to be checked before the record is sent. */
static void wrap_envelope(const Reading *reading, Bytes fields, OutboxMessage *out)
{
    Buffer name = {0};

    layout_add_table_name(reading->encoder->format->layout, DEFAULT_TOPIC_TEMPLATE,
                          reading->encoder->config->topic_prefix, reading->row->table, &name);
    buffer_printf(&name, ".%s", buffer_text(&out->route));
    debezium_wrap_row(&out->encoded.value, fields, buffer_text(&name));
    buffer_free(&name);
}

static bool add_json_value(const Reading *reading, const Cell *payload, OutboxMessage *out)
{
    Buffer *value = &out->encoded.value;
    Buffer fields = {0};
    Buffer members = {0};
    bool ok;

    debezium_add_field(&fields, payload->column, "payload");
    ok = add_envelope_members(reading, &fields, &members);
    if (ok && members.size > 0) {
        if (reading->wraps)
            wrap_envelope(reading, buffer_bytes(&fields), out);
        buffer_add_text(value, "{\"payload\":");
        ok = (reading->config->expand_json && add_expanded(value, &payload->value)) ||
             add_json(reading, value, payload);
        buffer_add(value, members.data, members.size);
        buffer_add_text(value, reading->wraps ? "}}" : "}");
    } else if (ok && !(reading->config->expand_json && add_expanded(value, &payload->value))) {
        ok = add_wrapped(reading, value, payload);
    }
    debezium_respell(value);
    buffer_free(&fields);
    buffer_free(&members);
    return ok;
}

static bool is_blank(const Value *value)
{
    for (size_t i = 0; is_text(value) && i < value->bytes.size; i++) {
        if (value->bytes.data[i] > ' ')
            return false;
    }
    return is_text(value) || value->kind == VALUE_NULL;
}

static bool add_key_and_value(const Reading *reading, OutboxMessage *out)
{
    const OutboxConfig *config = reading->config;
    Cell key = {.value.kind = VALUE_NULL};
    Cell payload;

    if ((*config->key_column != '\0' && !find_cell(reading, config->key_column, &key)) ||
        !find_cell(reading, config->payload_column, &payload))
        return false;
    out->has_key = key.column != NULL &&
                   (config->key_format == CONVERTER_JSON || key.value.kind != VALUE_NULL);
    out->has_value = !(config->tombstones && is_blank(&payload.value)) &&
                     (config->value_format == CONVERTER_JSON || payload.value.kind != VALUE_NULL);
    if (out->has_key &&
        !(config->key_format == CONVERTER_JSON ? add_wrapped(reading, &out->encoded.key, &key)
                                               : add_bare(reading, &out->encoded.key, &key, true)))
        return false;
    if (config->key_format == CONVERTER_JSON)
        debezium_respell(&out->encoded.key);
    if (!out->has_value)
        return true;
    return config->value_format == CONVERTER_JSON
               ? add_json_value(reading, &payload, out)
               : add_bare(reading, &out->encoded.value, &payload, true);
}

/* A NULL leaves the choice to the daemon. Any other value must be of one of the two kinds. */
static bool read_number(const Reading *reading, const char *column, ValueKind kind, ValueKind other,
                        int64_t *number)
{
    Cell cell;

    if (!find_cell(reading, column, &cell))
        return false;
    if (cell.value.kind == kind || cell.value.kind == other)
        *number = cell.value.number;
    else if (cell.value.kind != VALUE_NULL)
        return fail(reading->why, ERROR_FAILED, "column \"%s\" has no finite %s", column,
                    kind == VALUE_INTEGER ? "integer" : "timestamp");
    return true;
}

void *outbox_prepare(const SinkConfig *config, const Table *table)
{
    return debezium_columns_new(config, table);
}

void outbox_release(void *prepared)
{
    debezium_table_free(prepared);
}

bool outbox_encode(const Encoder *encoder, const void *prepared, const Event *row,
                   OutboxMessage *out, Error *why)
{
    const SinkConfig *sink = encoder->config;
    const OutboxConfig *config = &sink->outbox;
    Reading reading = {encoder,
                       config,
                       prepared,
                       row,
                       format_traits[sink->format].has_wrapper && sink->schema_wrapper,
                       why};
    int64_t micros = INT64_MIN;
    Cell route;
    bool ok;

    buffer_reset(&out->encoded.key);
    buffer_reset(&out->encoded.value);
    buffer_reset(&out->route);
    headers_keep_first(&out->encoded.headers, 0);
    out->partition = NO_PARTITION;
    if (!find_cell(&reading, config->route_column, &route))
        return false;
    if (route.value.kind == VALUE_NULL)
        return fail(why, ERROR_FAILED, "its column \"%s\" is NULL", config->route_column);
    ok = add_bare(&reading, &out->route, &route, false) && add_key_and_value(&reading, out) &&
         add_header(&reading, &out->encoded.headers, "id", config->id_column) &&
         (*config->time_column == '\0' ||
          read_number(&reading, config->time_column, VALUE_TIMESTAMP, VALUE_TIMESTAMPTZ, &micros));
    for (size_t i = 0; ok && i < config->placed_count; i++) {
        const OutboxField *field = &config->placed[i];

        if (field->placement == PLACE_HEADER)
            ok = add_header(&reading, &out->encoded.headers, field->alias, field->column);
        else if (field->placement == PLACE_PARTITION)
            ok =
                read_number(&reading, field->column, VALUE_INTEGER, VALUE_INTEGER, &out->partition);
    }
    out->has_time = micros != INT64_MIN;
    out->time = micros / 1000;
    return ok;
}

void outbox_message_free(OutboxMessage *message)
{
    encoded_free(&message->encoded);
    buffer_free(&message->route);
}
