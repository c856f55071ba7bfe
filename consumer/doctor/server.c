/*
 * Checks the server's settings and the role's attributes, and what a slot needs to live on a
 * standby or to outlive its primary.
 */
#include <inttypes.h>

#include "doctor/examination.h"
#include "postgres/wal_level.h"

/* A limit is raised by this much, so that the next standby or backup needs no further restart. */
enum { HEADROOM = 4 };

static void add_restart(Finding *finding)
{
    finding_add_step(finding, STEP_RESTART, "restart PostgreSQL");
}

/*
 * Adds the steps for a setting that needs no restart. A managed service refuses ALTER SYSTEM, and
 * takes a value with no quotes and no unit.
 */
static void add_steps_with_reload(const Examination *exam, Finding *finding, const char *setting,
                                  const char *in_sql, const char *bare)
{
    if (exam->hosting != NULL) {
        finding_add_step(finding, STEP_PARAMETER, "%s=%s", setting, bare);
        return;
    }
    finding_add_step(finding, STEP_SQL, "ALTER SYSTEM SET %s = %s;", setting, in_sql);
    finding_add_step(finding, STEP_SQL, SQL_RELOAD);
}

bool check_wal_level(Examination *exam, Error *error)
{
    DecodingFacts facts;
    DecodingVerdict verdict;
    Finding *finding;

    if (!decoding_read(exam->connection, &facts, error))
        return false;
    verdict = decoding_decide(&facts);
    if (verdict.problem == NULL)
        return true;
    finding =
        findings_add(exam->findings,
                     verdict.decoding == DECODING_NEEDS_PRIMARY ? "standby-too-old" : "wal-level",
                     SEVERITY_ERROR, verdict.fix, "%s", verdict.problem);
    if (verdict.decoding != DECODING_NEEDS_RESTART)
        return true;
    if (facts.hosting != NULL)
        finding_add_step(finding, STEP_PARAMETER, "%s", facts.hosting->logical_switch);
    else
        finding_add_step(finding, STEP_SQL, "%s", verdict.sql);
    add_restart(finding);
    return true;
}

bool check_role(Examination *exam, Error *error)
{
    const char *role = buffer_text(&exam->role);
    const char *group = exam->hosting != NULL ? exam->hosting->replication_role : NULL;
    Finding *finding;

    (void)error;
    if (exam->replicates)
        return true;
    finding = findings_add(exam->findings, "role-cannot-replicate", SEVERITY_ERROR,
                           group != NULL ? "make it a member of the service's role for replication"
                                         : "give it the REPLICATION attribute",
                           "role %s may not use replication slots", role);
    if (group != NULL)
        finding_add_step(finding, STEP_PRIMARY_SQL, "GRANT %s TO %s;", group, role);
    else
        finding_add_step(finding, STEP_PRIMARY_SQL, "ALTER ROLE %s REPLICATION;", role);
    return true;
}

static void check_room(Examination *exam, const char *id, const char *setting, int64_t limit,
                       int64_t used)
{
    Finding *finding;

    if (used < limit)
        return;
    finding = findings_add(exam->findings, id, SEVERITY_ERROR,
                           "raise the limit, on any standbys first, or free one that is not needed",
                           "%s is %" PRId64 ", and none is free", setting, limit);
    if (exam->hosting != NULL)
        finding_add_step(finding, STEP_PARAMETER, "%s=%" PRId64, setting, used + HEADROOM);
    else
        finding_add_step(finding, STEP_SQL, "ALTER SYSTEM SET %s = %" PRId64 ";", setting,
                         used + HEADROOM);
    add_restart(finding);
}

static void report_lock_holder(Examination *exam, const LockHolder *holder)
{
    bool blocks = holder->kind == HOLDER_STRANGER;
    Finding *finding;
    Error words;

    if (slot_check_lock_holder(holder, exam->config->source.slot, &words))
        return;
    finding = findings_add_error(exam->findings, "lock-held",
                                 blocks ? SEVERITY_ERROR : SEVERITY_WARNING, &words);
    if (blocks && holder->pid != 0)
        finding_add_step(finding, STEP_SQL, "%s;", holder->release);
}

bool check_capacity(Examination *exam, Error *error)
{
    PGresult *result;
    LockHolder holder;

    if (!slot_read_lock_holder(exam->connection, exam->config->source.slot, &holder, error))
        return false;
    report_lock_holder(exam, &holder);
    /*
     * The sender of a running daemon is not counted, as it is not in that daemon's way. A daemon
     * holds the lock before it takes the slot, so both pids are left out.
     */
    result = connection_query_row(
        exam->connection, error,
        "SELECT current_setting('max_replication_slots'), (SELECT count(*) FROM"
        " pg_replication_slots), current_setting('max_wal_senders'),"
        " (SELECT count(*) FROM pg_stat_replication WHERE pid NOT IN (%d, %d))",
        exam->slot.active_pid, holder.pid);
    if (result == NULL)
        return false;
    if (!exam->slot.exists)
        check_room(exam, "no-free-slot", "max_replication_slots", result_number(result, 0, 0),
                   result_number(result, 0, 1));
    if (exam->config->source.transport == TRANSPORT_STREAM)
        check_room(exam, "no-free-sender", "max_wal_senders", result_number(result, 0, 2),
                   result_number(result, 0, 3));
    PQclear(result);
    return true;
}

