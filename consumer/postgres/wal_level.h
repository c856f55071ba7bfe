/*
 * Whether a server can decode, and what it takes if it cannot.
 *
 * From PostgreSQL 19 the first logical slot turns decoding on at wal_level = replica. Such a server
 * is known by its setting effective_wal_level, never by its version.
 */
#ifndef WALFERRY_POSTGRES_WAL_LEVEL_H
#define WALFERRY_POSTGRES_WAL_LEVEL_H

#include "postgres/hosting.h"

typedef enum WalLevel { WAL_NO_SETTING, WAL_MINIMAL, WAL_REPLICA, WAL_LOGICAL } WalLevel;

typedef struct DecodingFacts {
    WalLevel wal_level;
    WalLevel effective_wal_level;
    bool standby;
    bool before_16;
    int valid_slots;        /* logical ones, in any database */
    const Hosting *hosting; /* NULL unless a managed service runs the server */

    /* The caller sets this if the server has just refused to decode because of its WAL level. */
    bool refused;
} DecodingFacts;

typedef enum Decoding {
    DECODING_ON,
    DECODING_ON_DEMAND,      /* creating a slot turns it on */
    DECODING_AWAITS_PRIMARY, /* a standby, whose primary has not turned it on */
    DECODING_SETTLING,       /* about to be on, as around a promotion: try again */
    DECODING_NEEDS_RESTART,
    DECODING_NEEDS_PRIMARY /* a standby too old to decode */
} Decoding;

typedef struct DecodingVerdict {
    Decoding decoding;

    /* These texts are constants. They are NULL if a slot can be created now. */
    const char *problem;
    const char *fix;
    const char *sql; /* the statement within `fix`, if it has one */
} DecodingVerdict;

bool decoding_read(Connection *connection, DecodingFacts *facts, Error *error) MUST_CHECK;

DecodingVerdict decoding_decide(const DecodingFacts *facts);

/* Passes if a slot can be created now. The error is transient if waiting may help. */
bool decoding_check(DecodingVerdict verdict, Error *error) MUST_CHECK;

/* Returns whether the server turns decoding off once one more valid slot is dropped. */
bool decoding_ends_with_slot(const DecodingFacts *facts);

#endif
