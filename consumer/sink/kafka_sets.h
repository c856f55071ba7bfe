/*
 * The state as a daemon with no transactions stores it.
 *
 * Compaction keeps only the latest record of a key. With the usual keys, a crash in the middle of a
 * commit would leave some records newer than the position, and a predecessor that thaws would
 * replace its successor's. So each session has keys of its own, under its claim number, and writes
 * a set:
 *
 *   set/<claim>/<n>   Pieces hold the state's records as entries: first all, and then the changes.
 *                     No piece is ever replaced.
 *   set/<claim>       The head has the position, and says which pieces go with it. It is written
 *                     once they are stored, so it commits them.
 *
 * The head with the highest claim wins. A writer stops once another's record has come between two
 * of its own, before it writes a head for any piece that follows that record. So a stretch at the
 * end of the log that has all pieces of a head also has every later claim.
 *
 * For example, claim 40 freezes, and claim 90 takes over and removes its keys. The first thaws, and
 * writes "set/40" once more, as the log's last record. A reader finds that head, lacks its pieces,
 * and goes further back until it meets "set/90".
 */
#ifndef WALFERRY_SINK_KAFKA_SETS_H
#define WALFERRY_SINK_KAFKA_SETS_H

#include "base/error.h"
#include "base/map.h"
#include "config/topics.h"

/* Start with zeroes. The caller sets the first two members before each reading. */
typedef struct SetReader {
    StateVisitor visit;
    void *context;

    NameMap records;   /* every key that has a record, with the value if it is a piece */
    bool has_position; /* The usual key of the position is among them. */
    bool has_news;     /* A record has been taken since the last reading was finished. */
    bool is_enough;    /* what `visit` has answered last */

    /* These are of the head with the highest claim. */
    enum { HEAD_NONE, HEAD_OF_SET, HEAD_OF_TRANSACTIONS, HEAD_DAMAGED } kind;
    uint64_t claim;
    uint64_t first;
    uint64_t end;
    uint64_t present; /* The pieces from `first` up to this have been found. */
    Buffer head;

    /* `visit` has had the pieces from `first` up to this, or none of this set if this is 0. */
    uint64_t visited;
} SetReader;

/* Takes the log's next record, and answers as a StateVisitor does. */
bool sets_take_record(SetReader *reader, Bytes key, Bytes value);

/* Gives `visit` what it lacks of the set that has won, if one has. */
void sets_finish_reading(SetReader *reader);

static inline bool sets_hold_state(const SetReader *reader)
{
    return reader->kind == HEAD_OF_SET || reader->kind == HEAD_DAMAGED;
}

/* Returns the claim of the writer whose fence is at this offset. */
uint64_t sets_next_claim(const SetReader *reader, int64_t fence);

/* Writes a tombstone for each key that has been read, unless the key has this claim. */
bool sets_remove_others(const SetReader *reader, uint64_t claim, StateWriter write, void *context,
                        Error *error) MUST_CHECK;

/* Writes what makes readers go by the usual keys from here on. Call it inside a transaction. */
bool sets_end(SetReader *reader, int64_t fence, StateWriter write, void *context,
              Error *error) MUST_CHECK;

/* Frees what was read. No record may be taken afterwards. */
void sets_forget_records(SetReader *reader);

void sets_free(SetReader *reader);

typedef struct SetKey {
    char text[sizeof("set/18446744073709551615/18446744073709551615")];
} SetKey;

SetKey set_head_key(uint64_t claim);
SetKey set_piece_key(uint64_t claim, uint64_t number);

/* Appends a record of the state to what will be cut into pieces. */
void set_add_entry(Buffer *entries, Bytes key, Bytes value);

/* Appends to the position's record what makes it a head. */
void set_add_head(Buffer *position, uint64_t first, uint64_t end);

#endif
