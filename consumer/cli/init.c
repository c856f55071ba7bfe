/* `walferry init` does all of a first start but the streaming. Running it again changes nothing. */
#include "cli/commands.h"
#include "observe/log.h"
#include "observe/progress.h"
#include "session/claim.h"
#include "session/continuity.h"

enum { MAX_ATTEMPTS = 3 };

static bool check_time(void *context, Error *error)
{
    const Millis *deadline = context;
    Progress progress = progress_read();
    bool makes_slot = progress.phase == PHASE_ENABLING_DECODING ||
                      progress.phase == PHASE_WAITING_FOR_TRANSACTIONS;

    if (clock_now() >= *deadline)
        return fail(error, ERROR_FAILED, "timed out while %s%s%s; %s", phase_title(progress.phase),
                    progress.waiting_for[0] != '\0' ? ": " : "", progress.waiting_for,
                    makes_slot ? "no slot is left behind, so clear that wait or raise --timeout"
                               : "raise --timeout");
    return true;
}

/*
 * Another process holds the lock, and must not be fenced. If it is serving this very pipeline,
 * there is nothing left to do.
 */
static bool check_running(Session *session, Error *error)
{
    const char *slot = session->config->source.slot;

    progress_enter(PHASE_CHECKING);
    if (!session_inspect(session, error) || !session_read_state(session, error))
        return false;
    if (session->state.status != STATE_PRESENT)
        return fail(error, ERROR_OPERATOR,
                    "another process holds the lock of slot \"%s\", but there is no state in %s; "
                    "check --slot and sink.topic_prefix, or let that process finish starting",
                    slot, session->sink->state_location);
    return check_pipeline(session, error);
}

/* The server ends a session that asks for the lock and is then silent for source.timeout. */
static bool was_silent_too_long(const Session *session, Millis began, const Error *error)
{
    return error->kind == ERROR_TRANSIENT && session->connection != NULL &&
           clock_now() - began >= session->config->source.connection.timeout &&
           (error_has_sqlstate(error, "57P05") ||
            PQstatus(session->connection->pg) == CONNECTION_BAD);
}

static bool attempt(Session *session, Claimant *claimant, Millis *deadline, Error *error)
{
    const char *slot = session->config->source.slot;
    bool locked;

    progress_enter(PHASE_CONNECTING);
    if (!session_probe_registry(session, error) || !session_connect(session, error) ||
        !slot_try_lock(session->connection, slot, &locked, error))
        return false;
    session->connection->on_wait = check_time;
    session->connection->on_wait_context = deadline;
    if (!(locked ? claim_pipeline(session, claimant, error) : check_running(session, error)))
        return false;
    log_info("slot \"%s\" is ready at " LSN_FORMAT ", with its state in %s", slot,
             LSN_PARTS(session->state.position.lsn), session->sink->state_location);
    return true;
}

/*
 * Brokers are slow while they start or set transactions up, and PostgreSQL may end our silent
 * session meanwhile. Another attempt is then likely to pass.
 */
static bool initialize(const Config *config, const Options *options, Error *error)
{
    Millis deadline = timeout_deadline(options);
    Claimant claimant = {.adopt = options->adopt};

    for (int attempts = 1;; attempts++) {
        Millis began = clock_now();
        Session session;
        bool ok;
        bool timed_out;

        session_open(&session, config);
        ok = attempt(&session, &claimant, &deadline, error);
        timed_out = !ok && was_silent_too_long(&session, began, error);
        session_close(&session);
        if (!timed_out)
            return ok;
        if (attempts == MAX_ATTEMPTS || clock_now() >= deadline)
            return error_advise(error, ERROR_FAILED,
                                "if Kafka is slow to answer, raise source.timeout");
        log_warning("%s; retrying", error->message);
        progress_retry(error->message);
    }
}

bool command_init(const Config *config, const Options *options, Error *error)
{
    return with_progress(initialize, config, options, error);
}
