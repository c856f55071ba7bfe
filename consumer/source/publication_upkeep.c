#include "source/publication_upkeep.h"

#include <stdlib.h>

#include "observe/log.h"
#include "source/publication.h"

/* Each is locked until the end of its statement's transaction, and locks are limited. */
enum { TABLES_PER_STATEMENT = 200 };

/* Each may have cost a wait for a lock, during which nothing is streamed. */
enum { MAX_REFUSALS = 3 };

/* From 18 on, a table whose identity has a generated column needs it published. */
#define WITH_GENERATED "(publish_generated_columns = stored)"

static bool can_publish_generated(const Connection *connection)
{
    return PQserverVersion(connection->pg) >= 180000;
}

static bool create(Connection *connection, const char *name, Error *error)
{
    log_info("creating publication %s", name);
    if (connection_execute(connection, error,
                           "CREATE PUBLICATION %s%s; COMMENT ON PUBLICATION %s IS '" OWN_COMMENT
                           "%s'",
                           name, can_publish_generated(connection) ? " WITH " WITH_GENERATED : "",
                           name, connection->config->slot))
        return true;
    /* insufficient_privilege, read_only_sql_transaction */
    if (error_has_sqlstate(error, "42501") || error_has_sqlstate(error, "25006"))
        return error_advise(
            error, ERROR_USAGE,
            "%s, or have the tables' owner run: CREATE PUBLICATION %s FOR TABLE ...",
            error_has_sqlstate(error, "42501") ? "grant this role CREATE on the database"
                                               : "connect to a primary that may be written",
            name);
    return false;
}

typedef struct Keeper {
    Connection *connection;
    char *name;   /* quoted */
    bool existed; /* so a change of its tables is news */
    bool copies;
    int refusals;
    Upkeep upkeep;
} Keeper;

enum { ID, NAME, ROOT_NAME };

static void report(Keeper *keeper, bool added, const PGresult *tables, int row)
{
    const char *table = PQgetvalue(tables, row, NAME);
    bool late = added &&
                id_map_find(&keeper->upkeep.late, (uint32_t)result_number(tables, row, ID)) != NULL;

    if (late && !keeper->copies)
        log_warning(
            "table %s has joined publication %s only now, and snapshot.mode is never, so "
            "its rows so far are not published; to copy them, run `walferry snapshot` on %s",
            table, keeper->name, PQgetvalue(tables, row, ROOT_NAME));
    else
        log_info("%s table %s %s publication %s", added ? "added" : "removed", table,
                 added ? "to" : "from", keeper->name);
}

/* Takes the next ids off `ids`. */
static PGresult *name_some(Connection *connection, IdMap *ids, Error *error)
{
    Buffer list = {0};
    const uint32_t *id;
    PGresult *tables;

    for (int n = 0; n < TABLES_PER_STATEMENT && (id = id_map_next(ids, 0)) != NULL; n++) {
        buffer_printf(&list, "%s%u", n > 0 ? "," : "", *id);
        free(id_map_remove(ids, *id));
    }
    tables = connection_query(
        connection, error,
        "SELECT oid, oid::regclass, coalesce(pg_partition_root(oid), oid::regclass)"
        " FROM pg_class WHERE oid = ANY ('{%s}') ORDER BY 1",
        buffer_text(&list));
    buffer_free(&list);
    return tables;
}

/* DDL queues behind our wait for a lock, so it is short; autovacuum gives way after a second. */
static bool alter_rows(Keeper *keeper, bool add, const PGresult *tables, int first, int end,
                       Error *error)
{
    Buffer list = {0};
    bool ok;

    for (int row = first; row < end; row++)
        buffer_printf(&list, "%sONLY %s", row > first ? ", " : "", PQgetvalue(tables, row, NAME));
    ok = connection_execute(keeper->connection, error,
                            "SET LOCAL lock_timeout = '1500ms'; ALTER PUBLICATION %s %s TABLE %s",
                            keeper->name, add ? "ADD" : "DROP", buffer_text(&list));
    buffer_free(&list);
    for (int row = first; ok && keeper->existed && row < end; row++)
        report(keeper, add, tables, row);
    return ok;
}

/* A table that the server refuses must not hold up the others, so then they go one by one. */
static bool alter_named(Keeper *keeper, bool add, const PGresult *tables, Error *error)
{
    int count = PQntuples(tables);

    if (count > 1 && alter_rows(keeper, add, tables, 0, count, error))
        return true;
    if (count > 1 && error->sqlstate[0] == '\0')
        return false;
    for (int row = 0; row < count && keeper->refusals < MAX_REFUSALS; row++) {
        if (alter_rows(keeper, add, tables, row, row + 1, error))
            continue;
        if (error->sqlstate[0] == '\0')
            return false;
        keeper->refusals++;
        log_warning("cannot %s table %s %s publication %s, and will try again in a minute: %s",
                    add ? "add" : "remove", PQgetvalue(tables, row, NAME), add ? "to" : "from",
                    keeper->name, error->message);
    }
    return true;
}

static bool alter(Keeper *keeper, bool add, Error *error)
{
    IdMap *ids = add ? &keeper->upkeep.to_add : &keeper->upkeep.to_drop;
    bool ok = true;

    keeper->refusals = 0;
    while (ok && ids->count > 0 && keeper->refusals < MAX_REFUSALS) {
        PGresult *tables = name_some(keeper->connection, ids, error);

        ok = tables != NULL && alter_named(keeper, add, tables, error);
        PQclear(tables);
    }
    return ok;
}

/* One that was made before an upgrade to 18 would make UPDATE fail under REPLICA IDENTITY FULL. */
static bool publish_generated(Keeper *keeper, const Publication *publication, Error *error)
{
    return publication->has_generated || !can_publish_generated(keeper->connection) ||
           connection_execute(keeper->connection, error, "ALTER PUBLICATION %s SET " WITH_GENERATED,
                              keeper->name);
}

static bool prepare(Keeper *keeper, Error *error)
{
    Connection *connection = keeper->connection;
    Publication publication;

    if (!publication_read(connection, &publication, error))
        return false;
    keeper->existed = publication.oid != 0;
    if (!keeper->existed && (!create(connection, keeper->name, error) ||
                             !publication_read(connection, &publication, error)))
        return false;
    if (publication.unpublished[0] != '\0')
        log_warning("publication %s leaves out every %s; publish those, or take them out of "
                    "source.operations",
                    keeper->name, publication.unpublished);
    if (!publication.own || publication.standby)
        return true;
    /* Adding comes first, so that a leaf that was published with its root is never left out. */
    return publish_generated(keeper, &publication, error) &&
           publication_plan(connection, &publication, &keeper->upkeep, error) &&
           alter(keeper, true, error) && alter(keeper, false, error);
}

bool publication_prepare(Connection *connection, bool copies, Error *error)
{
    Keeper keeper = {
        .connection = connection, .name = publication_quoted_name(connection), .copies = copies};
    bool ok = prepare(&keeper, error);

    upkeep_free(&keeper.upkeep);
    free(keeper.name);
    return ok;
}

bool publication_release(Connection *connection, Error *error)
{
    char *name = publication_quoted_name(connection);
    Publication publication;
    bool ok = publication_read(connection, &publication, error);

    if (ok && publication.own && publication.standby)
        log_warning("on the primary, run: DROP PUBLICATION %s", name);
    else if (ok && publication.own)
        ok = connection_execute(connection, error, "DROP PUBLICATION %s", name);
    free(name);
    return ok;
}
