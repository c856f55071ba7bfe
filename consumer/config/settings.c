#include "config/settings.h"

#include <strings.h>

#include "config/address.h"
#include "config/checks.h"
#include "config/kafka_properties.h"
#include "config/units.h"

#define AT(member) offsetof(Config, member)

/* In the order of the enum's members. */
#define CHOICES(...) .choices = ((const char *const[]){__VA_ARGS__, NULL})

/* A test holds docs/configuration.md equal to this table, and prints what the page should say. */
const Setting settings[] = {
    {"source", "dsn", AT(source.dsn), "", SETTING_DSN,
     .help = "The PostgreSQL connection. What it leaves out comes from libpq's variables and "
             "files."},
    {"source", "password_file", AT(source.password_file), "", SETTING_TEXT,
     .help = "A file that holds the role's password and nothing else."},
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
     .help = "The publication that pgoutput reads, in its exact letter case and with no quotes. "
             "Empty means the slot's name."},
    {"source", "tables", AT(source.tables), "", SETTING_PATTERNS, .parts = 2,
     .help = "The tables to capture. Empty means all."},
    {"source", "exclude_tables", AT(source.exclude_tables), "", SETTING_PATTERNS, .parts = 2,
     .help = "Tables to leave out, even if `tables` lists them."},
    {"source", "exclude_columns", AT(source.exclude_columns), "", SETTING_PATTERNS, .parts = 3,
     .help = "Columns that never leave the server. Key columns cannot be excluded."},
    {"source", "operations", AT(source.operations), "insert,update,delete,truncate",
     SETTING_CHOICES, CHOICES("insert", "update", "delete", "truncate"),
     .help = "The kinds of change to capture."},
    {"source", "origins", AT(source.origins), "", SETTING_PATTERNS, .parts = 1,
     .help = "The replication origins to capture. Empty means all; `local` names transactions "
             "with no origin."},
    {"source", "exclude_origins", AT(source.exclude_origins), "", SETTING_PATTERNS, .parts = 1,
     .help = "Replication origins to leave out."},
    {"source", "message_prefixes", AT(source.message_prefixes), "", SETTING_PATTERNS, .parts = 1,
     .help = "The prefixes of `pg_logical_emit_message` to publish. Empty means none."},
    {"source", "notify_channels", AT(source.notify_channels), "*", SETTING_PATTERNS, .parts = 1,
     .help = "The channels whose relayed notifications to publish. Empty means none."},
    {"source", "max_row_size", AT(source.max_row_size), "256MB", SETTING_SIZE, .min = KILOBYTES(1),
     .max = MEGABYTES(512), .help = "The largest row that is carried whole."},
    {"source", "oversize", AT(source.oversize), "stop", SETTING_CHOICE, CHOICES("stop", "omit"),
     .help = "Whether a larger row stops the stream, or goes on with values marked as omitted."},
    {"source", "timeout", AT(source.timeout), "60s", SETTING_DURATION, .min = SECONDS(1),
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

    {"snapshot", "mode", AT(snapshot.mode), "initial", SETTING_CHOICE, CHOICES("initial", "never"),
     .help = "Copy a table's rows when it is first selected, or only on request."},
    {"snapshot", "chunk_size", AT(snapshot.chunk_size), "4MB", SETTING_SIZE, .min = KILOBYTES(1),
     .max = MEGABYTES(256), .help = "How much of a table one short transaction reads."},
    {"snapshot", "max_rate", AT(snapshot.max_rate), "0", SETTING_SIZE, .max = MEGABYTES(10240),
     .help = "How much a copy may read in a second. 0 means no limit."},

    {"sink", "brokers", AT(sink.brokers), "", SETTING_TEXT, .check = check_brokers,
     .help = "Kafka's bootstrap servers, as `host:port` with commas between them."},
    {"sink", "stdout", AT(sink.to_stdout), "off", SETTING_SWITCH, .effect = EFFECT_RESTART,
     .help = "Write JSON lines to standard output, at least once, instead of to Kafka."},
    {"sink", "state_file", AT(sink.state_file), "", SETTING_TEXT, .effect = EFFECT_RESTART,
     .help = "The file that holds the position when `stdout` is on."},
    {"sink", "format", AT(sink.format), "protobuf", SETTING_CHOICE,
     CHOICES("protobuf", "json", "debezium"), .effect = EFFECT_RESTART,
     .help = "The encoding of Kafka records."},
    {"sink", "schema_wrapper", AT(sink.schema_wrapper), "on", SETTING_SWITCH,
     .effect = EFFECT_RESTART,
     .help = "With `format = debezium`, whether keys and values carry their schema, as under "
             "Kafka Connect's `schemas.enable`."},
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

    {"service", "connect_timeout", AT(connect_timeout), "20s", SETTING_DURATION,
     .max = SECONDS(86400),
     .help = "How long `run` tries servers that it has never reached, before it exits 1. 0 means "
             "for ever."},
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
