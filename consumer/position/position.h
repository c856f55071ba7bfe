/*
 * How far the pipeline has published, and on which server. state.proto says what the members mean.
 *
 * Anyone may read a Position. Only the functions below change it, and state.c, which stores it.
 * They keep one invariant: every transaction whose commit ends at or before `lsn` is published
 * whole, and of the later ones at most one is published in part. That one is the split transaction.
 *
 * For example, the position is 100 and a transaction of a million rows commits at 180. Kafka's
 * transaction has to end after row 400,000, so position_split(180, 400000) is stored with those
 * rows. After a crash the slot sends the transaction again from its start,
 * position_first_unpublished() says to skip 400,000 changes, and position_pass_commit() at last
 * moves to 180 and clears the split.
 */
#ifndef WALFERRY_POSITION_POSITION_H
#define WALFERRY_POSITION_POSITION_H

#include "base/lsn.h"
#include "postgres/server.h"

#define STATE_NAME_SIZE 256

/* The process that claimed the pipeline last. */
typedef struct Owner {
    uint64_t id;
    char name[STATE_NAME_SIZE];
    int64_t server_started;
    int64_t claimed;
} Owner;

/* The latest transaction that the plugin passed. A restored copy of the server will not have it. */
typedef struct LastCommit {
    Lsn lsn;
    uint64_t xid;
    int64_t commit_time;
    uint64_t selection;
} LastCommit;

/* The options that decide which transactions the plugin passes, and since when they have held. */
typedef struct Filter {
    uint64_t hash;
    Lsn since;
} Filter;

/* The numbers are those of walferry.v1.TrackingMethod. */
typedef enum TrackingMethod { TRACKING_NONE, TRACKING_CATALOG, TRACKING_PLUGIN } TrackingMethod;

typedef struct Tracking {
    bool heals;
    TrackingMethod method;
    uint32_t omitted_operations;
    uint64_t omitted_origins;
    Lsn compared_at;
    bool truncates_dropped;
} Tracking;

typedef struct Shaping {
    uint64_t settings;
    uint64_t mask_key;
    bool honours_publication;
} Shaping;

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
    LastCommit last_commit;
    Filter filter; /* stored inside the last commit */
    Owner owner;
    uint32_t table_count;
    uint32_t topic_count;
    uint32_t remains_count;
    uint32_t lineage_count;
    uint32_t numbering_count;
    Tracking tracking;
    Shaping shaping;
    uint64_t snapshot_sequence;
    int64_t request_offset;
    bool may_be_ahead;
    Lsn repeats_until;
} Position;

/* These are the hashes of the same names in source/source.h. */
typedef struct OptionHashes {
    uint64_t numbering;
    uint64_t selection;
    uint64_t filter;
    uint64_t all_options;
} OptionHashes;

/* What a session ties the position to. */
typedef struct Binding {
    const Server *server;
    Lsn timeline_start;
    const char *slot;
    OptionHashes options;
    Owner owner;
    bool may_run_ahead; /* It will publish records before it stores their position. */
} Binding;

/* Forgets everything, for a pipeline that begins at `lsn`, or with 0 for one that is dropped. */
void position_reset(Position *position, uint32_t epoch, Lsn lsn);

/* Begins a new epoch, in which an operator has accepted a gap or a repeat. Bind it next. */
void position_open_epoch(Position *position, uint32_t epoch);

/* Points the position at `lsn` on this server, under these options and this owner. */
void position_bind(Position *position, const Binding *binding, Lsn lsn);

/* The owner has sent its last record, and the position covers it. */
void position_settle(Position *position);

/* Every transaction whose commit starts before `lsn` has been handled. It never moves back. */
void position_advance(Position *position, Lsn lsn);

/* The same for the end of a transaction that has been handled whole. */
void position_pass_commit(Position *position, Lsn end, uint64_t xid, int64_t commit_time);

/* The changes below `next_ordinal` of the transaction at `commit_lsn` have been sent. */
void position_split(Position *position, Lsn commit_lsn, uint64_t next_ordinal);

/* Returns a number that no other chunk or mark of a copy has had in this pipeline. */
uint64_t position_take_snapshot_number(Position *position);

/* The snapshot requests below this offset have been turned into copies. */
void position_pass_requests(Position *position, int64_t offset);

void position_set_tracking(Position *position, Tracking tracking);
void position_set_shaping(Position *position, Shaping shaping);

/* Whether an earlier owner may have published events that lie beyond the position. */
static inline bool position_may_repeat(const Position *position)
{
    return position->lsn < position->repeats_until;
}

#define ALL_PUBLISHED UINT64_MAX

/* Returns the first ordinal of this transaction that is not published, or ALL_PUBLISHED. */
uint64_t position_first_unpublished(const Position *position, Lsn commit_lsn);

/* Whether the plugin passes the same transactions as it did when the position was stored. */
bool position_has_filter(const Position *position, const OptionHashes *options);

#endif
