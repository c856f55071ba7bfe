#include "config/shaping.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/text.h"
#include "config/assign.h"
#include "config/registry.h"
#include "config/rules.h"
#include "config/settings.h"
#include "config/topics.h"
#include "pattern.h"

const char *const topic_placeholders[] = {"{prefix}", "{schema}", "{table}"};

/* The second is Debezium's own spelling, so that its setting can be pasted. */
static const char *const route_placeholders[] = {"{route}", "${routedByValue}"};

void template_expand(const char *text, const char *const *placeholders, const char *const *values,
                     size_t count, Buffer *out)
{
    while (*text != '\0') {
        size_t found = 0;

        while (found < count && !starts_with(text, placeholders[found]))
            found++;
        if (found < count) {
            buffer_add_text(out, values[found]);
            text += strlen(placeholders[found]);
        } else {
            buffer_add_char(out, *text++);
        }
    }
}

void outbox_add_topic(const OutboxConfig *outbox, const char *route, Buffer *out)
{
    template_expand(outbox->topic, route_placeholders, (const char *[]){route, route},
                    LENGTH_OF(route_placeholders), out);
}

static bool check_template(const char *text, const char *const *placeholders, size_t count,
                           const char *listed, Error *error)
{
    Buffer example = {0};
    bool ok;

    template_expand(text, placeholders, (const char *[]){"x", "x", "x"}, count, &example);
    ok = example.size > 0 && example.size <= LONGEST_TOPIC &&
         strspn(buffer_text(&example), TOPIC_CHARACTERS) == example.size;
    buffer_free(&example);
    return ok || fail(error, ERROR_USAGE,
                      "\"%.80s\" cannot name a topic; use %s, and up to %d ASCII letters, digits, "
                      "dots, underscores and hyphens",
                      text, listed, LONGEST_TOPIC);
}

bool check_topic_template(const char *text, Error *error)
{
    if (strstr(text, "{table}") == NULL)
        return fail(error, ERROR_USAGE,
                    "the template lacks {table}; to give tables one topic, use [routes]");
    return check_template(text, topic_placeholders, LENGTH_OF(topic_placeholders),
                          "{prefix}, {schema} and {table}", error);
}

bool check_outbox_topic(const char *text, Error *error)
{
    return check_template(text, route_placeholders, LENGTH_OF(route_placeholders), "{route}",
                          error);
}

void outbox_fields_free(OutboxConfig *outbox)
{
    for (size_t i = 0; i < outbox->placed_count; i++) {
        free(outbox->placed[i].column);
        free(outbox->placed[i].alias);
    }
    free(outbox->placed);
}

static bool add_outbox_field(OutboxConfig *outbox, char *item)
{
    static const char *const placements[] = {"header", "envelope", "partition"};
    const char *column = strsep(&item, ":");
    const char *placement = strsep(&item, ":");
    const char *alias = item != NULL ? item : column;

    for (size_t i = 0; placement != NULL && i < LENGTH_OF(placements); i++) {
        if (strcasecmp(placement, placements[i]) != 0 || *column == '\0' || *alias == '\0')
            continue;
        outbox->placed = xrealloc(outbox->placed, outbox->placed_count + 1, sizeof(OutboxField));
        outbox->placed[outbox->placed_count++] =
            (OutboxField){xstrdup(column), (Placement)i, xstrdup(alias)};
        return true;
    }
    return false;
}

static bool read_outbox_fields(const char *text, OutboxConfig *outbox, Error *error)
{
    Pattern item;

    while (pattern_list_next(&text, &item)) {
        char *copy = xmemdup(item.text, item.length);
        bool ok = add_outbox_field(outbox, copy);

        free(copy);
        if (!ok)
            return fail(error, ERROR_USAGE,
                        "\"%.*s\" places no column; write column:header, column:envelope or "
                        "column:partition, and then :alias if it needs another name",
                        (int)item.length, item.text);
    }
    return true;
}

bool check_outbox_fields(const char *text, Error *error)
{
    OutboxConfig outbox = {0};
    bool ok = check_utf8(text, error) && read_outbox_fields(text, &outbox, error);

    outbox_fields_free(&outbox);
    return ok;
}

/* Returns FLAT_FIELD_COUNT for an unknown name. */
static FlatField find_flat_field(Pattern item)
{
    static const char *const names[FLAT_FIELD_COUNT] = {"op",  "db",   "schema",       "table",
                                                        "lsn", "txId", "source.ts_ms", "ts_ms"};
    FlatField field = 0;

    while (field < FLAT_FIELD_COUNT && (strlen(names[field]) != item.length ||
                                        strncasecmp(names[field], item.text, item.length) != 0))
        field++;
    return field;
}

bool check_flat_fields(const char *text, Error *error)
{
    unsigned seen = 0;
    Pattern item;

    while (pattern_list_next(&text, &item)) {
        FlatField field = find_flat_field(item);

        if (field == FLAT_FIELD_COUNT || (seen & 1U << field) != 0)
            return fail(error, ERROR_USAGE,
                        "\"%.*s\" is unknown or repeated; list any of op, db, schema, table, lsn, "
                        "txId, source.ts_ms and ts_ms once",
                        (int)item.length, item.text);
        seen |= 1U << field;
    }
    return true;
}

