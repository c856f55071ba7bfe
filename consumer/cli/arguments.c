#include "cli/arguments.h"

#include <curl/curl.h>
#include <jansson.h>
#include <libpq-fe.h>
#include <librdkafka/rdkafka.h>
#include <microhttpd.h>
#include <protobuf-c/protobuf-c.h>
#include <sqlite3.h>
#include <stdlib.h>
#include <zlib.h>

#include "base/buffer.h"
#include "base/text.h"
#include "config/suggest.h"
#include "config/units.h"
#include "pattern.h"

/* The first four set the member of Invocation at `offset`, whose type is beside them. */
typedef enum FlagType {
    FLAG_SWITCH,   /* bool */
    FLAG_TEXT,     /* const char * */
    FLAG_LSN,      /* Lsn */
    FLAG_DURATION, /* Millis */
    FLAG_SETTING,  /* overrides `setting`; with "on" if the flag takes no value */
    FLAG_SET       /* overrides the setting that its value names */
} FlagType;

typedef struct Flag {
    const char *name;
    const char *value; /* as help shows it; NULL if the flag takes none */
    FlagType type;
    const char *help;

    size_t offset;
    const char *setting;
    const char *short_name;
    const char *commands; /* with ", " between them; NULL for all */
} Flag;

#define AT(member) .offset = offsetof(Invocation, member)

/* The table ends with a row whose name is NULL. */
static const Flag flags[] = {
    {"--adopt", NULL, FLAG_SWITCH, "start from an existing slot although no position is stored",
     AT(options.adopt), .commands = "run, init"},
    {"--from-beginning", NULL, FLAG_SWITCH, "start at the oldest record, not at the end",
     AT(options.from_beginning), .commands = "tail"},
    {"--exit", NULL, FLAG_SWITCH, "exit at the end of the topics", AT(options.exit_at_end),
     .commands = "tail"},
    {"--topic", "NAME", FLAG_TEXT, "read only this topic", AT(options.topic), .commands = "tail"},
    {"--tombstones", NULL, FLAG_SWITCH, "also show tombstones, which outlast compacted deletes",
     AT(options.tombstones), .commands = "tail"},
    {"--lsn", "LSN", FLAG_LSN, "the position to wait for, or to move to", AT(options.lsn),
     .commands = "wait, position set"},
    {"--truncate", NULL, FLAG_SWITCH, "publish a truncate of each table first",
     AT(options.truncate), .commands = "snapshot"},
    {"--repair", NULL, FLAG_SWITCH, "have the rows that differ published again", AT(options.repair),
     .commands = "verify"},
    {"--key", NULL, FLAG_SWITCH, "print the schema of the Kafka key instead", AT(options.key),
     .commands = "schema"},
    {"--yes", NULL, FLAG_SWITCH, "do not ask first", AT(options.yes), .short_name = "-y",
     .commands = "position set, drop"},
    {"--json", NULL, FLAG_SWITCH, "print JSON", AT(options.json),
     .commands = "position show, doctor, status, verify"},
    {"--watch", NULL, FLAG_SWITCH, "show it again every two seconds", AT(options.watch),
     .commands = "status"},
    {"--check", NULL, FLAG_SWITCH, "exit 1 if a table is stale", AT(options.check),
     .commands = "status"},
    {"--timeout", "DURATION", FLAG_DURATION, "give up after this long, such as 30 or 5min",
     AT(options.timeout), .commands = "wait, init, verify"},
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

/* Finds a flag by its long or its short name, or returns NULL. */
static const Flag *flag_find(const char *name)
{
    for (const Flag *flag = flags; flag->name != NULL; flag++) {
        if (strcmp(flag->name, name) == 0 ||
            (flag->short_name != NULL && strcmp(flag->short_name, name) == 0))
            return flag;
    }
    return NULL;
}

static bool flag_applies_to(const Flag *flag, const Command *command)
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
    /* If only the last value were kept, the user might think that both files or topics are read. */
    if (*member != NULL)
        return fail(error, ERROR_USAGE, "%s is given twice; give it once", flag->name);
    *member = value;
    if (*value == '\0')
        return fail(error, ERROR_USAGE, "%s is empty; write %s %s", flag->name, flag->name,
                    flag->value);
    return true;
}

