#include "source/plugin.h"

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

static const Plugin *find_plugin(Connection *connection, Error *error)
{
    PGresult *result = connection_query_row(
        connection, error,
        "SELECT max(plugin::text) FROM pg_replication_slots WHERE slot_name = '%s'",
        connection->config->slot);
    const Plugin *plugin =
        result != NULL ? plugin_choose(connection->config, PQgetvalue(result, 0, 0)) : NULL;

    PQclear(result);
    return plugin;
}

static uint64_t hash_options(uint64_t hash, const Plugin *plugin, const SourceConfig *config)
{
    Buffer options = {0};

    plugin->list_options(config, sql_add_option, &options);
    hash = bytes_hash(hash, buffer_bytes(&options));
    buffer_free(&options);
    return hash | 1;
}

/* Our own plugin's options are the whole selection, and it applies them after counting. */
uint64_t numbering_hash(const Plugin *plugin, const SourceConfig *config)
{
    return plugin == &walferry_plugin ? 0 : hash_options(HASH_START, plugin, config);
}

uint64_t selection_hash(const Plugin *plugin, const SourceConfig *config)
{
    return hash_options(HASH_START ^ numbering_hash(plugin, config), &walferry_plugin, config);
}

bool plugin_check(const Plugin *plugin, Connection *connection, PluginUse use, Error *error)
{
    return plugin->check == NULL || plugin->check(connection, use, error);
}

bool plugin_prepare(const Plugin *plugin, Connection *connection, bool copies, Error *error)
{
    return plugin->prepare == NULL || plugin->prepare(connection, copies, error);
}

bool plugin_release(const Plugin *plugin, Connection *connection, Error *error)
{
    return plugin->release == NULL || plugin->release(connection, error);
}

bool plugin_read_catalog(Connection *connection, Catalog *catalog, Error *error)
{
    const Plugin *plugin = find_plugin(connection, error);

    if (plugin == NULL || !catalog_read(connection, catalog, error))
        return false;
    catalog->selection = selection_hash(plugin, connection->config);
    if (plugin->narrow == NULL || plugin->narrow(connection, catalog, error))
        return true;
    catalog_free(catalog);
    return false;
}

bool plugin_limit_table(Connection *connection, uint32_t id, TableLimits *limits, Error *error)
{
    const Plugin *plugin = find_plugin(connection, error);

    return plugin != NULL &&
           (plugin->limit_table == NULL || plugin->limit_table(connection, id, limits, error));
}
