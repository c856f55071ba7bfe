/*
 * What streamed rows show of their tables.
 *
 * A row that comes under other names or another key than its table's outline has is a sighting.
 * Where the catalog is compared, sightings are all that is seen of DDL that was undone between two
 * looks, and they are stored until the next look. With our plugin they have one cause: ALTER SCHEMA
 * locks no table, so a row that was written under the old name can commit after the rename.
 */
#include "drift/tracker.h"
#include "event/message.h"

enum { MAX_SIGHTING_BYTES = 8192, SIGHTING_FIELD = 1 };

/*
 * The table may have been at its present home before it was sighted at the other, and then its
 * deletes have gone astray. A truncate before its copy costs nothing. Where none may be sent, a
 * home that the table is known to have left is trusted to have been the earlier one.
 */
static bool may_have_returned(const Tracker *tracker, uint32_t id, Home sighted)
{
    return tracker_may_truncate(tracker) ||
           !remains_have_table(
               state_find_remains(tracker->state, sighted.names.schema, sighted.names.name), id);
}

/* `has_kept_name` says that the root still has the name under which the table was sighted. */
static void judge_sighting(Tracker *tracker, TableState *table, const Outline *sighted,
                           bool has_kept_name)
{
    Outline *outline = followed_outline(table);
    Home home = home_of(tracker_layout(tracker), table->id, sighted);
    Home own = outline != NULL ? home_of(tracker_layout(tracker), table->id, outline) : home;
    Harm harm = {0};

    if (outline != NULL && home_is_leaf(home) && home_is_leaf(own) &&
        (names_have_same_table(home.names, own.names) ||
         tracker->state->position.tracking.method == TRACKING_PLUGIN))
        home.root_id = own.root_id;
    if (outline == NULL || !home_is_same(home, own)) {
        harm_add(&harm, may_have_returned(tracker, table->id, home),
                 "some of its rows were published under another name");
        tracker_note_remains(tracker, table->id, home,
                             tracker_topic_of(tracker, outline_names(sighted)), !has_kept_name);
    } else if (!outline_has_same_key(sighted, outline)) {
        harm_add(&harm, true, "some of its rows were published under another key");
    }
    if (outline != NULL && harm.lacks_rows)
        tracker_note(tracker, table, &harm);
    message_free(outline);
}

/*
 * A table that the catalog lacks may have been streamed before it could be seen. So it counts as
 * dropped only once it is still missing after the stream has passed that look.
 */
static bool is_settled(const Tracker *tracker, TableState *table, const Catalog *catalog)
{
    const CatalogTable *found = catalog_find(catalog, table->id);

    if (found != NULL) {
        table->missing_since = 0;
        return !found->selected || is_followed(table);
    }
    if (table->missing_since != 0)
        return tracker->state->position.lsn >= table->missing_since;
    table->missing_since = catalog->wal_end;
    return false;
}

void tracker_settle_sightings(Tracker *tracker, const Catalog *catalog)
{
    State *state = tracker->state;
    TableState *table;

    for (uint32_t id = 0; (table = id_map_next(&state->tables, id)) != NULL;) {
        bool is_spent = !is_outlined(table) && table->drift.stage == DRIFT_NONE &&
                        !(tracker->config->sink.schema_changes && table->news != 0);
        WireReader reader = wire_reader(table->sightings.data, table->sightings.size);
        const CatalogTable *found = catalog_find(catalog, table->id);
        WireField field;

        id = table->id;
        is_spent &= found == NULL || !found->is_exception;
        if (table->sightings.size == 0 && !is_spent)
            continue;
        if (!is_settled(tracker, table, catalog)) {
            tracker->needs_scan = true;
            continue;
        }
        while (wire_next(&reader, &field)) {
            Outline *sighted = outline_unpack((Bytes){field.data, field.size});

            if (sighted != NULL)
                judge_sighting(
                    tracker, table, sighted,
                    found != NULL &&
                        names_have_same_table((TableNames){found->schema, found->name, "", ""},
                                              outline_names(sighted)));
            message_free(sighted);
        }
        buffer_free(&state_change_table(state, id)->sightings);
        table->sighted_hash = 0;
        if (is_spent && !(is_followed(table) && found != NULL)) {
            tracker->plan_changed |= table->copy.pending || table->rereads.size > 0;
            state_remove_table(state, id);
        }
    }
}

/* A truncate gives a table a new file, and then that is no reason for doubt. */
static void see_truncate(Tracker *tracker, const Event *truncate)
{
    uint32_t truncated = truncate->table->id;
    bool is_root = id_map_find(&tracker->state->tables, truncated) == NULL;
    TableState *table;

    for (uint32_t id = is_root ? 0 : truncated - 1;
         (table = id_map_next(&tracker->state->tables, id)) != NULL; id = table->id) {
        if (table->id == truncated || table->root_id == truncated) {
            state_change_table(tracker->state, table->id)->truncated_by = (uint32_t)truncate->xid;
            if (table->drift.is_doubt && table->drift.stage == DRIFT_DUE &&
                table->drift.file_xid == table->truncated_by && table_stale(table) == NULL)
                drift_clear(&table->drift);
        }
        if (!is_root)
            return;
    }
}

static void add_sighting(Tracker *tracker, TableState *table, const Outline *sighted)
{
    Buffer *list = &state_change_table(tracker->state, table->id)->sightings;
    Buffer packed = {0};

    message_pack(&sighted->base, &packed);
    if (list->size >= MAX_SIGHTING_BYTES && is_outlined(table))
        tracker_doubt(tracker, table, "its name or its key has changed too often to follow");
    else if (list->size == 0 || memmem(list->data, list->size, packed.data, packed.size) == NULL)
        buffer_end_at(list, wire_put_bytes(buffer_room(list, WIRE_MAX_HEADER + packed.size),
                                           SIGHTING_FIELD, packed.data, packed.size));
    buffer_free(&packed);
    tracker->needs_scan = tracker->has_sighted = true;
}

