/* Small helpers for strings, and for showing people text that is not ours. */
#ifndef WALFERRY_BASE_TEXT_H
#define WALFERRY_BASE_TEXT_H

#include "base/buffer.h"

static inline bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Escapes bytes that are not UTF-8, and control characters but those `kept`: names stay text. */
void add_spelled(Buffer *out, Bytes text, const char *kept);

/* The same for one line: line breaks and tabs become spaces. */
void add_printable(Buffer *line, const char *message);

#endif
