/* Works out the schemas that the daemon would give the tables as they are now, and changes nothing.
 */
#ifndef WALFERRY_SESSION_TABLE_SCHEMAS_H
#define WALFERRY_SESSION_TABLE_SCHEMAS_H

#include "session/session.h"

/* This gets a table as it is published, and what the format has prepared for it. */
typedef bool (*SchemaVisitor)(void *context, Encoder *encoder, const Table *table, void *prepared,
                              Error *error);

/*
 * Visits each selected table that matches the patterns, or all but the outboxes if there are none.
 * Of partitions that go under their root it visits one. The format must have schemas, and the
 * session must be connected. Its state is changed in memory, and must not be committed.
 */
bool session_visit_schemas(Session *session, const char *patterns, SchemaVisitor visit,
                           void *context, Error *error) MUST_CHECK;

#endif
