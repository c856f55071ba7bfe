/*
 * Copies tables while the stream goes on, and puts each chunk at a place in the stream where it
 * undoes nothing. It runs on the publishing thread, so publishing pauses while a view is taken.
 *
 * A chunk goes out after every published transaction on its table, which it must all see, and
 * before the first transaction that it does not see. It may see some that follow it; those then
 * restate what it said, and the rows end up the same.
 */
#ifndef WALFERRY_SNAPSHOT_COPIER_H
#define WALFERRY_SNAPSHOT_COPIER_H

#include "position/state.h"
#include "snapshot/chunk.h"

typedef struct CopierOutput {
    void *context;

    /* Sends an event that has its ordinal, at the state's position. */
    EventReceiver publish;

    /* Called often during a read that pauses the stream. It may commit what has been sent. */
    bool (*breathe)(void *context, Error *error);
} CopierOutput;

typedef struct Copier Copier;

/* `connection` is for short questions, and must outlive the copier. Call once the slot is taken. */
Copier *copier_open(const Config *config, State *state, Connection *connection, bool standby,
                    CopierOutput output, Error *error);
void copier_close(Copier *copier);

/* Call after anything else has added or cancelled copies in the state. */
void copier_follow_plan(Copier *copier);

/* Has reading wait for the transactions that are open now, as it does after the start. */
bool copier_await_open_transactions(Copier *copier, Error *error) MUST_CHECK;

typedef struct CopierReport {
    bool busy;               /* with copies, or with rows to read again */
    uint64_t rows;           /* of copies, published by this copier */
    const char *waiting_for; /* a transaction from before the start, or empty */
} CopierReport;

CopierReport copier_report(const Copier *copier);

/* The table with the lowest id above `id` whose copy is not finished, or NULL. */
const TableState *copier_next_copy(Copier *copier, uint32_t id);

/* When copier_step() next has something to do, unless the position moves; or NEVER. */
Millis copier_deadline(const Copier *copier);

/*
 * Between transactions, and not between the parts of a split one: publishes the chunks that the
 * position has passed, and reads one more.
 */
bool copier_step(Copier *copier, Error *error) MUST_CHECK;

/* About once a second, also while nothing is being copied. */
bool copier_make_round(Copier *copier, Error *error) MUST_CHECK;

/* Before anything of the transaction is published. */
bool copier_before_transaction(Copier *copier, const Event *transaction, Error *error) MUST_CHECK;

/* For each streamed change of a table. False if a copy has said it already, so it is left out. */
bool copier_admit_change(Copier *copier, const Event *change);

/* Publishes an event about a whole table, such as a requested truncate, between transactions. */
bool copier_publish_mark(Copier *copier, Op op, const Table *table, Error *error) MUST_CHECK;

#endif
