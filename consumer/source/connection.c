#include "source/connection.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "event/text_value.h"
#include "observe/log.h"
#include "service/signals.h"
#include "service/watchdog.h"
#include "source/connection_refusal.h"

#define CANCEL_WAIT SECONDS(3)

/* The words may be in any language, and the codes are general ones. */
static bool is_about_missing_publication(const PGresult *report)
{
    const char *function = PQresultErrorField(report, PG_DIAG_SOURCE_FUNCTION);

    return function != NULL && (strcmp(function, "get_publication_oid") == 0 ||
                                strcmp(function, "LoadPublications") == 0);
}

/* A query's own errors are results; these are warnings and the farewell of an idle session. */
static void on_notice(void *context, const PGresult *notice)
{
    const char *severity = PQresultErrorField(notice, PG_DIAG_SEVERITY_NONLOCALIZED);
    const char *message = PQresultErrorField(notice, PG_DIAG_MESSAGE_PRIMARY);
    bool serious = severity != NULL && (!strcmp(severity, "WARNING") || !strcmp(severity, "FATAL"));

    ((Connection *)context)->lacked_publication |= is_about_missing_publication(notice);
    log_at(serious ? LEVEL_WARNING : LEVEL_DEBUG, "PostgreSQL says: %s",
           message != NULL ? message : "");
}

/*
 * A role's or a database's defaults must not change what we read or cut our waits short. The join
 * skips the settings that this version lacks. A SQL_ASCII server would refuse to send its invalid
 * bytes as UTF-8.
 */
static bool fix_settings(Connection *connection, Error *error)
{
    return connection_execute(
        connection, error,
        "SET search_path = pg_catalog, pg_temp; SET standard_conforming_strings = "
        "on;" SQL_FIXED_SETTINGS
        "SELECT set_config(name, value, false) FROM pg_settings JOIN (VALUES"
        " ('client_encoding', CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII'"
        "                     ELSE 'UTF8' END),"
        " ('default_transaction_isolation', 'read committed'), ('quote_all_identifiers', 'off'),"
        " ('statement_timeout', '0'), ('lock_timeout', '0'), ('transaction_timeout', '0'),"
        " ('idle_session_timeout', '0'), ('client_min_messages', 'warning'), ('jit', 'off'),"
        " ('idle_in_transaction_session_timeout', '%" PRId64 "'),"
        " ('tcp_user_timeout', '%" PRId64 "')) AS fixed (name, value) USING (name)",
        connection->config->timeout, connection->config->timeout);
}

/* Ends the query of a daemon that was killed, which would keep its lock. Not every system can. */
static bool watch_for_our_death(Connection *connection, Error *error)
{
    return connection_execute(connection, error, "SET client_connection_check_interval = '1s'") ||
           error_has_sqlstate(error, "22023");
}

/* Later entries override earlier ones, and the DSN is expanded where "dbname" stands. */
static Connection *connect_to(const SourceConfig *config, ConnectionKind kind, const PGconn *beside,
                              Error *error)
{
    const char *parameters[][2] = {
        {"fallback_application_name", "walferry"},
        {"connect_timeout", getenv("PGCONNECT_TIMEOUT") != NULL ? NULL : "10"},
        {"dbname", config->dsn},
        {"password", config->password},
        {"replication", kind == CONNECTION_REPLICATION ? "database" : "false"},
        {"client_encoding", "SQL_ASCII"},
        {"host", beside != NULL ? PQhost(beside) : NULL},
        {"hostaddr", beside != NULL ? PQhostaddr(beside) : NULL},
        {"port", beside != NULL ? PQport(beside) : NULL},
        {"target_session_attrs", beside != NULL ? "any" : NULL},
        {NULL, NULL},
    };
    const char *keywords[LENGTH_OF(parameters)];
    const char *values[LENGTH_OF(parameters)];
    Connection *connection = xcalloc(1, sizeof(*connection));

    for (size_t i = 0; i < LENGTH_OF(parameters); i++) {
        keywords[i] = parameters[i][0];
        values[i] = parameters[i][1];
    }
    connection->config = config;
    connection->kind = kind;
    watchdog_excuse(NEVER); /* the DSN decides how many hosts get how long */
    connection->pg = allocated(PQconnectdbParams(keywords, values, true));
    watchdog_feed();
    if (PQstatus(connection->pg) != CONNECTION_OK) {
        (void)fail_to_connect(connection->pg, error);
    } else {
        (void)PQsetNoticeReceiver(connection->pg, on_notice, connection);
        if (PQserverVersion(connection->pg) < 140000)
            error_set(error, ERROR_USAGE, "the server is older than PostgreSQL 14; upgrade it");
        else if (fix_settings(connection, error) && watch_for_our_death(connection, error))
            return connection;
    }
    connection_close(connection);
    return NULL;
}

Connection *connection_open(const SourceConfig *config, ConnectionKind kind, Error *error)
{
    return connect_to(config, kind, NULL, error);
}

Connection *connection_open_beside(const Connection *other, ConnectionKind kind, Error *error)
{
    return connect_to(other->config, kind, other->pg, error);
}

void connection_close(Connection *connection)
{
    if (connection == NULL)
        return;
    PQfinish(connection->pg);
    free(connection);
}

