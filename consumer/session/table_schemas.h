/* Works out the schemas that the daemon would give the tables as they are now. */
#ifndef WALFERRY_SESSION_TABLE_SCHEMAS_H
#define WALFERRY_SESSION_TABLE_SCHEMAS_H

#include "session/session.h"

/* This gets a table as it is published, and what the format has prepared for it. */
typedef bool (*SchemaVisitor)(void *context, Encoder *encoder, const Table *table, void *prepared,
                              Error *error);

/*
 * Visits each selected table that matches the patterns, or all but the outboxes if there are none.
 * Of partitions that go under their root it visits one. The format must have schemas, and the
 * session must be connected. Its numberings are brought up to date in memory.
 */
bool session_visit_schemas(Session *session, const char *patterns, SchemaVisitor visit,
                           void *context, Error *error) MUST_CHECK;

/*
 * Call this when the state has been bound to another database. It matches the stored fields to the
 * columns by name now, so that a later rename is followed.
 */
void session_rebind_fields(Session *session);

/* Call this when a lost state is replaced. It warns if nothing else has the fields' numbers. */
void session_warn_of_lost_fields(const Session *session);

#endif
