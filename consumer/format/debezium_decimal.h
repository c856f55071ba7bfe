/* Decimal text as Java's BigDecimal has it: a scale, and an integer in two's complement. */
#ifndef WALFERRY_FORMAT_DEBEZIUM_DECIMAL_H
#define WALFERRY_FORMAT_DEBEZIUM_DECIMAL_H

#include "base/buffer.h"

/* Each takes the text of a numeric or of money. False, with nothing written, for NaN and such. */

/* A base64 string. Also false if the number has more decimals than the scale. */
bool debezium_add_decimal(Buffer *out, Bytes text, int32_t scale) MUST_CHECK;

/* An object with the least scale that is not negative. */
bool debezium_add_variable_decimal(Buffer *out, Bytes text) MUST_CHECK;

#endif
