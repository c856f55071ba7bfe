#include "source/pgoutput/versions.h"

#include <stdlib.h>

#include "catalog/catalog.h"

/* Asking about all tables pays only if many of them are waiting to be described. */
enum { QUESTIONS_BEFORE_ALL = 8 };

typedef struct TableVersion {
    uint32_t id; /* first, for IdMap */
    uint64_t version;
} TableVersion;

static bool take_view(View *view, Connection *connection, Error *error)
{
    PGresult *result = connection_query_row(
        connection, error,
        "SELECT pg_is_in_recovery(), CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()"
        " END, pg_current_snapshot()");
    bool ok;

    if (result == NULL)
        return false;
    view->standby = result_bool(result, 0, 0);
    view->lsn = view->standby ? result_lsn(result, 0, 1) : UINT64_MAX;
    ok =
        view_parse_snapshot(view, PQgetvalue(result, 0, 2)) ||
        fail(error, ERROR_FAILED, "cannot make sense of the snapshot %s", PQgetvalue(result, 0, 2));
    PQclear(result);
    return ok;
}

/* An id of 0 asks about all tables. */
static bool read_versions(IdMap *tables, Connection *connection, uint32_t id, Error *error)
{
    PGresult *result = connection_query(connection, error,
                                        "SELECT c.oid, " SQL_TABLE_VERSION SQL_FROM_TABLES
                                        " WHERE c.relkind = 'r' AND c.oid %s %u",
                                        id != 0 ? "=" : ">=", id != 0 ? id : 16384);

    if (result == NULL)
        return false;
    for (int row = 0; row < PQntuples(result); row++) {
        TableVersion found = {result_id(result, row, 0), (uint64_t)result_number(result, row, 1)};

        id_map_add(tables, xmemdup(&found, sizeof(found)));
    }
    PQclear(result);
    return true;
}

bool table_versions_find(TableVersions *versions, Connection *connection, const Event *transaction,
                         uint32_t table_id, uint64_t *version, Error *error)
{
    bool is_backlog = view_sees(&versions->view, transaction);
    const TableVersion *found = is_backlog ? id_map_find(&versions->tables, table_id) : NULL;

    if (found == NULL && !(is_backlog && versions->asked_in_backlog == QUESTIONS_BEFORE_ALL)) {
        versions->asked_in_backlog = is_backlog ? versions->asked_in_backlog + 1 : 0;
        id_map_clear(&versions->tables, free);
        /* The view comes first, so that the catalog is read with all that the view sees. */
        if (!take_view(&versions->view, connection, error) ||
            !read_versions(&versions->tables, connection,
                           versions->asked_in_backlog == QUESTIONS_BEFORE_ALL ? 0 : table_id,
                           error))
            return false;
        if (view_sees(&versions->view, transaction))
            found = id_map_find(&versions->tables, table_id);
    }
    *version = found != NULL ? found->version : 0;
    return true;
}

void table_versions_free(TableVersions *versions)
{
    view_free(&versions->view);
    id_map_clear(&versions->tables, free);
}
