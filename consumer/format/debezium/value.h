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

/* The same for a JSON column, as a string that is valid JSON. */
void debezium_add_quoted_placeholder(Emitter to, const DebeziumType *type);

/*
 * For a type with `can_mislead`: whether Debezium's own form of the value is one that a sink takes
 * for another value, or refuses. Those are the infinities, the time 24:00, and months.
 */
bool debezium_misleads(const Value *value);

/* What a NOT NULL column shows when there is no value for it. */
void debezium_add_zero(Emitter to, const DebeziumType *type);

#endif