/*
 * `value` is "on" for a flag that takes none. In Options 0 means that a flag was not given, so
 * neither an LSN nor a duration may be 0.
 */
static bool flag_store(const Flag *flag, const char *value, Invocation *invocation, Error *error)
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
        if (!lsn_parse(value, member) || *(Lsn *)member == 0)
            return fail(error, ERROR_USAGE,
                        "%s: \"%.80s\" is not a WAL position; write one such as 0/16B3748",
                        flag->name, value);
        break;
    case FLAG_DURATION:
        if (!quantity_parse(MEASURE_DURATION, value, 1, SECONDS(365) * 86400, member, error))
            return fail(error, ERROR_USAGE, "%s: %s", flag->name, error->message);
        break;
    case FLAG_SETTING:
        add_override(&invocation->sources, flag, xstrdup(flag->setting), value);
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

#define SEE_HELP "see `walferry --help`"

/*
 * We do not use getopt_long(), because the abbreviations that it accepts break when a flag is
 * added.
 */
typedef struct Parser {
    char *const *next;
    char *const *end;
    Invocation *invocation;
    const Flag **given; /* checked once the command is known */
    size_t given_count;
} Parser;

/* A stray word may be a connection string, or a piece of one that the shell split. */
static bool may_hold_password(const char *word)
{
    return strpbrk(word, "=@") != NULL;
}

static bool fail_unknown_flag(const char *name, Error *error)
{
    Suggestion suggestion = {.typed = name + strspn(name, "-")};

    for (const Flag *flag = flags; flag->name != NULL; flag++)
        suggestion_offer(&suggestion, "--", flag->name + 2);
    error_set(error, ERROR_USAGE, "unknown flag %s", name);
    return suggestion_advise(&suggestion, SEE_HELP, error);
}

static bool parse_flag(Parser *parser, const char *word, Error *error)
{
    size_t length = strcspn(word, "=: ");
    const char *value = word[length] == '=' ? word + length + 1 : NULL;
    char name[64];
    const Flag *flag;

    print_to(name, sizeof(name), "%.*s", (int)length, word);
    flag = flag_find(name);
    if (flag == NULL)
        return fail_unknown_flag(name, error);
    if (flag->value == NULL && word[length] != '\0')
        return fail(error, ERROR_USAGE, "%s takes no value; write it alone", name);
    if (flag->value != NULL && value == NULL) {
        if (word[length] != '\0' || parser->next == parser->end || starts_with(*parser->next, "--"))
            return fail(error, ERROR_USAGE, "%s needs a value as the next word; write %s %s", name,
                        name, flag->value);
        value = *parser->next++;
    }
    parser->given[parser->given_count++] = flag;
    return flag_store(flag, value != NULL ? value : "on", parser->invocation, error);
}

/* Stores the flags, and collects the other words as arguments. */
static bool parse_words(Parser *parser, Error *error)
{
    Options *options = &parser->invocation->options;
    bool flags_ended = false;

    while (parser->next < parser->end) {
        const char *word = *parser->next++;

        if (flags_ended || word[0] != '-' || word[1] == '\0')
            options->arguments[options->argument_count++] = word;
        else if (strcmp(word, "--") == 0)
            flags_ended = true;
        else if (!parse_flag(parser, word, error))
            return false;
    }
    return true;
}

static void drop_arguments(Options *options, size_t count)
{
    options->argument_count -= count;
    memmove(options->arguments, options->arguments + count,
            options->argument_count * sizeof(*options->arguments));
}

/*
 * If the command's name begins with `word`, returns its second word or "". Otherwise returns NULL.
 */
static const char *name_after(const Command *command, const char *word)
{
    size_t length = strcspn(command->name, " ");

    if (strlen(word) != length || strncmp(command->name, word, length) != 0)
        return NULL;
    return command->name + length + (command->name[length] == ' ');
}

