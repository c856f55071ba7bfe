#include "base/clock.h"

#include <limits.h>
#include <stdlib.h>
#include <time.h>

static int64_t read_micros(clockid_t clock)
{
    struct timespec now;

    if (clock_gettime(clock, &now) != 0)
        abort(); /* these clocks always exist */
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

Millis clock_now(void)
{
    return read_micros(CLOCK_MONOTONIC) / 1000;
}

int64_t clock_micros(void)
{
    return read_micros(CLOCK_MONOTONIC);
}

Millis clock_lately(void)
{
    return read_micros(CLOCK_MONOTONIC_COARSE) / 1000;
}

int64_t clock_wall_micros(void)
{
    return read_micros(CLOCK_REALTIME);
}

int clock_until(Millis deadline)
{
    Millis left = deadline - clock_now();

    return left < 0 ? 0 : (int)millis_min(left, INT_MAX);
}
