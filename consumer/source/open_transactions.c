#include "source/open_transactions.h"

#include <inttypes.h>

/* Sessions first: a transaction that is being prepared is then seen at least once. */
#define OPEN_TRANSACTIONS                                                                          \
    "(SELECT backend_xid, format('pid %%s', pid), usename, xact_start, datname"                    \
    " FROM pg_stat_activity WHERE backend_xid IS NOT NULL UNION ALL"                               \
    " SELECT transaction, format('prepared transaction %%L', gid), owner, prepared, database"      \
    " FROM pg_prepared_xacts) AS open (xid, who, role, since, database)"

char *open_transactions_list(Connection *connection, Error *error)
{
    PGresult *result = connection_query_row(connection, error,
                                            "SELECT array(SELECT xid FROM " OPEN_TRANSACTIONS
                                            " WHERE database = current_database())");
    char *xids = result != NULL ? xstrdup(PQgetvalue(result, 0, 0)) : NULL;

    PQclear(result);
    return xids;
}

bool open_transactions_describe(Connection *connection, const char *xids, Buffer *text,
                                Error *error)
{
    PGresult *result = connection_query(
        connection, error,
        "SELECT concat_ws(', ', who, 'user ' || quote_ident(role), 'xid ' || xid,"
        " 'open for ' || floor(extract(epoch FROM clock_timestamp() - since)) || ' s')"
        " FROM " OPEN_TRANSACTIONS " WHERE xid = ANY ('%s'::xid[]) ORDER BY age(xid) DESC",
        xids);

    if (result == NULL)
        return false;
    if (PQntuples(result) > 0)
        buffer_add_text(text, PQgetvalue(result, 0, 0));
    if (PQntuples(result) > 1)
        buffer_printf(text, ", and %d more", PQntuples(result) - 1);
    PQclear(result);
    return true;
}

bool open_transactions_describe_blocker(Connection *connection, int pid, uint64_t *xid,
                                        Buffer *text, Error *error)
{
    PGresult *result =
        connection_query(connection, error,
                         "SELECT transactionid, ARRAY[transactionid] FROM pg_locks"
                         " WHERE pid = %d AND locktype = 'transactionid' AND NOT granted",
                         pid);
    bool ok = result != NULL;

    *xid = 0;
    if (ok && PQntuples(result) > 0) {
        *xid = (uint64_t)result_number(result, 0, 0);
        ok = open_transactions_describe(connection, PQgetvalue(result, 0, 1), text, error);
    }
    PQclear(result);
    return ok;
}

/* A standby sees no sessions of its primary, and an open xid only once a later one has ended. */
bool open_transactions_describe_on_primary(Connection *connection, uint64_t *xid, Buffer *text,
                                           Error *error)
{
    PGresult *result =
        connection_query_row(connection, error,
                             "SELECT nullif(pg_snapshot_xmin(s), pg_snapshot_xmax(s))::xid FROM "
                             "pg_current_snapshot() AS s");

    if (result == NULL)
        return false;
    *xid = (uint64_t)result_number(result, 0, 0);
    PQclear(result);
    buffer_add_text(text,
                    "on the primary, run SELECT pg_log_standby_snapshot(); now, and again once ");
    if (*xid != 0)
        buffer_printf(text, "xid %" PRIu64 " has ended there", *xid);
    else
        buffer_add_text(text, "the transactions that are open there have ended");
    return true;
}
