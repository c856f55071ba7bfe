/*
 * A history says when the server's WAL was first seen to reach each position. That gives a lag in
 * seconds which needs nothing from the stream, so it rises while the stream is stuck, and is 0 on
 * an idle server.
 */
#ifndef WALFERRY_OBSERVE_WAL_HISTORY_H
#define WALFERRY_OBSERVE_WAL_HISTORY_H

#include <stddef.h>

#include "base/clock.h"
#include "base/lsn.h"

enum { WAL_HISTORY_SIZE = 256 };

/* All zeroes is an empty history. */
typedef struct WalHistory {
    struct WalSample {
        Lsn end;
        Millis at;
    } seen[WAL_HISTORY_SIZE]; /* both members rise */
    size_t count;
} WalHistory;

void wal_history_add(WalHistory *history, Lsn wal_end, Millis now);

/* Returns a lower bound on how long there has been WAL past `position`. */
Millis wal_history_lag(const WalHistory *history, Lsn position, Millis now);

#endif
