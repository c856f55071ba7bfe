/* Applies sink.on_loss to a record from which a stock sink would take a wrong value. */
#ifndef WALFERRY_RECORD_LOSSES_H
#define WALFERRY_RECORD_LOSSES_H

#include "format/format.h"

/* Set the first member, and leave the rest zero. */
typedef struct Losses {
    bool stops;
    NameMap warned; /* when each table, column and cause was last logged */
} Losses;

/* Counts and logs the record's loss, or fails. Call it only if `encoded->lost` is set. */
bool losses_note(Losses *losses, const Event *event, const Encoded *encoded,
                 Error *error) MUST_CHECK;

void losses_free(Losses *losses);

#endif
