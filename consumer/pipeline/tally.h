/* Counts one transaction's events for <prefix>-transactions. */
#ifndef WALFERRY_PIPELINE_TALLY_H
#define WALFERRY_PIPELINE_TALLY_H

#include "event/event.h"

/* All zeroes is an empty tally. */
typedef struct Tally {
    uint64_t events;
    TableCount *tables; /* sorted by name; the names are the tally's own copies */
    size_t table_count;
} Tally;

/* The names are NULL for notifications and messages. Returns the first event's rank. */
Rank tally_add(Tally *tally, const char *schema, const char *table, uint64_t events);

static inline Summary tally_summary(const Tally *tally)
{
    return (Summary){tally->events, tally->tables, tally->table_count};
}

void tally_clear(Tally *tally);

#endif
