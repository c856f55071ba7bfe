/*
 * Membership is read from the catalogs: pg_publication_tables would wait for each table's lock.
 *
 * From PostgreSQL 19 a publication of all tables can have exceptions. They are its only rows in
 * pg_publication_rel, so on any version being listed means the opposite there.
 */
#include "source/pgoutput/publication.h"

#include <stdlib.h>

#include "pattern.h"

static bool has_schemas(const Connection *connection)
{
    return PQserverVersion(connection->pg) >= 150000; /* and row filters, and column lists */
}

bool publication_read(Connection *connection, const SourceConfig *config, Publication *publication,
                      Error *error)
{
    Buffer name = {0};
    PGresult *result;

    sql_add_literal(&name, config->publication);
    /* The row is read as JSON for the column that only later versions have. */
    result = connection_query_row(
        connection, error,
        "SELECT p.oid, obj_description(p.oid, 'pg_publication') = '" OWN_COMMENT "%s',"
        " pg_is_in_recovery(), puballtables, pubviaroot, j->>'pubgencols' = 's',"
        " (SELECT string_agg(operation, ', ') FROM string_to_table('%s', ',') AS operation"
        "  WHERE j->>('pub' || operation) = 'false')"
        " FROM (SELECT) AS always LEFT JOIN pg_publication AS p ON pubname = %s, to_jsonb(p) AS j",
        config->slot, config->selection.operations, buffer_text(&name));
    buffer_free(&name);
    if (result == NULL)
        return false;
    *publication = (Publication){.oid = result_id(result, 0, 0),
                                 .own = result_bool(result, 0, 1),
                                 .standby = result_bool(result, 0, 2),
                                 .all_tables = result_bool(result, 0, 3),
                                 .via_root = result_bool(result, 0, 4),
                                 .has_generated = result_bool(result, 0, 5)};
    print_to(publication->unpublished, sizeof(publication->unpublished), "%s",
             PQgetvalue(result, 0, 6));
    PQclear(result);
    return true;
}

/* The columns of a survey, which has a row for each table that holds rows, in the order of ids. */
enum {
    ID,
    ROOT_ID,
    SCHEMA,
    ROOT_NAME,
    NAME,
    PUBLISHED,
    HAS_IDENTITY,
    IDENTITY_GENERATED,
    MAY_LIST,
    MAY_LIST_ROOT
};

/*
 * A generated column in the identity is unsafe. Before 18, pgoutput would send no key. From 18 on,
 * the server would refuse UPDATE and DELETE.
 */
#define KEY_IS_GENERATED                                                                           \
    "EXISTS (SELECT FROM pg_index AS i JOIN pg_attribute AS a ON a.attrelid = c.oid"               \
    " AND a.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1]) AND a.attgenerated <> ''"       \
    " WHERE " SQL_IS_KEY_INDEX ")"
#define IDENTITY_IS_VIRTUAL                                                                        \
    "c.relreplident = 'f' AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid"             \
    " AND attgenerated = 'v' AND NOT attisdropped)"

/* A root with a primary key gives one to each future partition, so it can be listed for them. */
static PGresult *survey(Connection *connection, const Publication *publication, Error *error)
{
    return connection_query(
        connection, error,
        "WITH p (id) AS (SELECT %u::oid),"
        " listed AS (SELECT prrelid FROM pg_publication_rel, p WHERE prpubid = id),"
        " included (id) AS (TABLE listed %s)"
        " SELECT c.oid, r.oid, n.nspname, r.relname, c.oid::regclass,"
        " %s <> (c.oid IN (TABLE included) OR c.relispartition AND EXISTS (SELECT FROM"
        "  pg_partition_ancestors(c.oid) WHERE relid::oid IN (TABLE included) IS TRUE)),"
        " c.relreplident = 'f' OR EXISTS (SELECT FROM pg_index AS i WHERE " SQL_IS_KEY_INDEX "),"
        " %s,"
        " pg_has_role(c.relowner, 'USAGE') OR c.oid IN (TABLE listed),"
        " c.relispartition AND (pg_has_role(r.relowner, 'USAGE') OR r.oid IN (TABLE listed)) AND "
        "EXISTS"
        "  (SELECT FROM pg_index WHERE indrelid = r.oid AND indisprimary AND indisvalid AND "
        "indimmediate)" SQL_FROM_TABLES
        " WHERE c.relkind = 'r' AND c.relpersistence = 'p' AND c.oid >= 16384 ORDER BY 1",
        publication->oid,
        has_schemas(connection)
            ? "UNION ALL SELECT pg_class.oid FROM pg_class, pg_publication_namespace, p"
              " WHERE pnpubid = id AND pnnspid = relnamespace"
            : "",
        publication->all_tables ? "true" : "false",
        PQserverVersion(connection->pg) < 180000 ? KEY_IS_GENERATED : IDENTITY_IS_VIRTUAL);
}

