/* Reads back the value of a Kafka record, in any format. Safe on any input. */
#ifndef WALFERRY_FORMAT_RECORD_H
#define WALFERRY_FORMAT_RECORD_H

#include "event/event.h"

typedef enum RecordStatus {
    RECORD_READ,
    RECORD_UNKNOWN, /* an operation from a later release, which readers skip */
    RECORD_MALFORMED
} RecordStatus;

/* All zeroes is ready for use. Reuse one, and reading protobuf soon stops allocating. */
typedef struct ParsedRecord {
    /* Of a JSON record, only `op`, `large` and `piece` are filled, and of Debezium's nothing. */
    Event event;
    Bytes json; /* the record itself if it is JSON, else empty */

    /* What `event` points to, besides the record's own bytes. */
    Table table;
    Buffer text;
    Buffer columns;
    Buffer items; /* the fields of rows, a schema's key or a summary's tables */
} ParsedRecord;

/* The result borrows `value`, and lasts until the next call. */
RecordStatus record_read(ParsedRecord *record, Bytes value) MUST_CHECK;

/* Appends the JSON view of a record that was read. False if a value in it is malformed. */
bool record_add_json(const ParsedRecord *record, Buffer *out) MUST_CHECK;

void record_free(ParsedRecord *record);

#endif
