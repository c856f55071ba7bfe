#include "position/table_state.h"

#include <stdlib.h>

#include "event/message.h"

void copy_insert_range(Copy *copy, size_t place, Bytes cursor, Bytes end)
{
    KeyRange range = {0};

    buffer_add(&range.cursor, cursor.data, cursor.size);
    buffer_add(&range.end, end.data, end.size);
    copy->ranges = xrealloc(copy->ranges, copy->range_count + 1, sizeof(KeyRange));
    memmove(&copy->ranges[place + 1], &copy->ranges[place],
            (copy->range_count++ - place) * sizeof(KeyRange));
    copy->ranges[place] = range;
}

void copy_remove_range(Copy *copy, size_t place)
{
    buffer_free(&copy->ranges[place].cursor);
    buffer_free(&copy->ranges[place].end);
    memmove(&copy->ranges[place], &copy->ranges[place + 1],
            (--copy->range_count - place) * sizeof(KeyRange));
}

void copy_clear(Copy *copy)
{
    while (copy->range_count > 0)
        copy_remove_range(copy, copy->range_count - 1);
    free(copy->ranges);
    *copy = (Copy){0};
}

void stale_clear(Stale *stale)
{
    free(stale->schema);
    free(stale->table);
    free(stale->cause);
    free(stale->command);
    *stale = (Stale){0};
}

void drift_clear(Drift *drift)
{
    stale_clear(&drift->mark);
    *drift = (Drift){0};
}

bool rereads_have_repairs(Bytes rereads)
{
    return rereads.size > 0 &&
           memmem(rereads.data, rereads.size, REPAIR_LINE_END, strlen(REPAIR_LINE_END)) != NULL;
}

void table_state_drop_sealed(TableState *table)
{
    buffer_free(&table->sealed);
    table->seals_rereads = table->seals_repairs = false;
}

void table_state_set_outline(TableState *table, const Outline *outline)
{
    buffer_free(&table->outline);
    message_pack(&outline->base, &table->outline);
    table->root_id = outline->root_id;
    table->is_outbox = outline->is_outbox;
}

void table_state_free(void *pointer)
{
    TableState *table = pointer;

    if (table == NULL)
        return;
    copy_clear(&table->copy);
    stale_clear(&table->stale);
    drift_clear(&table->drift);
    buffer_free(&table->rereads);
    buffer_free(&table->outline);
    buffer_free(&table->fingerprint);
    buffer_free(&table->retired_columns);
    buffer_free(&table->announced);
    buffer_free(&table->sightings);
    buffer_free(&table->streamed_messages);
    buffer_free(&table->sealed);
    free(table);
}

/* The list is made to end in its terminator, even if the stored one does not. */
static void read_list(Buffer *list, ProtobufCBinaryData stored, char terminator)
{
    if (stored.len == 0)
        return;
    buffer_add(list, stored.data, stored.len);
    if (stored.data[stored.len - 1] != (uint8_t)terminator)
        buffer_add_char(list, terminator);
}

static void read_range(Copy *copy, ProtobufCBinaryData cursor, ProtobufCBinaryData end)
{
    copy_insert_range(copy, copy->range_count, (Bytes){0}, (Bytes){0});
    read_list(&copy->ranges[copy->range_count - 1].cursor, cursor, '\0');
    read_list(&copy->ranges[copy->range_count - 1].end, end, '\0');
}

static void read_copy(Copy *copy, const Walferry__V1__Copy *stored)
{
    *copy = (Copy){.pending = true,
                   .requested = stored->requested,
                   .at_first_start = stored->at_first_start,
                   .joined = stored->joined,
                   .began_whole = stored->began_whole,
                   .truncates = stored->truncates,
                   .spares_rows = stored->spares_rows,
                   .shape = stored->shape,
                   .rows = stored->rows};
    for (size_t i = 0; i < stored->n_ranges; i++)
        read_range(copy, stored->ranges[i]->cursor, stored->ranges[i]->end);
    if (stored->n_ranges == 0 && stored->cursor.len > 0)
        read_range(copy, stored->cursor, (ProtobufCBinaryData){0});
}

static Stale read_stale(const Walferry__V1__Stale *stored)
{
    if (stored == NULL)
        return (Stale){0};
    return (Stale){xstrdup(stored->schema), xstrdup(stored->table), xstrdup(stored->cause),
                   xstrdup(stored->command), stored->failed_at};
}

