/*
 * A broker answers a commit before it has written the commit's markers. Until it has, it turns the
 * next transaction away, and librdkafka asks again only after a fixed 20 ms. A short rest after a
 * commit is the quicker way. The markers take about as long as the commit itself did.
 */
#ifndef WALFERRY_SINK_KAFKA_PACE_H
#define WALFERRY_SINK_KAFKA_PACE_H

#include <stdint.h>

/* All zeroes is ready. In microseconds, by clock_micros(). */
typedef struct KafkaPace {
    int64_t quick_commit; /* follows a quicker commit at once, and slower ones slowly */
    int64_t rested_at;
} KafkaPace;

/* Call when a commit that began then has ended. */
void pace_note_commit(KafkaPace *pace, int64_t began);

/* Sleeps for what is left of the rest, which is 10 ms at most. */
void pace_await_rest(const KafkaPace *pace);

#endif
