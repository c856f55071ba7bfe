/* The kinds of event, and everything that the daemon does differently for each of them. */
#ifndef WALFERRY_EVENT_OPERATION_H
#define WALFERRY_EVENT_OPERATION_H

#include <protobuf-c/protobuf-c.h>

#include "base/buffer.h"

/* The numbers are those of walferry.v1.Op. Each has a row in operation.c. */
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
    OP_PIECE,
    OP_HEARTBEAT,
    OP_LIMIT /* one more than the last */
} Op;

/* What a topic is for. Each role but ROLE_TABLE has one topic, unless a route names another. */
typedef enum TopicRole {
    ROLE_NOTIFY,
    ROLE_MESSAGES,
    ROLE_SCHEMAS,
    ROLE_TRANSACTIONS,
    ROLE_LARGE,
    ROLE_REQUESTS,
    ROLE_HEARTBEAT,
    ROLE_TABLE
} TopicRole;

/*
 * What the Kafka key of a record stands for. KEY_OF_EVENT suits an event that no later one
 * replaces, and is written only to a compacted topic, which demands a key.
 */
typedef enum KeyKind {
    KEY_NONE,
    KEY_OF_ROW,        /* the values of Event.key, and the leaf if they need it */
    KEY_OF_TABLE,      /* the operation and the table's names, so compaction keeps the latest */
    KEY_OF_EVENT,      /* those and the event's identity, so compaction keeps each one */
    KEY_OF_NAME,       /* a notification's channel, or a message's prefix */
    KEY_OF_TRANSACTION /* only under a layout that brackets transactions */
} KeyKind;

typedef struct Operation {
    const char *name; /* as JSON and the metrics have it */
    TopicRole topic;
    KeyKind key;

    bool is_row;             /* The event has a key and rows, and needs its table's schema sent. */
    bool to_every_partition; /* It applies to all of a table's rows, in whichever partition. */
    bool is_counted;         /* It is among the events that its transaction's summary counts. */
    bool is_carrier;         /* It only carries another event, so the metrics leave it out. */

    /*
     * The name of the field of walferry.v1.Event that holds Event.details, or NULL. The formats and
     * `tail` follow that field's descriptor, so they need no code for it. In JSON the fields of
     * that message become members of the event itself, so none may be called "op", "table" or the
     * like.
     */
    const char *details;
} Operation;

/* This is indexed by Op. The row of 0 is all zeroes. */
extern const Operation operations[OP_LIMIT];

/* Returns NULL for a number that this release does not know. */
const char *op_name(uint64_t number);

bool op_from_name(Bytes name, Op *op) MUST_CHECK;

/* Returns the field that Operation.details names, or NULL if the operation has no details. */
const ProtobufCFieldDescriptor *op_details_field(Op op);

static inline bool op_is_row(Op op)
{
    return operations[op].is_row;
}

#endif