static bool is_wanted(const SourceConfig *config, const PGresult *tables, int row)
{
    char *schema = result_name(tables, row, SCHEMA);
    char *root = result_name(tables, row, ROOT_NAME);
    bool wanted = selection_has_table(&config->selection, schema, root);

    free(schema);
    free(root);
    return wanted;
}

/*
 * A table is safe if it has an identity that pgoutput can send. Publishing any other would make the
 * application's UPDATE and DELETE fail, or send no key.
 */
static bool is_safe(const PGresult *tables, int row)
{
    return result_bool(tables, row, HAS_IDENTITY) && !result_bool(tables, row, IDENTITY_GENERATED);
}

static void choose_members(const SourceConfig *config, const PGresult *tables, Upkeep *upkeep)
{
    IdMap unsafe_roots = {0};

    for (int row = 0; row < PQntuples(tables); row++) {
        if (!is_safe(tables, row))
            id_map_add_id(&unsafe_roots, result_id(tables, row, ROOT_ID));
    }
    for (int row = 0; row < PQntuples(tables); row++) {
        uint32_t root = result_id(tables, row, ROOT_ID);
        bool by_root =
            result_bool(tables, row, MAY_LIST_ROOT) && id_map_find(&unsafe_roots, root) == NULL;
        uint32_t member = by_root ? root : result_id(tables, row, ID);

        if (!is_safe(tables, row) || !is_wanted(config, tables, row) ||
            !(by_root || result_bool(tables, row, MAY_LIST)))
            continue;
        id_map_add_id(&upkeep->to_add, member);
        if (!result_bool(tables, row, PUBLISHED))
            id_map_add_id(&upkeep->late, member);
    }
    id_map_clear(&unsafe_roots, free);
}

static bool plan_from(Connection *connection, const SourceConfig *config,
                      const Publication *publication, const PGresult *tables, Upkeep *upkeep,
                      Error *error)
{
    PGresult *listed = connection_query(connection, error,
                                        "SELECT prrelid FROM pg_publication_rel WHERE prpubid = %u",
                                        publication->oid);

    if (listed == NULL)
        return false;
    choose_members(config, tables, upkeep);
    for (int row = 0; row < PQntuples(listed); row++) {
        void *stays = id_map_remove(&upkeep->to_add, result_id(listed, row, 0));

        if (stays == NULL)
            id_map_add_id(&upkeep->to_drop, result_id(listed, row, 0));
        free(stays);
    }
    PQclear(listed);
    return true;
}

bool publication_plan(Connection *connection, const SourceConfig *config,
                      const Publication *publication, Upkeep *upkeep, Error *error)
{
    PGresult *tables = survey(connection, publication, error);
    bool ok = tables != NULL && plan_from(connection, config, publication, tables, upkeep, error);

    PQclear(tables);
    return ok;
}

void upkeep_free(Upkeep *upkeep)
{
    id_map_clear(&upkeep->to_add, free);
    id_map_clear(&upkeep->to_drop, free);
    id_map_clear(&upkeep->late, free);
}

