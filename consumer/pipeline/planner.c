#include "pipeline/planner.h"

#include <stdlib.h>

#include "observe/log.h"
#include "pattern.h"
#include "snapshot/plan.h"

#define ROUND_INTERVAL SECONDS(1)

/* A catalog of many tables is read so rarely that it takes a small share of the time. */
enum { SCAN_REST_FACTOR = 100 };

typedef struct Requests {
    Request *items;
    size_t count;
} Requests;

static bool collect_request(void *context, Bytes key, Bytes value)
{
    Requests *requests = context;

    (void)key;
    requests->items = xrealloc(requests->items, requests->count + 1, sizeof(Request));
    if (request_decode(value, &requests->items[requests->count]))
        requests->count++;
    else
        log_warning("skipped a snapshot request that cannot be read");
    return false;
}

/* Once for each root, which also clears the rows of leaves that are gone. */
static bool truncate_root(Planner *planner, const CatalogTable *found, IdMap *done, Error *error)
{
    Table root = {.id = found->root_id,
                  .schema = found->schema,
                  .name = found->name,
                  .leaf_schema = "",
                  .leaf_name = ""};

    if (id_map_find(done, root.id) != NULL)
        return true;
    id_map_add(done, xmemdup(&root.id, sizeof(root.id)));
    table_compute_hash(&root);
    return copier_publish_mark(planner->copier, OP_TRUNCATE, &root, error);
}

static bool serve(Planner *planner, const Request *request, const Catalog *catalog, Error *error)
{
    IdMap truncated = {0};
    size_t count = 0;
    bool ok = true;

    for (size_t i = 0; ok && i < catalog->count; i++) {
        const CatalogTable *table = &catalog->tables[i];
        const char *names[] = {table->schema, table->name};

        if (table->selected && pattern_list_matches(request->tables, names, 2)) {
            count++;
            plan_restart_copy(&planner->session->state, table->id, true);
            ok = !request->truncate || truncate_root(planner, table, &truncated, error);
        }
    }
    id_map_clear(&truncated, free);
    if (count == 0)
        log_warning("a snapshot of %s was requested, but no selected table matches",
                    request->tables);
    return ok;
}

static bool scan(Planner *planner, const Requests *requests, Error *error)
{
    Session *session = planner->session;
    Millis began = clock_now();
    Catalog catalog;
    bool changed;
    bool ok = true;

    if (!plugin_read_catalog(planner->connection, &catalog, error))
        return false;
    /* Nothing is written to the source while streaming. */
    session->must_prepare = catalog.needs_preparing && began >= session->may_prepare_at;
    planner->scans_owed += catalog.needs_preparing;
    catalog_warn_left_out(&catalog);
    changed = plan_follow_catalog(&session->state, session->config, &catalog, false);
    planner->next_scan = began + (clock_now() - began) * SCAN_REST_FACTOR;
    /* What an open transaction did to a table before it joined is never streamed. */
    if (changed && catalog.joins_late)
        ok = copier_await_open_transactions(planner->copier, error);
    for (size_t i = 0; ok && i < requests->count; i++)
        ok = serve(planner, &requests->items[i], &catalog, error);
    if (changed || requests->count > 0)
        copier_follow_plan(planner->copier);
    catalog_free(&catalog);
    return ok;
}

/* The catalog changes only when the WAL does, but a commit is streamed before it is visible. */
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

bool planner_make_round(Planner *planner, Error *error)
{
    Sink *sink = planner->session->sink;
    Position *position = &planner->session->state.position;
    Requests requests = {0};
    int64_t end = position->request_offset;
    bool ok = true;

    /* Trouble with Kafka is for the next commit to find; the requests will keep. */
    if (!sink->ops->count_requests(sink, &end, error))
        log_debug("%s", error->message);
    else if (end != position->request_offset)
        ok = sink->ops->read_requests(sink, &position->request_offset, collect_request, &requests,
                                      error);
    if (ok && (requests.count > 0 || scan_is_due(planner)))
        ok = scan(planner, &requests, error);
    while (requests.count > 0)
        free(requests.items[--requests.count].tables);
    free(requests.items);
    planner->next_round = clock_now() + ROUND_INTERVAL;
    return ok;
}
