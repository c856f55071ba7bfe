/* Stored records, as keys and values in turn. An empty part is no key, or a tombstone. */
#include "fuzz.h"
#include "position/state.h"
#include "sink/kafka_sets.h"
#include "walferry/v1/state.pb-c.h"

/* A mutation never keeps a checksum right, so this gives the bytes a right one. */
static void apply_sealed(State *state, Bytes key, Bytes content)
{
    Walferry__V1__Stored stored = WALFERRY__V1__STORED__INIT;
    uint8_t *value;
    size_t size;

    stored.version = 1;
    stored.state = (ProtobufCBinaryData){content.size, (uint8_t *)content.data};
    stored.crc32 = bytes_crc32(content);
    value = xcalloc(walferry__v1__stored__get_packed_size(&stored), 1);
    size = walferry__v1__stored__pack(&stored, value);
    (void)state_apply(state, key, content.size > 0 ? (Bytes){value, size} : content);
    free(value);
}

static bool apply_written(void *copy, Bytes key, Bytes value, Error *error)
{
    (void)error;
    (void)state_apply(copy, key, value);
    return true;
}

/* Whatever was accepted must survive being written and read again. */
static void check_round_trip(State *state, bool whole)
{
    TableState **tables = (TableState **)id_map_items(&state->tables);
    State copy = {0};
    Error error;
    bool written;

    for (size_t i = 0; i < state->tables.count; i++)
        (void)state_change_table(state, tables[i]->id);
    written = state_write(state, whole, apply_written, &copy, &error);
    assert(written && state_status(&copy) == state_status(state));
    assert(copy.position.lsn == state->position.lsn);
    assert(copy.position.epoch == state->position.epoch);
    assert(copy.position.split_lsn == state->position.split_lsn);
    assert(strcmp(copy.position.slot, state->position.slot) == 0);
    for (size_t i = 0; i < state->tables.count; i++) {
        const TableState *table = id_map_find(&copy.tables, tables[i]->id);

        assert(table != NULL && table->schema_hash == tables[i]->schema_hash);
    }
    free(tables);
    state_free(&copy);
}

static void check_and_free(State *state)
{
    if (state_status(state) == STATE_PRESENT || state_status(state) == STATE_DROPPED) {
        if (state->position.numbering_count == 0) /* A state file holds no numberings. */
            check_round_trip(state, true);
        check_round_trip(state, false);
    }
    state_free(state);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    State raw = {0};
    State sealed = {0};
    State of_sets = {0};
    SetReader sets = {.visit = state_apply, .context = &of_sets};
    Bytes input = {data, size};
    Bytes key = {0};
    Bytes value = {0};

    while (next_part(&input, &key)) {
        (void)next_part(&input, &value);
        (void)state_apply(&raw, key, value);
        apply_sealed(&sealed, key, value);
        if (sets_take_record(&sets, key, value))
            sets_finish_reading(&sets);
    }
    (void)next_part(&input, &value);
    sets_finish_reading(&sets);
    sets_free(&sets);
    check_and_free(&of_sets);
    check_and_free(&raw);
    check_and_free(&sealed);
    return 0;
}
