#include "observe/wal_history.h"

#include <string.h>

/* Returns the gap in time that dropping this sample would leave, as a share of the sample's age. */
static double loss_without(const WalHistory *history, size_t index, Millis now)
{
    const struct WalSample *seen = &history->seen[index];

    return (double)(seen[1].at - seen[-1].at) / (double)(now - seen->at + 1);
}

/* Drops one sample. Old samples grow sparse, so the error stays a small share of any lag. */
static void make_room(WalHistory *history, Millis now)
{
    size_t cheapest = 1;

    for (size_t i = 2; i < history->count - 1; i++) {
        if (loss_without(history, i, now) < loss_without(history, cheapest, now))
            cheapest = i;
    }
    history->count--;
    memmove(&history->seen[cheapest], &history->seen[cheapest + 1],
            (history->count - cheapest) * sizeof(history->seen[0]));
}

void wal_history_add(WalHistory *history, Lsn wal_end, Millis now)
{
    /* After a failover, WAL that was seen may be gone. */
    while (history->count > 0 && history->seen[history->count - 1].end > wal_end)
        history->count--;
    if (history->count > 0 && history->seen[history->count - 1].end == wal_end)
        return;
    if (history->count == WAL_HISTORY_SIZE)
        make_room(history, now);
    history->seen[history->count++] = (struct WalSample){wal_end, now};
}

Millis wal_history_lag(const WalHistory *history, Lsn position, Millis now)
{
    for (size_t i = 0; i < history->count; i++) {
        if (history->seen[i].end > position)
            return now - history->seen[i].at;
    }
    return 0;
}
