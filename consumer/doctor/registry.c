/* Checks that the registry answers, and would take the tables' schemas. It registers none. */
#include "config/registry.h"
#include "doctor/examination.h"
#include "format/schemas.h"
#include "session/table_schemas.h"

static bool examine(void *findings, Encoder *encoder, const Table *table, void *prepared,
                    Error *error)
{
    Error warning = {0};

    if (!encoder_check_schemas(encoder, table, prepared, &warning, error)) {
        if (error->kind != ERROR_OPERATOR)
            return false;
        (void)findings_add_error(findings, "schema-refused", SEVERITY_ERROR, error);
    }
    if (warning.message[0] != '\0')
        (void)findings_add_error(findings, "key-schema-changes", SEVERITY_WARNING, &warning);
    return true;
}

/* Schemas depend on the tables, the rules and the state, whose own checks must have passed. */
bool check_registry(Examination *exam, Error *error)
{
    const SinkConfig *config = &exam->config->sink;
    Session session;
    bool ok;

    if (!uses_registry(config))
        return true;
    if (!registry_probe(&config->registry, error)) {
        (void)findings_add_error(exam->findings, "registry-unreachable", SEVERITY_ERROR, error);
        return true;
    }
    if (exam->connection == NULL || exam->publication_refused || exam->rules_refused)
        return true;
    session_open(&session, exam->config);
    session.connection = exam->connection;
    session.source = exam->source;
    session.server = exam->server;
    ok = (!exam->state_readable || session_read_state(&session, error)) &&
         session_visit_schemas(&session, "", examine, exam->findings, error);
    if (!ok && error->kind == ERROR_OPERATOR) {
        (void)findings_add_error(exam->findings, "schema-refused", SEVERITY_ERROR, error);
        ok = true;
    }
    session.connection = NULL;
    session_close(&session);
    return ok;
}
