/*
 * A reload never leaves the daemon without settings that it can run on. Settings that cannot be
 * read, or that change what takes a restart, are refused at once. Others can be judged only by the
 * servers, so the old ones are kept until the new ones have streamed.
 *
 *   settled    only `current` is set
 *   pending    `next` has been read, and waits for the session to end
 *   on trial   `current` is new, and `previous` is what to go back to
 *
 * A further reload during a trial sets `next` again, and leaves `previous` as it is. A Config is
 * freed only when no session uses it, and `initial` never is. The log's level and format belong to
 * no session. They change as soon as they are read, and stay if the trial fails.
 *
 * A password or a token that has changed in its file is no change of settings. New connections read
 * the file anyway, and ending those that work would turn a rotation that is half done into an
 * outage.
 *
 * For example, the daemon runs on settings A, and an operator mistypes the user in B.
 * reloader_poll() reads B into `next`, and the session ends. reloader_begin_trial() makes B current
 * and A previous. PostgreSQL refuses the login, so cli/run.c calls reloader_reject(), and the next
 * session runs on A. Had B streamed, reloader_accept() would have let A go.
 */
#include "service/reload.h"

#include "config/changes.h"
#include "observe/log.h"
#include "service/signals.h"

void apply_process_settings(const Config *config)
{
    log_set_level((LogLevel)config->log_level);
    log_set_format((LogFormat)config->log_format);
}

static void discard(const Reloader *reloader, const Config **config)
{
    if (*config != reloader->initial)
        config_free((Config *)*config);
    *config = NULL;
}

bool reloader_open(Reloader *reloader, const ConfigSources *sources, const Config *config,
                   Error *error)
{
    *reloader = (Reloader){.sources = sources, .initial = config, .current = config};
    return signals_catch_hangup(error);
}

void reloader_close(Reloader *reloader)
{
    discard(reloader, &reloader->current);
    discard(reloader, &reloader->previous);
    discard(reloader, &reloader->next);
}

static void report_refusal(const Error *why)
{
    log_error("the old settings stay in force: %s", why->message);
}

static bool check_reloadable(const Config *current, const Config *next, Error *error)
{
    Buffer names = {0};

    config_list_changes(current, next, EFFECT_RESTART, &names);
    if (names.size > 0) {
        error_set(error, ERROR_USAGE,
                  "a change of %s takes a restart; undo it, or restart walferry",
                  buffer_text(&names));
        buffer_free(&names);
        return false;
    }
    if (!next->sink.to_stdout && *next->sink.brokers == '\0')
        return fail(error, ERROR_USAGE, "sink.brokers is missing; set it");
    return true;
}

static void read_settings(Reloader *reloader)
{
    Error error;
    const Config *next = config_load(reloader->sources, &error);
    Buffer changes = {0};

    if (next == NULL || !check_reloadable(reloader->current, next, &error)) {
        report_refusal(&error);
        discard(reloader, &next);
        return;
    }
    apply_process_settings(next);
    discard(reloader, &reloader->next);
    config_list_changes(reloader->current, next, EFFECT_NEW_SESSION, &changes);
    if (changes.size > 0) {
        log_info("reloaded the settings; reconnecting for %s", buffer_text(&changes));
        reloader->next = next;
    } else {
        log_info("reloaded the settings; no need to reconnect");
        discard(reloader, &next);
    }
    buffer_free(&changes);
}

bool reloader_poll(Reloader *reloader)
{
    if (take_hangup())
        read_settings(reloader);
    return reloader->next != NULL;
}

void reloader_begin_trial(Reloader *reloader)
{
    /* Settings that never got to stream are nothing to go back to. */
    if (reloader->previous != NULL)
        discard(reloader, &reloader->current);
    else
        reloader->previous = reloader->current;
    reloader->current = reloader->next;
    reloader->next = NULL;
}

void reloader_accept(Reloader *reloader)
{
    discard(reloader, &reloader->previous);
}

void reloader_reject(Reloader *reloader, const Error *why)
{
    discard(reloader, &reloader->current);
    reloader->current = reloader->previous;
    reloader->previous = NULL;
    report_refusal(why);
}
