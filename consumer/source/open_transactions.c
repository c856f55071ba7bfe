#include "source/open_transactions.h"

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
