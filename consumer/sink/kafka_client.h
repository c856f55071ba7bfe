/* librdkafka handles, configured so that the promises hold, and their errors put into words. */
#ifndef WALFERRY_SINK_KAFKA_CLIENT_H
#define WALFERRY_SINK_KAFKA_CLIENT_H

#include <librdkafka/rdkafka.h>

#include "config/config.h"
#include "sink/kafka_resend.h"

/* How long one request to Kafka may take. */
#define KAFKA_REQUEST_TIMEOUT 10000

/* About what librdkafka allocates for a record besides its key and value. */
#define KAFKA_RECORD_OVERHEAD 200

typedef struct KafkaClient {
    rd_kafka_t *handle;
    const SinkConfig *config;
    ResendWatch commits;

    /* Set by callbacks, which run on the thread that polls. */
    rd_kafka_resp_err_t delivery_error; /* the first one */
    char delivery_topic[256];
    size_t undelivered; /* the memory of the records that have no delivery report yet */
    int64_t located;    /* the offset of the last record whose opaque was not NULL */
    bool all_brokers_down;
    char connection_problem[512];

    rd_kafka_resp_err_t failure; /* what kafka_fail() last put into words */
    bool has_counted;            /* kafka_count_requests() has been called */
} KafkaClient;

/* A transactional producer. Nothing is fenced until its transactions are initialised. */
KafkaClient *kafka_open_producer(const SinkConfig *config, Error *error);

KafkaClient *kafka_open_plain_producer(const SinkConfig *config, Error *error);

/*
 * A read_committed consumer for rd_kafka_assign(). It reports the end of each partition, and an
 * offset out of range, as an error message.
 */
KafkaClient *kafka_open_consumer(const SinkConfig *config, Error *error);

/* The same for rd_kafka_consume_start(), which needs no group and so no right to one. */
KafkaClient *kafka_open_reader(const SinkConfig *config, Error *error);

/* A numeric property as the handle has it, whether set or by default. */
int64_t kafka_number(const KafkaClient *client, const char *property);

void kafka_close(KafkaClient *client);

/* Describes one topic, or all if `topic` is NULL. Free it with rd_kafka_metadata_destroy(). */
const rd_kafka_metadata_t *kafka_metadata(KafkaClient *client, const char *topic, Error *error);

/* Classifies `code` and fills the error, after the text that says what was being done. False. */
bool kafka_fail(KafkaClient *client, rd_kafka_resp_err_t code, Error *error, const char *format,
                ...) PRINTF_LIKE(4, 5);

#endif
