/*
 * Tells a server that has our past from one that was restored from a copy and has written another.
 *
 * Such a server has the same system identifier and timeline, its slot is behind as after any crash,
 * and in time its WAL grows past the stored position. Only the content differs.
 */
#ifndef WALFERRY_SOURCE_LANDMARK_H
#define WALFERRY_SOURCE_LANDMARK_H

#include "source/connection.h"
#include "source/plugin.h"

/* What the slot holds up to some position. */
typedef struct Sighting {
    Lsn last_lsn;        /* the end of the last transaction, or 0 if there is none */
    int64_t commit_time; /* of the transaction that was asked for, or 0 if it is not there */
} Sighting;

/* Peeks, so the slot stays where it is. */
bool landmark_look(Connection *connection, const char *slot, const Plugin *plugin, Lsn up_to,
                   uint64_t xid, Sighting *sighting, Error *error) MUST_CHECK;

#endif
