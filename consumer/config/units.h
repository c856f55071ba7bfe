/* Parses and prints whole numbers, sizes and durations, as people write them. */
#ifndef WALFERRY_CONFIG_UNITS_H
#define WALFERRY_CONFIG_UNITS_H

#include "base/buffer.h"
#include "base/error.h"

#define KILOBYTES(count) ((int64_t)(count)*1024)
#define MEGABYTES(count) (KILOBYTES(count) * 1024)

/* Sizes are held in bytes, durations in milliseconds. */
typedef enum Measure { MEASURE_COUNT, MEASURE_SIZE, MEASURE_DURATION } Measure;

bool quantity_parse(Measure measure, const char *text, int64_t min, int64_t max, int64_t *value,
                    Error *error) MUST_CHECK;

/* Adds the value in the largest unit that is exact. quantity_parse() can read that back. */
void quantity_print(Measure measure, int64_t value, Buffer *out);
void quantity_print_range(Measure measure, int64_t min, int64_t max, Buffer *out);

#endif
