/* What a slot needs to live on a standby, or to outlive its primary. */
#include "doctor/checks.h"

static void report_no_feedback(Examination *exam)
{
    Finding *finding = findings_add(
        exam->findings, "standby-no-feedback", SEVERITY_WARNING, "turn it on in the standby",
        "hot_standby_feedback is off, so a vacuum on the primary can invalidate the slot");

    finding_add_step(finding, STEP_SQL, "ALTER SYSTEM SET hot_standby_feedback = on;");
    finding_add_step(finding, STEP_SQL, SQL_RELOAD);
}

static void report_no_physical_slot(Examination *exam)
{
    const char *slot = exam->config->source.slot;
    Finding *finding = findings_add(
        exam->findings, "standby-no-slot", SEVERITY_WARNING,
        "have the standby stream through a physical slot",
        "primary_slot_name is not set, so the primary forgets what this standby needs whenever "
        "they are disconnected");

    finding_add_step(finding, STEP_PRIMARY_SQL,
                     "SELECT pg_create_physical_replication_slot('%.55s_standby');", slot);
    finding_add_step(finding, STEP_SQL, "ALTER SYSTEM SET primary_slot_name = '%.55s_standby';",
                     slot);
    finding_add_step(finding, STEP_SQL, SQL_RELOAD);
}

bool check_standby(Examination *exam, Error *error)
{
    PGresult *result;

    if (!exam->server.standby)
        return true;
    result = connection_query_row(exam->connection, error,
                                  "SELECT current_setting('hot_standby_feedback')::bool,"
                                  " current_setting('primary_slot_name') <> ''");
    if (result == NULL)
        return false;
    if (!result_bool(result, 0, 0))
        report_no_feedback(exam);
    if (!result_bool(result, 0, 1))
        report_no_physical_slot(exam);
    PQclear(result);
    return true;
}

/* Only the creation of a slot fails; one that exists is used as it is. */
static void report_unsupported(Examination *exam, const char *why)
{
    finding_add_step(findings_add(exam->findings, "failover-unsupported",
                                  exam->slot.exists ? SEVERITY_WARNING : SEVERITY_ERROR,
                                  "turn it off, or use a primary of PostgreSQL 17 or later",
                                  "source.failover is on, but %s", why),
                     STEP_SETTING, "source.failover=off");
}

static bool check_synchronized(Examination *exam, Error *error)
{
    PGresult *result = connection_query_row(
        exam->connection, error,
        "SELECT current_setting('synchronized_standby_slots') <> '',"
        " string_agg(quote_literal(slot_name), ', ' ORDER BY slot_name)"
        " FROM pg_replication_slots WHERE slot_type = 'physical' AND active AND NOT temporary");
    Finding *finding;

    if (result == NULL)
        return false;
    if (!result_bool(result, 0, 0)) {
        finding = findings_add(
            exam->findings, "failover-unsynchronized", SEVERITY_WARNING,
            "list the physical slots of the standbys that may be promoted, and only those: "
            "publishing pauses while one of them is down",
            "synchronized_standby_slots is empty, so changes can be published that a promoted "
            "standby never got");
        if (!PQgetisnull(result, 0, 1)) {
            finding_add_step(finding, STEP_SQL, "ALTER SYSTEM SET synchronized_standby_slots = %s;",
                             PQgetvalue(result, 0, 1));
            finding_add_step(finding, STEP_SQL, SQL_RELOAD);
        }
    }
    PQclear(result);
    return true;
}

bool check_failover(Examination *exam, Error *error)
{
    const char *slot = exam->config->source.slot;

    if (!exam->config->source.failover)
        return true;
    if (PQserverVersion(exam->connection->pg) < 170000) {
        report_unsupported(exam, "failover slots need PostgreSQL 17");
        return true;
    }
    if (exam->server.standby) {
        if (!exam->slot.synced)
            report_unsupported(exam, "a standby cannot make a failover slot");
        return true;
    }
    if (exam->slot.exists && !exam->slot.failover)
        finding_add_step(findings_add(exam->findings, "failover-slot-off", SEVERITY_WARNING,
                                      "alter the slot while walferry is stopped",
                                      "slot \"%s\" was made without failover, so no standby keeps "
                                      "a copy of it",
                                      slot),
                         STEP_REPLICATION, "ALTER_REPLICATION_SLOT \"%s\" (FAILOVER);", slot);
    return check_synchronized(exam, error);
}
