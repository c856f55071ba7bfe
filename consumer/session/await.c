#include "session/await.h"

#include <stdlib.h>

#include "drift/survey.h"
#include "observe/log.h"
#include "position/guard.h"
#include "service/signals.h"
#include "session/continuity.h"
#include "snapshot/plan.h"

enum { POLL_INTERVAL = 25, RETRY_INTERVAL = 500 };

/* A daemon that is restarted, or that begins a new session, is without its lock for a moment. */
#define DAEMON_PATIENCE SECONDS(15)

typedef struct Waiter {
    const Config *config;
    Lsn target; /* 0 until it is known */
    Millis deadline;
    IdMap *tables;
    bool needs_daemon;
    bool skips_failing;
    Millis daemon_seen_at;
    Server server;
    Source source;
    Catalog catalog;
    bool has_versions;     /* The catalog is read with its tables' versions. */
    Millis server_read_at; /* 0 unless the last reading succeeded, which `catalog` needs */
    int64_t request_end;   /* -1 until it is known */
    int64_t began;         /* microseconds since 1970 */
    bool has_named_stale;
} Waiter;

static bool read_server(Waiter *waiter, Error *error)
{
    Connection *connection =
        connection_open(&waiter->config->source.connection, CONNECTION_ORDINARY, error);
    Slot slot;
    int daemon = 0;
    bool ok = connection != NULL && server_read(connection, &waiter->server, error) &&
              slot_read(connection, waiter->config->source.slot, &slot, error);

    catalog_free(&waiter->catalog);
    if (ok) {
        waiter->source = source_of(waiter->config, slot.plugin);
        ok = source_read_catalog(&waiter->source, connection, &waiter->catalog, error);
    }
    if (ok && waiter->has_versions)
        ok = survey_read_versions(connection, &waiter->catalog, error);
    if (ok && waiter->needs_daemon)
        ok = slot_find_lock_holder(connection, waiter->config->source.slot, &daemon, error);
    if (daemon != 0)
        waiter->daemon_seen_at = clock_now();
    if (ok && waiter->target == 0)
        ok = server_read_committed_end(connection, &waiter->target, error);
    waiter->server_read_at = ok ? clock_now() : 0;
    connection_close(connection);
    return ok;
}

static bool counts(const Waiter *waiter, uint32_t table_id)
{
    return waiter->tables == NULL || id_map_find(waiter->tables, table_id) != NULL;
}

/* Whether the daemon has still to compare the catalog, as it was at the target, with its state. */
static bool awaits_comparison(const Waiter *waiter, const State *state)
{
    const Position *position = &state->position;

    return position->tracking.method == TRACKING_CATALOG &&
           position->tracking.compared_at <= waiter->target &&
           position->last_commit.selection == selection_hash(&waiter->source);
}

/*
 * Returns the id of a table that the daemon has not noticed, or not as it is now, or else 0. The
 * daemon may not have started with these settings yet, or not have looked at the tables since.
 */
static uint32_t find_unnoticed(const Waiter *waiter, State *state)
{
    const Config *config = waiter->config;
    bool compares = awaits_comparison(waiter, state);
    bool selection_is_new =
        state->position.last_commit.selection != selection_hash(&waiter->source) ||
        waiter->catalog.joins_late;
    const TableState *table;

    for (size_t i = 0; i < waiter->catalog.count; i++) {
        const CatalogTable *found = &waiter->catalog.tables[i];

        table = id_map_find(&state->tables, found->id);
        if (!counts(waiter, found->id))
            continue;
        if (found->selected && !is_followed(table) &&
            (compares || plan_lacks_rows(config, table, selection_is_new)))
            return found->id;
        if (compares && is_followed(table) &&
            (!found->selected || survey_stored_version(table) != found->version))
            return found->id;
    }
    for (uint32_t id = 0; compares && (table = id_map_next(&state->tables, id)) != NULL;) {
        id = table->id;
        if (is_followed(table) && catalog_find(&waiter->catalog, id) == NULL)
            return id;
    }
    return 0;
}

