#include "format/debezium/value.h"

#include <math.h>
#include <stdlib.h>

#include "base/json_text.h"
#include "base/number_text.h"
#include "event/text_scan.h"
#include "format/debezium/literal.h"
#include "format/json_value.h"
#include "format/time_text.h"

#define MICROS_PER_SECOND INT64_C(1000000)

/* The name-based UUID of the placeholder. */
#define UNAVAILABLE_UUID "b68a35a7-17ad-35b3-af2a-ae46edb4545a"

static bool is_text(const Value *value, const char *text)
{
    return value->kind == VALUE_LITERAL && bytes_equal(value->bytes, bytes_of(text));
}

/* These are the numbers that Debezium writes for the infinities. */
static bool add_infinity(Buffer *out, const DebeziumType *type, const Value *value)
{
    bool negative = is_text(value, "-infinity");

    if (!negative && !is_text(value, "infinity"))
        return false;
    if (type->shape == SHAPE_ZONED_TIMESTAMP)
        buffer_add_text(out, negative ? "\"-infinity\"" : "\"infinity\"");
    else if (type->shape == SHAPE_DATE)
        buffer_add_text(out, negative ? "-2147472691" : "2146033979");
    else if (type->shape == SHAPE_ISO_TEXT && type->kind == VALUE_DATE)
        buffer_add_text(out, negative ? "\"-5877611-06-22Z\"" : "\"+5877611-06-21Z\"");
    else if (type->shape == SHAPE_ISO_TEXT)
        buffer_add_text(out, negative ? "\"-292275055-05-16T23:00:00Z\""
                                      : "\"+292278994-08-16T23:00:00Z\"");
    else if (type->shape == SHAPE_DURATION || type->shape == SHAPE_MICROS)
        json_add_signed(out, negative ? INT64_MIN : INT64_MAX);
    else if (type->shape == SHAPE_MILLIS || type->shape == SHAPE_CUT_TO_MILLIS)
        buffer_add_text(out, negative ? "-9223372036832400000" : "9223372036825200000");
    else
        return false;
    return true;
}

/* This repeats Debezium's arithmetic, which is in doubles with a month of 30.4375 days. */
static Fit add_duration(Buffer *out, Interval interval)
{
    const int64_t per_minute = 60 * MICROS_PER_SECOND;
    int64_t minutes = interval.micros / per_minute;
    double days = interval.months * 30.4375 + interval.days;
    double seconds = (days * 24 * 60 + (double)minutes) * 60;
    double micros = seconds * 1e6 + (double)(interval.micros % per_minute);

    if (micros >= 0x1p63 || micros <= -0x1p63) {
        json_add_signed(out, micros < 0 ? INT64_MIN : INT64_MAX);
        return FIT_ALTERED;
    }
    json_add_signed(out, (int64_t)micros);
    return FIT_EXACT;
}

static void add_zoned_time(Buffer *out, TimeTz timetz)
{
    int64_t micros = (timetz.micros - timetz.utc_offset * MICROS_PER_SECOND) % MICROS_PER_DAY;

    buffer_add_char(out, '"');
    buffer_end_at(
        out, put_time(buffer_room(out, TIME_ROOM), micros < 0 ? micros + MICROS_PER_DAY : micros));
    buffer_add_text(out, "Z\"");
}

static void add_zoned_timestamp(Buffer *out, int64_t micros, int decimals)
{
    buffer_add_char(out, '"');
    buffer_end_at(out, put_iso_timestamptz(buffer_room(out, TIME_ROOM), micros, decimals));
    buffer_add_char(out, '"');
}

/* A timestamp after 294247 comes as text. The calendar repeats, so it is read 400 years early. */
static bool add_late(Buffer *out, const DebeziumType *type, const Value *value)
{
    enum { CYCLE_YEARS = 400, CYCLE_DAYS = 146097, FIRST_YEAR = 294247, LAST_YEAR = 294276 };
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
        json_add_signed(out, micros / 1000 + CYCLE_DAYS * (MICROS_PER_DAY / 1000));
    } else if (ok && type->shape == SHAPE_ZONED_TIMESTAMP) {
        size_t year_at = out->size + strlen("\"+");

        add_zoned_timestamp(out, micros, type->precision);
        put_signed(out->data + year_at, year);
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
static bool add_decimal_as_double(Buffer *out, Bytes text)
{
    char *plain = plain_decimal(text);
    char *end;
    double number = strtod(plain, &end);
    bool ok = *end == '\0' && (!isinf(number) || strchr(plain, 'I') != NULL);

    debezium_add_float(out, number, false);
    free(plain);
    return ok;
}

/* A column's values have all of its decimals, but its default may be written with fewer. */
static bool add_decimal_as_text(Buffer *out, Bytes text, int scale)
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
    bool ok = json_add_string(out, bytes_of(spelled));

    free(spelled);
    free(plain);
    return ok;
}

