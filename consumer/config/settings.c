#include "config/settings.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

#include "config/address.h"
#include "config/dsn.h"
#include "config/kafka_properties.h"
#include "config/registry.h"
#include "config/rules.h"
#include "config/shaping.h"
#include "config/topics.h"
#include "config/units.h"
#include "pattern.h"

#define AT(member) offsetof(Config, member)

/* The choices must be in the order of their enum's members. */
#define CHOICES(...) .choices = ((const char *const[]){__VA_ARGS__, NULL})

const FormatTraits format_traits[] = {
    /* protobuf */
    {0},
    /* json */
    {.can_be_flat = true},
    /* debezium */
    {.can_be_flat = true, .has_connect_types = true, .has_wrapper = true},
    /* typed-protobuf */
    {.has_schemas = true},
    /* debezium-avro */
    {.can_be_flat = true, .has_connect_types = true, .has_schemas = true, .is_avro = true},
};

/* A test holds docs/reference/settings.md equal to this table, and prints what it should say. */
const Setting settings[] = {
    {"source", "dsn", AT(source.connection.dsn), "", SETTING_DSN,
     .help = "The PostgreSQL connection. What it leaves out comes from libpq's variables and "
             "files."},
    {"source", "password_file", AT(source.connection.password_file), "", SETTING_TEXT,
     .help =
         "A file that holds the role's password and nothing else. It is read for each connection."},
    {"source", "password_command", AT(source.connection.password_command), "", SETTING_TEXT,
     .is_secret = true,
     .help = "A shell command that prints the role's password. It is run for new connections."},
    {"source", "slot", AT(source.slot), "walferry", SETTING_TEXT, .check = check_slot,
     .effect = EFFECT_RESTART,
     .help = "The replication slot: up to 63 lower-case letters, digits and underscores."},
    {"source", "transport", AT(source.transport), "stream", SETTING_CHOICE,
     CHOICES("stream", "sql"),
     .help = "Read the slot over the replication protocol, or poll it with SQL."},
    {"source", "plugin", AT(source.plugin), "walferry", SETTING_CHOICE,
     CHOICES("walferry", "pgoutput"),
     .help = "The output plugin of a new slot. A slot that exists is read with its own."},
    {"source", "publication", AT(source.publication), "", SETTING_TEXT, .check = check_publication,
     .help = "The publication to read through, in its exact letter case and with no quotes. Empty "
             "means the slot's name with pgoutput, and none with the walferry plugin."},
    {"source", "tables", AT(source.selection.tables), "", SETTING_PATTERNS, .parts = 2,
     .help = "The tables to capture. Empty means all."},
    {"source", "exclude_tables", AT(source.selection.exclude_tables), "", SETTING_PATTERNS,
     .parts = 2, .help = "Tables to leave out, even if `tables` lists them."},
    {"source", "exclude_columns", AT(source.selection.exclude_columns), "", SETTING_PATTERNS,
     .parts = 3, .help = "Columns that are never published. Key columns cannot be excluded."},
    {"source", "include_columns", AT(source.selection.include_columns), "", SETTING_PATTERNS,
     .parts = 3,
     .help = "A table that is named here has only these columns and its key published."},
    {"source", "public_columns", AT(source.selection.public_columns), "", SETTING_PATTERNS,
     .parts = 3,
     .help = "Columns that only a rule with their exact present names can hide. They take over no "
             "rule from an earlier name or from another table."},
    {"source", "operations", AT(source.selection.operations), "insert,update,delete,truncate",
     SETTING_CHOICES, CHOICES("insert", "update", "delete", "truncate"),
     .help = "The kinds of change to capture."},
    {"source", "origins", AT(source.selection.origins), "", SETTING_PATTERNS, .parts = 1,
     .help = "The replication origins to capture. Empty means all; `local` names transactions "
             "with no origin."},
    {"source", "exclude_origins", AT(source.selection.exclude_origins), "", SETTING_PATTERNS,
     .parts = 1, .help = "Replication origins to leave out."},
    {"source", "message_prefixes", AT(source.selection.message_prefixes), "", SETTING_PATTERNS,
     .parts = 1, .help = "The prefixes of `pg_logical_emit_message` to publish. Empty means none."},
    {"source", "notify_channels", AT(source.selection.notify_channels), "*", SETTING_PATTERNS,
     .parts = 1, .help = "The channels whose relayed notifications to publish. Empty means none."},
    {"source", "max_row_size", AT(source.max_row_size), "256MB", SETTING_SIZE, .min = KILOBYTES(1),
     .max = MEGABYTES(512), .help = "The largest row that is carried whole."},
    {"source", "oversize", AT(source.oversize), "stop", SETTING_CHOICE, CHOICES("stop", "omit"),
     .help = "Whether a larger row stops the stream, or goes on with values marked as omitted."},
    {"source", "timeout", AT(source.connection.timeout), "60s", SETTING_DURATION, .min = SECONDS(1),
     .max = SECONDS(3600),
     .help = "How long either side of the PostgreSQL connection may be silent."},
    {"source", "poll_interval", AT(source.poll_interval), "1s", SETTING_DURATION, .min = 1,
     .max = SECONDS(3600), .help = "The longest pause between idle polls of the `sql` transport."},
    {"source", "allow_synchronous", AT(source.allow_synchronous), "off", SETTING_SWITCH,
     .help = "Stream even if the server could choose walferry as a synchronous standby."},
    {"source", "failover", AT(source.failover), "off", SETTING_SWITCH,
     .help = "Create the slot as a failover slot, which standbys can keep a copy of. PostgreSQL 17 "
             "and later."},
    {"source", "refetch_unchanged", AT(source.refetch_unchanged), "off", SETTING_SWITCH,
     .help = "After an update with unchanged TOAST values, read the row and publish it whole."},
    {"source", "on_drop", AT(source.on_drop), "keep", SETTING_CHOICE, CHOICES("keep", "truncate"),
     .help = "Whether subscribers keep the rows of a table or partition that is dropped, detached "
             "or renamed away."},

    {"mask", "hash", AT(mask.hash), "", SETTING_PATTERNS, .parts = 3,
     .help = "Text columns to publish as their HMAC-SHA-256, in hex."},
    {"mask", "redact", AT(mask.redact), "", SETTING_PATTERNS, .parts = 3,
     .help = "Text columns to publish as `redaction`, unless they are NULL."},
    {"mask", "null", AT(mask.null), "", SETTING_PATTERNS, .parts = 3,
     .help = "Columns of any type to publish as NULL."},
    {"mask", "key_file", AT(mask.key_file), "", SETTING_TEXT,
     .help = "A file that holds the key of `hash`, as text, and nothing else."},
    {"mask", "redaction", AT(mask.redaction), "***", SETTING_TEXT, .check = check_utf8,
     .help = "What a redacted value is replaced with."},

    {"snapshot", "mode", AT(snapshot.mode), "initial", SETTING_CHOICE, CHOICES("initial", "never"),
     .help = "Copy a table's rows when it is first selected, or only on request."},
    {"snapshot", "workers", AT(snapshot.workers), "2", SETTING_COUNT, .min = 1, .max = 64,
     .help = "How many tables, or key ranges of one table, are read at a time. Each takes up "
             "to two connections."},
    {"snapshot", "dsn", AT(snapshot.login.dsn), "", SETTING_DSN,
     .help = "Another login for snapshots, such as `user=reader`. It needs no `REPLICATION`. The "
             "server and the database are always those of `source.dsn`."},
    {"snapshot", "password_file", AT(snapshot.login.password_file), "", SETTING_TEXT,
     .help = "A file that holds that login's password and nothing else."},
    {"snapshot", "password_command", AT(snapshot.login.password_command), "", SETTING_TEXT,
     .is_secret = true, .help = "A shell command that prints that login's password."},
    {"snapshot", "chunk_size", AT(snapshot.chunk_size), "4MB", SETTING_SIZE, .min = KILOBYTES(1),
     .max = MEGABYTES(256), .help = "How much of a table one short transaction reads."},
    {"snapshot", "max_rate", AT(snapshot.max_rate), "0", SETTING_SIZE, .max = MEGABYTES(10240),
     .help = "How much all workers together may read in a second. 0 means no limit."},
    {"snapshot", "heal_limit", AT(snapshot.heal_limit), "1GB", SETTING_SIZE,
     .max = MEGABYTES(1024) * 1024 * 1024,
     .help = "How large the tables that are copied again after a migration may be, together and on "
             "disk. 0 means that they are only marked stale. That is the default under "
             "`mode = never`, and for a pipeline that release 0.1.0 began."},

    {"sink", "brokers", AT(sink.brokers), "", SETTING_TEXT, .check = check_brokers,
     .help = "Kafka's bootstrap servers, as `host:port` with commas between them."},
    {"sink", "stdout", AT(sink.to_stdout), "off", SETTING_SWITCH, .effect = EFFECT_RESTART,
     .help = "Write JSON lines to standard output, at least once, instead of to Kafka."},
    {"sink", "state_file", AT(sink.state_file), "", SETTING_TEXT, .effect = EFFECT_RESTART,
     .help = "The file that holds the position when `stdout` is on."},
    {"sink", "delivery", AT(sink.delivery), "exactly_once", SETTING_CHOICE,
     CHOICES("exactly_once", "at_least_once"), .effect = EFFECT_RESTART,
     .help = "Publish in Kafka transactions, or without them, so that a failure can repeat "
             "records."},
    {"sink", "id_prefix", AT(sink.id_prefix), "", SETTING_TEXT, .check = check_topic_prefix,
     .effect = EFFECT_RESTART,
     .help = "What stands before `walferry-<prefix>` in the transactional id and the group's id, "
             "on a cluster that gives each tenant a prefix."},
    {"sink", "format", AT(sink.format), "protobuf", SETTING_CHOICE,
     CHOICES("protobuf", "json", "debezium", "typed-protobuf", "debezium-avro"),
     .effect = EFFECT_RESTART, .help = "The encoding of Kafka records."},
    {"sink", "schema_wrapper", AT(sink.schema_wrapper), "on", SETTING_SWITCH,
     .effect = EFFECT_RESTART,
     .help = "With `format = debezium`, whether keys and values carry their schema, as under "
             "Kafka Connect's `schemas.enable`."},
    {"sink", "decimals", AT(sink.decimals), "precise", SETTING_CHOICE,
     CHOICES("precise", "double", "string"), .effect = EFFECT_RESTART,
     .help = "In Debezium's formats, how `numeric` and `money` are written."},
    {"sink", "times", AT(sink.times), "adaptive", SETTING_CHOICE,
     CHOICES("adaptive", "adaptive_time_microseconds", "connect", "isostring", "microseconds",
             "nanoseconds"),
     .effect = EFFECT_RESTART,
     .help = "In Debezium's formats, how `date`, `time` and `timestamp` are written."},
    {"sink", "schema_names", AT(sink.schema_names), "avro", SETTING_CHOICE,
     CHOICES("avro", "avro_unicode", "none"), .effect = EFFECT_RESTART,
     .help = "With `format = debezium-avro`, how the names of schemas are made valid, as under "
             "Debezium's `schema.name.adjustment.mode`."},
    {"sink", "field_names", AT(sink.field_names), "avro", SETTING_CHOICE,
     CHOICES("avro", "avro_unicode"), .effect = EFFECT_RESTART,
     .help = "The same for the names of fields, as under `field.name.adjustment.mode`."},
    {"sink", "on_loss", AT(sink.on_loss), "warn", SETTING_CHOICE, CHOICES("warn", "stop"),
     .help = "Whether a record from which a stock sink would take a wrong value is logged and "
             "counted, or stops the stream."},
    {"sink", "leaves_under_root", AT(sink.leaves_under_root), "off", SETTING_SWITCH,
     .effect = EFFECT_RESTART,
     .help = "In Debezium's formats, publish a partition's rows under its root's name, as the "
             "other formats always do."},
    {"sink", "flatten", AT(sink.flatten), "off", SETTING_SWITCH, .effect = EFFECT_RESTART,
     .help =
         "With `format = json`, and in Debezium's formats, make each record's value the bare row."},
    {"sink", "flat_deletes", AT(sink.flat_deletes), "tombstone", SETTING_CHOICE,
     CHOICES("tombstone", "mark"), .effect = EFFECT_RESTART,
     .help = "Whether a flat delete is only a tombstone, or the old row with `__deleted`."},
    {"sink", "flat_fields", AT(sink.flat_fields), "", SETTING_TEXT, .check = check_flat_fields,
     .effect = EFFECT_RESTART,
     .help = "Fields to add to each flat row, of `op`, `db`, `schema`, `table`, `lsn`, `txId`, "
             "`source.ts_ms` and `ts_ms`."},
    {"sink", "tombstones", AT(sink.tombstones), "on", SETTING_SWITCH,
     .help = "Follow each delete with a tombstone."},
    {"sink", "heartbeat", AT(sink.heartbeat), "0", SETTING_DURATION, .max = SECONDS(86400),
     .help = "How often to publish a heartbeat. 0 means never."},
    {"sink", "bare_channels", AT(sink.bare_channels), "", SETTING_PATTERNS, .parts = 1,
     .help = "Channels whose notifications are published as their payload alone."},
    {"sink", "bare_prefixes", AT(sink.bare_prefixes), "", SETTING_PATTERNS, .parts = 1,
     .help = "Prefixes whose messages are published as their content alone."},
    {"sink", "spread_channels", AT(sink.spread_channels), "", SETTING_PATTERNS, .parts = 1,
     .help = "Channels whose notifications go to each partition in turn, and so in no order."},
    {"sink", "spread_prefixes", AT(sink.spread_prefixes), "", SETTING_PATTERNS, .parts = 1,
     .help = "Prefixes whose messages go to each partition in turn, and so in no order."},
    {"sink", "topic_template", AT(sink.topic_template), DEFAULT_TOPIC_TEMPLATE, SETTING_TEXT,
     .check = check_topic_template, .effect = EFFECT_RESTART,
     .help = "The name of a table's topic, unless a route gives another."},
    {"sink", "topic_prefix", AT(sink.topic_prefix), "", SETTING_TEXT, .check = check_topic_prefix,
     .effect = EFFECT_RESTART,
     .help = "What topic names start with: up to 100 letters, digits, dots, underscores and "
             "hyphens. Empty means the slot's name."},
    {"sink", "partitions", AT(sink.partitions), "1", SETTING_COUNT, .min = 1, .max = 10000,
     .help = "The partitions of a new table topic."},
    {"sink", "replication_factor", AT(sink.replication_factor), "0", SETTING_COUNT, .max = 32767,
     .help = "The replicas of a new topic. 0 means the broker's default."},
    {"sink", "transactions", AT(sink.transactions), "off", SETTING_SWITCH,
     .help = "Also publish each commit to `<prefix>-transactions`."},
    {"sink", "schema_changes", AT(sink.schema_changes), "off", SETTING_SWITCH,
     .help = "Also publish a `schema` event for DDL that no row follows, and when a table becomes "
             "stale or is mended."},

    {"registry", "url", AT(sink.registry.url), "", SETTING_TEXT, .check = check_registry_urls,
     .help = "The Schema Registry of `typed-protobuf` or `debezium-avro`. Several URLs of one "
             "registry may be given, with commas between them."},
    {"registry", "user", AT(sink.registry.access.user), "", SETTING_TEXT, .check = check_one_line,
     .help = "The user, or the API key, of a basic login."},
    {"registry", "password", AT(sink.registry.access.password), "", SETTING_TEXT,
     .check = check_one_line, .is_secret = true, .help = "That login's password."},
    {"registry", "password_file", AT(sink.registry.password_file), "", SETTING_TEXT,
     .help = "A file that holds that password and nothing else."},
    {"registry", "token", AT(sink.registry.access.token), "", SETTING_TEXT, .check = check_one_line,
     .is_secret = true, .help = "The token of a bearer login."},
    {"registry", "token_file", AT(sink.registry.token_file), "", SETTING_TEXT,
     .help = "A file that holds that token and nothing else."},
    {"registry", "headers", AT(sink.registry.headers), "", SETTING_TEXT,
     .check = check_registry_headers, .is_secret = true,
     .help = "Further HTTP headers, each as `Name: value`, with commas between them."},
    {"registry", "ca_file", AT(sink.registry.access.ca_file), "", SETTING_TEXT,
     .help = "The PEM certificates to trust. Empty means those of the system."},
    {"registry", "certificate_file", AT(sink.registry.access.certificate_file), "", SETTING_TEXT,
     .help = "The client's PEM certificate."},
    {"registry", "key_file", AT(sink.registry.access.key_file), "", SETTING_TEXT,
     .help = "Its private key, unless the certificate's file has that too."},
    {"registry", "key_password", AT(sink.registry.access.key_password), "", SETTING_TEXT,
     .is_secret = true, .help = "The password of that key."},
    {"registry", "key_password_file", AT(sink.registry.key_password_file), "", SETTING_TEXT,
     .help = "A file that holds that password and nothing else."},
    {"registry", "timeout", AT(sink.registry.timeout), "10s", SETTING_DURATION, .min = 100,
     .max = SECONDS(600), .help = "How long one request may take."},

    {"outbox", "tables", AT(sink.outbox.tables), "", SETTING_PATTERNS, .parts = 2,
     .help = "Tables whose inserts are messages, to be routed as Debezium's event router does."},
    {"outbox", "topic", AT(sink.outbox.topic), "outbox.event.{route}", SETTING_TEXT,
     .check = check_outbox_topic,
     .help = "The topic of a message, in which `{route}` is the value of `route_column`."},
    {"outbox", "route_column", AT(sink.outbox.route_column), "aggregatetype", SETTING_TEXT,
     .help = "The column that goes into the topic's name."},
    {"outbox", "key_column", AT(sink.outbox.key_column), "aggregateid", SETTING_TEXT,
     .help = "The column that is the Kafka key. Empty means no key."},
    {"outbox", "payload_column", AT(sink.outbox.payload_column), "payload", SETTING_TEXT,
     .help = "The column that is the Kafka value."},
    {"outbox", "id_column", AT(sink.outbox.id_column), "id", SETTING_TEXT,
     .help = "The column that is the header `id`."},
    {"outbox", "time_column", AT(sink.outbox.time_column), "", SETTING_TEXT,
     .help = "A timestamp column that is the record's time. Empty means the time of sending."},
    {"outbox", "fields", AT(sink.outbox.fields), "", SETTING_TEXT, .check = check_outbox_fields,
     .help = "Further columns to send, each as `column:header`, `column:envelope` or "
             "`column:partition`, and then an optional `:alias`."},
    {"outbox", "key_format", AT(sink.outbox.key_format), "json", SETTING_CHOICE,
     CHOICES("json", "bare"),
     .help = "Whether the key is JSON, or the column's own text or bytes."},
    {"outbox", "value_format", AT(sink.outbox.value_format), "json", SETTING_CHOICE,
     CHOICES("json", "bare"), .help = "The same for the value."},
    {"outbox", "expand_json", AT(sink.outbox.expand_json), "off", SETTING_SWITCH,
     .help = "Send a payload that is a JSON object as that, and not as a string."},
    {"outbox", "tombstones", AT(sink.outbox.tombstones), "off", SETTING_SWITCH,
     .help = "Send a NULL or blank payload as a tombstone."},
    {"outbox", "on_update", AT(sink.outbox.on_update), "warn", SETTING_CHOICE,
     CHOICES("warn", "stop"),
     .help = "Whether an update of an outbox is skipped, or stops the stream."},
    {"outbox", "max_topics", AT(sink.outbox.max_topics), "100", SETTING_COUNT, .min = 1,
     .max = 10000, .help = "How many topics the rows may name in all."},

    {"service", "connect_timeout", AT(connect_timeout), "20s", SETTING_DURATION,
     .max = SECONDS(86400),
     .help = "How long `run` tries servers that it has never reached, before it exits 1. 0 means "
             "for ever."},
    {"service", "command_timeout", AT(command_timeout), "15s", SETTING_DURATION, .min = 100,
     .max = SECONDS(60), .help = "How long a command that prints a password or a token may take."},
    {"service", "queue_size", AT(queue_size), "8MB", SETTING_SIZE, .min = KILOBYTES(128),
     .max = MEGABYTES(1024), .help = "The memory for changes that are read but not yet published."},

    {"http", "listen", AT(http_listen), "", SETTING_TEXT, .check = check_listen_address,
     .effect = EFFECT_RESTART,
     .help = "Where `run` serves metrics and health checks, as `host:port`. Empty means nowhere."},

    {"log", "level", AT(log_level), "info", SETTING_CHOICE,
     CHOICES("error", "warning", "info", "debug"), .effect = EFFECT_AT_ONCE,
     .help = "The least severe messages that go to standard error."},
    {"log", "format", AT(log_format), "text", SETTING_CHOICE, CHOICES("text", "json"),
     .effect = EFFECT_AT_ONCE, .help = "Plain lines, or one JSON object for each message."},
    {0},
};

