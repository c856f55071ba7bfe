/* Reads numbers, strings, dates and times as PostgreSQL prints them under our fixed settings. */
#ifndef WALFERRY_EVENT_TEXT_SCAN_H
#define WALFERRY_EVENT_TEXT_SCAN_H

#include "event/value.h"

typedef struct Scanner {
    const uint8_t *next;
    const uint8_t *end;
} Scanner;

static inline Scanner scanner_of(Bytes text)
{
    return (Scanner){text.data, text.size > 0 ? text.data + text.size : text.data};
}

static inline bool scan_char(Scanner *scanner, char wanted)
{
    if (scanner->next == scanner->end || *scanner->next != (uint8_t)wanted)
        return false;
    scanner->next++;
    return true;
}

bool scan_word(Scanner *scanner, const char *word);
bool scan_integer(Scanner *scanner, int64_t *number) MUST_CHECK;

/* Reads a string in double quotes, as an array or an hstore has it, and replaces `content`. */
bool scan_quoted(Scanner *scanner, Buffer *content) MUST_CHECK;

/* Each takes the whole text. False also for what the typed form cannot hold, such as infinity. */
bool parse_date(Bytes text, int64_t *days) MUST_CHECK;
bool parse_time(Bytes text, int64_t *micros) MUST_CHECK;
bool parse_timetz(Bytes text, TimeTz *timetz) MUST_CHECK;
bool parse_timestamp(Bytes text, int64_t *micros) MUST_CHECK; /* with or without "+00" */
bool parse_interval(Bytes text, Interval *interval) MUST_CHECK;

#endif
