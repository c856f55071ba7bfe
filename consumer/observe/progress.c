#include "observe/progress.h"

#include <pthread.h>

#include "base/thread.h"
#include "observe/log.h"

static const struct {
    const char *name;
    const char *title;
} phases[PHASE_COUNT] = {
    [PHASE_STARTING] = {"starting", "starting"},
    [PHASE_CONNECTING] = {"connecting", "connecting"},
    [PHASE_SPARE] = {"spare", "waiting as a spare"},
    [PHASE_CHECKING] = {"checking", "checking"},
    [PHASE_ENABLING_DECODING] = {"enabling_decoding", "enabling logical decoding"},
    [PHASE_WAITING_FOR_TRANSACTIONS] = {"waiting_for_transactions", "waiting for old transactions"},
    [PHASE_INITIALIZING_DECODING] = {"initializing_decoding", "initializing logical decoding"},
    [PHASE_COPYING_TABLES] = {"copying_tables", "copying tables"},
    [PHASE_CATCHING_UP] = {"catching_up", "catching up"},
    [PHASE_STREAMING] = {"streaming", "streaming"},
    [PHASE_RETRYING] = {"retrying", "retrying"},
    [PHASE_STOPPED] = {"stopped", "stopped"},
};

typedef struct Listener {
    ProgressListener listener;
    void *context;
} Listener;

/* The main thread is the only writer, so it reads `current` without the lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Progress current;

static Listener *listeners;
static size_t listener_count;

const char *phase_name(Phase phase)
{
    return phases[phase].name;
}

const char *phase_title(Phase phase)
{
    return phases[phase].title;
}

bool phase_is_publishing(Phase phase)
{
    return phase >= PHASE_COPYING_TABLES && phase <= PHASE_STREAMING;
}

Progress progress_read(void)
{
    Progress copy;

    must(pthread_mutex_lock(&lock));
    copy = current;
    must(pthread_mutex_unlock(&lock));
    return copy;
}

void progress_listen(ProgressListener listener, void *context)
{
    listeners = xrealloc(listeners, listener_count + 1, sizeof(Listener));
    listeners[listener_count++] = (Listener){listener, context};
}

static bool allows_move(Phase from, Phase to)
{
    if (to == from)
        return true;
    if (phase_is_publishing(to))
        return (from == PHASE_INITIALIZING_DECODING || phase_is_publishing(from)) &&
               (to > from || to == PHASE_COPYING_TABLES);
    return to > from && to != PHASE_CONNECTING;
}

/* Every change must pass this rule. One that does not is logged as a bug, and is not made. */
static bool progress_allows(const Progress *before, const Progress *after)
{
    const ProgressCounts *was = &before->counts;
    const ProgressCounts *is = &after->counts;

    if (after->attempt != before->attempt)
        return after->attempt == before->attempt + 1 && after->phase == PHASE_CONNECTING &&
               (before->phase == PHASE_STARTING || before->phase == PHASE_RETRYING);
    return allows_move(before->phase, after->phase) && is->tables_copied >= was->tables_copied &&
           is->tables_total >= was->tables_total && is->rows_copied >= was->rows_copied &&
           is->tables_copied <= is->tables_total;
}

/*
 * Progress changes only here. A mistake in reporting must not stop the pipeline, so this cannot
 * fail.
 */
static void change(const Progress *next)
{
    if (!progress_allows(&current, next)) {
        log_warning("bug: refused a change of progress from %s to %s", phase_name(current.phase),
                    phase_name(next->phase));
        return;
    }
    must(pthread_mutex_lock(&lock));
    current = *next;
    must(pthread_mutex_unlock(&lock));
    for (size_t i = 0; i < listener_count; i++)
        listeners[i].listener(listeners[i].context, next);
}

void progress_enter_with(Phase phase, ProgressCounts counts)
{
    Progress next = current;

    if (phase != current.phase)
        next = (Progress){.attempt = current.attempt + (phase == PHASE_CONNECTING),
                          .phase = phase,
                          .phase_started = clock_now(),
                          .counts_at_start = counts};
    else if (memcmp(&counts, &current.counts, sizeof(counts)) == 0)
        return;
    next.counts = counts;
    change(&next);
}

void progress_enter(Phase phase)
{
    ProgressCounts counts = phase == PHASE_CONNECTING ? (ProgressCounts){0} : current.counts;

    counts.bytes_left = 0;
    if (phase != current.phase)
        progress_enter_with(phase, counts);
}

void progress_wait(uint64_t wait_id, const char *words)
{
    Progress next = current;

    print_to(next.waiting_for, sizeof(next.waiting_for), "%s", words);
    next.wait_id = wait_id;
    if (strcmp(next.waiting_for, current.waiting_for) != 0)
        change(&next);
}

void progress_retry(const char *cause)
{
    progress_enter(PHASE_RETRYING);
    progress_wait(0, cause);
}
