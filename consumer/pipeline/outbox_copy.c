#include "pipeline/outbox_copy.h"

#include <stdlib.h>

#include "observe/log.h"

/* They are part of one record of the state. docs/guides/outbox.md states the limit. */
enum { MAX_REMEMBERED = 50000 };

static uint64_t hash_message(const Event *event)
{
    Row row = event->keyless ? event->after : event->key;
    uint64_t hash = HASH_START;

    for (size_t i = 0; i < row.count; i++)
        hash = bytes_hash(hash, row.fields[i].value);
    return hash;
}

static int compare_hashes(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a;
    uint64_t second = *(const uint64_t *)b;

    return (first > second) - (first < second);
}

static bool was_streamed(TableState *table, uint64_t hash)
{
    Buffer *hashes = &table->streamed_messages;
    size_t count = hashes->size / sizeof(hash);

    if (count == 0)
        return false;
    if (table->sorted_size != hashes->size)
        qsort(hashes->data, count, sizeof(hash), compare_hashes);
    table->sorted_size = hashes->size;
    return bsearch(&hash, hashes->data, count, sizeof(hash), compare_hashes) != NULL;
}

static void remember(State *state, const Event *insert)
{
    Buffer *hashes = &state_change_table(state, insert->table->id)->streamed_messages;
    uint64_t hash = hash_message(insert);

    buffer_add(hashes, &hash, sizeof(hash));
    if (hashes->size == MAX_REMEMBERED * sizeof(hash))
        log_warning("the outbox \"%s\".\"%s\" has had %d inserts before the end of its snapshot, "
                    "so that may send later ones a second time; subscribers can tell by the header "
                    "id",
                    insert->table->schema, insert->table->name, MAX_REMEMBERED);
}

bool outbox_copy_admits(State *state, const Event *event)
{
    TableState *table = id_map_find(&state->tables, event->table->id);
    size_t count = table != NULL ? table->streamed_messages.size / sizeof(uint64_t) : 0;

    /* The rows of a new table can come before the look at the catalog that plans its copy. */
    bool may_be_copied = table == NULL || table->copy.pending || table->outline.size == 0 ||
                         table->coverage != COVERAGE_FOLLOWED;

    if (event->op == OP_READ)
        return table == NULL || !was_streamed(table, hash_message(event));
    if (event->op == OP_INSERT && may_be_copied && count < MAX_REMEMBERED)
        remember(state, event);
    if (count > 0 && (event->op == OP_SNAPSHOT_END || !may_be_copied)) {
        buffer_free(&state_change_table(state, table->id)->streamed_messages);
        table->sorted_size = 0;
    }
    return true;
}
