#include "event/text_scan.h"

enum { MAX_YEAR = 5874897 };

static bool at_digit(const Scanner *scanner)
{
    return scanner->next != scanner->end && *scanner->next >= '0' && *scanner->next <= '9';
}

static bool at_end(const Scanner *scanner)
{
    return scanner->next == scanner->end;
}

bool scan_word(Scanner *scanner, const char *word)
{
    size_t length = strlen(word);

    if ((size_t)(scanner->end - scanner->next) < length || memcmp(scanner->next, word, length) != 0)
        return false;
    scanner->next += length;
    return true;
}

bool scan_quoted(Scanner *scanner, Buffer *content)
{
    if (!scan_char(scanner, '"'))
        return false;
    content->size = 0;
    while (!scan_char(scanner, '"')) {
        (void)scan_char(scanner, '\\');
        if (at_end(scanner))
            return false;
        buffer_add_char(content, (char)*scanner->next++);
    }
    return true;
}

static inline bool scan_digits(Scanner *scanner, uint64_t limit, uint64_t *number)
{
    /* Copies, which stay in registers. Nineteen digits cannot overflow. */
    Scanner rest = *scanner;
    uint64_t sum = 0;
    size_t count;

    for (; at_digit(&rest); rest.next++)
        sum = sum * 10 + (uint64_t)(*rest.next - '0');
    count = (size_t)(rest.next - scanner->next);
    *scanner = rest;
    *number = sum;
    return count > 0 && count <= 19 && sum <= limit;
}

/* Returns whether it is a minus. */
static bool scan_sign(Scanner *scanner)
{
    return !scan_char(scanner, '+') && scan_char(scanner, '-');
}

static bool apply_sign(bool negative, uint64_t size, int64_t *number)
{
    *number = (int64_t)(negative ? 0 - size : size);
    return size <= (uint64_t)INT64_MAX + negative;
}

bool scan_integer(Scanner *scanner, int64_t *number)
{
    bool negative = scan_sign(scanner);
    uint64_t size;

    return scan_digits(scanner, UINT64_MAX, &size) && apply_sign(negative, size, number);
}

typedef struct Date {
    uint64_t year;
    uint64_t month;
    uint64_t day;
} Date;

static bool scan_date(Scanner *scanner, Date *date)
{
    return scan_digits(scanner, MAX_YEAR, &date->year) && scan_char(scanner, '-') &&
           scan_digits(scanner, 12, &date->month) && scan_char(scanner, '-') &&
           scan_digits(scanner, 31, &date->day);
}

/* Counts in years that start in March, which puts the leap day last. */
static int64_t days_since_1970(Date date, bool before_christ)
{
    int64_t year = (before_christ ? 1 - (int64_t)date.year : (int64_t)date.year) - (date.month < 3);
    int64_t month = ((int64_t)date.month + 9) % 12;
    int64_t cycle = (year >= 0 ? year : year - 399) / 400;
    int64_t in_cycle = year - cycle * 400;

    return cycle * DAYS_PER_400_YEARS + in_cycle * 365 + in_cycle / 4 - in_cycle / 100 +
           (153 * month + 2) / 5 + (int64_t)date.day - 1 - MARCH_OF_YEAR_0_TO_1970;
}

/* H:MM:SS with up to six decimals. The hours of an interval can fill 63 bits of microseconds. */
static bool scan_clock(Scanner *scanner, uint64_t *micros)
{
    uint64_t hours;
    uint64_t minutes;
    uint64_t seconds;

    if (!scan_digits(scanner, UINT32_MAX, &hours) || !scan_char(scanner, ':') ||
        !scan_digits(scanner, 59, &minutes) || !scan_char(scanner, ':') ||
        !scan_digits(scanner, 59, &seconds))
        return false;
    *micros = (hours * 3600 + minutes * 60 + seconds) * MICROS_PER_SECOND;
    if (scan_char(scanner, '.')) {
        for (uint64_t unit = MICROS_PER_SECOND / 10; unit > 0 && at_digit(scanner); unit /= 10)
            *micros += unit * (uint64_t)(*scanner->next++ - '0');
    }
    return true;
}

static bool scan_time_of_day(Scanner *scanner, int64_t *micros)
{
    uint64_t clock;

    if (!scan_clock(scanner, &clock) || clock > MICROS_PER_DAY)
        return false;
    *micros = (int64_t)clock;
    return true;
}

bool parse_date(Bytes text, int64_t *days)
{
    Scanner scanner = scanner_of(text);
    Date date;

    if (!scan_date(&scanner, &date))
        return false;
    *days = days_since_1970(date, scan_word(&scanner, " BC"));
    return at_end(&scanner);
}

bool parse_time(Bytes text, int64_t *micros)
{
    Scanner scanner = scanner_of(text);

    return scan_time_of_day(&scanner, micros) && at_end(&scanner);
}

bool parse_timetz(Bytes text, TimeTz *timetz)
{
    Scanner scanner = scanner_of(text);
    uint64_t hours;
    uint64_t minutes = 0;
    uint64_t seconds = 0;
    bool west;

    if (!scan_time_of_day(&scanner, &timetz->micros))
        return false;
    west = scan_sign(&scanner);
    if (!scan_digits(&scanner, INT32_MAX, &hours) ||
        (scan_char(&scanner, ':') && !scan_digits(&scanner, 59, &minutes)) ||
        (scan_char(&scanner, ':') && !scan_digits(&scanner, 59, &seconds)))
        return false;
    seconds += hours * 3600 + minutes * 60;
    if (seconds > INT32_MAX)
        return false;
    timetz->utc_offset = west ? -(int32_t)seconds : (int32_t)seconds;
    return at_end(&scanner);
}

bool parse_timestamp(Bytes text, int64_t *micros)
{
    Scanner scanner = scanner_of(text);
    Date date;
    int64_t time;

    if (!scan_date(&scanner, &date) || !scan_char(&scanner, ' ') ||
        !scan_time_of_day(&scanner, &time))
        return false;
    (void)scan_word(&scanner, "+00");
    return !__builtin_mul_overflow(days_since_1970(date, scan_word(&scanner, " BC")),
                                   MICROS_PER_DAY, micros) &&
           !__builtin_add_overflow(*micros, time, micros) && at_end(&scanner);
}

/* "-3 days " and the like. If the text has no such part, the count is 0 and nothing is taken. */
static int64_t scan_unit(Scanner *scanner, const char *unit)
{
    Scanner trial = *scanner;
    int64_t count;

    if (!scan_integer(&trial, &count) || count < INT32_MIN || count > INT32_MAX ||
        !scan_word(&trial, unit))
        return 0;
    (void)scan_char(&trial, 's');
    (void)scan_char(&trial, ' ');
    *scanner = trial;
    return count;
}

bool parse_interval(Bytes text, Interval *interval)
{
    Scanner scanner = scanner_of(text);
    int64_t years = scan_unit(&scanner, " year");
    int64_t months = years * 12 + scan_unit(&scanner, " mon");

    *interval = (Interval){(int32_t)months, (int32_t)scan_unit(&scanner, " day"), 0};
    if (!at_end(&scanner)) {
        bool negative = scan_sign(&scanner);
        uint64_t clock;

        if (!scan_clock(&scanner, &clock) || !apply_sign(negative, clock, &interval->micros))
            return false;
    }
    return at_end(&scanner) && text.size > 0 && months == interval->months;
}
