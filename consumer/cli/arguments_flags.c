#include "cli/arguments_flags.h"

#include "base/buffer.h"
#include "config/units.h"
#include "pattern.h"

#define AT(member) .offset = offsetof(Invocation, member)

const Flag flags[] = {
    {"--adopt", NULL, FLAG_SWITCH, "start from an existing slot although no position is stored",
     AT(options.adopt), .commands = "run, init"},
    {"--from-beginning", NULL, FLAG_SWITCH, "start at the oldest record, not at the end",
     AT(options.from_beginning), .commands = "tail"},
    {"--exit", NULL, FLAG_SWITCH, "exit at the end of the topics", AT(options.exit_at_end),
     .commands = "tail"},
    {"--topic", "NAME", FLAG_TEXT, "read only this topic", AT(options.topic), .commands = "tail"},
    {"--lsn", "LSN", FLAG_LSN, "the position to wait for, or to move to", AT(options.lsn),
     .commands = "wait, position set"},
    {"--truncate", NULL, FLAG_SWITCH, "publish a truncate of each table first",
     AT(options.truncate), .commands = "snapshot"},
    {"--yes", NULL, FLAG_SWITCH, "do not ask first", AT(options.yes), .short_name = "-y",
     .commands = "position set, drop"},
    {"--json", NULL, FLAG_SWITCH, "print JSON", AT(options.json),
     .commands = "position show, doctor, status"},
    {"--watch", NULL, FLAG_SWITCH, "show it again every two seconds", AT(options.watch),
     .commands = "status"},
    {"--timeout", "DURATION", FLAG_DURATION, "give up after this long, such as 30 or 5min",
     AT(options.timeout), .commands = "wait, init"},
    {"--progress-trace", "FILE", FLAG_TEXT, "append each change of progress as a JSON line",
     AT(options.progress_trace), .commands = "run, init"},

    {"--config", "FILE", FLAG_TEXT, "read settings from this INI file", AT(sources.file),
     .short_name = "-c"},
    {"--dsn", "DSN", FLAG_SETTING, "the PostgreSQL connection string, URI or database",
     .setting = "source.dsn"},
    {"--slot", "NAME", FLAG_SETTING, "the replication slot", .setting = "source.slot"},
    {"--brokers", "HOST:PORT,...", FLAG_SETTING, "Kafka's bootstrap servers",
     .setting = "sink.brokers"},
    {"--stdout", NULL, FLAG_SETTING, "write JSON lines to standard output, not to Kafka",
     .setting = "sink.stdout"},
    {"--state-file", "FILE", FLAG_SETTING, "where --stdout keeps its position",
     .setting = "sink.state_file"},
    {"--set", "SECTION.KEY=VALUE", FLAG_SET, .help = "any setting; may be repeated"},
    {"--help", NULL, FLAG_SWITCH, "show this help", AT(help), .short_name = "-h"},
    {"--version", NULL, FLAG_SWITCH, "show the versions of walferry and its libraries", AT(version),
     .short_name = "-V"},
    {0},
};

const Flag *flag_find(const char *name)
{
    for (const Flag *flag = flags; flag->name != NULL; flag++) {
        if (strcmp(flag->name, name) == 0 ||
            (flag->short_name != NULL && strcmp(flag->short_name, name) == 0))
            return flag;
    }
    return NULL;
}

bool flag_applies_to(const Flag *flag, const Command *command)
{
    Pattern item;

    if (flag->commands == NULL)
        return true;
    for (const char *rest = flag->commands; pattern_list_next(&rest, &item);) {
        if (bytes_equal((Bytes){(const uint8_t *)item.text, item.length}, bytes_of(command->name)))
            return true;
    }
    return false;
}

static void add_override(ConfigSources *sources, const Flag *flag, char *name, const char *value)
{
    sources->overrides =
        xrealloc(sources->overrides, sources->override_count + 1, sizeof(Override));
    sources->overrides[sources->override_count++] = (Override){flag->name, name, value};
}

static bool store_text(const Flag *flag, const char *value, const char **member, Error *error)
{
    /* Keeping only the last would look like reading two files or two topics. */
    if (*member != NULL)
        return fail(error, ERROR_USAGE, "%s is given twice; give it once", flag->name);
    *member = value;
    return *value != '\0' || fail(error, ERROR_USAGE, "%s is empty; write %s %s", flag->name,
                                  flag->name, flag->value);
}

/* In Options 0 means that a flag was not given, so neither an LSN nor a duration may be 0. */
bool flag_store(const Flag *flag, const char *value, Invocation *invocation, Error *error)
{
    void *member = (char *)invocation + flag->offset;
    const char *equals;

    switch (flag->type) {
    case FLAG_SWITCH:
        *(bool *)member = true;
        break;
    case FLAG_TEXT:
        return store_text(flag, value, member, error);
    case FLAG_LSN:
        return (lsn_parse(value, member) && *(Lsn *)member != 0) ||
               fail(error, ERROR_USAGE,
                    "%s: \"%.80s\" is not a WAL position; write one such as 0/16B3748", flag->name,
                    value);
    case FLAG_DURATION:
        return quantity_parse(MEASURE_DURATION, value, 1, SECONDS(365) * 86400, member, error) ||
               fail(error, ERROR_USAGE, "%s: %s", flag->name, error->message);
    case FLAG_SETTING:
        add_override(&invocation->sources, flag, xstrdup(flag->setting),
                     value == NULL ? "on" : value);
        break;
    case FLAG_SET:
        equals = strchr(value, '=');
        if (equals == NULL)
            return fail(error, ERROR_USAGE,
                        "%s has no equals sign; write %s section.key=value, without spaces",
                        flag->name, flag->name);
        add_override(&invocation->sources, flag, xmemdup(value, (size_t)(equals - value)),
                     equals + 1);
        break;
    }
    return true;
}
