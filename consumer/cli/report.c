#include "cli/report.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/json_text.h"
#include "base/text.h"
#include "cli/usage.h"

enum { NAME_WIDTH = 20 };

static void add_name(Report *report, const char *name)
{
    if (report->json)
        buffer_printf(&report->text, "%c\"%s\":", report->text.size == 0 ? '{' : ',', name);
    else
        buffer_printf(&report->text, "%s%-*s ", report->text.size == 0 ? "" : "\n", NAME_WIDTH,
                      name);
}

void report_text(Report *report, const char *name, const char *format, ...)
{
    char value[4096] = "";
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(value, sizeof(value), format, arguments);
    va_end(arguments);
    add_name(report, name);
    if (report->json)
        json_add_name(&report->text, bytes_of(value));
    else
        add_printable(&report->text, value);
}

void report_number(Report *report, const char *name, int64_t number)
{
    add_name(report, name);
    json_add_signed(&report->text, number);
}

void report_lsn(Report *report, const char *name, Lsn lsn)
{
    report_text(report, name, LSN_FORMAT, LSN_PARTS(lsn));
}

bool report_show(Report *report, Error *error)
{
    buffer_add_text(&report->text, report->json ? "}\n" : "\n");
    return usage_show(&report->text, error);
}