const OpenSection open_sections[] = {
    {"kafka", AT(sink.kafka), kafka_property_check, .is_secret = kafka_property_is_secret},
    {"topics", AT(sink.topics), .check = check_topic_setting},
    {"routes", AT(sink.routes), check_route, .keeps_case = true, .parts = 2, .names_topics = true},
    {"notify_routes", AT(sink.notify_routes), check_name_route, .keeps_case = true, .parts = 1,
     .names_topics = true},
    {"message_routes", AT(sink.message_routes), check_name_route, .keeps_case = true, .parts = 1,
     .names_topics = true},
    {"keys", AT(sink.keys), check_key_choice, .keeps_case = true, .parts = 1},
    {0},
};

const Setting *setting_find(const char *section, const char *name)
{
    for (const Setting *setting = settings; setting->name != NULL; setting++) {
        if (strcasecmp(setting->section, section) == 0 && strcasecmp(setting->name, name) == 0)
            return setting;
    }
    return NULL;
}

const OpenSection *open_section_find(const char *name)
{
    for (const OpenSection *section = open_sections; section->name != NULL; section++) {
        if (strcasecmp(section->name, name) == 0)
            return section;
    }
    return NULL;
}

bool section_exists(const char *name)
{
    for (const Setting *setting = settings; setting->name != NULL; setting++) {
        if (strcasecmp(setting->section, name) == 0)
            return true;
    }
    return open_section_find(name) != NULL;
}

