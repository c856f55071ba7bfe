#include "config/shaping.h"

#include <stdlib.h>
#include <strings.h>

#include "base/text.h"
#include "config/assign.h"
#include "config/rules.h"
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
    return settle_flat_rows(config, error) && settle_outbox(config, error);
}
