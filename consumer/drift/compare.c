/*
 * Makes changes out of the catalog and the settings, for what no plugin reports.
 *
 * The catalog is ahead of the stream, and shows only the sum of all DDL since the last look. Two
 * things make up for that. A table's fingerprint tells of changes that were undone. And the rows
 * that are streamed under other names or another key than the outline has count as a change of
 * their own; see sighting.c.
 *
 * Where the plugin reports DDL, the catalog is compared only when the settings have changed, and
 * only for that: what has moved or gone is left to the stream.
 */
#include <stdlib.h>

#include "drift/survey.h"
#include "drift/tracker.h"
#include "event/message.h"
#include "pattern.h"
#include "postgres/server.h"
#include "snapshot/plan.h"
#include "widening.h"

typedef struct Comparison {
    Tracker *tracker;
    const Catalog *catalog;
    bool selection_is_new;
    bool only_settings;
    bool keeps_fingerprints;
} Comparison;

/* Takes `before`, which may be NULL like `after`. */
static Change *add_change(const Comparison *comparison, uint32_t id, Outline *before,
                          const Outline *after)
{
    TableChange *sent = xcalloc(1, sizeof(*sent));
    Change *change;

    walferry__v1__table_change__init(sent);
    sent->id = id;
    sent->before = before;
    sent->after = after != NULL ? message_copy(&after->base) : NULL;
    change = tracker_add(comparison->tracker, sent);
    change->is_ahead = !comparison->only_settings;
    change->is_listed = comparison->catalog->is_listed_by_user;
    return change;
}

/* A table is delivered only if it is followed, whatever its last outline says. */
static Outline *read_before(const TableState *table)
{
    Outline *outline = table != NULL ? table_state_outline(table) : NULL;

    if (outline != NULL && !is_followed(table))
        outline->selected = false;
    return outline;
}

static bool was_rewritten(const Fingerprint *before, const Fingerprint *after)
{
    return before->file != after->file && (after->toast == 0 || before->toast != after->toast);
}

/*
 * Sets the flags that the plugin would. VACUUM FULL writes a missing value into the rows, and so
 * hides that a new column had one.
 */
static void flag_columns(const Outline *before, const Fingerprint *earlier, Surveyed *now)
{
    const Fingerprint *present = &now->fingerprint;

    for (size_t i = 0; i < now->outline.n_columns; i++) {
        ColumnOutline *column = now->outline.columns[i];
        const ColumnOutline *was = outline_find_column(before, &now->outline, column);
        const ColumnFingerprint *print = NULL;
        uint32_t count;

        if (was == NULL)
            column->filled =
                now->has_missing[i] || earlier == NULL || earlier->file != present->file;
        for (size_t k = 0; earlier != NULL && k < earlier->n_columns && k < before->n_columns; k++)
            print = before->columns[k] == was ? earlier->columns[k] : print;
        if (print == NULL)
            continue;
        count = print->label_count;
        column->recomputed = was_rewritten(earlier, present) &&
                             print->version != present->columns[i]->version &&
                             !type_is_widened(was->plain_type_id, column->plain_type_id);
        column->respelled = was->type_id == column->type_id &&
                            (print->attributes != present->columns[i]->attributes ||
                             print->labels != survey_hash_labels(now->labels[i], &count));
    }
}

static const char *find_missed(const Comparison *comparison, const Outline *before,
                               const Fingerprint *earlier, const Surveyed *now)
{
    const Selection *selection = &comparison->tracker->config->source.selection;
    const Fingerprint *present = &now->fingerprint;
    bool has_publication = comparison->catalog->publication_id != 0;

    if (earlier->membership != present->membership &&
        (has_publication || before->root_id == now->outline.root_id))
        return has_publication ? "it has left the publication or its parent for a time, or has "
                                 "another filter there"
                               : "it was detached for a time";
    if (earlier->name_version != present->name_version && earlier->owners == present->owners &&
        before->root_id == now->outline.root_id &&
        names_have_same_table(outline_names(before), outline_names(&now->outline)) &&
        (selection_goes_by_name(selection) || (has_publication && now->can_be_unlogged)))
        return "it had another name for a time";
    return NULL;
}