Properties *open_section_properties(const OpenSection *section, const Config *config)
{
    return (Properties *)((const char *)config + section->offset);
}

char *name_in_lower_case(const char *name)
{
    char *copy = xstrdup(name);

    for (char *c = copy; *c != '\0'; c++)
        *c = (char)tolower((unsigned char)*c);
    return copy;
}

static Measure measure_of(const Setting *setting)
{
    if (setting->type == SETTING_COUNT)
        return MEASURE_COUNT;
    return setting->type == SETTING_SIZE ? MEASURE_SIZE : MEASURE_DURATION;
}

/* Returns the index of the choice that the text names, or -1. */
static int find_choice(const char *const *choices, const char *text, size_t length)
{
    for (int i = 0; choices[i] != NULL; i++) {
        if (strlen(choices[i]) == length && strncasecmp(choices[i], text, length) == 0)
            return i;
    }
    return -1;
}

static bool fail_choice(const Setting *setting, const char *text, Error *error)
{
    Buffer accepted = {0};

    setting_describe(setting, &accepted);
    error_set(error, ERROR_USAGE, "\"%.80s\" is not accepted; give %s", text,
              buffer_text(&accepted));
    buffer_free(&accepted);
    return false;
}

static bool parse_text(const Setting *setting, const char *text, char **member, Error *error)
{
    char *copy;

    if (setting->type == SETTING_DSN && !dsn_check(text, error))
        return false;
    if (setting->type == SETTING_PATTERNS && !check_patterns(text, setting->parts, error))
        return false;
    if (setting->check != NULL && !setting->check(text, error))
        return false;
    copy = xstrdup(text);
    free(*member);
    *member = copy;
    return true;
}

