#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/journal.h"
#include "cli/arguments.h"
#include "observe/log.h"
#include "service/first_process.h"
#include "service/reload.h"
#include "service/signals.h"

static const Command commands[] = {
    {"run", command_run, "publish changes; a first start creates slot and topics",
     .needs = NEEDS_SINK, .runs_until_stopped = true, .reloads = true},
    {"watch", command_watch, "show live changes through a temporary slot", .needs = NEEDS_NOTHING,
     .runs_until_stopped = true},
    {"tail", command_tail, "show the events in Kafka as JSON lines", .needs = NEEDS_BROKERS,
     .runs_until_stopped = true},
    {"wait", command_wait, "return once all that is committed is published", .needs = NEEDS_SINK},
    {"init", command_init, "create the slot and store its position, then exit",
     .needs = NEEDS_SINK},
    {"doctor", command_doctor, "check PostgreSQL and Kafka, and print the fixes",
     .needs = NEEDS_SINK},
    {"status", command_status, "show the daemon, its lag and the WAL that is held",
     .needs = NEEDS_SINK},
    {"snapshot", command_snapshot, "have the rows of these tables published again",
     .needs = NEEDS_SINK, .arguments = "TABLE...", .min_arguments = 1, .max_arguments = 10000},
    {"verify", command_verify, "compare the topics with the tables, row by row",
     .needs = NEEDS_BROKERS, .arguments = "[TABLE...]", .max_arguments = 10000},
    {"schema", command_schema, "print a table's .proto file or Avro schema", .needs = NEEDS_BROKERS,
     .arguments = "TABLE", .min_arguments = 1, .max_arguments = 1},
    {"position show", command_position_show, "show the stored position beside the slot's",
     .needs = NEEDS_SINK},
    {"position set", command_position_set, "move the position, accepting a gap or a repeat",
     .needs = NEEDS_SINK},
    {"drop", command_drop, "drop the slot and forget the position; the topics stay",
     .needs = NEEDS_SINK},
    {"config", command_config, "show the effective settings and their origins",
     .needs = NEEDS_NOTHING},
    {0},
};

/*
 * Just after the start, a reload must not kill the daemon, and process 1 must not miss a stop. The
 * loader runs this before the libraries' constructors, and nothing of ours can run earlier.
 */
static void prepare_for_signals(void)
{
    signals_hold_hangup();
    first_process_hand_over();
}

__attribute__((section(".preinit_array"),
               used)) static void (*const run_first)(void) = prepare_for_signals;

/*
 * Opens any of descriptors 0 to 2 that is closed. Otherwise a socket could become descriptor 1 or
 * 2, and receive events or log lines. A closed standard output is opened for reading: writes must
 * fail, or events would count as delivered.
 */
static bool open_standard_descriptors(Error *error)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0 &&
            open("/dev/null", fd == STDERR_FILENO ? O_WRONLY : O_RDONLY) != fd)
            return fail(error, ERROR_FAILED, "cannot open /dev/null: %s", strerror(errno));
    }
    return true;
}

static bool run_command(const Invocation *invocation, const Config *config, Error *error)
{
    const Command *command = invocation->command;

    apply_process_settings(config);
    if (!command_check_needs(command, config, error) ||
        !signals_install(command->runs_until_stopped ? 0 : 1, error))
        return false;
    if (command->run(config, &invocation->options, error))
        return true;
    return error->kind == ERROR_STOPPED && command->runs_until_stopped;
}

static bool carry_out(Invocation *invocation, Error *error)
{
    Buffer text = {0};
    Config *config;
    bool ok;

    if (invocation->version) {
        usage_version(&text);
        return print_output(&text, error);
    }
    if (invocation->help) {
        usage_help(commands, invocation->command, &text);
        return print_output(&text, error);
    }
    if (!invocation->command->reloads && !signals_release_hangup(error))
        return false;
    invocation->sources.environment = environ;
    invocation->options.sources = &invocation->sources;
    config = config_load(&invocation->sources, error);
    ok = config != NULL && run_command(invocation, config, error);
    config_free(config);
    return ok;
}

int main(int argc, char **argv)
{
    Invocation invocation = {0};
    Error error = {0};
    bool ok;

    memory_limit_arenas();
    journal_detect();
    ok = open_standard_descriptors(&error) &&
         arguments_parse(commands, argc, argv, &invocation, &error) &&
         carry_out(&invocation, &error);
    invocation_free(&invocation);
    if (ok)
        return 0;
    log_error("%s", error.message);
    return error_exit_code(&error);
}
