/*
 * Writes JSON's strings and integers. All control characters are escaped, including DEL and C1,
 * which JSON allows but terminals obey.
 */
#ifndef WALFERRY_BASE_JSON_TEXT_H
#define WALFERRY_BASE_JSON_TEXT_H

#include "base/buffer.h"

/* Adds a string in quotes. If the text is not UTF-8, it adds a part and returns false. */
bool json_add_string(Buffer *out, Bytes text) MUST_CHECK;

/* Adds any bytes as a string. Those that are not UTF-8 are spelled \xNN, as event.proto says. */
void json_add_name(Buffer *out, Bytes name);

/* Adds lower-case hex digits, with no quotes. */
void json_add_hex(Buffer *out, Bytes bytes);

/* Adds {"bytes":"\\x..."}, for bytes in a place where a string would be taken as text. */
void json_add_bytes_object(Buffer *out, Bytes bytes);

void json_add_unsigned(Buffer *out, uint64_t number);
void json_add_signed(Buffer *out, int64_t number);

static inline void json_add_boolean(Buffer *out, bool value)
{
    buffer_add_text(out, value ? "true" : "false");
}

#endif