char *publication_quoted_name(const SourceConfig *config)
{
    Buffer name = {0};

    sql_add_identifier(&name, config->publication);
    return buffer_take_text(&name);
}

/* Through a root, pgoutput names no leaf and drops the truncates of leaves without a word. */
static bool check_not_via_root(const SourceConfig *config, const Publication *publication,
                               const PGresult *tables, Error *error)
{
    for (int row = 0; publication->via_root && row < PQntuples(tables); row++) {
        if (result_bool(tables, row, PUBLISHED) &&
            result_id(tables, row, ID) != result_id(tables, row, ROOT_ID) &&
            is_wanted(config, tables, row)) {
            char *name = publication_quoted_name(config);

            error_set(error, ERROR_USAGE,
                      "publication %s hides which partition a change belongs to, and hides the "
                      "truncates of partitions such as %s; run: ALTER PUBLICATION %s SET "
                      "(publish_via_partition_root = false)",
                      name, PQgetvalue(tables, row, NAME), name);
            free(name);
            return false;
        }
    }
    return true;
}

bool publication_check_names_leaves(Connection *connection, const SourceConfig *config,
                                    const Publication *publication, Error *error)
{
    PGresult *tables;
    bool ok;

    if (!publication->via_root)
        return true;
    tables = survey(connection, publication, error);
    ok = tables != NULL && check_not_via_root(config, publication, tables, error);
    PQclear(tables);
    return ok;
}

/* PostgreSQL 18 only warns of a publication that is missing, and then skips the changes. */
bool publication_was_missed(const Connection *connection)
{
    return connection_has_report_from(connection, "get_publication_oid") ||
           connection_has_report_from(connection, "LoadPublications");
}

bool publication_fail_as_missing(const SourceConfig *config, Error *error)
{
    return fail(error, ERROR_OPERATOR,
                "slot \"%s\" has changes from a time with no publication \"%s\", which pgoutput "
                "cannot read; name the publication of that time in source.publication, or accept a "
                "gap: run SELECT pg_drop_replication_slot('%s'), and then `walferry position set` "
                "with source.plugin = pgoutput",
                config->slot, config->publication, config->slot);
}

static LeftOut explain_no_identity(const PGresult *tables, int row)
{
    const char *table = PQgetvalue(tables, row, NAME);
    char *remedy = xprintf("ALTER TABLE %s REPLICA IDENTITY FULL", table);

    return (LeftOut){LEFT_OUT_NO_IDENTITY,
                     xprintf("table %s has no replica identity, so publishing it would make its "
                             "UPDATE and DELETE fail; give it a primary key, or run: %s",
                             table, remedy),
                     remedy};
}

static LeftOut explain_generated(const PGresult *tables, int row)
{
    return (LeftOut){LEFT_OUT_GENERATED,
                     xprintf("the replica identity of table %s has a generated column that this "
                             "server's pgoutput cannot send; give it a replica identity index "
                             "with no such column",
                             PQgetvalue(tables, row, NAME)),
                     NULL};
}

static LeftOut explain_unlisted(const SourceConfig *config, const Publication *publication,
                                const char *table)
{
    char *name = publication_quoted_name(config);
    char *remedy = xprintf("ALTER PUBLICATION %s ADD TABLE ONLY %s", name, table);
    char *words = xprintf("table %s is not in publication %s; as a role that owns both, run%s: %s",
                          table, name, publication->standby ? " on the primary" : "", remedy);

    free(name);
    return (LeftOut){LEFT_OUT_UNLISTED, words, remedy};
}

static LeftOut explain_exception(const SourceConfig *config, const char *table)
{
    char *name = publication_quoted_name(config);
    char *words = xprintf("publication %s makes an exception of table %s; take it out of the list "
                          "with ALTER PUBLICATION %s SET ALL TABLES",
                          name, table, name);

    free(name);
    return (LeftOut){LEFT_OUT_UNLISTED, words, NULL};
}

