#include "observe/traffic.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>

#include "base/text.h"
#include "base/thread.h"
#include "observe/log.h"

#define SWEEP_INTERVAL SECONDS(60)

/*
 * Tables are counted by name and not by OID. So a table that is made again keeps its count, and all
 * leaves of one root share one.
 */
typedef struct CountedTable {
    char *schema;
    char *name;
    Volume committed[OP_LIMIT];

    /* Only the publishing thread uses the members below. */
    Volume pending[OP_LIMIT];
    bool has_pending;
    struct CountedTable *next_pending;
    struct CountedTable *next;
    Millis committed_at;
} CountedTable;

/* The publishing thread is the only writer, so it reads these without the lock. */
static struct {
    pthread_mutex_t lock;
    Volume ops[OP_LIMIT];
    void *tree; /* of CountedTable, for tsearch() */
    size_t table_count;
    size_t name_bytes;
} shared = {.lock = PTHREAD_MUTEX_INITIALIZER};

static struct {
    bool counts_tables;
    bool warned_of_limit;
    uint64_t generation; /* A handle of any other generation is stale. */
    Volume pending[OP_LIMIT];
    CountedTable *first_pending;
    CountedTable *first;
    Millis next_sweep;
} unshared = {.generation = 1};

void traffic_count_tables(void)
{
    unshared.counts_tables = true;
}

static int compare_names(const void *a, const void *b)
{
    const CountedTable *left = a;
    const CountedTable *right = b;
    int order = strcmp(left->schema, right->schema);

    return order != 0 ? order : strcmp(left->name, right->name);
}

static size_t size_of_names(const CountedTable *table)
{
    return strlen(table->schema) + strlen(table->name) + 2;
}

static void free_table(CountedTable *table)
{
    free(table->schema);
    free(table->name);
    free(table);
}

/* Names are spelled before the search, so that two which come out alike share one series. */
static char *spell(const char *name)
{
    Buffer text = {0};

    add_spelled(&text, bytes_of(name), "\n");
    return buffer_take_text(&text);
}

/* Returns NULL if the table is new and there is no room for it. */
static CountedTable *find_or_add(const Table *described)
{
    CountedTable *table = xcalloc(1, sizeof(*table));
    CountedTable **known;

    table->schema = spell(described->schema);
    table->name = spell(described->name);
    known = tfind(table, &shared.tree, compare_names);
    if (known == NULL && shared.table_count < MAX_COUNTED_TABLES) {
        table->next = unshared.first;
        unshared.first = table;
        must(pthread_mutex_lock(&shared.lock));
        (void)allocated(tsearch(table, &shared.tree, compare_names));
        shared.table_count++;
        shared.name_bytes += size_of_names(table);
        must(pthread_mutex_unlock(&shared.lock));
        return table;
    }
    if (known == NULL && !unshared.warned_of_limit) {
        unshared.warned_of_limit = true;
        log_warning("the metrics name %d tables, which is their limit; others count only in the "
                    "totals until idle ones make room",
                    MAX_COUNTED_TABLES);
    }
    free_table(table);
    return known != NULL ? *known : NULL;
}

void traffic_add(TrafficHandle *handle, const Event *event, size_t bytes)
{
    CountedTable *table;

    unshared.pending[event->op].events++;
    unshared.pending[event->op].bytes += bytes;
    if (handle == NULL || !unshared.counts_tables)
        return;
    if (handle->generation != unshared.generation)
        *handle = (TrafficHandle){find_or_add(event->table), unshared.generation};
    table = handle->table;
    if (table == NULL)
        return;
    if (!table->has_pending) {
        table->has_pending = true;
        table->next_pending = unshared.first_pending;
        unshared.first_pending = table;
    }
    table->pending[event->op].events++;
    table->pending[event->op].bytes += bytes;
}

static void add_volumes(Volume *sums, const Volume *more, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        sums[i].events += more[i].events;
        sums[i].bytes += more[i].bytes;
    }
}

static void clear_pending(void)
{
    memset(unshared.pending, 0, sizeof(unshared.pending));
    for (CountedTable *table = unshared.first_pending; table != NULL; table = table->next_pending) {
        memset(table->pending, 0, sizeof(table->pending));
        table->has_pending = false;
    }
    unshared.first_pending = NULL;
}

/* The caller holds the lock, and no table has pending counts. */
static void forget_idle_tables(Millis now)
{
    for (CountedTable **link = &unshared.first; *link != NULL;) {
        CountedTable *table = *link;

        if (now - table->committed_at < TABLE_IDLE_LIMIT) {
            link = &table->next;
            continue;
        }
        *link = table->next;
        (void)tdelete(table, &shared.tree, compare_names);
        shared.table_count--;
        shared.name_bytes -= size_of_names(table);
        free_table(table);
        unshared.generation++;
    }
    unshared.next_sweep = now + SWEEP_INTERVAL;
}

void traffic_commit(Millis now)
{
    must(pthread_mutex_lock(&shared.lock));
    add_volumes(shared.ops, unshared.pending, OP_LIMIT);
    for (CountedTable *table = unshared.first_pending; table != NULL; table = table->next_pending) {
        add_volumes(table->committed, table->pending, OP_LIMIT);
        table->committed_at = now;
    }
    clear_pending();
    if (shared.table_count >= MAX_COUNTED_TABLES && now >= unshared.next_sweep)
        forget_idle_tables(now);
    must(pthread_mutex_unlock(&shared.lock));
}

void traffic_abandon(void)
{
    clear_pending();
}

typedef struct TrafficCopy {
    Traffic *traffic;
    char *free_names;
} TrafficCopy;

static const char *copy_name(TrafficCopy *copying, const char *name)
{
    char *copy = copying->free_names;

    copying->free_names = mempcpy(copy, name, strlen(name) + 1);
    return copy;
}

static void copy_table(const void *node, VISIT visit, void *context)
{
    const CountedTable *table = *(CountedTable *const *)node;
    TrafficCopy *copying = context;
    TableVolume *copy;

    if (visit != postorder && visit != leaf)
        return;
    copy = &copying->traffic->tables[copying->traffic->table_count++];
    copy->schema = copy_name(copying, table->schema);
    copy->name = copy_name(copying, table->name);
    memcpy(copy->ops, table->committed, sizeof(copy->ops));
}

/* A commit may be waiting for the lock, so nothing is formatted under it. */
Traffic traffic_read(void)
{
    Traffic traffic = {0};

    must(pthread_mutex_lock(&shared.lock));
    memcpy(traffic.ops, shared.ops, sizeof(traffic.ops));
    traffic.tables = xcalloc(shared.table_count, sizeof(TableVolume));
    traffic.names = xcalloc(shared.name_bytes, 1);
    twalk_r(shared.tree, copy_table, &(TrafficCopy){&traffic, traffic.names});
    must(pthread_mutex_unlock(&shared.lock));
    return traffic;
}

void traffic_free(Traffic *traffic)
{
    free(traffic->tables);
    free(traffic->names);
}
