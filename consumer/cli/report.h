/* Named facts for standard output: aligned lines for people, or one JSON object for programs. */
#ifndef WALFERRY_CLI_REPORT_H
#define WALFERRY_CLI_REPORT_H

#include "base/buffer.h"
#include "base/error.h"
#include "base/lsn.h"

/* Start with zeroes and `json`. */
typedef struct Report {
    bool json;
    Buffer text;
} Report;

void report_text(Report *report, const char *name, const char *format, ...) PRINTF_LIKE(3, 4);
void report_number(Report *report, const char *name, int64_t number);
void report_lsn(Report *report, const char *name, Lsn lsn);

/* Writes the report, and empties it. */
bool report_show(Report *report, Error *error) MUST_CHECK;

#endif