static Drift read_drift(const Walferry__V1__Drift *stored)
{
    if (stored == NULL || stored->mark == NULL)
        return (Drift){0};
    return (Drift){.stage = (DriftStage)stored->stage,
                   .lacks_rows = stored->lacks_rows,
                   .has_dead_rows = stored->has_dead_rows,
                   .spares_rows = stored->spares_rows,
                   .is_doubt = stored->is_doubt,
                   .file_xid = stored->file_xid,
                   .joins = stored->joins,
                   .overtook_copy = stored->overtook_copy,
                   .size = stored->size,
                   .noted_at = stored->noted_at,
                   .mark = read_stale(stored->mark)};
}

static void read_bytes(Buffer *bytes, ProtobufCBinaryData stored)
{
    if (stored.len > 0)
        buffer_add(bytes, stored.data, stored.len);
}

void table_state_read(TableState *table, const Walferry__V1__TableState *stored)
{
    Outline *outline = outline_unpack(bytes_of_binary(stored->outline));

    table->schema_hash = stored->schema_hash;
    table->coverage = (Coverage)stored->coverage;
    read_list(&table->rereads, stored->rereads, '\n');
    table->rereads_after = stored->rereads_after;
    if (stored->copy != NULL)
        read_copy(&table->copy, stored->copy);
    table->stale = read_stale(stored->stale);
    if (outline != NULL)
        table_state_set_outline(table, outline);
    message_free(outline);
    read_bytes(&table->fingerprint, stored->fingerprint);
    table->topic = stored->topic;
    read_bytes(&table->retired_columns, stored->retired_columns);
    buffer_add(&table->streamed_messages, stored->streamed_messages,
               stored->n_streamed_messages * sizeof(uint64_t));
    table->drift = read_drift(stored->drift);
    table->was_born_empty = stored->was_born_empty;
    read_bytes(&table->announced, stored->announced);
    table->is_bare = stored->is_bare;
    table->news = stored->news;
    read_bytes(&table->sightings, stored->sightings);
    table->truncated_by = stored->truncated_by;
    read_bytes(&table->sealed, stored->sealed);
    table->seals_rereads = stored->seals_rereads;
    table->seals_repairs = stored->seals_repairs;
}

void table_state_unseal(TableState *table, const Seal *seal)
{
    Walferry__V1__SealedKeys *keys = NULL;
    Buffer plain = {0};

    if (table->sealed.size > 0 && seal_open(seal, buffer_bytes(&table->sealed), &plain))
        keys = message_unpack(&walferry__v1__sealed_keys__descriptor, buffer_bytes(&plain));
    buffer_free(&plain);
    if (keys == NULL)
        return;
    for (size_t i = 0; table->copy.pending && i < keys->n_ranges; i++)
        read_range(&table->copy, keys->ranges[i]->cursor, keys->ranges[i]->end);
    read_list(&table->rereads, keys->rereads, '\n');
    table_state_drop_sealed(table);
    message_free(keys);
}

/* One allocation holds these messages, the ranges, and the array of pointers to those. */
typedef struct StoredTable {
    Walferry__V1__TableState table;
    Walferry__V1__Copy copy;
    Walferry__V1__Stale stale;
    Walferry__V1__Drift drift;
    Walferry__V1__Stale mark;
    Buffer sealed;
    Walferry__V1__KeyRange ranges[];
} StoredTable;

static ProtobufCBinaryData binary_of(const Buffer *buffer)
{
    return (ProtobufCBinaryData){buffer->size, buffer->data};
}

static void fill_copy(const Copy *copy, StoredTable *stored)
{
    walferry__v1__copy__init(&stored->copy);
    stored->table.copy = &stored->copy;
    stored->copy.requested = copy->requested;
    stored->copy.at_first_start = copy->at_first_start;
    stored->copy.joined = copy->joined;
    stored->copy.began_whole = copy->began_whole;
    stored->copy.truncates = copy->truncates;
    stored->copy.spares_rows = copy->spares_rows;
    stored->copy.shape = copy->shape;
    stored->copy.rows = copy->rows;
    if (copy->range_count == 0)
        return;
    stored->copy.cursor = binary_of(&copy->ranges[0].cursor);
    stored->copy.ranges = (Walferry__V1__KeyRange **)(stored->ranges + copy->range_count);
    for (size_t i = 0; i < copy->range_count; i++) {
        walferry__v1__key_range__init(&stored->ranges[i]);
        stored->ranges[i].cursor = binary_of(&copy->ranges[i].cursor);
        stored->ranges[i].end = binary_of(&copy->ranges[i].end);
        stored->copy.ranges[stored->copy.n_ranges++] = &stored->ranges[i];
    }
}

