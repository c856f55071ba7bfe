/* The server's settings and the role's attributes. */
#include <inttypes.h>

#include "doctor/checks.h"
#include "source/decoding.h"

/* So that the next standby or backup does not need another restart. */
enum { HEADROOM = 4 };

static void add_restart(Finding *finding)
{
    finding_add_step(finding, STEP_RESTART, "restart PostgreSQL");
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
    if (verdict.sql != NULL) {
        finding_add_step(finding, STEP_SQL, "%s", verdict.sql);
        add_restart(finding);
    }
    return true;
}

bool check_role(Examination *exam, Error *error)
{
    const char *role = buffer_text(&exam->role);

    (void)error;
    if (!exam->replicates)
        finding_add_step(findings_add(exam->findings, "role-cannot-replicate", SEVERITY_ERROR,
                                      "give it the REPLICATION attribute",
                                      "role %s may not use replication slots", role),
                         STEP_PRIMARY_SQL, "ALTER ROLE %s REPLICATION;", role);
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
    finding_add_step(finding, STEP_SQL, "ALTER SYSTEM SET %s = %" PRId64 ";", setting,
                     used + HEADROOM);
    add_restart(finding);
}

bool check_capacity(Examination *exam, Error *error)
{
    PGresult *result;
    int holder;

    /* A running daemon's sender is not in its way. It holds the lock before it takes the slot. */
    if (!slot_find_lock_holder(exam->connection, exam->config->source.slot, &holder, error))
        return false;
    result = connection_query_row(
        exam->connection, error,
        "SELECT current_setting('max_replication_slots'), (SELECT count(*) FROM"
        " pg_replication_slots), current_setting('max_wal_senders'),"
        " (SELECT count(*) FROM pg_stat_replication WHERE pid NOT IN (%d, %d))",
        exam->slot.active_pid, holder);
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

        finding_add_step(finding, STEP_SQL, "ALTER SYSTEM SET max_slot_wal_keep_size = '50GB';");
        finding_add_step(finding, STEP_SQL, SQL_RELOAD);
    }
    PQclear(result);
    return true;
}

bool check_synchronous(Examination *exam, Error *error)
{
    if (server_check_asynchronous(exam->connection, error))
        return true;
    if (error->kind != ERROR_USAGE)
        return false;
    finding_add_step(
        findings_add_error(exam->findings, "synchronous-standby", SEVERITY_ERROR, error),
        STEP_SETTING, "source.transport=sql");
    return true;
}
