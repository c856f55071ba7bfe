/* One line for each message, on standard error. Any thread may log. */
#ifndef WALFERRY_OBSERVE_LOG_H
#define WALFERRY_OBSERVE_LOG_H

#include "base/buffer.h"

typedef enum LogLevel { LEVEL_ERROR, LEVEL_WARNING, LEVEL_INFO, LEVEL_DEBUG } LogLevel;

void log_set_level(LogLevel level);
bool log_shows(LogLevel level);

/* For a terminal: keeps one unfinished line below the messages. Empty text takes it away. */
void log_set_footer(const char *text);

/* Line breaks become spaces and other control characters are escaped: names stay text. */
void add_printable(Buffer *line, const char *message);

/* The message goes through add_printable(). */
void log_at(LogLevel level, const char *format, ...) PRINTF_LIKE(2, 3);

#define log_error(...) log_at(LEVEL_ERROR, __VA_ARGS__)
#define log_warning(...) log_at(LEVEL_WARNING, __VA_ARGS__)
#define log_info(...) log_at(LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_at(LEVEL_DEBUG, __VA_ARGS__)

#endif
