/* While streaming, looks for tables that have joined the selection and for snapshot requests. */
#ifndef WALFERRY_PIPELINE_PLANNER_H
#define WALFERRY_PIPELINE_PLANNER_H

#include "pipeline/session.h"
#include "snapshot/copier.h"

/* Start with zeroes, `session`, `connection` and `copier`. */
typedef struct Planner {
    Session *session;
    Connection *connection;
    Copier *copier;
    Millis next_round;
    Millis next_scan;
    Lsn scanned_at;
    int scans_owed;
} Planner;

/* At `next_round`, between transactions. Its changes to the state want a commit. */
bool planner_make_round(Planner *planner, Error *error) MUST_CHECK;

#endif
