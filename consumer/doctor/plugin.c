/*
 * Checks what the output plugin needs. For ours that is the library on the server, which also
 * relays notifications. For pgoutput it is a publication that can be read or made.
 *
 * Creating a slot would be the sure test of the plugin, but it writes WAL, waits for transactions,
 * and from PostgreSQL 19 turns decoding on.
 */
#include <stdlib.h>

#include "doctor/examination.h"
#include "pattern.h"
#include "position/guard.h"
#include "postgres/server.h"
#include "source/pgoutput/publication.h"

#define PLUGIN "walferry"

/* This describes a server setting that lists libraries. */
typedef struct LibraryList {
    bool hidden; /* This role may not read the setting, and the other members are unknown. */
    bool exists;
    bool has_plugin;
    bool overridden; /* It is set for the role or the database, where ALTER SYSTEM has no effect. */
    /*
     * This is the list with our plugin added, as SQL. Each name is a literal of its own, since a
     * single literal would be stored as one name.
     */
    Buffer extended;
} LibraryList;

static bool read_library_list(Connection *connection, const char *setting, LibraryList *list,
                              Error *error)
{
    PGresult *result = connection_query_row(
        connection, error,
        "SELECT current_setting('%s', true) IS NOT NULL, bool_or(name = '" PLUGIN "'),"
        " (SELECT source IN ('user', 'database', 'database user') FROM pg_settings AS s"
        "  WHERE s.name = '%s'),"
        " concat(string_agg(quote_literal(name) || ', ', '' ORDER BY place), '''" PLUGIN "''')"
        " FROM regexp_matches(current_setting('%s', true), '\"((?:[^\"]|\"\")*)\"|([^,\\s]+)', 'g')"
        "  WITH ORDINALITY AS item (m, place),"
        "  coalesce(replace(m[1], '\"\"', '\"'), m[2]) AS name WHERE name <> ''",
        setting, setting, setting);

    *list = (LibraryList){.hidden = result == NULL && error_has_sqlstate(error, "42501")};
    if (result == NULL)
        return list->hidden;
    list->exists = result_bool(result, 0, 0);
    list->has_plugin = result_bool(result, 0, 1);
    list->overridden = result_bool(result, 0, 2);
    buffer_add_text(&list->extended, PQgetvalue(result, 0, 3));
    PQclear(result);
    return true;
}

static void report_missing(Examination *exam, const char *evidence)
{
    finding_add_step(findings_add(exam->findings, "plugin-missing", SEVERITY_ERROR,
                                  "install it on the database server, from walferry's source, with "
                                  "PG_CONFIG naming that server's pg_config",
                                  "the plugin is not installed: %s", evidence),
                     STEP_SHELL, "make install-plugin");
}

/*
 * The library is loaded in a session of its own. In the main one, the settings that it defines
 * would later look like a sign that it is preloaded.
 */
static bool check_loads(Examination *exam, Error *error)
{
    Connection *connection = connection_open_beside(exam->connection, CONNECTION_ORDINARY, error);
    bool loads;

    if (connection == NULL)
        return false;
    loads = connection_execute(connection, error, "LOAD '" PLUGIN "'");
    connection_close(connection);
    if (loads)
        return true;
    if (error->sqlstate[0] == '\0')
        return false;
    report_missing(exam, error->message);
    return true;
}

/* Only a superuser may load a library. Anyone can see the control file that comes with it. */
static bool check_control_file(Examination *exam, Error *error)
{
    PGresult *result = connection_query(
        exam->connection, error, "SELECT FROM pg_available_extensions WHERE name = '" PLUGIN "'");

    if (result == NULL)
        return false;
    if (PQntuples(result) == 0)
        report_missing(exam, "pg_available_extensions does not list " PLUGIN);
    PQclear(result);
    return true;
}

static void report_not_allowed(Examination *exam, LibraryList *list)
{
    Finding *finding =
        findings_add(exam->findings, "plugin-not-allowed", SEVERITY_ERROR, "add it to the list",
                     "output_plugin_libraries does not list " PLUGIN);

    if (list->overridden) {
        finding_add_step(finding, STEP_PRIMARY_SQL,
                         "ALTER ROLE %s IN DATABASE %s SET output_plugin_libraries = %s;",
                         buffer_text(&exam->role), buffer_text(&exam->database),
                         buffer_text(&list->extended));
        return;
    }
    finding_add_step(finding, STEP_SQL, "ALTER SYSTEM SET output_plugin_libraries = %s;",
                     buffer_text(&list->extended));
    finding_add_step(finding, STEP_SQL, SQL_RELOAD);
}

static bool check_allowed(Examination *exam, Error *error)
{
    const char *role = buffer_text(&exam->role);
    LibraryList list;

    if (!read_library_list(exam->connection, "output_plugin_libraries", &list, error))
        return false;
    if (list.hidden)
        finding_add_step(findings_add(exam->findings, "plugin-list-hidden", SEVERITY_WARNING,
                                      "let it read the settings, or run doctor as a superuser",
                                      "role %s may not read output_plugin_libraries, which must "
                                      "list " PLUGIN,
                                      role),
                         STEP_PRIMARY_SQL, "GRANT pg_read_all_settings TO %s;", role);
    else if (list.exists && !list.has_plugin)
        report_not_allowed(exam, &list);
    buffer_free(&list.extended);
    return true;
}

