/* What the daemon's threads share in their use of mutexes and condition variables. */
#ifndef WALFERRY_BASE_THREAD_H
#define WALFERRY_BASE_THREAD_H

#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>

#include "base/clock.h"

/* Takes the result of a call that fails only on a corrupt mutex, when going on is not safe. */
static inline void must(int result)
{
    if (result != 0)
        abort();
}

/* Call this with the mutex held. It returns false after the deadline, which may be NEVER. */
static inline bool await_signal(pthread_cond_t *signal, pthread_mutex_t *mutex, Millis deadline)
{
    struct timespec until = {.tv_sec = deadline / 1000, .tv_nsec = deadline % 1000 * 1000000};
    int result = deadline == NEVER ? pthread_cond_wait(signal, mutex)
                                   : pthread_cond_clockwait(signal, mutex, CLOCK_MONOTONIC, &until);

    must(result == ETIMEDOUT ? 0 : result);
    return result == 0;
}

#endif
