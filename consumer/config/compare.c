#include "config/compare.h"

#include "config/value.h"

static bool same_properties(const OpenSection *section, const Config *a, const Config *b)
{
    const Properties *ours = (const Properties *)((const char *)a + section->offset);
    const Properties *theirs = (const Properties *)((const char *)b + section->offset);

    if (ours->count != theirs->count)
        return false;
    /* In order, since the first route that matches wins. */
    for (size_t i = 0; i < ours->count; i++) {
        if (strcmp(ours->items[i].key, theirs->items[i].key) != 0 ||
            strcmp(ours->items[i].value, theirs->items[i].value) != 0)
            return false;
    }
    return true;
}

static const char *separator(const Buffer *names)
{
    return names->size > 0 ? ", " : "";
}

void config_list_changes(const Config *a, const Config *b, Effect effect, Buffer *names)
{
    for (const Setting *setting = settings; setting->name != NULL; setting++) {
        if (setting->effect == effect && !setting_is_same(setting, a, b))
            buffer_printf(names, "%s%s.%s", separator(names), setting->section, setting->name);
    }
    if (effect == EFFECT_NEW_SESSION && strcmp(a->source.password, b->source.password) != 0)
        buffer_printf(names, "%sthe password in source.password_file", separator(names));
    for (const OpenSection *section = open_sections; section->name != NULL; section++) {
        if (effect == EFFECT_NEW_SESSION && !same_properties(section, a, b))
            buffer_printf(names, "%s[%s]", separator(names), section->name);
    }
}