static void explain_absence(const Comparison *comparison, const Surveyed *now, bool was_followed,
                            Change *change)
{
    const LeftOut *left_out = &now->found->left_out;
    Buffer sql = {0};

    if (left_out->words != NULL) {
        change->absence = xstrdup(left_out->words);
        change->remedy = xstrdup(left_out->remedy != NULL ? left_out->remedy : "walferry doctor");
    } else if (now->found->is_exception && !was_followed) {
        change->absence = xstrdup("it has taken the name of a published table, but is an "
                                  "exception in the publication");
        change->remedy = xstrdup("walferry doctor");
    } else if (comparison->catalog->is_listed_by_user && !was_followed) {
        buffer_add_text(&sql, "ALTER PUBLICATION ");
        sql_add_identifier(&sql, comparison->tracker->config->source.publication);
        buffer_add_text(&sql, " ADD TABLE ONLY ");
        sql_add_own_name(&sql, outline_names(&now->outline));
        change->absence =
            xstrdup("it has taken the name of a published table, but not its place in "
                    "the publication");
        change->remedy = buffer_take_text(&sql);
    }
}

/* 0.1.0 stored no outline, so the table is taken as it is now. */
static void adopt(const Comparison *comparison, const Surveyed *now)
{
    Tracker *tracker = comparison->tracker;
    TableState *table = state_change_table(tracker->state, now->found->id);

    table_state_set_outline(table, &now->outline);
    table->topic = tracker_topic_of(tracker, outline_names(&now->outline));
    /* 0.1.0 did not note which tables had had rows on standard output. */
    table->schema_hash |= tracker->config->sink.to_stdout;
    if (comparison->keeps_fingerprints)
        message_pack(&now->fingerprint.base, &table->fingerprint);
}

static void compare_table(const Comparison *comparison, Surveyed *now)
{
    Tracker *tracker = comparison->tracker;
    uint32_t id = now->found->id;
    const TableState *table = id_map_find(&tracker->state->tables, id);
    Outline *before = read_before(table);
    bool is_unpublished = now->outline.selected && !now->outline.unlogged && !now->found->selected;
    bool stays = outline_is_delivered(before) && now->found->selected &&
                 home_is_same(home_of(tracker_layout(tracker), id, before),
                              home_of(tracker_layout(tracker), id, &now->outline));
    Fingerprint *earlier = NULL;
    Change *change;

    if (is_followed(table) && before == NULL)
        adopt(comparison, now);
    if (is_followed(table) && before == NULL && !now->found->selected) {
        before = message_copy(&now->outline.base);
        before->selected = true;
        before->unlogged = false;
    } else if (is_followed(table) && (before == NULL || (comparison->only_settings && !stays))) {
        message_free(before);
        return;
    }
    if (is_followed(table) && table->fingerprint.size > 0)
        earlier = message_unpack(&walferry__v1__fingerprint__descriptor,
                                 buffer_bytes(&table->fingerprint));
    if (stays && !comparison->only_settings)
        flag_columns(before, earlier, now);
    now->outline.selected &= !is_unpublished;
    change = add_change(comparison, id, before, &now->outline);
    change->by_settings =
        comparison->selection_is_new &&
        (!outline_is_delivered(before) ||
         !selection_has_table(&tracker->config->source.selection, before->schema, before->name));
    change->is_born = now->is_born && before == NULL && !comparison->selection_is_new &&
                      (table == NULL || table->coverage == COVERAGE_UNKNOWN);
    change->joins =
        !outline_is_delivered(before) &&
        plan_lacks_rows(tracker->config, table,
                        comparison->selection_is_new || comparison->catalog->joins_late);
    if (is_unpublished)
        explain_absence(comparison, now, outline_is_delivered(before), change);
    if (!stays && !comparison->selection_is_new)
        change->is_rewritten = earlier != NULL ? was_rewritten(earlier, &now->fingerprint)
                                               : now->is_rewritten_in_place;
    if (stays && earlier != NULL) {
        change->missed = find_missed(comparison, before, earlier, now);
        if (was_rewritten(earlier, &now->fingerprint) && now->can_be_unlogged &&
            table->truncated_by != now->xid)
            change->file_xid = now->xid;
    }
    if (comparison->keeps_fingerprints)
        message_pack(&now->fingerprint.base, &change->fingerprint);
    message_free(earlier);
}

static bool take_surveyed(void *context, Surveyed *now, Error *error)
{
    const Comparison *comparison = context;
    bool *kept = xcalloc(now->outline.n_columns, sizeof(bool));
    Rulebook *rules = comparison->tracker->rules;
    Lsn seen_by = 0;
    bool ok =
        (!rules->is_in_use || server_read_committed_end(rules->connection, &seen_by, error)) &&
        rulebook_shape_outline(rules, now->found->id, &now->outline, &now->roster, seen_by, kept,
                               error);

    if (ok) {
        surveyed_keep_columns(now, kept);
        compare_table(comparison, now);
    }
    free(kept);
    return ok;
}

