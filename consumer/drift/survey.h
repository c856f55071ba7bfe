/* Reads outlines from today's catalog, with what else can tell that a table has changed. */
#ifndef WALFERRY_DRIFT_SURVEY_H
#define WALFERRY_DRIFT_SURVEY_H

#include "catalog/catalog.h"
#include "event/outline.h"
#include "position/state.h"

typedef Walferry__V1__Fingerprint Fingerprint;
typedef Walferry__V1__ColumnFingerprint ColumnFingerprint;

/* It and all that it points to are valid only during the call that passes it. */
typedef struct Surveyed {
    const CatalogTable *found;
    Outline outline; /* It is selected if its name is, whether or not it is published. */
    Roster roster;
    Fingerprint fingerprint;
    const char **labels; /* for each column, as survey_hash_labels() takes them */
    bool *has_missing;   /* for each column */

    uint32_t xid; /* of the last change to its row in pg_class */
    bool is_born; /* It has had its names, its file and its publication since its creation. */
    bool is_rewritten_in_place; /* It may have got its file after its name and its listing. */
    bool can_be_unlogged;       /* It is not listed in the publication, which would forbid that. */
} Surveyed;

/* Sets the `version` of each of the catalog's tables. */
bool survey_read_versions(Connection *connection, Catalog *catalog, Error *error) MUST_CHECK;

/* Says whether the leaf looks like one that MERGE PARTITIONS or SPLIT PARTITION has made. */
bool survey_may_hold_moved_rows(Connection *connection, uint32_t id, bool *may,
                                Error *error) MUST_CHECK;

/* Returns Fingerprint.version of the table's stored fingerprint, or 0 if it has none. */
uint64_t survey_stored_version(const TableState *table);

/*
 * Passes each of these tables of the catalog to `take`, unless it has been dropped or renamed since
 * the catalog was read.
 */
bool survey_read(Connection *connection, const Selection *selection, const Catalog *catalog,
                 const CatalogTable *const *tables, size_t count,
                 bool (*take)(void *context, Surveyed *table, Error *error), void *context,
                 Error *error) MUST_CHECK;

/* Call this once the outline has lost columns. `kept` has an item for each that it had before. */
void surveyed_keep_columns(Surveyed *table, const bool *kept);

/* Hashes the first `*count` of a column's labels at most, and sets `*count` to how many it took. */
uint64_t survey_hash_labels(const char *labels, uint32_t *count);

#endif
