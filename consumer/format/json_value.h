/* A column's value in the JSON view. docs/reference/types.md gives each form. */
#ifndef WALFERRY_FORMAT_JSON_VALUE_H
#define WALFERRY_FORMAT_JSON_VALUE_H

#include "base/json_text.h"
#include "event/value.h"

/* False, with a part written, if the value is malformed, or is marked unchanged or omitted. */
bool json_add_value(Buffer *out, const Value *value) MUST_CHECK;

/* Starts any member of an object but its first. */
#define MEMBER(name) ",\"" name "\":"

static inline void add_name(Buffer *out, const char *member, const char *name)
{
    buffer_add_text(out, member);
    json_add_name(out, bytes_of(name));
}

#endif
