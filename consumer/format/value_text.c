#include "format/value_text.h"

#include <strings.h>

#include "base/json_text.h"
#include "base/number_text.h"
#include "format/time_text.h"

static uint8_t *put_not_finite(uint8_t *at, double number)
{
    const char *text = isnan(number) ? "NaN" : number < 0 ? "-Infinity" : "Infinity";

    return mempcpy(at, text, strlen(text));
}

static uint8_t *put_uuid(uint8_t *at, const uint8_t *bytes)
{
    for (size_t i = 0; i < UUID_SIZE; i++) {
        if (i == 4 || i == 6 || i == 8 || i == 10)
            *at++ = '-';
        *at++ = (uint8_t) "0123456789abcdef"[bytes[i] >> 4];
        *at++ = (uint8_t) "0123456789abcdef"[bytes[i] & 0xf];
    }
    return at;
}

/* Returns NULL for a kind whose text is not short. */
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
    case VALUE_UUID:
        return put_uuid(at, value->bytes.data);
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

/* This is the rule of PostgreSQL's array_out(). */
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

static bool add_element(Buffer *out, const Value *element, char delimiter)
{
    bool is_string = value_is_string(element) || element->kind == VALUE_RAW_TEXT;

    if (element->kind == VALUE_NULL) {
        buffer_add_text(out, "NULL");
        return true;
    }
    if (is_string
            ? !needs_quotes(element->bytes, delimiter)
            : delimiter == ',' && (element->kind == VALUE_BOOLEAN || value_is_number(element)))
        return value_add_text(out, element);
    buffer_add_text(out, element->kind == VALUE_BYTEA ? "\"\\" : "\"");
    for (size_t i = 0; is_string && i < element->bytes.size; i++) {
        if (element->bytes.data[i] == '"' || element->bytes.data[i] == '\\')
            buffer_add_char(out, '\\');
        buffer_add_char(out, (char)element->bytes.data[i]);
    }
    if (!is_string && !value_add_text(out, element))
        return false;
    buffer_add_char(out, '"');
    return true;
}

/* Adds one dimension and those within it. */
static bool add_dimension(Buffer *out, Array *array, int depth)
{
    buffer_add_char(out, '{');
    for (uint32_t i = 0; array->count > 0 && i < array->lengths[depth]; i++) {
        Value element;

        if (i > 0)
            buffer_add_char(out, array->delimiter);
        if (depth + 1 < array->dimensions
                ? !add_dimension(out, array, depth + 1)
                : !array_next(array, &element) || !add_element(out, &element, array->delimiter))
            return false;
    }
    buffer_add_char(out, '}');
    return true;
}

static bool add_array(Buffer *out, Bytes encoded)
{
    Array array;

    if (!array_open(encoded, &array))
        return false;
    if (array_has_bounds(&array)) {
        for (int i = 0; i < array.dimensions; i++)
            buffer_printf(out, "[%d:%lld]", array.lower_bounds[i],
                          (long long)array.lower_bounds[i] + array.lengths[i] - 1);
        buffer_add_char(out, '=');
    }
    return add_dimension(out, &array, 0);
}

bool value_add_text(Buffer *out, const Value *value)
{
    uint8_t *end = put_short_text(buffer_room(out, TIME_ROOM), value);

    if (end != NULL) {
        buffer_end_at(out, end);
    } else if (value_is_string(value) || value->kind == VALUE_RAW_TEXT) {
        buffer_add(out, value->bytes.data, value->bytes.size);
    } else if (value->kind == VALUE_BYTEA) {
        buffer_add_text(out, "\\x");
        json_add_hex(out, value->bytes);
    } else {
        return value->kind == VALUE_ARRAY && add_array(out, value->bytes);
    }
    return true;
}
