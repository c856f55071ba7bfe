/* Tells a refused login or certificate from an outage, which librdkafka reports alike. */
#ifndef WALFERRY_SINK_KAFKA_REFUSAL_H
#define WALFERRY_SINK_KAFKA_REFUSAL_H

#include <librdkafka/rdkafka.h>

#include "base/error.h"

/* `problem` is the reason that librdkafka gave for a connection's failure. */
bool kafka_is_refusal(const char *problem);

/* Adds the fix for a failed connection to its error. A refusal becomes ERROR_USAGE. */
void kafka_advise_on_connection(rd_kafka_t *handle, const char *problem, Error *error);

#endif
