#include "event/text_value.h"

#include <math.h>
#include <stdlib.h>

#include "base/text.h"
#include "event/text_scan.h"

/* Room for any value of fixed size. Lengths this small take one byte. */
enum { SMALL_VALUE = 64 };

/* The OIDs of built-in types never change. */
static const struct {
    uint32_t oid;
    ValueKind kind;
} typed_forms[] = {
    {16, VALUE_BOOLEAN},     {17, VALUE_BYTEA},         {19, VALUE_TEXT},
    {20, VALUE_INTEGER},     {21, VALUE_INTEGER},       {23, VALUE_INTEGER},
    {25, VALUE_TEXT},        {26, VALUE_INTEGER},       {114, VALUE_JSON},
    {700, VALUE_FLOAT4},     {701, VALUE_FLOAT8},       {1042, VALUE_TEXT},
    {1043, VALUE_TEXT},      {1082, VALUE_DATE},        {1083, VALUE_TIME},
    {1114, VALUE_TIMESTAMP}, {1184, VALUE_TIMESTAMPTZ}, {1186, VALUE_INTERVAL},
    {1266, VALUE_TIMETZ},    {1700, VALUE_NUMERIC},     {2950, VALUE_UUID},
    {3802, VALUE_JSON},
};

ValueKind value_kind_of_type(uint32_t type_oid)
{
    for (size_t i = 0; i < LENGTH_OF(typed_forms); i++) {
        if (typed_forms[i].oid == type_oid)
            return typed_forms[i].kind;
    }
    return VALUE_LITERAL;
}

void mark_to_value(ValueKind mark, Buffer *out)
{
    buffer_end_at(out, wire_put_varint(buffer_room(out, WIRE_MAX_HEADER), mark, 1));
}

static void add_bytes(Buffer *out, uint32_t field, Bytes bytes)
{
    uint8_t *room = buffer_room(out, WIRE_MAX_HEADER + bytes.size);

    buffer_end_at(out, wire_put_bytes(room, field, bytes.data, bytes.size));
}

/* This has a digit's value plus 16, or else 0. Comparing would mispredict at every digit. */
static const uint8_t hex_values[256] = {['0'] = 16, 17, 18,         19, 20, 21, 22, 23,
                                        24,         25, ['a'] = 26, 27, 28, 29, 30, 31};

/* Reads `size` bytes, with the dashes of a uuid between them if `dashes`. NULL on bad digits. */
static uint8_t *put_unhexed(uint8_t *out, const uint8_t *digits, size_t size, bool dashes)
{
    unsigned all = 16;

    for (size_t i = 0; i < size; i++, digits += 2) {
        unsigned high;
        unsigned low;

        digits += dashes && (i == 4 || i == 6 || i == 8 || i == 10);
        high = hex_values[digits[0]];
        low = hex_values[digits[1]];
        all &= high & low;
        *out++ = (uint8_t)(high << 4 | (low & 15));
    }
    return all != 0 ? out : NULL;
}

static uint8_t *put_bytea(Buffer *buffer, Bytes text)
{
    size_t size = text.size / 2 - 1;

    if (text.size < 2 || text.size % 2 != 0 || text.data[0] != '\\' || text.data[1] != 'x')
        return NULL;
    return put_unhexed(
        wire_put_length(buffer_room(buffer, WIRE_MAX_HEADER + size), VALUE_BYTEA, size),
        text.data + 2, size, false);
}

/* The process stays in the C locale, and PostgreSQL prints as many digits as it takes. */
static uint8_t *put_float(uint8_t *out, ValueKind kind, Bytes text)
{
    char digits[SMALL_VALUE];
    char *end;

    if (text.size == 0 || text.size >= sizeof(digits))
        return NULL;
    memcpy(digits, text.data, text.size);
    digits[text.size] = '\0';
    if (kind == VALUE_FLOAT4) {
        float number = strtof(digits, &end);
        uint32_t bits;

        memcpy(&bits, &number, sizeof(bits));
        out = wire_put_fixed32(out, kind, isnan(number) ? FLOAT4_NAN_BITS : bits);
    } else {
        double number = strtod(digits, &end);
        uint64_t bits;

        memcpy(&bits, &number, sizeof(bits));
        out = wire_put_fixed64(out, kind, isnan(number) ? FLOAT8_NAN_BITS : bits);
    }
    return end == digits + text.size ? out : NULL;
}

