/*
 * Two things hold for every connection that this file hands out. Its session has our settings, so
 * the defaults of a role or a database cannot change what we read. And no wait for a result is
 * endless: it ends on a stop, or when the server has been silent and is not at work for us.
 *
 * A connection goes through these states:
 *
 *   logged in   libpq has connected, and the session still has the role's settings
 *   ready       no pooler shares the session, and its settings are fixed
 *   waiting     a query is out, and connection_await_input() polls for the answer
 *   copying     the server sends COPY data, which the caller reads through libpq
 *
 * An error that the server reports leaves the connection ready. After a wait has been given up,
 * results may be left unread, and the connection is good only for closing.
 *
 * A query has no time limit, because creating a slot may rightly take hours. For example, with
 * source.timeout at 60 s, a new slot waits for an old transaction. After each silent minute a
 * second connection looks into pg_stat_activity, finds our process waiting for a lock, and the wait
 * goes on. Had a firewall dropped the answer, the process would be idle or gone. The query would
 * then fail with a transient error, and the daemon would start over.
 */
#include "postgres/connection.h"

#include <errno.h>
#include <inttypes.h>
#include <libpq-fe.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "event/text_value.h"
#include "observe/log.h"
#include "postgres/login.h"
#include "service/signals.h"
#include "service/watchdog.h"

#define CANCEL_WAIT SECONDS(3)

enum { SET_UP_TRIES = 10 };

static void note_report(Connection *connection, const PGresult *report)
{
    const char *function = PQresultErrorField(report, PG_DIAG_SOURCE_FUNCTION);

    if (function != NULL)
        (void)name_map_obtain(&connection->reporters, function, sizeof(char *));
}

bool connection_has_report_from(const Connection *connection, const char *function)
{
    return name_map_find(&connection->reporters, function) != NULL;
}

/*
 * A query's own errors come as results. Notices are warnings, or the server ending an idle session.
 */
static void on_notice(void *context, const PGresult *notice)
{
    const char *severity = PQresultErrorField(notice, PG_DIAG_SEVERITY_NONLOCALIZED);
    const char *message = PQresultErrorField(notice, PG_DIAG_MESSAGE_PRIMARY);
    bool serious = severity != NULL && (!strcmp(severity, "WARNING") || !strcmp(severity, "FATAL"));

    note_report(context, notice);
    log_at(serious ? LEVEL_WARNING : LEVEL_DEBUG, "PostgreSQL says: %s",
           message != NULL ? message : "");
}

/*
 * This begins the queries that run before the settings are fixed. A standby refuses any SELECT in a
 * serializable transaction, and a role's statement_timeout may be too short for one.
 */
#define SQL_DESPITE_DEFAULTS                                                                       \
    "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0;"

/*
 * A role's or a database's defaults must not change what we read or cut our waits short. The join
 * skips the settings that this version lacks. A SQL_ASCII server would refuse to send its invalid
 * bytes as UTF-8.
 */
static bool fix_settings(Connection *connection, Error *error)
{
    return connection_execute(
        connection, error,
        SQL_DESPITE_DEFAULTS
        "SET search_path = pg_catalog, pg_temp;"
        "SET standard_conforming_strings = on;" SQL_FIXED_SETTINGS
        "SELECT set_config(name, value, false) FROM pg_settings JOIN (VALUES"
        " ('client_encoding', CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII'"
        "                     ELSE 'UTF8' END),"
        " ('default_transaction_isolation', 'read committed'), ('quote_all_identifiers', 'off'),"
        " ('statement_timeout', '0'), ('lock_timeout', '0'), ('transaction_timeout', '0'),"
        " ('idle_session_timeout', '0'), ('client_min_messages', 'warning'), ('jit', 'off'),"
        " ('exit_on_error', 'off'),"
        " ('idle_in_transaction_session_timeout', '%" PRId64 "'),"
        " ('tcp_user_timeout', '%" PRId64 "')) AS fixed (name, value) USING (name)",
        connection->config->timeout, connection->config->timeout);
}

/* The session that this returns still has the role's settings. */
static Connection *log_in(const ConnectionConfig *config, ConnectionKind kind, const PGconn *beside,
                          Error *error)
{
    PGconn *pg = login_connect(config, kind == CONNECTION_REPLICATION, beside, error);
    Connection *connection;

    if (pg == NULL)
        return NULL;
    if (PQserverVersion(pg) < 140000) {
        error_set(error, ERROR_USAGE, "the server is older than PostgreSQL 14; upgrade it");
        PQfinish(pg);
        return NULL;
    }
    connection = xcalloc(1, sizeof(*connection));
    connection->config = config;
    connection->kind = kind;
    connection->pg = pg;
    (void)PQsetNoticeReceiver(pg, on_notice, connection);
    return connection;
}