static bool needs_reading(const Comparison *comparison, const CatalogTable *found)
{
    const Tracker *tracker = comparison->tracker;
    const TableState *table = id_map_find(&tracker->state->tables, found->id);

    if (table != NULL && (is_followed(table) || table->drift.stage != DRIFT_NONE))
        return comparison->selection_is_new || is_followed(table) != found->selected ||
               survey_stored_version(table) != found->version;
    if (found->selected)
        return true;
    /* A table that is not delivered matters only if it has taken the name of one that was. */
    return state_find_remains(tracker->state, found->schema, found->name) != NULL &&
           found->root_id == found->id &&
           remains_are_foreign(state_find_remains(tracker->state, found->schema, found->name),
                               found->id, false) &&
           selection_has_table(&tracker->config->source.selection, found->schema, found->name) &&
           (found->unlogged || found->left_out.words != NULL || found->is_exception ||
            comparison->catalog->is_listed_by_user);
}

/* Adds a change for each table that is gone, or whose stored name the settings no longer select. */
static void add_departures(const Comparison *comparison)
{
    Tracker *tracker = comparison->tracker;
    const TableState *table;

    for (uint32_t id = 0; (table = id_map_next(&tracker->state->tables, id)) != NULL;) {
        bool is_gone = catalog_find(comparison->catalog, id = table->id) == NULL;
        Outline *before = NULL;

        if ((is_followed(table) || table->drift.stage != DRIFT_NONE) &&
            (is_gone || comparison->only_settings))
            before = read_before(table);
        if (is_gone && !comparison->only_settings)
            rulebook_note_drop(tracker->rules, id, comparison->catalog->wal_end);
        if (before != NULL && !comparison->only_settings)
            (void)add_change(comparison, id, before, NULL);
        else if (before != NULL && !selection_has_table(&tracker->config->source.selection,
                                                        before->schema, before->name))
            add_change(comparison, id, before, NULL)->by_settings = true;
        else
            message_free(before);
    }
}

/*
 * An exception that is lifted leaves no trace in the catalog, and its table would pass for one that
 * has been streamed since its creation. So the state remembers the table.
 */
static void remember_exceptions(Tracker *tracker, const Catalog *catalog)
{
    for (size_t i = 0; i < catalog->count; i++) {
        const CatalogTable *found = &catalog->tables[i];

        if (found->is_exception && id_map_find(&tracker->state->tables, found->id) == NULL)
            state_change_table(tracker->state, found->id)->coverage = COVERAGE_LEFT_OUT;
    }
}

static bool apply(Tracker *tracker, Connection *connection, Error *error)
{
    Lsn end;

    return tracker->change_count == 0 || (server_read_committed_end(connection, &end, error) &&
                                          tracker_apply(tracker, end, false, error));
}

static bool compare(Comparison *comparison, Connection *connection, Error *error)
{
    Tracker *tracker = comparison->tracker;
    const Catalog *catalog = comparison->catalog;
    const CatalogTable **wanted = xcalloc(catalog->count, sizeof(CatalogTable *));
    IdMap moved_to = {0};
    size_t count = 0;
    bool ok;

    /* The dropped tables go first, so that their remains tell which successors to read. */
    tracker->needs_scan = false;
    ok = comparison->only_settings ||
         tracker_find_moves(tracker, connection, catalog, &moved_to, error);
    if (ok)
        add_departures(comparison);
    ok = ok && apply(tracker, connection, error);
    for (size_t i = 0; i < catalog->count; i++) {
        if (needs_reading(comparison, &catalog->tables[i]))
            wanted[count++] = &catalog->tables[i];
    }
    ok = ok &&
         survey_read(connection, &tracker->config->source.selection, catalog, wanted, count,
                     take_surveyed, comparison, error) &&
         apply(tracker, connection, error);
    free(wanted);
    if (ok && !comparison->only_settings) {
        remember_exceptions(tracker, catalog);
        tracker_mark_moves(tracker, catalog, &moved_to);
        tracker_settle_sightings(tracker, catalog);
    }
    id_map_clear(&moved_to, free);
    return ok && tracker_flush(tracker, error);
}

