/* The committed records of the partitions that `tail` reads. It joins no group, commits nothing. */
#ifndef WALFERRY_CLI_TAIL_READER_H
#define WALFERRY_CLI_TAIL_READER_H

#include <librdkafka/rdkafka.h>

#include "cli/commands.h"

typedef struct TailReader TailReader;

TailReader *tail_reader_open(const SinkConfig *config, const Options *options, Error *error);

/* Sets `message` to a record, for the caller to destroy, or to NULL if none has come. */
bool tail_reader_next(TailReader *reader, int timeout, rd_kafka_message_t **message,
                      Error *error) MUST_CHECK;

/* Looks for new and deleted topics, if that is due. It waits for Kafka, so flush first. */
bool tail_reader_refresh(TailReader *reader, Error *error) MUST_CHECK;

/* With --exit, whether all that was there at the start has been returned. Else never. */
bool tail_reader_finished(const TailReader *reader);

void tail_reader_close(TailReader *reader);

#endif
