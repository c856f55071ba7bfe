/* Creates our own publication, keeps it to the selection, and drops it. No other is changed. */
#include <stdlib.h>

#include "observe/log.h"
#include "postgres/server.h"
#include "postgres/slot.h"
#include "source/pgoutput/publication.h"

#define QUERY_CANCELED "57014"

/*
 * Each table is locked until its statement's transaction ends, and the server's locks are limited.
 */
enum { TABLES_PER_STATEMENT = 200 };

/* Each refusal may have cost a wait for a lock, during which nothing is streamed. */
enum { MAX_REFUSALS = 3 };

/* From 18 on, a table whose identity has a generated column needs it published. */
#define WITH_GENERATED "(publish_generated_columns = stored)"

static bool can_publish_generated(const Connection *connection)
{
    return PQserverVersion(connection->pg) >= 180000;
}

static bool create(Connection *connection, const char *name, const char *slot, Error *error)
{
    log_info("creating publication %s", name);
    if (connection_execute(
            connection, error,
            "CREATE PUBLICATION %s%s; COMMENT ON PUBLICATION %s IS '" OWN_COMMENT "%s'", name,
            can_publish_generated(connection) ? " WITH " WITH_GENERATED : "", name, slot))
        return true;
    /* insufficient_privilege, read_only_sql_transaction */
    if (error_has_sqlstate(error, "42501") || error_has_sqlstate(error, "25006"))
        return error_advise(
            error, ERROR_USAGE,
            "%s, or have the tables' owner run: CREATE PUBLICATION %s FOR TABLE ...",
            error_has_sqlstate(error, "42501")
                ? "grant this role CREATE on the database"
                : "connect to a primary, with default_transaction_read_only off",
            name);
    return false;
}

typedef struct Keeper {
    Connection *connection;
    const SourceConfig *config;
    char *name;   /* quoted */
    bool existed; /* The publication was there before, so a change of its tables is logged. */
    bool copies;
    bool must_exclude_writers; /* while a table is added */
    int refusals;
    Upkeep upkeep;
} Keeper;

enum { ID, NAME, ROOT_NAME, IS_PARTITIONED };

static void report(Keeper *keeper, bool added, const PGresult *tables, int row)
{
    const char *table = PQgetvalue(tables, row, NAME);
    bool late = added && id_map_find(&keeper->upkeep.late, result_id(tables, row, ID)) != NULL;

    if (late && !keeper->copies)
        log_warning(
            "table %s has joined publication %s only now, and snapshot.mode is never, so "
            "its rows so far are not published; to copy them, run `walferry snapshot` on %s",
            table, keeper->name, PQgetvalue(tables, row, ROOT_NAME));
    else
        log_info("%s table %s %s publication %s", added ? "added" : "removed", table,
                 added ? "to" : "from", keeper->name);
}

/* Takes the next ids off `ids`, and returns the names of those tables. */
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
        "SELECT oid, oid::regclass, coalesce(pg_partition_root(oid), oid::regclass),"
        " relkind = 'p' FROM pg_class WHERE oid = ANY ('{%s}') ORDER BY 1",
        buffer_text(&list));
    buffer_free(&list);
    return tables;
}

/*
 * An earlier minor release never publishes a table if a transaction that has written to it is open
 * when the table is added. This lock rules that out. Writers queue behind the wait for it, so that
 * is kept well under the time after which the server would look for a deadlock among them. Nor
 * must they wait with our commit for a synchronous standby.
 */
static void add_wait_for_writers(Buffer *sql, const PGresult *tables, int first, int end)
{
    buffer_add_text(sql, "; SET LOCAL synchronous_commit = local; SET LOCAL statement_timeout = "
                         "'250ms'; LOCK TABLE ");
    for (int row = first; row < end; row++)
        buffer_printf(sql, "%s%s%s", row > first ? ", " : "",
                      result_bool(tables, row, IS_PARTITIONED) ? "" : "ONLY ",
                      PQgetvalue(tables, row, NAME));
    buffer_add_text(sql, " IN SHARE MODE");
}

