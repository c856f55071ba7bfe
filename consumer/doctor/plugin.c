/*
 * Checks that the server can decode safely, and that it has our library, which is the output plugin
 * and also relays notifications.
 *
 * Creating a slot would be the sure test of the plugin, but it writes WAL, waits for transactions,
 * and from PostgreSQL 19 turns decoding on.
 */
#include "doctor/examination.h"
#include "pattern.h"
#include "position/guard.h"
#include "postgres/server.h"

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
