/* Reads chunks from the database, each in a transaction of its own, on a connection of its own. */
#ifndef WALFERRY_SNAPSHOT_FETCH_H
#define WALFERRY_SNAPSHOT_FETCH_H

#include "snapshot/chunk.h"

/* Start with zeroes, `beside` and `standby`. */
typedef struct Fetcher {
    const Connection *beside; /* which server to connect to */
    bool standby;
    Connection *connection; /* made when it is needed */
    bool copying;           /* a COPY has rows left */
    char *last_snapshot;
    Lsn last_lsn;
} Fetcher;

typedef enum Begun {
    BEGUN,
    BEGUN_BUSY, /* locked, or being renamed: try again later */
    BEGUN_GONE,
    BEGUN_FAILED
} Begun;

/* Locks the table, and then takes the view and describes the table in a new, empty chunk. */
Begun fetch_begin(Fetcher *fetcher, uint32_t table_id, Chunk **chunk, Error *error);

/* Each starts a query, and leaves the server to work on it. */
bool fetch_ask_all(Fetcher *fetcher, const Chunk *chunk, Error *error) MUST_CHECK;

/*
 * In key order, the rows that equal the cursor in the first `depth - 1` key columns and follow it
 * in the next. Going from the whole key down to depth 1 thus gives all rows after the cursor, and
 * unlike one comparison of rows it is a plain index scan for any mix of types and directions. Depth
 * 0 gives the table from its start.
 */
bool fetch_ask_after(Fetcher *fetcher, const Chunk *chunk, Bytes cursor, size_t depth, size_t limit,
                     Error *error) MUST_CHECK;

/* `keys` has a JSON object on each line, with the key's columns as "0", "1" and so on. */
bool fetch_ask_keys(Fetcher *fetcher, const Chunk *chunk, Bytes keys, Error *error) MUST_CHECK;

/* Adds rows until the chunk holds `max_bytes`, or there are no more and `copying` is false. */
bool fetch_rows(Fetcher *fetcher, Chunk *chunk, size_t max_bytes, Error *error) MUST_CHECK;

/* Ends the transaction, whatever state it is in. */
void fetch_end(Fetcher *fetcher);

bool fetch_flushed_lsn(Fetcher *fetcher, Lsn *lsn, Error *error) MUST_CHECK;

/* Gives up the connection, until it is needed again. */
void fetch_close(Fetcher *fetcher);
void fetch_free(Fetcher *fetcher);

/*
 * Finds a position that no commit in a primary's pg_snapshot ends after, and keeps it for equal
 * ones. The earlier the better: open transactions and our own reading write WAL that nothing
 * flushes soon, and the stream could not pass a later position for many seconds.
 */
bool fetch_note_snapshot(Fetcher *fetcher, Connection *connection, const char *snapshot,
                         Error *error) MUST_CHECK;

/* Whether a call failed for a lock, which may be on an index alone, as during REINDEX. */
bool fetch_met_lock(const Error *error);

#endif
