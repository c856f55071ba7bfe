#include "observe/metrics.h"

#include <math.h>
#include <pthread.h>
#include <stdatomic.h>

#include "observe/wal_history.h"

/* The server may stop answering without a sign, and old figures must not pass for new ones. */
#define SAMPLE_LIFE SECONDS(10)
/* A call to Kafka may wait for a minute before it fails. */
#define STUCK_AFTER SECONDS(10)

const double histogram_bounds[HISTOGRAM_BOUNDS] = {0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5,
                                                   1,      2.5,   5,    10,    30,   60,  300};

static atomic_uint_least64_t queue_bytes;
static _Atomic Millis turned_at;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    Metrics metrics; /* but for what metrics_read() works out */
    bool disconnected;
    Millis commit_began;
    Lsn stored;
    int64_t newest_commit_time;
    Millis sample_expires;
    Lsn first_wal_end; /* the history cannot tell the age of the WAL before this */
    WalHistory history;
} shared;

void metrics_begin_session(uint64_t queue_capacity)
{
    (void)pthread_mutex_lock(&lock);
    shared.metrics.queue_capacity = queue_capacity;
    shared.disconnected = false;
    (void)pthread_mutex_unlock(&lock);
}

void metrics_note_recovery(void)
{
    (void)pthread_mutex_lock(&lock);
    shared.metrics.recoveries++;
    (void)pthread_mutex_unlock(&lock);
}

void metrics_set_queue(uint64_t bytes)
{
    atomic_store_explicit(&queue_bytes, bytes, memory_order_relaxed);
}

void metrics_note_turn(void)
{
    atomic_store_explicit(&turned_at, clock_now(), memory_order_relaxed);
}

void metrics_note_disconnect(void)
{
    (void)pthread_mutex_lock(&lock);
    shared.disconnected = true;
    (void)pthread_mutex_unlock(&lock);
}

static void observe(Histogram *histogram, double seconds)
{
    for (size_t i = 0; i < HISTOGRAM_BOUNDS; i++)
        histogram->up_to[i] += seconds <= histogram_bounds[i];
    histogram->count++;
    histogram->sum += seconds;
    histogram->latest = seconds;
}

/* The server's clock may be ahead of ours. */
static double seconds_since(int64_t commit_time)
{
    return fmax(((double)clock_wall_micros() - (double)commit_time) / 1e6, 0);
}

void metrics_begin_commit(void)
{
    (void)pthread_mutex_lock(&lock);
    shared.commit_began = clock_now();
    (void)pthread_mutex_unlock(&lock);
}

void metrics_end_commit(Lsn position, CommitTimes times)
{
    (void)pthread_mutex_lock(&lock);
    observe(&shared.metrics.commit_duration, (double)(clock_now() - shared.commit_began) / 1000);
    if (times.oldest != 0) {
        observe(&shared.metrics.commit_latency, seconds_since(times.oldest));
        shared.newest_commit_time = times.newest;
    }
    shared.stored = position;
    (void)pthread_mutex_unlock(&lock);
}

void metrics_note_slot(const SlotSample *sample)
{
    (void)pthread_mutex_lock(&lock);
    shared.sample_expires = sample != NULL ? clock_now() + SAMPLE_LIFE : 0;
    if (sample != NULL) {
        shared.metrics.slot = *sample;
        if (shared.first_wal_end == 0)
            shared.first_wal_end = sample->wal_end;
        wal_history_add(&shared.history, sample->wal_end, clock_now());
    }
    (void)pthread_mutex_unlock(&lock);
}

/* The slot is never ahead of the stored position, and is all that a spare knows of it. */
static void work_out_lag(Metrics *metrics, Millis now)
{
    const SlotSample *slot = &metrics->slot;
    Lsn position = lsn_max(shared.stored, slot->confirmed);

    metrics->knows_lag = metrics->server_answers && slot->valid && slot->confirmed != 0;
    if (!metrics->knows_lag || position >= slot->wal_end)
        return;
    metrics->lag_bytes = slot->wal_end - position;
    metrics->lag_seconds = (double)wal_history_lag(&shared.history, position, now) / 1000;
    if (position < shared.first_wal_end && shared.newest_commit_time != 0)
        metrics->lag_seconds = fmax(metrics->lag_seconds, seconds_since(shared.newest_commit_time));
}

Metrics metrics_read(void)
{
    Progress progress = progress_read();
    Metrics metrics;
    Millis now;

    (void)pthread_mutex_lock(&lock);
    now = clock_now();
    metrics = shared.metrics;
    metrics.ready = phase_is_publishing(progress.phase) && !shared.disconnected &&
                    now - atomic_load_explicit(&turned_at, memory_order_relaxed) < STUCK_AFTER;
    metrics.server_answers = now < shared.sample_expires;
    work_out_lag(&metrics, now);
    (void)pthread_mutex_unlock(&lock);
    metrics.progress = progress;
    metrics.queue_bytes = atomic_load_explicit(&queue_bytes, memory_order_relaxed);
    return metrics;
}
