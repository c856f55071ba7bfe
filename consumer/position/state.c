/*
 * In Kafka the state is a compacted log with six kinds of key: "position", "table/<id>",
 * "topic/<name>", "remains/<hash>", "lineage/<id>" and "fields/<name>". A commit writes the records
 * that have changed, and then the position, which counts them all. A state file holds one record,
 * with the others inside it.
 *
 * The invariant is that the end of the log holds a complete state, so that a start never reads far
 * back, however old the pipeline is. Every so many writes, all records are written again.
 * A reader applies records from some offset on, and has enough once the position's counts are met.
 *
 * For example, the position counts 3 tables and the last 1,024 offsets hold only "table/7". The
 * reader goes further back until it has all three. If it reaches the start of the log first, a
 * record has been lost, and the state is STATE_DAMAGED and not silently short of a table.
 */
#include "position/state.h"

#include <stdlib.h>

#include "event/message.h"
#include "walferry/v1/state.pb-c.h"

enum { STATE_VERSION = 1, TABLE_KEY_SIZE = 24 };

/* A larger state is renewed more rarely, so that renewals add at most one record for each write. */
enum { LEAST_RENEWAL_INTERVAL = 200 };

/* docs/guides/migrations.md states the first limit, and docs/reference/typed-protobuf.md the next.
 */
enum { MAX_REMAINS = 10000, MAX_UNUSED_NUMBERINGS = 10000 };

#define TABLE_KEY_PREFIX "table/"
#define TOPIC_KEY_PREFIX "topic/"
#define REMAINS_KEY_PREFIX "remains/"
#define LINEAGE_KEY_PREFIX "lineage/"
#define NUMBERING_KEY_PREFIX "fields/"

typedef struct LineageItem {
    uint32_t id; /* first, for IdMap */
    Lineage *lineage;
} LineageItem;

static void free_lineage_item(void *item)
{
    if (item != NULL)
        message_free(((LineageItem *)item)->lineage);
    free(item);
}

static void put_lineage(State *state, const Lineage *lineage)
{
    LineageItem item = {lineage->id, message_copy(&lineage->base)};

    free_lineage_item(id_map_remove(&state->lineages, item.id));
    id_map_add(&state->lineages, xmemdup(&item, sizeof(item)));
}

static void read_position(const Walferry__V1__Position *stored, Position *position)
{
    *position = (Position){.system_id = stored->system_id,
                           .timeline = stored->timeline,
                           .timeline_start = stored->timeline_start,
                           .database_oid = stored->database_oid,
                           .epoch = stored->epoch,
                           .lsn = stored->lsn,
                           .numbering = stored->numbering,
                           .table_count = stored->table_count,
                           .topic_count = stored->topic_count,
                           .remains_count = stored->remains_count,
                           .lineage_count = stored->lineage_count,
                           .numbering_count = stored->numbering_count,
                           .snapshot_sequence = stored->snapshot_sequence,
                           .request_offset = stored->request_offset,
                           .may_be_ahead = stored->may_be_ahead,
                           .repeats_until = stored->repeats_until};
    print_to(position->database, sizeof(position->database), "%s", stored->database);
    print_to(position->slot, sizeof(position->slot), "%s", stored->slot);
    if (stored->split != NULL) {
        position->split_lsn = stored->split->commit_lsn;
        position->split_ordinal = stored->split->next_ordinal;
    }
    if (stored->landmark != NULL)
        position->last_commit =
            (LastCommit){stored->landmark->lsn, stored->landmark->xid,
                         stored->landmark->commit_time, stored->landmark->selection};
    if (stored->landmark != NULL && stored->landmark->filter != NULL)
        position->filter =
            (Filter){stored->landmark->filter->hash, stored->landmark->filter->since};
    if (stored->tracking != NULL)
        position->tracking = (Tracking){stored->tracking->heals,
                                        (TrackingMethod)stored->tracking->method,
                                        stored->tracking->omitted_operations,
                                        stored->tracking->omitted_origins,
                                        stored->tracking->compared_at,
                                        stored->tracking->truncates_dropped};
    if (stored->shaping != NULL)
        position->shaping = (Shaping){stored->shaping->settings, stored->shaping->mask_key,
                                      stored->shaping->honours_publication};
    if (stored->owner != NULL) {
        position->owner.id = stored->owner->id;
        position->owner.server_started = stored->owner->server_started;
        position->owner.claimed = stored->owner->claimed;
        print_to(position->owner.name, sizeof(position->owner.name), "%s", stored->owner->name);
    }
}

