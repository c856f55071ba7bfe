#include "config/environment.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "config/assign.h"
#include "config/kafka_properties.h"
#include "config/settings.h"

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

const char *environment_value(char *const *environment, const char *name)
{
    for (; *environment != NULL; environment++) {
        if (starts_with(*environment, name) && (*environment)[strlen(name)] == '=')
            return *environment + strlen(name) + 1;
    }
    return NULL;
}

/* Kubernetes sets these in every pod beside a Service called walferry or walferry-something. */
static bool is_service_link(const char *variable, const char *value)
{
    return strstr(variable, "_SERVICE_HOST") != NULL || strstr(variable, "_SERVICE_PORT") != NULL ||
           (strstr(variable, "_PORT") != NULL &&
            (strstr(variable, "_TCP") != NULL || starts_with(value, "tcp://")));
}

static bool assign(Config *config, const char *section, char *key, const char *value, Place place,
                   Error *error)
{
    const OpenSection *open = open_section_find(section);

    if (open != NULL && open->keeps_case)
        return fail(error, ERROR_USAGE,
                    "%s: a variable cannot spell a name in [%s]; use the file or --set", place.text,
                    section);
    /* log_level is librdkafka's only plain property with an underscore. */
    if (open != NULL && strcmp(key, "log_level") != 0) {
        const char *kept = kafka_property_is_secret_file(key) ? strrchr(key, '_') : NULL;

        for (char *c = strchr(key, '_'); c != kept; c = strchr(c, '_'))
            *c = '.';
    }
    return config_assign(config, section, key, value, place, error);
}

/* Ends `words` after its section, and returns the key or NULL. */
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
    char *words = xstrdup(variable + strlen(PREFIX));
    char *key;
    bool ok = true;

    for (char *c = words; *c != '\0'; c++)
        *c = (char)tolower((unsigned char)*c);
    key = split_section(words);
    if (key != NULL && !is_service_link(variable, equals + 1))
        ok = assign(config, words, key, equals + 1, (Place){LAYER_ENVIRONMENT, variable}, error);
    free(words);
    free(variable);
    return ok;
}

bool config_read_environment(Config *config, char *const *environment, Error *error)
{
    /* First, so that a full name wins whatever the order of the environment. */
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
