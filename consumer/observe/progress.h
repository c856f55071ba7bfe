/*
 * What the process is doing, for whoever shows it. The main thread changes it, a few times a second
 * at most and never for a row; any thread may read it.
 */
#ifndef WALFERRY_OBSERVE_PROGRESS_H
#define WALFERRY_OBSERVE_PROGRESS_H

#include <stdbool.h>

#include "base/clock.h"
#include "base/memory.h"

/* In the order of an attempt, which skips those that do not apply. */
typedef enum Phase {
    PHASE_STARTING, /* before the first attempt */
    PHASE_CONNECTING,
    PHASE_SPARE,
    PHASE_CHECKING,
    PHASE_ENABLING_DECODING,
    PHASE_WAITING_FOR_TRANSACTIONS,
    PHASE_INITIALIZING_DECODING,
    PHASE_COPYING_TABLES, /* also after the next two, when a new copy is due */
    PHASE_CATCHING_UP,
    PHASE_STREAMING,
    PHASE_RETRYING, /* the attempt has failed, and another follows */
    PHASE_STOPPED,
    PHASE_COUNT
} Phase;

/* Each attempt starts from zero. */
typedef struct ProgressCounts {
    /* These never fall. A resumed copy counts the rows that it had published before. */
    uint64_t tables_copied; /* or no longer due, as after a DROP */
    uint64_t tables_total;
    uint64_t rows_copied;

    uint64_t rows_estimate; /* of what rows_copied will come to */
    uint64_t bytes_left;    /* of WAL, while catching up */
} ProgressCounts;

typedef struct Progress {
    uint64_t attempt; /* from 1; each recovery is another */
    Phase phase;
    Millis phase_started; /* by clock_now() */

    /* Empty unless something holds the phase up. It may have any bytes: escape it. */
    char waiting_for[1024];
    uint64_t wait_id; /* stays while the same thing does, though its age is in the words */

    ProgressCounts counts;
    ProgressCounts counts_at_start; /* of the phase, for rates */
} Progress;

/* The permanent name, such as "copying_tables", and the words for people. */
const char *phase_name(Phase phase);
const char *phase_title(Phase phase);

/* Whether changes are being published. */
bool phase_is_publishing(Phase phase);

/* A consistent copy. */
Progress progress_read(void);

/* Called on the main thread after each change, with no lock held. It must not change progress. */
typedef void (*ProgressListener)(void *context, const Progress *progress);

/* Main thread only. Listeners stay for the life of the process. */
void progress_listen(ProgressListener listener, void *context);

/* Ends the wait, if any. PHASE_CONNECTING begins an attempt; the present phase changes nothing. */
void progress_enter(Phase phase);

/* The same, with the counts that the phase starts from. In the present phase, sets the counts. */
void progress_enter_with(Phase phase, ProgressCounts counts);

/* Says what holds the phase up. Empty words end the wait. */
void progress_wait(uint64_t wait_id, const char *words);

#endif