static bool read_pid(Connection *connection, int *pid, Error *error)
{
    PGresult *result = connection_query_row(
        connection, error, SQL_DESPITE_DEFAULTS "SELECT pg_catalog.pg_backend_pid()");

    if (result == NULL)
        return false;
    *pid = (int)result_number(result, 0, 0);
    PQclear(result);
    return true;
}

bool connection_is_pooled(const Connection *connection)
{
    return connection->kind == CONNECTION_ORDINARY &&
           connection->pid != PQbackendPID(connection->pg);
}

/*
 * A pooler that lends sessions by the transaction would hand our settings and our lock to other
 * clients. It gives itself away when two clients take turns. Whether it lends the session that has
 * been idle for the shortest time or for the longest, either one client sees its server process
 * change, or both see the same one.
 */
static bool check_own_session(Connection *connection, Error *error)
{
    Connection *other = log_in(connection->config, CONNECTION_ORDINARY, connection->pg, error);
    int other_again = 0;
    int own_again = 0;
    bool ok = other != NULL && read_pid(other, &other->pid, error) &&
              read_pid(other, &other_again, error) && read_pid(connection, &own_again, error);

    if (ok && (other->pid == connection->pid || other_again != other->pid ||
               own_again != connection->pid))
        ok = fail(error, ERROR_USAGE,
                  "a pooler shares this connection's session with other clients, so walferry's "
                  "lock and settings would reach them; point --dsn (source.dsn) at the server "
                  "itself, or at a pool in session mode");
    connection_close(other);
    return ok;
}

static bool set_up(Connection *connection, bool is_first, Error *error)
{
    if (!read_pid(connection, &connection->pid, error))
        return false;
    if (is_first && connection_is_pooled(connection) && !check_own_session(connection, error))
        return false;
    if (!fix_settings(connection, error))
        return false;
    /*
     * This has the server end the query of a daemon that was killed, which would otherwise keep
     * its lock. A server whose operating system cannot do that refuses the value, which is no
     * failure.
     */
    if (connection_execute(connection, error, "SET client_connection_check_interval = '1s'"))
        return true;
    return error_has_sqlstate(error, "22023");
}

/* On a busy server, a role's statement_timeout can cancel the very statement that turns it off. */
static Connection *connect_to(const ConnectionConfig *config, ConnectionKind kind,
                              const PGconn *beside, Error *error)
{
    for (int tries = 1;; tries++) {
        Connection *connection = log_in(config, kind, beside, error);

        if (connection == NULL || set_up(connection, beside == NULL, error))
            return connection;
        connection_close(connection);
        if (tries == SET_UP_TRIES || !error_has_sqlstate(error, "57014")) /* query_canceled */
            return NULL;
    }
}

Connection *connection_open(const ConnectionConfig *config, ConnectionKind kind, Error *error)
{
    return connect_to(config, kind, NULL, error);
}

Connection *connection_open_beside(const Connection *other, ConnectionKind kind, Error *error)
{
    return connect_to(other->config, kind, other->pg, error);
}

Connection *connection_open_as(const ConnectionConfig *login, const Connection *other, Error *error)
{
    Connection *connection;

    if (*login->dsn == '\0')
        return connection_open_beside(other, CONNECTION_ORDINARY, error);
    connection = connect_to(login, CONNECTION_ORDINARY, other->pg, error);
    if (connection == NULL && (error->kind == ERROR_USAGE || error->login_refused))
        (void)error_advise(error, error->kind,
                           "this is the login of snapshot.dsn, so mend that one");
    return connection;
}

void connection_close(Connection *connection)
{
    if (connection == NULL)
        return;
    PQfinish(connection->pg);
    name_map_clear(&connection->reporters);
    free(connection);
}

bool connection_has_encoding(const Connection *connection, const char *name)
{
    const char *encoding = PQparameterStatus(connection->pg, "server_encoding");

    return encoding != NULL && strcmp(encoding, name) == 0;
}

/*
 * libpq has no code for its own errors, so only the words show that a message did not fit into
 * memory. It hangs up then, which would otherwise look like a lost connection.
 */
static bool is_about_memory(const char *message)
{
    return strstr(message, "cannot allocate memory") != NULL ||
           strstr(message, "out of memory") != NULL;
}

