/*
 * Follows the decoded stream: skips what the position says is published, gives each remaining event
 * its identity, sends it, and moves the position in memory. It decides nothing about time.
 */
#ifndef WALFERRY_PIPELINE_PUBLISHER_H
#define WALFERRY_PIPELINE_PUBLISHER_H

#include "format/format.h"
#include "observe/metrics.h"
#include "pipeline/emitter.h"
#include "pipeline/session.h"
#include "pipeline/tally.h"
#include "snapshot/copier.h"
#include "source/decoder.h"

typedef struct Publisher {
    Session *session;
    Emitter *emitter;
    const Convention *convention; /* the format's, or NULL */
    Copier *copier;               /* not ours; NULL if nothing is ever copied */

    /* Called before each change of a transaction: the only place where it may be split. */
    bool (*between_changes)(void *context, Error *error);
    void *context;

    Millis first_unsaved; /* when the oldest uncommitted record was sent, or 0 */
    CommitTimes unsaved_times;

    bool in_transaction;
    Event transaction;
    uint64_t next_ordinal; /* the changes below this have been sent, now or by a predecessor */
    EventId latest;        /* of the last event sent */
    Tally tally;
} Publisher;

void publisher_open(Publisher *publisher, Session *session);

/* Needed before any event. The connection is not ours, and is for questions about tables. */
void publisher_connect(Publisher *publisher, Connection *catalog);

void publisher_close(Publisher *publisher);

EventHandler publisher_handler(Publisher *publisher);

/* Between transactions, for an event of the copier. */
bool publisher_insert(Publisher *publisher, Event *event, Error *error) MUST_CHECK;

/* Every transaction whose commit starts before `lsn` has been handled. */
bool publisher_note_progress(Publisher *publisher, Lsn lsn, Error *error) MUST_CHECK;

/* Commits what has been sent together with the position, in the middle of a transaction too. */
bool publisher_commit(Publisher *publisher, Error *error) MUST_CHECK;

#endif
