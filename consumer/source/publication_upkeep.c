#include "source/publication_upkeep.h"

#include <stdlib.h>

#include "observe/log.h"
#include "source/publication.h"

/* Each is locked until the end of its statement's transaction, and locks are limited. */
enum { TABLES_PER_STATEMENT = 200 };

static bool create(Connection *connection, const char *name, Error *error)
{
    /* From 18 on, a table whose identity has a generated column needs it published. */
    bool has_generated = PQserverVersion(connection->pg) >= 180000;

    log_info("creating publication %s", name);
    if (connection_execute(connection, error,
                           "CREATE PUBLICATION %s%s; COMMENT ON PUBLICATION %s IS '" OWN_COMMENT
                           "%s'",
                           name, has_generated ? " WITH (publish_generated_columns = stored)" : "",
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

/* Takes the next ids off `tables`. Others queue behind our wait for a lock, so it is short. */
static bool alter_some(Connection *connection, const char *name, const char *verb, IdMap *tables,
                       bool is_news, Error *error)
{
    Buffer ids = {0};
    const uint32_t *id;
    PGresult *result;
    bool ok;

    for (int n = 0; n < TABLES_PER_STATEMENT && (id = id_map_next(tables, 0)) != NULL; n++) {
        buffer_printf(&ids, "%s%u", n > 0 ? "," : "", *id);
        free(id_map_remove(tables, *id));
    }
    result = connection_query_row(connection, error,
                                  "SELECT string_agg('ONLY ' || oid::regclass, ', '),"
                                  " string_agg(oid::regclass::text, ', ') FROM pg_class"
                                  " WHERE oid = ANY ('{%s}')",
                                  buffer_text(&ids));
    buffer_free(&ids);
    ok = result != NULL &&
         (PQgetisnull(result, 0, 0) ||
          connection_execute(connection, error,
                             "SET LOCAL lock_timeout = '1s'; ALTER PUBLICATION %s %s TABLE %s",
                             name, verb, PQgetvalue(result, 0, 0)));
    if (ok && is_news)
        log_info("%s publication %s: %s",
                 verb[0] == 'A' ? "changes are published from now on, by" : "no longer in", name,
                 PQgetvalue(result, 0, 1));
    PQclear(result);
    return ok;
}

/* What the server refuses is no reason to hold up the other tables, and is tried again later. */
static bool alter(Connection *connection, const char *name, const char *verb, IdMap *tables,
                  bool is_news, Error *error)
{
    while (tables->count > 0) {
        if (alter_some(connection, name, verb, tables, is_news, error))
            continue;
        if (error->sqlstate[0] == '\0')
            return false;
        log_warning("cannot %s tables in publication %s, and will try again in a minute: %s", verb,
                    name, error->message);
    }
    return true;
}

/* Adding comes first, so that a leaf that was published with its root is never left out. */
static bool keep_up(Connection *connection, const Publication *publication, const char *name,
                    bool is_news, Error *error)
{
    Upkeep upkeep = {0};
    bool ok = publication_plan(connection, publication, &upkeep, error) &&
              alter(connection, name, "ADD", &upkeep.to_add, is_news, error) &&
              alter(connection, name, "DROP", &upkeep.to_drop, is_news, error);

    upkeep_free(&upkeep);
    return ok;
}

static bool prepare(Connection *connection, const char *name, Error *error)
{
    Publication publication;
    bool existed;

    if (!publication_read(connection, &publication, error))
        return false;
    existed = publication.oid != 0;
    if (!existed &&
        (!create(connection, name, error) || !publication_read(connection, &publication, error)))
        return false;
    if (publication.unpublished[0] != '\0')
        log_warning("publication %s leaves out every %s; publish those, or take them out of "
                    "source.operations",
                    name, publication.unpublished);
    return !publication.own || publication.standby ||
           keep_up(connection, &publication, name, existed, error);
}

bool publication_prepare(Connection *connection, Error *error)
{
    char *name = publication_quoted_name(connection);
    bool ok = prepare(connection, name, error);

    free(name);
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
