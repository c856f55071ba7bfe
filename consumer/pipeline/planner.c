#include "pipeline/planner.h"

#include <stdlib.h>

#include "catalog/hazards.h"
#include "config/shaping.h"
#include "event/message.h"
#include "observe/log.h"
#include "pattern.h"
#include "postgres/open_transactions.h"
#include "snapshot/plan.h"

#define ROUND_INTERVAL SECONDS(1)

/* Rounds follow one another more closely while the tracker waits for a time or a position. */
#define TRACKING_INTERVAL 50

/* A catalog of many tables is read so rarely that it takes a small share of the time. */
enum { SCAN_REST_FACTOR = 100 };

typedef struct Requests {
    Request **items;
    size_t count;
} Requests;

static bool collect_request(void *context, Bytes key, Bytes value)
{
    Requests *requests = context;

    (void)key;
    if (value.size == 0)
        return false; /* An empty record only fills up a log that was deleted. */
    requests->items = xrealloc(requests->items, requests->count + 1, sizeof(Request *));
    requests->items[requests->count] = request_decode(value);
    if (requests->items[requests->count] != NULL)
        requests->count++;
    else
        log_warning("skipped a snapshot request that cannot be read");
    return false;
}

/*
 * Each root is truncated once. Unlike truncates of its leaves, that clears those that are gone too.
 */
static bool truncate_root(Planner *planner, const CatalogTable *found, IdMap *done, Error *error)
{
    if (id_map_find(done, found->root_id) != NULL)
        return true;
    id_map_add_id(done, found->root_id);
    return copier_publish_truncate(planner->copier, found->root_id,
                                   (TableNames){found->schema, found->name, "", ""}, error);
}

static bool add_repair(State *state, const Repair *repair)
{
    Bytes keys = bytes_of_binary(repair->keys);
    Buffer opened = {0};
    bool ok = repair->is_sealed
                  ? seal_open(&state->seal, keys, &opened) &&
                        plan_add_repair(state, repair->table_id, buffer_bytes(&opened))
                  : plan_add_repair(state, repair->table_id, keys);

    buffer_free(&opened);
    return ok;
}

static void serve_repairs(Planner *planner, const Request *request)
{
    for (size_t i = 0; i < request->n_repairs; i++) {
        const Repair *repair = request->repairs[i];

        if (!add_repair(&planner->session->state, repair))
            log_warning("skipped a repair of the table with OID %u, which is not captured, has "
                        "too many keys waiting, or was verified with another mask key; run "
                        "`walferry verify --repair` again",
                        repair->table_id);
        else if (repair->ends_drift != 0)
            tracker_pass_repair(&planner->session->tracker, repair->table_id, repair->ends_drift);
    }
}

/* A copy of an outbox repeats all of its messages, so no wildcard may ask for one. */
static bool is_requested(const SinkConfig *config, const char *patterns, const CatalogTable *table)
{
    const char *names[] = {table->schema, table->name};
    bool needs_name = is_outbox_table(config, table->schema, table->name);
    char name[256];
    Pattern pattern;

    while (pattern_list_next(&patterns, &pattern)) {
        if (pattern_matches(pattern, names, 2) &&
            (!needs_name || pattern_last_name(pattern, 2, name, sizeof(name))))
            return true;
    }
    return false;
}

static bool serve(Planner *planner, const Request *request, const Catalog *catalog, Error *error)
{
    IdMap truncated = {0};
    size_t count = 0;
    bool ok = true;

    serve_repairs(planner, request);
    for (size_t i = 0; ok && request->n_repairs == 0 && i < catalog->count; i++) {
        const CatalogTable *table = &catalog->tables[i];

        if (table->selected &&
            is_requested(&planner->session->config->sink, request->tables, table)) {
            count++;
            plan_restart_copy(&planner->session->state, table->id, true);
            ok = !request->truncate || truncate_root(planner, table, &truncated, error);
            if (request->truncate)
                tracker_pass_truncate(&planner->session->tracker, table->id);
        }
    }
    id_map_clear(&truncated, free);
    if (count == 0 && request->n_repairs == 0)
        log_warning("a snapshot of %s was requested, but no selected table matches, or only an "
                    "outbox that it does not name",
                    request->tables);
    return ok;
}

static bool check_not_closing(void *context, Error *error)
{
    return !((Planner *)context)->closing || fail(error, ERROR_STOPPED, "the session is ending");
}

/* This runs on the adder's thread. What it fails to add is found by the next scan. */
static void *add_tables(void *context)
{
    Planner *planner = context;
    const Session *session = planner->session;
    Error error;
    Connection *connection =
        connection_open_beside(planner->connection, CONNECTION_ORDINARY, &error);

    if (connection != NULL) {
        connection->on_wait = check_not_closing;
        connection->on_wait_context = planner;
    }
    if ((connection == NULL ||
         !source_add_tables(&session->source, connection,
                            session->config->snapshot.mode == SNAPSHOT_INITIAL, &error)) &&
        error.kind != ERROR_STOPPED)
        log_warning("cannot add tables to the publication, and will try again in a minute: %s",
                    error.message);
    connection_close(connection);
    planner->has_added = true;
    return NULL;
}

static void join_adder(Planner *planner)
{
    if (planner->is_adding && pthread_join(planner->adder, NULL) != 0)
        abort();
    planner->is_adding = false;
}

void planner_close(Planner *planner)
{
    planner->closing = true;
    join_adder(planner);
}

/*
 * Tables are added to the publication while the stream goes on. Anything else takes a new session,
 * which holds the slot's lock meanwhile, since a daemon that has been replaced must not remove one.
 */
