/* Builds the state from stored records. */
#include <stdlib.h>

#include "position/state_records.h"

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

static void read_tables(State *state, const Walferry__V1__State *stored)
{
    for (size_t i = 0; i < stored->n_tables; i++) {
        uint32_t id = stored->tables[i]->id;
        TableState *table;

        table_state_free(id_map_remove(&state->tables, id));
        table = id_map_obtain(&state->tables, id, sizeof(*table));
        table_state_read(table, stored->tables[i]);
        table_state_unseal(table, &state->seal);
        state->has_news |= stored->tables[i]->news != 0;
    }
    for (size_t i = 0; i < stored->n_lineages; i++)
        state_put_lineage(state, stored->lineages[i]);
}

static void read_remains(State *state, const Walferry__V1__State *stored)
{
    for (size_t i = 0; i < stored->n_remains; i++) {
        RemainsKey key = remains_key(stored->remains[i]->schema, stored->remains[i]->table);

        state_erase_remains(state, key.text);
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

/*
 * Each of the next five applies a record whose key ends in `name`. `stored` is NULL for a
 * tombstone, which removes the item, and also for damage, which the position's count then shows.
 */

static void apply_table(State *state, const char *name, const Walferry__V1__State *stored)
{
    table_state_free(id_map_remove(&state->tables, (uint32_t)strtoul(name, NULL, 10)));
    if (stored != NULL)
        read_tables(state, stored);
}

static void apply_lineage(State *state, const char *name, const Walferry__V1__State *stored)
{
    state_erase_lineage(state, (uint32_t)strtoul(name, NULL, 10));
    if (stored != NULL)
        read_tables(state, stored);
}

/* A lost topic does not damage the state. It costs only the notice of a change to that topic. */
static void apply_topic(State *state, const char *name, const Walferry__V1__State *stored)
{
    if (stored != NULL && stored->n_topics == 1) {
        TopicState *topic = name_map_obtain(&state->topics, name, sizeof(*topic));

        topic->partitions = stored->topics[0]->partitions;
        topic->used_partition = stored->topics[0]->used_partition;
        topic->least_end = stored->topics[0]->least_end;
        topic->is_outbox = stored->topics[0]->is_outbox;
    } else {
        name_map_delete(&state->topics, name);
    }
}

static void apply_remains(State *state, const char *name, const Walferry__V1__State *stored)
{
    state_erase_remains(state, name);
    if (stored != NULL)
        read_remains(state, stored);
}

static void apply_numbering(State *state, const char *name, const Walferry__V1__State *stored)
{
    numberings_put(&state->numberings, name,
                   stored != NULL && stored->n_numberings == 1 ? stored->numberings[0] : NULL);
}

static const struct {
    const char *prefix;
    void (*apply)(State *state, const char *name, const Walferry__V1__State *stored);
} item_kinds[] = {
    {TABLE_KEY_PREFIX, apply_table},         {LINEAGE_KEY_PREFIX, apply_lineage},
    {TOPIC_KEY_PREFIX, apply_topic},         {REMAINS_KEY_PREFIX, apply_remains},
    {NUMBERING_KEY_PREFIX, apply_numbering},
};

/* A key of any other kind belongs to the sink or to a later version, and is passed over. */
static void apply_item(State *state, Bytes key, Bytes value)
{
    for (size_t i = 0; i < LENGTH_OF(item_kinds); i++) {
        size_t length = strlen(item_kinds[i].prefix);

        if (key.size > length && memcmp(key.data, item_kinds[i].prefix, length) == 0) {
            char *name = xmemdup(key.data + length, key.size - length);
            StateStatus ignored;
            Walferry__V1__State *stored = unpack(value, &ignored);

            item_kinds[i].apply(state, name, stored);
            walferry__v1__state__free_unpacked(stored, NULL);
            free(name);
        }
    }
}

static bool lacks_numberings(const State *state)
{
    return state->position.numbering_count > state->numberings.items.count;
}

bool state_apply(void *context, Bytes key, Bytes value)
{
    State *state = context;
    StateStatus status;

    if (key.data == NULL && value.data == NULL) {
        state_free(state);
        *state = (State){.seal = state->seal};
    } else if (key.data == NULL) {
        state_erase_contents(state);
        apply_position(state, value);
    } else if (bytes_equal(key, bytes_of(POSITION_KEY))) {
        if (value.data == NULL)
            state->status = STATE_ABSENT;
        else
            apply_position(state, value);
    } else {
        apply_item(state, key, value);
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
