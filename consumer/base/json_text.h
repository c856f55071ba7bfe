/* JSON's strings and integers. Control characters are escaped, DEL and C1 too, for terminals. */
#ifndef WALFERRY_BASE_JSON_TEXT_H
#define WALFERRY_BASE_JSON_TEXT_H

#include "base/buffer.h"

/* The inside of a string. False, with a part written, if the text is not UTF-8. */
bool json_add_escaped(Buffer *out, Bytes text) MUST_CHECK;

/* The same in quotes. */
bool json_add_string(Buffer *out, Bytes text) MUST_CHECK;

/* A string that cannot fail: bytes that are not UTF-8 are spelled \xNN, as event.proto says. */
void json_add_name(Buffer *out, Bytes name);

/* Lower-case hex digits, with no quotes. */
void json_add_hex(Buffer *out, Bytes bytes);

/* {"bytes":"\\x..."}, for bytes in a place where a string would be taken as text. */
void json_add_bytes_object(Buffer *out, Bytes bytes);

void json_add_unsigned(Buffer *out, uint64_t number);
void json_add_signed(Buffer *out, int64_t number);

static inline void json_add_boolean(Buffer *out, bool value)
{
    buffer_add_text(out, value ? "true" : "false");
}

#endif
