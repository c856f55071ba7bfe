/* The publication through which a plugin reads, and what it leaves of the selection. */
#ifndef WALFERRY_SOURCE_PGOUTPUT_PUBLICATION_H
#define WALFERRY_SOURCE_PGOUTPUT_PUBLICATION_H

#include "base/map.h"
#include "catalog/catalog.h"
#include "catalog/relation.h"
#include "postgres/connection.h"

/* This comment marks a publication as made for this slot, and so as ours to change. */
#define OWN_COMMENT "walferry manages this publication for slot "

typedef struct Publication {
    uint32_t oid; /* 0 if there is none */
    bool own;
    bool standby; /* The server is a standby, so nothing can be changed here. */
    bool all_tables;
    bool via_root;
    bool has_generated;   /* it publishes stored generated columns that no list names */
    char unpublished[64]; /* the operations that are selected and that it leaves out */
} Publication;

bool publication_read(Connection *connection, const SourceConfig *config, Publication *publication,
                      Error *error) MUST_CHECK;

/* Returns the publication's name, quoted for SQL. The caller frees it. */
char *publication_quoted_name(const SourceConfig *config);

/* What has to be done to our own publication so that it has the selected tables, and only those. */
typedef struct Upkeep {
    IdMap to_add; /* of bare ids */
    IdMap to_drop;
    IdMap late; /* of those to add, the ones with changes that were not published so far */
} Upkeep;

/* Call upkeep_free() whether or not this succeeds. */
bool publication_plan(Connection *connection, const SourceConfig *config,
                      const Publication *publication, Upkeep *upkeep, Error *error) MUST_CHECK;
void upkeep_free(Upkeep *upkeep);

/* Refuses a publication that would send a selected table's changes under the name of its root. */
bool publication_check_names_leaves(Connection *connection, const SourceConfig *config,
                                    const Publication *publication, Error *error) MUST_CHECK;

/* Whether pgoutput, on this connection, has come to changes that are older than the publication. */
bool publication_was_missed(const Connection *connection);

/* Fills the error for such changes. Returns false. */
bool publication_fail_as_missing(const SourceConfig *config, Error *error);

/* Unselects the tables that the publication lacks, and tells the catalog about the publication. */
bool publication_narrow(Connection *connection, const SourceConfig *config, bool for_pgoutput,
                        Catalog *catalog, Error *error) MUST_CHECK;

/* Adds the bare ids of the tables that have a row filter, or an ancestor with one. */
bool publication_find_filtered(Connection *connection, const Publication *publication,
                               IdMap *tables, Error *error) MUST_CHECK;

/*
 * Describes a table with only the columns that are published. Printing a row filter would wait for
 * the table's lock, so the filter is read only if the caller has `locked` the table.
 */
Relation *publication_read_relation(Connection *connection, const SourceConfig *config, uint32_t id,
                                    bool locked, Error *error);

/* These do for pgoutput what the functions of source.h with these names promise. */
bool publication_prepare(Connection *connection, const SourceConfig *config, bool copies,
                         Error *error);
bool publication_add_tables(Connection *connection, const SourceConfig *config, bool copies,
                            Error *error);
bool publication_release(Connection *connection, const SourceConfig *config, Error *error);

#endif
