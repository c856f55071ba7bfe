/*
 * The reading thread. It owns the connection while it runs, fills the queue, and keeps answering
 * the server however long the sink takes. These functions are for the publishing thread.
 */
#ifndef WALFERRY_PIPELINE_READER_H
#define WALFERRY_PIPELINE_READER_H

#include "pipeline/queue.h"

typedef struct Reader Reader;

/* Takes the feed, also if it fails. */
Reader *reader_start(Feed *feed, Connection *connection, size_t queue_size, Error *error);

Queue *reader_queue(Reader *reader);

/* The sink has stored everything up to `lsn`: the slot may go that far. */
void reader_confirm(Reader *reader, Lsn lsn);

/* The queue is not being emptied, but on purpose and with the sink at work: do not give up. */
void reader_bear_with_us(Reader *reader);

/* Only after TAKEN_END: why the queue ended, and whether it was because the sink was too slow. */
const Error *reader_error(const Reader *reader);
bool reader_gave_up(const Reader *reader);

/* Ends the thread, after a last confirmation if the connection still works, and frees it. */
void reader_stop(Reader *reader);

#endif
