#include "service/watchdog.h"

#include <stdatomic.h>

static _Thread_local bool is_watched;
static _Atomic Millis alive_until;

void watchdog_watch_this_thread(void)
{
    is_watched = true;
    watchdog_feed();
}

void watchdog_feed(void)
{
    watchdog_excuse(0);
}

void watchdog_excuse(Millis duration)
{
    if (is_watched)
        atomic_store_explicit(&alive_until, duration == NEVER ? NEVER : clock_now() + duration,
                              memory_order_relaxed);
}

bool watchdog_is_alive(Millis since)
{
    return atomic_load_explicit(&alive_until, memory_order_relaxed) >= since;
}
