/* Kafka Connect's schemas for Debezium's records, as the start of the wrapper around a payload. */
#ifndef WALFERRY_FORMAT_DEBEZIUM_SCHEMA_H
#define WALFERRY_FORMAT_DEBEZIUM_SCHEMA_H

#include "base/buffer.h"

/* The fields are schemas with commas between them. The name is a topic's, and needs no escaping. */
void debezium_wrap_key(Buffer *out, Bytes fields, const char *name);
void debezium_wrap_row(Buffer *out, Bytes fields, const char *name);
void debezium_wrap_envelope(Buffer *out, Bytes fields, const char *name);

extern const char debezium_message_key_wrapper[];
extern const char debezium_message_wrapper[];
extern const char debezium_transaction_key_wrapper[];
extern const char debezium_transaction_wrapper[];
extern const char debezium_heartbeat_key_wrapper[];
extern const char debezium_heartbeat_wrapper[];
extern const char debezium_event_key_wrapper[];

#endif
