#include "format/debezium/value.h"

#include <math.h>
#include <stdlib.h>

#include "base/json_text.h"
#include "base/number_text.h"
#include "event/text_scan.h"
#include "format/debezium/literal.h"
#include "format/json_value.h"
#include "format/time_text.h"
#include "format/value_text.h"

/* The name-based UUID of the placeholder. */
#define UNAVAILABLE_UUID "b68a35a7-17ad-35b3-af2a-ae46edb4545a"

static bool is_literal(const Value *value, const char *text)
{
    return value->kind == VALUE_LITERAL && bytes_equal(value->bytes, bytes_of(text));
}

/* The text is one of our own, which is always UTF-8. */
static void add_constant(Emitter to, const char *text)
{
    emit_name(to, bytes_of(text));
}

/* These are the numbers that Debezium writes for the infinities. */
static bool add_infinity(Emitter to, const DebeziumType *type, const Value *value)
{
    bool negative = is_literal(value, "-infinity");

    if (!negative && !is_literal(value, "infinity"))
        return false;
    if (type->shape == SHAPE_ZONED_TIMESTAMP)
        add_constant(to, negative ? "-infinity" : "infinity");
    else if (type->shape == SHAPE_DATE)
        emit_integer(to, negative ? -2147472691 : 2146033979);
    else if (type->shape == SHAPE_ISO_TEXT && type->kind == VALUE_DATE)
        add_constant(to, negative ? "-5877611-06-22Z" : "+5877611-06-21Z");
    else if (type->shape == SHAPE_ISO_TEXT)
        add_constant(to, negative ? "-292275055-05-16T23:00:00Z" : "+292278994-08-16T23:00:00Z");
    else if (type->shape == SHAPE_DURATION || type->shape == SHAPE_MICROS)
        emit_integer(to, negative ? INT64_MIN : INT64_MAX);
    else if (type->shape == SHAPE_MILLIS || type->shape == SHAPE_CUT_TO_MILLIS)
        emit_integer(to, negative ? INT64_C(-9223372036832400000) : INT64_C(9223372036825200000));
    else
        return false;
    return true;
}

/* This repeats Debezium's arithmetic, which is in doubles with a month of 30.4375 days. */
static Fit add_duration(Emitter to, Interval interval)
{
    const int64_t per_minute = 60 * MICROS_PER_SECOND;
    int64_t minutes = interval.micros / per_minute;
    double days = interval.months * 30.4375 + interval.days;
    double seconds = (days * 24 * 60 + (double)minutes) * 60;
    double micros = seconds * 1e6 + (double)(interval.micros % per_minute);

    if (micros >= 0x1p63 || micros <= -0x1p63) {
        emit_integer(to, micros < 0 ? INT64_MIN : INT64_MAX);
        return FIT_ALTERED;
    }
    emit_integer(to, (int64_t)micros);
    return FIT_EXACT;
}

static void add_zoned_time(Emitter to, TimeTz timetz)
{
    int64_t micros = (timetz.micros - timetz.utc_offset * MICROS_PER_SECOND) % MICROS_PER_DAY;
    size_t start = emit_open_text(to);

    buffer_end_at(to.out, put_time(buffer_room(to.out, TIME_ROOM),
                                   micros < 0 ? micros + MICROS_PER_DAY : micros));
    buffer_add_char(to.out, 'Z');
    emit_close_text(to, start);
}

/* Returns where the text starts. */
static size_t add_zoned_timestamp(Emitter to, int64_t micros, int decimals)
{
    size_t start = emit_open_text(to);

    buffer_end_at(to.out, put_iso_timestamptz(buffer_room(to.out, TIME_ROOM), micros, decimals));
    emit_close_text(to, start);
    return start;
}