static void see_description(Tracker *tracker, const Event *change)
{
    TableState *table = id_map_find(&tracker->state->tables, change->table->id);
    Outline *sighted;
    Outline *outline;

    if (change->op == OP_TRUNCATE || change->op == OP_TRUNCATE_PARTITION)
        see_truncate(tracker, change);
    if (!op_is_row(change->op) || (table != NULL && table->sighted_hash == change->table->hash))
        return;
    if (table == NULL)
        table = state_change_table(tracker->state, change->table->id);
    table->sighted_hash = change->table->hash;
    sighted = outline_of_key(change->table);
    outline = followed_outline(table);
    if (outline == NULL || !names_have_same_table(outline_names(outline), outline_names(sighted)) ||
        !names_have_same_leaf(outline_names(outline), outline_names(sighted)) ||
        !outline_has_same_key(sighted, outline))
        add_sighting(tracker, table, sighted);
    message_free(outline);
    message_free(sighted);
}

/* With DDL in the stream, the outline is up to date, so a sighting is judged at once. */
static void see_schema(Tracker *tracker, const Event *row)
{
    TableState *table = id_map_find(&tracker->state->tables, row->table->id);
    uint64_t in_this_transaction = row->table->hash ^ row->id.commit_lsn;
    Outline *outline;

    if (table != NULL &&
        (table->sighted_hash == row->table->hash || table->sighted_hash == in_this_transaction))
        return;
    table = state_change_table(tracker->state, row->table->id);
    outline = followed_outline(table);
    if (outline != NULL && strcmp(outline->schema, row->table->schema) == 0 &&
        strcmp(outline->leaf_schema, table_names(row->table).leaf_schema) == 0) {
        table->sighted_hash = row->table->hash;
    } else {
        Outline *sighted = outline_of_key(row->table);

        judge_sighting(tracker, table, sighted,
                       outline != NULL &&
                           names_have_same_table(outline_names(outline), outline_names(sighted)));
        table->sighted_hash = in_this_transaction;
        message_free(sighted);
    }
    message_free(outline);
}

static void see_unidentified_row(Tracker *tracker, const Event *change)
{
    TableState *table = id_map_find(&tracker->state->tables, change->table->id);

    if (is_outlined(table) && !table->drift.has_dead_rows &&
        !(table->drift.stage != DRIFT_NONE && tracker_omits(tracker, OP_DELETE)))
        tracker_doubt(tracker, table,
                      "an update or delete did not say which row it changed, so the table first "
                      "needs a primary key or REPLICA IDENTITY FULL");
}

/* A change that has no record in this layout leaves subscribers with rows that the table lacks. */
static void see_unsendable(Tracker *tracker, const Event *change)
{
    const Layout *layout = tracker_layout(tracker);
    bool is_truncate = change->op == OP_TRUNCATE || change->op == OP_TRUNCATE_PARTITION;
    uint32_t id = change->table->id;
    TableState *table;
    const char *cause = NULL;

    if (is_truncate && !layout_carries_truncate(layout, change->op))
        cause = "it was truncated, which its records cannot say";
    else if (change->op == OP_DELETE && change->keyless && layout->is_flat &&
             tracker->config->sink.flat_deletes == FLAT_DELETES_TOMBSTONE)
        cause = "a row was deleted, and a flat delete needs a key";
    for (uint32_t next = change->op == OP_TRUNCATE ? 0 : id - 1;
         cause != NULL && (table = id_map_next(&tracker->state->tables, next)) != NULL;
         next = table->id) {
        if ((table->id == id || table->root_id == id) && is_followed(table) &&
            table_has_published_rows(table) && !(table->drift.has_dead_rows && !is_truncate))
            tracker_doubt(tracker, table, cause);
        if (change->op != OP_TRUNCATE)
            break;
    }
}

/* Once in a transaction is enough, since healing waits until the stream has caught up. */
static void see_doubtful_row(Tracker *tracker, const Event *change)
{
    TableState *table = id_map_find(&tracker->state->tables, change->table->id);
    Harm harm = {0};

    if (!is_outlined(table) ||
        (tracker->doubted_at == change->id.commit_lsn && tracker->doubted_table == table->id))
        return;
    tracker->doubted_at = change->id.commit_lsn;
    tracker->doubted_table = table->id;
    harm_add(&harm, false,
             "some of its rows lack a column that could not be told from a hidden one");
    tracker_note(tracker, table, &harm);
}

bool tracker_see_change(Tracker *tracker, const Event *streamed, Error *error)
{
    const TableShape *shape = rulebook_shape(tracker->rules, streamed, error);
    const Event *change = streamed;
    Event published;

    if (shape == NULL)
        return false;
    if (shape->table != NULL) {
        published = *streamed;
        published.table = shape->table;
        published.keyless =
            shape->table->key_count == 0 || (streamed->keyless && !shape->has_derived_key);
        change = &published;
    }
    if (tracker->state->position.tracking.method == TRACKING_CATALOG)
        see_description(tracker, change);
    else if (op_is_row(change->op))
        see_schema(tracker, change);
    if (change->keyless && change->before.count == 0 &&
        (change->op == OP_UPDATE || change->op == OP_DELETE))
        see_unidentified_row(tracker, change);
    else if (change->op != OP_INSERT && change->op != OP_UPDATE)
        see_unsendable(tracker, change);
    if (shape->is_doubtful && op_is_row(change->op))
        see_doubtful_row(tracker, change);
    return !tracker->plan_changed || tracker_flush(tracker, error);
}
