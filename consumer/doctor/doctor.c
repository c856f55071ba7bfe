#include "doctor/doctor.h"

#include "doctor/examination.h"
#include "service/signals.h"
#include "session/session.h"

typedef struct Check {
    const char *subject;
    bool (*run)(Examination *exam, Error *error);
    bool needs_server;
} Check;

static const Check checks[] = {
    {"the WAL level", check_wal_level, true},
    {"the role", check_role, true},
    {"free slots and senders", check_capacity, true},
    {"the plugin", check_plugin, true},
    {"the publication", check_publication_usable, true},
    {"the limit on WAL", check_wal_limit, true},
    {"synchronous standbys", check_synchronous, true},
    {"the standby's settings", check_standby, true},
    {"failover", check_failover, true},
    {"notifications", check_notifications, true},
    {"the role for snapshots", check_copy_role, true},
    {"the tables", check_tables, true},
    {"Kafka", check_kafka, false},
    {"the rules for columns and keys", check_rules, true},
    {"the schema registry", check_registry, false},
    {"the position", check_position, true},
};

static bool read_role(Examination *exam, Error *error)
{
    PGresult *result = connection_query_row(
        exam->connection, error,
        "SELECT quote_ident(rolname), quote_ident(current_database()), rolsuper,"
        " rolsuper OR " SQL_ROLE_REPLICATES(
            "me") " FROM pg_roles AS me WHERE rolname = current_user");

    if (result == NULL)
        return false;
    buffer_add_text(&exam->role, PQgetvalue(result, 0, 0));
    buffer_add_text(&exam->database, PQgetvalue(result, 0, 1));
    exam->superuser = result_bool(result, 0, 2);
    exam->replicates = result_bool(result, 0, 3);
    PQclear(result);
    return true;
}

/* Aurora answers few questions until logical decoding is on, so that is the finding to make. */
static bool blames_wal_level(Examination *exam, const Error *error)
{
    Error ignored;

    return exam->connection != NULL && error->sqlstate[0] != '\0' &&
           check_wal_level(exam, &ignored) && findings_find(exam->findings, "wal-level") != NULL;
}

static void connect_to_server(Examination *exam)
{
    const SourceConfig *source = &exam->config->source;
    Error error = {0};

    exam->connection = connection_open(&source->connection, CONNECTION_ORDINARY, &error);
    if (exam->connection != NULL && read_role(exam, &error) &&
        hosting_read(exam->connection, &exam->hosting, &error) &&
        slot_read(exam->connection, source->slot, &exam->slot, &error) &&
        server_read(exam->connection, &exam->server, &error)) {
        exam->source = source_of(exam->config, exam->slot.plugin);
        return;
    }
    if (!blames_wal_level(exam, &error))
        (void)findings_add_error(exam->findings, "postgres-unreachable", SEVERITY_ERROR, &error);
    connection_close(exam->connection);
    exam->connection = NULL;
}

bool doctor_examine(const Config *config, Findings *findings, Error *error)
{
    Examination exam = {.config = config, .findings = findings};

    connect_to_server(&exam);
    for (size_t i = 0; i < LENGTH_OF(checks) && !stop_requested(); i++) {
        const Check *check = &checks[i];
        Error failure = {0};

        if (check->needs_server && exam.connection == NULL)
            continue;
        /* A check that could not look is an error, because silence would read as a pass. */
        if (!check->run(&exam, &failure))
            (void)findings_add(exam.findings, "check-failed", SEVERITY_ERROR,
                               "mend that, and run doctor again", "cannot check %s: %s",
                               check->subject, failure.message);
    }
    free_examined_tables(&exam);
    if (exam.copier != exam.connection)
        connection_close(exam.copier);
    connection_close(exam.connection);
    buffer_free(&exam.copy_role);
    buffer_free(&exam.role);
    buffer_free(&exam.database);
    return check_not_stopped(error);
}