size_t flat_fields_read(const char *text, FlatField fields[FLAT_FIELD_COUNT])
{
    size_t count = 0;
    Pattern item;

    while (pattern_list_next(&text, &item))
        fields[count++] = find_flat_field(item);
    return count;
}

bool key_choice_next(const char **rest, ColumnName *column)
{
    Pattern item;

    return pattern_list_next(rest, &item) &&
           pattern_last_name(item, 1, column->text, sizeof(column->text));
}

bool check_key_choice(const char *tables, const char *columns, Error *error)
{
    ColumnName name;
    ColumnName later;

    if (!check_patterns(tables, 2, error) || !check_patterns(columns, 1, error))
        return false;
    if (pattern_list_is_empty(tables) || pattern_list_is_empty(columns))
        return fail(error, ERROR_USAGE, "the key is empty; write schema.table = column, ...");
    while (!pattern_list_is_empty(columns)) {
        if (!key_choice_next(&columns, &name))
            return fail(error, ERROR_USAGE, "a key's column is too long or has a *; name each one");
        for (const char *rest = columns; key_choice_next(&rest, &later);) {
            if (strcmp(name.text, later.text) == 0)
                return fail(error, ERROR_USAGE, "column \"%s\" is listed twice; remove one",
                            name.text);
        }
    }
    return true;
}

const char *key_choice_of(const SinkConfig *config, const char *schema, const char *table)
{
    for (size_t i = 0; !is_outbox_table(config, schema, table) && i < config->keys.count; i++) {
        if (pattern_list_matches(config->keys.items[i].key, (const char *[]){schema, table}, 2))
            return config->keys.items[i].value;
    }
    return NULL;
}

/* Standard output has no topics, so an outbox is an ordinary table there. */
bool is_outbox_table(const SinkConfig *config, const char *schema, const char *table)
{
    return !config->to_stdout &&
           pattern_list_matches(config->outbox.tables, (const char *[]){schema, table}, 2);
}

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

static void keep_all_capitals(Config *config)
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

/* `names` is a list with spaces, or NULL for the whole section. */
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

static void warn_of_idle_settings(Config *config)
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

/* A flat row cannot say "unchanged", so such a row has to be read again before it goes out. */
static bool settle_flat_rows(Config *config, Error *error)
{
    const SinkConfig *sink = &config->sink;

    if (!sink->flatten || sink->to_stdout)
        return true;
    if (!format_traits[sink->format].can_be_flat)
        return config_refuse(config, "sink", "flatten",
                             "protobuf has no flat rows; set sink.format to json, debezium or "
                             "debezium-avro",
                             error);
    if (!sink->tombstones && sink->flat_deletes == FLAT_DELETES_TOMBSTONE)
        return config_refuse(
            config, "sink", "tombstones",
            "a flat delete is only a tombstone, and would be lost; set "
            "sink.flat_deletes = mark, or take delete out of source.operations instead",
            error);
    if (config_is_given(config, "source", "refetch_unchanged"))
        return config->source.refetch_unchanged ||
               config_refuse(
                   config, "source", "refetch_unchanged",
                   "a flat row cannot say that a value is unchanged, so sink.flatten needs this; "
                   "remove it, since no table with REPLICA IDENTITY FULL is ever read for it",
                   error);
    config->source.refetch_unchanged = true;
    origin_record(config, "source", "refetch_unchanged", (Place){LAYER_DEFAULT, "sink.flatten"});
    return true;
}

static bool settle_outbox(Config *config, Error *error)
{
    OutboxConfig *outbox = &config->sink.outbox;

    if (!read_outbox_fields(outbox->fields, outbox, error))
        return false;
    if (pattern_list_is_empty(outbox->tables) || config->sink.to_stdout)
        return true;
    if (!selection_has_operation(&config->source.selection, "insert"))
        return config_refuse(
            config, "outbox", "tables",
            "an outbox's messages are its inserts; add insert to source.operations", error);
    if (outbox->expand_json && outbox->value_format == CONVERTER_JSON &&
        format_traits[config->sink.format].has_wrapper && config->sink.schema_wrapper)
        return config_refuse(config, "outbox", "expand_json",
                             "an expanded payload has no schema; set sink.schema_wrapper = off",
                             error);
    for (size_t i = 0; i < outbox->placed_count; i++) {
        if (outbox->placed[i].placement == PLACE_ENVELOPE && outbox->value_format != CONVERTER_JSON)
            return config_refuse(
                config, "outbox", "fields",
                "a bare value has no envelope; place the column in a header, or set "
                "outbox.value_format = json",
                error);
    }
    return true;
}

bool shaping_settle(Config *config, Error *error)
{
    if (!pattern_list_is_empty(config->mask.hash) && *config->mask.key_file == '\0')
        return config_refuse(
            config, "mask", "hash",
            "hashing needs a secret key; make one with `openssl rand -hex 32 > mask.key`, "
            "and set mask.key_file",
            error);
    if (!settle_flat_rows(config, error) || !settle_outbox(config, error))
        return false;
    keep_all_capitals(config);
    warn_of_idle_settings(config);
    return true;
}
