#include "cli/usage.h"

#include <errno.h>
#include <jansson.h>
#include <libpq-fe.h>
#include <librdkafka/rdkafka.h>
#include <microhttpd.h>
#include <protobuf-c/protobuf-c.h>
#include <stdio.h>
#include <zlib.h>

#include "cli/arguments_flags.h"

static void add_row(Buffer *out, const char *name, const char *value, const char *help)
{
    char left[80];

    print_to(left, sizeof(left), "%s %s", name, value == NULL ? "" : value);
    buffer_printf(out, "  %-24s %s\n", left, help);
}

/* The command's own flags, or with NULL, those that every command takes. */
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

/* The libraries as they were loaded, which may differ from the headers. Not all can tell. */
void usage_version(Buffer *out)
{
    int libpq = PQlibVersion();

    buffer_printf(out,
                  "walferry " WALFERRY_VERSION "\nlibpq %d.%d\nlibrdkafka %s\nprotobuf-c %s\n"
                  "Jansson %s\nzlib %s\nlibmicrohttpd %s\n",
                  libpq / 10000, libpq % 10000, rd_kafka_version_str(), protobuf_c_version(),
                  jansson_version_str(), zlibVersion(), MHD_get_version());
    buffer_add_text(out, "built with " WALFERRY_BUILT_WITH "\n");
}

bool usage_show(Buffer *text, Error *error)
{
    /* A reader that has seen enough, such as head, is no failure. */
    bool ok = (fwrite(text->data, 1, text->size, stdout) == text->size && fflush(stdout) == 0) ||
              errno == EPIPE ||
              fail(error, ERROR_FAILED, "cannot write to standard output: %s", strerror(errno));

    buffer_free(text);
    return ok;
}
