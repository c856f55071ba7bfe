/*
 * A second connection to the server, for what the streaming one cannot be asked while it streams.
 * Only the publishing thread uses it.
 */
#ifndef WALFERRY_PIPELINE_MONITOR_H
#define WALFERRY_PIPELINE_MONITOR_H

#include "pipeline/session.h"

typedef struct Monitor {
    Session *session;
    Connection *connection;
    Millis next_round;
    Lsn wal_end; /* at the latest round */
} Monitor;

/* Call before the session's connection is given to the reading thread. Always close it. */
bool monitor_open(Monitor *monitor, Session *session, Error *error) MUST_CHECK;
void monitor_close(Monitor *monitor);

/* Once the slot is ours: nobody moved it since it was checked. The server would not say. */
bool monitor_check_slot(Monitor *monitor, Error *error) MUST_CHECK;

/*
 * Before each commit. A stream from a standby runs on through a promotion with no sign, and its
 * positions would be stored under the wrong timeline; a new session sorts that out.
 */
bool monitor_check_timeline(Monitor *monitor, Error *error) MUST_CHECK;

/* At `next_round`: that the server is up, and the settings that a reload can change. */
bool monitor_make_round(Monitor *monitor, Error *error) MUST_CHECK;

#endif
