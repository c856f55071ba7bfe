/* A format turns an event into the bytes of a record. It keeps no state and does no I/O. */
#ifndef WALFERRY_FORMAT_FORMAT_H
#define WALFERRY_FORMAT_FORMAT_H

#include "config/config.h"
#include "event/event.h"

typedef enum KeyKind {
    KEY_OF_ROW,   /* the values of event->key, and the leaf if they need it */
    KEY_OF_TABLE, /* reserved: the operation and the table's names */
    KEY_OF_EVENT  /* reserved: those and the event's identity, so that compaction keeps it */
} KeyKind;

/* Where a convention has no room for a stub, this header of a shortened record holds it. */
#define STUB_HEADER "__walferry.large"

/* What a convention needs to know besides the event. */
typedef struct Surroundings {
    const SinkConfig *config;
    const char *database;
    const void *prepared; /* for the event's table, if it has one */
    int64_t now;          /* microseconds since 1970 */
    bool needs_key;       /* the topic refuses a record that has none */
    size_t value_limit;   /* longer values, a key's apart, are to be marked as omitted */
} Surroundings;

typedef struct Encoded {
    Buffer key; /* empty for none */
    Buffer value;
    Buffer headers;          /* names and values in turn, each ending in NUL */
    size_t key_headers_size; /* of the first headers, which a tombstone repeats */
} Encoded;

/*
 * The records and topics of another product. Its subscribers know no others, so an event that it
 * does not cover is kept off its topics, and takes the format's own encoding. A partition counts as
 * a table of its own, and a transaction is announced by an OP_COMMIT that counts no events.
 */
typedef struct Convention {
    const char *message_suffix; /* what follows the prefix in the names of these topics */
    const char *transaction_suffix;
    void (*add_topic_name)(Buffer *out, const char *prefix, const char *schema, const char *table);

    bool (*covers)(const Event *event);

    /* Does once what all of a table's records share. The result borrows nothing. */
    void *(*prepare)(const Surroundings *around, const Table *table, const ColumnDetail *details);
    void (*release)(void *prepared);

    /* Appends to `out`, and returns false only if a value in the event is malformed. */
    bool (*encode)(const Surroundings *around, const Event *event, Encoded *out);
} Convention;

/* Both functions append to `out`, and return false only if a value in the event is malformed. */
typedef struct Format {
    bool (*encode_key)(const Event *event, KeyKind kind, Buffer *out);
    bool (*encode_value)(const Event *event, Buffer *out);
    const Convention *convention; /* or NULL */
} Format;

extern const Format protobuf_format;
extern const Format json_format;     /* one object, with no line break in or after it */
extern const Format debezium_format; /* the same, and a convention */

const Format *format_in_use(const SinkConfig *config);

#endif
