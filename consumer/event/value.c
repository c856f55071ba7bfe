#include "event/value.h"

static WireType wire_type_of(ValueKind kind)
{
    switch (kind) {
    case VALUE_NULL:
    case VALUE_UNCHANGED:
    case VALUE_OMITTED:
    case VALUE_BOOLEAN:
    case VALUE_INTEGER:
    case VALUE_DATE:
    case VALUE_TIME:
        return WIRE_VARINT;
    case VALUE_FLOAT4:
        return WIRE_FIXED32;
    case VALUE_FLOAT8:
    case VALUE_TIMESTAMP:
    case VALUE_TIMESTAMPTZ:
        return WIRE_FIXED64;
    default:
        return WIRE_BYTES;
    }
}

/* Reads a message whose fields 1 to `count` are varints into `numbers`, which start as zeroes. */
static bool read_varints(const WireField *message, uint64_t *numbers, uint32_t count)
{
    WireReader reader = wire_reader(message->data, message->size);
    WireField field;

    while (wire_next(&reader, &field)) {
        if (field.number > count)
            continue;
        if (field.type != WIRE_VARINT)
            return false;
        numbers[field.number - 1] = field.value;
    }
    return !reader.malformed;
}

static bool read_sint32(uint64_t encoded, int32_t *number)
{
    *number = (int32_t)wire_unzigzag((uint32_t)encoded);
    return encoded <= UINT32_MAX;
}

/* The offset has no limit: AT TIME ZONE with an interval can store any. */
static bool decode_timetz(const WireField *field, TimeTz *timetz)
{
    uint64_t parts[TIMETZ_UTC_OFFSET] = {0};

    if (!read_varints(field, parts, LENGTH_OF(parts)) || parts[TIMETZ_MICROS - 1] > MICROS_PER_DAY)
        return false;
    timetz->micros = (int64_t)parts[TIMETZ_MICROS - 1];
    return read_sint32(parts[TIMETZ_UTC_OFFSET - 1], &timetz->utc_offset);
}

static bool decode_interval(const WireField *field, Interval *interval)
{
    uint64_t parts[INTERVAL_MICROS] = {0};

    if (!read_varints(field, parts, LENGTH_OF(parts)))
        return false;
    interval->micros = wire_unzigzag(parts[INTERVAL_MICROS - 1]);
    return read_sint32(parts[INTERVAL_MONTHS - 1], &interval->months) &&
           read_sint32(parts[INTERVAL_DAYS - 1], &interval->days);
}

static bool decode_payload(const WireField *field, Value *value)
{
    uint32_t low_bits = (uint32_t)field->value;

    switch (value->kind) {
    case VALUE_NULL:
    case VALUE_UNCHANGED:
    case VALUE_OMITTED:
        return field->value == 1;
    case VALUE_BOOLEAN:
        value->number = field->value != 0;
        return true;
    case VALUE_INTEGER:
    case VALUE_DATE:
        value->number = wire_unzigzag(field->value);
        return value->kind == VALUE_INTEGER || field->value <= UINT32_MAX;
    case VALUE_FLOAT4:
        memcpy(&value->float4, &low_bits, sizeof(value->float4));
        return true;
    case VALUE_FLOAT8:
        memcpy(&value->float8, &field->value, sizeof(value->float8));
        return true;
    case VALUE_TIME:
    case VALUE_TIMESTAMP:
    case VALUE_TIMESTAMPTZ:
        value->number = (int64_t)field->value;
        return value->kind != VALUE_TIME || field->value <= MICROS_PER_DAY;
    case VALUE_TIMETZ:
        return decode_timetz(field, &value->timetz);
    case VALUE_INTERVAL:
        return decode_interval(field, &value->interval);
    default:
        value->bytes = (Bytes){field->data, field->size};
        return value->kind != VALUE_UUID || field->size == UUID_SIZE;
    }
}

bool value_decode(Bytes encoded, Value *value)
{
    WireReader reader = wire_reader(encoded.data, encoded.size);
    WireField field;

    /* The kinds are final, so an unknown field is damage rather than a later release's. */
    if (!wire_next(&reader, &field) || reader.next != reader.end || field.number > VALUE_RAW_TEXT)
        return false;
    value->kind = (ValueKind)field.number;
    return field.type == wire_type_of(value->kind) && decode_payload(&field, value);
}

static bool add_dimension(Array *array, const WireField *field)
{
    uint64_t parts[DIMENSION_LOWER_BOUND] = {0};
    int at = array->dimensions++;

    if (at == MAX_DIMENSIONS || !read_varints(field, parts, LENGTH_OF(parts)) ||
        parts[DIMENSION_LENGTH - 1] > INT32_MAX)
        return false;
    array->lengths[at] = (uint32_t)parts[DIMENSION_LENGTH - 1];
    return read_sint32(parts[DIMENSION_LOWER_BOUND - 1], &array->lower_bounds[at]);
}

static bool shape_matches(Array *array)
{
    size_t product = array->dimensions > 0;

    for (int i = 0; i < array->dimensions; i++) {
        if (__builtin_mul_overflow(product, array->lengths[i], &product))
            return false;
    }
    /* A cast from an empty oidvector has a dimension of length 0, and prints as {} all the same. */
    if (product == 0)
        array->dimensions = 0;
    return product == array->count;
}

bool array_open(Bytes encoded, Array *array)
{
    WireReader reader = wire_reader(encoded.data, encoded.size);
    WireField field;

    *array = (Array){.delimiter = ',', .rest = reader};
    while (wire_next(&reader, &field)) {
        if (field.number <= ARRAY_DELIMITER && field.type != WIRE_BYTES)
            return false;
        if (field.number == ARRAY_DIMENSIONS && !add_dimension(array, &field))
            return false;
        if (field.number == ARRAY_ELEMENTS) {
            array->count++;
            array->has_raw_text |= value_kind((Bytes){field.data, field.size}) == VALUE_RAW_TEXT;
        }
        if (field.number == ARRAY_DELIMITER && field.size > 0) {
            if (field.size > 1)
                return false;
            array->delimiter = (char)field.data[0];
        }
    }
    return !reader.malformed && shape_matches(array);
}

bool array_next(Array *array, Value *element)
{
    WireField field;

    while (wire_next(&array->rest, &field)) {
        if (field.number == ARRAY_ELEMENTS)
            return value_decode((Bytes){field.data, field.size}, element) &&
                   element->kind != VALUE_ARRAY && element->kind != VALUE_UNCHANGED &&
                   element->kind != VALUE_OMITTED;
    }
    return false;
}
