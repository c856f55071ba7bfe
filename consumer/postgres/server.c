#include "postgres/server.h"

#include <stdlib.h>
#include <strings.h>

#include "postgres/wal_level.h"

/* A WAL page begins with a header, which is longer on a segment's first page. */
enum { PAGE_HEADER = 24, SEGMENT_HEADER = 40 };

bool server_read_wal_end(Connection *connection, Lsn *lsn, Error *error)
{
    PGresult *result = connection_query_row(connection, error, "SELECT " SQL_WAL_END);

    if (result == NULL)
        return false;
    *lsn = result_lsn(result, 0, 0);
    PQclear(result);
    return true;
}

/* These are feature_not_supported and insufficient_privilege. */
static bool is_refusal(const Error *error)
{
    return error_has_sqlstate(error, "0A000") || error_has_sqlstate(error, "42501");
}

/* Takes a result, or NULL, that has the timeline in its second column. */
static bool take_timeline(PGresult *result, uint32_t *timeline)
{
    if (result == NULL)
        return false;
    *timeline = result_id(result, 0, 1);
    PQclear(result);
    return true;
}

static bool identify_timeline(Connection *connection, uint32_t *timeline, Error *error)
{
    return take_timeline(connection_query_row(connection, error, "IDENTIFY_SYSTEM"), timeline);
}

/*
 * A promotion notes the new timeline as that of the minimum recovery point, and the next checkpoint
 * moves it to its own member. Reading them in that order is exact on a primary, and needs no
 * pg_walfile_name(), which Aurora refuses.
 *
 * On a standby the control file follows replay with some delay. The receiver is never behind, but
 * only a role with pg_read_all_stats sees it.
 */
static bool read_control_timeline(Connection *connection, bool standby, uint32_t *timeline,
                                  Error *error)
{
    return take_timeline(
        connection_query_row(connection, error,
                             "SELECT NULL, greatest((pg_control_recovery())."
                             "min_recovery_end_timeline, (pg_control_checkpoint()).timeline_id%s)",
                             standby ? ", (SELECT received_tli FROM pg_stat_wal_receiver)" : ""),
        timeline);
}

/* `error` holds the refusal. A guess at the timeline would blind the guards, so none is made. */
static bool identify_timeline_beside(const Connection *connection, uint32_t *timeline, Error *error)
{
    Error cause;
    Connection *other = connection_open_beside(connection, CONNECTION_REPLICATION, &cause);
    bool ok = other != NULL && identify_timeline(other, timeline, &cause);

    connection_close(other);
    return ok || error_advise(error, cause.kind,
                              "so the timeline has to come from a replication connection: %s",
                              cause.message);
}

bool server_read_timeline(Connection *connection, uint32_t *timeline, bool *standby, Error *error)
{
    PGresult *result = connection_query_row(connection, error, "SELECT pg_is_in_recovery()");

    if (result == NULL)
        return false;
    *standby = result_bool(result, 0, 0);
    PQclear(result);
    if (connection->kind == CONNECTION_REPLICATION)
        return identify_timeline(connection, timeline, error);
    return read_control_timeline(connection, *standby, timeline, error) ||
           (is_refusal(error) && identify_timeline_beside(connection, timeline, error));
}

/* Aurora tells no position of its WAL on a reader, nor while logical decoding is off. */
static bool explain_unknown_position(Connection *connection, Error *error)
{
    DecodingFacts facts;
    DecodingVerdict verdict;
    Error ignored;

    if (error->sqlstate[0] == '\0' || !decoding_read(connection, &facts, &ignored))
        return false;
    /* During a failover the writer's name can lead to a reader, so a daemon tries again. */
    if (facts.standby && error_has_sqlstate(error, "0A000"))
        return error_advise(error, ERROR_UNREACHABLE,
                            "this replica cannot be read from: point --dsn at the primary, which "
                            "on Aurora is the cluster's writer endpoint");
    verdict = decoding_decide(&facts);
    if (verdict.decoding == DECODING_NEEDS_RESTART)
        return error_advise(error, ERROR_USAGE, "%s; %s", verdict.problem, verdict.fix);
    return false;
}

