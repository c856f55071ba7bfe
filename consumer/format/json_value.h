/* A column's value in the JSON view. docs/types.md gives each form. */
#ifndef WALFERRY_FORMAT_JSON_VALUE_H
#define WALFERRY_FORMAT_JSON_VALUE_H

#include "event/value.h"

/* False, with a part written, if the value is malformed, or is marked unchanged or omitted. */
bool json_add_value(Buffer *out, const Value *value) MUST_CHECK;

#endif