/* A timestamp after 294247 comes as text. The calendar repeats, so it is read 400 years early. */
static bool add_late(Emitter to, const DebeziumType *type, const Value *value)
{
    enum { CYCLE_YEARS = 400, FIRST_YEAR = 294247, LAST_YEAR = 294276 };
    Scanner scanner = scanner_of(value->kind == VALUE_LITERAL ? value->bytes : (Bytes){0});
    Buffer early = {0};
    int64_t year;
    int64_t micros;
    bool ok;

    if (!scan_integer(&scanner, &year) || year < FIRST_YEAR || year > LAST_YEAR)
        return false;
    json_add_signed(&early, year - CYCLE_YEARS);
    buffer_add(&early, scanner.next, (size_t)(scanner.end - scanner.next));
    ok = parse_timestamp(buffer_bytes(&early), &micros);
    buffer_free(&early);
    if (ok && (type->shape == SHAPE_MILLIS || type->shape == SHAPE_CUT_TO_MILLIS)) {
        emit_integer(to, micros / 1000 + DAYS_PER_400_YEARS * (MICROS_PER_DAY / 1000));
    } else if (ok && type->shape == SHAPE_ZONED_TIMESTAMP) {
        size_t year_at = add_zoned_timestamp(to, micros, type->precision) + strlen("+");

        put_signed(to.out->data + year_at, year);
    } else {
        return false;
    }
    return true;
}

/* Money comes with a currency sign and with commas. The result is for free(). */
static char *plain_decimal(Bytes text)
{
    Buffer plain = {0};

    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] != '$' && text.data[i] != ',')
            buffer_add_char(&plain, (char)text.data[i]);
    }
    return buffer_take_text(&plain);
}

/* Rounding is what this mode is for, but a number that becomes infinite is reported. */
static bool add_decimal_as_double(Emitter to, Bytes text)
{
    char *plain = plain_decimal(text);
    char *end;
    double number = strtod(plain, &end);
    bool ok = *end == '\0' && (!isinf(number) || strchr(plain, 'I') != NULL);

    emit_float(to, number, false);
    free(plain);
    return ok;
}

/* A column's values have all of its decimals, but its default may be written with fewer. */
static bool add_decimal_as_text(Emitter to, Bytes text, int scale)
{
    char *plain = plain_decimal(text);
    const char *point = strchr(plain, '.');
    const char *word = strcmp(plain, "NaN") == 0         ? "NAN"
                       : strcmp(plain, "Infinity") == 0  ? "POSITIVE_INFINITY"
                       : strcmp(plain, "-Infinity") == 0 ? "NEGATIVE_INFINITY"
                                                         : NULL;
    int lacking = scale - (point != NULL ? (int)strlen(point + 1) : 0);
    char *spelled = word == NULL && lacking > 0
                        ? xprintf("%s%s%0*d", plain, point != NULL ? "" : ".", lacking, 0)
                        : xstrdup(word != NULL ? word : plain);
    bool ok = emit_string(to, bytes_of(spelled));

    free(spelled);
    free(plain);
    return ok;
}

/* Each form ends in a Z, though none has a zone, and has only the decimals that it needs. */
static void add_iso_text(Emitter to, const Value *value)
{
    int64_t micros = value->kind == VALUE_DATE ? 0 : value->number % MICROS_PER_DAY;
    int64_t days =
        value->kind == VALUE_DATE ? value->number : value->number / MICROS_PER_DAY - (micros < 0);
    size_t start = emit_open_text(to);
    Buffer *out = to.out;

    if (value->kind != VALUE_TIME)
        buffer_end_at(out, put_iso_date(buffer_room(out, TIME_ROOM), days));
    if (value->kind == VALUE_TIMESTAMP)
        buffer_add_char(out, 'T');
    if (value->kind != VALUE_DATE)
        buffer_end_at(
            out, put_time(buffer_room(out, TIME_ROOM), micros + (micros < 0 ? MICROS_PER_DAY : 0)));
    buffer_add_char(out, 'Z');
    emit_close_text(to, start);
}

static bool add_uuid(Emitter to, const Value *value)
{
    size_t start = emit_open_text(to);
    bool ok = value_add_text(to.out, value);

    emit_close_text(to, start);
    return ok;
}

static bool add_nanos(Emitter to, int64_t micros)
{
    int64_t nanos;

    if (__builtin_mul_overflow(micros, 1000, &nanos))
        return false;
    emit_integer(to, nanos);
    return true;
}

