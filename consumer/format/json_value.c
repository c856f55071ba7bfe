#include "format/json_value.h"

#include <math.h>
#include <strings.h>

#include "base/json_text.h"
#include "base/number_text.h"
#include "format/time_text.h"

/* A quote and a backslash of PostgreSQL's text, as they are spelled inside a JSON string. */
#define QUOTE "\\\""
#define BACKSLASH "\\\\"

static bool is_string(ValueKind kind)
{
    return kind == VALUE_TEXT || kind == VALUE_NUMERIC || kind == VALUE_JSON ||
           kind == VALUE_LITERAL;
}

static bool is_json_number(const Value *value)
{
    return value->kind == VALUE_INTEGER ||
           (value->kind == VALUE_FLOAT4 && isfinite(value->float4)) ||
           (value->kind == VALUE_FLOAT8 && isfinite(value->float8));
}

static uint8_t *put_not_finite(uint8_t *at, double number)
{
    const char *text = isnan(number) ? "NaN" : number < 0 ? "-Infinity" : "Infinity";

    return mempcpy(at, text, strlen(text));
}

/* NULL for a kind whose text is not short. */
static uint8_t *put_short_text(uint8_t *at, const Value *value)
{
    switch (value->kind) {
    case VALUE_BOOLEAN:
        *at = value->number != 0 ? 't' : 'f';
        return at + 1;
    case VALUE_INTEGER:
        return put_signed(at, value->number);
    case VALUE_FLOAT4:
        return isfinite(value->float4) ? put_float4(at, value->float4)
                                       : put_not_finite(at, value->float4);
    case VALUE_FLOAT8:
        return isfinite(value->float8) ? put_float8(at, value->float8)
                                       : put_not_finite(at, value->float8);
    case VALUE_DATE:
        return put_date(at, value->number);
    case VALUE_TIME:
        return put_time(at, value->number);
    case VALUE_TIMETZ:
        return put_timetz(at, value->timetz);
    case VALUE_TIMESTAMP:
        return put_timestamp(at, value->number);
    case VALUE_TIMESTAMPTZ:
        return put_timestamptz(at, value->number);
    case VALUE_INTERVAL:
        return put_interval(at, value->interval);
    default:
        return NULL;
    }
}

static void add_uuid(Buffer *out, const uint8_t *bytes)
{
    static const size_t groups[] = {4, 2, 2, 2, 6};

    for (size_t i = 0; i < LENGTH_OF(groups); bytes += groups[i++]) {
        if (i > 0)
            buffer_add_char(out, '-');
        json_add_hex(out, (Bytes){bytes, groups[i]});
    }
}

/* The text of a kind that is not a string, without quotes. Only bytea's has a `backslash`. */
static bool add_typed_text(Buffer *out, const Value *value, const char *backslash)
{
    if (value->kind == VALUE_UUID) {
        add_uuid(out, value->bytes.data);
    } else if (value->kind == VALUE_BYTEA) {
        buffer_add_text(out, backslash);
        buffer_add_char(out, 'x');
        json_add_hex(out, value->bytes);
    } else {
        uint8_t *end = put_short_text(buffer_room(out, TIME_ROOM), value);

        if (end == NULL)
            return false;
        buffer_end_at(out, end);
    }
    return true;
}

static bool add_scalar(Buffer *out, const Value *value)
{
    if (is_string(value->kind))
        return json_add_string(out, value->bytes);
    if (is_json_number(value))
        return add_typed_text(out, value, BACKSLASH);
    if (value->kind == VALUE_NULL) {
        buffer_add_text(out, "null");
    } else if (value->kind == VALUE_BOOLEAN) {
        json_add_boolean(out, value->number != 0);
    } else if (value->kind == VALUE_RAW_TEXT) {
        json_add_bytes_object(out, value->bytes);
    } else {
        buffer_add_char(out, '"');
        if (!add_typed_text(out, value, BACKSLASH))
            return false;
        buffer_add_char(out, '"');
    }
    return true;
}