static bool has_due_truncate(const State *state)
{
    Remains **all = (Remains **)name_map_items(&state->remains);
    bool any = false;

    for (size_t i = 0; i < state->remains.count; i++)
        any |= remains_find_due(all[i]) < all[i]->holder_count;
    free(all);
    return any;
}

/*
 * The cause of an earlier failure may have been mended since, and the daemon's next attempt then
 * passes. So only an attempt that began after this command can end it.
 */
static bool check_no_new_failure(Waiter *waiter, const State *state, Error *error)
{
    const TableState *table;

    for (uint32_t id = 0; (table = state_next_stale(state, id)) != NULL; id = table->id) {
        const Stale *stale = &table->stale;

        if (!counts(waiter, table->id) || waiter->skips_failing)
            continue;
        if (stale->failed_at > waiter->began)
            return fail(error, ERROR_FAILED,
                        "table \"%s\".\"%s\" is stale, since its copy is failing: %s",
                        stale->schema, stale->table, stale->cause);
        if (stale->failed_at != 0 && !waiter->has_named_stale) {
            waiter->has_named_stale = true;
            log_info("waiting for the next attempt to copy the stale table \"%s\".\"%s\"",
                     stale->schema, stale->table);
        }
    }
    return true;
}

static bool check_table(const Waiter *waiter, const TableState *table, Error *error)
{
    Bytes rereads = buffer_bytes(&table->rereads);

    if (table->stale.failed_at != 0)
        return waiter->skips_failing ||
               fail(error, ERROR_TRANSIENT,
                    "table \"%s\".\"%s\" is stale, since its copy has failed: %s",
                    table->stale.schema, table->stale.table, table->stale.cause);
    /* A busy table always has rows to read again, so only those of earlier changes count. */
    if (table->copy.pending || rereads_have_repairs(rereads) || table->seals_repairs ||
        ((rereads.size > 0 || table->seals_rereads) && table->rereads_after < waiter->target))
        return fail(error, ERROR_TRANSIENT,
                    "the table with OID %u is still being copied; see the daemon's log, or "
                    "raise --timeout",
                    table->id);
    if (table->drift.stage == DRIFT_DUE || table->sightings.size > 0 ||
        (table->news != 0 && waiter->config->sink.schema_changes))
        return fail(error, ERROR_TRANSIENT,
                    "the daemon has not dealt with a change of the table with OID %u yet; check "
                    "that it is running, and that no DDL holds that table's lock",
                    table->id);
    return true;
}

static bool check_copies(Waiter *waiter, State *state, Error *error)
{
    bool lacks_versions = awaits_comparison(waiter, state) && !waiter->has_versions;
    const CatalogTable *found;
    const TableState *table;
    uint32_t unnoticed;

    if (state->position.request_offset < waiter->request_end)
        return fail(error, ERROR_TRANSIENT,
                    "a snapshot request has not been served; check that `walferry run` is running");
    for (uint32_t id = 0; (table = id_map_next(&state->tables, id)) != NULL; id = table->id) {
        if (counts(waiter, table->id) && !check_table(waiter, table, error))
            return false;
    }
    if (has_due_truncate(state))
        return fail(error, ERROR_TRANSIENT,
                    "the truncate of a dropped table has not been published; check that `walferry "
                    "run` is running");
    /* A table that has been dropped or changed again meanwhile will never be noticed as it was. */
    waiter->has_versions |= lacks_versions;
    if ((lacks_versions || waiter->server_read_at == 0 ||
         ((find_unnoticed(waiter, state) != 0 || waiter->catalog.needs_preparing) &&
          clock_now() - waiter->server_read_at >= RETRY_INTERVAL)) &&
        !read_server(waiter, error))
        return false;
    if (waiter->catalog.needs_preparing)
        return fail(error, ERROR_TRANSIENT,
                    "the daemon has not brought the publication in step with the selected tables; "
                    "see its log");
    unnoticed = find_unnoticed(waiter, state);
    found = catalog_find(&waiter->catalog, unnoticed);
    if (found != NULL)
        return fail(
            error, ERROR_TRANSIENT,
            "the daemon has not noticed table \"%s\".\"%s\"; check that it is running, with "
            "the same [source] settings",
            found->schema, found->name);
    return unnoticed == 0 ||
           fail(error, ERROR_TRANSIENT,
                "the daemon has not noticed that a table was dropped; check that it is running");
}

