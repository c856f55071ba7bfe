/* A column's value as Debezium writes it. docs/reference/debezium-format.md gives each form. */
#ifndef WALFERRY_FORMAT_DEBEZIUM_VALUE_H
#define WALFERRY_FORMAT_DEBEZIUM_VALUE_H

#include "format/debezium/emit.h"
#include "format/debezium/type.h"

#define UNAVAILABLE "__debezium_unavailable_value"

typedef enum Fit {
    FIT_EXACT,
    FIT_ALTERED, /* what was written lacks something, such as an array's dimensions */
    FIT_NONE     /* nothing was written: the type has no form for the value, or it is malformed */
} Fit;

/* Not for NULL or the other marks. */
Fit debezium_add_value(Emitter to, const DebeziumType *type, const Value *value) MUST_CHECK;

/* For a value that is not known. False, with nothing written, if the type has no placeholder. */
bool debezium_add_placeholder(Emitter to, const DebeziumType *type) MUST_CHECK;

/* What a NOT NULL column shows when there is no value for it. */
void debezium_add_zero(Emitter to, const DebeziumType *type);

#endif