/* DDL queues behind our wait for a lock, so it is short; autovacuum gives way after a second. */
static bool alter_rows(Keeper *keeper, bool add, const PGresult *tables, int first, int end,
                       Error *error)
{
    bool waits_for_writers = add && keeper->must_exclude_writers;
    Buffer sql = {0};
    bool ok;

    buffer_printf(&sql, "SET LOCAL lock_timeout = '1500ms'; ALTER PUBLICATION %s %s TABLE ",
                  keeper->name, add ? "ADD" : "DROP");
    for (int row = first; row < end; row++)
        buffer_printf(&sql, "%sONLY %s", row > first ? ", " : "", PQgetvalue(tables, row, NAME));
    if (waits_for_writers)
        add_wait_for_writers(&sql, tables, first, end);
    ok = connection_execute(keeper->connection, error, "%s", buffer_text(&sql));
    buffer_free(&sql);
    if (!ok && waits_for_writers && error_has_sqlstate(error, QUERY_CANCELED))
        print_to(
            error->message, sizeof(error->message),
            "a transaction is writing to it or VACUUM is at work on it, and this minor release "
            "of PostgreSQL loses the changes of a table that is added under a writer");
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
        /* A table that is always busy must not keep those after it out at every attempt. */
        keeper->refusals += !error_has_sqlstate(error, QUERY_CANCELED);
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

/*
 * A publication that was made before an upgrade to 18 lacks generated columns, which makes UPDATE
 * fail under REPLICA IDENTITY FULL.
 */
static bool publish_generated(Keeper *keeper, const Publication *publication, Error *error)
{
    return publication->has_generated || !can_publish_generated(keeper->connection) ||
           connection_execute(keeper->connection, error, "ALTER PUBLICATION %s SET " WITH_GENERATED,
                              keeper->name);
}

/* The creation of a slot waits for every writer, so there is nothing to guard before it. */
static bool decide_on_writers(Keeper *keeper, Error *error)
{
    Connection *connection = keeper->connection;
    Slot slot;

    if (!release_misses_concurrent_ddl(PQserverVersion(connection->pg)))
        return true;
    if (!slot_read(connection, keeper->config->slot, &slot, error))
        return false;
    keeper->must_exclude_writers = slot.exists;
    return true;
}

static bool prepare(Keeper *keeper, Error *error)
{
    Connection *connection = keeper->connection;
    Publication publication;

    if (!publication_read(connection, keeper->config, &publication, error))
        return false;
    keeper->existed = publication.oid != 0;
    if (!keeper->existed && (!create(connection, keeper->name, keeper->config->slot, error) ||
                             !publication_read(connection, keeper->config, &publication, error)))
        return false;
    if (publication.unpublished[0] != '\0')
        log_warning("publication %s leaves out every %s; publish those, or take them out of "
                    "source.operations",
                    keeper->name, publication.unpublished);
    if (!publication.own || publication.standby)
        return true;
    /* Adding comes first, so that a leaf that was published with its root is never left out. */
    return decide_on_writers(keeper, error) && publish_generated(keeper, &publication, error) &&
           publication_plan(connection, keeper->config, &publication, &keeper->upkeep, error) &&
           alter(keeper, true, error) && alter(keeper, false, error);
}

bool publication_prepare(Connection *connection, const SourceConfig *config, bool copies,
                         Error *error)
{
    Keeper keeper = {.connection = connection,
                     .config = config,
                     .name = publication_quoted_name(config),
                     .copies = copies};
    bool ok = prepare(&keeper, error);

    upkeep_free(&keeper.upkeep);
    free(keeper.name);
    return ok;
}

bool publication_add_tables(Connection *connection, const SourceConfig *config, bool copies,
                            Error *error)
{
    Keeper keeper = {.connection = connection,
                     .config = config,
                     .name = publication_quoted_name(config),
                     .existed = true,
                     .copies = copies};
    Publication publication;
    bool ok = publication_read(connection, config, &publication, error);

    if (ok && publication.own && !publication.standby)
        ok = decide_on_writers(&keeper, error) &&
             publication_plan(connection, config, &publication, &keeper.upkeep, error) &&
             alter(&keeper, true, error);
    upkeep_free(&keeper.upkeep);
    free(keeper.name);
    return ok;
}

bool publication_release(Connection *connection, const SourceConfig *config, Error *error)
{
    char *name = publication_quoted_name(config);
    Publication publication;
    bool ok = publication_read(connection, config, &publication, error);

    if (ok && publication.own && publication.standby)
        log_warning("on the primary, run: DROP PUBLICATION %s", name);
    else if (ok && publication.own)
        ok = connection_execute(connection, error, "DROP PUBLICATION %s", name);
    free(name);
    return ok;
}
