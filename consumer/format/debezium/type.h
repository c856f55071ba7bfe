/* What Debezium makes of a PostgreSQL type under these value modes, and the schema for that. */
#ifndef WALFERRY_FORMAT_DEBEZIUM_TYPE_H
#define WALFERRY_FORMAT_DEBEZIUM_TYPE_H

#include "config/config.h"
#include "event/table.h"
#include "event/value.h"

typedef enum Shape {
    SHAPE_STRING,
    SHAPE_BOOLEAN,
    SHAPE_INTEGER,
    SHAPE_FLOAT,
    SHAPE_DECIMAL,
    SHAPE_VARIABLE_DECIMAL,
    SHAPE_DECIMAL_AS_DOUBLE,
    SHAPE_DECIMAL_AS_TEXT,
    SHAPE_BYTES,
    SHAPE_BITS,
    SHAPE_UUID,
    SHAPE_HSTORE,
    SHAPE_POINT,
    SHAPE_DATE,
    SHAPE_MILLIS, /* a time or a timestamp, as are the next three */
    SHAPE_CUT_TO_MILLIS,
    SHAPE_MICROS,
    SHAPE_NANOS,
    SHAPE_ISO_TEXT, /* either of those, or a date */
    SHAPE_ZONED_TIME,
    SHAPE_ZONED_TIMESTAMP,
    SHAPE_DURATION
} Shape;

typedef struct DebeziumType {
    Shape shape; /* of the value, or of an array's elements; so are the rest */
    bool is_array;
    ValueKind kind;
    const char *connect_type;
    const char *logical_name; /* or NULL */
    const char *generated;    /* stands for a default that a function makes; NULL if none is told */
    int32_t precision;        /* or length; -1 if there is none */
    int32_t scale;
    bool can_mislead; /* See debezium_misleads(). */
} DebeziumType;

DebeziumType debezium_type_of(const ColumnDetails *details, const SinkConfig *config);

/* Leaves the schema's object open, for the default and the name of its field. */
void debezium_open_schema(Buffer *out, const DebeziumType *type, const ColumnDetails *details,
                          bool optional);

#endif
