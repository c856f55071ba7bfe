#include "snapshot/plan.h"

#include <stdlib.h>

#include "event/message.h"
#include "format/json_value.h"
#include "pattern.h"

/* A table's keys are one record of the state, and `verify` sends far fewer at a time. */
enum { MAX_REPAIR_BYTES = 512 * 1024 };

static TableState *clear_work(State *state, uint32_t table_id)
{
    TableState *table = state_change_table(state, table_id);

    buffer_free(&table->rereads);
    copy_clear(&table->copy);
    table->generation++;
    return table;
}

/* Nothing is due any more, so no failure to read the table is left to report. */
void plan_cancel(State *state, uint32_t table_id)
{
    stale_clear(&clear_work(state, table_id)->stale);
}

void plan_restart_copy(State *state, uint32_t table_id, bool requested)
{
    TableState *table = state_change_table(state, table_id);
    /* A copy of an outbox repeats its messages, so only a request may begin one. */
    Copy copy = {.pending = !table->is_outbox || requested || table->copy.pending,
                 .requested = requested || table->copy.requested,
                 .at_first_start = table->copy.at_first_start,
                 .joined = table->copy.joined,
                 .began_whole = table->copy.began_whole,
                 .truncates = table->copy.truncates,
                 .spares_rows = table->copy.spares_rows && !requested};

    clear_work(state, table_id)->copy = copy;
    table->drift.overtook_copy = false;
    if (requested)
        table->stale.failed_at = 0;
    /* A transaction that is still open may have written rows that the stream will not have. */
    if (requested && table->drift.stage != DRIFT_NONE)
        plan_await_writers(table);
}

void plan_start_over(State *state, const Config *config, uint32_t table_id)
{
    plan_restart_copy(state, table_id, false);
    state_change_table(state, table_id)->copy.requested |= config->snapshot.mode == SNAPSHOT_NEVER;
}

void plan_await_writers(TableState *table)
{
    table->horizon = HORIZON_UNKNOWN;
    table->copy.joined = table->copy.pending;
}

void plan_note_first_start(State *state)
{
    TableState *table;

    for (uint32_t id = 0; (table = id_map_next(&state->tables, id)) != NULL; id = table->id)
        table->copy.at_first_start = table->copy.pending;
}

/*
 * Where every table is selected, a new one has been streamed from its first row. Under patterns it
 * may have been filled under another name.
 */
bool plan_lacks_rows(const Config *config, const TableState *table, bool selection_is_new)
{
    return config->snapshot.mode == SNAPSHOT_INITIAL &&
           (selection_is_new || (table != NULL && table->coverage == COVERAGE_LEFT_OUT) ||
            selection_goes_by_name(&config->source.selection));
}

bool plan_rereads_only_in_copies(const Config *config)
{
    return config->snapshot.mode == SNAPSHOT_NEVER && !config->source.refetch_unchanged;
}

void plan_follow_mode(State *state, const Config *config)
{
    const TableState *table;

    for (uint32_t id = 0; (table = id_map_next(&state->tables, id)) != NULL; id = table->id) {
        if (table->copy.pending && !table->copy.requested &&
            config->snapshot.mode == SNAPSHOT_NEVER)
            plan_cancel(state, table->id);
    }
}

Request *request_decode(Bytes encoded)
{
    Request *request = message_unpack(&walferry__v1__snapshot_request__descriptor, encoded);

    if (request == NULL || (pattern_list_check(request->tables, 2) == NULL &&
                            pattern_list_is_empty(request->tables) == (request->n_repairs > 0)))
        return request;
    message_free(request);
    return NULL;
}

bool plan_add_key(Buffer *lines, Row key, const char *line_end)
{
    size_t start = lines->size;

    for (size_t i = 0; i < key.count; i++) {
        Value value;

        buffer_printf(lines, "%c\"%zu\":", i == 0 ? '{' : ',', i);
        if (!value_decode(key.fields[i].value, &value) || value.kind == VALUE_JSON ||
            value.kind == VALUE_RAW_TEXT || !json_add_value(lines, &value)) {
            lines->size = start;
            return false;
        }
    }
    buffer_add_text(lines, line_end);
    return true;
}

bool plan_add_repair(State *state, uint32_t table_id, Bytes keys)
{
    TableState *table = id_map_find(&state->tables, table_id);

    if (keys.size == 0)
        return true;
    if (table == NULL || table->coverage != COVERAGE_FOLLOWED || keys.data[keys.size - 1] != '\n' ||
        memchr(keys.data, '\0', keys.size) != NULL ||
        table->rereads.size + keys.size > MAX_REPAIR_BYTES)
        return false;
    buffer_add(&state_change_table(state, table->id)->rereads, keys.data, keys.size);
    return true;
}

/* The hash is one that no description has, so the table's next row still brings its schema. */
void plan_assume_copies_began(State *state)
{
    TableState *table;

    for (uint32_t id = 0; (table = id_map_next(&state->tables, id)) != NULL; id = table->id) {
        Outline *outline = table->copy.pending ? table_state_outline(table) : NULL;

        if (outline == NULL)
            continue;
        table = state_change_table(state, table->id);
        table->schema_hash = table->schema_hash != 0 ? table->schema_hash : 1;
        table->is_bare = false;
        table->copy.began_whole |= outline->n_key == 0;
        message_free(outline);
    }
}