static bool fail_in_libpq(const Connection *connection, const PGresult *result, Error *error)
{
    const char *message = PQerrorMessage(connection->pg);

    /* A message from the server, even one about its own memory, follows a severity and ":  ". */
    if (strstr(message, ":  ") == NULL &&
        (is_about_memory(message) || is_about_memory(PQresultErrorMessage(result))))
        return fail(error, ERROR_FAILED,
                    "out of memory for a row from PostgreSQL; raise walferry's memory limit or, "
                    "for a change that the walferry plugin sends, lower source.max_row_size");
    return fail(error, ERROR_TRANSIENT, "lost the connection to PostgreSQL: %.*s",
                (int)strcspn(message, "\n"), message);
}

bool connection_fail(Connection *connection, const PGresult *result, Error *error)
{
    const char *sqlstate = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    const char *message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
    const char *detail = PQresultErrorField(result, PG_DIAG_MESSAGE_DETAIL);
    const char *hint = PQresultErrorField(result, PG_DIAG_MESSAGE_HINT);

    if (sqlstate == NULL || message == NULL)
        return fail_in_libpq(connection, result, error);
    error_set(error, ERROR_TRANSIENT, "PostgreSQL says: %s%s%s%s%s", message,
              detail != NULL ? ". " : "", detail != NULL ? detail : "",
              hint == NULL     ? ""
              : detail != NULL ? " "
                               : ". ",
              hint != NULL ? hint : "");
    print_to(error->sqlstate, sizeof(error->sqlstate), "%s", sqlstate);
    note_report(connection, result);
    /* These are insufficient_privilege, invalid_parameter_value and untranslatable_character. */
    if (error_has_sqlstate(error, "42501") || error_has_sqlstate(error, "22023") ||
        error_has_sqlstate(error, "22P05"))
        error->kind = ERROR_USAGE;
    return false;
}

/*
 * Asks over a second connection whether our server process is at work. A default for `role` would
 * hide our own sessions from us, so the role is reset. With track_activities off the state is
 * "disabled", but the wait event still shows a session that waits for its client.
 */
static bool ask_if_working(const Connection *connection, bool *working, Error *error)
{
    Connection *probe = connection_open_beside(connection, CONNECTION_ORDINARY, error);
    PGresult *result = NULL;
    bool answered;

    if (probe != NULL)
        result =
            connection_query(probe, error,
                             "SET ROLE NONE; SELECT FROM pg_stat_activity WHERE pid = %d"
                             " AND state IN ('active', 'disabled')"
                             " AND coalesce(wait_event_type, '') NOT IN ('Client', 'Activity')",
                             connection->pid);
    answered = result != NULL;
    *working = answered && PQntuples(result) == 1;
    PQclear(result);
    connection_close(probe);
    return answered;
}

/* Silence alone cannot tell a slow query from a dead connection, but a second connection can. */
bool connection_check_alive(const Connection *connection, Error *error)
{
    static _Thread_local bool probing;
    double seconds = (double)connection->config->timeout / 1000;
    bool working = false;
    bool answered = true;
    Error cause;

    if (!probing) {
        probing = true;
        answered = ask_if_working(connection, &working, &cause);
        probing = false;
    }
    if (!answered)
        return fail(error, ERROR_TRANSIENT,
                    "PostgreSQL has not answered for %.1f s (source.timeout), and another "
                    "connection could not ask whether it is at work: %s",
                    seconds, cause.message);
    /* A query that has ended while the other connection was being made has sent its answer. */
    if (working || poll(&(struct pollfd){PQsocket(connection->pg), POLLIN, 0}, 1, 0) > 0)
        return true;
    return fail(error, ERROR_TRANSIENT, "PostgreSQL has not answered for %.1f s (source.timeout)",
                seconds);
}

/* Waits for input until `until`, and reads it. `heard` tells whether anything arrived. */
static bool read_input(Connection *connection, Millis until, bool wake_on_stop, bool *heard,
                       Error *error)
{
    struct pollfd fds[] = {{.fd = PQsocket(connection->pg), .events = POLLIN},
                           {.fd = wake_on_stop ? stop_fd() : -1, .events = POLLIN}};

    *heard = false;
    if (PQstatus(connection->pg) != CONNECTION_OK)
        return connection_fail(connection, NULL, error);
    if (poll(fds, LENGTH_OF(fds), clock_until(until)) < 0 && errno != EINTR)
        return fail(error, ERROR_FAILED, "cannot wait for PostgreSQL: %s", strerror(errno));
    *heard = fds[0].revents != 0;
    if (!*heard || PQconsumeInput(connection->pg))
        return true;
    /*
     * The server's last words may be among what has been read, so the caller may parse that first.
     * If it comes back for more, the check above fails.
     */
    if (PQstatus(connection->pg) != CONNECTION_OK && !PQisBusy(connection->pg))
        return true;
    return connection_fail(connection, NULL, error);
}

