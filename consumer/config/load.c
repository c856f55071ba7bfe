#include "config/load.h"

#include <stdlib.h>

#include "config/assign.h"
#include "config/checks.h"
#include "config/environment.h"
#include "config/file.h"
#include "config/secrets.h"
#include "config/value.h"

static bool set_defaults(Config *config, Error *error)
{
    for (const Setting *setting = settings; setting->name != NULL; setting++) {
        if (!setting_parse(setting, setting->initial, config, error))
            return false;
    }
    return true;
}

/* NULL if none is named. */
static const char *file_of(const ConfigSources *sources)
{
    const char *variable = environment_value(sources->environment, "WALFERRY_CONFIG");

    if (sources->file != NULL)
        return sources->file;
    return variable != NULL && *variable != '\0' ? variable : NULL;
}

static bool apply_overrides(Config *config, const ConfigSources *sources, Error *error)
{
    bool ok = true;

    for (size_t i = 0; ok && i < sources->override_count; i++) {
        const Override *override = &sources->overrides[i];
        const char *name = override->name;
        const char *dot = strchr(name, '.');
        char *section = xmemdup(name, dot == NULL ? 0 : (size_t)(dot - name));

        ok = config_assign(config, section, dot == NULL ? name : dot + 1, override->value,
                           (Place){LAYER_FLAG, override->flag}, error);
        free(section);
    }
    return ok;
}

/*
 * Standard output and Kafka exclude each other, so they override each other as one setting would.
 */
static bool choose_sink(Config *config, Error *error)
{
    Place to_stdout = origin_of(config, "sink", "stdout");
    Place brokers = origin_of(config, "sink", "brokers");

    if (!config->sink.to_stdout || *config->sink.brokers == '\0')
        return true;
    if (to_stdout.layer == LAYER_FLAG && brokers.layer == LAYER_FLAG)
        return fail(error, ERROR_USAGE,
                    "--stdout and --brokers name two destinations; give only one of them");
    if (brokers.layer > to_stdout.layer) {
        config->sink.to_stdout = false;
        origin_record(config, "sink", "stdout", brokers);
    }
    return true;
}

static bool check_not_reserved(const Config *config, const OpenSection *section, Error *error)
{
    const Properties *routes = (const Properties *)((const char *)config + section->offset);

    for (size_t i = 0; i < routes->count; i++) {
        const char *topic = routes->items[i].key;

        if (is_reserved_topic(config->sink.topic_prefix, topic)) {
            error_set(error, ERROR_USAGE,
                      "the pipeline keeps this topic for its own records; choose another name");
            return config_blame(section->name, topic, origin_of(config, section->name, topic),
                                error);
        }
    }
    return true;
}

static void default_to_slot(Config *config, const char *section, const char *name, char **value)
{
    if (**value != '\0')
        return;
    free(*value);
    *value = xstrdup(config->source.slot);
    origin_record(config, section, name, (Place){LAYER_DEFAULT, "the slot's name"});
}

static bool settle_names(Config *config, Error *error)
{
    default_to_slot(config, "source", "publication", &config->source.publication);
    default_to_slot(config, "sink", "topic_prefix", &config->sink.topic_prefix);
    config->source.truncate_by_leaf =
        config->sink.format == FORMAT_DEBEZIUM && !config->sink.to_stdout;
    for (const OpenSection *section = open_sections; section->name != NULL; section++) {
        if (section->names_topics && !check_not_reserved(config, section, error))
            return false;
    }
    return true;
}

Config *config_load(const ConfigSources *sources, Error *error)
{
    Config *config = xcalloc(1, sizeof(*config));
    const char *file = file_of(sources);
    const char *credentials = environment_value(sources->environment, "CREDENTIALS_DIRECTORY");

    if (set_defaults(config, error) && (file == NULL || config_read_file(config, file, error)) &&
        config_read_environment(config, sources->environment, error) &&
        apply_overrides(config, sources, error) && choose_sink(config, error) &&
        settle_names(config, error) && config_read_secrets(config, credentials, file, error))
        return config;
    config_free(config);
    return NULL;
}

void config_free(Config *config)
{
    if (config == NULL)
        return;
    for (const Setting *setting = settings; setting->name != NULL; setting++)
        setting_free(setting, config);
    for (const OpenSection *section = open_sections; section->name != NULL; section++) {
        Properties *properties = (Properties *)((char *)config + section->offset);

        for (size_t i = 0; i < properties->count; i++) {
            free(properties->items[i].key);
            free(properties->items[i].value);
        }
        free(properties->items);
    }
    free(config->source.password);
    origins_free(config);
    free(config);
}
