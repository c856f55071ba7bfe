/* What the files of the copier share. */
#ifndef WALFERRY_SNAPSHOT_JOB_H
#define WALFERRY_SNAPSHOT_JOB_H

#include "snapshot/copier.h"
#include "snapshot/fetch.h"
#include "snapshot/recent.h"

/* How far the reading of one table has got, which is ahead of what the state calls published. */
typedef struct Job {
    uint32_t id;         /* the table's; first, for IdMap */
    uint32_t generation; /* of the TableState that it was made from */
    uint64_t shape;      /* 0 until the first chunk has been read */
    Buffer cursor;
    bool all_read;
    size_t limit;     /* rows for the next chunk */
    int lost_cursors; /* how often the copy began again because its cursor found no place */
    bool rereading;
    size_t reread_limit; /* keys for the next chunk */
    Millis not_before;
    Millis next_complaint;

    /* The last view and description of a copy that ends only once the stream has passed that. */
    Chunk *cover;
    bool read_whole; /* so the changes that the cover saw are left out */
} Job;

struct Copier {
    const Config *config;
    State *state;
    Connection *connection;
    CopierOutput output;
    Fetcher fetcher;

    IdMap jobs;
    uint32_t current; /* the table that was copied from last */
    uint32_t last_reread;
    bool rereads_due;  /* some job may have keys to read */
    bool rereads_next; /* they take turns with the copy */
    size_t covers;

    Chunk *held; /* oldest first */
    Millis next_read;
    Millis paid_until; /* under snapshot.max_rate, no chunk is read before this */

    Recent recent;
    char *old_xids;        /* open when the stream started; NULL once they have all ended */
    char old_blocker[512]; /* the oldest of them, in words; or empty */
    Millis next_complaint;

    uint64_t rows_copied;
};

/* job.c */

/* Makes the table's job match its state: a new one after a restart, and none if no work is left. */
void job_sync(Copier *copier, uint32_t table_id);
void job_remove(Copier *copier, uint32_t table_id);
void job_restart(Copier *copier, uint32_t table_id, const char *why);
void job_hold(Copier *copier, Chunk *chunk);
void job_keep_cover(Copier *copier, Job *job, Chunk *chunk);
bool job_publish_rows(Copier *copier, Chunk *chunk, Error *error) MUST_CHECK;
bool job_publish_start(Copier *copier, const Chunk *chunk, Error *error) MUST_CHECK;
bool job_publish_end(Copier *copier, const Chunk *chunk, Error *error) MUST_CHECK;

/* Publishes and frees the held chunks that the position has passed, or just the first. */
bool job_publish_passed(Copier *copier, Error *error) MUST_CHECK;
bool job_publish_first(Copier *copier, Error *error) MUST_CHECK;

/* read.c */

/* Each reads one chunk, or puts the job off. */
bool read_next_chunk(Copier *copier, Job *job, Error *error) MUST_CHECK;
bool read_keys_again(Copier *copier, Job *job, Error *error) MUST_CHECK;

#endif
