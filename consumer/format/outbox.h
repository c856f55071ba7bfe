/*
 * The key, value and headers of an outbox's message, whatever sink.format is. They are those of
 * Debezium's event router, so the code is in format/debezium/.
 */
#ifndef WALFERRY_FORMAT_OUTBOX_H
#define WALFERRY_FORMAT_OUTBOX_H

#include "format/format.h"

#define NO_PARTITION INT64_MIN

/* All zeroes is ready for use, and for reuse. */
typedef struct OutboxMessage {
    Encoded encoded;
    bool has_key;
    bool has_value;
    Buffer route;
    int64_t partition; /* as the row gives it, or NO_PARTITION */
    bool has_time;
    int64_t time; /* in milliseconds since 1970 */
} OutboxMessage;

/* Does the work that is the same for all of a table's rows. */
void *outbox_prepare(const SinkConfig *config, const Table *table);
void outbox_release(void *prepared);

/* A failure only says why the row makes no message, in a clause that quotes no value. */
bool outbox_encode(const Encoder *encoder, const void *prepared, const Event *row,
                   OutboxMessage *out, Error *why) MUST_CHECK;

void outbox_message_free(OutboxMessage *message);

#endif
