#include "config/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <strings.h>

#include "base/clock.h"

typedef struct Unit {
    Measure measure;
    int64_t factor;
    const char *names[6]; /* the first is printed */
} Unit;

/* Each measure has its largest unit first. A kilobyte is 1024 bytes, as in postgresql.conf. */
static const Unit units[] = {
    {MEASURE_COUNT, 1, {""}},
    {MEASURE_SIZE, MEGABYTES(1024) * 1024, {"TB", "TiB", "T"}},
    {MEASURE_SIZE, MEGABYTES(1024), {"GB", "GiB", "G"}},
    {MEASURE_SIZE, MEGABYTES(1), {"MB", "MiB", "M"}},
    {MEASURE_SIZE, KILOBYTES(1), {"kB", "KiB", "k"}},
    {MEASURE_SIZE, 1, {"B", "bytes", ""}},
    {MEASURE_DURATION, SECONDS(86400), {"d", "day", "days"}},
    {MEASURE_DURATION, SECONDS(3600), {"h", "hour", "hours"}},
    {MEASURE_DURATION, SECONDS(60), {"min", "m", "minute", "minutes"}},
    {MEASURE_DURATION, SECONDS(1), {"s", "sec", "second", "seconds", ""}},
    {MEASURE_DURATION, 1, {"ms"}},
};

static const char *const expectations[] = {
    [MEASURE_COUNT] = "a whole number; write digits only",
    [MEASURE_SIZE] = "a size; write a number and B, kB, MB, GB or TB, such as 8MB",
    [MEASURE_DURATION] = "a duration; write a number and ms, s, min, h or d, such as 30s",
};

/* Returns 0 for an unknown unit. */
static int64_t unit_factor(Measure measure, const char *name)
{
    for (const Unit *unit = units; unit < units + LENGTH_OF(units); unit++) {
        for (size_t i = 0; unit->measure == measure && unit->names[i] != NULL; i++) {
            if (strcasecmp(unit->names[i], name) == 0)
                return unit->factor;
        }
    }
    return 0;
}

/* A number too large to hold comes out as INT64_MAX, which is past every limit. */
static bool read_quantity(Measure measure, const char *text, int64_t *value)
{
    int64_t digits = 0;
    int64_t scale = 1;
    int64_t factor;
    bool fraction = false;
    bool overflow = false;

    if (!isdigit((unsigned char)*text))
        return false;
    for (;; text++) {
        if (*text == '.' && measure != MEASURE_COUNT && !fraction) {
            fraction = true;
        } else if (isdigit((unsigned char)*text)) {
            overflow |= __builtin_mul_overflow(digits, 10, &digits);
            overflow |= __builtin_add_overflow(digits, *text - '0', &digits);
            if (fraction && __builtin_mul_overflow(scale, 10, &scale))
                return false;
        } else {
            break;
        }
    }
    factor = unit_factor(measure, text + strspn(text, " \t"));
    overflow |= __builtin_mul_overflow(digits, factor, &digits);
    *value = overflow ? INT64_MAX : digits / scale;
    /* Zero can mean "no limit", so nothing else may round to it. */
    return factor != 0 && (*value != 0 || digits == 0);
}

bool quantity_parse(Measure measure, const char *text, int64_t min, int64_t max, int64_t *value,
                    Error *error)
{
    Buffer range = {0};
    int64_t parsed;

    if (!read_quantity(measure, text, &parsed))
        return fail(error, ERROR_USAGE, "\"%.80s\" is not %s", text, expectations[measure]);
    if (parsed >= min && parsed <= max) {
        *value = parsed;
        return true;
    }
    quantity_print_range(measure, min, max, &range);
    error_set(error, ERROR_USAGE, "%.80s is out of range; give %s", text, buffer_text(&range));
    buffer_free(&range);
    return false;
}

void quantity_print(Measure measure, int64_t value, Buffer *out)
{
    for (const Unit *unit = units; value != 0 && unit < units + LENGTH_OF(units); unit++) {
        if (unit->measure == measure && value % unit->factor == 0) {
            buffer_printf(out, "%" PRId64 "%s", value / unit->factor, unit->names[0]);
            return;
        }
    }
    buffer_add_char(out, '0');
}

void quantity_print_range(Measure measure, int64_t min, int64_t max, Buffer *out)
{
    quantity_print(measure, min, out);
    buffer_add_text(out, " to ");
    quantity_print(measure, max, out);
}
