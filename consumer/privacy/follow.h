/* What the rulebook's parts share: the upkeep of lineages. */
#ifndef WALFERRY_PRIVACY_FOLLOW_H
#define WALFERRY_PRIVACY_FOLLOW_H

#include "privacy/rulebook.h"

/* A shape, with what it was made for. */
typedef struct KeptShape {
    uint64_t description; /* a hash; 0 if the shape is out of date */
    Lsn holds_until;
    TableShape shape;
} KeptShape;

typedef struct KnownTable {
    uint32_t id; /* first, for IdMap */

    /* These are from the last look at it. */
    Lsn looked_at;
    uint64_t all_names;  /* a hash of its names and its columns' */
    uint64_t sent_names; /* the same, without the columns that pgoutput does not send */
    bool key_is_unique;

    KeptShape streamed; /* A copy may describe the table otherwise than the stream does. */
    KeptShape copied;
} KnownTable;

KnownTable *follow_known(Rulebook *book, uint32_t id);
void follow_forget_known(Rulebook *book);

/* Call this after any change to a lineage. */
void follow_save(Rulebook *book, Lineage *lineage);

/* Takes the look at all tables with which a session begins. */
void follow_first_look(Rulebook *book, const Look *look);

/*
 * Learns what the description shows, and looks at the catalog if that is not enough. `xid` is the
 * transaction that it has come with, or 0.
 */
bool follow_description(Rulebook *book, const Table *table, Lsn at, uint64_t xid,
                        Error *error) MUST_CHECK;

/* This is in rulebook.c. It returns the ruling for each column, for free(), and warns of some. */
Ruling *rulebook_judge(Rulebook *book, const Table *table, Lsn at, bool *is_doubtful);

#endif