/* Each form ends in a Z, though none has a zone, and has only the decimals that it needs. */
static void add_iso_text(Buffer *out, const Value *value)
{
    int64_t micros = value->kind == VALUE_DATE ? 0 : value->number % MICROS_PER_DAY;
    int64_t days =
        value->kind == VALUE_DATE ? value->number : value->number / MICROS_PER_DAY - (micros < 0);

    buffer_add_char(out, '"');
    if (value->kind != VALUE_TIME)
        buffer_end_at(out, put_iso_date(buffer_room(out, TIME_ROOM), days));
    if (value->kind == VALUE_TIMESTAMP)
        buffer_add_char(out, 'T');
    if (value->kind != VALUE_DATE)
        buffer_end_at(
            out, put_time(buffer_room(out, TIME_ROOM), micros + (micros < 0 ? MICROS_PER_DAY : 0)));
    buffer_add_text(out, "Z\"");
}

static bool add_nanos(Buffer *out, int64_t micros)
{
    int64_t nanos;

    if (__builtin_mul_overflow(micros, 1000, &nanos))
        return false;
    json_add_signed(out, nanos);
    return true;
}

static bool add_boolean(Buffer *out, const Value *value)
{
    json_add_boolean(out, value->kind == VALUE_BOOLEAN ? value->number != 0 : is_text(value, "1"));
    return true;
}

/* The value must be of the type's kind. */
static bool add_shaped(Buffer *out, const DebeziumType *type, const Value *value)
{
    switch (type->shape) {
    case SHAPE_STRING:
        return json_add_string(out, value->bytes);
    case SHAPE_BOOLEAN:
        return add_boolean(out, value);
    case SHAPE_INTEGER:
    case SHAPE_DATE:
    case SHAPE_MICROS:
        json_add_signed(out, value->number);
        return true;
    case SHAPE_MILLIS:
        json_add_signed(out, value->number / 1000);
        return value->number % 1000 == 0;
    case SHAPE_CUT_TO_MILLIS:
        json_add_signed(out, value->number / 1000 - (value->number % 1000 < 0));
        return true;
    case SHAPE_NANOS:
        return add_nanos(out, value->number);
    case SHAPE_ISO_TEXT:
        add_iso_text(out, value);
        return true;
    case SHAPE_DECIMAL_AS_DOUBLE:
        return add_decimal_as_double(out, value->bytes);
    case SHAPE_DECIMAL_AS_TEXT:
        return add_decimal_as_text(out, value->bytes, type->scale);
    case SHAPE_FLOAT:
        debezium_add_float(out, value->kind == VALUE_FLOAT4 ? value->float4 : value->float8,
                           value->kind == VALUE_FLOAT4);
        return true;
    case SHAPE_DECIMAL:
        return debezium_add_decimal(out, value->bytes, type->scale);
    case SHAPE_VARIABLE_DECIMAL:
        return debezium_add_variable_decimal(out, value->bytes);
    case SHAPE_BYTES:
        debezium_add_bytes(out, value->bytes);
        return true;
    case SHAPE_BITS:
        return debezium_add_bits(out, value->bytes);
    case SHAPE_UUID:
        return json_add_value(out, value);
    case SHAPE_HSTORE:
        return debezium_add_hstore(out, value->bytes);
    case SHAPE_POINT:
        return debezium_add_point(out, value->bytes);
    case SHAPE_ZONED_TIME:
        add_zoned_time(out, value->timetz);
        return true;
    case SHAPE_ZONED_TIMESTAMP:
        add_zoned_timestamp(out, value->number, type->precision);
        return true;
    case SHAPE_DURATION:
        break; /* A duration may be altered, so the caller writes it. */
    }
    return false;
}

/* A value of an unknown type, or of a domain that has been dropped, is written as its JSON view. */
static bool add_as_string(Buffer *out, const Value *value)
{
    Buffer view = {0};
    bool ok = json_add_value(&view, value);

    if (ok && view.data[0] == '"')
        buffer_add(out, view.data, view.size);
    else if (ok)
        ok = json_add_string(out, buffer_bytes(&view));
    buffer_free(&view);
    return ok;
}

static Fit add_scalar(Buffer *out, const DebeziumType *type, const Value *value)
{
    size_t start = out->size;

    if (value->kind == VALUE_RAW_TEXT && type->shape == SHAPE_STRING) {
        json_add_name(out, value->bytes);
        return FIT_ALTERED;
    }
    if (value->kind == VALUE_INTERVAL && type->shape == SHAPE_DURATION)
        return add_duration(out, value->interval);
    /* Java's times end before 24:00, so that one becomes the day's beginning. */
    if (value->kind == VALUE_TIME && type->shape == SHAPE_ISO_TEXT &&
        value->number == MICROS_PER_DAY) {
        add_iso_text(out, value);
        return FIT_ALTERED;
    }
    if (value->kind == type->kind ? add_shaped(out, type, value)
        : type->shape == SHAPE_STRING
            ? add_as_string(out, value)
            : add_infinity(out, type, value) || add_late(out, type, value))
        return FIT_EXACT;
    out->size = start;
    return FIT_NONE;
}

