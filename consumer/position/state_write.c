/* Writes the state, or what has changed in it, as records. */
#include <stdlib.h>

#include "position/state_records.h"

/* A larger state is renewed more rarely, so that renewals add at most one record for each write. */
enum { LEAST_RENEWAL_INTERVAL = 200 };

static void pack(const Walferry__V1__State *state, Buffer *out)
{
    Walferry__V1__Stored stored = WALFERRY__V1__STORED__INIT;

    stored.version = STATE_VERSION;
    stored.state.len = walferry__v1__state__get_packed_size(state);
    stored.state.data = xcalloc(stored.state.len, 1);
    (void)walferry__v1__state__pack(state, stored.state.data);
    stored.crc32 = bytes_crc32((Bytes){stored.state.data, stored.state.len});
    out->size = 0;
    out->size = walferry__v1__stored__pack(
        &stored, buffer_room(out, walferry__v1__stored__get_packed_size(&stored)));
    free(stored.state.data);
}

/* What one record holds. Any member may be zero. */
typedef struct Contents {
    Walferry__V1__Position *position;
    TableState *const *tables;
    size_t table_count;
    Remains *const *remains;
    size_t remains_count;
    LineageItem *const *lineages;
    size_t lineage_count;
} Contents;

static bool pack_contents(const Seal *seal, Contents contents, Buffer *out, Error *error)
{
    Walferry__V1__State state = WALFERRY__V1__STATE__INIT;
    bool ok = true;

    state.position = contents.position;
    state.tables = xcalloc(contents.table_count, sizeof(void *));
    state.remains = xcalloc(contents.remains_count, sizeof(void *));
    state.lineages = xcalloc(contents.lineage_count, sizeof(void *));
    for (size_t i = 0; ok && i < contents.table_count; i++) {
        state.tables[state.n_tables++] = table_state_store(contents.tables[i], seal, error);
        ok = state.tables[i] != NULL;
    }
    for (size_t i = 0; i < contents.remains_count; i++)
        state.remains[state.n_remains++] = remains_store(contents.remains[i]);
    for (size_t i = 0; i < contents.lineage_count; i++)
        state.lineages[state.n_lineages++] = contents.lineages[i]->lineage;
    if (ok)
        pack(&state, out);
    for (size_t i = 0; i < state.n_tables; i++)
        table_state_free_stored(state.tables[i]);
    for (size_t i = 0; i < state.n_remains; i++)
        free(state.remains[i]);
    free(state.tables);
    free(state.remains);
    free(state.lineages);
    return ok;
}