/* The rule of PostgreSQL's array_out(). */
static bool needs_quotes(Bytes text, char delimiter)
{
    static const char special[] = "\"\\{} \t\n\r\v\f";

    if (text.size == 0 || (text.size == 4 && strncasecmp((const char *)text.data, "null", 4) == 0))
        return true;
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] == (uint8_t)delimiter ||
            memchr(special, text.data[i], sizeof(special) - 1) != NULL)
            return true;
    }
    return false;
}

/* Escapes twice: for the array literal, and for the JSON string around that. */
static bool add_quoted_element(Buffer *out, Bytes text)
{
    size_t start = 0;

    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] != '"' && text.data[i] != '\\')
            continue;
        if (!json_add_escaped(out, (Bytes){text.data + start, i - start}))
            return false;
        buffer_add_text(out, BACKSLASH);
        start = i;
    }
    return json_add_escaped(out, (Bytes){text.data + start, text.size - start});
}

static bool add_literal_element(Buffer *out, const Value *element, char delimiter)
{
    bool string = is_string(element->kind);

    if (element->kind == VALUE_NULL) {
        buffer_add_text(out, "NULL");
        return true;
    }
    if (string && !needs_quotes(element->bytes, delimiter))
        return json_add_escaped(out, element->bytes);
    if (delimiter == ',' && (element->kind == VALUE_BOOLEAN || is_json_number(element)))
        return add_typed_text(out, element, BACKSLASH);
    buffer_add_text(out, QUOTE);
    if (string ? !add_quoted_element(out, element->bytes)
               : !add_typed_text(out, element, BACKSLASH BACKSLASH))
        return false;
    buffer_add_text(out, QUOTE);
    return true;
}

/* One dimension and those within it, as a JSON array or as the braces of an array literal. */
static bool add_dimension(Buffer *out, Array *array, int depth, bool literal)
{
    Bytes separator = {(const uint8_t *)(literal ? &array->delimiter : ","), 1};

    buffer_add_char(out, literal ? '{' : '[');
    for (uint32_t i = 0; array->count > 0 && i < array->lengths[depth]; i++) {
        Value element;

        if (i > 0 && !json_add_escaped(out, separator))
            return false;
        if (depth + 1 < array->dimensions) {
            if (!add_dimension(out, array, depth + 1, literal))
                return false;
        } else if (!array_next(array, &element) ||
                   !(literal ? add_literal_element(out, &element, array->delimiter)
                             : add_scalar(out, &element))) {
            return false;
        }
    }
    buffer_add_char(out, literal ? '}' : ']');
    return true;
}

static bool add_array_literal(Buffer *out, Array *array)
{
    buffer_add_char(out, '"');
    for (int i = 0; i < array->dimensions; i++) {
        buffer_add_char(out, '[');
        json_add_signed(out, array->lower_bounds[i]);
        buffer_add_char(out, ':');
        json_add_signed(out, (int64_t)array->lower_bounds[i] + array->lengths[i] - 1);
        buffer_add_char(out, ']');
    }
    buffer_add_char(out, '=');
    if (!add_dimension(out, array, 0, true))
        return false;
    buffer_add_char(out, '"');
    return true;
}

/* For an array that needs its bounds, but has no literal because an element has no UTF-8 form. */
static bool add_array_object(Buffer *out, Array *array)
{
    buffer_add_text(out, "{\"lower_bounds\":[");
    for (int i = 0; i < array->dimensions; i++) {
        if (i > 0)
            buffer_add_char(out, ',');
        json_add_signed(out, array->lower_bounds[i]);
    }
    buffer_add_text(out, "],\"elements\":");
    if (!add_dimension(out, array, 0, false))
        return false;
    buffer_add_char(out, '}');
    return true;
}

static bool add_array(Buffer *out, Bytes encoded)
{
    Array array;

    if (!array_open(encoded, &array))
        return false;
    for (int i = 0; i < array.dimensions; i++) {
        if (array.lower_bounds[i] != 1)
            return array.has_raw_text ? add_array_object(out, &array)
                                      : add_array_literal(out, &array);
    }
    return add_dimension(out, &array, 0, false);
}

bool json_add_value(Buffer *out, const Value *value)
{
    return value->kind == VALUE_ARRAY ? add_array(out, value->bytes) : add_scalar(out, value);
}