static TableState *table_of(State *state, uint32_t id)
{
    TableState *table = id_map_find(&state->tables, id);

    if (table == NULL) {
        table = xcalloc(1, sizeof(*table));
        table->id = id;
        id_map_add(&state->tables, table);
    }
    return table;
}

static void read_tables(State *state, const Walferry__V1__State *stored)
{
    for (size_t i = 0; i < stored->n_tables; i++) {
        table_state_free(id_map_remove(&state->tables, stored->tables[i]->id));
        table_state_read(table_of(state, stored->tables[i]->id), stored->tables[i]);
        table_state_unseal(table_of(state, stored->tables[i]->id), &state->seal);
        state->has_news |= stored->tables[i]->news != 0;
    }
    for (size_t i = 0; i < stored->n_lineages; i++)
        put_lineage(state, stored->lineages[i]);
}

static void remove_remains(State *state, const char *key)
{
    Remains *remains = name_map_find(&state->remains, key);

    if (remains != NULL)
        remains_clear(remains);
    name_map_delete(&state->remains, key);
}

static void clear_remains(State *state)
{
    Remains **all = (Remains **)name_map_items(&state->remains);

    for (size_t i = 0; i < state->remains.count; i++)
        remains_clear(all[i]);
    free(all);
    name_map_clear(&state->remains);
}

static void read_remains(State *state, const Walferry__V1__State *stored)
{
    for (size_t i = 0; i < stored->n_remains; i++) {
        RemainsKey key = remains_key(stored->remains[i]->schema, stored->remains[i]->table);

        remove_remains(state, key.text);
        remains_read(name_map_obtain(&state->remains, key.text, sizeof(Remains)),
                     stored->remains[i]);
    }
}

/* Returns NULL if the value cannot be trusted, and then sets `why`. */
static Walferry__V1__State *unpack(Bytes value, StateStatus *why)
{
    Walferry__V1__Stored *stored = walferry__v1__stored__unpack(NULL, value.size, value.data);
    Walferry__V1__State *state = NULL;

    *why = STATE_DAMAGED;
    if (stored != NULL && stored->state.len > 0 &&
        bytes_crc32((Bytes){stored->state.data, stored->state.len}) == stored->crc32) {
        if (stored->version == STATE_VERSION)
            state = walferry__v1__state__unpack(NULL, stored->state.len, stored->state.data);
        else if (stored->version > STATE_VERSION)
            *why = STATE_TOO_NEW;
    }
    walferry__v1__stored__free_unpacked(stored, NULL);
    return state;
}

static void apply_position(State *state, Bytes value)
{
    Walferry__V1__State *stored = unpack(value, &state->status);

    if (stored != NULL && stored->position != NULL) {
        read_position(stored->position, &state->position);
        read_tables(state, stored);
        read_remains(state, stored);
        state->status = stored->position->dropped ? STATE_DROPPED : STATE_PRESENT;
    }
    walferry__v1__state__free_unpacked(stored, NULL);
}

/* A tombstone removes a table or lineage, and so does damage, which the position's count shows. */
static void apply_by_id(State *state, Bytes key, const char *prefix, Bytes value)
{
    char text[TABLE_KEY_SIZE];
    StateStatus ignored;
    Walferry__V1__State *stored = unpack(value, &ignored);
    uint32_t id;

    print_to(text, sizeof(text), "%.*s", (int)key.size, (const char *)key.data);
    id = (uint32_t)strtoul(text + strnlen(text, strlen(prefix)), NULL, 10);
    if (strcmp(prefix, TABLE_KEY_PREFIX) == 0)
        table_state_free(id_map_remove(&state->tables, id));
    else
        free_lineage_item(id_map_remove(&state->lineages, id));
    if (stored != NULL)
        read_tables(state, stored);
    walferry__v1__state__free_unpacked(stored, NULL);
}

