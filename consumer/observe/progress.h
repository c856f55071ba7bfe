/*
 * What the process is doing, for whoever shows it. The main thread changes it, a few times a second
 * at most and never for a row; any thread may read it.
 */
#ifndef WALFERRY_OBSERVE_PROGRESS_H
#define WALFERRY_OBSERVE_PROGRESS_H

#include <stdbool.h>

#include "base/clock.h"
#include "base/memory.h"

/* An attempt goes through the phases in this order, and skips those that do not apply. */
typedef enum Phase {
    PHASE_STARTING, /* before the first attempt */
    PHASE_CONNECTING,
    PHASE_SPARE,
    PHASE_CHECKING,
    PHASE_ENABLING_DECODING,
    PHASE_WAITING_FOR_TRANSACTIONS,
    PHASE_INITIALIZING_DECODING,
    PHASE_COPYING_TABLES, /* may also follow the next two, when a new copy is due */
    PHASE_CATCHING_UP,
    PHASE_STREAMING,
    PHASE_RETRYING, /* the attempt has failed, and another follows */
    PHASE_STOPPED,
    PHASE_COUNT
} Phase;

/* Each attempt starts from zero. */
typedef struct ProgressCounts {
    /* These never fall. A resumed copy counts the rows that it had published before. */
    uint64_t tables_copied; /* including those that were dropped or have gone stale */
    uint64_t tables_total;
    uint64_t rows_copied;

    uint64_t rows_estimate; /* of what rows_copied will come to */
    uint64_t bytes_left;    /* of WAL, while catching up */
} ProgressCounts;

typedef struct Progress {
    uint64_t attempt; /* from 1; each recovery is another */
    Phase phase;
    Millis phase_started; /* by clock_now() */

    /* This is empty unless something holds the phase up. It may have any bytes, so escape it. */
    char waiting_for[1024];
    /*
     * This stays the same while the wait is for the same thing, although the words change with that
     * thing's age.
     */
    uint64_t wait_id;

    ProgressCounts counts;
    ProgressCounts counts_at_start; /* of the phase, for rates */
} Progress;

/* A phase has a permanent name, such as "copying_tables", and a title for people. */
const char *phase_name(Phase phase);
const char *phase_title(Phase phase);

/* Returns whether changes are published in this phase. */
bool phase_is_publishing(Phase phase);

/* Returns a consistent copy. */
Progress progress_read(void);

/*
 * A listener runs on the main thread after each change, with no lock held. It must not change
 * progress.
 */
typedef void (*ProgressListener)(void *context, const Progress *progress);

/* Only the main thread may add a listener, which then stays for the life of the process. */
void progress_listen(ProgressListener listener, void *context);

/*
 * Enters a phase, and ends any wait. Entering PHASE_CONNECTING begins a new attempt. Entering the
 * present phase changes nothing.
 */
void progress_enter(Phase phase);

/* Enters a phase with the counts that it starts from. In the present phase it sets the counts. */
void progress_enter_with(Phase phase, ProgressCounts counts);

/* Says what holds the phase up. Empty words end the wait. */
void progress_wait(uint64_t wait_id, const char *words);

/* Ends the attempt, and shows the cause until the next one begins. */
void progress_retry(const char *cause);

#endif