bool server_read(Connection *connection, Server *server, Error *error)
{
    PGresult *result = connection_query_row(
        connection, error,
        "SELECT (pg_control_system()).system_identifier, " SQL_WAL_END ", oid, datname,"
        " (extract(epoch FROM pg_postmaster_start_time()) * 1000000)::bigint,"
        " (extract(epoch FROM clock_timestamp()) * 1000000)::bigint"
        " FROM pg_database WHERE datname = current_database()");

    if (result == NULL)
        return explain_unknown_position(connection, error);
    server->system_id = (uint64_t)result_number(result, 0, 0);
    server->wal_end = result_lsn(result, 0, 1);
    server->database_oid = result_id(result, 0, 2);
    print_to(server->database, sizeof(server->database), "%s", PQgetvalue(result, 0, 3));
    server->started = result_number(result, 0, 4);
    server->now = result_number(result, 0, 5);
    PQclear(result);
    /*
     * The timeline is read after the end of WAL. In the other order, a promotion in between would
     * put that position on the old timeline.
     */
    return server_read_timeline(connection, &server->timeline, &server->standby, error);
}

/* Each line is "<timeline> TAB <where it ended> TAB <reason>", oldest first. */
TimelineSpan timeline_span(const char *history, uint32_t current, uint32_t timeline)
{
    TimelineSpan span = {0};

    while (*history != '\0') {
        char *rest;
        unsigned long ancestor = strtoul(history, &rest, 10);
        char text[20];
        Lsn end;

        rest += strspn(rest, "\t ");
        print_to(text, sizeof(text), "%.*s", (int)strcspn(rest, "\t \n"), rest);
        if (ancestor != 0 && lsn_parse(text, &end)) {
            if (ancestor == timeline)
                span = (TimelineSpan){.known = true, .start = span.current, .end = end};
            span.current = end;
        }
        history = rest + strcspn(rest, "\n");
        history += strspn(history, "\n");
    }
    if (timeline == current)
        return (TimelineSpan){.known = true, .start = span.current, .current = span.current};
    return span;
}

/* A managed service lets nobody put a file back, or grant the reading of one. */
static bool explain_unread_history(Connection *connection, Error *error)
{
    bool is_missing = error_has_sqlstate(error, "58P01");
    bool is_sender = connection->kind == CONNECTION_REPLICATION;
    bool is_hosted;

    if (!is_missing && !is_refusal(error))
        return false;
    is_hosted = hosting_guess(connection) != NULL;
    if (is_missing && !is_hosted)
        return error_advise(error, ERROR_USAGE, "put the history file back from the archive");
    if (is_missing || is_sender)
        return error_advise(error, ERROR_USAGE,
                            "after a failover, run `walferry position set` to accept any gap, and "
                            "then `walferry verify --repair`");
    if (is_hosted || error_has_sqlstate(error, "0A000"))
        return error_advise(error, ERROR_USAGE,
                            "start with source.transport = stream, whose connection may read it");
    return error_advise(error, ERROR_USAGE,
                        "run GRANT EXECUTE ON FUNCTION pg_read_file(text) TO this role");
}

bool server_find_timeline(Connection *connection, const Server *server, uint32_t timeline,
                          TimelineSpan *span, Error *error)
{
    PGresult *result;

    if (server->timeline == 1) {
        *span = timeline_span("", 1, timeline);
        return true;
    }
    if (connection->kind == CONNECTION_REPLICATION)
        result = connection_query_row(connection, error, "TIMELINE_HISTORY %u", server->timeline);
    else
        result = connection_query_row(connection, error,
                                      "SELECT NULL, pg_read_file('pg_wal/%08X.history')",
                                      server->timeline);
    if (result == NULL)
        return explain_unread_history(connection, error);
    *span = timeline_span(PQgetvalue(result, 0, 1), server->timeline, timeline);
    PQclear(result);
    return true;
}

bool server_read_committed_end(Connection *connection, Lsn *lsn, Error *error)
{
    PGresult *result = connection_query_row(
        connection, error,
        "SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()"
        " ELSE pg_current_wal_insert_lsn() END, current_setting('wal_block_size'),"
        " pg_size_bytes(current_setting('wal_segment_size'))");
    Lsn page_size;
    Lsn segment_size;

    if (result == NULL)
        return false;
    *lsn = result_lsn(result, 0, 0);
    page_size = (Lsn)result_number(result, 0, 1);
    segment_size = (Lsn)result_number(result, 0, 2);
    PQclear(result);
    /* On a fresh page the insert position is past a header that no record's end will cover. */
    if (segment_size > 0 && *lsn % segment_size == SEGMENT_HEADER)
        *lsn -= SEGMENT_HEADER;
    else if (page_size > 0 && *lsn % page_size == PAGE_HEADER)
        *lsn -= PAGE_HEADER;
    return true;
}