/* A damaged record counts as a tombstone. That costs only the notice of a change to the topic. */
static void apply_topic(State *state, Bytes key, Bytes value)
{
    size_t prefix = strlen(TOPIC_KEY_PREFIX);
    char *name = xmemdup(key.data + prefix, key.size - prefix);
    StateStatus ignored;
    Walferry__V1__State *stored = unpack(value, &ignored);

    if (stored != NULL && stored->n_topics == 1) {
        TopicState *topic = name_map_obtain(&state->topics, name, sizeof(*topic));

        topic->partitions = stored->topics[0]->partitions;
        topic->used_partition = stored->topics[0]->used_partition;
        topic->least_end = stored->topics[0]->least_end;
        topic->is_outbox = stored->topics[0]->is_outbox;
    } else {
        name_map_delete(&state->topics, name);
    }
    walferry__v1__state__free_unpacked(stored, NULL);
    free(name);
}

/* A tombstone removes the remains, and so does damage, which the position's count then shows. */
static void apply_remains(State *state, Bytes key, Bytes value)
{
    size_t prefix = strlen(REMAINS_KEY_PREFIX);
    char *name = xmemdup(key.data + prefix, key.size - prefix);
    StateStatus ignored;
    Walferry__V1__State *stored = unpack(value, &ignored);

    remove_remains(state, name);
    if (stored != NULL)
        read_remains(state, stored);
    walferry__v1__state__free_unpacked(stored, NULL);
    free(name);
}

/* The same holds for a numbering. */
static void apply_numbering(State *state, Bytes key, Bytes value)
{
    size_t prefix = strlen(NUMBERING_KEY_PREFIX);
    char *name = xmemdup(key.data + prefix, key.size - prefix);
    StateStatus ignored;
    Walferry__V1__State *stored = unpack(value, &ignored);

    numberings_put(&state->numberings, name,
                   stored != NULL && stored->n_numberings == 1 ? stored->numberings[0] : NULL);
    walferry__v1__state__free_unpacked(stored, NULL);
    free(name);
}

static bool lacks_numberings(const State *state)
{
    return state->position.numbering_count > state->numberings.items.count;
}

static bool has_prefix(Bytes key, const char *prefix)
{
    return key.size > strlen(prefix) && memcmp(key.data, prefix, strlen(prefix)) == 0;
}

bool state_apply(void *context, Bytes key, Bytes value)
{
    State *state = context;
    StateStatus status;

    if (key.data == NULL && value.data == NULL) {
        state_free(state);
        *state = (State){.seal = state->seal};
    } else if (key.data == NULL) {
        id_map_clear(&state->tables, table_state_free);
        id_map_clear(&state->lineages, free_lineage_item);
        clear_remains(state);
        apply_position(state, value);
    } else if (bytes_equal(key, bytes_of(POSITION_KEY))) {
        if (value.data == NULL)
            state->status = STATE_ABSENT;
        else
            apply_position(state, value);
    } else if (has_prefix(key, TABLE_KEY_PREFIX) && key.size < TABLE_KEY_SIZE) {
        apply_by_id(state, key, TABLE_KEY_PREFIX, value);
    } else if (has_prefix(key, LINEAGE_KEY_PREFIX) && key.size < TABLE_KEY_SIZE) {
        apply_by_id(state, key, LINEAGE_KEY_PREFIX, value);
    } else if (has_prefix(key, TOPIC_KEY_PREFIX)) {
        apply_topic(state, key, value);
    } else if (has_prefix(key, REMAINS_KEY_PREFIX)) {
        apply_remains(state, key, value);
    } else if (has_prefix(key, NUMBERING_KEY_PREFIX)) {
        apply_numbering(state, key, value);
    }
    status = state_status(state);
    if (status == STATE_PRESENT)
        return state->topics.count >= state->position.topic_count;
    return status == STATE_DROPPED ? !lacks_numberings(state) : status == STATE_TOO_NEW;
}

