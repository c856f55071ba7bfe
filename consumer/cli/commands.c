/* This file has what several commands share, and the two commands that only print a result. */
#include "cli/commands.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "config/print.h"
#include "doctor/doctor.h"
#include "observe/progress_display.h"
#include "observe/progress_trace.h"
#include "pattern.h"

Millis timeout_deadline(const Options *options)
{
    return options->timeout > 0 ? clock_now() + options->timeout : NEVER;
}

bool print_output(Buffer *text, Error *error)
{
    bool written = fwrite(text->data, 1, text->size, stdout) == text->size && fflush(stdout) == 0;
    bool ok = true;

    /* A reader that has seen enough, such as head, is no failure. */
    if (!written && errno != EPIPE)
        ok = fail(error, ERROR_FAILED, "cannot write to standard output: %s", strerror(errno));
    buffer_free(text);
    return ok;
}

char *join_table_arguments(const Options *options, Error *error)
{
    Buffer patterns = {0};
    const char *problem;

    for (size_t i = 0; i < options->argument_count; i++)
        buffer_printf(&patterns, "%s%s", i > 0 ? ", " : "", options->arguments[i]);
    problem = pattern_list_check(buffer_text(&patterns), 2);
    if (problem == NULL && options->argument_count > 0 &&
        pattern_list_is_empty(buffer_text(&patterns)))
        problem = "name at least one";
    if (problem == NULL)
        return buffer_take_text(&patterns);
    error_set(error, ERROR_USAGE, "cannot read the tables %s: %s", buffer_text(&patterns), problem);
    buffer_free(&patterns);
    return NULL;
}

bool with_progress(bool (*command)(const Config *, const Options *, Error *), const Config *config,
                   const Options *options, Error *error)
{
    struct stat output;
    bool output_is_file = fstat(STDOUT_FILENO, &output) == 0 && S_ISREG(output.st_mode);
    bool ok;

    if (options->progress_trace != NULL && !progress_trace_start(options->progress_trace, error))
        return false;
    /* Events can reach the terminal through a pipe too, as in `| jq`. */
    if (!progress_display_start(config->sink.to_stdout && !output_is_file, error))
        return false;
    ok = command(config, options, error);
    progress_display_stop();
    return ok;
}

/* `walferry doctor` shows what stands in the way of a start, with the fixes. */
bool command_doctor(const Config *config, const Options *options, Error *error)
{
    Findings findings = {0};
    Buffer text = {0};
    bool ok = doctor_examine(config, &findings, error);
    size_t errors = findings_count(&findings, SEVERITY_ERROR);

    if (ok) {
        (options->json ? findings_print_json : findings_print_text)(&findings, &text);
        ok = print_output(&text, error);
    }
    findings_free(&findings);
    if (ok && errors > 0)
        return fail(error, ERROR_FAILED, "walferry cannot start yet; apply the fix of each error");
    return ok;
}

/* `walferry config` shows the effective settings, and where each came from. */
bool command_config(const Config *config, const Options *options, Error *error)
{
    Buffer text = {0};

    (void)options;
    config_print(config, &text);
    return print_output(&text, error);
}
