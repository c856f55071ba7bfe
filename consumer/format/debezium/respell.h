/* Respells our JSON as Kafka Connect would write it, since a key's bytes choose its partition. */
#ifndef WALFERRY_FORMAT_DEBEZIUM_RESPELL_H
#define WALFERRY_FORMAT_DEBEZIUM_RESPELL_H

#include "base/buffer.h"

/* The buffer must hold UTF-8 in which every escape is whole, as valid JSON does. */
void debezium_respell(Buffer *json);

#endif