static void follow_routes(Tracker *tracker, TableState *table, const Outline *outline)
{
    uint64_t topic = tracker_topic_of(tracker, outline_names(outline));
    size_t count = tracker->state->topics.count;
    const TopicState **known;
    bool has_records = false;
    Harm harm = {0};

    if (topic == table->topic)
        return;
    state_change_table(tracker->state, table->id)->topic = topic;
    if (!table_has_published_rows(table) || tracker->config->sink.to_stdout)
        return;
    known = (const TopicState **)name_map_items(&tracker->state->topics);
    for (size_t i = 0; i < count; i++)
        has_records |= known[i]->least_end > 0 && hash_text(HASH_START, known[i]->name) == topic;
    free(known);
    harm_add(&harm, has_records, "its rows go to another topic now");
    tracker_note(tracker, table, &harm);
}

/* The rows that a filter has spared were kept on purpose, so only an operator removes them. */
static void follow_filters(Tracker *tracker, TableState *table, const Tracking *before)
{
    const Tracking *now = &tracker->state->position.tracking;
    uint32_t gained = before->omitted_operations & ~now->omitted_operations;
    bool has_other_origins =
        before->omitted_origins != 0 && before->omitted_origins != now->omitted_origins;
    bool spares_rows = has_other_origins || (gained & (1U << OP_DELETE | 1U << OP_TRUNCATE)) != 0;
    Harm harm = {0};

    if ((gained == 0 && !has_other_origins) || table->is_outbox)
        return;
    harm_add(&harm, spares_rows && table_has_published_rows(table),
             "changes that were left out so far are published now");
    table->was_born_empty = false;
    tracker_note(tracker, table, &harm);
    table->drift.spares_rows |= spares_rows;
}

/* Stores the filters of these settings and this publication, and follows any change of them. */
static void follow_settings(Tracker *tracker, const Catalog *catalog, TrackingMethod method,
                            bool at_start)
{
    const Selection *selection = &tracker->config->source.selection;
    State *state = tracker->state;
    Tracking before = state->position.tracking;
    Tracking now = {.heals = before.heals,
                    .method = method,
                    .compared_at = state->position.lsn,
                    .truncates_dropped = tracker->config->source.on_drop == ON_DROP_TRUNCATE};
    TableState *table;

    for (Op op = OP_INSERT; op <= OP_TRUNCATE; op++) {
        if (!selection_has_operation(selection, op_name(op)) ||
            strstr(catalog->unpublished, op_name(op)) != NULL)
            now.omitted_operations |= 1U << op;
    }
    if (!pattern_list_is_empty(selection->origins) ||
        !pattern_list_is_empty(selection->exclude_origins))
        now.omitted_origins =
            hash_text(hash_text(HASH_START, selection->origins), selection->exclude_origins) | 1;
    position_set_tracking(&state->position, now);
    if (!at_start && now.omitted_operations == before.omitted_operations)
        return;
    for (uint32_t id = 0; (table = id_map_next(&state->tables, id)) != NULL; id = table->id) {
        Outline *outline = followed_outline(table);

        if (outline != NULL) {
            follow_routes(tracker, table, outline);
            follow_filters(tracker, table, &before);
        }
        message_free(outline);
    }
}

bool tracker_begin(Tracker *tracker, Connection *connection, Catalog *catalog,
                   TrackingMethod method, bool selection_is_new, Error *error)
{
    Comparison comparison = {.tracker = tracker,
                             .catalog = catalog,
                             .selection_is_new = selection_is_new,
                             .only_settings =
                                 method == TRACKING_PLUGIN &&
                                 tracker->state->position.tracking.method == TRACKING_PLUGIN,
                             .keeps_fingerprints = method == TRACKING_CATALOG};

    plan_follow_mode(tracker->state, tracker->config);
    follow_settings(tracker, catalog, method, true);
    tracker_resume(tracker);
    if (comparison.only_settings && !selection_is_new)
        return true;
    return (comparison.only_settings || survey_read_versions(connection, catalog, error)) &&
           compare(&comparison, connection, error);
}

bool tracker_compare(Tracker *tracker, Connection *connection, Catalog *catalog, Error *error)
{
    Comparison comparison = {.tracker = tracker, .catalog = catalog, .keeps_fingerprints = true};

    if (tracker->state->position.tracking.method == TRACKING_PLUGIN)
        return true;
    follow_settings(tracker, catalog, TRACKING_CATALOG, false);
    return survey_read_versions(connection, catalog, error) &&
           compare(&comparison, connection, error);
}
