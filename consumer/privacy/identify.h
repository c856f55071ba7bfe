/*
 * Tells which columns of a lineage a roster speaks of.
 *
 * Our plugin and the catalog give numbers, and leave nothing to guess. pgoutput gives names as they
 * were at the change, which may have come and gone since. But columns never change their order, so
 * a column's place in the message depends only on which of those before it had been dropped. Where
 * that leaves a place with several candidates, the strictest rule among them applies.
 *
 * For example, the lineage has id, a, pin and b. While the daemon is down, pin is renamed to x, a
 * row is written, x is renamed to y, and a is dropped. The message has id, a, x and b. Since b is
 * known to have been there, y is in the second or the third place. The names tell where a is, but
 * not where y is, so both places are left out, and the table is then copied.
 */
#ifndef WALFERRY_PRIVACY_IDENTIFY_H
#define WALFERRY_PRIVACY_IDENTIFY_H

#include "privacy/lineage.h"

/* The places of the roster at which one column of the lineage can be. */
typedef struct Places {
    size_t first;
    size_t end;
    bool is_named; /* One of those places has a name that the column has had. */
} Places;

/* This borrows the lineage and the roster, and is out of date once either changes. */
typedef struct Identification {
    const Lineage *lineage;
    const Roster *roster;
    Places *places; /* one for each of the lineage's columns */
    bool is_exact;  /* Each place has one candidate, whatever the names say. */
} Identification;

/* `at` is the position of the change that the roster belongs to. */
Identification identify(const Config *config, const Lineage *lineage, const Roster *roster, Lsn at);
void identification_free(Identification *identification);

/* Whether the lineage's column at this index can be what the roster has at this place. */
bool may_be_at(const Identification *identification, size_t column, size_t place);

#endif
