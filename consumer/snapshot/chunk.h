/* Rows of one table that were read under one view, encoded and waiting for their place. */
#ifndef WALFERRY_SNAPSHOT_CHUNK_H
#define WALFERRY_SNAPSHOT_CHUNK_H

#include "event/row_builder.h"
#include "snapshot/view.h"
#include "source/relation.h"

typedef struct Chunk {
    struct Chunk *next;
    Relation *relation;
    char *name; /* the table's, as SQL */
    View view;
    int64_t read_at; /* microseconds since 1970 */

    Buffer values; /* for each row and column, a uint32_t size and an encoded Value */
    size_t rows;
    Buffer cursor; /* the last row's key: PostgreSQL's text of each column, and a NUL */

    bool starts_copy;
    bool ends_copy;
    size_t reread_bytes; /* not 0 if this answers the start of the table's list of rereads */
} Chunk;

void chunk_free(Chunk *chunk);

/* Takes one line of COPY's text format, and unescapes it in place. */
bool chunk_add_row(Chunk *chunk, char *line, size_t length, Error *error) MUST_CHECK;

typedef bool (*EventReceiver)(void *context, Event *event, Error *error);

/* Passes each row as an OP_READ event made from `model`, and then holds none. */
bool chunk_emit_rows(Chunk *chunk, const Event *model, size_t max_row_size, EventReceiver receive,
                     void *context, Error *error) MUST_CHECK;

#endif