/* Adds a value that is of the type's own kind. False, with a part written, if it does not fit. */
static bool add_shaped(Emitter to, const DebeziumType *type, const Value *value)
{
    switch (type->shape) {
    case SHAPE_STRING:
        return emit_string(to, value->bytes);
    case SHAPE_BOOLEAN:
        emit_boolean(to,
                     value->kind == VALUE_BOOLEAN ? value->number != 0 : is_literal(value, "1"));
        return true;
    case SHAPE_INTEGER:
    case SHAPE_DATE:
    case SHAPE_MICROS:
        emit_integer(to, value->number);
        return true;
    case SHAPE_MILLIS:
        emit_integer(to, value->number / 1000);
        return value->number % 1000 == 0;
    case SHAPE_CUT_TO_MILLIS:
        emit_integer(to, value->number / 1000 - (value->number % 1000 < 0));
        return true;
    case SHAPE_NANOS:
        return add_nanos(to, value->number);
    case SHAPE_ISO_TEXT:
        add_iso_text(to, value);
        return true;
    case SHAPE_DECIMAL_AS_DOUBLE:
        return add_decimal_as_double(to, value->bytes);
    case SHAPE_DECIMAL_AS_TEXT:
        return add_decimal_as_text(to, value->bytes, type->scale);
    case SHAPE_FLOAT:
        emit_float(to, value->kind == VALUE_FLOAT4 ? value->float4 : value->float8,
                   value->kind == VALUE_FLOAT4);
        return true;
    case SHAPE_DECIMAL:
        return debezium_add_decimal(to, value->bytes, type->scale);
    case SHAPE_VARIABLE_DECIMAL:
        return debezium_add_variable_decimal(to, value->bytes);
    case SHAPE_BYTES:
        emit_bytes(to, value->bytes);
        return true;
    case SHAPE_BITS:
        return debezium_add_bits(to, value->bytes);
    case SHAPE_UUID:
        return add_uuid(to, value);
    case SHAPE_HSTORE:
        return debezium_add_hstore(to, value->bytes);
    case SHAPE_POINT:
        return debezium_add_point(to, value->bytes);
    case SHAPE_ZONED_TIME:
        add_zoned_time(to, value->timetz);
        return true;
    case SHAPE_ZONED_TIMESTAMP:
        (void)add_zoned_timestamp(to, value->number, type->precision);
        return true;
    case SHAPE_DURATION:
        break; /* A duration may be altered, so the caller writes it. */
    }
    return false;
}

/* A value of an unknown type, or of a domain that has been dropped, is written as its JSON view. */
static bool add_as_string(Emitter to, const Value *value)
{
    Buffer view = {0};
    bool ok = json_add_value(&view, value);

    if (ok && view.data[0] == '"') {
        view.size = 0;
        ok = value_add_text(&view, value);
    }
    ok = ok && emit_string(to, buffer_bytes(&view));
    buffer_free(&view);
    return ok;
}

static Fit add_scalar(Emitter to, const DebeziumType *type, const Value *value)
{
    size_t start = to.out->size;

    if (value->kind == VALUE_RAW_TEXT && type->shape == SHAPE_STRING) {
        emit_name(to, value->bytes);
        return FIT_ALTERED;
    }
    if (value->kind == VALUE_INTERVAL && type->shape == SHAPE_DURATION)
        return add_duration(to, value->interval);
    /* Java's times end before 24:00, so that one becomes the day's beginning. */
    if (value->kind == VALUE_TIME && type->shape == SHAPE_ISO_TEXT &&
        value->number == MICROS_PER_DAY) {
        add_iso_text(to, value);
        return FIT_ALTERED;
    }
    if (value->kind == type->kind     ? add_shaped(to, type, value)
        : type->shape == SHAPE_STRING ? add_as_string(to, value)
                                      : add_infinity(to, type, value) || add_late(to, type, value))
        return FIT_EXACT;
    to.out->size = start;
    return FIT_NONE;
}

