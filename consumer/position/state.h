/* The stored state (state.proto) in memory: read from records, and written as records. */
#ifndef WALFERRY_POSITION_STATE_H
#define WALFERRY_POSITION_STATE_H

#include "base/buffer.h"
#include "base/error.h"
#include "base/map.h"
#include "config/topics.h"
#include "event/numberings.h"
#include "position/position.h"
#include "position/remains.h"
#include "position/table_state.h"

typedef struct TopicState {
    char *name; /* first, for NameMap */
    int32_t partitions;
    int32_t used_partition;
    int64_t least_end;
    bool is_outbox;
} TopicState;

/* Lineages stay in protobuf-c's form. Each of their parts is allocated, as if it was unpacked. */
typedef Walferry__V1__Lineage Lineage;

typedef enum StateStatus {
    STATE_ABSENT,
    STATE_PRESENT,
    STATE_DROPPED, /* `walferry drop` ended the pipeline; only the epoch and the numberings count */
    STATE_DAMAGED,
    STATE_TOO_NEW
} StateStatus;

/* All zeroes is an absent state. */
typedef struct State {
    StateStatus status; /* of the latest position record; see state_status() */
    Position position;  /* the latest that could be read */
    IdMap tables;
    IdMap changed; /* the ids of the tables to write with the next position */
    NameMap topics;
    NameMap changed_topics; /* the names of the topics to write with the next position */
    NameMap remains;
    NameMap changed_remains;
    IdMap lineages;
    IdMap changed_lineages;
    Numberings numberings;
    Seal seal;     /* The user of the state sets this before any record is read or written. */
    bool has_news; /* Some table may have `news`. */
    size_t writes_until_renewal; /* at 0, the next write repeats every table and topic */
} State;

/*
 * Applies one stored record; a state file is one record with no key. This is a StateVisitor: it
 * returns whether the records so far are enough, so that no earlier ones need to be read.
 */
bool state_apply(void *state, Bytes key, Bytes value);

/* Once all records are applied: the status, having checked that no table is missing. */
StateStatus state_status(const State *state);

/* The table's state, made if need be, which will be written with the next position. */
TableState *state_change_table(State *state, uint32_t id);
void state_remove_table(State *state, uint32_t id);

/* This also removes the remains, which speak of the same tables. */
void state_remove_all_tables(State *state);

/* Adds to what the table's next schema event will say. */
void state_note_news(State *state, uint32_t id, ChangeKind kind);

/* Returns NULL if no table has left rows under this name. */
const Remains *state_find_remains(const State *state, const char *schema, const char *table);

/* The same as for tables. Making one may forget the oldest, and one with no holder is removed. */
Remains *state_change_remains(State *state, const char *schema, const char *table);

/* These return NULL if there is none. The second steps through those with an id above `id`. */
Lineage *state_find_lineage(State *state, uint32_t id);
Lineage *state_next_lineage(const State *state, uint32_t id);

/* The same as for tables. */
Lineage *state_change_lineage(State *state, uint32_t id);
void state_remove_lineage(State *state, uint32_t id);
void state_remove_all_lineages(State *state);

/* Gives a state that has no lineages copies of another's. */
void state_copy_lineages(State *state, const State *from);

/* The same for topics. */
TopicState *state_change_topic(State *state, const char *name);
void state_remove_topic(State *state, const char *name);
void state_remove_all_topics(State *state);

/* Returns the next table after `id` that is marked stale, or NULL. */
const TableState *state_next_stale(const State *state, uint32_t id);

/* Whether anything but the position waits to be written. */
bool state_has_changes(const State *state);

/*
 * Writes the position and what has changed as records, or if `whole` everything as one record.
 *
 * The first write of a State repeats every table and topic, and so does a later one now and then.
 * The latest records of the log thus always make a complete state, however old the pipeline is.
 */
bool state_write(State *state, bool whole, StateWriter write, void *context,
                 Error *error) MUST_CHECK;

/* Writes only the numberings that have changed. They may be stored ahead of the position. */
bool state_write_numberings(State *state, StateWriter write, void *context,
                            Error *error) MUST_CHECK;

void state_free(State *state);

#endif
