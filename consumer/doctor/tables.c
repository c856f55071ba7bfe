/* Checks that the selected tables can be copied, and that their changes say which row changed. */
#include <stdlib.h>

#include "catalog/hazards.h"
#include "doctor/examination.h"
#include "record/topic_names.h"

/* These are the columns of the query in read_tables(). */
enum {
    ROOT_SCHEMA,
    ROOT_NAME,
    OWN_SCHEMA,
    OWN_NAME,
    NAME,
    SCHEMA,
    UNLOGGED,
    SCHEMA_USABLE,
    READABLE,
    ROW_SECURITY,
    KEYED,
    HAS_PRIMARY_KEY,
    FULL_IDENTITY,
    TOASTS,
    ID
};

/*
 * Returns false for a table that is not captured. One that the patterns pick, and that the plugin
 * will not send, is also reported.
 */
static bool is_sent(Examination *exam, const Catalog *catalog, const PGresult *result, int row)
{
    const CatalogTable *table = catalog_find(catalog, result_id(result, row, ID));

    if (table != NULL && table->left_out.words != NULL)
        report_left_out(exam, &table->left_out, PQgetvalue(result, row, NAME));
    return table == NULL || table->selected || table->unlogged;
}

static void add_table(Examination *exam, const PGresult *result, int row)
{
    char *schema = result_name(result, row, ROOT_SCHEMA);
    char *name = result_name(result, row, ROOT_NAME);
    Table names = {.schema = schema,
                   .name = name,
                   .leaf_schema = result_name(result, row, OWN_SCHEMA),
                   .leaf_name = result_name(result, row, OWN_NAME)};

    if (selection_has_table(&exam->config->source.selection, schema, name))
        exam->tables[exam->table_count++] =
            (ExaminedTable){.name = xstrdup(PQgetvalue(result, row, NAME)),
                            .schema = xstrdup(PQgetvalue(result, row, SCHEMA)),
                            .topic = table_topic_name(&exam->config->sink, &names),
                            .unlogged = result_bool(result, row, UNLOGGED),
                            .schema_usable = result_bool(result, row, SCHEMA_USABLE),
                            .readable = result_bool(result, row, READABLE),
                            .row_security = result_bool(result, row, ROW_SECURITY),
                            .keyed = result_bool(result, row, KEYED),
                            .has_primary_key = result_bool(result, row, HAS_PRIMARY_KEY),
                            .full_identity = result_bool(result, row, FULL_IDENTITY),
                            .toasts = result_bool(result, row, TOASTS)};
    free(schema);
    free(name);
    free(names.leaf_schema);
    free(names.leaf_name);
}

static int compare_tables(const void *a, const void *b)
{
    const ExaminedTable *first = a;
    const ExaminedTable *second = b;
    int order = strcmp(first->topic, second->topic);

    return order != 0 ? order : strcmp(first->name, second->name);
}

/*
 * A role that cannot read the whole table may still copy it, through grants on the published
 * columns or on its root.
 */
static bool look_for_other_access(Examination *exam, uint32_t id, ExaminedTable *table,
                                  Error *error)
{
    Relation *relation = source_read_relation(&exam->source, exam->connection, id, error);
    Buffer columns = {0};
    Buffer names = {0};
    PGresult *result;

    if (relation == NULL)
        return false;
    for (size_t i = 0; i < relation->table->column_count; i++) {
        buffer_printf(&columns, "%s%s", i > 0 ? ", " : "", relation->identifiers[i]);
        buffer_add_text(&names, i > 0 ? ", " : "");
        sql_add_literal(&names, relation->identifiers[i]);
    }
    result = connection_query_row(
        exam->copier, error,
        "SELECT bool_or(own AND readable), bool_or(NOT own AND readable AND open),"
        " (SELECT count(*) FROM pg_attribute WHERE attrelid = %u AND attnum > 0"
        "  AND NOT attisdropped AND attgenerated <> 'v')"
        " FROM (SELECT oid = %u, has_schema_privilege(relnamespace, 'USAGE')"
        "  AND NOT row_security_active(oid), has_any_column_privilege(oid, 'SELECT') AND NOT EXISTS"
        "  (SELECT FROM unnest(ARRAY[%s]::text[]) AS name"
        "   WHERE NOT has_column_privilege(oid, (parse_ident(name))[1], 'SELECT'))"
        "  FROM pg_class WHERE oid IN (%u, %u)) AS way (own, open, readable)",
        id, id, buffer_text(&names), id, relation->root_id);
    if (result != NULL) {
        bool through_root = result_bool(result, 0, 1);
        size_t count = relation->table->column_count;

        table->readable = through_root || result_bool(result, 0, 0);
        table->schema_usable |= through_root;
        table->row_security &= !through_root;
        if (count > 0 && count < (size_t)result_number(result, 0, 2))
            table->columns = xprintf(" (%s)", buffer_text(&columns));
        PQclear(result);
    }
    buffer_free(&columns);
    buffer_free(&names);
    relation_free(relation);
    return result != NULL;
}

