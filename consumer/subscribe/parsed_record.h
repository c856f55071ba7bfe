/* Reads back the value of a Kafka record, in any format. It is safe on any input. */
#ifndef WALFERRY_SUBSCRIBE_PARSED_RECORD_H
#define WALFERRY_SUBSCRIBE_PARSED_RECORD_H

#include "event/event.h"

typedef enum RecordStatus {
    RECORD_READ,
    RECORD_UNKNOWN, /* an operation from a later release, which readers skip */
    RECORD_MALFORMED
} RecordStatus;

/* All zeroes is ready for use. Reuse one, and reading protobuf soon stops allocating. */
typedef struct ParsedRecord {
    /* Of a JSON record, only `op` and the details of a stub or a piece are filled. */
    Event event;
    Bytes json; /* the record itself if it is JSON, else empty */

    /* `event` points into the record's own bytes, and into the members below. */
    Table table;
    Buffer text;
    Buffer columns;
    Buffer fields;
    ProtobufCMessage *unpacked; /* the details of a protobuf record, or NULL */
    union {                     /* those of a JSON record */
        LargeRecord large;
        Piece piece;
    };
} ParsedRecord;

/* The result borrows `value`, and lasts until the next call. */
RecordStatus parsed_record_read(ParsedRecord *record, Bytes value) MUST_CHECK;

/* Appends the JSON view of a record that was read. Returns false if a value in it is malformed. */
bool parsed_record_add_json(const ParsedRecord *record, Buffer *out) MUST_CHECK;

/* Appends a key of any format as JSON: one that is not ours as its bytes, and none as null. */
void kafka_key_add_json(Bytes key, Buffer *out);

/* Appends a flat row as it is. Returns false if it is no JSON. */
bool flat_row_add_json(Bytes value, Buffer *out) MUST_CHECK;

/* Appends the JSON view of a record that is no event: a bare payload, or an outbox's message. */
void payload_add_json(const char *topic, Bytes key, Bytes value, Buffer *out);

/* Appends the JSON view of a tombstone. */
void tombstone_add_json(const char *topic, Bytes key, Buffer *out);

void parsed_record_free(ParsedRecord *record);

#endif
