/* Puts a large record together from the pieces that its stub points to. */
#ifndef WALFERRY_CLI_TAIL_LARGE_H
#define WALFERRY_CLI_TAIL_LARGE_H

#include "format/record.h"
#include "sink/kafka_client.h"

/* Set `config` and leave the rest zero. */
typedef struct Joiner {
    const SinkConfig *config;
    KafkaClient *client; /* apart from tail's, which keeps its place; opened on first use */
    ParsedRecord piece;
    Buffer joined;
} Joiner;

/* `value` has the size and checksum that the stub gives, and lasts until the next call. */
bool joiner_join(Joiner *joiner, const LargeRecord *large, Bytes *value, Error *error) MUST_CHECK;

void joiner_free(Joiner *joiner);

#endif
