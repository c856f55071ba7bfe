/* The stored state (state.proto) in memory: read from records, and written as records. */
#ifndef WALFERRY_POSITION_STATE_H
#define WALFERRY_POSITION_STATE_H

#include "base/buffer.h"
#include "base/error.h"
#include "base/id_map.h"
#include "base/lsn.h"

#define STATE_NAME_SIZE 256

typedef struct Owner {
    uint64_t id;
    char name[STATE_NAME_SIZE];
    int64_t server_started;
    int64_t claimed;
} Owner;

typedef struct Landmark {
    Lsn lsn;
    uint64_t xid;
    int64_t commit_time;
    uint64_t selection;
} Landmark;

/* state.proto says what the members mean. */
typedef struct Position {
    uint64_t system_id;
    uint32_t timeline;
    Lsn timeline_start;
    uint32_t database_oid;
    char database[STATE_NAME_SIZE];
    char slot[STATE_NAME_SIZE];
    uint32_t epoch;
    Lsn lsn;
    Lsn split_lsn; /* 0 unless a transaction is published in part */
    uint64_t split_ordinal;
    uint64_t numbering;
    Landmark landmark;
    Owner owner;
    uint32_t table_count;
    uint64_t snapshot_sequence;
    int64_t request_offset;
} Position;

typedef enum Coverage { COVERAGE_UNKNOWN, COVERAGE_FOLLOWED, COVERAGE_LEFT_OUT } Coverage;

typedef struct Copy {
    bool pending;
    bool requested;
    uint64_t shape;
    Buffer cursor;
    uint64_t rows;
} Copy;

typedef struct TableState {
    uint32_t id; /* first, for IdMap */
    uint64_t schema_hash;
    Coverage coverage;
    Copy copy;
    Buffer rereads;

    /* Not stored. */
    uint32_t generation; /* rises when the copy is restarted or cancelled */
    Lsn missing_since;   /* the end of WAL when the catalog was first seen to lack it, or 0 */
} TableState;

typedef enum StateStatus {
    STATE_ABSENT,
    STATE_PRESENT,
    STATE_DROPPED, /* `walferry drop` ended the pipeline; only the epoch counts */
    STATE_DAMAGED,
    STATE_TOO_NEW
} StateStatus;

/* All zeroes is an absent state. */
typedef struct State {
    StateStatus status; /* of the latest position record; see state_status() */
    Position position;  /* the latest that could be read */
    IdMap tables;
    IdMap changed; /* the ids of the tables to write with the next position */
} State;

/* Applies one stored record; a state file is one record with no key. A StateVisitor. */
bool state_apply(void *state, Bytes key, Bytes value);

/* Once all records are applied: the status, having checked that no table is missing. */
StateStatus state_status(const State *state);

/* The table's state, made if need be, which will be written with the next position. */
TableState *state_change_table(State *state, uint32_t id);
void state_remove_table(State *state, uint32_t id);
void state_remove_all_tables(State *state);

typedef bool (*StateWriter)(void *context, Bytes key, Bytes value, Error *error);

/* Writes the position and the changed tables as records, or if `whole` everything as one. */
bool state_write(State *state, bool whole, StateWriter write, void *context,
                 Error *error) MUST_CHECK;

void state_free(State *state);

#endif
