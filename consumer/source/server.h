/* Which server this is, and how far its WAL goes. */
#ifndef WALFERRY_SOURCE_SERVER_H
#define WALFERRY_SOURCE_SERVER_H

#include "source/connection.h"

/* The end of the WAL that can be decoded, as an SQL expression. */
#define SQL_WAL_END                                                                                \
    "CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() "                                 \
    "ELSE pg_current_wal_flush_lsn() END"

#define NAME_SIZE 256 /* an identifier of 63 bytes, after conversion to UTF-8 */

typedef struct Server {
    uint64_t system_id;
    uint32_t timeline;
    bool standby;
    Lsn wal_end;
    uint32_t database_oid;
    char database[NAME_SIZE];
    int64_t started; /* microseconds since 1970, like `now` */
    int64_t now;
} Server;

bool server_read(Connection *connection, Server *server, Error *error) MUST_CHECK;

bool server_read_wal_end(Connection *connection, Lsn *lsn, Error *error) MUST_CHECK;

/* Only the timeline, and whether this is a standby. */
bool server_read_timeline(Connection *connection, uint32_t *timeline, bool *standby,
                          Error *error) MUST_CHECK;

/* The stretch of WAL that one timeline holds in this server's past. */
typedef struct TimelineSpan {
    bool known;  /* false if the timeline is not an ancestor of the server's, nor its own */
    Lsn start;   /* 0 for the first timeline */
    Lsn end;     /* 0 for the server's own */
    Lsn current; /* the start of the server's own timeline */
} TimelineSpan;

/* Fails with ERROR_USAGE if the role may not read the history. */
bool server_find_timeline(Connection *connection, const Server *server, uint32_t timeline,
                          TimelineSpan *span, Error *error) MUST_CHECK;

/* The same from the text of the history file of timeline `current`. */
TimelineSpan timeline_span(const char *history, uint32_t current, uint32_t timeline);

/*
 * The next event's commit will end past this, and everything committed so far ends at or before it.
 * Unlike the flush position it covers asynchronous commits.
 */
bool server_read_committed_end(Connection *connection, Lsn *lsn, Error *error) MUST_CHECK;

/* Refuses a server that could take this connection for its synchronous standby. */
bool server_check_asynchronous(Connection *connection, Error *error) MUST_CHECK;
bool standby_names_match(const char *synchronous_standby_names, const char *application_name);

#endif
