#include "source/source.h"

#include <stdlib.h>

#include "postgres/slot.h"
#include "source/pgoutput/publication.h"

/* In the order of PluginChoice. */
static const Plugin *const plugins[] = {&walferry_plugin, &pgoutput_plugin};

const Plugin *plugin_named(const char *name)
{
    for (size_t i = 0; i < LENGTH_OF(plugins); i++) {
        if (strcmp(plugins[i]->name, name) == 0)
            return plugins[i];
    }
    return NULL;
}

const Plugin *plugin_choose(const SourceConfig *config, const char *slot_plugin)
{
    const Plugin *own = plugin_named(slot_plugin);

    return own != NULL ? own : plugins[config->plugin];
}

static bool is_among(const char *name, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (strcmp(name, names[i]) == 0)
            return true;
    }
    return false;
}

/*
 * The state holds hashes of these options, so the list is closed. With one more, an upgrade would
 * look like a change of settings, which copies tables and refuses a split transaction.
 */
static void add_if_first_released(Buffer *sql, const char *name, const char *value)
{
    static const char *const names[] = {"proto_version",   "tables",           "exclude_tables",
                                        "exclude_columns", "operations",       "origins",
                                        "exclude_origins", "message_prefixes", "notify_channels",
                                        "max_row_bytes",   "truncate_by_leaf", "publication_names",
                                        "messages"};

    if (is_among(name, names, LENGTH_OF(names)))
        sql_add_option(sql, name, value);
}

/* A new option counts until it is listed here as one that only shapes rows. */
static void add_if_filtering(Buffer *sql, const char *name, const char *value)
{
    static const char *const shaping[] = {"exclude_columns", "include_columns", "max_row_bytes"};

    if (!is_among(name, shaping, LENGTH_OF(shaping)))
        sql_add_option(sql, name, value);
}

static uint64_t hash_options(uint64_t hash, const Plugin *plugin, const Source *source,
                             AddOption add)
{
    Buffer options = {0};

    plugin->list_options(source, add, &options);
    hash = bytes_hash(hash, buffer_bytes(&options));
    buffer_free(&options);
    return hash | 1;
}

/* Our own plugin numbers the changes before it applies its options, so they move no ordinal. */
static uint64_t hash_numbering(const Source *source, AddOption add)
{
    return source->plugin->uses_publication ? hash_options(HASH_START, source->plugin, source, add)
                                            : 0;
}

/* The options of our own plugin spell out the whole selection, whichever plugin applies it. */
static uint64_t hash_selection(const Source *source, AddOption add)
{
    return hash_options(HASH_START ^ hash_numbering(source, add), &walferry_plugin, source, add);
}

uint64_t numbering_hash(const Source *source)
{
    return hash_numbering(source, add_if_first_released);
}

uint64_t selection_hash(const Source *source)
{
    return hash_selection(source, add_if_first_released);
}

uint64_t all_options_hash(const Source *source)
{
    return hash_selection(source, sql_add_option);
}

uint64_t filter_hash(const Source *source)
{
    return hash_options(HASH_START, source->plugin, source, add_if_filtering);
}

const char *source_publication(const Source *source)
{
    return source->plugin->uses_publication || source->config->publication_is_set
               ? source->config->publication
               : NULL;
}

static bool borrows_publication(const Source *source)
{
    return !source->plugin->uses_publication && source->config->publication_is_set;
}

static bool refuse_missing_publication(const SourceConfig *config, Error *error)
{
    return fail(error, ERROR_USAGE,
                "source.publication names \"%s\", and there is no such publication; create it, or "
                "remove the setting to publish all that source.tables selects",
                config->publication);
}

/* Our plugin can apply no row filter, and leaves such a table out until the daemon has stopped. */
static bool check_borrowed(const Source *source, Connection *connection, const Catalog *catalog,
                           Error *error)
{
    Publication publication = {.oid = catalog->publication_id};
    IdMap filtered = {0};
    const uint32_t *id = NULL;
    bool ok = publication.oid != 0
                  ? publication_find_filtered(connection, &publication, &filtered, error)
                  : refuse_missing_publication(source->config, error);

    while (ok && (id = id_map_next(&filtered, id != NULL ? *id : 0)) != NULL) {
        const CatalogTable *table = catalog_find(catalog, *id);

        if (table != NULL && table->selected)
            ok =
                fail(error, ERROR_USAGE,
                     "publication \"%s\" has a row filter for \"%s\".\"%s\", which the walferry "
                     "plugin cannot apply; read it with a slot of source.plugin = pgoutput, remove "
                     "the filter, or exclude the table",
                     source->config->publication, table->schema, table->name);
    }
    id_map_clear(&filtered, free);
    return ok;
}

