/* The selected tables: whether they can be copied, and whether their changes name a row. */
#include <stdlib.h>

#include "base/utf8.h"
#include "doctor/checks.h"
#include "pipeline/topic_names.h"
#include "source/catalog.h"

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

static int compare_id(const void *id, const void *table)
{
    uint32_t wanted = *(const uint32_t *)id;
    uint32_t found = ((const CatalogTable *)table)->id;

    return (wanted > found) - (wanted < found);
}

/* Reports a table that the patterns pick and that the plugin will not send. */
static bool is_sent(Examination *exam, const Catalog *catalog, const PGresult *result, int row)
{
    uint32_t id = (uint32_t)result_number(result, row, ID);
    const CatalogTable *table =
        bsearch(&id, catalog->tables, catalog->count, sizeof(CatalogTable), compare_id);

    if (table != NULL && table->left_out.words != NULL)
        report_left_out(exam, &table->left_out, PQgetvalue(result, row, NAME));
    return table == NULL || table->selected || table->unlogged;
}

static void add_table(Examination *exam, const PGresult *result, int row)
{
    char *schema = utf8_name(PQgetvalue(result, row, ROOT_SCHEMA));
    char *name = utf8_name(PQgetvalue(result, row, ROOT_NAME));
    Table names = {.schema = schema,
                   .name = name,
                   .leaf_schema = utf8_name(PQgetvalue(result, row, OWN_SCHEMA)),
                   .leaf_name = utf8_name(PQgetvalue(result, row, OWN_NAME))};

    if (table_is_selected(&exam->config->source, schema, name))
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

static bool read_tables(Examination *exam, const Catalog *catalog, Error *error)
{
    PGresult *result = connection_query(
        exam->connection, error,
        "SELECT n.nspname, r.relname, (SELECT nspname FROM pg_namespace WHERE oid = "
        "c.relnamespace),"
        " c.relname, c.oid::regclass, c.relnamespace::regnamespace,"
        " c.relpersistence = 'u', has_schema_privilege(c.relnamespace, 'USAGE'),"
        " has_table_privilege(c.oid, 'SELECT'), row_security_active(c.oid),"
        " EXISTS (SELECT FROM pg_index AS i WHERE " SQL_IS_KEY_INDEX "),"
        " EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND indimmediate),"
        " c.relreplident = 'f', c.reltoastrelid <> 0, c.oid" SQL_FROM_TABLES
        " WHERE c.relkind = 'r' AND c.relpersistence <> 't' AND c.oid >= 16384");

    if (result == NULL)
        return false;
    exam->tables = xcalloc((size_t)PQntuples(result), sizeof(ExaminedTable));
    for (int row = 0; row < PQntuples(result); row++) {
        if (is_sent(exam, catalog, result, row))
            add_table(exam, result, row);
    }
    PQclear(result);
    qsort(exam->tables, exam->table_count, sizeof(ExaminedTable), compare_tables);
    return true;
}

void free_examined_tables(Examination *exam)
{
    for (size_t i = 0; i < exam->table_count; i++) {
        free(exam->tables[i].name);
        free(exam->tables[i].schema);
        free(exam->tables[i].topic);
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

static void check_privileges(Examination *exam, const ExaminedTable *table)
{
    const char *role = buffer_text(&exam->role);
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
        finding_add_step(finding, STEP_PRIMARY_SQL, "GRANT SELECT ON %s TO %s;", table->name, role);
}

static void check_row_security(Examination *exam, const ExaminedTable *table)
{
    if (table->row_security)
        finding_add_step(findings_add_once(exam->findings, "table-row-security",
                                           severity_of_unreadable(exam->config),
                                           "let the role bypass it, or use source.exclude_tables",
                                           "row security stops the copy of", table->name),
                         STEP_PRIMARY_SQL, "ALTER ROLE %s BYPASSRLS;", buffer_text(&exam->role));
}

static void check_identity(Examination *exam, const ExaminedTable *table)
{
    const char *operations = exam->config->source.operations;

    if (table->keyed || table->full_identity ||
        (strcasestr(operations, "update") == NULL && strcasestr(operations, "delete") == NULL))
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

bool check_tables(Examination *exam, Error *error)
{
    Catalog catalog;
    bool ok;

    if (!plugin_read_catalog(exam->connection, &catalog, error))
        return false;
    ok = read_tables(exam, &catalog, error);
    catalog_free(&catalog);
    if (!ok)
        return false;
    for (size_t i = 0; i < exam->table_count; i++) {
        const ExaminedTable *table = &exam->tables[i];

        if (table->unlogged) {
            report_unlogged(exam, table);
            continue;
        }
        check_privileges(exam, table);
        check_row_security(exam, table);
        check_identity(exam, table);
    }
    return true;
}

bool check_excluded_columns(Examination *exam, Error *error)
{
    if (catalog_check_excluded_columns(exam->connection, error))
        return true;
    if (error->kind != ERROR_USAGE)
        return false;
    (void)findings_add_error(exam->findings, "key-excluded", SEVERITY_ERROR, error);
    return true;
}
