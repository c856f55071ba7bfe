/* Which tables are due for a copy. All of it is kept in the state, so a restart forgets nothing. */
#ifndef WALFERRY_SNAPSHOT_PLAN_H
#define WALFERRY_SNAPSHOT_PLAN_H

#include "catalog/catalog.h"
#include "position/state.h"

/* Has the table copied from its start, also if a copy is under way. */
void plan_restart_copy(State *state, uint32_t table_id, bool requested);

/* The same on the daemon's own account, for a copy that snapshot.mode must not cancel half done. */
void plan_start_over(State *state, const Config *config, uint32_t table_id);

/*
 * Has the table's copy wait for the transactions that are open now. What they did to it is not
 * streamed, or not under its present name.
 */
void plan_await_writers(TableState *table);

/* Notes that the copies which have just become due are those of the pipeline's first start. */
void plan_note_first_start(State *state);

/* Forgets the table's copy and rereads, and the mark of their failure. */
void plan_cancel(State *state, uint32_t table_id);

/*
 * Whether a selected table that the state does not follow yet has rows that the stream lacks.
 * `selection_is_new` at a first start, and whenever the stream so far cannot be relied on.
 */
bool plan_lacks_rows(const Config *config, const TableState *table, bool selection_is_new);

/* Whether a key change's unchanged values are read again only while the table is being copied. */
bool plan_rereads_only_in_copies(const Config *config);

/* Cancels the copies that snapshot.mode does not allow. */
void plan_follow_mode(State *state, const Config *config);

typedef Walferry__V1__SnapshotRequest Request;
typedef Walferry__V1__Repair Repair;

/* Appends a line of keys to read again. False for a key that JSON would not bring back as it is. */
bool plan_add_key(Buffer *lines, Row key, const char *line_end) MUST_CHECK;

/* Returns NULL for bytes that are no valid request. The result is for message_free(). */
Request *request_decode(Bytes encoded);

/* Adds the keys of a repair to those that are read again. Returns false if there is no room. */
bool plan_add_repair(State *state, uint32_t table_id, Bytes keys) MUST_CHECK;

/* Has each table whose copy is due count as one of which some rows have been published. */
void plan_assume_copies_began(State *state);

#endif
