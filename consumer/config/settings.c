#include "config/settings.h"

#include <strings.h>

#include "config/checks.h"
#include "config/kafka_properties.h"
#include "config/units.h"

#define AT(member) offsetof(Config, member)

/* In the order of the enum's members. */
#define CHOICES(...) .choices = ((const char *const[]){__VA_ARGS__, NULL})

/* A test holds docs/configuration.md equal to this table, and prints the row that it misses. */
const Setting settings[] = {
    {"source", "dsn", SETTING_DSN, AT(source.dsn), "",
     .help = "The PostgreSQL connection. What it leaves out comes from libpq's variables and "
             "files."},
    {"source", "slot", SETTING_TEXT, AT(source.slot), "walferry", .check = check_slot,
     .help = "The replication slot: up to 63 lower-case letters, digits and underscores."},
    {"source", "transport", SETTING_CHOICE, AT(source.transport), "stream",
     CHOICES("stream", "sql"),
     .help = "Read the slot over the replication protocol, or poll it with SQL."},
    {"source", "tables", SETTING_PATTERNS, AT(source.tables), "", .parts = 2,
     .help = "The tables to capture. Empty means all."},
    {"source", "exclude_tables", SETTING_PATTERNS, AT(source.exclude_tables), "", .parts = 2,
     .help = "Tables to leave out, even if `tables` lists them."},
    {"source", "exclude_columns", SETTING_PATTERNS, AT(source.exclude_columns), "", .parts = 3,
     .help = "Columns that never leave the server. Key columns cannot be excluded."},
    {"source", "operations", SETTING_CHOICES, AT(source.operations),
     "insert,update,delete,truncate", CHOICES("insert", "update", "delete", "truncate"),
     .help = "The kinds of change to capture."},
    {"source", "origins", SETTING_PATTERNS, AT(source.origins), "", .parts = 1,
     .help = "The replication origins to capture. Empty means all; `local` names transactions "
             "with no origin."},
    {"source", "exclude_origins", SETTING_PATTERNS, AT(source.exclude_origins), "", .parts = 1,
     .help = "Replication origins to leave out."},
    {"source", "message_prefixes", SETTING_PATTERNS, AT(source.message_prefixes), "", .parts = 1,
     .help = "The prefixes of `pg_logical_emit_message` to publish. Empty means none."},
    {"source", "max_row_size", SETTING_SIZE, AT(source.max_row_size), "256MB", .min = KILOBYTES(1),
     .max = MEGABYTES(512), .help = "The largest row that is carried whole."},
    {"source", "oversize", SETTING_CHOICE, AT(source.oversize), "stop", CHOICES("stop", "omit"),
     .help = "Whether a larger row stops the stream, or goes on with values marked as omitted."},
    {"source", "timeout", SETTING_DURATION, AT(source.timeout), "60s", .min = SECONDS(1),
     .max = SECONDS(3600),
     .help = "How long either side of the PostgreSQL connection may be silent."},
    {"source", "poll_interval", SETTING_DURATION, AT(source.poll_interval), "1s", .min = 1,
     .max = SECONDS(3600), .help = "The longest pause between idle polls of the `sql` transport."},
    {"source", "allow_synchronous", SETTING_SWITCH, AT(source.allow_synchronous), "off",
     .help = "Stream even if the server could choose walferry as a synchronous standby."},

    {"sink", "brokers", SETTING_TEXT, AT(sink.brokers), "", .check = check_brokers,
     .help = "Kafka's bootstrap servers, as `host:port` with commas between them."},
    {"sink", "stdout", SETTING_SWITCH, AT(sink.to_stdout), "off",
     .help = "Write JSON lines to standard output, at least once, instead of to Kafka."},
    {"sink", "state_file", SETTING_TEXT, AT(sink.state_file), "",
     .help = "The file that holds the position when `stdout` is on."},
    {"sink", "format", SETTING_CHOICE, AT(sink.format), "protobuf", CHOICES("protobuf", "json"),
     .help = "The encoding of Kafka records."},
    {"sink", "topic_prefix", SETTING_TEXT, AT(sink.topic_prefix), "", .check = check_topic_prefix,
     .help = "What topic names start with: up to 100 letters, digits, dots, underscores and "
             "hyphens. Empty means the slot's name."},
    {"sink", "partitions", SETTING_COUNT, AT(sink.partitions), "1", .min = 1, .max = 10000,
     .help = "The partitions of a new table topic."},
    {"sink", "replication_factor", SETTING_COUNT, AT(sink.replication_factor), "0", .max = 32767,
     .help = "The replicas of a new topic. 0 means the broker's default."},
    {"sink", "transactions", SETTING_SWITCH, AT(sink.transactions), "off",
     .help = "Also publish each commit to `<prefix>-transactions`."},

    {"service", "connect_timeout", SETTING_DURATION, AT(connect_timeout), "20s",
     .max = SECONDS(86400),
     .help = "How long `run` tries servers that it has never reached, before it exits 1. 0 means "
             "for ever."},
    {"service", "queue_size", SETTING_SIZE, AT(queue_size), "8MB", .min = KILOBYTES(128),
     .max = MEGABYTES(1024), .help = "The memory for changes that are read but not yet published."},

    {"log", "level", SETTING_CHOICE, AT(log_level), "info",
     CHOICES("error", "warning", "info", "debug"),
     .help = "The least severe messages that go to standard error."},
    {0},
};

const OpenSection open_sections[] = {
    {"kafka", AT(sink.kafka), kafka_property_check, .is_secret = kafka_property_is_secret},
    {"topics", AT(sink.topics), .check = check_topic_setting},
    {"routes", AT(sink.routes), check_route, .keeps_case = true, .parts = 2},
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