static bool parse_choices(const Setting *setting, const char *text, char **member, Error *error)
{
    Buffer list = {0};
    uint64_t chosen = 0;
    Pattern item;

    for (const char *rest = text; pattern_list_next(&rest, &item);) {
        int index = find_choice(setting->choices, item.text, item.length);

        if (index < 0)
            return fail_choice(setting, text, error);
        chosen |= UINT64_C(1) << index;
    }
    if (chosen == 0)
        return fail_choice(setting, text, error);
    for (int i = 0; setting->choices[i] != NULL; i++) {
        if (chosen & UINT64_C(1) << i)
            buffer_printf(&list, "%s%s", list.size > 0 ? "," : "", setting->choices[i]);
    }
    free(*member);
    *member = buffer_take_text(&list);
    return true;
}

bool setting_parse(const Setting *setting, const char *text, Config *config, Error *error)
{
    static const char *const switches[] = {"off", "on", "false", "true", "no",
                                           "yes", "0",  "1",     NULL};
    void *member = (char *)config + setting->offset;
    int index;

    switch (setting->type) {
    case SETTING_TEXT:
    case SETTING_DSN:
    case SETTING_PATTERNS:
        return parse_text(setting, text, member, error);
    case SETTING_CHOICES:
        return parse_choices(setting, text, member, error);
    case SETTING_CHOICE:
        index = find_choice(setting->choices, text, strlen(text));
        if (index < 0)
            return fail_choice(setting, text, error);
        *(int *)member = index;
        return true;
    case SETTING_SWITCH:
        index = find_choice(switches, text, strlen(text));
        if (index < 0)
            return fail_choice(setting, text, error);
        *(bool *)member = index % 2 == 1;
        return true;
    case SETTING_COUNT:
    case SETTING_SIZE:
    case SETTING_DURATION:
        break;
    }
    return quantity_parse(measure_of(setting), text, setting->min, setting->max, member, error);
}

