/*
 * The reading thread. It owns the connection while it runs, fills the queue, and keeps answering
 * the server however long the sink takes. These functions are for the publishing thread.
 */
#ifndef WALFERRY_PIPELINE_READER_H
#define WALFERRY_PIPELINE_READER_H

#include "pipeline/queue.h"

typedef struct Reader Reader;

/*
 * Takes the transport, also if it fails. `side` is the connection that the publishing thread keeps
 * for itself; the reader only watches for its end.
 */
Reader *reader_start(Transport *transport, Connection *connection, const Connection *side,
                     const Config *config, Error *error);

Queue *reader_queue(Reader *reader);

/* The sink has stored everything up to `lsn`: the slot may go that far. */
void reader_confirm(Reader *reader, Lsn lsn);

/*
 * Tells the reader that the queue is left full on purpose, for a copy, so that it does not give up.
 */
void reader_note_activity(Reader *reader);

/* Says whether such a pause may begin soon, and outlast source.timeout. */
void reader_expect_pause(Reader *reader, bool expected);

/*
 * Returns whether the lock is gone under sink.delivery = at_least_once. What the queue still holds
 * must be dropped then, since it could follow a successor's newer records.
 */
bool reader_forbids_publishing(const Reader *reader);

/* After that or TAKEN_END, these say why the queue ended, and whether that was for a slow sink. */
const Error *reader_error(const Reader *reader);
bool reader_gave_up(const Reader *reader);

/* Ends the thread, after a last confirmation if the connection still works, and frees it. */
void reader_stop(Reader *reader);

#endif
