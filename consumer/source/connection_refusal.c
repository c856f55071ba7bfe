#include "source/connection_refusal.h"

#include <string.h>

/* libpq gives no SQLSTATE for a refused login. What is not listed here is retried for a while. */
static const char *const refusals[][2] = {
    {"must be superuser or replication role", "run ALTER ROLE ... REPLICATION for this role"},
    {"permission denied to start WAL sender", "run ALTER ROLE ... REPLICATION for this role"},
    {"permission denied for database", "grant this role CONNECT on the database"},
    {"not permitted to log in", "run ALTER ROLE ... LOGIN for this role"},
    /* Before pg_hba.conf: with sslmode=prefer, a second attempt without TLS is refused by that. */
    {"authentication failed",
     "check the user and password in --dsn (source.dsn) or source.password_file"},
    {"no encryption", "allow this host, role and database in the server's pg_hba.conf, or if it "
                      "asks for TLS, set sslmode=verify-full in --dsn (source.dsn)"},
    {"pg_hba.conf", "allow this host, role and database in the server's pg_hba.conf"},
    {"no password supplied",
     "give one in source.password_file, --dsn (source.dsn), PGPASSWORD or ~/.pgpass"},
    {"does not match host name",
     "set host in --dsn (source.dsn) to a name that the certificate holds; hostaddr can give the "
     "address"},
    {"certificate verify failed",
     "set sslrootcert in --dsn (source.dsn) to the authority that signed the server's certificate, "
     "and check that the certificate is current"},
    {"certificate", "check sslmode, sslrootcert, sslcert and the host in --dsn (source.dsn)"},
    {"does not support SSL", "turn ssl on in the server, or change sslmode in --dsn (source.dsn)"},
    {"does not exist", "check the database and user in --dsn (source.dsn)"},
    {"invalid ", "correct --dsn (source.dsn)"},
};

bool fail_to_connect(const PGconn *pg, Error *error)
{
    const char *message = PQerrorMessage(pg);
    /* A line that starts with a tab is libpq's own advice. */
    const char *advice = strstr(message, "\n\t");
    size_t length = strlen(message);

    if (advice != NULL && strchr(advice + 1, '\n') == message + length - 1)
        length = (size_t)(advice - message);
    while (length > 0 && message[length - 1] == '\n')
        length--;
    error_set(error, ERROR_UNREACHABLE, "cannot connect to PostgreSQL: %.*s", (int)length, message);
    for (size_t i = 0; i < LENGTH_OF(refusals); i++) {
        if (strstr(message, refusals[i][0]) != NULL)
            return error_advise(error, ERROR_USAGE, "%s", refusals[i][1]);
    }
    if (strstr(message, "the database system is") != NULL)
        return error_advise(error, ERROR_TRANSIENT, "wait until it accepts connections");
    if (strstr(message, "max_wal_senders") != NULL)
        return error_advise(error, ERROR_UNREACHABLE,
                            "raise max_wal_senders and restart, or set source.transport = sql");
    return error_advise(error, ERROR_UNREACHABLE,
                        "check --dsn (source.dsn), and that the server is running");
}
