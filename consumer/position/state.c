#include "position/state.h"

#include <stdlib.h>

#include "walferry/v1/state.pb-c.h"

enum { STATE_VERSION = 1, TABLE_KEY_SIZE = 24 };

#define POSITION_KEY "position"
#define TABLE_KEY_PREFIX "table/"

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
                           .snapshot_sequence = stored->snapshot_sequence,
                           .request_offset = stored->request_offset};
    print_to(position->database, sizeof(position->database), "%s", stored->database);
    print_to(position->slot, sizeof(position->slot), "%s", stored->slot);
    if (stored->split != NULL) {
        position->split_lsn = stored->split->commit_lsn;
        position->split_ordinal = stored->split->next_ordinal;
    }
    if (stored->landmark != NULL)
        position->landmark = (Landmark){stored->landmark->lsn, stored->landmark->xid,
                                        stored->landmark->commit_time, stored->landmark->selection};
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

static void free_table(void *pointer)
{
    TableState *table = pointer;

    if (table == NULL)
        return;
    buffer_free(&table->copy.cursor);
    buffer_free(&table->rereads);
    free(table);
}

/* Each item of the list has its terminator, whatever was stored. */
static void read_list(Buffer *list, ProtobufCBinaryData stored, char terminator)
{
    if (stored.len == 0)
        return;
    buffer_add(list, stored.data, stored.len);
    if (stored.data[stored.len - 1] != (uint8_t)terminator)
        buffer_add_char(list, terminator);
}

static void read_tables(State *state, const Walferry__V1__State *stored)
{
    for (size_t i = 0; i < stored->n_tables; i++) {
        const Walferry__V1__TableState *from = stored->tables[i];
        TableState *table = table_of(state, from->id);

        table->schema_hash = from->schema_hash;
        table->coverage = (Coverage)from->coverage;
        read_list(&table->rereads, from->rereads, '\n');
        if (from->copy != NULL) {
            table->copy.pending = true;
            table->copy.requested = from->copy->requested;
            table->copy.shape = from->copy->shape;
            table->copy.rows = from->copy->rows;
            read_list(&table->copy.cursor, from->copy->cursor, '\0');
        }
    }
}

/* NULL if the value cannot be trusted, and then `why` tells. */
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
        state->status = stored->position->dropped ? STATE_DROPPED : STATE_PRESENT;
    }
    walferry__v1__state__free_unpacked(stored, NULL);
}

/* A tombstone removes the table, and so does damage, which the position's count then shows. */
static void apply_table(State *state, Bytes key, Bytes value)
{
    char text[TABLE_KEY_SIZE];
    StateStatus ignored;
    Walferry__V1__State *stored = unpack(value, &ignored);
    uint32_t id;

    print_to(text, sizeof(text), "%.*s", (int)key.size, (const char *)key.data);
    id = (uint32_t)strtoul(text + strnlen(text, strlen(TABLE_KEY_PREFIX)), NULL, 10);
    free_table(id_map_remove(&state->tables, id));
    if (stored != NULL)
        read_tables(state, stored);
    walferry__v1__state__free_unpacked(stored, NULL);
}

bool state_apply(void *context, Bytes key, Bytes value)
{
    State *state = context;
    size_t prefix = strlen(TABLE_KEY_PREFIX);

    if (key.data == NULL) {
        id_map_clear(&state->tables, free_table);
        apply_position(state, value);
    } else if (bytes_equal(key, bytes_of(POSITION_KEY))) {
        if (value.data == NULL)
            state->status = STATE_ABSENT;
        else
            apply_position(state, value);
    } else if (key.size > prefix && key.size < TABLE_KEY_SIZE &&
               memcmp(key.data, TABLE_KEY_PREFIX, prefix) == 0) {
        apply_table(state, key, value);
    }
    return state_status(state) == STATE_PRESENT && bytes_equal(key, bytes_of(POSITION_KEY));
}

StateStatus state_status(const State *state)
{
    if (state->status == STATE_PRESENT && state->position.table_count != state->tables.count)
        return STATE_DAMAGED;
    return state->status;
}

static void mark_changed(State *state, uint32_t id)
{
    if (id_map_find(&state->changed, id) == NULL)
        id_map_add(&state->changed, xmemdup(&id, sizeof(id)));
}

TableState *state_change_table(State *state, uint32_t id)
{
    mark_changed(state, id);
    return table_of(state, id);
}

void state_remove_table(State *state, uint32_t id)
{
    mark_changed(state, id);
    free_table(id_map_remove(&state->tables, id));
}

