#include "config/origin.h"

#include <stdlib.h>
#include <string.h>

typedef struct Origin {
    struct Origin *next;
    char *section;
    char *key;
    Layer layer;
    char *text;
} Origin;

static Origin *find(const Config *config, const char *section, const char *key)
{
    for (Origin *origin = config->origins; origin != NULL; origin = origin->next) {
        if (strcmp(origin->key, key) == 0 && strcmp(origin->section, section) == 0)
            return origin;
    }
    return NULL;
}

void origin_record(Config *config, const char *section, const char *key, Place place)
{
    Origin *origin = find(config, section, key);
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
    const Origin *origin = find(config, section, key);

    if (origin == NULL)
        return (Place){LAYER_DEFAULT, "default"};
    return (Place){origin->layer, origin->text};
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