static const Command *take_command(const Command *commands, Options *options)
{
    for (const Command *command = commands; command->name != NULL; command++) {
        const char *second = name_after(command, options->arguments[0]);

        if (second != NULL && (*second == '\0' || (options->argument_count > 1 &&
                                                   strcmp(second, options->arguments[1]) == 0))) {
            drop_arguments(options, *second == '\0' ? 1 : 2);
            return command;
        }
    }
    return NULL;
}

/*
 * Says why `word` names no command, and returns false. The exception is a request for help on the
 * first word of two-word commands, which the general help answers.
 */
static bool explain_no_command(const Command *commands, const char *word, bool help, Error *error)
{
    Suggestion suggestion = {.typed = word};
    Buffer seconds = {0};

    for (const Command *command = commands; command->name != NULL; command++) {
        const char *second = name_after(command, word);
        char first[64];

        if (second != NULL)
            buffer_printf(&seconds, "%s%s", seconds.size > 0 ? ", " : "", second);
        print_to(first, sizeof(first), "%.*s", (int)strcspn(command->name, " "), command->name);
        suggestion_offer(&suggestion, "", first);
    }
    if (seconds.size > 0) {
        error_set(error, ERROR_USAGE, "%s needs a second word; add one of: %s", word,
                  buffer_text(&seconds));
        buffer_free(&seconds);
        return help;
    }
    suggestion_offer(&suggestion, "", "help");
    suggestion_offer(&suggestion, "--", "version");
    if (may_hold_password(word))
        return fail(error, ERROR_USAGE,
                    "a connection string or setting stands where the command belongs; give it "
                    "with --dsn or --set, quoted as one word");
    error_set(error, ERROR_USAGE, "unknown command \"%.80s\"", word);
    return suggestion_advise(&suggestion, SEE_HELP, error);
}

static bool check_use(const Parser *parser, Error *error)
{
    const Command *command = parser->invocation->command;
    const Options *options = &parser->invocation->options;
    const char *extra;

    for (size_t i = 0; i < parser->given_count; i++) {
        const Flag *flag = parser->given[i];

        if (!flag_applies_to(flag, command))
            return fail(error, ERROR_USAGE, "%s does not take %s; it is a flag of %s",
                        command->name, flag->name, flag->commands);
    }
    if (options->argument_count < command->min_arguments)
        return fail(error, ERROR_USAGE, "an argument is missing; write walferry %s %s",
                    command->name, command->arguments);
    if (options->argument_count <= command->max_arguments)
        return true;
    extra = options->arguments[command->max_arguments];
    if (may_hold_password(extra))
        return fail(error, ERROR_USAGE,
                    "%s does not take a connection string or setting as an argument; give it with "
                    "--dsn or --set, quoted as one word",
                    command->name);
    return fail(error, ERROR_USAGE, "unexpected argument \"%.80s\"; see `walferry %s --help`",
                extra, command->name);
}

static bool choose_command(const Parser *parser, const Command *commands, Error *error)
{
    Invocation *invocation = parser->invocation;
    Options *options = &invocation->options;

    while (options->argument_count > 0 && strcmp(options->arguments[0], "help") == 0) {
        invocation->help = true;
        drop_arguments(options, 1);
    }
    if (invocation->version)
        return true;
    if (options->argument_count == 0)
        return invocation->help || fail(error, ERROR_USAGE, "no command given; " SEE_HELP);
    invocation->command = take_command(commands, options);
    if (invocation->command == NULL)
        return explain_no_command(commands, options->arguments[0], invocation->help, error);
    return invocation->help || check_use(parser, error);
}

bool arguments_parse(const Command *commands, int argc, char *const *argv, Invocation *invocation,
                     Error *error)
{
    Parser parser = {.next = argv + (argc > 0), .end = argv + argc, .invocation = invocation};
    bool ok;

    *invocation = (Invocation){.options.arguments = xcalloc((size_t)argc + 1, sizeof(char *))};
    parser.given = xcalloc((size_t)argc + 1, sizeof(const Flag *));
    ok = parse_words(&parser, error) && choose_command(&parser, commands, error);
    free(parser.given);
    return ok;
}

