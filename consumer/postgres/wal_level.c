#include "postgres/wal_level.h"

#define SET_LOGICAL "ALTER SYSTEM SET wal_level = logical;"
#define SET_REPLICA "ALTER SYSTEM SET wal_level = replica;"

static WalLevel parse_level(const char *text)
{
    if (text[0] == '\0')
        return WAL_NO_SETTING;
    if (strcmp(text, "logical") == 0)
        return WAL_LOGICAL;
    return strcmp(text, "minimal") == 0 ? WAL_MINIMAL : WAL_REPLICA;
}

bool decoding_read(Connection *connection, DecodingFacts *facts, Error *error)
{
    PGresult *result = connection_query_row(
        connection, error,
        "SELECT current_setting('wal_level'), current_setting('effective_wal_level', true),"
        " pg_is_in_recovery(), count(*) FROM pg_replication_slots AS s WHERE slot_type = 'logical'"
        " AND wal_status IS DISTINCT FROM 'lost' AND to_jsonb(s)->>'invalidation_reason' IS NULL");

    if (result == NULL)
        return false;
    *facts = (DecodingFacts){.wal_level = parse_level(PQgetvalue(result, 0, 0)),
                             .effective_wal_level = parse_level(PQgetvalue(result, 0, 1)),
                             .standby = result_bool(result, 0, 2),
                             .before_16 = PQserverVersion(connection->pg) < 160000,
                             .valid_slots = (int)result_number(result, 0, 3)};
    PQclear(result);
    return hosting_read(connection, &facts->hosting, error);
}

/*
 * Decides for a server that has effective_wal_level. Such a standby follows its primary, whatever
 * its own wal_level says.
 */
static DecodingVerdict decide_on_demand(const DecodingFacts *facts)
{
    bool on = facts->effective_wal_level == WAL_LOGICAL;

    if (facts->standby && !on)
        return (DecodingVerdict){DECODING_AWAITS_PRIMARY,
                                 "logical decoding is off on this standby's primary",
                                 "create a logical slot on the primary and keep it, which needs no "
                                 "restart",
                                 NULL};
    if (!facts->standby && facts->wal_level == WAL_MINIMAL)
        return (DecodingVerdict){DECODING_NEEDS_RESTART,
                                 "wal_level is minimal, which allows no replication slot",
                                 "run " SET_REPLICA " and restart the server", SET_REPLICA};
    if (facts->refused)
        return (DecodingVerdict){DECODING_SETTLING,
                                 "logical decoding is not on yet, as happens around a promotion",
                                 "try again in a moment", NULL};
    return (DecodingVerdict){.decoding = on ? DECODING_ON : DECODING_ON_DEMAND};
}

static DecodingVerdict decide(const DecodingFacts *facts)
{
    if (facts->effective_wal_level != WAL_NO_SETTING)
        return decide_on_demand(facts);
    if (facts->standby && facts->before_16)
        return (DecodingVerdict){DECODING_NEEDS_PRIMARY,
                                 "this server is in recovery, and a standby can decode from "
                                 "PostgreSQL 16 on",
                                 "point --dsn at the primary", NULL};
    if (facts->wal_level != WAL_LOGICAL)
        return (DecodingVerdict){DECODING_NEEDS_RESTART, "wal_level is not logical",
                                 facts->standby ? "run " SET_LOGICAL " on this standby and on its "
                                                  "primary, and restart both"
                                                : "run " SET_LOGICAL " and restart the server",
                                 SET_LOGICAL};
    /* Only a refusal tells a standby of its primary's level. */
    if (facts->refused && facts->standby)
        return (DecodingVerdict){DECODING_NEEDS_RESTART,
                                 "wal_level is not logical on this standby's primary",
                                 "run " SET_LOGICAL " on the primary and restart it", SET_LOGICAL};
    if (facts->refused)
        return (DecodingVerdict){
            DECODING_SETTLING, "the server has only just become able to decode", "try again", NULL};
    return (DecodingVerdict){.decoding = DECODING_ON};
}

DecodingVerdict decoding_decide(const DecodingFacts *facts)
{
    DecodingVerdict verdict = decide(facts);

    if (facts->hosting != NULL && verdict.decoding == DECODING_NEEDS_RESTART) {
        verdict.fix = facts->hosting->logical_fix;
        verdict.sql = NULL;
    }
    return verdict;
}

bool decoding_check(DecodingVerdict verdict, Error *error)
{
    bool may_pass =
        verdict.decoding == DECODING_AWAITS_PRIMARY || verdict.decoding == DECODING_SETTLING;

    if (verdict.problem != NULL)
        return fail(error, may_pass ? ERROR_TRANSIENT : ERROR_USAGE, "%s; %s", verdict.problem,
                    verdict.fix);
    return true;
}

bool decoding_ends_with_slot(const DecodingFacts *facts)
{
    return facts->effective_wal_level == WAL_LOGICAL && facts->wal_level != WAL_LOGICAL &&
           !facts->standby && facts->valid_slots == 1;
}
