/* Types that arrive as PostgreSQL's text. Each is false, with a part written, for other text. */
#ifndef WALFERRY_FORMAT_DEBEZIUM_LITERAL_H
#define WALFERRY_FORMAT_DEBEZIUM_LITERAL_H

#include "base/buffer.h"

bool debezium_add_bits(Buffer *out, Bytes text) MUST_CHECK;
bool debezium_add_point(Buffer *out, Bytes text) MUST_CHECK;
bool debezium_add_hstore(Buffer *out, Bytes text) MUST_CHECK;

/* A base64 string. */
void debezium_add_bytes(Buffer *out, Bytes bytes);

/* A number as Java prints it, or a string if it is not finite. */
void debezium_add_float(Buffer *out, double number, bool single);

#endif