StateStatus state_status(const State *state)
{
    if (state->status == STATE_PRESENT &&
        (state->position.table_count != state->tables.count ||
         state->position.remains_count > state->remains.count ||
         state->position.lineage_count > state->lineages.count || lacks_numberings(state)))
        return STATE_DAMAGED;
    return state->status;
}

TableState *state_change_table(State *state, uint32_t id)
{
    id_map_add_id(&state->changed, id);
    return table_of(state, id);
}

void state_remove_table(State *state, uint32_t id)
{
    id_map_add_id(&state->changed, id);
    table_state_free(id_map_remove(&state->tables, id));
}

static void mark_all_changed(const NameMap *items, NameMap *changed)
{
    char ***names = (char ***)name_map_items(items);

    for (size_t i = 0; i < items->count; i++)
        (void)name_map_obtain(changed, *names[i], sizeof(char *));
    free(names);
}

void state_remove_all_tables(State *state)
{
    size_t count = state->tables.count;
    TableState **tables = (TableState **)id_map_items(&state->tables);

    for (size_t i = 0; i < count; i++)
        state_remove_table(state, tables[i]->id);
    free(tables);
    mark_all_changed(&state->remains, &state->changed_remains);
    clear_remains(state);
}

void state_note_news(State *state, uint32_t id, ChangeKind kind)
{
    state_change_table(state, id)->news |= UINT32_C(1) << kind;
    state->has_news = true;
}

const Remains *state_find_remains(const State *state, const char *schema, const char *table)
{
    const Remains *remains = name_map_find(&state->remains, remains_key(schema, table).text);

    return remains != NULL && remains->holder_count > 0 ? remains : NULL;
}

static int compare_ages(const void *a, const void *b)
{
    Lsn first = remains_last_left(*(const Remains *const *)a);
    Lsn second = remains_last_left(*(const Remains *const *)b);

    return (first > second) - (first < second);
}

/* A tenth goes at once, so that the sorting is rare. */
static void forget_oldest_remains(State *state)
{
    Remains **all = (Remains **)name_map_items(&state->remains);

    qsort(all, state->remains.count, sizeof(Remains *), compare_ages);
    for (size_t i = 0; i < MAX_REMAINS / 10; i++) {
        RemainsKey key = remains_key(all[i]->schema, all[i]->table);

        (void)name_map_obtain(&state->changed_remains, key.text, sizeof(char *));
        remove_remains(state, key.text);
    }
    free(all);
}

Remains *state_change_remains(State *state, const char *schema, const char *table)
{
    RemainsKey key = remains_key(schema, table);
    Remains *remains = name_map_find(&state->remains, key.text);

    if (remains == NULL) {
        if (state->remains.count >= MAX_REMAINS)
            forget_oldest_remains(state);
        remains = name_map_obtain(&state->remains, key.text, sizeof(Remains));
        remains->schema = xstrdup(schema);
        remains->table = xstrdup(table);
    }
    (void)name_map_obtain(&state->changed_remains, key.text, sizeof(char *));
    return remains;
}

Lineage *state_find_lineage(State *state, uint32_t id)
{
    const LineageItem *item = id_map_find(&state->lineages, id);

    return item != NULL ? item->lineage : NULL;
}

Lineage *state_next_lineage(const State *state, uint32_t id)
{
    const LineageItem *item = id_map_next(&state->lineages, id);

    return item != NULL ? item->lineage : NULL;
}

Lineage *state_change_lineage(State *state, uint32_t id)
{
    Lineage empty = WALFERRY__V1__LINEAGE__INIT;

    empty.id = id;
    id_map_add_id(&state->changed_lineages, id);
    if (state_find_lineage(state, id) == NULL)
        put_lineage(state, &empty);
    return state_find_lineage(state, id);
}

void state_remove_lineage(State *state, uint32_t id)
{
    id_map_add_id(&state->changed_lineages, id);
    free_lineage_item(id_map_remove(&state->lineages, id));
}

static void mark_all_lineages(State *state)
{
    LineageItem **items = (LineageItem **)id_map_items(&state->lineages);

    for (size_t i = 0; i < state->lineages.count; i++)
        id_map_add_id(&state->changed_lineages, items[i]->id);
    free(items);
}

