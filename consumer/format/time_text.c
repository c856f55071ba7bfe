#include "format/time_text.h"

#include "base/number_text.h"

#define MICROS_PER_MINUTE (60 * MICROS_PER_SECOND)
#define MICROS_PER_HOUR (60 * MICROS_PER_MINUTE)

enum { DAYS_PER_100_YEARS = 36524, DAYS_PER_4_YEARS = 1461, DAYS_PER_YEAR = 365 };

typedef enum Decimals { DECIMALS_NEEDED, DECIMALS_ALL } Decimals;

typedef struct Date {
    int64_t year; /* 0 is 1 BC */
    int month;
    int day;
} Date;

/* Divides rounding down, and leaves the remainder, which is never negative, in `number`. */
static int64_t take_units(int64_t *number, int64_t unit)
{
    int64_t units = *number / unit;

    *number %= unit;
    if (*number >= 0)
        return units;
    *number += unit;
    return units - 1;
}

/* For a cycle of four units, the last of which is a day longer. */
static int64_t take_up_to_three(int64_t *days, int64_t unit)
{
    int64_t units = *days / unit < 3 ? *days / unit : 3;

    *days -= units * unit;
    return units;
}

/* Counts in years that start in March, which puts a leap day at the end of every cycle. */
static Date date_of(int64_t days_since_1970)
{
    int64_t days = days_since_1970 + MARCH_OF_YEAR_0_TO_1970;
    int64_t year = 400 * take_units(&days, DAYS_PER_400_YEARS);
    int month;
    int day;

    year += 100 * take_up_to_three(&days, DAYS_PER_100_YEARS);
    year += 4 * take_units(&days, DAYS_PER_4_YEARS);
    year += take_up_to_three(&days, DAYS_PER_YEAR);
    /* From March on, every five months have 153 days. */
    month = (int)(5 * days + 2) / 153;
    day = (int)days - (153 * month + 2) / 5 + 1;
    return month < 10 ? (Date){year, month + 3, day} : (Date){year + 1, month - 9, day};
}

static uint8_t *put_part(uint8_t *at, char separator, int64_t below_100)
{
    at[0] = (uint8_t)separator;
    at[1] = (uint8_t)('0' + below_100 / 10);
    at[2] = (uint8_t)('0' + below_100 % 10);
    return at + 3;
}

static uint8_t *put_day(uint8_t *at, Date date)
{
    at = put_padded(at, (uint64_t)(date.year > 0 ? date.year : 1 - date.year), 4);
    return put_part(put_part(at, '-', date.month), '-', date.day);
}

static uint8_t *put_era(uint8_t *at, Date date)
{
    return date.year > 0 ? at : mempcpy(at, " BC", 3);
}

static uint8_t *put_fraction(uint8_t *at, uint64_t micros, Decimals decimals)
{
    if (micros == 0 && decimals == DECIMALS_NEEDED)
        return at;
    *at++ = '.';
    at = put_padded(at, micros, 6);
    while (decimals == DECIMALS_NEEDED && at[-1] == '0')
        at--;
    return at;
}

static uint8_t *put_clock(uint8_t *at, int64_t micros, Decimals decimals)
{
    at = put_padded(at, (uint64_t)take_units(&micros, MICROS_PER_HOUR), 2);
    at = put_part(at, ':', take_units(&micros, MICROS_PER_MINUTE));
    at = put_part(at, ':', take_units(&micros, MICROS_PER_SECOND));
    return put_fraction(at, (uint64_t)micros, decimals);
}

static uint8_t *put_moment(uint8_t *at, int64_t micros, Decimals decimals, bool utc)
{
    Date date = date_of(take_units(&micros, MICROS_PER_DAY));

    at = put_day(at, date);
    *at++ = 'T';
    at = put_clock(at, micros, decimals);
    if (utc)
        *at++ = 'Z';
    return put_era(at, date);
}

uint8_t *put_date(uint8_t *at, int64_t days)
{
    Date date = date_of(days);

    return put_era(put_day(at, date), date);
}

uint8_t *put_time(uint8_t *at, int64_t micros)
{
    return put_clock(at, micros, DECIMALS_NEEDED);
}

uint8_t *put_timetz(uint8_t *at, TimeTz timetz)
{
    int64_t seconds = (int64_t)magnitude_of(timetz.utc_offset);

    at = put_time(at, timetz.micros);
    *at++ = timetz.utc_offset < 0 ? '-' : '+';
    at = put_padded(at, (uint64_t)take_units(&seconds, 3600), 2);
    if (seconds != 0)
        at = put_part(at, ':', take_units(&seconds, 60));
    return seconds != 0 ? put_part(at, ':', seconds) : at;
}

uint8_t *put_timestamp(uint8_t *at, int64_t micros)
{
    return put_moment(at, micros, DECIMALS_NEEDED, false);
}

uint8_t *put_timestamptz(uint8_t *at, int64_t micros)
{
    return put_moment(at, micros, DECIMALS_NEEDED, true);
}

uint8_t *put_sortable_timestamptz(uint8_t *at, int64_t micros)
{
    return put_moment(at, micros, DECIMALS_ALL, true);
}

uint8_t *put_iso_date(uint8_t *at, int64_t days)
{
    Date date = date_of(days);

    if (date.year < 0 || date.year > 9999)
        *at++ = date.year < 0 ? '-' : '+';
    at = put_padded(at, magnitude_of(date.year), 4);
    return put_part(put_part(at, '-', date.month), '-', date.day);
}

uint8_t *put_iso_timestamptz(uint8_t *at, int64_t micros, int decimals)
{
    at = put_iso_date(at, take_units(&micros, MICROS_PER_DAY));
    *at++ = 'T';
    at = put_clock(at, micros, DECIMALS_ALL);
    for (int kept = 6; kept > decimals && at[-1] == '0'; kept--)
        at--;
    if (at[-1] == '.')
        at--;
    *at++ = 'Z';
    return at;
}

static uint8_t *put_amount(uint8_t *at, int64_t amount, char unit)
{
    if (amount == 0)
        return at;
    at = put_signed(at, amount);
    *at++ = (uint8_t)unit;
    return at;
}

/* Each part has its own sign. PostgreSQL cannot read its default style's most negative time. */
uint8_t *put_interval(uint8_t *at, Interval interval)
{
    int64_t within_minute = interval.micros % MICROS_PER_MINUTE;
    bool has_date = interval.months != 0 || interval.days != 0;

    *at++ = 'P';
    at = put_amount(at, interval.months / 12, 'Y');
    at = put_amount(at, interval.months % 12, 'M');
    at = put_amount(at, interval.days, 'D');
    if (interval.micros == 0 && has_date)
        return at;
    *at++ = 'T';
    at = put_amount(at, interval.micros / MICROS_PER_HOUR, 'H');
    at = put_amount(at, interval.micros % MICROS_PER_HOUR / MICROS_PER_MINUTE, 'M');
    if (within_minute == 0 && interval.micros != 0)
        return at;
    if (within_minute < 0)
        *at++ = '-';
    at = put_unsigned(at, magnitude_of(within_minute) / MICROS_PER_SECOND);
    at = put_fraction(at, magnitude_of(within_minute) % MICROS_PER_SECOND, DECIMALS_NEEDED);
    *at++ = 'S';
    return at;
}
