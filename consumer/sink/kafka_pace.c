#include "sink/kafka_pace.h"

#include <time.h>

enum { MAX_REST = 10000, INERTIA = 16 };

/* librdkafka lets this many microseconds pass before it adds a partition to a transaction. */
enum { REGISTRATION_DELAY = 1000 };

enum { LEAST_WINDOW = 32 * 1024, FIRST_WINDOW = 256 * 1024, MAX_WINDOW = 12 * 1024 * 1024 };

/* A batch may linger for 400 ms by design, which must not pass for a slow broker. */
enum { LEAST_DRAIN_TIME = 1000 };

#define CEILING_LIFE SECONDS(600)

static struct {
    size_t window;
    Millis until;
} ceiling;

static void set_window(KafkaPace *pace, size_t wanted)
{
    size_t most = clock_now() < ceiling.until ? ceiling.window : MAX_WINDOW;

    if (wanted > most)
        wanted = most;
    pace->window = wanted > LEAST_WINDOW ? wanted : LEAST_WINDOW;
}

static Millis share_of(Millis transaction_timeout, int parts)
{
    Millis share = transaction_timeout / parts;

    return share > LEAST_DRAIN_TIME ? share : LEAST_DRAIN_TIME;
}

/*
 * The time to drain is generous, because a window can also be slow for its many partitions, each of
 * which takes a request. A smaller window would then only put fewer records in each request.
 */
KafkaPace pace_start(Millis transaction_timeout)
{
    KafkaPace pace = {.drain_time = share_of(transaction_timeout, 6),
                      .longest_pause = share_of(transaction_timeout, 20)};

    set_window(&pace, FIRST_WINDOW);
    return pace;
}

void pace_note_commit(KafkaPace *pace, int64_t began)
{
    int64_t now = clock_micros();
    int64_t took = now - (began > pace->registers_at ? began : pace->registers_at);

    if (took > MAX_REST)
        took = MAX_REST;
    if (pace->quick_commit <= 0 || took < pace->quick_commit)
        pace->quick_commit = took;
    else
        pace->quick_commit += (took - pace->quick_commit) / INERTIA;
    pace->rested_at = now + pace->quick_commit;
}

void pace_await_rest(KafkaPace *pace)
{
    int64_t left = pace->rested_at - clock_micros();

    if (left > 0)
        (void)nanosleep(&(struct timespec){.tv_nsec = left * 1000}, NULL); /* a signal may end it */
    pace->registers_at = clock_micros() + REGISTRATION_DELAY;
}

void pace_note_wait(KafkaPace *pace, size_t delivered, Millis waited, bool was_full)
{
    size_t sustainable = delivered * (size_t)pace->drain_time / (size_t)(waited > 0 ? waited : 1);
    size_t grown = pace->window + pace->window / 2;

    /* A short wait in which little arrived says only that the batch was small. */
    if (sustainable < pace->window && waited >= pace->drain_time / 4)
        set_window(pace, sustainable);
    else if (sustainable > pace->window && was_full)
        set_window(pace, sustainable < grown ? sustainable : grown);
}

void pace_note_throttle(KafkaPace *pace, Millis pause)
{
    if (pause <= pace->longest_pause)
        return;
    ceiling.window = pace->window * (size_t)pace->longest_pause / (size_t)pause / 2;
    ceiling.until = clock_now() + CEILING_LIFE;
    set_window(pace, pace->window);
}