void state_remove_all_lineages(State *state)
{
    mark_all_lineages(state);
    id_map_clear(&state->lineages, free_lineage_item);
}

void state_copy_lineages(State *state, const State *from)
{
    LineageItem **items = (LineageItem **)id_map_items(&from->lineages);

    for (size_t i = 0; i < from->lineages.count; i++)
        put_lineage(state, items[i]->lineage);
    free(items);
}

TopicState *state_change_topic(State *state, const char *name)
{
    (void)name_map_obtain(&state->changed_topics, name, sizeof(char *));
    return name_map_obtain(&state->topics, name, sizeof(TopicState));
}

void state_remove_topic(State *state, const char *name)
{
    (void)name_map_obtain(&state->changed_topics, name, sizeof(char *));
    name_map_delete(&state->topics, name);
}

void state_remove_all_topics(State *state)
{
    mark_all_changed(&state->topics, &state->changed_topics);
    name_map_clear(&state->topics);
}

const TableState *state_next_stale(const State *state, uint32_t id)
{
    const TableState *table;

    while ((table = id_map_next(&state->tables, id)) != NULL && table_stale(table) == NULL)
        id = table->id;
    return table;
}

bool state_has_changes(const State *state)
{
    return state->changed.count > 0 || state->changed_topics.count > 0 ||
           state->changed_remains.count > 0 || state->changed_lineages.count > 0 ||
           state->numberings.changed.count > 0;
}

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
        char key[TABLE_KEY_SIZE];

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
            remove_remains(state, *names[i]);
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

/* The tables' roots and the hashes of their topics are in `ids`, which can only err towards yes. */
static bool is_in_use(const State *state, IdMap *ids, const Numbering *numbering)
{
    return id_map_find(ids, (uint32_t)(numbering->origin ^ state->position.system_id)) != NULL ||
           id_map_find(ids, (uint32_t)hash_text(HASH_START, numbering->name)) != NULL;
}

/* Tables that come and go must not grow the state for ever. A tenth of the limit goes at once. */
static void forget_oldest_numberings(State *state)
{
    size_t count = state->numberings.items.count;
    const Numbering **all;
    const TableState *table;
    IdMap ids = {0};

    if (count <= state->tables.count + MAX_UNUSED_NUMBERINGS)
        return;
    for (uint32_t id = 0; (table = id_map_next(&state->tables, id)) != NULL; id = table->id) {
        id_map_add_id(&ids, (uint32_t)table->topic);
        id_map_add_id(&ids, table->root_id != 0 ? table->root_id : table->id);
    }
    all = numberings_by_age(&state->numberings);
    for (size_t left = MAX_UNUSED_NUMBERINGS / 10; left > 0 && count-- > 0;) {
        if (!is_in_use(state, &ids, all[count])) {
            numberings_change(&state->numberings, all[count]->name, NULL);
            left--;
        }
    }
    id_map_clear(&ids, free);
    free(all);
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
    const TableState *table;

    if (state->writes_until_renewal > 0) {
        state->writes_until_renewal--;
        return;
    }
    for (uint32_t id = 0; (table = id_map_next(&state->tables, id)) != NULL; id = table->id)
        id_map_add_id(&state->changed, table->id);
    mark_all_lineages(state);
    mark_all_changed(&state->topics, &state->changed_topics);
    mark_all_changed(&state->remains, &state->changed_remains);
    mark_all_changed(&state->numberings.items, &state->numberings.changed);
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
            forget_oldest_numberings(state);
        /* The topics go first, so that the loss of one is never stored without its tables' drift.
         */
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

void state_free(State *state)
{
    id_map_clear(&state->tables, table_state_free);
    id_map_clear(&state->changed, free);
    id_map_clear(&state->lineages, free_lineage_item);
    id_map_clear(&state->changed_lineages, free);
    name_map_clear(&state->topics);
    name_map_clear(&state->changed_topics);
    clear_remains(state);
    name_map_clear(&state->changed_remains);
    numberings_free(&state->numberings);
}
