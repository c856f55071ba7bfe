/*
 * Events and their bytes, by table and operation.
 *
 * The publishing thread counts in plain memory of its own, and a commit folds that into the totals
 * that other threads read. So a row costs two additions, and only committed events count.
 */
#ifndef WALFERRY_OBSERVE_TRAFFIC_H
#define WALFERRY_OBSERVE_TRAFFIC_H

#include "base/clock.h"
#include "event/event.h"

/* Arrays are indexed by Op. The first of these are counted by table too. */
enum { TABLE_OPS = OP_SNAPSHOT_END + 1, COUNTED_OPS = OP_COMMIT + 1 };

/* Once this many tables are counted, those that have been idle for that long make room. */
enum { MAX_COUNTED_TABLES = 20000 };
#define TABLE_IDLE_LIMIT SECONDS(600)

typedef struct Volume {
    uint64_t events;
    uint64_t bytes;
} Volume;

/* Kept beside whatever is known of a table, to spare the search. Zero it when the name changes. */
typedef struct TrafficHandle {
    struct CountedTable *table;
    uint64_t generation;
} TrafficHandle;

/* Until this is called nothing is counted by table, since nobody would read it. */
void traffic_count_tables(void);

/* These three are for the publishing thread. `handle` is NULL unless the op is below TABLE_OPS. */
void traffic_add(TrafficHandle *handle, const Event *event, size_t bytes);
void traffic_commit(Millis now);
void traffic_abandon(void);

typedef struct TableVolume {
    const char *schema; /* both are UTF-8 with no control character but line feeds */
    const char *name;
    Volume ops[TABLE_OPS];
} TableVolume;

typedef struct Traffic {
    Volume ops[COUNTED_OPS];
    TableVolume *tables; /* in the order of their names */
    size_t table_count;
    char *names;
} Traffic;

/* A consistent copy, for traffic_free(). Any thread. */
Traffic traffic_read(void);
void traffic_free(Traffic *traffic);

#endif
