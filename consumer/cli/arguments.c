#include "cli/arguments.h"

#include <stdlib.h>

#include "base/buffer.h"
#include "cli/arguments_flags.h"
#include "config/suggest.h"

#define SEE_HELP "see `walferry --help`"

/* Not getopt_long(): the abbreviations that it accepts would break when a flag is added. */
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
        if (word[length] != '\0' || parser->next == parser->end ||
            strncmp(*parser->next, "--", 2) == 0)
            return fail(error, ERROR_USAGE, "%s needs a value as the next word; write %s %s", name,
                        name, flag->value);
        value = *parser->next++;
    }
    parser->given[parser->given_count++] = flag;
    return flag_store(flag, value, parser->invocation, error);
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

/* What follows `word` in the command's name: "" or the second word. NULL if it starts otherwise. */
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

/* Fails, unless help was asked for on the first word of two-word commands. */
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

    if (command->needs == NEEDS_SINK && sink->to_stdout)
        return *sink->state_file != '\0' ||
               fail(error, ERROR_USAGE,
                    "--stdout needs a file to keep its position in; give --state-file FILE, or "
                    "use `walferry watch`, which keeps none");
    if (command->needs == NEEDS_NOTHING || *sink->brokers != '\0')
        return true;
    return fail(error, ERROR_USAGE,
                "%s needs Kafka's address; give --brokers HOST:PORT or set sink.brokers%s",
                command->name,
                command->needs == NEEDS_SINK ? ", or use --stdout --state-file FILE" : "");
}