static bool pack_position(State *state, bool whole, Buffer *out, Error *error)
{
    Position *position = &state->position;
    Walferry__V1__Position stored = WALFERRY__V1__POSITION__INIT;
    Walferry__V1__Split split = WALFERRY__V1__SPLIT__INIT;
    Walferry__V1__Landmark landmark = WALFERRY__V1__LANDMARK__INIT;
    Walferry__V1__Filter filter = WALFERRY__V1__FILTER__INIT;
    Walferry__V1__Owner owner = WALFERRY__V1__OWNER__INIT;
    Walferry__V1__Tracking tracking = WALFERRY__V1__TRACKING__INIT;
    Walferry__V1__Shaping shaping = WALFERRY__V1__SHAPING__INIT;
    TableState **tables = whole ? (TableState **)id_map_items(&state->tables) : NULL;
    Remains **remains = whole ? (Remains **)name_map_items(&state->remains) : NULL;
    LineageItem **lineages = whole ? (LineageItem **)id_map_items(&state->lineages) : NULL;
    Contents contents = {.position = &stored};
    bool ok;

    split.commit_lsn = position->split_lsn;
    split.next_ordinal = position->split_ordinal;
    landmark.lsn = position->last_commit.lsn;
    landmark.xid = position->last_commit.xid;
    landmark.commit_time = position->last_commit.commit_time;
    landmark.selection = position->last_commit.selection;
    landmark.filter = &filter;
    filter.hash = position->filter.hash;
    filter.since = position->filter.since;
    owner.id = position->owner.id;
    owner.name = position->owner.name;
    owner.server_started = position->owner.server_started;
    owner.claimed = position->owner.claimed;
    tracking.heals = position->tracking.heals;
    tracking.method = (Walferry__V1__TrackingMethod)position->tracking.method;
    tracking.omitted_operations = position->tracking.omitted_operations;
    tracking.omitted_origins = position->tracking.omitted_origins;
    tracking.compared_at = position->tracking.compared_at;
    tracking.truncates_dropped = position->tracking.truncates_dropped;
    shaping.settings = position->shaping.settings;
    shaping.mask_key = position->shaping.mask_key;
    shaping.honours_publication = position->shaping.honours_publication;
    stored.system_id = position->system_id;
    stored.timeline = position->timeline;
    stored.timeline_start = position->timeline_start;
    stored.database_oid = position->database_oid;
    stored.database = position->database;
    stored.slot = position->slot;
    stored.epoch = position->epoch;
    stored.lsn = position->lsn;
    stored.split = position->split_lsn != 0 ? &split : NULL;
    stored.numbering = position->numbering;
    stored.landmark = &landmark;
    stored.owner = &owner;
    stored.table_count = position->table_count;
    stored.topic_count = position->topic_count;
    stored.remains_count = position->remains_count;
    stored.tracking = &tracking;
    stored.snapshot_sequence = position->snapshot_sequence;
    stored.request_offset = position->request_offset;
    stored.may_be_ahead = position->may_be_ahead;
    stored.repeats_until = position->repeats_until;
    stored.dropped = state->status == STATE_DROPPED;
    stored.lineage_count = position->lineage_count;
    stored.numbering_count = position->numbering_count;
    stored.shaping = shaping.settings != 0 ? &shaping : NULL;
    if (whole)
        contents = (Contents){&stored,
                              tables,
                              state->tables.count,
                              remains,
                              state->remains.count,
                              lineages,
                              state->lineages.count};
    ok = pack_contents(&state->seal, contents, out, error);
    free(tables);
    free(remains);
    free(lineages);
    return ok;
}

/*
 * Writes the tables or the lineages that have changed. Writing a record can bring news of a topic,
 * and so change a table. That is left for later.
 */
static bool write_changed_ids(State *state, IdMap *list, Buffer *value, StateWriter write,
                              void *context, Error *error)
{
    bool of_tables = list == &state->changed;
    IdMap changed = *list;
    uint32_t **ids = (uint32_t **)id_map_items(&changed);
    bool ok = true;

    *list = (IdMap){0};
    for (size_t i = 0; ok && i < changed.count; i++) {
        TableState *table = of_tables ? id_map_find(&state->tables, *ids[i]) : NULL;
        LineageItem *lineage = of_tables ? NULL : id_map_find(&state->lineages, *ids[i]);
        Contents contents = {.tables = &table,
                             .table_count = table != NULL,
                             .lineages = &lineage,
                             .lineage_count = lineage != NULL};
        bool exists = table != NULL || lineage != NULL;
        char key[sizeof(LINEAGE_KEY_PREFIX "4294967295")];

        print_to(key, sizeof(key), "%s%u", of_tables ? TABLE_KEY_PREFIX : LINEAGE_KEY_PREFIX,
                 *ids[i]);
        ok = (!exists || pack_contents(&state->seal, contents, value, error)) &&
             write(context, bytes_of(key), exists ? buffer_bytes(value) : (Bytes){0}, error);
    }
    free(ids);
    id_map_clear(&changed, free);
    return ok;
}

/* This also removes those that have no holder left. `write` may be NULL. */
static bool write_changed_remains(State *state, Buffer *value, StateWriter write, void *context,
                                  Error *error)
{
    NameMap changed = state->changed_remains;
    char ***names = (char ***)name_map_items(&changed);
    bool ok = true;

    state->changed_remains = (NameMap){0};
    for (size_t i = 0; ok && i < changed.count; i++) {
        Remains *remains = name_map_find(&state->remains, *names[i]);
        bool exists = remains != NULL && remains->holder_count > 0;
        char *key = xprintf(REMAINS_KEY_PREFIX "%s", *names[i]);

        if (exists)
            ok = pack_contents(&state->seal, (Contents){.remains = &remains, .remains_count = 1},
                               value, error);
        else
            state_erase_remains(state, *names[i]);
        ok = ok && (write == NULL || write(context, bytes_of(key),
                                           exists ? buffer_bytes(value) : (Bytes){0}, error));
        free(key);
    }
    free(names);
    name_map_clear(&changed);
    state->position.remains_count = (uint32_t)state->remains.count;
    return ok;
}

