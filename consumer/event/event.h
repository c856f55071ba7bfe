/*
 * What sources yield and formats encode: walferry.v1.Event, without copies.
 *
 * An event borrows everything that it points to, and is valid only during the call that passes it.
 * event.proto says what the members mean.
 */
#ifndef WALFERRY_EVENT_EVENT_H
#define WALFERRY_EVENT_EVENT_H

#include "base/buffer.h"
#include "base/lsn.h"
#include "event/table.h"

/* The numbers are those of walferry.v1.Op. */
typedef enum Op {
    OP_INSERT = 1,
    OP_UPDATE,
    OP_DELETE,
    OP_TRUNCATE,
    OP_TRUNCATE_PARTITION,
    OP_READ,
    OP_SNAPSHOT_START,
    OP_SNAPSHOT_END,
    OP_NOTIFY,
    OP_MESSAGE,
    OP_SCHEMA,
    OP_REWRITE,
    OP_COMMIT,
    OP_LARGE,
    OP_PIECE
} Op;

typedef struct EventId {
    uint32_t epoch;
    Lsn commit_lsn;
    uint64_t ordinal;
    uint32_t part;
} EventId;

/* Values stay as the plugin encoded them, so the protobuf format only has to copy them. */
typedef struct Field {
    const Column *column;
    Bytes value; /* an encoded walferry.v1.Value; never empty */
} Field;

/* A column that was not logged has no field. */
typedef struct Row {
    const Field *fields;
    size_t count;
} Row;

typedef struct Notification {
    Bytes channel;
    Bytes payload; /* an encoded walferry.v1.Value */
    uint32_t pid;
} Notification;

typedef struct Message {
    Bytes prefix;
    Bytes content;
    bool transactional;
} Message;

typedef struct TableCount {
    const char *schema;
    const char *table;
    uint64_t events;
} TableCount;

typedef struct Summary {
    uint64_t events;
    const TableCount *tables;
    size_t table_count;
} Summary;

typedef struct LargeRecord {
    const char *topic;
    int64_t offset;
    uint32_t pieces;
    uint64_t size;
    uint32_t crc32;
} LargeRecord;

typedef struct Piece {
    uint32_t index;
    Bytes data;
} Piece;

/* An event's place among those that its transaction's summary counts, from 1. */
typedef struct Rank {
    uint64_t in_transaction;
    uint64_t in_table;
} Rank;

typedef struct Event {
    Op op;
    const Table *table; /* NULL if the event is not about a table; OP_SCHEMA publishes it */
    EventId id;
    uint64_t xid;
    int64_t commit_time;
    Bytes origin;
    Rank rank; /* zero unless the format publishes it */

    Row key;
    Row before;
    Row after;
    Row old_key;
    Row new_key;
    bool keyless;
    bool oversize; /* some values are marked as omitted; for the pipeline, and not published */

    union {
        Notification notification; /* OP_NOTIFY */
        Message message;           /* OP_MESSAGE */
        Summary summary;           /* OP_COMMIT */
        LargeRecord large;         /* OP_LARGE */
        Piece piece;               /* OP_PIECE */
    };
} Event;

static inline bool op_is_row(Op op)
{
    return op == OP_INSERT || op == OP_UPDATE || op == OP_DELETE || op == OP_READ;
}

static inline bool op_goes_to_every_partition(Op op)
{
    return op == OP_TRUNCATE || op == OP_TRUNCATE_PARTITION || op == OP_SNAPSHOT_START ||
           op == OP_SNAPSHOT_END;
}

#endif
