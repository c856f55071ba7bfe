#include "sink/kafka_pace.h"

#include <time.h>

#include "base/clock.h"

enum { MAX_REST = 10000, INERTIA = 16 };

void pace_note_commit(KafkaPace *pace, int64_t began)
{
    int64_t now = clock_micros();
    int64_t took = now - began < MAX_REST ? now - began : MAX_REST;

    if (pace->quick_commit == 0 || took < pace->quick_commit)
        pace->quick_commit = took;
    else
        pace->quick_commit += (took - pace->quick_commit) / INERTIA;
    pace->rested_at = now + pace->quick_commit;
}

void pace_await_rest(const KafkaPace *pace)
{
    int64_t left = pace->rested_at - clock_micros();

    if (left > 0)
        (void)nanosleep(&(struct timespec){.tv_nsec = left * 1000}, NULL); /* a signal may end it */
}
