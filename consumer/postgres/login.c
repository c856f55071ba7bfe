#include "postgres/login.h"

#include <ctype.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "config/secret_file.h"
#include "postgres/hosting.h"
#include "service/secret.h"
#include "service/watchdog.h"

/* libpq has about 50 parameters. */
enum { MAX_INHERITED = 128 };

/*
 * libpq gives no SQLSTATE for a refused login, so its words tell a refusal from an outage. Each row
 * has those words and the fix. A failure that is not listed is retried for a while.
 */
static const char *const refusals[][2] = {
    {"must be superuser or replication role", FIX_REPLICATION_RIGHT},
    {"permission denied to start WAL sender", FIX_REPLICATION_RIGHT},
    {"unsupported startup parameter: replication",
     "this pooler carries no replication: point --dsn (source.dsn) at the server itself, or set "
     "source.transport = sql"},
    {"permission denied for database", "grant this role CONNECT on the database"},
    {"not permitted to log in", "run ALTER ROLE ... LOGIN for this role"},
    /*
     * This row must precede those for pg_hba.conf. With sslmode=prefer, libpq tries again without
     * TLS after a wrong password, and pg_hba.conf may refuse that attempt.
     */
    {"authentication failed",
     "check the user and password in --dsn (source.dsn) or source.password_file"},
    {"access token", "have source.password_command print a current token for this server"},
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

/* Fills the error from a connection that could not be made. Returns false. */
static bool fail_to_connect(const PGconn *pg, Error *error)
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

/* These parameters say who logs in, or what for. Another login inherits all the others. */
static bool is_part_of_login(const char *keyword)
{
    static const char *const keywords[] = {"user",
                                           "password",
                                           "passfile",
                                           "sslcert",
                                           "sslkey",
                                           "sslpassword",
                                           "sslcertmode",
                                           "options",
                                           "service",
                                           "dbname",
                                           "replication",
                                           "scram_client_key",
                                           "scram_server_key",
                                           "oauth_client_id",
                                           "oauth_client_secret"};

    for (size_t i = 0; i < LENGTH_OF(keywords); i++) {
        if (strcmp(keyword, keywords[i]) == 0)
            return true;
    }
    return false;
}

/* Later parameters override earlier ones, and libpq expands the DSN where "dbname" stands. */
static PGconn *dial(const ConnectionConfig *config, const char *password, const char *replication,
                    const PGconn *beside)
{
    const char *parameters[][2] = {
        {"fallback_application_name", "walferry"},
        {"connect_timeout", getenv("PGCONNECT_TIMEOUT") != NULL ? NULL : "10"},
        {"dbname", config->dsn},
        {"connect_timeout", config->give_up_at != 0 ? "2" : NULL},
        {"password", password},
        {"replication", replication},
        {"dbname", config->is_login_only ? PQdb(beside) : NULL},
        {"client_encoding", "SQL_ASCII"},
        {"host", beside != NULL ? PQhost(beside) : NULL},
        {"hostaddr", beside != NULL ? PQhostaddr(beside) : NULL},
        {"port", beside != NULL ? PQport(beside) : NULL},
        {"target_session_attrs", beside != NULL ? "any" : NULL},
        {NULL, NULL},
    };
    PQconninfoOption *inherited =
        config->is_login_only ? allocated(PQconninfo((PGconn *)beside)) : NULL;
    const char *keywords[MAX_INHERITED + LENGTH_OF(parameters)];
    const char *values[MAX_INHERITED + LENGTH_OF(parameters)];
    size_t count = 0;
    PGconn *pg;

    /* A login that leaves out sslmode and the like must not get a weaker connection. */
    for (size_t i = 0; inherited != NULL && inherited[i].keyword != NULL && count < MAX_INHERITED;
         i++) {
        if (inherited[i].val != NULL && !is_part_of_login(inherited[i].keyword)) {
            keywords[count] = inherited[i].keyword;
            values[count++] = inherited[i].val;
        }
    }
    for (size_t i = 0; i < LENGTH_OF(parameters); i++) {
        keywords[count] = parameters[i][0];
        values[count++] = parameters[i][1];
    }
    watchdog_excuse(NEVER); /* The DSN decides how many hosts are tried, and for how long. */
    pg = allocated(PQconnectdbParams(keywords, values, true));
    watchdog_feed();
    PQconninfoFree(inherited);
    return pg;
}

static bool has_replication_parameter(PGconn *pg)
{
    PQconninfoOption *options = allocated(PQconninfo(pg));
    bool found = false;

    for (const PQconninfoOption *option = options; option->keyword != NULL; option++) {
        if (strcmp(option->keyword, "replication") == 0)
            found = option->val != NULL && option->val[0] != '\0';
    }
    PQconninfoFree(options);
    return found;
}

static PGconn *dial_for(const ConnectionConfig *config, const char *password, bool for_replication,
                        const PGconn *beside)
{
    PGconn *pg = dial(config, password, for_replication ? "database" : NULL, beside);

    /* Poolers refuse even replication=false, so it is sent only to overrule the user's own. */
    if (for_replication || !has_replication_parameter(pg))
        return pg;
    PQfinish(pg);
    return dial(config, password, "false", beside);
}

/* Azure's refusals speak of an access token. No password is found while ~/.pgpass is edited. */
static bool is_password_refused(const PGconn *pg)
{
    const char *message = PQerrorMessage(pg);

    return PQstatus(pg) != CONNECTION_OK && (strstr(message, "authentication failed") != NULL ||
                                             strstr(message, "access token") != NULL ||
                                             strstr(message, "no password supplied") != NULL);
}

/* A password can expire between being obtained and being checked, so a newer one gets a try. */
static PGconn *dial_with_secret(const ConnectionConfig *config, bool for_replication,
                                const PGconn *beside, Error *error)
{
    Patience patience = {.give_up_at = config->give_up_at};
    char *password = secret_obtain(&config->password, NULL, patience, error);
    char *newer = NULL;
    PGconn *pg;

    if (password == NULL)
        return NULL;
    pg = dial_for(config, password, for_replication, beside);
    if (is_password_refused(pg)) {
        newer = secret_obtain(&config->password, password, patience, error);
        if (newer == NULL || strcmp(newer, password) != 0) {
            PQfinish(pg);
            pg = newer != NULL ? dial_for(config, newer, for_replication, beside) : NULL;
        }
    }
    free(newer);
    free(password);
    return pg;
}

static void advise_on_source(const Secret *password, Error *error)
{
    char *held = password->file != NULL ? secret_file_recall(password->file) : NULL;

    if (password->command != NULL)
        (void)error_advise(error, error->kind, "here the password is what %s printed",
                           password->setting);
    else if (held != NULL &&
             (strchr(held, '\n') != NULL || isblank((unsigned char)held[strlen(held) - 1])))
        (void)error_advise(
            error, error->kind,
            "%s has a second line or a space at its end, which counts as part of the password",
            password->setting);
    free(held);
}

static uint64_t hash_login(const ConnectionConfig *config)
{
    const Secret *password = &config->password;
    uint64_t hash = hash_text(HASH_START, config->dsn);

    hash = hash_text(hash, password->file != NULL ? password->file : "");
    return hash_text(hash, password->command != NULL ? password->command : "");
}

PGconn *login_connect(const ConnectionConfig *config, bool for_replication, const PGconn *beside,
                      Error *error)
{
    /* These are the settings that last worked, for the source's login and for the snapshot's. */
    static _Atomic uint64_t proven[2];
    _Atomic uint64_t *last_proven = &proven[config->is_login_only];
    PGconn *pg = secret_is_set(&config->password)
                     ? dial_with_secret(config, for_replication, beside, error)
                     : dial_for(config, NULL, for_replication, beside);

    if (pg == NULL)
        return NULL;
    if (PQstatus(pg) == CONNECTION_OK) {
        *last_proven = hash_login(config);
        return pg;
    }
    (void)fail_to_connect(pg, error);
    if (is_password_refused(pg))
        advise_on_source(&config->password, error);
    /* A password that has worked and now fails is being changed, which takes more than one step. */
    if (is_password_refused(pg) && *last_proven == hash_login(config)) {
        error->kind = ERROR_TRANSIENT;
        error->login_refused = true;
    }
    PQfinish(pg);
    return NULL;
}
