/* What pgoutput's decoder has to ask the server, apart from it so that it can run without one. */
#ifndef WALFERRY_SOURCE_PGOUTPUT_LOOKUP_H
#define WALFERRY_SOURCE_PGOUTPUT_LOOKUP_H

#include "base/id_map.h"
#include "source/connection.h"
#include "source/pgoutput_table.h"

typedef struct TableQuestion {
    const SentRelation *sent;
    IdMap *types;         /* of SentType */
    const Table *earlier; /* the description that is being replaced, or NULL */
    uint64_t xid;         /* of the transaction that is being read */
} TableQuestion;

typedef struct Lookup {
    Connection *connection;
    bool (*next_xid)(Connection *connection, uint64_t *xid, Error *error);

    /* Call table_facts_free() whether or not this succeeds. */
    bool (*table)(Connection *connection, const TableQuestion *question, TableFacts *facts,
                  Error *error);
} Lookup;

Lookup lookup_on(Connection *connection);

/* Returns once the catalog shows what this streamed transaction did. */
bool await_visibility(Connection *connection, uint64_t xid, Error *error) MUST_CHECK;

#endif