static bool keep_publication(Planner *planner, const Catalog *catalog, Error *error)
{
    Session *session = planner->session;
    int cause;

    planner->scans_owed += catalog->needs_preparing;
    if (planner->has_added)
        join_adder(planner);
    if (!catalog->needs_preparing || planner->is_adding)
        return true;
    if (catalog->additions == 0) {
        session->must_prepare = clock_now() >= session->may_prepare_at;
        return true;
    }
    if (planner->may_add_again_at == 0)
        planner->may_add_again_at = session->may_prepare_at;
    if (catalog->additions == session->tried_additions && clock_now() < planner->may_add_again_at)
        return true;
    session->tried_additions = catalog->additions;
    planner->may_add_again_at = clock_now() + PREPARE_AGAIN_AFTER;
    planner->has_added = false;
    cause = pthread_create(&planner->adder, NULL, add_tables, planner);
    planner->is_adding = cause == 0;
    return cause == 0 || fail(error, ERROR_TRANSIENT, "cannot start a thread: %s", strerror(cause));
}

static bool scan(Planner *planner, const Requests *requests, Error *error)
{
    Session *session = planner->session;
    Tracker *tracker = &session->tracker;
    Millis began = clock_now();
    Catalog catalog;
    bool ok;

    if (!source_read_catalog(&session->source, planner->connection, &catalog, error))
        return false;
    catalog_warn_left_out(&catalog);
    ok = keep_publication(planner, &catalog, error) &&
         hazards_warn(planner->connection, &session->config->source, &catalog, error) &&
         tracker_compare(tracker, planner->connection, &catalog, error);
    planner->next_scan = began + (clock_now() - began) * SCAN_REST_FACTOR;
    planner->scans_owed += tracker->needs_scan && planner->scans_owed == 0;
    for (size_t i = 0; ok && i < requests->count; i++)
        ok = serve(planner, requests->items[i], &catalog, error);
    tracker->plan_changed |= requests->count > 0;
    catalog_free(&catalog);
    return ok && tracker_flush(tracker, error);
}

/*
 * The catalog changes only when the WAL does. Each move earns two scans, since a commit is streamed
 * before it is visible.
 */
static bool scan_is_due(Planner *planner)
{
    Lsn lsn = planner->session->state.position.lsn;

    if (lsn != planner->scanned_at)
        planner->scans_owed = 2;
    if (planner->scans_owed == 0 || clock_now() < planner->next_scan)
        return false;
    planner->scanned_at = lsn;
    planner->scans_owed--;
    return true;
}

static bool read_requests(Planner *planner, Requests *requests, Error *error)
{
    Sink *sink = planner->session->sink;
    Position *position = &planner->session->state.position;
    int64_t served = position->request_offset;
    int64_t end = served;
    bool ok = true;

    /* Trouble with Kafka is for the next commit to find; the requests will keep. */
    if (!sink->ops->count_requests(sink, &end, error))
        log_debug("%s", error->message);
    else if (end < served)
        ok = session_end_for("the log of snapshot requests has been deleted", error);
    else if (end > served)
        ok = sink->ops->read_requests(sink, &served, collect_request, requests, error);
    position_pass_requests(position, served);
    return ok;
}

Millis planner_deadline(const Planner *planner)
{
    const Tracker *tracker = &planner->session->tracker;
    Millis soon = planner->last_round + TRACKING_INTERVAL;

    if (tracker_has_announcements(tracker))
        return millis_min(planner->next_requests, soon);
    if (tracker->has_sighted)
        return millis_min(planner->next_requests,
                          soon > planner->next_scan ? soon : planner->next_scan);
    if (tracker->due_since != 0)
        return millis_min(planner->next_requests,
                          soon > tracker->quiet_at ? soon : tracker->quiet_at);
    return planner->next_requests;
}

/*
 * Where the catalog is compared, a decision or a truncate rests on a look that was taken after all
 * that the stream has published. A table may have taken a name since the look before.
 */
static bool needs_fresh_look(Planner *planner, bool heals, bool *needs, Error *error)
{
    Session *session = planner->session;
    const Position *position = &session->state.position;
    bool truncates = session->tracker.has_truncates && position->lsn >= session->tracker.publish_at;

    *needs = position->tracking.method == TRACKING_CATALOG && (heals || truncates);
    return !*needs || !truncates || position->last_commit.xid == 0 ||
           open_transactions_await_visible(planner->connection, position->last_commit.xid,
                                           session->config->source.allow_synchronous, error);
}

bool planner_make_round(Planner *planner, Error *error)
{
    Tracker *tracker = &planner->session->tracker;
    bool is_regular = clock_now() >= planner->next_requests;
    Requests requests = {0};
    bool heals = false;
    bool looks = false;
    bool ok = (!is_regular || read_requests(planner, &requests, error)) &&
              tracker_check_heal(tracker, planner->connection, &heals, error) &&
              needs_fresh_look(planner, heals, &looks, error);

    if (ok && (looks || requests.count > 0 ||
               ((is_regular || tracker->has_sighted) && scan_is_due(planner)))) {
        ok = scan(planner, &requests, error) &&
             tracker_check_heal(tracker, planner->connection, &heals, error);
        looks = true;
    }
    tracker->has_sighted &= !looks && clock_now() < planner->next_scan;
    ok = ok && (!heals || tracker_heal(tracker, planner->connection, error));
    if (looks || !tracker->has_truncates ||
        planner->session->state.position.tracking.method == TRACKING_PLUGIN)
        ok = ok && tracker_announce(tracker, error);
    while (requests.count > 0)
        message_free(requests.items[--requests.count]);
    free(requests.items);
    planner->last_round = clock_now();
    if (is_regular)
        planner->next_requests = planner->last_round + ROUND_INTERVAL;
    return ok;
}
