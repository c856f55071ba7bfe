/* Checks that the publication can be read or made, and reports the tables that it leaves out. */
#include <stdlib.h>

#include "doctor/examination.h"
#include "source/pgoutput/publication.h"

static bool check_creatable(Examination *exam, const char *name, Error *error)
{
    PGresult *result = connection_query_row(
        exam->connection, error, "SELECT has_database_privilege(current_database(), 'CREATE')");
    const char *role = buffer_text(&exam->role);

    if (result == NULL)
        return false;
    if (exam->server.standby)
        (void)findings_add(exam->findings, "publication-not-creatable", SEVERITY_ERROR,
                           "create it on the primary, or name another in source.publication",
                           "there is no publication %s, and a standby cannot make one", name);
    else if (!result_bool(result, 0, 0))
        finding_add_step(findings_add(exam->findings, "publication-not-creatable", SEVERITY_ERROR,
                                      "grant the right, or name another in source.publication",
                                      "there is no publication %s, and role %s may not make one",
                                      name, role),
                         STEP_PRIMARY_SQL, "GRANT CREATE ON DATABASE %s TO %s;",
                         buffer_text(&exam->database), role);
    PQclear(result);
    return true;
}

/* A default of read-only is somebody's decision, so the daemon does not overrule it. */
static bool check_writable(Examination *exam, const Publication *publication, const char *name,
                           Error *error)
{
    PGresult *result;

    if (exam->server.standby || (publication->oid != 0 && !publication->own))
        return true;
    result = connection_query_row(exam->connection, error,
                                  "SELECT current_setting('transaction_read_only')::bool");
    if (result == NULL)
        return false;
    if (result_bool(result, 0, 0))
        finding_add_step(
            findings_add(
                exam->findings, "publication-read-only",
                publication->oid == 0 ? SEVERITY_ERROR : SEVERITY_WARNING,
                "turn it off for this role, or name a publication of your own in "
                "source.publication",
                "default_transaction_read_only is on, so walferry cannot %s publication %s",
                publication->oid == 0 ? "make" : "add tables to", name),
            STEP_PRIMARY_SQL,
            "ALTER ROLE %s IN DATABASE %s SET default_transaction_read_only = off;",
            buffer_text(&exam->role), buffer_text(&exam->database));
    PQclear(result);
    return true;
}

static bool report_refusal(Examination *exam, const Publication *publication, const char *name,
                           const Error *error)
{
    if (error->sqlstate[0] != '\0' || error_is_transient(error))
        return false;
    exam->publication_refused = true;
    if (publication->oid == 0)
        (void)findings_add_error(exam->findings, "publication-missing", SEVERITY_ERROR, error);
    else
        finding_add_step(
            findings_add_error(exam->findings, "publication-via-root", SEVERITY_ERROR, error),
            STEP_PRIMARY_SQL, "ALTER PUBLICATION %s SET (publish_via_partition_root = false);",
            name);
    return true;
}

static bool examine_publication(Examination *exam, const char *name, Error *error)
{
    SourceUse use = exam->slot.exists ? USE_EXISTING_SLOT : USE_NEW_SLOT;
    Publication publication;

    if (!publication_read(exam->connection, &exam->config->source, &publication, error))
        return false;
    if (!source_check(&exam->source, exam->connection, use, error))
        return report_refusal(exam, &publication, name, error);
    if (!check_writable(exam, &publication, name, error))
        return false;
    if (publication.oid == 0)
        return check_creatable(exam, name, error);
    /*
     * No statement is offered: publishing UPDATE would break it for tables with no replica
     * identity.
     */
    if (publication.unpublished[0] != '\0')
        (void)findings_add(exam->findings, "publication-lacks-operations", SEVERITY_WARNING,
                           "publish those, or take them out of source.operations",
                           "publication %s leaves out every %s", name, publication.unpublished);
    return true;
}

bool check_publication_usable(Examination *exam, Error *error)
{
    char *name;
    bool ok;

    if (exam->source.plugin != &pgoutput_plugin) {
        if (source_check(&exam->source, exam->connection, USE_EXISTING_SLOT, error))
            return true;
        exam->publication_refused = error->kind == ERROR_USAGE && error->sqlstate[0] == '\0';
        if (exam->publication_refused)
            (void)findings_add_error(exam->findings, "publication-refused", SEVERITY_ERROR, error);
        return exam->publication_refused;
    }
    name = publication_quoted_name(&exam->config->source);
    ok = examine_publication(exam, name, error);
    free(name);
    return ok;
}

void report_left_out(Examination *exam, const LeftOut *left_out, const char *table)
{
    static const struct {
        const char *id;
        const char *fix;
        const char *problem;
    } causes[] = {
        [LEFT_OUT_NO_IDENTITY] =
            {"table-unpublishable", "set a replica identity, or add a primary key",
             "publishing would make UPDATE and DELETE fail, so walferry leaves out"},
        [LEFT_OUT_GENERATED] =
            {"table-generated-identity", "set a replica identity index with no generated column",
             "pgoutput cannot send the replica identity, so walferry leaves out"},
        [LEFT_OUT_UNLISTED] = {
            "table-not-published",
            "add it as a role that owns it and the publication, or use source.exclude_tables",
            "the publication lacks"}};
    Finding *finding =
        findings_add_once(exam->findings, causes[left_out->cause].id, SEVERITY_WARNING,
                          causes[left_out->cause].fix, causes[left_out->cause].problem, table);

    if (left_out->remedy != NULL)
        finding_add_step(finding, STEP_PRIMARY_SQL, "%s;", left_out->remedy);
}
