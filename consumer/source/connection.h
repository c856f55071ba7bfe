/* A libpq connection with fixed session settings, whose waits end on a signal or a dead server. */
#ifndef WALFERRY_SOURCE_CONNECTION_H
#define WALFERRY_SOURCE_CONNECTION_H

#include <libpq-fe.h>

#include "config/config.h"
#include "source/sql.h"

typedef enum ConnectionKind { CONNECTION_ORDINARY, CONNECTION_REPLICATION } ConnectionKind;

/* One thread at a time may use it. */
typedef struct Connection {
    PGconn *pg;
    const SourceConfig *config;
    ConnectionKind kind;
    bool lacked_publication; /* the server has warned that it went on without one */
    bool ignores_stop;       /* for the queries that an orderly stop itself needs */

    /* If set, called about once a second while a query waits. False abandons the query. */
    bool (*on_wait)(void *context, Error *error);
    void *on_wait_context;
} Connection;

Connection *connection_open(const SourceConfig *config, ConnectionKind kind, Error *error);

/* To the same server as `other`, even if the DSN lists several. */
Connection *connection_open_beside(const Connection *other, ConnectionKind kind, Error *error);

void connection_close(Connection *connection);

/*
 * Runs statements and returns the last result, for PQclear(). Replication connections take no
 * parameters, so any text that is not ours must go through sql_add_literal().
 */
PGresult *connection_query(Connection *connection, Error *error, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* The same for a query that gives exactly one row. */
PGresult *connection_query_row(Connection *connection, Error *error, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* The same for statements whose result is not wanted. */
bool connection_execute(Connection *connection, Error *error, const char *format, ...)
    PRINTF_LIKE(3, 4) MUST_CHECK;

/* For COPY TO: waits until more has been read, and takes its result after the last row. */
bool connection_await_input(Connection *connection, Error *error) MUST_CHECK;
bool connection_finish_copy(Connection *connection, Error *error) MUST_CHECK;

/* Whether a connection that has been silent for long is only waiting for a slow query. */
bool connection_check_alive(const Connection *connection, Error *error) MUST_CHECK;

/* Fills the error from a failed result, or from the connection if that is NULL. Returns false. */
bool connection_fail(const Connection *connection, const PGresult *result, Error *error);

/* For a publication that is missing. PostgreSQL 18 only warns of that, and skips the changes. */
bool connection_fail_on_publication(const Connection *connection, Error *error);

/* Whether the database's encoding has this name. */
bool connection_has_encoding(const Connection *connection, const char *name);

#endif