static void pack_topic(const TopicState *topic, Buffer *out)
{
    Walferry__V1__State state = WALFERRY__V1__STATE__INIT;
    Walferry__V1__TopicState stored = WALFERRY__V1__TOPIC_STATE__INIT;
    Walferry__V1__TopicState *list = &stored;

    stored.name = topic->name;
    stored.partitions = topic->partitions;
    stored.used_partition = topic->used_partition;
    stored.least_end = topic->least_end;
    stored.is_outbox = topic->is_outbox;
    state.n_topics = 1;
    state.topics = &list;
    pack(&state, out);
}

/* Writing a record can bring news of a topic. That change is then left for the next write. */
static bool write_changed_topics(State *state, Buffer *value, StateWriter write, void *context,
                                 Error *error)
{
    NameMap changed = state->changed_topics;
    char ***names = (char ***)name_map_items(&changed);
    bool ok = true;

    state->changed_topics = (NameMap){0};
    state->position.topic_count = (uint32_t)state->topics.count;
    for (size_t i = 0; ok && i < changed.count; i++) {
        const TopicState *topic = name_map_find(&state->topics, *names[i]);
        char *key = xprintf(TOPIC_KEY_PREFIX "%s", *names[i]);

        if (topic != NULL)
            pack_topic(topic, value);
        ok = write(context, bytes_of(key), topic != NULL ? buffer_bytes(value) : (Bytes){0}, error);
        free(key);
    }
    free(names);
    name_map_clear(&changed);
    return ok;
}

bool state_write_numberings(State *state, StateWriter write, void *context, Error *error)
{
    NameMap *changed = &state->numberings.changed;
    char ***names = (char ***)name_map_items(changed);
    Buffer value = {0};
    bool ok = true;

    for (size_t i = 0; ok && i < changed->count; i++) {
        Numbering *numbering = (Numbering *)numberings_find(&state->numberings, *names[i]);
        Walferry__V1__State stored = WALFERRY__V1__STATE__INIT;
        char *key = xprintf(NUMBERING_KEY_PREFIX "%s", *names[i]);

        stored.numberings = &numbering;
        stored.n_numberings = numbering != NULL;
        pack(&stored, &value);
        ok = write(context, bytes_of(key), numbering != NULL ? buffer_bytes(&value) : (Bytes){0},
                   error);
        free(key);
    }
    free(names);
    buffer_free(&value);
    name_map_clear(changed);
    state->position.numbering_count = (uint32_t)state->numberings.items.count;
    return ok;
}

static void renew_if_due(State *state)
{
    size_t records = state->tables.count + state->topics.count + state->remains.count +
                     state->lineages.count + state->numberings.items.count;

    if (state->writes_until_renewal > 0) {
        state->writes_until_renewal--;
        return;
    }
    state_mark_all_changed(state);
    state->writes_until_renewal =
        records > LEAST_RENEWAL_INTERVAL ? records : LEAST_RENEWAL_INTERVAL;
}

bool state_write(State *state, bool whole, StateWriter write, void *context, Error *error)
{
    Buffer value = {0};
    bool ok = true;

    if (whole) {
        id_map_clear(&state->changed, free);
        id_map_clear(&state->changed_lineages, free);
        ok = write_changed_remains(state, &value, NULL, context, error);
    } else {
        renew_if_due(state);
        if (state->numberings.changed.count > 0)
            state_forget_oldest_numberings(state);
        /* Topics go first, so that no topic's loss is stored without its tables' drift. */
        ok = write_changed_topics(state, &value, write, context, error) &&
             write_changed_ids(state, &state->changed, &value, write, context, error) &&
             write_changed_ids(state, &state->changed_lineages, &value, write, context, error) &&
             write_changed_remains(state, &value, write, context, error) &&
             state_write_numberings(state, write, context, error);
    }
    state->position.table_count = (uint32_t)state->tables.count;
    state->position.lineage_count = (uint32_t)state->lineages.count;
    ok = ok && pack_position(state, whole, &value, error) &&
         write(context, bytes_of(POSITION_KEY), buffer_bytes(&value), error);
    buffer_free(&value);
    return ok;
}
