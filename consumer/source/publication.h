/* The publication through which pgoutput reads, and what it leaves of the selection. */
#ifndef WALFERRY_SOURCE_PUBLICATION_H
#define WALFERRY_SOURCE_PUBLICATION_H

#include "base/id_map.h"
#include "source/catalog.h"
#include "source/plugin.h"

/* It marks a publication as made for this slot, and so as ours to change. */
#define OWN_COMMENT "walferry manages this publication for slot "

typedef struct Publication {
    uint32_t oid; /* 0 if there is none */
    bool own;
    bool standby; /* the server is one, so nothing can be changed here */
    bool all_tables;
    bool via_root;
    bool has_generated;   /* it publishes stored generated columns that no list names */
    char unpublished[64]; /* the operations that are selected and that it leaves out */
} Publication;

bool publication_read(Connection *connection, Publication *publication, Error *error) MUST_CHECK;

/* For SQL. Free it. */
char *publication_quoted_name(const Connection *connection);

/* What has to be done to our own publication so that it has the selected tables, and only those. */
typedef struct Upkeep {
    IdMap to_add; /* of bare ids */
    IdMap to_drop;
    IdMap late; /* of those to add, the ones with changes that were not published so far */
} Upkeep;

/* Call upkeep_free() whether or not this succeeds. */
bool publication_plan(Connection *connection, const Publication *publication, Upkeep *upkeep,
                      Error *error) MUST_CHECK;
void upkeep_free(Upkeep *upkeep);

/* These are the members of Plugin of the same names. */
bool publication_check(Connection *connection, PluginUse use, Error *error);
bool publication_narrow(Connection *connection, Catalog *catalog, Error *error);
bool publication_limit_table(Connection *connection, uint32_t id, TableLimits *limits,
                             Error *error);

#endif
