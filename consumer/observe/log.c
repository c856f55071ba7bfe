#include "observe/log.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <syslog.h>
#include <time.h>

#include "base/clock.h"
#include "base/journal.h"
#include "base/json_text.h"
#include "base/text.h"
#include "base/thread.h"

static const char *const level_names[] = {"error", "warning", "info", "debug"};
static const int level_priorities[] = {LOG_ERR, LOG_WARNING, LOG_INFO, LOG_DEBUG};
static _Atomic LogLevel threshold = LEVEL_INFO;
static _Atomic LogFormat line_format = LOG_AS_TEXT;

#define CLEAR_LINE "\r\033[K"

static pthread_mutex_t output_lock = PTHREAD_MUTEX_INITIALIZER;
static char footer[1024];

void log_set_level(LogLevel level)
{
    threshold = level;
}

bool log_shows(LogLevel level)
{
    return level <= threshold;
}

/*
 * Erases the footer, writes `lines`, which are whole or empty, and draws the footer below them.
 * `new_footer` replaces the footer unless it is NULL.
 */
static void write_out(Bytes lines, const char *new_footer)
{
    Buffer out = {0};

    must(pthread_mutex_lock(&output_lock));
    if (new_footer == NULL || strcmp(new_footer, footer) != 0) {
        if (footer[0] != '\0' || new_footer != NULL)
            buffer_add_text(&out, CLEAR_LINE);
        if (new_footer != NULL)
            print_to(footer, sizeof(footer), "%s", new_footer);
        buffer_add(&out, lines.data, lines.size);
        buffer_add_text(&out, footer);
        /* There is nowhere left to report that the log cannot be written. */
        (void)fwrite(out.data, 1, out.size, stderr);
    }
    must(pthread_mutex_unlock(&output_lock));
    buffer_free(&out);
}

void log_set_footer(const char *text)
{
    write_out((Bytes){0}, log_is_json() ? "" : text);
}

void log_set_format(LogFormat format)
{
    line_format = format;
    if (format == LOG_AS_JSON)
        log_set_footer("");
}

bool log_is_json(void)
{
    return line_format == LOG_AS_JSON;
}

static void add_time(Buffer *line)
{
    int64_t micros = clock_wall_micros();
    time_t seconds = (time_t)(micros / 1000000);
    struct tm utc;
    char text[32];

    if (gmtime_r(&seconds, &utc) != NULL && strftime(text, sizeof(text), "%FT%T", &utc) > 0)
        buffer_printf(line, "%s.%03dZ", text, (int)(micros / 1000 % 1000));
}

void log_at(LogLevel level, const char *format, ...)
{
    char message[4096] = "";
    Buffer line = {0};
    va_list arguments;

    if (!log_shows(level))
        return;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);

    buffer_add_text(&line, journal_prefix(level_priorities[level]));
    if (log_is_json()) {
        buffer_add_text(&line, "{\"time\":\"");
        add_time(&line);
        buffer_printf(&line, "\",\"level\":\"%s\",\"message\":", level_names[level]);
        json_add_name(&line, bytes_of(message));
        buffer_add_text(&line, "}\n");
    } else {
        add_time(&line);
        buffer_printf(&line, " %s: ", level_names[level]);
        add_printable(&line, message);
        buffer_add_char(&line, '\n');
    }
    write_out(buffer_bytes(&line), NULL);
    buffer_free(&line);
}
