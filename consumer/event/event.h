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
#include "event/operation.h"
#include "event/table.h"
#include "walferry/v1/event.pb-c.h"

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

/* A notification holds a value, so like a row it is not left to protobuf-c. */
typedef struct Notification {
    Bytes channel;
    Bytes payload; /* an encoded walferry.v1.Value */
    uint32_t pid;
} Notification;

/* These are the details of the rare events. */
typedef Walferry__V1__LogicalMessage Message;
typedef Walferry__V1__TransactionSummary Summary;
typedef Walferry__V1__TableCount TableCount;
typedef Walferry__V1__LargeRecord LargeRecord;
typedef Walferry__V1__Piece Piece;

/* An event's place among those that its transaction's summary counts, from 1. */
typedef struct Rank {
    uint64_t in_transaction;
    uint64_t in_table;
} Rank;

typedef struct Event {
    Op op;
    bool keyless;
    bool oversize;      /* Some values are marked as omitted. This flag is not published. */
    const Table *table; /* NULL if the event is not about a table */
    EventId id;
    uint64_t xid;
    int64_t commit_time;
    Bytes origin;
    Rank rank; /* zero unless the layout brackets transactions */

    Row key;
    Row before;
    Row after;
    Row old_key;
    Row new_key;

    Notification notification; /* only for OP_NOTIFY */

    /* This is the message that the operation's `details` names. It is NULL only if that is. */
    const ProtobufCMessage *details;
} Event;

static inline Bytes bytes_of_binary(ProtobufCBinaryData binary)
{
    return (Bytes){binary.data, binary.len};
}

/* protobuf-c has no const, but it changes nothing that it packs. */
static inline ProtobufCBinaryData binary_of_bytes(Bytes bytes)
{
    return (ProtobufCBinaryData){bytes.size, (uint8_t *)bytes.data};
}

/* Returns the channel of a notification, or the prefix of a message. */
static inline Bytes event_name(const Event *event)
{
    if (event->op == OP_NOTIFY)
        return event->notification.channel;
    return bytes_of(((const Message *)event->details)->prefix);
}

#endif
