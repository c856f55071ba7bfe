/* A column's value as text that PostgreSQL casts back to it, whatever its settings are. */
#ifndef WALFERRY_FORMAT_VALUE_TEXT_H
#define WALFERRY_FORMAT_VALUE_TEXT_H

#include <math.h>

#include "event/value.h"

/* Whether the value's bytes are its text, in UTF-8. */
static inline bool value_is_string(const Value *value)
{
    return value->kind == VALUE_TEXT || value->kind == VALUE_NUMERIC || value->kind == VALUE_JSON ||
           value->kind == VALUE_LITERAL;
}

/* Whether its text is also a number in JSON. */
static inline bool value_is_number(const Value *value)
{
    return value->kind == VALUE_INTEGER ||
           (value->kind == VALUE_FLOAT4 && isfinite(value->float4)) ||
           (value->kind == VALUE_FLOAT8 && isfinite(value->float8));
}

/*
 * Raw text is added as it is, in an array too. This returns false, with a part written, for NULL,
 * for the other marks and for a malformed array.
 */
bool value_add_text(Buffer *out, const Value *value) MUST_CHECK;

#endif
