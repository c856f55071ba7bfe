#include "config/assign.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

#include "config/suggest.h"
#include "config/value.h"

bool config_blame(const char *section, const char *key, Place place, Error *error)
{
    return fail(error, ERROR_USAGE, "%s: %s.%.80s: %s", place.text, section, key, error->message);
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

/* A later layer overrides on purpose. Within a file, one of the two lines is a mistake. */
static bool check_not_repeated(const Config *config, const char *section, const char *key,
                               Place place, Error *error)
{
    Place earlier = origin_of(config, section, key);

    return place.layer != LAYER_FILE || earlier.layer != LAYER_FILE ||
           fail(error, ERROR_USAGE, "already set at %s; remove one of the two", earlier.text);
}

static bool check_length(const char *value, Error *error)
{
    return strlen(value) <= CONFIG_MAX_VALUE ||
           fail(error, ERROR_USAGE, "the value is longer than %d kB; shorten it",
                CONFIG_MAX_VALUE / 1024);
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
    Properties *properties = (Properties *)((char *)config + section->offset);
    char *key = xstrdup(given_key);
    bool ok;

    for (char *c = key; !section->keeps_case && *c != '\0'; c++)
        *c = (char)tolower((unsigned char)*c);
    ok = check_length(value, error) &&
         check_not_repeated(config, section->name, key, place, error) &&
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
    if (!check_length(value, error) ||
        !check_not_repeated(config, setting->section, setting->name, place, error) ||
        !setting_parse(setting, value, config, error))
        return config_blame(setting->section, setting->name, place, error);
    origin_record(config, setting->section, setting->name, place);
    return true;
}
