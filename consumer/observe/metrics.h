/*
 * Holds the daemon's measures, other than progress and traffic. Any thread may call these
 * functions, unless a comment says otherwise.
 */
#ifndef WALFERRY_OBSERVE_METRICS_H
#define WALFERRY_OBSERVE_METRICS_H

#include "base/buffer.h"
#include "base/clock.h"
#include "base/lsn.h"
#include "observe/progress.h"

enum { HISTOGRAM_BOUNDS = 15 };

/* The bounds are in seconds. */
extern const double histogram_bounds[HISTOGRAM_BOUNDS];

typedef struct Histogram {
    uint64_t up_to[HISTOGRAM_BOUNDS];
    uint64_t count;
    double sum;
    double latest;
} Histogram;

/* A sample is what one query has shown of the slot. */
typedef struct SlotSample {
    bool valid; /* the slot exists, and has not been invalidated */
    Lsn wal_end;
    Lsn confirmed;
    int64_t held_bytes;
    bool has_limit;
    int64_t room_bytes;
} SlotSample;

/*
 * These say when PostgreSQL committed the first and the last transaction that one commit of the
 * sink holds. Both are 0 if it holds none.
 */
typedef struct CommitTimes {
    int64_t oldest; /* microseconds since 1970 */
    int64_t newest;
} CommitTimes;

/* This is what somebody else has done to one of the pipeline's topics. */
typedef enum TopicChange { TOPIC_DELETED, TOPIC_REPARTITIONED, TOPIC_CHANGES } TopicChange;

typedef struct Metrics {
    Progress progress;
    bool ready;
    uint64_t recoveries;
    uint64_t topic_changes[TOPIC_CHANGES];
    uint64_t queue_bytes;
    uint64_t queue_capacity;
    Histogram commit_duration;
    Histogram commit_latency;

    bool server_answers; /* if not, nothing below is known */
    SlotSample slot;
    bool knows_lag;
    uint64_t lag_bytes;
    double lag_seconds;
} Metrics;

void metrics_begin_session(uint64_t queue_capacity);
void metrics_note_recovery(void);
void metrics_note_topic_change(TopicChange change);

typedef struct StaleName {
    const char *schema;
    const char *table;
} StaleName;

/* Replaces the list of the tables that are marked stale. It copies the names, and drops repeats. */
void metrics_set_stale(const StaleName *names, size_t count);

/* Returns that list as a schema and a table in turn, each ending in NUL. Free the buffer. */
Buffer metrics_read_stale(void);

/* This is one store with no lock, so it may be called for every packet. */
void metrics_set_queue(uint64_t bytes);

/* The publishing thread calls this every few seconds, with no lock, to show it is not stuck. */
void metrics_note_turn(void);

/* Notes that the stream has ended, which the publishing thread may not learn for a long time. */
void metrics_note_disconnect(void);

/* These enclose a commit of the sink. If the commit fails, the second is not called. */
void metrics_begin_commit(void);
void metrics_end_commit(Lsn position, CommitTimes times);

/* `sample` is NULL if the server did not answer. */
void metrics_note_slot(const SlotSample *sample);

Metrics metrics_read(void);

/*
 * Counts a message that the plugin skipped. Any role can write such messages, and they must not
 * flood the log, so the first few are logged and then one a minute. Only the publishing thread may
 * call this.
 */
void rejection_note(Lsn commit_lsn, Bytes reason);

/* Returns the count since the process started. A message that is read again counts again. */
uint64_t rejection_count(void);

/* These two do the same for a row of an outbox that makes no message, and is kept in this topic. */
void unroutable_note(Lsn commit_lsn, const char *why, const char *topic);
uint64_t unroutable_count(void);

/* Why a stock sink takes a wrong value from a record. The gravest comes first. */
typedef enum Loss { LOSS_SHORTENED, LOSS_UNFIT, LOSS_UNCHANGED, LOSS_KINDS } Loss;

/* Counts such a record. One that is written again after a failure counts again. */
void loss_note(Loss loss);
uint64_t loss_count(Loss loss);

#endif
