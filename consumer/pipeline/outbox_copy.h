/*
 * A copy sees the rows that the stream has brought before it. That is harmless for a table, but an
 * outbox would send those messages twice. So until its copy has ended, the state remembers them.
 */
#ifndef WALFERRY_PIPELINE_OUTBOX_COPY_H
#define WALFERRY_PIPELINE_OUTBOX_COPY_H

#include "event/event.h"
#include "position/state.h"

/* Takes every event of an outbox, once it is shaped. Returns false for one that is a repeat. */
bool outbox_copy_admits(State *state, const Event *event);

#endif
