#include "config/assign.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "config/settings.h"
#include "config/suggest.h"

typedef struct Origin {
    struct Origin *next;
    char *section;
    char *key;
    Layer layer;
    char *text;
} Origin;

static Origin *find_origin(const Config *config, const char *section, const char *key)
{
    for (Origin *origin = config->origins; origin != NULL; origin = origin->next) {
        if (strcmp(origin->key, key) == 0 && strcmp(origin->section, section) == 0)
            return origin;
    }
    return NULL;
}

void origin_record(Config *config, const char *section, const char *key, Place place)
{
    Origin *origin = find_origin(config, section, key);
    char *text = xstrdup(place.text);

    if (origin == NULL) {
        origin = xcalloc(1, sizeof(*origin));
        origin->section = xstrdup(section);
        origin->key = xstrdup(key);
        origin->next = config->origins;
        config->origins = origin;
    }
    free(origin->text);
    origin->text = text;
    origin->layer = place.layer;
}

Place origin_of(const Config *config, const char *section, const char *key)
{
    const Origin *origin = find_origin(config, section, key);

    if (origin == NULL)
        return (Place){LAYER_DEFAULT, "default"};
    return (Place){origin->layer, origin->text};
}

bool config_is_given(const Config *config, const char *section, const char *key)
{
    return origin_of(config, section, key).layer != LAYER_DEFAULT;
}

void origins_free(Config *config)
{
    while (config->origins != NULL) {
        Origin *origin = config->origins;

        config->origins = origin->next;
        free(origin->section);
        free(origin->key);
        free(origin->text);
        free(origin);
    }
}

bool config_blame(const char *section, const char *key, Place place, Error *error)
{
    return fail(error, ERROR_USAGE, "%s: %s.%.80s: %s", place.text, section, key, error->message);
}

bool config_refuse(const Config *config, const char *section, const char *key, const char *why,
                   Error *error)
{
    error_set(error, ERROR_USAGE, "%s", why);
    return config_blame(section, key, origin_of(config, section, key), error);
}

bool config_check_section(const char *section, Place place, Error *error)
{
    Suggestion suggestion = {.typed = section};

    if (section_exists(section))
        return true;
    for (const Setting *setting = settings; setting->name != NULL; setting++)
        suggestion_offer(&suggestion, "", setting->section);
    for (const OpenSection *open = open_sections; open->name != NULL; open++)
        suggestion_offer(&suggestion, "", open->name);
    error_set(error, ERROR_USAGE, "%s: unknown section \"%.80s\"", place.text, section);
    return suggestion_advise(&suggestion, "`walferry config` lists the settings", error);
}

static bool fail_unknown(const char *section, const char *key, Place place, Error *error)
{
    Suggestion suggestion = {.typed = key};

    /* The section's own settings come first, so that they win a tie. */
    for (int pass = 0; pass < 2; pass++) {
        for (const Setting *setting = settings; setting->name != NULL; setting++) {
            char prefix[32];

            print_to(prefix, sizeof(prefix), "%s.", setting->section);
            if (pass == 1 || strcasecmp(setting->section, section) == 0)
                suggestion_offer(&suggestion, prefix, setting->name);
        }
    }
    if (*section == '\0')
        error_set(error, ERROR_USAGE, "%s: \"%.80s\" is in no section", place.text, key);
    else
        error_set(error, ERROR_USAGE, "%s: unknown setting %s.%.80s", place.text, section, key);
    return suggestion_advise(&suggestion, "`walferry config` lists the settings", error);
}

/* Applies the rules that hold for every value, whatever its setting. */
static bool check_assignable(const Config *config, const char *section, const char *key,
                             const char *value, Place place, Error *error)
{
    Place earlier = origin_of(config, section, key);

    if (strlen(value) > CONFIG_MAX_VALUE)
        return fail(error, ERROR_USAGE, "the value is longer than %d kB; shorten it",
                    CONFIG_MAX_VALUE / 1024);
    /* A later layer overrides on purpose. Within a file, one of the two lines is a mistake. */
    if (place.layer == LAYER_FILE && earlier.layer == LAYER_FILE)
        return fail(error, ERROR_USAGE, "already set at %s; remove one of the two", earlier.text);
    return true;
}

const char *properties_find(const Properties *properties, const char *key)
{
    for (size_t i = 0; i < properties->count; i++) {
        if (strcmp(properties->items[i].key, key) == 0)
            return properties->items[i].value;
    }
    return NULL;
}

static bool put_property(Properties *properties, const char *key, const char *value, Error *error)
{
    for (size_t i = 0; i < properties->count; i++) {
        if (strcmp(properties->items[i].key, key) == 0) {
            free(properties->items[i].value);
            properties->items[i].value = xstrdup(value);
            return true;
        }
    }
    if (properties->count == CONFIG_MAX_PROPERTIES)
        return fail(error, ERROR_USAGE, "a section holds at most %d entries; remove some",
                    CONFIG_MAX_PROPERTIES);
    properties->items = xrealloc(properties->items, properties->count + 1, sizeof(Property));
    properties->items[properties->count++] = (Property){xstrdup(key), xstrdup(value)};
    return true;
}

static bool assign_property(Config *config, const OpenSection *section, const char *given_key,
                            const char *value, Place place, Error *error)
{
    Properties *properties = open_section_properties(section, config);
    char *key = section->keeps_case ? xstrdup(given_key) : name_in_lower_case(given_key);
    bool ok;

    ok = check_assignable(config, section->name, key, value, place, error) &&
         section->check(key, value, error) && put_property(properties, key, value, error);
    if (ok)
        origin_record(config, section->name, key, place);
    else
        config_blame(section->name, key, place, error);
    free(key);
    return ok;
}

bool config_assign(Config *config, const char *section, const char *key, const char *value,
                   Place place, Error *error)
{
    const OpenSection *open = open_section_find(section);
    const Setting *setting = setting_find(section, key);

    if (open != NULL)
        return assign_property(config, open, key, value, place, error);
    if (*section != '\0' && !config_check_section(section, place, error))
        return false;
    if (setting == NULL)
        return fail_unknown(section, key, place, error);
    if (!check_assignable(config, setting->section, setting->name, value, place, error) ||
        !setting_parse(setting, value, config, error))
        return config_blame(setting->section, setting->name, place, error);
    origin_record(config, setting->section, setting->name, place);
    return true;
}
