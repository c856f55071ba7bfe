/* Types that arrive as PostgreSQL's text. Each is false, with a part written, for other text. */
#ifndef WALFERRY_FORMAT_DEBEZIUM_LITERAL_H
#define WALFERRY_FORMAT_DEBEZIUM_LITERAL_H

#include "format/debezium/emit.h"

bool debezium_add_bits(Emitter to, Bytes text) MUST_CHECK;
bool debezium_add_point(Emitter to, Bytes text) MUST_CHECK;
bool debezium_add_hstore(Emitter to, Bytes text) MUST_CHECK;

/*
 * These two take the text of a numeric or of money. They return false, with nothing written, for
 * NaN and the infinities.
 */

/* The unscaled number in bytes. Also false if the number has more decimals than the scale. */
bool debezium_add_decimal(Emitter to, Bytes text, int32_t scale) MUST_CHECK;

/* An object with the least scale that is not negative. */
bool debezium_add_variable_decimal(Emitter to, Bytes text) MUST_CHECK;

#endif
