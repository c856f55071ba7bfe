/* Which of the stream's transactions a reading of the database has seen. */
#ifndef WALFERRY_POSTGRES_VIEW_H
#define WALFERRY_POSTGRES_VIEW_H

#include "event/event.h"

/* All zeroes sees nothing. */
typedef struct View {
    /*
     * On a primary: a pg_snapshot, and a position that no commit it sees ends after. Commits do not
     * become visible in the order of the WAL, so the position alone cannot tell.
     */
    uint64_t xmin;
    uint64_t xmax;
    uint64_t *running;
    size_t running_count;
    Lsn lsn;

    /*
     * On a standby, whose pg_snapshot calls open transactions visible: it sees every commit up to
     * `lsn`, none after `unsure_until`, and may or may not see those between.
     */
    bool standby;
    Lsn unsure_until;
} View;

bool view_parse_snapshot(View *view, const char *pg_snapshot) MUST_CHECK;

bool view_sees_xid(const View *view, uint64_t xid);

/* Returns whether the view sees the event's transaction, and false where it is unsure. */
bool view_sees(const View *view, const Event *event);

/* Every commit that the view may have seen ends at or before the position that this returns. */
Lsn view_end(const View *view);

void view_free(View *view);

#endif
