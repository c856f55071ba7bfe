/*
 * Notices rows that have moved from one partition to another with no delete logged.
 *
 * MERGE PARTITIONS and SPLIT PARTITION detach the old leaves, insert their rows into new tables,
 * attach those, and drop the old ones, in one transaction. The new leaves are then copied, which
 * replaces the old rows by their keys. With no key, and with source.on_drop = keep, subscribers
 * would hold each row twice.
 *
 * Loading a new partition while an old one is retired looks the same, and its old rows are kept on
 * purpose. So nothing is truncated: the table is marked, and an operator decides.
 */
#include <stdlib.h>

#include "drift/survey.h"
#include "drift/tracker.h"
#include "event/message.h"
#include "observe/log.h"

#define CAUSE "rows may have moved between its partitions, and have no key to replace the old ones"

static bool keeps_dropped_rows(const Tracker *tracker)
{
    return tracker->config->source.on_drop != ON_DROP_TRUNCATE;
}

/* The newest leaf carries the mark, since it is the last that will be dropped. */
static void mark_root(Tracker *tracker, uint32_t root_id, const char *schema, const char *name)
{
    TableState *newest = NULL;
    TableState *table;
    Harm harm = {0};

    for (uint32_t id = 0; (table = tracker_next_outlined(tracker, id)) != NULL; id = table->id) {
        if (table->root_id == root_id)
            newest = table;
    }
    if (newest == NULL) {
        log_warning("table \"%s\".\"%s\" may be stale: " CAUSE "; once its partitions are "
                    "published, run `walferry snapshot --truncate` for it",
                    schema, name);
        return;
    }
    harm_add(&harm, true, CAUSE);
    tracker_note(tracker, newest, &harm);
    newest->drift.spares_rows = true;
}

void tracker_check_reported_move(Tracker *tracker, const TableChange *sent, Lsn at)
{
    const Outline *after = sent->after;
    const Remains *remains = state_find_remains(tracker->state, after->schema, after->name);

    if (!sent->is_new || sent->is_empty || after->n_key > 0 || after->root_id == sent->id ||
        !keeps_dropped_rows(tracker))
        return;
    for (size_t i = 0; remains != NULL && i < remains->holder_count; i++) {
        const Holder *holder = remains->holders[i];

        if (holder->root_id == after->root_id && holder->id != sent->id && holder->left_at == at) {
            mark_root(tracker, after->root_id, after->schema, after->name);
            return;
        }
    }
}

/* Adds the roots of the keyless leaves that have been followed, and that the catalog lacks. */
static void find_bereft_roots(const Tracker *tracker, const Catalog *catalog, IdMap *roots)
{
    const TableState *table;

    for (uint32_t id = 0; (table = id_map_next(&tracker->state->tables, id)) != NULL;
         id = table->id) {
        Outline *outline = is_followed(table) && catalog_find(catalog, table->id) == NULL
                               ? table_state_outline(table)
                               : NULL;

        if (outline != NULL && outline->n_key == 0 && outline->root_id != table->id)
            id_map_add_id(roots, outline->root_id);
        message_free(outline);
    }
}

bool tracker_find_moves(const Tracker *tracker, Connection *connection, const Catalog *catalog,
                        IdMap *leaves, Error *error)
{
    IdMap roots = {0};
    bool ok = true;

    if (keeps_dropped_rows(tracker))
        find_bereft_roots(tracker, catalog, &roots);
    for (size_t i = 0; ok && roots.count > 0 && i < catalog->count; i++) {
        const CatalogTable *found = &catalog->tables[i];
        bool may_have_taken = false;

        if (id_map_find(&roots, found->root_id) == NULL ||
            is_followed(id_map_find(&tracker->state->tables, found->id)))
            continue;
        ok = survey_may_hold_moved_rows(connection, found->id, &may_have_taken, error);
        if (may_have_taken) {
            id_map_add_id(leaves, found->id);
            free(id_map_remove(&roots, found->root_id));
        }
    }
    id_map_clear(&roots, free);
    return ok;
}

void tracker_mark_moves(Tracker *tracker, const Catalog *catalog, const IdMap *leaves)
{
    for (const uint32_t *id = id_map_next(leaves, 0); id != NULL; id = id_map_next(leaves, *id)) {
        const CatalogTable *found = catalog_find(catalog, *id);

        mark_root(tracker, found->root_id, found->schema, found->name);
    }
}
