/*
 * A file is read each time. While it is missing or empty, as in the middle of being replaced, what
 * it last held stands in.
 *
 * A cloud's tool takes about a second and tens of megabytes, and the copier may open a hundred
 * connections at once. So a command runs on one thread at a time, and its outcome, good or bad,
 * serves all who waited for it and all who come within SHARE_FOR. If the thread that runs it gives
 * up, there is no outcome, and one of those that wait starts it again.
 */
#include "service/secret.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/map.h"
#include "base/thread.h"
#include "config/secret_file.h"
#include "observe/log.h"

/* docs/operate/logins.md states the first two. */
#define SHARE_FOR SECONDS(1)
#define REPEAT_WARNING_AFTER SECONDS(30)
enum { WAIT_SLICE = 20 };

typedef struct Outcome {
    char *command; /* first, for NameMap */
    bool is_running;
    Millis good_until;
    char *secret; /* NULL after a failure */
    Error failure;
} Outcome;

typedef struct Warning {
    char *setting; /* first, for NameMap */
    Millis quiet_until;
} Warning;

/* Entries are never removed, so a pointer to one stays valid while the lock is let go. */
static NameMap outcomes;
static NameMap warnings;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t run_ended = PTHREAD_COND_INITIALIZER;

void secret_warn(const Secret *secret, const Error *trouble, const char *meanwhile)
{
    Warning *warning;
    bool is_due;

    must(pthread_mutex_lock(&lock));
    warning = name_map_obtain(&warnings, secret->setting, sizeof(*warning));
    is_due = clock_now() >= warning->quiet_until;
    if (is_due)
        warning->quiet_until = clock_now() + REPEAT_WARNING_AFTER;
    must(pthread_mutex_unlock(&lock));
    if (is_due)
        log_warning("%s; %s", trouble->message, meanwhile);
}

static char *read_file(const Secret *secret, Error *error)
{
    char *text = secret_file_read(secret->file, error);

    if (text != NULL)
        return text;
    error_set(error, ERROR_UNREACHABLE, "%s: %s", secret->setting, error->message);
    text = secret_file_recall(secret->file);
    if (text != NULL)
        secret_warn(secret, error, "using what it last held");
    return text;
}

static char *secret_in_output(Buffer *output, Error *error)
{
    char *text = secret_without_wrapping(buffer_text(output));
    const char *problem = NULL;

    if (strlen(buffer_text(output)) != output->size)
        problem = "a NUL byte";
    else if (*text == '\0')
        problem = "nothing";
    else if (strpbrk(text, "\r\n") != NULL)
        problem = "more than one line";
    if (problem == NULL)
        return text;
    free(text);
    error_set(error, ERROR_UNREACHABLE,
              "printed %s; have it print the secret alone, as one line of standard output",
              problem);
    return NULL;
}

/* This is called with the lock, and lets go of it while the command runs. */
static void run(Outcome *outcome, const Secret *secret, Patience patience)
{
    Millis began = clock_now();
    Buffer output = {0};
    Error failure = {0};
    char *text = NULL;

    outcome->is_running = true;
    must(pthread_mutex_unlock(&lock));
    if (command_run_for_output(secret->command, secret->timeout, patience, &output, &failure))
        text = secret_in_output(&output, &failure);
    buffer_free(&output);
    log_debug("ran %s for %d ms", secret->setting, (int)(clock_now() - began));
    must(pthread_mutex_lock(&lock));
    free(outcome->secret);
    outcome->secret = text;
    outcome->failure = failure;
    outcome->good_until = failure.kind == ERROR_STOPPED ? 0 : clock_now() + SHARE_FOR;
    outcome->is_running = false;
    must(pthread_cond_broadcast(&run_ended));
}

static bool await_run(const Outcome *outcome, Patience patience, Error *error)
{
    while (outcome->is_running) {
        if (!patience_check(patience, error))
            return false;
        /* Whatever ends the wait, the flag says whether the run has. */
        (void)await_signal(&run_ended, &lock, clock_now() + WAIT_SLICE);
    }
    return true;
}

static char *ask_command(const Secret *secret, const char *refused, Patience patience, Error *error)
{
    Outcome *outcome;
    char *text = NULL;

    must(pthread_mutex_lock(&lock));
    outcome = name_map_obtain(&outcomes, secret->command, sizeof(*outcome));
    if (!outcome->is_running && refused != NULL && outcome->secret != NULL &&
        strcmp(outcome->secret, refused) == 0)
        outcome->good_until = 0;
    if (await_run(outcome, patience, error)) {
        if (clock_now() >= outcome->good_until)
            run(outcome, secret, patience);
        if (outcome->secret != NULL)
            text = xstrdup(outcome->secret);
        else if (outcome->failure.kind == ERROR_STOPPED)
            *error = outcome->failure;
        else
            error_set(error, outcome->failure.kind, "%s %s", secret->setting,
                      outcome->failure.message);
    }
    must(pthread_mutex_unlock(&lock));
    return text;
}

char *secret_obtain(const Secret *secret, const char *refused, Patience patience, Error *error)
{
    return secret->command != NULL ? ask_command(secret, refused, patience, error)
                                   : read_file(secret, error);
}
