/* `walferry wait`: follows the stored state, and takes no lock and fences nobody. */
#include "cli/commands.h"

#include "observe/log.h"
#include "pipeline/checks.h"
#include "position/guard.h"
#include "service/signals.h"

enum { POLL_INTERVAL = 25, RETRY_INTERVAL = 500 };

typedef struct Waiter {
    const Config *config;
    Lsn target; /* 0 until it is known */
    Millis deadline;
    Server server;
    bool knows_server;
} Waiter;

static bool find_target(Waiter *waiter, Error *error)
{
    Connection *connection = connection_open(&waiter->config->source, CONNECTION_ORDINARY, error);

    waiter->knows_server =
        connection != NULL && server_read(connection, &waiter->server, error) &&
        (waiter->target != 0 || server_read_committed_end(connection, &waiter->target, error));
    connection_close(connection);
    return waiter->knows_server;
}

/* Fails with ERROR_TRANSIENT, and what is still missing, until the target is reached. */
static bool check_reached(const Waiter *waiter, const Session *session, Error *error)
{
    const Position *position = &session->state.position;
    const char *location = session->sink->state_location;
    StateStatus status = state_status(&session->state);

    if (!guard_readable(status, location, error))
        return false;
    if (status != STATE_PRESENT)
        return fail(error, ERROR_TRANSIENT,
                    "there is no state in %s; check that `walferry run` is running with the same "
                    "settings",
                    location);
    if (!guard_identity(position, &waiter->server, waiter->config->source.slot, location, error))
        return false;
    return position->lsn >= waiter->target ||
           fail(error, ERROR_TRANSIENT,
                "the stored position is " LSN_FORMAT ", short of " LSN_FORMAT
                "; check that `walferry run` is running, or raise --timeout",
                LSN_PARTS(position->lsn), LSN_PARTS(waiter->target));
}

static bool may_go_on(const Waiter *waiter, Millis pause, Error *error)
{
    return error_is_transient(error) && clock_now() < waiter->deadline &&
           pause_for(millis_min(pause, clock_until(waiter->deadline)), error);
}

static bool follow_state(const Waiter *waiter, Error *error)
{
    Session session;
    bool reached = false;

    session_open(&session, waiter->config);
    while (session_read_state(&session, error)) {
        reached = check_reached(waiter, &session, error);
        if (reached || !may_go_on(waiter, POLL_INTERVAL, error))
            break;
    }
    /* On a restored server, any target is below the stored position. */
    if (reached && session.state.position.lsn > waiter->server.wal_end)
        reached = check_not_restored(&session, error);
    session_close(&session);
    return reached;
}

bool command_wait(const Config *config, const Options *options, Error *error)
{
    Waiter waiter = {.config = config,
                     .target = options->lsn,
                     .deadline = options->timeout > 0 ? clock_now() + options->timeout : NEVER};
    bool warned = false;

    while (
        !((waiter.knows_server || find_target(&waiter, error)) && follow_state(&waiter, error))) {
        if (!may_go_on(&waiter, RETRY_INTERVAL, error))
            return error_is_transient(error) &&
                   fail(error, ERROR_FAILED, "timed out: %s", error->message);
        if (!warned)
            log_warning("%s; retrying", error->message);
        warned = true;
    }
    return true;
}
