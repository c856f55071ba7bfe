/*
 * In Kafka the state is a compacted log with six kinds of key: "position", "table/<id>",
 * "topic/<name>", "remains/<hash>", "lineage/<id>" and "fields/<name>". A commit writes the records
 * that have changed, and then the position, which counts them all. A state file holds one record,
 * with the others inside it.
 *
 * The invariant is that the end of the log holds a complete state, so that a start never reads far
 * back, however old the pipeline is. Every so many writes, all records are written again.
 * A reader applies records from some offset on, and has enough once the position's counts are met.
 *
 * For example, the position counts 3 tables and the last 1,024 offsets hold only "table/7". The
 * reader goes further back until it has all three. If it reaches the start of the log first, a
 * record has been lost, and the state is STATE_DAMAGED and not silently short of a table.
 */
#ifndef WALFERRY_POSITION_STATE_RECORDS_H
#define WALFERRY_POSITION_STATE_RECORDS_H

#include "position/state.h"
#include "walferry/v1/state.pb-c.h"

enum { STATE_VERSION = 1 };

#define TABLE_KEY_PREFIX "table/"
#define TOPIC_KEY_PREFIX "topic/"
#define REMAINS_KEY_PREFIX "remains/"
#define LINEAGE_KEY_PREFIX "lineage/"
#define NUMBERING_KEY_PREFIX "fields/"

typedef struct LineageItem {
    uint32_t id; /* first, for IdMap */
    Lineage *lineage;
} LineageItem;

/* These serve the reader of records. Unlike those of state.h, they mark nothing as changed. */
void state_put_lineage(State *state, const Lineage *lineage);
void state_erase_lineage(State *state, uint32_t id);
void state_erase_remains(State *state, const char *key);

/* Erases what a state file holds beside the position. */
void state_erase_contents(State *state);

/* These serve the writer. The first makes the next write repeat every record. */
void state_mark_all_changed(State *state);
void state_forget_oldest_numberings(State *state);

#endif
