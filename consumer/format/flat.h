/* What the flat rows of both JSON formats have beside their columns. */
#ifndef WALFERRY_FORMAT_FLAT_H
#define WALFERRY_FORMAT_FLAT_H

#include "config/shaping.h"
#include "format/format.h"

typedef struct FlatExtras {
    bool marks_deletes;
    FlatField fields[FLAT_FIELD_COUNT];
    size_t count;
} FlatExtras;

FlatExtras flat_extras_of(const SinkConfig *config);

/* Adds those members to the object that `out` ends with. `now` is in microseconds since 1970. */
void flat_add_extras(Buffer *out, const FlatExtras *extras, const Encoder *encoder,
                     const Event *event, int64_t now);

/* Adds their schemas for Kafka Connect to a list of fields. */
void flat_add_schemas(Buffer *fields, const FlatExtras *extras);

/* Returns the letter that Debezium has for an operation on a table. */
const char *operation_letter(Op op);

/* Makes Format.read_view's result of a flat row, which it takes. It is NULL for no object. */
struct json_t *flat_view(struct json_t *row, bool keyless);

#endif