/*
 * Cancels the query and waits for that to take effect, so a half-made slot is gone before we exit.
 */
static void cancel_query(Connection *connection)
{
    PGcancel *cancel = PQgetCancel(connection->pg);
    Millis deadline = clock_now() + CANCEL_WAIT;
    char problem[256];
    bool sent = cancel != NULL && PQcancel(cancel, problem, sizeof(problem));
    Error ignored;
    bool heard;

    PQfreeCancel(cancel);
    while (sent && PQisBusy(connection->pg) && clock_now() < deadline)
        sent = read_input(connection, deadline, false, &heard, &ignored);
}

bool connection_await_input(Connection *connection, Error *error)
{
    Millis silent_until = clock_now() + connection->config->timeout;

    for (;;) {
        bool heard;

        watchdog_feed();
        if (!read_input(connection, millis_min(silent_until, clock_now() + SECONDS(1)),
                        !connection->ignores_stop, &heard, error))
            return false;
        if (heard)
            return true;
        if (connection->config->give_up_at != 0 && clock_now() >= connection->config->give_up_at)
            return fail(error, ERROR_TRANSIENT, "PostgreSQL has not answered in time");
        if (clock_now() >= silent_until) {
            if (!connection_check_alive(connection, error))
                return false;
            silent_until = clock_now() + connection->config->timeout;
        }
        if (!connection->ignores_stop && !check_not_stopped(error))
            break;
        if (connection->on_wait != NULL && !connection->on_wait(connection->on_wait_context, error))
            break;
    }
    cancel_query(connection);
    return false;
}

/* Reads all results of a query, and returns the last one, or NULL if any was an error. */
static PGresult *collect_results(Connection *connection, Error *error)
{
    PGresult *last = NULL;
    bool failed = false;
    Error later; /* takes any error after the first, which is the cause */

    for (;;) {
        PGresult *result;
        ExecStatusType status;

        if (PQisBusy(connection->pg)) {
            if (!connection_await_input(connection, failed ? &later : error))
                break;
            continue;
        }
        result = PQgetResult(connection->pg);
        status = PQresultStatus(result);
        if (result == NULL && !failed)
            return last;
        if (result == NULL)
            break;
        PQclear(last);
        last = result;
        if (status == PGRES_COPY_BOTH || status == PGRES_COPY_OUT)
            return last;
        if (status != PGRES_COMMAND_OK && status != PGRES_TUPLES_OK && !failed)
            failed = !connection_fail(connection, result, error);
    }
    PQclear(last);
    return NULL;
}

bool connection_finish_copy(Connection *connection, Error *error)
{
    PGresult *result;
    bool ok;

    if (PQstatus(connection->pg) != CONNECTION_OK)
        return connection_fail(connection, NULL, error);
    result = collect_results(connection, error);
    if (result == NULL)
        return false;
    /* libpq is still copying if it could not hand a row over, and the rest must not be dropped. */
    ok = PQresultStatus(result) == PGRES_COMMAND_OK || connection_fail(connection, NULL, error);
    PQclear(result);
    return ok;
}

static PRINTF_LIKE(3, 0) PGresult *query_with(Connection *connection, Error *error,
                                              const char *format, va_list arguments)
{
    char *sql = xvprintf(format, arguments);
    bool sent = PQsendQuery(connection->pg, sql);

    free(sql);
    if (sent)
        return collect_results(connection, error);
    (void)connection_fail(connection, NULL, error);
    return NULL;
}

PGresult *connection_query(Connection *connection, Error *error, const char *format, ...)
{
    va_list arguments;
    PGresult *result;

    va_start(arguments, format);
    result = query_with(connection, error, format, arguments);
    va_end(arguments);
    return result;
}

PGresult *connection_query_row(Connection *connection, Error *error, const char *format, ...)
{
    va_list arguments;
    PGresult *result;

    va_start(arguments, format);
    result = query_with(connection, error, format, arguments);
    va_end(arguments);
    if (result == NULL || PQntuples(result) == 1)
        return result;
    error_set(error, ERROR_TRANSIENT, "PostgreSQL gave %d rows where one was due",
              PQntuples(result));
    PQclear(result);
    return NULL;
}

bool connection_execute(Connection *connection, Error *error, const char *format, ...)
{
    va_list arguments;
    PGresult *result;
    bool ok;

    va_start(arguments, format);
    result = query_with(connection, error, format, arguments);
    va_end(arguments);
    ok = result != NULL;
    PQclear(result);
    return ok;
}
