#include "config/changes.h"

#include "config/kafka_properties.h"
#include "config/secrets.h"

/* Of Kafka's secrets only the password is followed, since librdkafka reads the others only once. */
static const Secret *find_followed(const Config *config, const char *section, const char *name)
{
    if (strcmp(section, "registry") == 0)
        return secrets_find(&config->sink.registry.access.files, name);
    if (strcmp(section, "kafka") == 0 && strcmp(name, KAFKA_PASSWORD) == 0)
        return secrets_find(&config->sink.kafka_login.files, name);
    return NULL;
}

/*
 * Returns whether both read this setting from one file, whose changes reach a session that is under
 * way. A difference between the two values is then no reason to reconnect.
 */
static bool secret_follows_same_file(const Config *a, const Config *b, const char *section,
                                     const char *name)
{
    const Secret *ours = find_followed(a, section, name);
    const Secret *theirs = find_followed(b, section, name);

    return ours != NULL && theirs != NULL && strcmp(ours->file, theirs->file) == 0;
}

static bool same_or_absent(const char *a, const char *b)
{
    return a == NULL || b == NULL ? a == b : strcmp(a, b) == 0;
}

static bool same_source(const Secret *a, const Secret *b)
{
    return same_or_absent(a->setting, b->setting) && same_or_absent(a->file, b->file) &&
           same_or_absent(a->command, b->command);
}

/* Compares what secrets_settle() has taken out of [kafka]. */
static bool kafka_logins_are_same(const KafkaLoginConfig *a, const KafkaLoginConfig *b)
{
    bool same = a->files.count == b->files.count && same_source(&a->token, &b->token) &&
                same_or_absent(a->extensions, b->extensions);

    for (size_t i = 0; same && i < a->files.count; i++)
        same = same_source(&a->files.items[i], &b->files.items[i]);
    return same;
}

static bool same_properties(const OpenSection *section, const Config *a, const Config *b)
{
    const Properties *ours = open_section_properties(section, a);
    const Properties *theirs = open_section_properties(section, b);

    if (ours->count != theirs->count)
        return false;
    /* The order counts too, since the first route that matches wins. */
    for (size_t i = 0; i < ours->count; i++) {
        if (strcmp(ours->items[i].key, theirs->items[i].key) != 0 ||
            (strcmp(ours->items[i].value, theirs->items[i].value) != 0 &&
             !secret_follows_same_file(a, b, section->name, ours->items[i].key)))
            return false;
    }
    return ours != &a->sink.kafka ||
           kafka_logins_are_same(&a->sink.kafka_login, &b->sink.kafka_login);
}

static const char *separator(const Buffer *names)
{
    return names->size > 0 ? ", " : "";
}

/* Lists what can differ although the members in the table of settings are the same. */
static void list_other_changes(const Config *a, const Config *b, Buffer *names)
{
    if (strcmp(a->mask.key, b->mask.key) != 0)
        buffer_printf(names, "%sthe key in mask.key_file", separator(names));
    if (strcmp(a->source.publication, b->source.publication) == 0 &&
        a->source.publication_is_set != b->source.publication_is_set)
        buffer_printf(names, "%ssource.publication", separator(names));
    if (a->snapshot.heal_limit == b->snapshot.heal_limit &&
        a->snapshot.heal_limit_is_set != b->snapshot.heal_limit_is_set)
        buffer_printf(names, "%ssnapshot.heal_limit", separator(names));
    for (const OpenSection *section = open_sections; section->name != NULL; section++) {
        if (!same_properties(section, a, b))
            buffer_printf(names, "%s[%s]", separator(names), section->name);
    }
}

void config_list_changes(const Config *a, const Config *b, ReloadEffect effect, Buffer *names)
{
    for (const Setting *setting = settings; setting->name != NULL; setting++) {
        if (setting->effect == effect && !setting_is_same(setting, a, b) &&
            !secret_follows_same_file(a, b, setting->section, setting->name))
            buffer_printf(names, "%s%s.%s", separator(names), setting->section, setting->name);
    }
    if (effect == EFFECT_NEW_SESSION)
        list_other_changes(a, b, names);
}
