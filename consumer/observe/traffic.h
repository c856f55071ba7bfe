/*
 * Events and their bytes, by table and operation.
 *
 * The publishing thread counts in plain memory of its own, and a commit folds that into the totals
 * that other threads read. So a row costs a few additions, and only committed events count.
 */
#ifndef WALFERRY_OBSERVE_TRAFFIC_H
#define WALFERRY_OBSERVE_TRAFFIC_H

#include "base/clock.h"
#include "event/event.h"

/* Once MAX_COUNTED_TABLES are counted, those that have been idle for TABLE_IDLE_LIMIT make room. */
enum { MAX_COUNTED_TABLES = 20000 };
#define TABLE_IDLE_LIMIT SECONDS(600)

typedef struct Volume {
    uint64_t events;
    uint64_t bytes;
} Volume;

/* A caller keeps a handle with each table, to spare the search. Zero it when the name changes. */
typedef struct TrafficHandle {
    struct CountedTable *table;
    uint64_t generation;
} TrafficHandle;

/* Until this is called nothing is counted by table, since nobody would read it. */
void traffic_count_tables(void);

/*
 * These three are for the publishing thread. `handle` is NULL unless the event goes to a table's
 * topic.
 */
void traffic_add(TrafficHandle *handle, const Event *event, size_t bytes);
void traffic_commit(Millis now);
void traffic_abandon(void);

typedef struct TableVolume {
    const char *schema; /* both are UTF-8 with no control character but line feeds */
    const char *name;
    Volume ops[OP_LIMIT];
} TableVolume;

typedef struct Traffic {
    Volume ops[OP_LIMIT];
    TableVolume *tables; /* in the order of their names */
    size_t table_count;
    char *names;
} Traffic;

/* Returns a consistent copy, for traffic_free(). Any thread may call it. */
Traffic traffic_read(void);
void traffic_free(Traffic *traffic);

#endif