/* Debezium's schema has one dimension and no bounds, so any other array is reported as altered. */
static Fit add_array(Buffer *out, const DebeziumType *type, Bytes encoded)
{
    size_t start = out->size;
    Array array;
    bool exact;

    if (!array_open(encoded, &array))
        return FIT_NONE;
    exact = array.dimensions == 0 || (array.dimensions == 1 && array.lower_bounds[0] == 1);
    buffer_add_char(out, '[');
    for (size_t i = 0; i < array.count; i++) {
        Value element;
        Fit fit;

        if (!array_next(&array, &element)) {
            out->size = start;
            return FIT_NONE;
        }
        if (i > 0)
            buffer_add_char(out, ',');
        fit = element.kind == VALUE_NULL ? FIT_NONE : add_scalar(out, type, &element);
        if (fit == FIT_NONE)
            buffer_add_text(out, "null");
        exact &= fit == FIT_EXACT || element.kind == VALUE_NULL;
    }
    buffer_add_char(out, ']');
    return exact ? FIT_EXACT : FIT_ALTERED;
}

Fit debezium_add_value(Buffer *out, const DebeziumType *type, const Value *value)
{
    if (!type->is_array)
        return add_scalar(out, type, value);
    return value->kind == VALUE_ARRAY ? add_array(out, type, value->bytes) : FIT_NONE;
}

static bool add_scalar_placeholder(Buffer *out, const DebeziumType *type)
{
    if (type->shape == SHAPE_STRING) {
        buffer_add_text(out, "\"" UNAVAILABLE "\"");
    } else if (type->shape == SHAPE_BYTES) {
        debezium_add_bytes(out, bytes_of(UNAVAILABLE));
    } else if (type->shape == SHAPE_HSTORE) {
        buffer_add_text(out, "\"{\\\"" UNAVAILABLE "\\\":\\\"" UNAVAILABLE "\\\"}\"");
    } else if (type->shape == SHAPE_UUID) {
        buffer_add_text(out, "\"" UNAVAILABLE_UUID "\"");
    } else if (type->shape == SHAPE_INTEGER && type->is_array) {
        for (const char *c = UNAVAILABLE; *c != '\0'; c++)
            buffer_printf(out, "%d%s", *c, c[1] != '\0' ? "," : "");
    } else {
        return false;
    }
    return true;
}

bool debezium_add_placeholder(Buffer *out, const DebeziumType *type)
{
    size_t start = out->size;

    if (type->is_array)
        buffer_add_char(out, '[');
    if (!add_scalar_placeholder(out, type)) {
        out->size = start;
        return false;
    }
    if (type->is_array)
        buffer_add_char(out, ']');
    return true;
}

void debezium_add_zero(Buffer *out, const DebeziumType *type)
{
    static const char *const zeroes[] = {
        [SHAPE_STRING] = "\"\"",
        [SHAPE_BOOLEAN] = "false",
        [SHAPE_INTEGER] = "0",
        [SHAPE_FLOAT] = "0.0",
        [SHAPE_DECIMAL] = "\"AA==\"",
        [SHAPE_VARIABLE_DECIMAL] = "{\"scale\":0,\"value\":\"AA==\"}",
        [SHAPE_DECIMAL_AS_DOUBLE] = "0.0",
        [SHAPE_BYTES] = "\"\"",
        [SHAPE_BITS] = "\"\"",
        [SHAPE_UUID] = "\"\"",
        [SHAPE_HSTORE] = "\"{}\"",
        [SHAPE_POINT] =
            "{\"x\":0.0,\"y\":0.0,\"wkb\":\"AQEAAAAAAAAAAAAAAAAAAAAAAAAA\",\"srid\":null}",
        [SHAPE_DATE] = "0",
        [SHAPE_MILLIS] = "0",
        [SHAPE_CUT_TO_MILLIS] = "0",
        [SHAPE_MICROS] = "0",
        [SHAPE_NANOS] = "0",
        [SHAPE_ZONED_TIME] = "\"00:00:00Z\"",
        [SHAPE_ZONED_TIMESTAMP] = "\"1970-01-01T00:00:00Z\"",
        [SHAPE_DURATION] = "0"};

    if (type->shape == SHAPE_ISO_TEXT && !type->is_array)
        add_iso_text(out, &(Value){.kind = type->kind});
    else if (type->shape == SHAPE_DECIMAL_AS_TEXT && !type->is_array)
        (void)add_decimal_as_text(out, bytes_of("0"), type->scale);
    else
        buffer_add_text(out, type->is_array ? "[]" : zeroes[type->shape]);
}
