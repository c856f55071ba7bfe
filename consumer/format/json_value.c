#include "format/json_value.h"

#include "format/value_text.h"

static bool add_scalar(Buffer *out, const Value *value)
{
    if (value_is_string(value))
        return json_add_string(out, value->bytes);
    if (value_is_number(value))
        return value_add_text(out, value);
    if (value->kind == VALUE_NULL) {
        buffer_add_text(out, "null");
    } else if (value->kind == VALUE_BOOLEAN) {
        json_add_boolean(out, value->number != 0);
    } else if (value->kind == VALUE_RAW_TEXT) {
        json_add_bytes_object(out, value->bytes);
    } else {
        /* The backslash that a bytea begins with is all that these kinds have to escape. */
        buffer_add_text(out, value->kind == VALUE_BYTEA ? "\"\\" : "\"");
        if (!value_add_text(out, value))
            return false;
        buffer_add_char(out, '"');
    }
    return true;
}

/* Adds one dimension and those within it. */
static bool add_dimension(Buffer *out, Array *array, int depth)
{
    buffer_add_char(out, '[');
    for (uint32_t i = 0; array->count > 0 && i < array->lengths[depth]; i++) {
        Value element;

        if (i > 0)
            buffer_add_char(out, ',');
        if (depth + 1 < array->dimensions
                ? !add_dimension(out, array, depth + 1)
                : !array_next(array, &element) || !add_scalar(out, &element))
            return false;
    }
    buffer_add_char(out, ']');
    return true;
}

/* Adds what value_add_text() makes of the value as a string. This fails for raw text. */
static bool add_as_text(Buffer *out, const Value *value)
{
    Buffer text = {0};
    bool ok = value_add_text(&text, value) && json_add_string(out, buffer_bytes(&text));

    buffer_free(&text);
    return ok;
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
    if (!add_dimension(out, array, 0))
        return false;
    buffer_add_char(out, '}');
    return true;
}

static bool add_array(Buffer *out, const Value *value)
{
    Array array;

    if (!array_open(value->bytes, &array))
        return false;
    if (array_has_bounds(&array))
        return array.has_raw_text ? add_array_object(out, &array) : add_as_text(out, value);
    return add_dimension(out, &array, 0);
}

bool json_add_value(Buffer *out, const Value *value)
{
    return value->kind == VALUE_ARRAY ? add_array(out, value) : add_scalar(out, value);
}