static Walferry__V1__Stale *fill_stale(const Stale *stale, Walferry__V1__Stale *stored)
{
    walferry__v1__stale__init(stored);
    stored->schema = stale->schema;
    stored->table = stale->table;
    stored->cause = stale->cause;
    stored->command = stale->command;
    stored->failed_at = stale->failed_at;
    return stored;
}

static void fill_drift(const Drift *drift, StoredTable *stored)
{
    walferry__v1__drift__init(&stored->drift);
    stored->table.drift = &stored->drift;
    stored->drift.stage = (Walferry__V1__DriftStage)drift->stage;
    stored->drift.lacks_rows = drift->lacks_rows;
    stored->drift.has_dead_rows = drift->has_dead_rows;
    stored->drift.spares_rows = drift->spares_rows;
    stored->drift.is_doubt = drift->is_doubt;
    stored->drift.file_xid = drift->file_xid;
    stored->drift.joins = drift->joins;
    stored->drift.overtook_copy = drift->overtook_copy;
    stored->drift.size = drift->size;
    stored->drift.noted_at = drift->noted_at;
    stored->drift.mark = fill_stale(&drift->mark, &stored->mark);
}

/* Moves the keys that have been filled in to the sealed bytes. */
static bool seal_keys(const Seal *seal, StoredTable *stored, Error *error)
{
    Walferry__V1__SealedKeys keys = WALFERRY__V1__SEALED_KEYS__INIT;
    Buffer plain = {0};
    bool ok;

    keys.ranges = stored->copy.ranges;
    keys.n_ranges = stored->copy.n_ranges;
    keys.rereads = stored->table.rereads;
    message_pack(&keys.base, &plain);
    ok = seal_close(seal, buffer_bytes(&plain), &stored->sealed, error);
    buffer_free(&plain);
    stored->table.sealed = binary_of(&stored->sealed);
    stored->table.seals_rereads = keys.rereads.len > 0;
    stored->table.seals_repairs = rereads_have_repairs(bytes_of_binary(keys.rereads));
    stored->table.rereads = stored->copy.cursor = (ProtobufCBinaryData){0};
    stored->copy.n_ranges = 0;
    return ok;
}

void table_state_free_stored(Walferry__V1__TableState *stored)
{
    if (stored != NULL)
        buffer_free(&((StoredTable *)stored)->sealed);
    free(stored);
}

Walferry__V1__TableState *table_state_store(const TableState *table, const Seal *seal, Error *error)
{
    StoredTable *stored =
        xcalloc(1, sizeof(*stored) +
                       table->copy.range_count * (sizeof(Walferry__V1__KeyRange) + sizeof(void *)));

    walferry__v1__table_state__init(&stored->table);
    stored->table.id = table->id;
    stored->table.schema_hash = table->schema_hash;
    stored->table.coverage = (Walferry__V1__Coverage)table->coverage;
    stored->table.rereads = binary_of(&table->rereads);
    stored->table.rereads_after =
        table->rereads.size > 0 || table->seals_rereads ? table->rereads_after : 0;
    stored->table.outline = binary_of(&table->outline);
    stored->table.fingerprint = binary_of(&table->fingerprint);
    stored->table.topic = table->topic;
    stored->table.retired_columns = binary_of(&table->retired_columns);
    stored->table.streamed_messages = (uint64_t *)(void *)table->streamed_messages.data;
    stored->table.n_streamed_messages = table->streamed_messages.size / sizeof(uint64_t);
    stored->table.was_born_empty = table->was_born_empty;
    stored->table.announced = binary_of(&table->announced);
    stored->table.is_bare = table->is_bare;
    stored->table.news = table->news;
    stored->table.sightings = binary_of(&table->sightings);
    stored->table.truncated_by = table->truncated_by;
    if (table->copy.pending)
        fill_copy(&table->copy, stored);
    if (table->stale.cause != NULL)
        stored->table.stale = fill_stale(&table->stale, &stored->stale);
    if (table->drift.stage != DRIFT_NONE)
        fill_drift(&table->drift, stored);
    stored->table.sealed = binary_of(&table->sealed);
    stored->table.seals_rereads = table->seals_rereads;
    stored->table.seals_repairs = table->seals_repairs;
    if (!seal->is_in_use || (table->rereads.size == 0 && table->copy.range_count == 0) ||
        seal_keys(seal, stored, error))
        return &stored->table;
    table_state_free_stored(&stored->table);
    return NULL;
}
