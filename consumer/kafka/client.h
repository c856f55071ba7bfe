/* Opens librdkafka handles with the properties that our guarantees need. */
#ifndef WALFERRY_KAFKA_CLIENT_H
#define WALFERRY_KAFKA_CLIENT_H

#include <librdkafka/rdkafka.h>

#include "config/config.h"
#include "kafka/features.h"
#include "kafka/login.h"
#include "kafka/resend.h"

/* One request to Kafka may take this many milliseconds. */
#define KAFKA_REQUEST_TIMEOUT 10000

/* A dead broker is replaced within this time. By default Kafka takes 9 s, or 18 s on ZooKeeper. */
#define KAFKA_FAILOVER_TIME 30000

/* librdkafka allocates about this many bytes for a record, besides its key and value. */
#define KAFKA_RECORD_OVERHEAD 200

typedef struct KafkaClient {
    rd_kafka_t *handle;
    const SinkConfig *config;
    bool is_transactional; /* These two are set only for the sink's producer. */
    bool is_idempotent;
    bool shows_debugging; /* The user has set librdkafka's `debug`. */
    Features features;
    KafkaLogin *login;
    ResendWatch commits;

    /* If set, this is called for each record that a broker has stored. */
    void (*on_delivered)(const rd_kafka_message_t *record);

    /* The brokers of the latest metadata, beginning with the one that answered if that is known. */
    int32_t *brokers;
    size_t broker_count;

    /* These are set by callbacks, which run on the thread that polls. */
    rd_kafka_resp_err_t delivery_error; /* the first one that names a cause */
    char delivery_topic[256];
    size_t undelivered; /* the memory of the records that have no delivery report yet */
    Millis throttle;    /* the longest pause that a quota has imposed since this was last cleared */
    bool all_brokers_down;
    char connection_problem[512];

    rd_kafka_resp_err_t failure; /* what kafka_fail() last put into words */
    bool has_counted;            /* kafka_count_requests() has been called */
} KafkaClient;

/* Opens a transactional producer. It fences nobody until its transactions are initialised. */
KafkaClient *kafka_open_producer(const SinkConfig *config, Error *error);

/* Opens a producer with no transactions, which never passes over a record for the next. */
KafkaClient *kafka_open_gapless_producer(const SinkConfig *config, bool is_idempotent,
                                         Error *error);

/* Opens a producer for single records that are no part of a commit. */
KafkaClient *kafka_open_plain_producer(const SinkConfig *config, Error *error);

/*
 * Opens a read_committed consumer for rd_kafka_assign(). It reports the end of each partition, and
 * an offset out of range, as an error message.
 */
KafkaClient *kafka_open_consumer(const SinkConfig *config, Error *error);

/*
 * Opens such a consumer for rd_kafka_consume_start(), which needs no group and so no right to one.
 */
KafkaClient *kafka_open_reader(const SinkConfig *config, Error *error);

/* Opens a reader that also sees the records of transactions that are open or aborted. */
KafkaClient *kafka_open_uncommitted_reader(const SinkConfig *config, Error *error);

/* Returns the pipeline's transactional id, which is also its group's. The caller frees it. */
char *kafka_own_id(const SinkConfig *config);

/* Returns a numeric property as the handle has it, whether it was set or is the default. */
int64_t kafka_number(const KafkaClient *client, const char *property);

void kafka_close(KafkaClient *client);

/* Describes one topic, or all if `topic` is NULL. Free it with rd_kafka_metadata_destroy(). */
const rd_kafka_metadata_t *kafka_metadata(KafkaClient *client, const char *topic, Error *error);

/*
 * Does the same within `timeout`, for a caller that would rather do without the answer than wait.
 */
const rd_kafka_metadata_t *kafka_metadata_within(KafkaClient *client, const char *topic,
                                                 Millis timeout, Error *error);

#endif