static uint8_t *put_timetz_value(uint8_t *out, Bytes text)
{
    uint8_t *start = wire_put_length(out, VALUE_TIMETZ, 0);
    TimeTz timetz;

    if (!parse_timetz(text, &timetz))
        return NULL;
    out = wire_put_nonzero(start, TIMETZ_MICROS, (uint64_t)timetz.micros);
    out = wire_put_nonzero(out, TIMETZ_UTC_OFFSET, wire_zigzag(timetz.utc_offset));
    start[-1] = (uint8_t)(out - start);
    return out;
}

static uint8_t *put_interval_value(uint8_t *out, Bytes text)
{
    uint8_t *start = wire_put_length(out, VALUE_INTERVAL, 0);
    Interval interval;

    if (!parse_interval(text, &interval))
        return NULL;
    out = wire_put_nonzero(start, INTERVAL_MONTHS, wire_zigzag(interval.months));
    out = wire_put_nonzero(out, INTERVAL_DAYS, wire_zigzag(interval.days));
    out = wire_put_nonzero(out, INTERVAL_MICROS, wire_zigzag(interval.micros));
    start[-1] = (uint8_t)(out - start);
    return out;
}

/* Writes at the buffer's end and returns the new one, or NULL if the typed form does not apply. */
static uint8_t *put_typed(Buffer *buffer, ValueKind kind, Bytes text)
{
    uint8_t *out = buffer_room(buffer, SMALL_VALUE);
    Scanner scanner = scanner_of(text);
    int64_t number;

    switch (kind) {
    case VALUE_BOOLEAN:
        return text.size == 1 ? wire_put_varint(out, kind, text.data[0] == 't') : NULL;
    case VALUE_INTEGER:
        return scan_integer(&scanner, &number) && scanner.next == scanner.end
                   ? wire_put_varint(out, kind, wire_zigzag(number))
                   : NULL;
    case VALUE_FLOAT4:
    case VALUE_FLOAT8:
        return put_float(out, kind, text);
    case VALUE_UUID:
        return text.size == 2 * UUID_SIZE + 4
                   ? put_unhexed(wire_put_length(out, kind, UUID_SIZE), text.data, UUID_SIZE, true)
                   : NULL;
    case VALUE_BYTEA:
        return put_bytea(buffer, text);
    case VALUE_DATE:
        return parse_date(text, &number) ? wire_put_varint(out, kind, wire_zigzag(number)) : NULL;
    case VALUE_TIME:
        return parse_time(text, &number) ? wire_put_varint(out, kind, (uint64_t)number) : NULL;
    case VALUE_TIMESTAMP:
    case VALUE_TIMESTAMPTZ:
        return parse_timestamp(text, &number) ? wire_put_fixed64(out, kind, (uint64_t)number)
                                              : NULL;
    case VALUE_TIMETZ:
        return put_timetz_value(out, text);
    case VALUE_INTERVAL:
        return put_interval_value(out, text);
    default:
        return NULL;
    }
}

static bool add_scalar(const ValueType *type, Bytes text, Buffer *out)
{
    ValueKind kind = type->kind;

    if (kind != VALUE_TEXT && kind != VALUE_NUMERIC && kind != VALUE_JSON &&
        kind != VALUE_LITERAL) {
        uint8_t *end = put_typed(out, kind, text);

        if (end != NULL) {
            buffer_end_at(out, end);
            return true;
        }
        /* Only these have values that their typed form cannot hold. */
        if (kind != VALUE_DATE && kind != VALUE_TIMESTAMP && kind != VALUE_TIMESTAMPTZ &&
            kind != VALUE_INTERVAL && kind != VALUE_TIMETZ)
            return false;
        kind = VALUE_LITERAL;
    }
    add_bytes(out, type->may_be_invalid && !utf8_is_valid(text) ? VALUE_RAW_TEXT : kind, text);
    return true;
}

typedef struct ArrayText {
    const ValueType *type;
    Scanner scanner;
    int dimensions;
    int64_t lengths[MAX_DIMENSIONS]; /* 0 until known */
    int64_t lower_bounds[MAX_DIMENSIONS];
    Buffer elements; /* the fields of the Array message */
    Buffer unquoted;
    Buffer value;
} ArrayText;

/* "[0:2][1:1]=", which is there only if a lower bound is not 1. */
static bool scan_bounds(ArrayText *array)
{
    Scanner *scanner = &array->scanner;
    int count = 0;
    int64_t upper;

    for (int i = 0; i < MAX_DIMENSIONS; i++)
        array->lower_bounds[i] = 1;
    for (; count < MAX_DIMENSIONS && scan_char(scanner, '['); count++) {
        if (!scan_integer(scanner, &array->lower_bounds[count]) ||
            array->lower_bounds[count] != (int32_t)array->lower_bounds[count] ||
            !scan_char(scanner, ':') || !scan_integer(scanner, &upper) || !scan_char(scanner, ']'))
            return false;
    }
    return count == 0 || scan_char(scanner, '=');
}