bool connection_fail_on_publication(const Connection *connection, Error *error)
{
    return fail(error, ERROR_OPERATOR,
                "slot \"%s\" has changes from a time with no publication \"%s\", which pgoutput "
                "cannot read; name the publication of that time in source.publication, or accept a "
                "gap: run SELECT pg_drop_replication_slot('%s'), and then `walferry position set` "
                "with source.plugin = pgoutput",
                connection->config->slot, connection->config->publication,
                connection->config->slot);
}

bool connection_has_encoding(const Connection *connection, const char *name)
{
    const char *encoding = PQparameterStatus(connection->pg, "server_encoding");

    return encoding != NULL && strcmp(encoding, name) == 0;
}

bool connection_fail(const Connection *connection, const PGresult *result, Error *error)
{
    const char *sqlstate = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    const char *message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
    const char *detail = PQresultErrorField(result, PG_DIAG_MESSAGE_DETAIL);
    const char *hint = PQresultErrorField(result, PG_DIAG_MESSAGE_HINT);

    if (sqlstate == NULL || message == NULL) {
        message = PQerrorMessage(connection->pg);
        return fail(error, ERROR_TRANSIENT, "lost the connection to PostgreSQL: %.*s",
                    (int)strcspn(message, "\n"), message);
    }
    error_set(error, ERROR_TRANSIENT, "PostgreSQL says: %s%s%s%s%s", message,
              detail != NULL ? ". " : "", detail != NULL ? detail : "",
              hint == NULL     ? ""
              : detail != NULL ? " "
                               : ". ",
              hint != NULL ? hint : "");
    print_to(error->sqlstate, sizeof(error->sqlstate), "%s", sqlstate);
    if (is_about_missing_publication(result))
        return connection_fail_on_publication(connection, error);
    /* insufficient_privilege, invalid_parameter_value, untranslatable_character */
    if (error_has_sqlstate(error, "42501") || error_has_sqlstate(error, "22023") ||
        error_has_sqlstate(error, "22P05"))
        error->kind = ERROR_USAGE;
    return false;
}

/* Silence alone cannot tell a slow query from a dead connection, but a second connection can. */
bool connection_check_alive(const Connection *connection, Error *error)
{
    static _Thread_local bool probing;
    Connection *probe = NULL;
    PGresult *result = NULL;
    bool working;

    if (!probing) {
        probing = true;
        probe = connection_open_beside(connection, CONNECTION_ORDINARY, error);
        if (probe != NULL)
            result = connection_query(probe, error,
                                      "SELECT FROM pg_stat_activity WHERE pid = %d AND state = "
                                      "'active' AND coalesce(wait_event_type, '') NOT IN "
                                      "('Client', 'Activity')",
                                      PQbackendPID(connection->pg));
        probing = false;
    }
    working = result != NULL && PQntuples(result) == 1;
    PQclear(result);
    connection_close(probe);
    return working ||
           fail(error, ERROR_TRANSIENT, "PostgreSQL has not answered for %.1f s (source.timeout)",
                (double)connection->config->timeout / 1000);
}

/* `heard` tells whether anything arrived. */
static bool read_input(Connection *connection, Millis until, bool wake_on_stop, bool *heard,
                       Error *error)
{
    struct pollfd fds[] = {{.fd = PQsocket(connection->pg), .events = POLLIN},
                           {.fd = wake_on_stop ? stop_fd() : -1, .events = POLLIN}};

    if (poll(fds, LENGTH_OF(fds), clock_until(until)) < 0 && errno != EINTR)
        return fail(error, ERROR_FAILED, "cannot wait for PostgreSQL: %s", strerror(errno));
    *heard = fds[0].revents != 0;
    /* A failure here leaves the connection not busy, and the next result tells the cause. */
    return !*heard || PQconsumeInput(connection->pg) || !PQisBusy(connection->pg) ||
           connection_fail(connection, NULL, error);
}

/* Waits for the cancel to take effect, so that a half-made slot is gone before we are. */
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
        if (clock_now() >= silent_until) {
            if (!connection_check_alive(connection, error))
                return false;
            silent_until = clock_now() + connection->config->timeout;
        }
        if ((!connection->ignores_stop && !check_not_stopped(error)) ||
            (connection->on_wait != NULL &&
             !connection->on_wait(connection->on_wait_context, error))) {
            cancel_query(connection);
            return false;
        }
    }
}

static bool await_result(Connection *connection, Error *error)
{
    while (PQisBusy(connection->pg)) {
        if (!connection_await_input(connection, error))
            return false;
    }
    return true;
}

static PGresult *collect_results(Connection *connection, Error *error)
{
    PGresult *last = NULL;
    bool failed = false;
    Error later; /* the first error is the cause */

    while (await_result(connection, failed ? &later : error)) {
        PGresult *result = PQgetResult(connection->pg);
        ExecStatusType status = PQresultStatus(result);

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
    ok = result != NULL;
    PQclear(result);
    return ok;
}

static PRINTF_LIKE(3, 0) PGresult *query_with(Connection *connection, Error *error,
                                              const char *format, va_list arguments)
{
    char *sql;
    bool sent;

    if (vasprintf(&sql, format, arguments) < 0)
        sql = NULL;
    sent = PQsendQuery(connection->pg, allocated(sql));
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