bool source_check(const Source *source, Connection *connection, SourceUse use, Error *error)
{
    const SourceConfig *config = source->config;
    Publication publication;
    Catalog catalog;

    if (borrows_publication(source)) {
        if (!source_read_catalog(source, connection, &catalog, error))
            return false;
        catalog_free(&catalog);
    }
    if (!source->plugin->uses_publication)
        return true;
    if (!publication_read(connection, config, &publication, error))
        return false;
    if (publication.oid == 0 && use == USE_BRIEFLY)
        return fail(error, ERROR_USAGE,
                    "there is no publication \"%s\", and this command makes none; create it, or "
                    "name another in source.publication",
                    config->publication);
    if (publication.oid == 0 && use == USE_EXISTING_SLOT)
        return publication_fail_as_missing(config, error);
    return publication_check_names_leaves(connection, config, &publication, error);
}

bool source_prepare(const Source *source, Connection *connection, bool copies, Error *error)
{
    return !source->plugin->uses_publication ||
           publication_prepare(connection, source->config, copies, error);
}

bool source_add_tables(const Source *source, Connection *connection, bool copies, Error *error)
{
    return !source->plugin->uses_publication ||
           publication_add_tables(connection, source->config, copies, error);
}

/* A plugin checks its options before it reads anything, and this peek ends at the first record. */
bool source_can_report_ddl(const Source *source, Connection *connection, bool *can, Error *error)
{
    *can = false;
    if (source->plugin->uses_publication)
        return true;
    *can = connection_execute(
        connection, error,
        "SELECT FROM pg_logical_slot_peek_binary_changes('%s', '0/1', 1, 'table_changes', 'on')",
        source->config->slot);
    return *can || error_has_sqlstate(error, "22023") /* invalid_parameter_value */ ||
           source_explain_failure(source, connection, error);
}

bool source_release(const Source *source, Connection *connection, Error *error)
{
    return !source->plugin->uses_publication ||
           publication_release(connection, source->config, error);
}

bool source_check_reports(const Source *source, const Connection *connection, Error *error)
{
    if (source->plugin->uses_publication && publication_was_missed(connection))
        return publication_fail_as_missing(source->config, error);
    return true;
}

bool source_check_failure(const Source *source, const Connection *connection, Error *error)
{
    if (!source_check_reports(source, connection, error))
        return false;
    if (borrows_publication(source) && error_has_sqlstate(error, "42704") /* undefined_object */ &&
        strstr(error->message, "publication") != NULL)
        return fail(error, ERROR_USAGE,
                    "slot \"%s\" has changes from a time with no publication \"%s\"; to publish "
                    "them, say the same with source.tables and source.include_columns in the place "
                    "of source.publication until `walferry wait` returns; to skip them, run "
                    "`walferry position set`",
                    source->config->slot, source->config->publication);
    return true;
}

bool source_explain_failure(const Source *source, const Connection *connection, Error *error)
{
    return source_check_failure(source, connection, error) &&
           slot_explain_failure(connection, error);
}

bool source_read_catalog(const Source *source, Connection *connection, Catalog *catalog,
                         Error *error)
{
    if (!catalog_read(connection, &source->config->selection, catalog, error))
        return false;
    if (source_publication(source) == NULL ||
        (publication_narrow(connection, source->config, source->plugin->uses_publication, catalog,
                            error) &&
         (!borrows_publication(source) || check_borrowed(source, connection, catalog, error))))
        return true;
    catalog_free(catalog);
    return false;
}

Relation *source_read_relation(const Source *source, Connection *connection, uint32_t id,
                               Error *error)
{
    Relation *relation;

    if (source_publication(source) != NULL)
        relation = publication_read_relation(connection, source->config, id, true, error);
    else
        relation = relation_read(connection, &source->config->selection, id, NULL, error);
    if (relation == NULL || source->details == NULL ||
        column_details_read(connection, relation->table, error))
        return relation;
    relation_free(relation);
    return NULL;
}

void source_align_details(const Source *source, Table *table)
{
    if (source->details == NULL || details_cache_recall(source->details, table))
        return;
    /*
     * With pgoutput, the rows that are streamed later must get the copy's details too. Our own
     * plugin sends the latest with each change, so a copy that kept older ones would disagree.
     */
    if (source->plugin->uses_publication &&
        id_map_find(&source->details->tables, table->id) == NULL)
        details_cache_keep(source->details, table);
}