static bool scan_element(ArrayText *array)
{
    Scanner *scanner = &array->scanner;
    Bytes text = {scanner->next, 0};
    bool quoted = scanner->next != scanner->end && *scanner->next == '"';

    array->value.size = 0;
    if (quoted) {
        if (!scan_quoted(scanner, &array->unquoted))
            return false;
        text = buffer_bytes(&array->unquoted);
    } else {
        for (; scanner->next != scanner->end && *scanner->next != '}' &&
               *scanner->next != (uint8_t)array->type->delimiter;
             scanner->next++)
            text.size++;
    }
    if (!quoted && bytes_equal(text, bytes_of("NULL")))
        mark_to_value(VALUE_NULL, &array->value);
    else if (!add_scalar(array->type, text, &array->value))
        return false;
    add_bytes(&array->elements, ARRAY_ELEMENTS, buffer_bytes(&array->value));
    return true;
}

/* One pair of braces. It calls itself at most MAX_DIMENSIONS deep. */
static bool scan_dimension(ArrayText *array, int depth)
{
    int64_t length = 0;

    if (!scan_char(&array->scanner, '{'))
        return false;
    do {
        if (!(depth + 1 < array->dimensions ? scan_dimension(array, depth + 1)
                                            : scan_element(array)))
            return false;
        length++;
    } while (scan_char(&array->scanner, array->type->delimiter));
    if (array->lengths[depth] == 0)
        array->lengths[depth] = length;
    return length == array->lengths[depth] && scan_char(&array->scanner, '}');
}

static bool scan_array(ArrayText *array)
{
    Scanner *scanner = &array->scanner;
    Scanner opening;

    if (scan_word(scanner, "{}"))
        return scanner->next == scanner->end;
    if (!scan_bounds(array))
        return false;
    for (opening = *scanner; scan_char(&opening, '{');) {
        if (++array->dimensions > MAX_DIMENSIONS)
            return false;
    }
    return scan_dimension(array, 0) && scanner->next == scanner->end;
}

static void add_array(ArrayText *array, Buffer *out)
{
    uint8_t dimensions[(size_t)MAX_DIMENSIONS * 3 * WIRE_MAX_HEADER];
    uint8_t *end = dimensions;
    size_t size;

    for (int i = 0; i < array->dimensions; i++) {
        uint8_t *start = wire_put_length(end, ARRAY_DIMENSIONS, 0);

        end = wire_put_nonzero(start, DIMENSION_LENGTH, (uint64_t)array->lengths[i]);
        end = wire_put_nonzero(end, DIMENSION_LOWER_BOUND, wire_zigzag(array->lower_bounds[i]));
        start[-1] = (uint8_t)(end - start);
    }
    if (array->type->delimiter != ',')
        add_bytes(&array->elements, ARRAY_DELIMITER,
                  (Bytes){(const uint8_t *)&array->type->delimiter, 1});
    size = (size_t)(end - dimensions);
    buffer_end_at(out, wire_put_length(buffer_room(out, WIRE_MAX_HEADER), VALUE_ARRAY,
                                       size + array->elements.size));
    buffer_add(out, dimensions, size);
    buffer_add(out, array->elements.data, array->elements.size);
}

/* Each thread keeps its buffers from one array to the next, so that no column allocates. */
static _Thread_local ArrayText spare;

void text_value_free_buffers(void)
{
    buffer_free(&spare.elements);
    buffer_free(&spare.unquoted);
    buffer_free(&spare.value);
}

static bool array_to_value(const ValueType *type, Bytes text, Buffer *out)
{
    ArrayText array = {type, scanner_of(text), .elements = spare.elements,
                       .unquoted = spare.unquoted, .value = spare.value};
    bool ok = scan_array(&array);

    if (ok)
        add_array(&array, out);
    buffer_reset(&array.elements);
    buffer_reset(&array.unquoted);
    buffer_reset(&array.value);
    spare.elements = array.elements;
    spare.unquoted = array.unquoted;
    spare.value = array.value;
    return ok;
}

bool text_to_value(const ValueType *type, Bytes text, Buffer *out)
{
    return type->is_array ? array_to_value(type, text, out) : add_scalar(type, text, out);
}
