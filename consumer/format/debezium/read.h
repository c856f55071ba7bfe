/* Reads Debezium's records back, for `verify`. These are the members of Format with these names. */
#ifndef WALFERRY_FORMAT_DEBEZIUM_READ_H
#define WALFERRY_FORMAT_DEBEZIUM_READ_H

#include "format/format.h"

struct json_t *debezium_read_view(Bytes key, Bytes value, const Headers *headers);
struct json_t *debezium_read_flat_view(Bytes key, Bytes value, const Headers *headers);

/* Returns what the schema wrapper holds, or else the whole key or value. */
Bytes debezium_payload(Bytes record);
struct json_t *debezium_read_key(struct json_t *key, const void *prepared);

/* Returns the envelope within the schema wrapper, or the record itself if it has none. */
const struct json_t *debezium_unwrap(const struct json_t *record);

#endif