static bool read_tables(Examination *exam, const Catalog *catalog, Error *error)
{
    PGresult *result = connection_query(
        exam->copier != NULL ? exam->copier : exam->connection, error,
        "SELECT n.nspname, r.relname, (SELECT nspname FROM pg_namespace WHERE oid = "
        "c.relnamespace),"
        " c.relname, c.oid::regclass, c.relnamespace::regnamespace,"
        " c.relpersistence = 'u', has_schema_privilege(c.relnamespace, 'USAGE'),"
        " has_table_privilege(c.oid, 'SELECT'), row_security_active(c.oid),"
        " EXISTS (SELECT FROM pg_index AS i WHERE " SQL_IS_KEY_INDEX "),"
        " EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND indimmediate),"
        " c.relreplident = 'f', c.reltoastrelid <> 0, c.oid" SQL_FROM_TABLES SQL_WHERE_USER_TABLES);
    bool ok = true;

    if (result == NULL)
        return false;
    exam->tables = xcalloc((size_t)PQntuples(result), sizeof(ExaminedTable));
    for (int row = 0; ok && row < PQntuples(result); row++) {
        ExaminedTable *table = &exam->tables[exam->table_count];

        if (is_sent(exam, catalog, result, row))
            add_table(exam, result, row);
        if (table->name != NULL && exam->copier != NULL &&
            (!table->readable || !table->schema_usable || table->row_security))
            ok = look_for_other_access(exam, result_id(result, row, ID), table, error);
    }
    PQclear(result);
    qsort(exam->tables, exam->table_count, sizeof(ExaminedTable), compare_tables);
    return ok;
}

void free_examined_tables(Examination *exam)
{
    for (size_t i = 0; i < exam->table_count; i++) {
        free(exam->tables[i].name);
        free(exam->tables[i].schema);
        free(exam->tables[i].topic);
        free(exam->tables[i].columns);
    }
    free(exam->tables);
}

/* Without a first copy, tables are read only on request and for values that the WAL lacks. */
static Severity severity_of_unreadable(const Config *config)
{
    return config->snapshot.mode == SNAPSHOT_INITIAL || config->source.refetch_unchanged
               ? SEVERITY_ERROR
               : SEVERITY_WARNING;
}

/*
 * The planner evaluates the functions in a table's indexes and constraints, as the role that asks.
 * So whoever owns a table can act as the role that copies it.
 */
bool check_copy_role(Examination *exam, Error *error)
{
    const ConnectionConfig *login = &exam->config->snapshot.login;
    Severity severity = severity_of_unreadable(exam->config);
    const char *fix = "set snapshot.dsn to a login that can only select from the tables";
    PGresult *result;
    bool has_lesser_owner;

    exam->copier =
        *login->dsn != '\0' ? connection_open_as(login, exam->connection, error) : exam->connection;
    if (exam->copier == NULL) {
        (void)findings_add_error(exam->findings, "snapshot-login-fails", severity, error);
        return true;
    }
    result = connection_query_row(
        exam->copier, error,
        "WITH roles AS (SELECT oid, rolname, " SQL_ROLE_REPLICATES(
            "r") " AS replicates,"
                 " rolsuper OR EXISTS (SELECT FROM pg_roles AS admin WHERE admin.rolname = '%s'"
                 "  AND pg_has_role(r.oid, admin.oid, 'MEMBER')) AS is_super FROM pg_roles AS r)"
                 " SELECT quote_ident(me.rolname), me.is_super, me.replicates, (SELECT"
                 " min(quote_ident(owner.rolname)) FROM pg_class AS c JOIN roles AS owner"
                 "  ON owner.oid = relowner WHERE relkind = 'r' AND relpersistence = 'p'"
                 "  AND NOT owner.is_super AND (me.is_super OR NOT owner.replicates))"
                 " FROM roles AS me WHERE me.rolname = current_user",
        exam->hosting != NULL ? exam->hosting->admin_role : "");
    if (result == NULL)
        return false;
    buffer_add_text(&exam->copy_role, PQgetvalue(result, 0, 0));
    has_lesser_owner = !PQgetisnull(result, 0, 3);
    if (result_bool(result, 0, 1) && (has_lesser_owner || severity == SEVERITY_ERROR))
        (void)findings_add(exam->findings, "snapshot-as-superuser", SEVERITY_WARNING, fix,
                           "snapshots run as the superuser %s, and reading a table can run its "
                           "owner's functions with those rights",
                           PQgetvalue(result, 0, 0));
    else if (result_bool(result, 0, 2) && has_lesser_owner)
        (void)findings_add(
            exam->findings, "snapshot-as-replicator", SEVERITY_WARNING, fix,
            "snapshots run as %s, which has REPLICATION, and reading a table can run "
            "the functions of its owner, such as %s, with that right",
            PQgetvalue(result, 0, 0), PQgetvalue(result, 0, 3));
    PQclear(result);
    return true;
}