/* Until the target is reached, this fails with ERROR_TRANSIENT and says what is still missing. */
static bool check_reached(Waiter *waiter, Session *session, Error *error)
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
    if (!check_no_new_failure(waiter, &session->state, error))
        return false;
    if (position->lsn >= waiter->target)
        return check_copies(waiter, &session->state, error);
    return fail(error, ERROR_TRANSIENT,
                "the stored position is " LSN_FORMAT ", short of " LSN_FORMAT
                "; check that `walferry run` is running, or raise --timeout",
                LSN_PARTS(position->lsn), LSN_PARTS(waiter->target));
}

static bool check_daemon(Waiter *waiter, Error *error)
{
    Error unasked;

    if (!waiter->needs_daemon || clock_now() - waiter->daemon_seen_at < DAEMON_PATIENCE / 3 ||
        clock_now() - waiter->server_read_at < SECONDS(1) || !read_server(waiter, &unasked) ||
        clock_now() - waiter->daemon_seen_at < DAEMON_PATIENCE)
        return true;
    return fail(error, ERROR_FAILED, "the daemon has stopped; start `walferry run`, and try again");
}

static bool may_go_on(Waiter *waiter, Millis pause, Error *error)
{
    return error_is_transient(error) && clock_now() < waiter->deadline &&
           check_daemon(waiter, error) &&
           pause_for(millis_min(pause, clock_until(waiter->deadline)), error);
}

static bool count_requests(Waiter *waiter, Session *session, Error *error)
{
    int64_t end = 0;

    /* With no pipeline there is no request yet that it will serve. */
    if (session->state.status == STATE_PRESENT &&
        !session->sink->ops->count_requests(session->sink, &end, error))
        return false;
    waiter->request_end = end;
    return true;
}

static bool follow_state(Waiter *waiter, Error *error)
{
    Session session;
    bool reached = false;

    session_open(&session, waiter->config);
    while (session_read_state(&session, error)) {
        if (waiter->request_end < 0 && !count_requests(waiter, &session, error))
            break;
        reached = check_reached(waiter, &session, error);
        /* Each look for a state topic that is missing is a question to Kafka's controller. */
        if (reached ||
            !may_go_on(waiter,
                       session.state.status == STATE_ABSENT ? RETRY_INTERVAL : POLL_INTERVAL,
                       error))
            break;
    }
    /*
     * On a restored server every target is below the stored position, so reaching it proves
     * nothing.
     */
    if (reached && session.state.position.lsn > waiter->server.wal_end)
        reached = check_not_restored(&session, error);
    session_close(&session);
    return reached;
}

bool await_published(const Config *config, Awaited awaited, Error *error)
{
    Waiter waiter = {.config = config,
                     .target = awaited.lsn,
                     .deadline = awaited.deadline,
                     .tables = awaited.tables,
                     .needs_daemon = awaited.needs_daemon,
                     .skips_failing = awaited.skips_failing,
                     .daemon_seen_at = clock_now(),
                     .request_end = -1,
                     .began = clock_wall_micros()};
    bool reached;

    for (bool first = true;; first = false) {
        reached = (waiter.server_read_at != 0 || read_server(&waiter, error)) &&
                  follow_state(&waiter, error);
        if (reached || !may_go_on(&waiter, RETRY_INTERVAL, error))
            break;
        if (first)
            log_warning("%s; retrying", error->message);
    }
    catalog_free(&waiter.catalog);
    if (!reached && error_is_transient(error))
        return fail(error, ERROR_FAILED, "timed out: %s", error->message);
    return reached;
}