bool check_wal_limit(Examination *exam, Error *error)
{
    PGresult *result = connection_query_row(
        exam->connection, error, "SELECT current_setting('max_slot_wal_keep_size') = '-1'");

    if (result == NULL)
        return false;
    if (result_bool(result, 0, 0)) {
        Finding *finding = findings_add(
            exam->findings, "wal-unlimited", SEVERITY_WARNING,
            "set a limit that fits the disk and covers your longest outage: a slot that passes it "
            "is lost, with its changes",
            "max_slot_wal_keep_size is not set, so WAL can fill the disk while walferry or Kafka "
            "is down");

        add_steps_with_reload(exam, finding, "max_slot_wal_keep_size", "'50GB'", "51200");
    }
    PQclear(result);
    return true;
}

bool check_synchronous(Examination *exam, Error *error)
{
    if (server_check_asynchronous(exam->connection, &exam->config->source, error))
        return true;
    if (error->kind != ERROR_USAGE)
        return false;
    finding_add_step(
        findings_add_error(exam->findings, "synchronous-standby", SEVERITY_ERROR, error),
        STEP_SETTING, "source.transport=sql");
    return true;
}

static void report_no_feedback(Examination *exam)
{
    Finding *finding = findings_add(
        exam->findings, "standby-no-feedback", SEVERITY_WARNING, "turn it on in the standby",
        "hot_standby_feedback is off, so a vacuum on the primary can invalidate the slot");

    add_steps_with_reload(exam, finding, "hot_standby_feedback", "on", "1");
}

static void report_no_physical_slot(Examination *exam)
{
    const char *slot = exam->config->source.slot;
    Finding *finding = findings_add(
        exam->findings, "standby-no-slot", SEVERITY_WARNING,
        "have the standby stream through a physical slot",
        "primary_slot_name is not set, so the primary forgets what this standby needs whenever "
        "they are disconnected");

    /* Only the service can change how its replicas stream. */
    if (exam->hosting != NULL)
        return;
    finding_add_step(finding, STEP_PRIMARY_SQL,
                     "SELECT pg_create_physical_replication_slot('%.55s_standby');", slot);
    finding_add_step(finding, STEP_SQL, "ALTER SYSTEM SET primary_slot_name = '%.55s_standby';",
                     slot);
    finding_add_step(finding, STEP_SQL, SQL_RELOAD);
}

/* With no replication connection, only pg_stat_wal_receiver shows a new timeline at once. */
static void report_timeline_hidden(Examination *exam)
{
    const char *role = buffer_text(&exam->role);

    finding_add_step(findings_add(exam->findings, "standby-timeline-hidden", SEVERITY_WARNING,
                                  "let it read the statistics",
                                  "role %s sees late that this standby follows a new timeline, so "
                                  "positions may be stored under the old one",
                                  role),
                     STEP_PRIMARY_SQL, "GRANT pg_read_all_stats TO %s;", role);
}

bool check_standby(Examination *exam, Error *error)
{
    PGresult *result;

    if (!exam->server.standby)
        return true;
    result = connection_query_row(exam->connection, error,
                                  "SELECT current_setting('hot_standby_feedback')::bool,"
                                  " current_setting('primary_slot_name') <> '',"
                                  " pg_has_role('pg_read_all_stats', 'USAGE')");
    if (result == NULL)
        return false;
    if (!result_bool(result, 0, 0))
        report_no_feedback(exam);
    if (!result_bool(result, 0, 1))
        report_no_physical_slot(exam);
    if (exam->config->source.transport == TRANSPORT_SQL && !result_bool(result, 0, 2))
        report_timeline_hidden(exam);
    PQclear(result);
    return true;
}

/* This is an error only if the slot has yet to be created. One that exists is used as it is. */
static void report_failover_unsupported(Examination *exam, const char *why)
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
        " string_agg(quote_literal(slot_name), ', ' ORDER BY slot_name),"
        " string_agg(slot_name, ',' ORDER BY slot_name)"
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
        if (!PQgetisnull(result, 0, 1))
            add_steps_with_reload(exam, finding, "synchronized_standby_slots",
                                  PQgetvalue(result, 0, 1), PQgetvalue(result, 0, 2));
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
        report_failover_unsupported(exam, "failover slots need PostgreSQL 17");
        return true;
    }
    if (exam->server.standby) {
        if (!exam->slot.synced)
            report_failover_unsupported(exam, "a standby cannot make a failover slot");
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
