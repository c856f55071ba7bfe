/*
 * What the parts of the Kafka sink share.
 *
 *   open         There is no producer. The state and the requests can be read, and nobody is
 *                disturbed.
 *   taken over   take_over() has proved where the state ends, and records can be sent.
 *   broken       A call has failed, and only close() may follow.
 *
 * No error is handled in the sink. A commit that failed may have happened, so the only safe
 * recovery is the pipeline's: a new sink, and a fresh reading of the state.
 */
#ifndef WALFERRY_SINK_KAFKA_SINK_H
#define WALFERRY_SINK_KAFKA_SINK_H

#include "sink/kafka_pace.h"
#include "sink/kafka_sets.h"
#include "sink/kafka_state.h"
#include "sink/kafka_topics.h"

/* This is the key of the record that proves where the state ends. */
#define FENCE_KEY "fence"

enum { ONE_BATCH = 2 * 1024 * 1024 }; /* about one full batch, as `undelivered` counts bytes */

/* This is the part of a sink that only kafka_exactly_once.c changes. */
typedef struct Transactions {
    SpanList spans; /* of the open transaction */
    bool is_open;
    bool has_checked; /* the predecessor's last transaction has been looked at */
    bool warned_of_spans;
} Transactions;

/* This is the part that only kafka_at_least_once.c changes. */
typedef struct SetWriter {
    Buffer entries; /* what has been put since the last commit, but for the position */
    Buffer head;    /* the latest position that was put, with which a head begins */
    uint64_t first; /* These two are those of the latest head. */
    uint64_t end;
    size_t renewal_size; /* of the entries that the set began with */
    size_t added_size;   /* of the later ones */
    int64_t next_offset; /* where the next record of the state lands, unless another has written */
} SetWriter;

typedef struct KafkaSink {
    Sink base;
    const SinkConfig *config;
    const struct Guarantee *guarantee;
    KafkaClient *reader;   /* until the first commit */
    KafkaClient *producer; /* from take_over() on */
    KafkaTopics topics;
    char *requests_name;
    char *state_name;
    StateReader state_reader;
    SetReader sets;
    Buffer committed_list; /* this and the next are for the Mender */
    bool list_is_latest;
    int64_t proven_end; /* the offset at which the state ends; -1 until take_over() */
    Topic *state_topic;
    KafkaPace pace;
    size_t batch_size;   /* the producer's batch.size */
    bool has_lone_batch; /* see make_room() in kafka_send.c */
    Transactions transactions;
    SetWriter set;
    bool has_committed;
    bool broken; /* a call has failed, and an abort might block */
} KafkaSink;

/* The operations that differ by sink.delivery. Those with a name from SinkOps do the same. */
typedef struct Guarantee {
    /* Opens the producer, calls kafka_start_sending(), and sets `proven_end`. */
    bool (*take_over)(KafkaSink *sink, Error *error);

    /* This is called after each reading of the state that follows take_over(). It may be NULL. */
    bool (*check_predecessor)(KafkaSink *sink, Error *error);

    bool (*send)(Sink *sink, const Record *record, int64_t *offset, Error *error);
    bool (*put_state)(Sink *sink, Bytes key, Bytes value, Error *error);
    bool (*commit)(KafkaSink *sink, bool is_renewal, Error *error);
    void (*close)(KafkaSink *sink);
} Guarantee;

extern const Guarantee exactly_once;
extern const Guarantee at_least_once;

/* kafka_send.c */

/* Readies a sink whose producer has been opened, and opens the state's topic. */
bool kafka_start_sending(KafkaSink *sink, Error *error) MUST_CHECK;

/* This is SinkOps.send. It adds the record to `spans`, unless that is NULL. */
bool kafka_send(KafkaSink *sink, const Record *record, SpanList *spans, int64_t *offset,
                Error *error) MUST_CHECK;

/* Waits until at most `limit` bytes are undelivered. */
bool kafka_drain(KafkaSink *sink, size_t limit, Error *error) MUST_CHECK;

#endif