static void check_privileges(Examination *exam, const ExaminedTable *table)
{
    const char *role = buffer_text(&exam->copy_role);
    Finding *finding;

    if (table->schema_usable && table->readable)
        return;
    finding =
        findings_add_once(exam->findings, "table-unreadable", severity_of_unreadable(exam->config),
                          "grant the rights, or use source.exclude_tables",
                          "the role may not read, and so cannot copy", table->name);
    if (!table->schema_usable)
        finding_add_step(finding, STEP_PRIMARY_SQL, "GRANT USAGE ON SCHEMA %s TO %s;",
                         table->schema, role);
    if (!table->readable)
        finding_add_step(finding, STEP_PRIMARY_SQL, "GRANT SELECT%s ON %s TO %s;",
                         table->columns != NULL ? table->columns : "", table->name, role);
}

static void check_row_security(Examination *exam, const ExaminedTable *table)
{
    if (table->row_security)
        finding_add_step(findings_add_once(exam->findings, "table-row-security",
                                           severity_of_unreadable(exam->config),
                                           "let the role bypass it, or use source.exclude_tables",
                                           "row security stops the copy of", table->name),
                         STEP_PRIMARY_SQL, "ALTER ROLE %s BYPASSRLS;",
                         buffer_text(&exam->copy_role));
}

static void check_identity(Examination *exam, const ExaminedTable *table)
{
    const Selection *selection = &exam->config->source.selection;

    if (table->keyed || table->full_identity ||
        (!selection_has_operation(selection, "update") &&
         !selection_has_operation(selection, "delete")))
        return;
    finding_add_step(findings_add_once(exam->findings, "table-no-identity", SEVERITY_WARNING,
                                       "set a replica identity, or add a primary key",
                                       "updates and deletes do not say which row changed in",
                                       table->name),
                     STEP_PRIMARY_SQL, "ALTER TABLE %s REPLICA IDENTITY %s;", table->name,
                     table->has_primary_key ? "DEFAULT" : "FULL");
}

static void report_unlogged(Examination *exam, const ExaminedTable *table)
{
    finding_add_step(findings_add_once(exam->findings, "table-unlogged", SEVERITY_WARNING,
                                       "turn logging on, which rewrites the table, or use "
                                       "source.exclude_tables",
                                       "no WAL is written, and so nothing is published, for",
                                       table->name),
                     STEP_PRIMARY_SQL, "ALTER TABLE %s SET LOGGED;", table->name);
}

/* report_unlogged() speaks of every unlogged table, and has the statement that mends it. */
static void report_hazard(void *context, const Hazard *hazard)
{
    if (hazard->kind != HAZARD_UNLOGGED)
        (void)findings_add_once(context, hazard->id, SEVERITY_WARNING, hazard->fix, hazard->problem,
                                hazard->subject);
}

bool check_tables(Examination *exam, Error *error)
{
    Catalog catalog;
    bool ok;

    /* This gives the refusal of a publication again, which has its finding already. */
    if (!source_read_catalog(&exam->source, exam->connection, &catalog, error))
        return exam->publication_refused;
    ok = read_tables(exam, &catalog, error) &&
         hazards_find(exam->connection, &exam->config->source, &catalog, report_hazard,
                      exam->findings, error);
    catalog_free(&catalog);
    if (!ok)
        return false;
    for (size_t i = 0; i < exam->table_count; i++) {
        const ExaminedTable *table = &exam->tables[i];

        if (table->unlogged) {
            report_unlogged(exam, table);
            continue;
        }
        if (exam->copier != NULL) {
            check_privileges(exam, table);
            check_row_security(exam, table);
        }
        check_identity(exam, table);
    }
    return true;
}
