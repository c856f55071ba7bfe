/*
 * Tells whether the catalog's rows for a table have changed, at far less cost than reading them.
 *
 * After any change to a publication, pgoutput describes every table again. A description that is
 * the same as before can still hide a new root or key, so the catalog has to be asked. But one
 * question about all tables serves for every transaction that had committed by then.
 */
#ifndef WALFERRY_SOURCE_PGOUTPUT_VERSIONS_H
#define WALFERRY_SOURCE_PGOUTPUT_VERSIONS_H

#include "base/map.h"
#include "postgres/connection.h"
#include "postgres/view.h"

/* This is the latest answer. All zeroes is none. */
typedef struct TableVersions {
    View view;
    IdMap tables;
    int asked_in_backlog; /* the questions in a row whose transaction the view already saw */
} TableVersions;

/*
 * Sets `version` to a number that is the same for two transactions only if the catalog described
 * the table alike after both. It is 0 if that cannot be told, as for a table that has been dropped.
 */
bool table_versions_find(TableVersions *versions, Connection *connection, const Event *transaction,
                         uint32_t table_id, uint64_t *version, Error *error) MUST_CHECK;

void table_versions_free(TableVersions *versions);

#endif
