/* Reads a topic of one partition from where the last read ended to its end. */
#ifndef WALFERRY_SINK_KAFKA_LOG_H
#define WALFERRY_SINK_KAFKA_LOG_H

#include "sink/kafka_client.h"
#include "sink/sink.h"

typedef struct KafkaLog {
    const char *topic;
    int64_t next_offset; /* RD_KAFKA_OFFSET_BEGINNING at first */
    StateVisitor visit;
    void *context;
} KafkaLog;

/*
 * A read_committed reader's end is the first open transaction. `settled` tells whether that is the
 * real end; with `must_settle` the read goes on until it is.
 */
bool kafka_log_read(KafkaClient *reader, KafkaLog *log, bool must_settle, bool *settled,
                    Error *error) MUST_CHECK;

/*
 * Asks where a partition begins or ends: `which` is RD_KAFKA_OFFSET_BEGINNING or
 * RD_KAFKA_OFFSET_END. `offset` is set only on success.
 */
rd_kafka_resp_err_t kafka_find_offset(KafkaClient *client, const char *topic, int32_t partition,
                                      int64_t which, Millis timeout, int64_t *offset) MUST_CHECK;

/* Whether any partition of the topic holds a record. */
bool kafka_topic_holds_data(KafkaClient *client, const rd_kafka_metadata_topic_t *topic,
                            bool *holds, Error *error) MUST_CHECK;

#endif
