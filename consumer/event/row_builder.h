/* Gives positional values their columns and finds their keys, without allocating for each row. */
#ifndef WALFERRY_EVENT_ROW_BUILDER_H
#define WALFERRY_EVENT_ROW_BUILDER_H

#include "event/event.h"
#include "event/value.h"

/* All zeroes is ready for row_builder_start(). */
typedef struct RowBuilder {
    /* One encoded Value for each column; an empty one was not logged. The caller fills these. */
    Bytes *before;
    Bytes *after;

    const Table *table;
    Field *fields;
    size_t capacity; /* in columns */
} RowBuilder;

void row_builder_start(RowBuilder *builder, const Table *table);

/*
 * As our plugin does it: marks values as omitted, the largest first and a key's never, until the
 * rows take at most `limit` bytes. Returns whether it marked any.
 */
bool row_builder_limit(RowBuilder *builder, bool has_before, bool has_after, size_t limit);

/*
 * Sets the event's table, rows and keys, which stay valid until the next start. A change whose key
 * cannot be told is marked keyless. An update whose key differs from the old row's gets `old_key`.
 */
void row_builder_finish(RowBuilder *builder, bool has_before, bool has_after, Event *event);

void row_builder_free(RowBuilder *builder);

/* Whether any value of the row is of this kind. */
bool row_has_mark(Row row, ValueKind mark);

#endif
