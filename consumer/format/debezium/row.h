/* The keys and row images of Debezium's records. False only if a value is malformed. */
#ifndef WALFERRY_FORMAT_DEBEZIUM_ROW_H
#define WALFERRY_FORMAT_DEBEZIUM_ROW_H

#include "format/format.h"

/* Adds the object or the record alone, with no wrapper or frame. */
bool debezium_add_key(Encoded *out, bool is_avro, const Encoding *encoding) MUST_CHECK;

/* Adds a key as a header, which is JSON in either encoding. An empty key adds nothing. */
bool debezium_add_key_header(Headers *headers, const Encoding *encoding, const char *name,
                             Row key) MUST_CHECK;

/* Adds a header for each value that the image cannot show. */
bool debezium_add_image(Encoded *out, bool is_avro, const Encoding *encoding,
                        bool is_after) MUST_CHECK;

#endif