/* Says why a selected table is not published. Returns all zeroes if the user need not be told. */
static LeftOut explain_absence(const SourceConfig *config, const Publication *publication,
                               const PGresult *tables, int row)
{
    bool ours = publication->own || publication->oid == 0;

    if (!ours && pattern_list_is_empty(config->selection.tables))
        return (LeftOut){0}; /* the publication is the selection */
    if (publication->all_tables)
        return explain_exception(config, PQgetvalue(tables, row, NAME));
    if (!result_bool(tables, row, HAS_IDENTITY))
        return explain_no_identity(tables, row);
    if (result_bool(tables, row, IDENTITY_GENERATED))
        return explain_generated(tables, row);
    if (ours && !publication->standby &&
        (result_bool(tables, row, MAY_LIST) || result_bool(tables, row, MAY_LIST_ROOT)))
        return (LeftOut){0}; /* it is about to be added */
    return explain_unlisted(config, publication, PQgetvalue(tables, row, NAME));
}

static void unselect_absent(const SourceConfig *config, const Publication *publication,
                            const PGresult *tables, Catalog *catalog)
{
    int row = 0;

    for (size_t i = 0; i < catalog->count; i++) {
        CatalogTable *table = &catalog->tables[i];

        while (row < PQntuples(tables) && result_id(tables, row, ID) < table->id)
            row++;
        if (row == PQntuples(tables) || result_id(tables, row, ID) != table->id) {
            table->selected = false;
        } else if (table->selected && !result_bool(tables, row, PUBLISHED)) {
            table->left_out = explain_absence(config, publication, tables, row);
            table->selected = publication->oid == 0 && table->left_out.words == NULL;
            table->is_exception = publication->all_tables;
        }
    }
}

bool publication_narrow(Connection *connection, const SourceConfig *config, bool for_pgoutput,
                        Catalog *catalog, Error *error)
{
    Publication publication;
    Upkeep upkeep = {0};
    PGresult *tables;
    Error refusal;
    bool ok;

    if (!publication_read(connection, config, &publication, error) ||
        (tables = survey(connection, &publication, error)) == NULL)
        return false;
    /* Our own plugin only reads a publication, and names a leaf whatever that says. */
    publication.own &= for_pgoutput;
    publication.via_root &= for_pgoutput;
    unselect_absent(config, &publication, tables, catalog);
    ok = !publication.own || publication.standby ||
         plan_from(connection, config, &publication, tables, &upkeep, error);
    catalog->publication_id = publication.oid;
    catalog->is_listed_by_user =
        publication.oid != 0 && !publication.own && !publication.all_tables;
    print_to(catalog->unpublished, sizeof(catalog->unpublished), "%s", publication.unpublished);
    catalog->joins_late = !publication.all_tables;
    catalog->needs_preparing = (for_pgoutput && publication.oid == 0) || upkeep.to_drop.count > 0 ||
                               !check_not_via_root(config, &publication, tables, &refusal);
    if (!catalog->needs_preparing && upkeep.to_add.count > 0) {
        const uint32_t *id = id_map_next(&upkeep.to_add, 0);

        catalog->needs_preparing = true;
        for (; id != NULL; id = id_map_next(&upkeep.to_add, *id))
            catalog->additions =
                bytes_hash(catalog->additions, (Bytes){(const uint8_t *)id, sizeof(*id)}) | 1;
    }
    upkeep_free(&upkeep);
    PQclear(tables);
    return ok;
}

/* A table that is also published with its schema has no filter. Gives one row at most. */
static PGresult *read_filter(Connection *connection, const Publication *publication, uint32_t id,
                             Error *error)
{
    return connection_query(
        connection, error,
        "SELECT pg_get_expr(prqual, prrelid)"
        " FROM pg_publication_rel JOIN pg_class AS c ON c.oid = prrelid"
        " WHERE prpubid = %u AND prrelid = %u AND prqual IS NOT NULL AND NOT EXISTS"
        " (SELECT FROM pg_publication_namespace WHERE pnpubid = prpubid AND pnnspid = "
        "c.relnamespace)",
        publication->oid, id);
}

