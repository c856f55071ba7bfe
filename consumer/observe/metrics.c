#include "observe/metrics.h"

#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/map.h"
#include "base/text.h"
#include "base/thread.h"
#include "observe/log.h"
#include "observe/wal_history.h"

/* A sample expires, because the server may stop answering without any sign of that. */
#define SAMPLE_LIFE SECONDS(10)
/* A call to Kafka may wait for a minute before it fails, so readiness does not wait for that. */
#define STUCK_AFTER SECONDS(10)

const double histogram_bounds[HISTOGRAM_BOUNDS] = {0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5,
                                                   1,      2.5,   5,    10,    30,   60,  300};

static atomic_uint_least64_t queue_bytes;
static _Atomic Millis turned_at;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    Metrics metrics; /* without what metrics_read() works out */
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
    must(pthread_mutex_lock(&lock));
    shared.metrics.queue_capacity = queue_capacity;
    shared.disconnected = false;
    must(pthread_mutex_unlock(&lock));
}

static Buffer stale_names; /* `lock` guards this too. */

void metrics_set_stale(const StaleName *names, size_t count)
{
    NameMap seen = {0};
    Buffer list = {0};

    for (size_t i = 0; i < count; i++) {
        size_t start = list.size;
        size_t known = seen.count;
        size_t middle;

        /* A control character is always spelled out, so a tab can stand between the two for now. */
        add_spelled(&list, bytes_of(names[i].schema), "\n");
        middle = list.size;
        buffer_add_char(&list, '\t');
        add_spelled(&list, bytes_of(names[i].table), "\n");
        buffer_add_char(&list, '\0');
        (void)name_map_obtain(&seen, (const char *)list.data + start, sizeof(char *));
        list.data[middle] = '\0';
        if (seen.count == known)
            list.size = start;
    }
    name_map_clear(&seen);
    must(pthread_mutex_lock(&lock));
    buffer_free(&stale_names);
    stale_names = list;
    must(pthread_mutex_unlock(&lock));
}

Buffer metrics_read_stale(void)
{
    Buffer copy = {0};

    must(pthread_mutex_lock(&lock));
    buffer_add(&copy, stale_names.data, stale_names.size);
    must(pthread_mutex_unlock(&lock));
    return copy;
}

void metrics_note_recovery(void)
{
    must(pthread_mutex_lock(&lock));
    shared.metrics.recoveries++;
    must(pthread_mutex_unlock(&lock));
}

void metrics_note_topic_change(TopicChange change)
{
    must(pthread_mutex_lock(&lock));
    shared.metrics.topic_changes[change]++;
    must(pthread_mutex_unlock(&lock));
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
    must(pthread_mutex_lock(&lock));
    shared.disconnected = true;
    must(pthread_mutex_unlock(&lock));
}

static void observe(Histogram *histogram, double seconds)
{
    for (size_t i = 0; i < HISTOGRAM_BOUNDS; i++)
        histogram->up_to[i] += seconds <= histogram_bounds[i];
    histogram->count++;
    histogram->sum += seconds;
    histogram->latest = seconds;
}

/* The result is never negative, although the server's clock may be ahead of ours. */
static double seconds_since(int64_t commit_time)
{
    return fmax(((double)clock_wall_micros() - (double)commit_time) / 1e6, 0);
}

void metrics_begin_commit(void)
{
    must(pthread_mutex_lock(&lock));
    shared.commit_began = clock_now();
    must(pthread_mutex_unlock(&lock));
}

void metrics_end_commit(Lsn position, CommitTimes times)
{
    must(pthread_mutex_lock(&lock));
    observe(&shared.metrics.commit_duration, (double)(clock_now() - shared.commit_began) / 1000);
    if (times.oldest != 0) {
        observe(&shared.metrics.commit_latency, seconds_since(times.oldest));
        shared.newest_commit_time = times.newest;
    }
    shared.stored = position;
    must(pthread_mutex_unlock(&lock));
}

void metrics_note_slot(const SlotSample *sample)
{
    must(pthread_mutex_lock(&lock));
    shared.sample_expires = sample != NULL ? clock_now() + SAMPLE_LIFE : 0;
    if (sample != NULL) {
        shared.metrics.slot = *sample;
        if (shared.first_wal_end == 0)
            shared.first_wal_end = sample->wal_end;
        wal_history_add(&shared.history, sample->wal_end, clock_now());
    }
    must(pthread_mutex_unlock(&lock));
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

    must(pthread_mutex_lock(&lock));
    now = clock_now();
    metrics = shared.metrics;
    metrics.ready = phase_is_publishing(progress.phase) && !shared.disconnected &&
                    now - atomic_load_explicit(&turned_at, memory_order_relaxed) < STUCK_AFTER;
    metrics.server_answers = now < shared.sample_expires;
    work_out_lag(&metrics, now);
    must(pthread_mutex_unlock(&lock));
    metrics.progress = progress;
    metrics.queue_bytes = atomic_load_explicit(&queue_bytes, memory_order_relaxed);
    return metrics;
}

enum { ALWAYS_LOGGED = 10, REASON_SHOWN = 200 };

#define NUISANCE_LOG_INTERVAL SECONDS(60)

/* A nuisance is something that any role can cause, and so must not flood the log. */
typedef struct Nuisance {
    atomic_uint_least64_t count;
    Millis logged_at;
} Nuisance;

static Nuisance rejections;
static Nuisance unroutables;

/* Counts one more. If that one is to be logged, this fills in how its line ends. */
static bool count_nuisance(Nuisance *nuisance, char *ending, size_t size)
{
    uint64_t count = atomic_fetch_add(&nuisance->count, 1) + 1;
    Millis now = clock_now();

    if (count > ALWAYS_LOGGED && now < nuisance->logged_at + NUISANCE_LOG_INTERVAL)
        return false;
    nuisance->logged_at = now;
    print_to(ending, size, "(%" PRIu64 " so far%s)", count,
             count < ALWAYS_LOGGED ? "" : "; at most one a minute is logged");
    return true;
}

void rejection_note(Lsn commit_lsn, Bytes reason)
{
    char ending[80];

    if (count_nuisance(&rejections, ending, sizeof(ending)))
        log_warning("skipped a message at " LSN_FORMAT ": %.*s %s", LSN_PARTS(commit_lsn),
                    (int)(reason.size < REASON_SHOWN ? reason.size : REASON_SHOWN),
                    (const char *)reason.data, ending);
}

uint64_t rejection_count(void)
{
    return atomic_load(&rejections.count);
}

void unroutable_note(Lsn commit_lsn, const char *why, const char *topic)
{
    char ending[80];

    if (count_nuisance(&unroutables, ending, sizeof(ending)))
        log_warning("a row of an outbox, committed at " LSN_FORMAT
                    ", cannot be routed and is kept in topic \"%s\": %s %s",
                    LSN_PARTS(commit_lsn), topic, why, ending);
}

uint64_t unroutable_count(void)
{
    return atomic_load(&unroutables.count);
}

static atomic_uint_least64_t losses[LOSS_KINDS];

void loss_note(Loss loss)
{
    atomic_fetch_add(&losses[loss], 1);
}

uint64_t loss_count(Loss loss)
{
    return atomic_load(&losses[loss]);
}
