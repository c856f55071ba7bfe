/* Moves progress through copying, catching up and streaming, by sampling what the pump has done. */
#ifndef WALFERRY_PIPELINE_TRACKER_H
#define WALFERRY_PIPELINE_TRACKER_H

#include "observe/progress.h"
#include "pipeline/session.h"
#include "snapshot/copier.h"

/* Set the first three members, and leave the rest zero. */
typedef struct Tracker {
    Session *session;
    Connection *connection; /* for short questions */
    Copier *copier;         /* or NULL */

    Phase phase;
    ProgressCounts counts;
    IdMap copies;          /* the unfinished ones, with their estimates */
    uint64_t rows_resumed; /* published by earlier attempts */
    Lsn target;            /* the end of WAL when catching up began */
    Millis next_sample;    /* NEVER while streaming */
} Tracker;

/* Cheap unless a sample is due. */
bool tracker_follow(Tracker *tracker, Error *error) MUST_CHECK;

/* Call after copies may have been added. */
bool tracker_notice_copies(Tracker *tracker, Error *error) MUST_CHECK;

void tracker_close(Tracker *tracker);

#endif