/* Returns SQL for whether the column `a` of the table `c` is published, for free(). */
static char *column_condition(const Connection *connection, const Publication *publication)
{
    const char *by_default = publication->has_generated ? "true" : "a.attgenerated = ''";

    if (!has_schemas(connection))
        return xstrdup(by_default);
    return xprintf(
        "NOT " SQL_IS_UNLISTED(
            "%u") " AND (%s OR EXISTS (SELECT FROM pg_publication_rel"
                  " WHERE prpubid = %u AND prattrs IS NOT NULL AND prrelid = ANY (" SQL_LINE ")))",
        publication->oid, by_default, publication->oid);
}

/* A table that has just left has no column list and no row filter, so all of it would be read. */
static bool check_member(Connection *connection, const SourceConfig *config,
                         const Publication *publication, uint32_t id, Error *error)
{
    PGresult *result;
    bool is_member;

    if (publication->oid == 0 || publication->own)
        return true;
    result = connection_query_row(
        connection, error,
        "SELECT EXISTS (SELECT FROM (SELECT %u::oid, %u::oid) AS c (oid, pub), pg_class AS k"
        " WHERE k.oid = ANY (" SQL_LINE ") AND (EXISTS (SELECT FROM pg_publication_rel"
        " WHERE prpubid = pub AND prrelid = k.oid) OR %s))",
        id, publication->oid,
        has_schemas(connection) ? "EXISTS (SELECT FROM pg_publication_namespace"
                                  " WHERE pnpubid = pub AND pnnspid = k.relnamespace)"
                                : "false");
    if (result == NULL)
        return false;
    is_member = result_bool(result, 0, 0) != publication->all_tables;
    PQclear(result);
    if (is_member)
        return true;
    error_set(error, ERROR_TRANSIENT, "the table with OID %u has left publication \"%s\"", id,
              config->publication);
    error->awaits_scan = true;
    return false;
}

Relation *publication_read_relation(Connection *connection, const SourceConfig *config, uint32_t id,
                                    bool locked, Error *error)
{
    Publication publication;
    PGresult *filter = NULL;
    Relation *relation;
    char *columns;

    if (!publication_read(connection, config, &publication, error))
        return NULL;
    if (publication.oid == 0 && locked && config->publication_is_set) {
        error_set(error, ERROR_USAGE,
                  "there is no publication \"%s\" to say which columns may be read; create it, or "
                  "name another in source.publication",
                  config->publication);
        return NULL;
    }
    if (locked && !check_member(connection, config, &publication, id, error))
        return NULL;
    if (locked && has_schemas(connection) &&
        (filter = read_filter(connection, &publication, id, error)) == NULL)
        return NULL;
    columns = column_condition(connection, &publication);
    relation = relation_read(connection, &config->selection, id, columns, error);
    if (relation != NULL && PQntuples(filter) > 0)
        relation->row_filter = xstrdup(PQgetvalue(filter, 0, 0));
    PQclear(filter);
    free(columns);
    return relation;
}

bool publication_find_filtered(Connection *connection, const Publication *publication,
                               IdMap *tables, Error *error)
{
    PGresult *result;

    if (!has_schemas(connection))
        return true;
    result = connection_query(
        connection, error,
        "SELECT c.oid FROM pg_class AS c WHERE c.relkind = 'r' AND EXISTS (SELECT FROM"
        " pg_publication_rel WHERE prpubid = %u AND prqual IS NOT NULL) AND EXISTS (SELECT FROM"
        " pg_publication_rel WHERE prpubid = %u AND prqual IS NOT NULL"
        " AND prrelid = ANY (" SQL_LINE "))",
        publication->oid, publication->oid);
    for (int row = 0; row < PQntuples(result); row++)
        id_map_add_id(tables, result_id(result, row, 0));
    PQclear(result);
    return result != NULL;
}
