/* What the parts of the copier that run on the publishing thread share. */
#ifndef WALFERRY_SNAPSHOT_JOB_H
#define WALFERRY_SNAPSHOT_JOB_H

#include "postgres/open_transactions.h"
#include "snapshot/copier.h"
#include "snapshot/overtakers.h"
#include "snapshot/recent.h"
#include "snapshot/workers.h"

/*
 * A job is the work that is due on one table. It says how far the reading has got, which is ahead
 * of what the state calls published. job_rewind() goes back to the state, and is always safe.
 */
typedef struct Job {
    uint32_t id;         /* the table's; first, for IdMap */
    uint32_t generation; /* of the TableState that it was made from */

    Copy unread;       /* Its ranges are those that are left to read, and its shape is theirs. */
    bool is_rereading; /* A reading of the table's list of rereads is under way or held. */
    Lsn rest_after;    /* That reading leaves only the keys of changes after this position. */
    size_t tasks;      /* those under way that a change can overtake */
    size_t held;       /* its chunks that wait for their place */
    Overtakers overtakers;

    /* This is the view and description of a copy that ends when the stream reaches `ends_at`. */
    Chunk *cover;
    Lsn ends_at;
    bool read_whole; /* The cover is a CHUNK_WHOLE_START, and what it saw is not streamed. */
    bool all_published;

    /* A rewind keeps the rest. */
    uint64_t horizon;    /* No reading starts while an earlier xid is open. */
    size_t limit;        /* rows for the next chunk */
    size_t reread_limit; /* keys for the next chunk */
    bool is_small;       /* A worker has found too few rows left to split a range. */
    bool wants_whole;    /* The last reading was of the whole table. */
    int lost_cursors;    /* how often the copy began again because its cursor found no place */
    int failures;        /* in a row */
    int overtaken;       /* how many readings in a row the stream has made useless */
    int whole_restarts;
    Millis not_before;
    Millis next_complaint;
} Job;

/* What the copier knows of one worker. */
typedef struct Assignment {
    bool is_busy;
    bool awaits_turn;
    Job *job; /* NULL once the task has been cancelled */
    Task task;
    int64_t asked_at;
    size_t overtakers_from;
    size_t charged;     /* the bytes that have been counted against snapshot.max_rate in advance */
    Millis rests_until; /* It could not connect, and leaves the work to the others until then. */
} Assignment;

struct Copier {
    const Config *config;
    const Source *source;
    State *state;
    Connection *connection;
    bool standby;
    CopierOutput output;

    Workers *workers;
    Assignment *assignments;
    size_t worker_count;
    size_t spare_workers; /* These found no task at the last attempt, so a range should be split. */
    size_t first_served;
    Millis next_hand_out;
    Millis paid_until; /* Under snapshot.max_rate, no chunk of a copy is read before this. */

    IdMap jobs;
    uint32_t last_copied; /* the table whose range was handed out last */
    uint32_t last_reread; /* the table whose keys were read again last */
    bool rereads_due;     /* Some job may have keys to read. */
    bool rereads_next;    /* They take turns with the copies. */
    size_t covers;
    Chunk *held; /* oldest first */

    /* These are for a primary, where a commit is streamed before it is visible. */
    Recent recent;
    uint64_t start_horizon;
    char *known_snapshot; /* No commit that this pg_snapshot sees ends after `known_end`. */
    Lsn known_end;

    Horizon horizon; /* at the last look */
    bool awaits_horizon;
    Millis next_horizon_look;
    Millis next_complaint;

    uint64_t rows_copied;
    bool marks_changed; /* A copy has ended a drift, and the metrics have not heard of it. */
    Millis next_report;
};

/* job.c */

/* Makes the table's job match its state: a new one after a restart, and none if no work is left. */
void job_sync(Copier *copier, uint32_t table_id);
void job_remove(Copier *copier, uint32_t table_id);

/* Rewinds the job after the stream has spoilt a reading, and reads less next time. */
void job_read_again(Copier *copier, Job *job);

/* Has the table copied from its start. */
void job_restart(Copier *copier, Job *job, const char *why);

/* Call this whenever one of the job's tasks or held chunks has come or gone. */
void job_recount(Copier *copier, Job *job);

/* Moves the range that ends at the chunk's `range_end` past it, and splits that at its bounds. */
void copy_pass_chunk(Copy *copy, const Chunk *chunk);

/* Deals with a chunk that has failed. It fails only if the daemon has to stop. */
bool job_fail(Copier *copier, Job *job, const Chunk *chunk, Error *error) MUST_CHECK;

/* Each publishes and then owns the chunk. The job may be gone afterwards. */
bool job_publish_chunk(Copier *copier, Job *job, Chunk *chunk, Error *error) MUST_CHECK;
bool job_publish_whole(Copier *copier, Job *job, Chunk *chunk, Error *error) MUST_CHECK;

/* Ends the copy of a job that has `all_published`, if the stream has reached `ends_at`. */
bool job_finish_if_due(Copier *copier, Job *job, Error *error) MUST_CHECK;

/* truncate.c */

/* Truncates the table or the leaf, under its present names. */
bool job_truncate_own_rows(Copier *copier, const Relation *relation, Error *error) MUST_CHECK;

/*
 * Truncates the dead rows that a leaf's own truncate would leave: those of another root, or those
 * under its earlier names. If it sets `any`, the job must be rewound.
 */
bool job_truncate_others(Copier *copier, const Job *job, const Relation *relation, bool *any,
                         Error *error) MUST_CHECK;

/* schedule.c */

/* Gives tasks to idle workers and turns to waiting ones, and sets `next_hand_out`. */
bool schedule_tasks(Copier *copier, Error *error) MUST_CHECK;

/* The same for the turn of one worker alone. Returns when to try again, or NEVER. */
Millis schedule_turn(Copier *copier, size_t index);

/*
 * Deals with a worker's next chunk, waiting for one until the deadline. A chunk of rows is held,
 * and a part of a whole table is published at once. `published` is set in that case.
 */
bool schedule_take(Copier *copier, size_t index, Millis deadline, bool *published,
                   Error *error) MUST_CHECK;

/* Notes that no commit which this pg_snapshot sees ends after `end`, and returns the least such. */
Lsn schedule_note_snapshot(Copier *copier, const char *snapshot, Lsn end);

#endif
