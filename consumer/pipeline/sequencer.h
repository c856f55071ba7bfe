/*
 * Puts streamed and copied events into one sequence. The sequencer skips what the position says is
 * published, gives each remaining event its identity, passes it through the transform stage to the
 * record writer, and moves the position in memory. It knows nothing of time, copies or commits.
 *
 * An identity is (epoch, commit LSN, ordinal, part), and identities only rise. The source supplies
 * the ordinal, which numbers a transaction's changes before any filter, so it is the same whenever
 * the transaction is read. One change can give several events, such as the truncates of two tables
 * or the halves of a key change; those are its parts. A transaction is split only between changes.
 *
 * The sequencer is either between transactions, or inside one. Inside one, `next_ordinal` divides
 * its changes into those that are published and those that are not. For example, a predecessor has
 * stored a split before ordinal 2. Changes 0 and 1 arrive again, and are counted for the summary
 * but not sent. Change 2 moves a key, so it is sent as (2, 0) and (2, 1), and `next_ordinal`
 * becomes 3.
 */
#ifndef WALFERRY_PIPELINE_SEQUENCER_H
#define WALFERRY_PIPELINE_SEQUENCER_H

#include "format/format.h"
#include "observe/metrics.h"
#include "position/state.h"
#include "privacy/rulebook.h"
#include "record/writer.h"
#include "transform/transform.h"

typedef struct Sequencer {
    const Config *config;
    const Layout *layout;
    State *state;
    Rulebook *rules;
    Transformer transformer;
    RecordWriter *writer;

    Millis first_unsaved;      /* when the oldest uncommitted record was sent, or 0 */
    CommitTimes unsaved_times; /* of the transactions that were sent and are not committed */
    EventId latest;            /* of the last event that was sent */

    bool in_transaction;
    Event transaction;     /* what all of its events have in common */
    uint64_t next_ordinal; /* The changes below this have been sent, now or by a predecessor. */
    Summary summary;       /* Its tables are sorted by name, and are the sequencer's own. */
} Sequencer;

/* The sequencer borrows both, and uses the rulebook's settings and state. */
void sequencer_open(Sequencer *sequencer, Rulebook *rules, RecordWriter *writer);
void sequencer_close(Sequencer *sequencer);

/* These three take a streamed transaction, as an EventHandler gets it. */
void sequencer_begin(Sequencer *sequencer, const Event *transaction);
bool sequencer_add_change(Sequencer *sequencer, Event *event, Error *error) MUST_CHECK;
bool sequencer_end(Sequencer *sequencer, uint64_t changes, Lsn end, Error *error) MUST_CHECK;

/* Ends a transaction that had only DDL. It is not noted as the last commit; see Source. */
void sequencer_end_unseen(Sequencer *sequencer, Lsn end);

/* Whether the whole transaction at hand was published before, so that none of it will be sent. */
static inline bool sequencer_is_skipping(const Sequencer *sequencer)
{
    return sequencer->next_ordinal == ALL_PUBLISHED;
}

/* Whether the event begins a change that will be sent. A commit may come only before such a one. */
static inline bool sequencer_can_split_before(const Sequencer *sequencer, const Event *event)
{
    return !sequencer_is_skipping(sequencer) && event->id.ordinal >= sequencer->next_ordinal;
}

/* Whether a change of the transaction at hand has been sent since the daemon took over. */
static inline bool sequencer_has_begun_sending(const Sequencer *sequencer)
{
    return sequencer->in_transaction &&
           sequencer->latest.commit_lsn == sequencer->transaction.id.commit_lsn;
}

/*
 * Sends an event of a copy, which has its ordinal, at the position. In the middle of a transaction
 * the event becomes a further part of the last change that was sent, so identities keep rising.
 * An OP_SCHEMA event needs no details, and may come only between transactions.
 */
bool sequencer_add_copied(Sequencer *sequencer, Event *event, Error *error) MUST_CHECK;

/* Fails if that would refuse the event, and sends nothing. */
bool sequencer_check_copied(Sequencer *sequencer, Event *event, Error *error) MUST_CHECK;

/*
 * Call this just before a commit. It makes the position cover all that has been sent, in the middle
 * of a transaction too, and returns the commit times of the transactions that were sent whole.
 */
CommitTimes sequencer_cut(Sequencer *sequencer);

#endif
