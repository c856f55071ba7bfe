/* The publishing thread's loop: takes packets from the reader, and decides when to commit. */
#ifndef WALFERRY_PIPELINE_LOOP_H
#define WALFERRY_PIPELINE_LOOP_H

#include "session/session.h"

typedef struct LoopRun {
    bool copies_tables;

    /* Commit as soon as the position reaches this, if it is not 0. */
    Lsn commit_at;

    /* Set by the run. */
    bool streamed;
    bool has_unstored_records; /* Some were sent, and are not known to be committed. */
    Lsn abandoned; /* the end of the whole transactions that a failure left uncommitted, or 0 */
} LoopRun;

/* Streams from the session's position until it fails, which a stop does with ERROR_STOPPED. */
void loop_run(Session *session, LoopRun *run, Error *error);

#endif