/* Debezium's schema has one dimension and no bounds, so any other array is reported as altered. */
static Fit add_array(Emitter to, const DebeziumType *type, Bytes encoded)
{
    size_t start = to.out->size;
    Array array;
    bool exact;

    if (!array_open(encoded, &array))
        return FIT_NONE;
    exact = array.dimensions <= 1 && !array_has_bounds(&array);
    emit_open_array(to, array.count);
    for (size_t i = 0; i < array.count; i++) {
        Value element;
        size_t item;
        Fit fit;

        if (!array_next(&array, &element)) {
            to.out->size = start;
            return FIT_NONE;
        }
        if (i > 0)
            emit_json(to, ",");
        item = to.out->size;
        emit_present(to);
        fit = element.kind == VALUE_NULL ? FIT_NONE : add_scalar(to, type, &element);
        if (fit == FIT_NONE) {
            to.out->size = item;
            emit_null(to);
        }
        exact &= fit == FIT_EXACT || element.kind == VALUE_NULL;
    }
    emit_close_array(to);
    return exact ? FIT_EXACT : FIT_ALTERED;
}

Fit debezium_add_value(Emitter to, const DebeziumType *type, const Value *value)
{
    if (!type->is_array)
        return add_scalar(to, type, value);
    return value->kind == VALUE_ARRAY ? add_array(to, type, value->bytes) : FIT_NONE;
}

static bool add_scalar_placeholder(Emitter to, Shape shape)
{
    if (shape == SHAPE_STRING)
        add_constant(to, UNAVAILABLE);
    else if (shape == SHAPE_BYTES)
        emit_bytes(to, bytes_of(UNAVAILABLE));
    else if (shape == SHAPE_HSTORE)
        add_constant(to, "{\"" UNAVAILABLE "\":\"" UNAVAILABLE "\"}");
    else if (shape == SHAPE_UUID)
        add_constant(to, UNAVAILABLE_UUID);
    else
        return false;
    return true;
}

/* An array of integers has the placeholder's bytes as its items, and any other has one item. */
bool debezium_add_placeholder(Emitter to, const DebeziumType *type)
{
    size_t start = to.out->size;
    size_t count = type->shape == SHAPE_INTEGER ? strlen(UNAVAILABLE) : 1;

    if (!type->is_array)
        return add_scalar_placeholder(to, type->shape);
    emit_open_array(to, count);
    for (size_t i = 0; i < count; i++) {
        emit_json(to, i > 0 ? "," : "");
        emit_present(to);
        if (type->shape == SHAPE_INTEGER) {
            emit_integer(to, UNAVAILABLE[i]);
        } else if (!add_scalar_placeholder(to, type->shape)) {
            to.out->size = start;
            return false;
        }
    }
    emit_close_array(to);
    return true;
}

void debezium_add_quoted_placeholder(Emitter to, const DebeziumType *type)
{
    if (type->is_array) {
        emit_open_array(to, 1);
        emit_present(to);
    }
    add_constant(to, "\"" UNAVAILABLE "\"");
    if (type->is_array)
        emit_close_array(to);
}

bool debezium_misleads(const Value *value)
{
    Array array;
    Value element;

    if (value->kind != VALUE_ARRAY)
        return is_literal(value, "infinity") || is_literal(value, "-infinity") ||
               (value->kind == VALUE_TIME && value->number == MICROS_PER_DAY) ||
               (value->kind == VALUE_INTERVAL && value->interval.months != 0);
    for (bool ok = array_open(value->bytes, &array); ok && array_next(&array, &element);) {
        if (debezium_misleads(&element))
            return true;
    }
    return false;
}

void debezium_add_zero(Emitter to, const DebeziumType *type)
{
    static const char *const texts[SHAPE_DURATION + 1] = {[SHAPE_STRING] = "",
                                                          [SHAPE_BYTES] = "",
                                                          [SHAPE_BITS] = "",
                                                          [SHAPE_UUID] = "",
                                                          [SHAPE_HSTORE] = "{}",
                                                          [SHAPE_ZONED_TIME] = "00:00:00Z",
                                                          [SHAPE_ZONED_TIMESTAMP] =
                                                              "1970-01-01T00:00:00Z"};
    Value zero = {.kind = type->kind};

    if (value_is_string(&zero))
        zero.bytes = bytes_of(type->shape == SHAPE_POINT ? "(0,0)" : "0");
    if (type->is_array) {
        emit_open_array(to, 0);
        emit_close_array(to);
    } else if (texts[type->shape] != NULL) {
        add_constant(to, texts[type->shape]);
    } else if (add_scalar(to, type, &zero) == FIT_NONE) {
        emit_bytes(to, (Bytes){(const uint8_t *)"", 1}); /* a decimal whose scale is out of range */
    }
}