void invocation_free(Invocation *invocation)
{
    for (size_t i = 0; i < invocation->sources.override_count; i++)
        free(invocation->sources.overrides[i].name);
    free(invocation->sources.overrides);
    free(invocation->options.arguments);
}

bool command_check_needs(const Command *command, const Config *config, Error *error)
{
    const SinkConfig *sink = &config->sink;

    if (command->needs == NEEDS_SINK && sink->to_stdout) {
        if (*sink->state_file != '\0')
            return true;
        return fail(error, ERROR_USAGE,
                    "--stdout needs a file to keep its position in; give --state-file FILE, or "
                    "use `walferry watch`, which keeps none");
    }
    if (command->needs == NEEDS_NOTHING || *sink->brokers != '\0')
        return true;
    return fail(error, ERROR_USAGE,
                "%s needs Kafka's address; give --brokers HOST:PORT or set sink.brokers%s",
                command->name,
                command->needs == NEEDS_SINK ? ", or use --stdout --state-file FILE" : "");
}

static void add_row(Buffer *out, const char *name, const char *value, const char *help)
{
    char left[80];

    print_to(left, sizeof(left), "%s %s", name, value == NULL ? "" : value);
    buffer_printf(out, "  %-24s %s\n", left, help);
}

/* Lists the command's own flags, or if `command` is NULL, those that every command takes. */
static void add_flags(Buffer *out, const char *title, const Command *command)
{
    for (const Flag *flag = flags; flag->name != NULL; flag++) {
        char name[64];

        if ((command == NULL) != (flag->commands == NULL) ||
            (command != NULL && !flag_applies_to(flag, command)))
            continue;
        buffer_add_text(out, title);
        title = "";
        if (flag->short_name != NULL)
            print_to(name, sizeof(name), "%s, %s", flag->short_name, flag->name);
        else
            print_to(name, sizeof(name), "%s", flag->name);
        add_row(out, name, flag->value, flag->help);
    }
}

void usage_help(const Command *commands, const Command *command, Buffer *out)
{
    if (command == NULL) {
        buffer_add_text(out, "walferry carries PostgreSQL's committed changes to Kafka, exactly "
                             "once.\n\nUsage: walferry COMMAND [FLAGS]\n\nCommands:\n");
        for (const Command *row = commands; row->name != NULL; row++)
            add_row(out, row->name, row->arguments, row->help);
        add_row(out, "help", "[COMMAND]", "show a command's own flags");
    } else {
        buffer_printf(out, "walferry %s: %s\n\nUsage: walferry %s [FLAGS]", command->name,
                      command->help, command->name);
        if (command->arguments != NULL)
            buffer_printf(out, " %s", command->arguments);
        buffer_add_char(out, '\n');
        add_flags(out, "\nFlags:\n", command);
    }
    add_flags(out, "\nFlags of every command:\n", NULL);
    buffer_add_text(out, "\nFlags override WALFERRY_* variables, which override the file.\n"
                         "Exit codes: 0 done, 1 failed, 2 wrong usage or configuration,\n"
                         "3 an operator must decide.\n");
}

/*
 * Shows the libraries as they were loaded, which may differ from the headers. Not every library can
 * tell its version, so the last line gives those of the build.
 */
void usage_version(Buffer *out)
{
    int libpq = PQlibVersion();

    buffer_printf(out,
                  "walferry " WALFERRY_VERSION "\nlibpq %d.%d\nlibrdkafka %s\nprotobuf-c %s\n"
                  "Jansson %s\nzlib %s\nlibmicrohttpd %s\nSQLite %s\nlibcurl %s\n",
                  libpq / 10000, libpq % 10000, rd_kafka_version_str(), protobuf_c_version(),
                  jansson_version_str(), zlibVersion(), MHD_get_version(), sqlite3_libversion(),
                  curl_version_info(CURLVERSION_NOW)->version);
    buffer_add_text(out, "built with " WALFERRY_BUILT_WITH "\n");
}