void state_remove_all_tables(State *state)
{
    size_t count = state->tables.count;
    TableState **tables = (TableState **)id_map_items(&state->tables);

    for (size_t i = 0; i < count; i++)
        state_remove_table(state, tables[i]->id);
    free(tables);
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

typedef struct StoredTable {
    Walferry__V1__TableState table;
    Walferry__V1__Copy copy;
} StoredTable;

static void fill_table(const TableState *table, StoredTable *stored)
{
    *stored = (StoredTable){WALFERRY__V1__TABLE_STATE__INIT, WALFERRY__V1__COPY__INIT};
    stored->table.id = table->id;
    stored->table.schema_hash = table->schema_hash;
    stored->table.coverage = (Walferry__V1__Coverage)table->coverage;
    stored->table.copy = table->copy.pending ? &stored->copy : NULL;
    stored->table.rereads = (ProtobufCBinaryData){table->rereads.size, table->rereads.data};
    stored->copy.requested = table->copy.requested;
    stored->copy.shape = table->copy.shape;
    stored->copy.cursor = (ProtobufCBinaryData){table->copy.cursor.size, table->copy.cursor.data};
    stored->copy.rows = table->copy.rows;
}

/* `position` may be NULL. */
static void pack_with_tables(Walferry__V1__Position *position, TableState *const *tables,
                             size_t count, Buffer *out)
{
    Walferry__V1__State state = WALFERRY__V1__STATE__INIT;
    StoredTable *stored = xcalloc(count, sizeof(*stored));

    state.position = position;
    state.n_tables = count;
    state.tables = xcalloc(count, sizeof(void *));
    for (size_t i = 0; i < count; i++) {
        fill_table(tables[i], &stored[i]);
        state.tables[i] = &stored[i].table;
    }
    pack(&state, out);
    free(state.tables);
    free(stored);
}

static void pack_position(State *state, bool whole, Buffer *out)
{
    Position *position = &state->position;
    Walferry__V1__Position stored = WALFERRY__V1__POSITION__INIT;
    Walferry__V1__Split split = WALFERRY__V1__SPLIT__INIT;
    Walferry__V1__Landmark landmark = WALFERRY__V1__LANDMARK__INIT;
    Walferry__V1__Owner owner = WALFERRY__V1__OWNER__INIT;
    TableState **tables = whole ? (TableState **)id_map_items(&state->tables) : NULL;

    split.commit_lsn = position->split_lsn;
    split.next_ordinal = position->split_ordinal;
    landmark.lsn = position->landmark.lsn;
    landmark.xid = position->landmark.xid;
    landmark.commit_time = position->landmark.commit_time;
    landmark.selection = position->landmark.selection;
    owner.id = position->owner.id;
    owner.name = position->owner.name;
    owner.server_started = position->owner.server_started;
    owner.claimed = position->owner.claimed;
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
    stored.snapshot_sequence = position->snapshot_sequence;
    stored.request_offset = position->request_offset;
    stored.dropped = state->status == STATE_DROPPED;
    pack_with_tables(&stored, tables, whole ? state->tables.count : 0, out);
    free(tables);
}

static bool write_changed_tables(State *state, Buffer *value, StateWriter write, void *context,
                                 Error *error)
{
    uint32_t **ids = (uint32_t **)id_map_items(&state->changed);
    bool ok = true;

    for (size_t i = 0; ok && i < state->changed.count; i++) {
        TableState *table = id_map_find(&state->tables, *ids[i]);
        char key[TABLE_KEY_SIZE];

        print_to(key, sizeof(key), TABLE_KEY_PREFIX "%u", *ids[i]);
        if (table != NULL)
            pack_with_tables(NULL, &table, 1, value);
        ok = write(context, bytes_of(key), table != NULL ? buffer_bytes(value) : (Bytes){0}, error);
    }
    free(ids);
    return ok;
}

bool state_write(State *state, bool whole, StateWriter write, void *context, Error *error)
{
    Buffer value = {0};
    bool ok = whole || write_changed_tables(state, &value, write, context, error);

    id_map_clear(&state->changed, free);
    state->position.table_count = (uint32_t)state->tables.count;
    pack_position(state, whole, &value);
    ok = ok && write(context, bytes_of(POSITION_KEY), buffer_bytes(&value), error);
    buffer_free(&value);
    return ok;
}

void state_free(State *state)
{
    id_map_clear(&state->tables, free_table);
    id_map_clear(&state->changed, free);
}