/* Reports what this server, or this slot, gets wrong whichever plugin is used. */
static void check_decoding(Examination *exam)
{
    const SourceConfig *source = &exam->config->source;
    int version = PQserverVersion(exam->connection->pg);
    Error hazard;

    if (!release_check_concurrent_ddl(version, exam->source.plugin->uses_publication, &hazard))
        (void)findings_add_error(exam->findings, "release-misses-ddl", SEVERITY_WARNING, &hazard);
    if (!release_check_advance(version, (TransportChoice)source->transport, &hazard))
        finding_add_step(
            findings_add_error(exam->findings, "release-unsafe-advance", SEVERITY_WARNING, &hazard),
            STEP_SETTING, "source.transport=stream");
    if (!guard_slot_one_phase(&exam->slot, source->slot, &hazard))
        (void)findings_add_error(exam->findings, "slot-two-phase", SEVERITY_WARNING, &hazard);
}

bool check_plugin(Examination *exam, Error *error)
{
    check_decoding(exam);
    if (exam->source.plugin != &walferry_plugin)
        return true;
    if (exam->hosting != NULL) {
        finding_add_step(findings_add(exam->findings, "plugin-missing", SEVERITY_ERROR,
                                      "read through pgoutput, which every server has",
                                      "the plugin cannot be installed on %s", exam->hosting->name),
                         STEP_SETTING, "source.plugin=pgoutput");
        return true;
    }
    if (exam->superuser ? !check_loads(exam, error) : !check_control_file(exam, error))
        return false;
    return check_allowed(exam, error);
}

static void report_no_channels(Examination *exam)
{
    Buffer channels = {0};

    sql_add_literal(&channels, exam->config->source.selection.notify_channels);
    finding_add_step(findings_add(exam->findings, "notify-no-channels", SEVERITY_WARNING,
                                  "list the channels on the server too",
                                  "source.notify_channels names channels, but "
                                  "walferry.notify_channels is empty, so no NOTIFY is relayed"),
                     STEP_PRIMARY_SQL, "ALTER DATABASE %s SET walferry.notify_channels = %s;",
                     buffer_text(&exam->database), buffer_text(&channels));
    buffer_free(&channels);
}

static bool report_not_preloaded(Examination *exam, Error *error)
{
    Finding *finding = findings_add(exam->findings, "notify-not-preloaded", SEVERITY_WARNING,
                                    "add " PLUGIN " to shared_preload_libraries, and restart",
                                    "the library is not preloaded, so no NOTIFY is relayed");
    LibraryList list;

    if (!read_library_list(exam->connection, "shared_preload_libraries", &list, error))
        return false;
    if (!list.hidden) {
        finding_add_step(finding, STEP_SQL, "ALTER SYSTEM SET shared_preload_libraries = %s;",
                         buffer_text(&list.extended));
        finding_add_step(finding, STEP_RESTART, "restart PostgreSQL");
    }
    buffer_free(&list.extended);
    return true;
}

/*
 * This reports nothing unless the server or source.notify_channels shows that notifications are
 * wanted.
 */
bool check_notifications(Examination *exam, Error *error)
{
    const char *published = exam->config->source.selection.notify_channels;
    PGresult *result;
    bool relays;
    bool wanted;
    bool ok = true;

    if (exam->source.plugin != &walferry_plugin || exam->hosting != NULL)
        return true; /* With pgoutput, plain SQL sends them, and nothing is installed. */
    /* Notifications are sent on the primary, whose settings a standby does not show. */
    if (pattern_list_is_empty(published) || exam->server.standby)
        return true;
    /* pg_settings leaves out a setting that no loaded library has defined. */
    result = connection_query_row(
        exam->connection, error,
        "SELECT current_setting('walferry.notify_channels', true),"
        " EXISTS (SELECT FROM pg_settings WHERE name = 'walferry.notify_channels'),"
        " EXISTS (SELECT FROM pg_extension WHERE extname = '" PLUGIN "')");
    if (result == NULL)
        return false;
    relays = !pattern_list_is_empty(PQgetvalue(result, 0, 0));
    wanted = relays || strcmp(published, "*") != 0;
    if (wanted && !relays)
        report_no_channels(exam);
    if (wanted && !result_bool(result, 0, 1))
        ok = report_not_preloaded(exam, error);
    if (wanted && !result_bool(result, 0, 2))
        finding_add_step(findings_add(exam->findings, "notify-no-extension", SEVERITY_WARNING,
                                      "create it",
                                      "this database lacks the extension, so pg_notify() is not "
                                      "relayed"),
                         STEP_PRIMARY_SQL, "CREATE EXTENSION " PLUGIN ";");
    PQclear(result);
    return ok;
}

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
