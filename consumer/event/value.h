/* A typed view of an encoded walferry.v1.Value. It borrows the bytes, and is safe on any input. */
#ifndef WALFERRY_EVENT_VALUE_H
#define WALFERRY_EVENT_VALUE_H

#include "base/buffer.h"
#include "wire.h"

#define MICROS_PER_SECOND INT64_C(1000000)
#define MICROS_PER_DAY INT64_C(86400000000)

/* The calendar repeats after 400 years. Both of these count days. */
enum { DAYS_PER_400_YEARS = 146097, MARCH_OF_YEAR_0_TO_1970 = 719468 };

/* Equal values must give equal keys, so every NaN has these bits, as in the plugin and in Java. */
#define FLOAT4_NAN_BITS UINT32_C(0x7fc00000)
#define FLOAT8_NAN_BITS UINT64_C(0x7ff8000000000000)

enum { UUID_SIZE = 16, MAX_DIMENSIONS = 6 /* PostgreSQL's MAXDIM */ };

typedef struct TimeTz {
    int64_t micros;
    int32_t utc_offset;
} TimeTz;

typedef struct Interval {
    int32_t months;
    int32_t days;
    int64_t micros;
} Interval;

typedef struct Value {
    ValueKind kind;
    union {
        int64_t number; /* boolean, integer, date, time and the timestamps */
        float float4;
        double float8;
        Bytes bytes; /* the kinds that are strings or bytes, and an array for array_open() */
        TimeTz timetz;
        Interval interval;
    };
} Value;

/* False unless the bytes hold exactly one kind, within its range. Text is not checked for UTF-8. */
bool value_decode(Bytes encoded, Value *value) MUST_CHECK;

/* Looks only at the tag: VALUE_ABSENT if there is none that names a kind. */
static inline ValueKind value_kind(Bytes encoded)
{
    WireReader reader = wire_reader(encoded.data, encoded.size);
    uint64_t tag;

    if (!wire_get_raw_varint(&reader, &tag) || tag >> 3 > VALUE_RAW_TEXT)
        return VALUE_ABSENT;
    return (ValueKind)(tag >> 3);
}

/* Whether the kind stands in the place of a value: NULL, unchanged or omitted. */
static inline bool value_kind_is_mark(ValueKind kind)
{
    return kind == VALUE_NULL || kind == VALUE_UNCHANGED || kind == VALUE_OMITTED;
}

typedef struct Array {
    int dimensions; /* 0 if there are no elements */
    uint32_t lengths[MAX_DIMENSIONS];
    int32_t lower_bounds[MAX_DIMENSIONS];
    size_t count; /* the product of the lengths */
    char delimiter;
    bool has_raw_text;
    WireReader rest;
} Array;

/* False unless the dimensions account for exactly the elements that are there. */
bool array_open(Bytes encoded, Array *array) MUST_CHECK;

/* Whether a dimension starts anywhere but at 1. */
static inline bool array_has_bounds(const Array *array)
{
    for (int i = 0; i < array->dimensions; i++) {
        if (array->lower_bounds[i] != 1)
            return true;
    }
    return false;
}

/* Call this `count` times. False for an element that is malformed, an array, or not known. */
bool array_next(Array *array, Value *element) MUST_CHECK;

#endif
