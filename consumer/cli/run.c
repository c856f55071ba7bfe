/* `walferry run` runs one session after another, until a stop or an error that time cannot mend. */
#include "cli/commands.h"
#include "observe/http.h"
#include "observe/log.h"
#include "observe/metrics.h"
#include "observe/progress.h"
#include "observe/traffic.h"
#include "pipeline/loop.h"
#include "pipeline/slot_probe.h"
#include "service/signals.h"
#include "service/systemd.h"
#include "session/claim.h"

#define FIRST_BACKOFF 100
#define MAX_BACKOFF SECONDS(3)
/* A session that lasted this long was a success, and the next trouble is a new one. */
#define HEALTHY_SESSION SECONDS(5)
#define REPEAT_WARNING_AFTER SECONDS(30)

typedef struct Service {
    Reloader settings;
    /* The daemon was streaming when it loaded the settings that are on trial. */
    bool was_streaming;
    Claimant claimant;
    Millis started;
    Millis backoff;
    Lsn commit_at;
    int64_t held_bytes; /* the WAL that the slot held when the latest session looked, or -1 */
    Error warned_of;
    Millis warned_at;
    bool warned_of_wal; /* that warning said how much the slot holds */
} Service;

/* Returns whether the daemon has been owner or spare, which shows that its addresses are right. */
static bool is_established(const Service *service)
{
    return service->claimant.has_claimed || service->claimant.had_to_wait;
}

/* A session ends only in an error, even when a stop or a reload ends it. */
static void run_session(Service *service, LoopRun *run, Error *error)
{
    Session session;

    progress_enter(PHASE_CONNECTING);
    metrics_begin_session((uint64_t)service->settings.current->queue_size);
    session_open(&session, service->settings.current);
    session.reloader = &service->settings;
    session.will_publish = true;
    if (session_probe_registry(&session, error) && session_connect(&session, error) &&
        claim_await_lock(&session, &service->claimant, error) &&
        claim_pipeline(&session, &service->claimant, error)) {
        Millis began = clock_now();

        loop_run(&session, run, error);
        if (run->has_unstored_records && is_at_least_once(&session.config->sink))
            service->claimant.straying_pid = session.connection->pid;
        if (clock_now() - began >= HEALTHY_SESSION) {
            service->backoff = 0;
            service->warned_of.message[0] = '\0';
        }
    }
    service->held_bytes = session.slot.exists && !run->streamed ? session.slot.held_bytes : -1;
    if (run->streamed)
        reloader_accept(&service->settings);
    /* A login that has worked and now fails is being changed; a spare must outlast that. */
    if ((session.connection == NULL || error->login_refused) && is_established(service) &&
        error->kind == ERROR_USAGE && service->settings.previous == NULL)
        error->kind = ERROR_TRANSIENT;
    if (error->may_pass && service->claimant.found_state && service->settings.previous == NULL)
        error->kind = ERROR_TRANSIENT;
    session_close(&session);
}

static bool is_worth_retrying(const Service *service, const Error *error)
{
    Millis patience = service->settings.current->connect_timeout;

    if (error->kind == ERROR_UNREACHABLE && !is_established(service))
        return patience == 0 || clock_now() - service->started < patience;
    return error_is_transient(error);
}

static void warn(Service *service, const Error *error)
{
    bool knows_wal = service->held_bytes >= 0;

    if (strcmp(error->message, service->warned_of.message) == 0 &&
        (service->warned_of_wal || !knows_wal) &&
        clock_now() - service->warned_at < REPEAT_WARNING_AFTER)
        return;
    service->warned_of = *error;
    service->warned_at = clock_now();
    service->warned_of_wal = knows_wal;
    if (!knows_wal)
        log_warning("%s; retrying", error->message);
    else
        log_warning("%s; retrying, while the slot holds %.1f MB of WAL", error->message,
                    (double)service->held_bytes / (1024 * 1024));
}

/* A server that cannot be reached speaks against new settings only if the old ones reached it. */
static bool speaks_against_settings(const Service *service, const Error *error)
{
    return error->kind == ERROR_USAGE || error->kind == ERROR_OPERATOR ||
           (error->kind == ERROR_UNREACHABLE && service->was_streaming);
}

/* Returns whether the next session has other settings than the one that has just ended. */
static bool switch_settings(Service *service, const LoopRun *run, const Error *error)
{
    Reloader *settings = &service->settings;

    if (error->kind != ERROR_STOPPED && reloader_poll(settings)) {
        service->was_streaming = run->streamed || (settings->previous && service->was_streaming);
        reloader_begin_trial(settings);
    } else if (settings->previous != NULL && speaks_against_settings(service, error)) {
        reloader_reject(settings, error);
    } else {
        return false;
    }
    service->claimant.has_prepared = false;
    return true;
}

static bool run_sessions(Service *service, Error *error)
{
    for (;;) {
        LoopRun run = {.copies_tables = true, .commit_at = service->commit_at};

        run_session(service, &run, error);
        if (stop_requested() && error_is_transient(error)) {
            log_warning("%s", error->message);
            return true;
        }
        if (switch_settings(service, &run, error)) {
            progress_retry(error->message);
        } else if (error->routine) {
            progress_retry(error->message);
            log_info("%s", error->message);
        } else if (is_worth_retrying(service, error)) {
            progress_retry(error->message);
            warn(service, error);
            metrics_note_recovery();
            service->backoff = millis_min(service->backoff * 2 + FIRST_BACKOFF, MAX_BACKOFF);
            if (!pause_for(service->backoff, error))
                return false;
        } else if (run.abandoned > service->commit_at &&
                   (error->kind == ERROR_OPERATOR || error->kind == ERROR_USAGE)) {
            /*
             * One more session publishes the transactions that only shared a batch with the one
             * that failed. The daemon stops after that.
             */
            service->commit_at = run.abandoned;
            progress_retry(error->message);
        } else {
            return false;
        }
        slot_probe_follow(&service->settings.current->source);
    }
}

static bool serve(const Config *config, const Options *options, Error *error)
{
    Service service = {.claimant.adopt = options->adopt, .started = clock_now()};
    bool ok = reloader_open(&service.settings, options->sources, config, error) &&
              run_sessions(&service, error);

    reloader_close(&service.settings);
    return ok;
}

static bool serve_observed(const Config *config, const Options *options, Error *error)
{
    HttpServer *http;
    bool ok;

    if (*config->http_listen == '\0')
        return with_progress(serve, config, options, error);
    traffic_count_tables();
    http = http_start(config, error);
    ok = http != NULL && slot_probe_start(&config->source, error) &&
         with_progress(serve, config, options, error);
    slot_probe_stop();
    http_stop(http);
    return ok;
}

bool command_run(const Config *config, const Options *options, Error *error)
{
    if (systemd_start(error) && serve_observed(config, options, error))
        return true;
    systemd_report_failure(error);
    return false;
}
