#ifndef WALFERRY_BASE_CLOCK_H
#define WALFERRY_BASE_CLOCK_H

#include <stdint.h>

/* Milliseconds, as a duration or as a reading of the monotonic clock. */
typedef int64_t Millis;

#define SECONDS(count) ((Millis)(count)*1000)
#define NEVER INT64_MAX

/* From 1970 to 2000, where PostgreSQL's timestamps start. */
#define POSTGRES_EPOCH_MICROS INT64_C(946684800000000)

Millis clock_now(void);

/* The same clock, in microseconds. */
int64_t clock_micros(void);

/* Up to a few milliseconds behind clock_now(), and cheap enough to read for every row. */
Millis clock_lately(void);

/* Microseconds since 1970. */
int64_t clock_wall_micros(void);

/* The time left, as poll() takes it: never negative. */
int clock_until(Millis deadline);

static inline Millis millis_min(Millis a, Millis b)
{
    return a < b ? a : b;
}

#endif
