/* Puts a large record together from the pieces that its stub points to. */
#ifndef WALFERRY_SUBSCRIBE_JOINER_H
#define WALFERRY_SUBSCRIBE_JOINER_H

#include "kafka/client.h"
#include "subscribe/parsed_record.h"

/* Set the first two members and leave the rest zero. */
typedef struct Joiner {
    const SinkConfig *config;
    bool outlasts_outages; /* It waits for Kafka however long that takes. */

    /* This is opened on first use. It is not the subscription's, which has to keep its place. */
    KafkaClient *client;
    ParsedRecord piece;
    Buffer joined;
} Joiner;

/* `value` has the size and checksum that the stub gives, and lasts until the next call. */
bool joiner_join(Joiner *joiner, const LargeRecord *large, Bytes *value, Error *error) MUST_CHECK;

void joiner_free(Joiner *joiner);

#endif
