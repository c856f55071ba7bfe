#include "doctor/doctor.h"

#include "doctor/checks.h"
#include "service/signals.h"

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
    {"the tables", check_tables, true},
    {"excluded columns", check_excluded_columns, true},
    {"Kafka", check_kafka, false},
    {"the position", check_position, true},
};

static bool read_role(Examination *exam, Error *error)
{
    PGresult *result = connection_query_row(
        exam->connection, error,
        "SELECT quote_ident(rolname), quote_ident(current_database()), rolsuper,"
        " rolsuper OR rolreplication FROM pg_roles WHERE rolname = current_user");

    if (result == NULL)
        return false;
    buffer_add_text(&exam->role, PQgetvalue(result, 0, 0));
    buffer_add_text(&exam->database, PQgetvalue(result, 0, 1));
    exam->superuser = result_bool(result, 0, 2);
    exam->replicates = result_bool(result, 0, 3);
    PQclear(result);
    return true;
}

static void meet_server(Examination *exam)
{
    const SourceConfig *source = &exam->config->source;
    Error error = {0};

    exam->connection = connection_open(source, CONNECTION_ORDINARY, &error);
    if (exam->connection != NULL && read_role(exam, &error) &&
        slot_read(exam->connection, source->slot, &exam->slot, &error) &&
        server_read(exam->connection, &exam->server, &error)) {
        exam->plugin = plugin_choose(source, exam->slot.plugin);
        return;
    }
    (void)findings_add_error(exam->findings, "postgres-unreachable", SEVERITY_ERROR, &error);
    connection_close(exam->connection);
    exam->connection = NULL;
}

/* A check that could not look is an error: silence would read as a pass. */
static void run_check(Examination *exam, const Check *check)
{
    Error error = {0};

    if ((check->needs_server && exam->connection == NULL) || check->run(exam, &error))
        return;
    (void)findings_add(exam->findings, "check-failed", SEVERITY_ERROR,
                       "mend that, and run doctor again", "cannot check %s: %s", check->subject,
                       error.message);
}

bool doctor_examine(const Config *config, Findings *findings, Error *error)
{
    Examination exam = {.config = config, .findings = findings};

    meet_server(&exam);
    for (size_t i = 0; i < LENGTH_OF(checks) && !stop_requested(); i++)
        run_check(&exam, &checks[i]);
    free_examined_tables(&exam);
    connection_close(exam.connection);
    buffer_free(&exam.role);
    buffer_free(&exam.database);
    return check_not_stopped(error);
}
