/*
 * Decides how soon the producer begins its next transaction, and how much it may have on the way.
 */
#ifndef WALFERRY_SINK_KAFKA_PACE_H
#define WALFERRY_SINK_KAFKA_PACE_H

#include <stdbool.h>
#include <stddef.h>

#include "base/clock.h"

typedef struct KafkaPace {
    /*
     * A broker answers a commit before it has written the commit's markers. Until it has, it turns
     * the next transaction away, and librdkafka asks again only after a fixed 20 ms. A short rest
     * after a commit is the quicker way. The markers take about as long as the commit's own
     * requests did, which leaves out the time for which librdkafka held the first of them back.
     * These three members are in microseconds, by clock_micros().
     */
    int64_t quick_commit; /* follows a quicker commit at once, and slower ones slowly */
    int64_t rested_at;
    int64_t registers_at; /* when librdkafka sends the open transaction's first request */

    /*
     * A transaction cannot commit until its records are delivered, and a quota or a thin link can
     * make that take longer than the transaction may last. So `window`, the most bytes that may be
     * undelivered, follows what Kafka delivers in `drain_time`. It starts small, because a producer
     * that began with too much would lose its first transaction, and so would every successor.
     */
    size_t window;
    Millis drain_time;
    /* A quota that pauses the producer for longer than this limits the window. */
    Millis longest_pause;
} KafkaPace;

KafkaPace pace_start(Millis transaction_timeout);

/* Call this when a commit has ended. `began` is its start, by clock_micros(). */
void pace_note_commit(KafkaPace *pace, int64_t began);

/* Call this to begin a transaction. It sleeps until the rest is over, for 10 ms at most. */
void pace_await_rest(KafkaPace *pace);

/* Call after waiting for deliveries. The window grows only after a wait because it `was_full`. */
void pace_note_wait(KafkaPace *pace, size_t delivered, Millis waited, bool was_full);

/*
 * Call when a quota has paused the producer. A quota lets a burst through at full speed, which
 * widens the window, and then pauses for the excess. So a long pause also limits the window for
 * some minutes, and for every producer of this process, since this one may not outlast the pause.
 */
void pace_note_throttle(KafkaPace *pace, Millis pause);

#endif
