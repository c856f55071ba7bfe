/* Puts a Kafka client's failures into words, with their kind and their fix. */
#ifndef WALFERRY_KAFKA_FAILURE_H
#define WALFERRY_KAFKA_FAILURE_H

#include "kafka/client.h"

/* Classifies `code` and fills the error. The format says what was being done. Returns false. */
bool kafka_fail(KafkaClient *client, rd_kafka_resp_err_t code, Error *error, const char *format,
                ...) PRINTF_LIKE(4, 5);

/* In the next three, `problem` is the reason that librdkafka gave for a connection's failure. */

/* Returns whether a login or a certificate was refused. */
bool kafka_is_refusal(const char *problem);
bool kafka_is_wrong_login(const char *problem);

/* Adds the fix for a failed connection to its error. A refusal becomes ERROR_USAGE. */
void kafka_advise_on_connection(const KafkaClient *client, const char *problem, Error *error);

/* When a transaction is spoiled, librdkafka reports its other records with such a code. */
bool kafka_is_purge(rd_kafka_resp_err_t code);

#endif
