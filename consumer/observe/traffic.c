#include "observe/traffic.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>

#include "base/text.h"
#include "observe/log.h"

#define SWEEP_INTERVAL SECONDS(60)

/* By name and not by OID: a table that is made again, and all leaves of one root, share a count. */
typedef struct CountedTable {
    char *schema;
    char *name;
    Volume committed[TABLE_OPS];

    /* The publishing thread's own. */
    Volume pending[TABLE_OPS];
    bool has_pending;
    struct CountedTable *next_pending;
    struct CountedTable *next;
    Millis committed_at;
} CountedTable;

/* The publishing thread is the only writer, so it reads these without the lock. */
static struct {
    pthread_mutex_t lock;
    Volume ops[COUNTED_OPS];
    void *tree; /* of CountedTable, for tsearch() */
    size_t table_count;
    size_t name_bytes;
} shared = {.lock = PTHREAD_MUTEX_INITIALIZER};

static struct {
    bool counts_tables;
    bool warned_of_limit;
    uint64_t generation; /* handles of any other are stale */
    Volume pending[COUNTED_OPS];
    CountedTable *first_pending;
    CountedTable *first;
    Millis next_sweep;
} own = {.generation = 1};

void traffic_count_tables(void)
{
    own.counts_tables = true;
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

/* Before the search, so that two names that are spelled alike never make the same series twice. */
static char *spell(const char *name)
{
    Buffer text = {0};

    add_spelled(&text, bytes_of(name), "\n");
    return buffer_take_text(&text);
}

static void insert(CountedTable *table)
{
    table->next = own.first;
    own.first = table;
    (void)pthread_mutex_lock(&shared.lock);
    (void)allocated(tsearch(table, &shared.tree, compare_names));
    shared.table_count++;
    shared.name_bytes += size_of_names(table);
    (void)pthread_mutex_unlock(&shared.lock);
}

/* NULL if there is no room. */
static CountedTable *find_or_add(const Table *described)
{
    CountedTable *table = xcalloc(1, sizeof(*table));
    CountedTable **known;

    table->schema = spell(described->schema);
    table->name = spell(described->name);
    known = tfind(table, &shared.tree, compare_names);
    if (known == NULL && shared.table_count < MAX_COUNTED_TABLES) {
        insert(table);
        return table;
    }
    if (known == NULL && !own.warned_of_limit) {
        own.warned_of_limit = true;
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

    own.pending[event->op].events++;
    own.pending[event->op].bytes += bytes;
    if (handle == NULL || !own.counts_tables)
        return;
    if (handle->generation != own.generation)
        *handle = (TrafficHandle){find_or_add(event->table), own.generation};
    table = handle->table;
    if (table == NULL)
        return;
    if (!table->has_pending) {
        table->has_pending = true;
        table->next_pending = own.first_pending;
        own.first_pending = table;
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
    memset(own.pending, 0, sizeof(own.pending));
    for (CountedTable *table = own.first_pending; table != NULL; table = table->next_pending) {
        memset(table->pending, 0, sizeof(table->pending));
        table->has_pending = false;
    }
    own.first_pending = NULL;
}

/* Needs the lock, and nothing pending. */
static void forget_idle_tables(Millis now)
{
    for (CountedTable **link = &own.first; *link != NULL;) {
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
        own.generation++;
    }
    own.next_sweep = now + SWEEP_INTERVAL;
}

void traffic_commit(Millis now)
{
    (void)pthread_mutex_lock(&shared.lock);
    add_volumes(shared.ops, own.pending, COUNTED_OPS);
    for (CountedTable *table = own.first_pending; table != NULL; table = table->next_pending) {
        add_volumes(table->committed, table->pending, TABLE_OPS);
        table->committed_at = now;
    }
    clear_pending();
    if (shared.table_count >= MAX_COUNTED_TABLES && now >= own.next_sweep)
        forget_idle_tables(now);
    (void)pthread_mutex_unlock(&shared.lock);
}

void traffic_abandon(void)
{
    clear_pending();
}

typedef struct Copying {
    Traffic *traffic;
    char *free_names;
} Copying;

static const char *copy_name(Copying *copying, const char *name)
{
    char *copy = copying->free_names;

    copying->free_names = mempcpy(copy, name, strlen(name) + 1);
    return copy;
}

static void copy_table(const void *node, VISIT visit, void *context)
{
    const CountedTable *table = *(CountedTable *const *)node;
    Copying *copying = context;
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

    (void)pthread_mutex_lock(&shared.lock);
    memcpy(traffic.ops, shared.ops, sizeof(traffic.ops));
    traffic.tables = xcalloc(shared.table_count, sizeof(TableVolume));
    traffic.names = xcalloc(shared.name_bytes, 1);
    twalk_r(shared.tree, copy_table, &(Copying){&traffic, traffic.names});
    (void)pthread_mutex_unlock(&shared.lock);
    return traffic;
}

void traffic_free(Traffic *traffic)
{
    free(traffic->tables);
    free(traffic->names);
}