void setting_print(const Setting *setting, const Config *config, Buffer *out)
{
    const void *member = (const char *)config + setting->offset;

    switch (setting->type) {
    case SETTING_DSN:
        dsn_print_masked(*(char *const *)member, out);
        break;
    case SETTING_TEXT:
    case SETTING_PATTERNS:
    case SETTING_CHOICES:
        buffer_add_text(out, setting->is_secret && **(char *const *)member != '\0'
                                 ? MASKED
                                 : *(char *const *)member);
        break;
    case SETTING_CHOICE:
        buffer_add_text(out, setting->choices[*(const int *)member]);
        break;
    case SETTING_SWITCH:
        buffer_add_text(out, *(const bool *)member ? "on" : "off");
        break;
    case SETTING_COUNT:
    case SETTING_SIZE:
    case SETTING_DURATION:
        quantity_print(measure_of(setting), *(const int64_t *)member, out);
        break;
    }
}

static void list_choices(const char *const *choices, const char *last_separator, Buffer *out)
{
    for (size_t i = 0; choices[i] != NULL; i++) {
        if (i > 0)
            buffer_add_text(out, choices[i + 1] == NULL ? last_separator : ", ");
        buffer_add_text(out, choices[i]);
    }
}

void setting_describe(const Setting *setting, Buffer *out)
{
    static const char *const shapes[] = {"name", "schema.table", "schema.table.column"};

    switch (setting->type) {
    case SETTING_TEXT:
        buffer_add_text(out, "text");
        break;
    case SETTING_DSN:
        buffer_add_text(out, "connection string");
        break;
    case SETTING_PATTERNS:
        buffer_printf(out, "%s patterns", shapes[setting->parts - 1]);
        break;
    case SETTING_CHOICES:
        buffer_add_text(out, "one or more of ");
        list_choices(setting->choices, ", ", out);
        break;
    case SETTING_CHOICE:
        list_choices(setting->choices, " or ", out);
        break;
    case SETTING_SWITCH:
        buffer_add_text(out, "on or off");
        break;
    case SETTING_COUNT:
    case SETTING_SIZE:
    case SETTING_DURATION:
        quantity_print_range(measure_of(setting), setting->min, setting->max, out);
        break;
    }
}

static bool holds_text(const Setting *setting)
{
    return setting->type == SETTING_TEXT || setting->type == SETTING_DSN ||
           setting->type == SETTING_PATTERNS || setting->type == SETTING_CHOICES;
}

bool setting_is_same(const Setting *setting, const Config *a, const Config *b)
{
    const void *ours = (const char *)a + setting->offset;
    const void *theirs = (const char *)b + setting->offset;

    if (holds_text(setting))
        return strcmp(*(char *const *)ours, *(char *const *)theirs) == 0;
    if (setting->type == SETTING_CHOICE)
        return *(const int *)ours == *(const int *)theirs;
    if (setting->type == SETTING_SWITCH)
        return *(const bool *)ours == *(const bool *)theirs;
    return *(const int64_t *)ours == *(const int64_t *)theirs;
}

void setting_free(const Setting *setting, Config *config)
{
    if (holds_text(setting))
        free(*(char **)((char *)config + setting->offset));
}
