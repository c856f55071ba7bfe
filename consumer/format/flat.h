/* What flat rows have beside their columns. */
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

/* Returns the name of the extra member at this index, in the order that a row has them. */
const char *flat_extra_name(const FlatExtras *extras, size_t index);

/* An extra member of one row. It is a number unless it has text or is null. */
typedef struct FlatValue {
    const char *name;
    const char *text;
    int64_t number;
    bool is_null;
} FlatValue;

enum { MAX_FLAT_VALUES = FLAT_FIELD_COUNT + 1 };

/* Fills in an event's extras, and returns their count. `now` is in microseconds since 1970. */
size_t flat_read_extras(const FlatExtras *extras, const Encoder *encoder, const Event *event,
                        int64_t now, FlatValue values[MAX_FLAT_VALUES]);

/* Adds an event's extras to the JSON object that `out` ends with. */
void flat_add_extras(Buffer *out, const FlatExtras *extras, const Encoder *encoder,
                     const Event *event, int64_t now);

/* Adds the extras' schemas for Kafka Connect to a list of fields. */
void flat_add_schemas(Buffer *fields, const FlatExtras *extras);

/* Returns the letter that Debezium has for a change to a table, or NULL for any other event. */
const char *operation_letter(Op op);

/* Makes Format.read_view's result of a flat row, which it takes. It is NULL for no object. */
struct json_t *flat_view(struct json_t *row, bool keyless);

#endif
