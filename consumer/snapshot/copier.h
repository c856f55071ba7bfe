/*
 * Copies tables while the stream goes on. Workers read the chunks. The publishing thread, which
 * calls all that is declared here, only hands out their tasks and gives each chunk its place.
 *
 * A chunk's view sees every transaction on its table that was published before its task was handed
 * out. The chunk goes out once the stream has passed all that the view saw, and after its rows have
 * been brought up to date with what the stream has published beyond that (overtakers.h). So a chunk
 * undoes nothing, and nothing waits for it.
 *
 * A table with no usable key is read whole, under one view, after a truncate. The streamed changes
 * that this view saw are left out. Later inserts commute with the copy, and go on. A later update
 * or delete needs its row to be there, so the stream waits at it until the last row is out.
 */
#ifndef WALFERRY_SNAPSHOT_COPIER_H
#define WALFERRY_SNAPSHOT_COPIER_H

#include "position/state.h"
#include "snapshot/chunk.h"
#include "source/source.h"

typedef struct CopierOutput {
    void *context;

    /* Sends an event that has its ordinal, after all that has been sent. */
    EventReceiver publish;

    /* Fails if publish() would refuse that event, and sends nothing. */
    EventReceiver check;

    /* A worker calls this, on its own thread, when copier_deadline() has come forward. */
    void (*wake)(void *context);
} CopierOutput;

typedef struct Copier Copier;

/* `connection` is for short questions, and must outlive the copier. Call once the slot is taken. */
Copier *copier_open(const Config *config, const Source *source, State *state,
                    Connection *connection, bool standby, CopierOutput output, Error *error);
void copier_close(Copier *copier);

/* Call this after anything else has added or cancelled copies in the state. */
bool copier_follow_plan(Copier *copier, Error *error) MUST_CHECK;

typedef struct CopierReport {
    bool may_hold_up;        /* A table is being read whole, so copier_holds_up() may be true. */
    uint64_t rows;           /* of copies, published by this copier */
    const char *waiting_for; /* a transaction that keeps a copy from starting, or empty */
} CopierReport;

CopierReport copier_report(const Copier *copier);

/* Returns the table with the lowest id above `id` whose copy is due and not failing, or NULL. */
const TableState *copier_next_copy(Copier *copier, uint32_t id);

/* Returns when copier_step() next has something to do, unless the position moves; or NEVER. */
Millis copier_deadline(const Copier *copier);

/*
 * Takes what the workers have read, publishes one chunk, and hands out tasks. Call it between
 * transactions, and not between the parts of a split one.
 */
bool copier_step(Copier *copier, Error *error) MUST_CHECK;

/* Call this every few seconds, also while nothing is being copied. */
bool copier_make_round(Copier *copier, Error *error) MUST_CHECK;

/* Whether a streamed change has to wait for the rest of its table's copy. */
bool copier_holds_up(Copier *copier, const Event *change);

/* While that is so, this publishes the copy's next part, or returns at the deadline without one. */
bool copier_step_for(Copier *copier, const Event *change, Millis deadline, Error *error) MUST_CHECK;

/* Call this for each streamed change of a table. False if a copy has said it, so it is left out. */
bool copier_admit_change(Copier *copier, const Event *change);

/* Publishes an event about a whole table at the stream's present place. */
bool copier_publish_mark(Copier *copier, Op op, const Table *table, Error *error) MUST_CHECK;

/* Does so for a truncate of a leaf, or of a whole table if the names have no leaf's. */
bool copier_publish_truncate(Copier *copier, uint32_t id, TableNames names,
                             Error *error) MUST_CHECK;

#endif