/* Reads one word, number, star or quoted name, and returns what follows it. */
static const char *read_token(const char *text, Buffer *token, bool *quoted)
{
    token->size = 0;
    *quoted = *text == '"';
    if (!*quoted) {
        size_t length = strcspn(text, " \t\r\n,()\"");

        buffer_add(token, text, length);
        return text + (length > 0 ? length : 1);
    }
    for (text++; *text != '\0'; text++) {
        if (*text == '"' && *++text != '"')
            break;
        buffer_add_char(token, *text);
    }
    return text;
}

/* The setting is "a, b" or "[FIRST | ANY] n (a, b)"; names match in any letter case. */
bool standby_names_match(const char *names, const char *application_name)
{
    Buffer token = {0};
    bool match = false;

    while (*names != '\0') {
        bool quoted;

        if (*names == '(')
            match = false; /* what came before was the method and the count */
        names = read_token(names, &token, &quoted);
        if (token.size > 0 || quoted)
            match |= strcmp(buffer_text(&token), "*") == 0 ||
                     strcasecmp(buffer_text(&token), application_name) == 0;
    }
    buffer_free(&token);
    return match;
}

bool server_check_asynchronous(Connection *connection, const SourceConfig *config, Error *error)
{
    PGresult *result;
    bool ok;

    if (config->allow_synchronous || config->transport != TRANSPORT_STREAM)
        return true;
    result = connection_query_row(connection, error,
                                  "SELECT current_setting('synchronous_standby_names'),"
                                  " current_setting('application_name'), pg_is_in_recovery()");
    if (result == NULL)
        return false;
    /* Senders on a standby are never synchronous, and a promotion repeats this check. */
    ok = result_bool(result, 0, 2) ||
         !standby_names_match(PQgetvalue(result, 0, 0), PQgetvalue(result, 0, 1));
    if (!ok)
        error_set(
            error, ERROR_USAGE,
            "synchronous_standby_names = '%s' matches this connection (application_name \"%s\"), "
            "so commits would wait for walferry in the place of a real standby; list the "
            "standbys by name, or set source.transport = sql, or source.allow_synchronous = on",
            PQgetvalue(result, 0, 0), PQgetvalue(result, 0, 1));
    PQclear(result);
    return ok;
}

enum { FIRST_MAJOR = 14, MINORS_PER_MAJOR = 10000 };

typedef struct FixedMinors {
    int concurrent_ddl;
    int advance;
} FixedMinors;

/*
 * Returns the first minor release that is free of each fault. Later major versions never had them.
 */
static FixedMinors fixed_in(int version)
{
    static const FixedMinors minors[] = {{19, 18}, {14, 13}, {10, 9}, {6, 5}}; /* 14 to 17 */
    int place = version / MINORS_PER_MAJOR - FIRST_MAJOR;

    return place >= 0 && (size_t)place < LENGTH_OF(minors) ? minors[place] : (FixedMinors){0};
}

bool release_misses_concurrent_ddl(int version)
{
    return version % MINORS_PER_MAJOR < fixed_in(version).concurrent_ddl;
}

bool release_check_concurrent_ddl(int version, bool uses_publication, Error *error)
{
    int major = version / MINORS_PER_MAJOR;

    if (!release_misses_concurrent_ddl(version))
        return true;
    return fail(error, ERROR_USAGE,
                "PostgreSQL %d.%d can miss DDL that commits while a transaction is writing to a "
                "table: %sa table whose schema is renamed keeps the old name, so its later changes "
                "go to the wrong topic or are lost; upgrade the server to %d.%d or later",
                major, version % MINORS_PER_MAJOR,
                uses_publication
                    ? "a table that you add to the publication loses all its later changes, and "
                    : "",
                major, fixed_in(version).concurrent_ddl);
}

bool release_check_advance(int version, TransportChoice transport, Error *error)
{
    int major = version / MINORS_PER_MAJOR;
    int minor = version % MINORS_PER_MAJOR;

    if (transport != TRANSPORT_SQL || minor >= fixed_in(version).advance)
        return true;
    return fail(error, ERROR_USAGE,
                "on PostgreSQL %d.%d, advancing a slot as source.transport = sql does can let "
                "VACUUM remove catalog rows that the slot needs, and its unread changes are then "
                "lost; upgrade the server to %d.%d or later, or set source.transport = stream",
                major, minor, major, fixed_in(version).advance);
}
