#include "format/debezium/row.h"

#include <stdlib.h>

#include "event/text_scan.h"
#include "format/debezium/table.h"
#include "format/debezium/value.h"
#include "format/json_value.h"

static void add_buffer(Buffer *out, const Buffer *more)
{
    buffer_add(out, more->data, more->size);
}

/* A value with no form, such as NaN, must not share another's key: it names itself in a member. */
static bool add_key_value(Buffer *out, const DebeziumColumn *column, size_t place, Bytes encoded)
{
    Value value;
    Fit fit;

    if (!value_decode(encoded, &value))
        return false;
    /* Only a key that [keys] has chosen can have a NULL, and then its column is optional. */
    if (value.kind == VALUE_NULL && bytes_equal(buffer_bytes(&column->filler), bytes_of("null"))) {
        add_buffer(out, &column->filler);
        return true;
    }
    fit = value.kind == VALUE_NULL ? FIT_NONE : debezium_add_value(out, &column->type, &value);
    if (fit == FIT_NONE)
        add_buffer(out, &column->filler);
    if (fit == FIT_EXACT)
        return true;
    buffer_printf(out, ",\"__walferry_%zu\":", place + 1);
    return json_add_value(out, &value);
}

static bool skip_digits(Scanner *scanner)
{
    const uint8_t *start = scanner->next;

    while (scanner->next < scanner->end && *scanner->next >= '0' && *scanner->next <= '9')
        scanner->next++;
    return scanner->next > start;
}

static bool is_plain_number(Bytes text)
{
    Scanner scanner = scanner_of(text);

    (void)scan_char(&scanner, '-');
    if (!scan_char(&scanner, '0') && !skip_digits(&scanner))
        return false;
    return (!scan_char(&scanner, '.') || skip_digits(&scanner)) && scanner.next == scanner.end;
}

static bool add_as_number(Buffer *out, const DebeziumType *type, Bytes encoded)
{
    Value value;

    if (type->shape != SHAPE_DECIMAL || !value_decode(encoded, &value) ||
        value.kind != VALUE_NUMERIC || !is_plain_number(value.bytes))
        return false;
    buffer_add(out, value.bytes.data, value.bytes.size);
    return true;
}

bool debezium_add_key(Buffer *out, const Encoding *encoding, Row key, bool in_header)
{
    const Table *table = encoding->event->table;
    const DebeziumTable *prepared = encoding->prepared;

    buffer_add_char(out, '{');
    for (size_t i = 0; i < key.count; i++) {
        const DebeziumColumn *column = &prepared->columns[key.fields[i].column - table->columns];

        if (i > 0)
            buffer_add_char(out, ',');
        add_buffer(out, &column->member);
        if (in_header && add_as_number(out, &column->type, key.fields[i].value))
            continue;
        if (!add_key_value(out, column, i, key.fields[i].value))
            return false;
    }
    buffer_add_char(out, '}');
    return true;
}

static bool add_true_value(Headers *headers, const char *image, const Column *column,
                           const Value *value)
{
    char *name = xprintf("__walferry.%s.%s", image, column->name);
    Buffer *out = headers_add(headers, bytes_of(name));

    free(name);
    if (value->kind != VALUE_UNCHANGED && value->kind != VALUE_OMITTED)
        return json_add_value(out, value);
    buffer_add_text(out, value->kind == VALUE_UNCHANGED ? "unchanged" : "omitted");
    return true;
}

static Fit add_cell(Buffer *out, const DebeziumColumn *column, bool not_null, const Value *value)
{
    if (value->kind == VALUE_NULL) {
        /* NOT NULL may be newer than the row, and the schema would refuse it. */
        if (not_null)
            return FIT_NONE;
        buffer_add_text(out, "null");
        return FIT_EXACT;
    }
    if (value->kind != VALUE_UNCHANGED && value->kind != VALUE_OMITTED)
        return debezium_add_value(out, &column->type, value);
    if (!debezium_add_placeholder(out, &column->type))
        return FIT_NONE;
    return value->kind == VALUE_UNCHANGED ? FIT_EXACT : FIT_ALTERED;
}

bool debezium_add_image(Encoded *out, const Encoding *encoding, Row row, const char *image)
{
    const Table *table = encoding->event->table;
    const DebeziumTable *prepared = encoding->prepared;
    size_t next = 0;

    buffer_add_char(&out->value, '{');
    for (uint32_t i = 0; i < table->column_count; i++) {
        const DebeziumColumn *column = &prepared->columns[i];
        const Field *field;
        Value value;
        Fit fit;

        if (i > 0)
            buffer_add_char(&out->value, ',');
        add_buffer(&out->value, &column->member);
        if (next == row.count || row.fields[next].column != &table->columns[i]) {
            add_buffer(&out->value, &column->filler);
            continue;
        }
        field = &row.fields[next++];
        if (!value_decode(field->value, &value))
            return false;
        if (field->value.size > encoding->value_limit && !table_is_key_column(table, i))
            value.kind = VALUE_OMITTED;
        fit = add_cell(&out->value, column, field->column->not_null, &value);
        if (fit == FIT_NONE)
            add_buffer(&out->value, &column->filler);
        if (fit != FIT_EXACT && !add_true_value(&out->headers, image, field->column, &value))
            return false;
    }
    buffer_add_char(&out->value, '}');
    return true;
}

/*
 * We escape every control as \u00xx. Kafka Connect's Jackson writes capitals, and leaves DEL and C1
 * as they are.
 */
static size_t respell_escape(Buffer *out, const uint8_t *at)
{
    unsigned long code;

    if (at[1] != 'u') {
        buffer_add(out, at, 2);
        return 2;
    }
    code = strtoul((char[]){(char)at[4], (char)at[5], '\0'}, NULL, 16);
    if (code < ' ')
        buffer_printf(out, "\\u%04lX", code);
    else if (code < 0x80)
        buffer_add_char(out, (char)code);
    else
        buffer_add(out, (uint8_t[]){0xc2, (uint8_t)code}, 2);
    return strlen("\\u0000");
}

static size_t respell_as_surrogates(Buffer *out, const uint8_t *at)
{
    uint32_t code = at[0] & 0x07;

    for (int i = 1; i < 4; i++)
        code = code << 6 | (at[i] & 0x3f);
    code -= 0x10000;
    buffer_printf(out, "\\u%04X\\u%04X", 0xd800 + (code >> 10), 0xdc00 + (code & 0x3ff));
    return 4;
}

void debezium_respell(Buffer *json)
{
    Buffer out = {0};
    size_t next = 0;

    while (next < json->size && json->data[next] != '\\' && json->data[next] < 0xf0)
        next++;
    if (next == json->size)
        return;
    buffer_add(&out, json->data, next);
    while (next < json->size) {
        const uint8_t *at = json->data + next;

        if (*at == '\\')
            next += respell_escape(&out, at);
        else if (*at >= 0xf0)
            next += respell_as_surrogates(&out, at);
        else
            buffer_add_char(&out, (char)json->data[next++]);
    }
    buffer_free(json);
    *json = out;
}
