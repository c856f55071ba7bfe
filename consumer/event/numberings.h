/* The numberings of state.proto by their names. The state stores them, and a format fills them. */
#ifndef WALFERRY_EVENT_NUMBERINGS_H
#define WALFERRY_EVENT_NUMBERINGS_H

#include "base/map.h"
#include "walferry/v1/state.pb-c.h"

typedef Walferry__V1__Numbering Numbering;

/* All zeroes is an empty set. */
typedef struct Numberings {
    NameMap items;
    NameMap origins; /* the name for each origin */
    NameMap changed; /* the names to write with the next position */
} Numberings;

/* Returns NULL if there is none. The result lasts until its name is put again. */
const Numbering *numberings_find(const Numberings *numberings, const char *name);

/* Returns the one that a table with this origin has changed last, or NULL. */
const Numbering *numberings_find_origin(const Numberings *numberings, uint64_t origin);

/* Stores a copy, or with NULL removes the name. It does not count as a change. */
void numberings_put(Numberings *numberings, const char *name, const Numbering *numbering);

/* Does the same, and has the name written with the next position. */
void numberings_change(Numberings *numberings, const char *name, const Numbering *numbering);

/* Returns all `items.count` of them, the latest to change first, in an array for free(). */
const Numbering **numberings_by_age(const Numberings *numberings);

void numberings_free(Numberings *numberings);

#endif
