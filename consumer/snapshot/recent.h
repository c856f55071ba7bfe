/*
 * The published transactions that a new reading of a primary might not see yet.
 *
 * PostgreSQL streams a commit once it is flushed, and shows it only later: with a synchronous
 * standby that is away, much later. A row read meanwhile would undo the published change.
 */
#ifndef WALFERRY_SNAPSHOT_RECENT_H
#define WALFERRY_SNAPSHOT_RECENT_H

#include "snapshot/view.h"

typedef struct Touch {
    uint64_t xid;
    uint32_t table_id;
} Touch;

/* All zeroes is empty. */
typedef struct Recent {
    View known; /* what it sees, every later reading will */
    Touch *touches;
    size_t count;
    size_t capacity;
} Recent;

void recent_add(Recent *recent, uint64_t xid, uint32_t table_id);

/* Forgets what this pg_snapshot sees. Calling it regularly is what bounds the list. */
bool recent_prune(Recent *recent, const char *pg_snapshot) MUST_CHECK;

/* A published transaction on the table that the view does not see, or 0. */
uint64_t recent_find_unseen(const Recent *recent, const View *view, uint32_t table_id);

void recent_free(Recent *recent);

#endif
