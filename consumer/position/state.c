/* Changes the state in memory, and notes which of its records must be written again. */
#include "position/state.h"

#include <stdlib.h>

#include "event/message.h"
#include "position/state_records.h"

/* The manual states these limits, on its pages about migrations and about typed protobuf. */
enum { MAX_REMAINS = 10000, MAX_UNUSED_NUMBERINGS = 10000 };

static void free_lineage_item(void *item)
{
    if (item != NULL)
        message_free(((LineageItem *)item)->lineage);
    free(item);
}

void state_erase_lineage(State *state, uint32_t id)
{
    free_lineage_item(id_map_remove(&state->lineages, id));
}

void state_put_lineage(State *state, const Lineage *lineage)
{
    LineageItem item = {lineage->id, message_copy(&lineage->base)};

    state_erase_lineage(state, item.id);
    id_map_add(&state->lineages, xmemdup(&item, sizeof(item)));
}

void state_erase_remains(State *state, const char *key)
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

void state_erase_contents(State *state)
{
    id_map_clear(&state->tables, table_state_free);
    id_map_clear(&state->lineages, free_lineage_item);
    clear_remains(state);
}

TableState *state_change_table(State *state, uint32_t id)
{
    id_map_add_id(&state->changed, id);
    return id_map_obtain(&state->tables, id, sizeof(TableState));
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
        state_erase_remains(state, key.text);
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
        state_put_lineage(state, &empty);
    return state_find_lineage(state, id);
}

void state_remove_lineage(State *state, uint32_t id)
{
    id_map_add_id(&state->changed_lineages, id);
    state_erase_lineage(state, id);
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
        state_put_lineage(state, items[i]->lineage);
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

void state_mark_all_changed(State *state)
{
    const TableState *table;

    for (uint32_t id = 0; (table = id_map_next(&state->tables, id)) != NULL; id = table->id)
        id_map_add_id(&state->changed, table->id);
    mark_all_lineages(state);
    mark_all_changed(&state->topics, &state->changed_topics);
    mark_all_changed(&state->remains, &state->changed_remains);
    mark_all_changed(&state->numberings.items, &state->numberings.changed);
}

bool state_has_changes(const State *state)
{
    return state->changed.count > 0 || state->changed_topics.count > 0 ||
           state->changed_remains.count > 0 || state->changed_lineages.count > 0 ||
           state->numberings.changed.count > 0;
}

/* The tables' roots and the hashes of their topics are in `ids`, which can only err towards yes. */
static bool is_in_use(const State *state, IdMap *ids, const Numbering *numbering)
{
    return id_map_find(ids, (uint32_t)(numbering->origin ^ state->position.system_id)) != NULL ||
           id_map_find(ids, (uint32_t)hash_text(HASH_START, numbering->name)) != NULL;
}

/* Tables that come and go must not grow the state for ever. A tenth of the limit goes at once. */
void state_forget_oldest_numberings(State *state)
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

void state_free(State *state)
{
    state_erase_contents(state);
    id_map_clear(&state->changed, free);
    id_map_clear(&state->changed_lineages, free);
    name_map_clear(&state->topics);
    name_map_clear(&state->changed_topics);
    name_map_clear(&state->changed_remains);
    numberings_free(&state->numberings);
}
