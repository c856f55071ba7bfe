/* The questions that pgoutput's decoder asks the server. A test can answer them without one. */
#ifndef WALFERRY_SOURCE_PGOUTPUT_LOOKUP_H
#define WALFERRY_SOURCE_PGOUTPUT_LOOKUP_H

#include "base/map.h"
#include "postgres/connection.h"
#include "source/pgoutput/table.h"
#include "source/pgoutput/versions.h"
#include "source/plugin.h"

typedef struct TableQuestion {
    const SourceConfig *config;
    const SentRelation *sent;
    IdMap *types;         /* of SentType */
    const Table *earlier; /* the description that is being replaced, or NULL */
    uint64_t xid;         /* of the transaction that is being read */
} TableQuestion;

typedef struct Lookup {
    Connection *connection;
    bool (*next_xid)(Connection *connection, uint64_t *xid, Error *error);
    bool (*version)(TableVersions *versions, Connection *connection, const Event *transaction,
                    uint32_t table_id, uint64_t *version, Error *error);

    /* Call table_facts_free() whether or not this succeeds. */
    bool (*table)(Connection *connection, const TableQuestion *question, TableFacts *facts,
                  Error *error);
} Lookup;

Lookup lookup_on(Connection *connection);

/* Opens pgoutput's decoder with any answers to its questions, so that a fuzzer can give them. */
Decoder *pgoutput_open_decoder(const Source *source, Lookup lookup, bool utf8_database,
                               EventHandler handler);

#endif
