#include "config/warnings.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "config/assign.h"
#include "config/registry.h"
#include "config/settings.h"
#include "pattern.h"

PRINTF_LIKE(4, 5)
static void warn(Config *config, const char *section, const char *name, const char *format, ...)
{
    Properties *warnings = &config->warnings;
    char words[1024];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(words, sizeof(words), format, arguments);
    va_end(arguments);
    warnings->items = xrealloc(warnings->items, warnings->count + 1, sizeof(Property));
    warnings->items[warnings->count++] =
        (Property){xprintf("%s.%s", section, name), xstrdup(words)};
}

static void add_quoted_pattern(Buffer *out, Pattern pattern)
{
    bool quoted = false;

    for (const char *c = pattern.text; c < pattern.text + pattern.length; c++) {
        if (quoted == (*c == '*')) {
            buffer_add_char(out, '"');
            quoted = !quoted;
        }
        buffer_add_char(out, *c);
    }
    buffer_add_text(out, quoted ? "\"" : "");
}

/*
 * A prefix, a channel of pg_notify() and an origin are strings, which no SQL folds. So a pattern
 * with capitals gets a twin that matches it as it is written.
 */
static void keep_capitals(Config *config, const char *section, const char *name, char **list)
{
    Buffer twins = {0};
    Pattern pattern;

    for (const char *rest = *list; pattern_list_next(&rest, &pattern);) {
        bool has_capitals = false;

        for (size_t i = 0; i < pattern.length; i++)
            has_capitals |= pattern.text[i] >= 'A' && pattern.text[i] <= 'Z';
        if (!has_capitals || memchr(pattern.text, '"', pattern.length) != NULL)
            continue;
        buffer_add_text(&twins, ", ");
        add_quoted_pattern(&twins, pattern);
    }
    if (twins.size > 0) {
        char *both = xprintf("%s%s", *list, buffer_text(&twins));

        warn(config, section, name,
             "has capitals outside double quotes, and matches them both as written and in lower "
             "case; write %.300s to match them only as written",
             buffer_text(&twins) + strlen(", "));
        free(*list);
        *list = both;
    }
    buffer_free(&twins);
}

void patterns_keep_capitals(Config *config)
{
    for (const Setting *setting = settings; setting->name != NULL; setting++) {
        if (setting->parts == 1)
            keep_capitals(config, setting->section, setting->name,
                          (char **)((char *)config + setting->offset));
    }
    for (const OpenSection *section = open_sections; section->name != NULL; section++) {
        Properties *routes = open_section_properties(section, config);

        for (size_t i = 0; section->parts == 1 && section->names_topics && i < routes->count; i++)
            keep_capitals(config, section->name, routes->items[i].key, &routes->items[i].value);
    }
}

/* `names` has a space before and after each name, or is NULL for the whole section. */
static void warn_if_idle(Config *config, bool is_idle, const char *section, const char *names,
                         const char *why)
{
    for (const Setting *setting = settings; is_idle && setting->name != NULL; setting++) {
        char *word = xprintf(" %s ", setting->name);

        if (strcmp(setting->section, section) == 0 &&
            config_is_given(config, section, setting->name) &&
            (names == NULL || strstr(names, word) != NULL))
            warn(config, section, setting->name, "has no effect %s", why);
        free(word);
    }
}

/* `selected` is the list that decides which of these names are published at all. */
static void warn_of_unselected(Config *config, const char *name, const char *list,
                               const char *setting, const char *selected)
{
    Pattern pattern;
    char literal[256];

    while (!pattern_list_is_empty(selected) && pattern_list_next(&list, &pattern)) {
        if (pattern_last_name(pattern, 1, literal, sizeof(literal)) &&
            !pattern_list_matches_any_case(selected, (const char *[]){literal}, 1))
            warn(config, "sink", name,
                 "has no effect on \"%s\", which source.%s does not select; list it there too",
                 literal, setting);
    }
}

void warn_of_idle_settings(Config *config)
{
    const SinkConfig *sink = &config->sink;
    const Selection *selection = &config->source.selection;
    const char *on_stdout = "on standard output; remove it, or publish to Kafka";

    warn_if_idle(config, pattern_list_is_empty(config->mask.hash), "mask", " key_file ",
                 "without mask.hash; list the columns there, or remove it");
    warn_if_idle(config, pattern_list_is_empty(config->mask.redact), "mask", " redaction ",
                 "without mask.redact; list the columns there, or remove it");
    warn_if_idle(config, sink->to_stdout, "outbox", NULL, on_stdout);
    warn_if_idle(config, sink->to_stdout, "registry", NULL, on_stdout);
    warn_if_idle(config, sink->to_stdout, "sink",
                 " decimals times leaves_under_root flatten flat_deletes flat_fields tombstones"
                 " bare_channels bare_prefixes spread_channels spread_prefixes topic_template"
                 " schema_names field_names on_loss ",
                 on_stdout);
    if (sink->to_stdout)
        return;
    warn_if_idle(config, !format_traits[sink->format].has_connect_types, "sink",
                 " decimals times leaves_under_root ",
                 "with this sink.format; remove it, or set sink.format = debezium");
    warn_if_idle(config, !format_traits[sink->format].has_wrapper, "sink", " schema_wrapper ",
                 "with this sink.format; remove it, or set sink.format = debezium");
    warn_if_idle(config, !format_traits[sink->format].is_avro, "sink", " schema_names field_names ",
                 "with this sink.format; remove it, or set sink.format = debezium-avro");
    warn_if_idle(config, !format_traits[sink->format].has_schemas, "registry", NULL,
                 "with this sink.format; remove it, or choose typed-protobuf or debezium-avro");
    warn_if_idle(config, format_traits[sink->format].has_schemas && !uses_registry(sink),
                 "registry", NULL, "without registry.url; set that, or remove it");
    warn_if_idle(config, strcasestr(sink->registry.url, "https://") == NULL && uses_registry(sink),
                 "registry", " ca_file certificate_file key_file key_password key_password_file ",
                 "without TLS; begin registry.url with https://, or remove it");
    warn_if_idle(config, !sink->flatten, "sink", " flat_deletes flat_fields ",
                 "without sink.flatten; turn that on, or remove it");
    warn_if_idle(config, pattern_list_is_empty(selection->notify_channels), "sink",
                 " bare_channels spread_channels ",
                 "without source.notify_channels; list the channels there too");
    warn_if_idle(config, pattern_list_is_empty(selection->message_prefixes), "sink",
                 " bare_prefixes spread_prefixes ",
                 "without source.message_prefixes; list the prefixes there too");
    warn_of_unselected(config, "bare_channels", sink->bare_channels, "notify_channels",
                       selection->notify_channels);
    warn_of_unselected(config, "spread_channels", sink->spread_channels, "notify_channels",
                       selection->notify_channels);
    warn_of_unselected(config, "bare_prefixes", sink->bare_prefixes, "message_prefixes",
                       selection->message_prefixes);
    warn_of_unselected(config, "spread_prefixes", sink->spread_prefixes, "message_prefixes",
                       selection->message_prefixes);
    warn_if_idle(config, pattern_list_is_empty(sink->outbox.tables), "outbox", NULL,
                 "without outbox.tables; list the tables there, or remove it");
    warn_if_idle(config, sink->outbox.value_format == CONVERTER_BARE, "outbox", " expand_json ",
                 "with outbox.value_format = bare, which never quotes a payload; remove it");
}
