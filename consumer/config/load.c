#include "config/load.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "config/assign.h"
#include "config/file.h"
#include "config/kafka_properties.h"
#include "config/rules.h"
#include "config/secrets.h"
#include "config/settings.h"
#include "config/shaping.h"
#include "config/warnings.h"

#define PREFIX "WALFERRY_"

static const struct {
    const char *variable;
    const char *section;
    const char *key;
} short_names[] = {
    {"WALFERRY_DSN", "source", "dsn"},
    {"WALFERRY_SLOT", "source", "slot"},
    {"WALFERRY_BROKERS", "sink", "brokers"},
};

/* Returns NULL if the variable is not set. `environment` is laid out as environ is. */
static const char *environment_value(char *const *environment, const char *name)
{
    for (; *environment != NULL; environment++) {
        if (starts_with(*environment, name) && (*environment)[strlen(name)] == '=')
            return *environment + strlen(name) + 1;
    }
    return NULL;
}

/*
 * Kubernetes sets variables that begin with WALFERRY_ in every pod beside a Service called walferry
 * or walferry-something. They are no settings.
 */
static bool is_service_link(const char *variable, const char *value)
{
    return strstr(variable, "_SERVICE_HOST") != NULL || strstr(variable, "_SERVICE_PORT") != NULL ||
           (strstr(variable, "_PORT") != NULL &&
            (strstr(variable, "_TCP") != NULL || starts_with(value, "tcp://")));
}

/* In a section whose keys the user chooses, the underscores of a variable stand for dots. */
static bool assign_variable(Config *config, const char *section, char *key, const char *value,
                            Place place, Error *error)
{
    const OpenSection *open = open_section_find(section);

    if (open != NULL && open->keeps_case)
        return fail(error, ERROR_USAGE,
                    "%s: a variable cannot spell a name in [%s]; use the file or --set", place.text,
                    section);
    for (char *c = strchr(key, '_'); open != NULL && c != NULL; c = strchr(c, '_'))
        *c = '.';
    if (strcmp(section, "kafka") == 0)
        kafka_property_restore_underscore(key);
    return config_assign(config, section, key, value, place, error);
}

/*
 * Cuts `words` after the name of its section and returns the key, or NULL if it names no section.
 */
static char *split_section(char *words)
{
    /* A section's name may hold an underscore itself. */
    for (char *end = strchr(words, '_'); end != NULL; end = strchr(end + 1, '_')) {
        *end = '\0';
        if (section_exists(words))
            return end + 1;
        *end = '_';
    }
    return NULL;
}

static bool read_variable(Config *config, const char *entry, const char *equals, Error *error)
{
    char *variable = xmemdup(entry, (size_t)(equals - entry));
    char *words = name_in_lower_case(variable + strlen(PREFIX));
    char *key = split_section(words);
    bool ok = true;

    if (key != NULL && !is_service_link(variable, equals + 1))
        ok = assign_variable(config, words, key, equals + 1, (Place){LAYER_ENVIRONMENT, variable},
                             error);
    free(words);
    free(variable);
    return ok;
}

static bool read_environment(Config *config, char *const *environment, Error *error)
{
    /*
     * The short names come first, so that a full name wins whatever the order of the environment.
     */
    for (size_t i = 0; i < LENGTH_OF(short_names); i++) {
        const char *value = environment_value(environment, short_names[i].variable);
        Place place = {LAYER_ENVIRONMENT, short_names[i].variable};

        if (value != NULL &&
            !config_assign(config, short_names[i].section, short_names[i].key, value, place, error))
            return false;
    }
    for (; *environment != NULL; environment++) {
        const char *equals = strchr(*environment, '=');

        if (equals != NULL && starts_with(*environment, PREFIX) &&
            !read_variable(config, *environment, equals, error))
            return false;
    }
    return true;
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
    const Properties *routes = open_section_properties(section, config);

    for (size_t i = 0; i < routes->count; i++) {
        const char *topic = routes->items[i].key;

        if (is_reserved_topic(&config->sink, topic))
            return config_refuse(
                config, section->name, topic,
                "the pipeline keeps this topic for its own records; choose another name", error);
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
    config->source.publication_is_set = *config->source.publication != '\0';
    default_to_slot(config, "source", "publication", &config->source.publication);
    default_to_slot(config, "sink", "topic_prefix", &config->sink.topic_prefix);
    for (const OpenSection *section = open_sections; section->name != NULL; section++) {
        if (section->names_topics && !check_not_reserved(config, section, error))
            return false;
    }
    return true;
}

/* Applies the four layers, each over those before it. `file` may be NULL. */
static bool apply_layers(Config *config, const ConfigSources *sources, const char *file,
                         Error *error)
{
    for (const Setting *setting = settings; setting->name != NULL; setting++) {
        if (!setting_parse(setting, setting->initial, config, error))
            return false;
    }
    if (file != NULL && !config_read_file(config, file, error))
        return false;
    if (!read_environment(config, sources->environment, error))
        return false;
    return apply_overrides(config, sources, error);
}

Config *config_load(const ConfigSources *sources, Error *error)
{
    Config *config = xcalloc(1, sizeof(*config));
    const char *named = environment_value(sources->environment, "WALFERRY_CONFIG");
    const char *file = sources->file;
    Folders folders;

    if (file == NULL && named != NULL && *named != '\0')
        file = named;
    folders = (Folders){environment_value(sources->environment, "CREDENTIALS_DIRECTORY"),
                        file != NULL ? file : ""};
    if (!apply_layers(config, sources, file, error) || !choose_sink(config, error) ||
        !settle_names(config, error) || !secrets_settle(config, &folders, error) ||
        !shaping_settle(config, error)) {
        config_free(config);
        return NULL;
    }
    patterns_keep_capitals(config);
    warn_of_idle_settings(config);
    config->snapshot.heal_limit_is_set = config_is_given(config, "snapshot", "heal_limit");
    return config;
}

static void properties_free(Properties *properties)
{
    for (size_t i = 0; i < properties->count; i++) {
        free(properties->items[i].key);
        free(properties->items[i].value);
    }
    free(properties->items);
}

void config_free(Config *config)
{
    if (config == NULL)
        return;
    for (const Setting *setting = settings; setting->name != NULL; setting++)
        setting_free(setting, config);
    for (const OpenSection *section = open_sections; section->name != NULL; section++)
        properties_free(open_section_properties(section, config));
    properties_free(&config->warnings);
    outbox_fields_free(&config->sink.outbox);
    secrets_free(config);
    origins_free(config);
    free(config);
}
