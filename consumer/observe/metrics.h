/* The daemon's measures, other than progress and traffic. Any thread may call any of these. */
#ifndef WALFERRY_OBSERVE_METRICS_H
#define WALFERRY_OBSERVE_METRICS_H

#include "base/lsn.h"
#include "observe/progress.h"

enum { HISTOGRAM_BOUNDS = 15 };

/* In seconds. */
extern const double histogram_bounds[HISTOGRAM_BOUNDS];

typedef struct Histogram {
    uint64_t up_to[HISTOGRAM_BOUNDS];
    uint64_t count;
    double sum;
    double latest;
} Histogram;

/* One look at the server. */
typedef struct SlotSample {
    bool valid; /* the slot exists, and has not been invalidated */
    Lsn wal_end;
    Lsn confirmed;
    int64_t held_bytes;
    bool has_limit;
    int64_t room_bytes;
} SlotSample;

/* When PostgreSQL committed the transactions of one commit of ours. Both are 0 if it has none. */
typedef struct CommitTimes {
    int64_t oldest; /* microseconds since 1970 */
    int64_t newest;
} CommitTimes;

typedef struct Metrics {
    Progress progress;
    bool ready;
    uint64_t recoveries;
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

/* One plain store. */
void metrics_set_queue(uint64_t bytes);

/* The publishing thread is not stuck. Due every few seconds; one plain store. */
void metrics_note_turn(void);

/* The stream has ended, though the publishing thread may not learn of it for a long time. */
void metrics_note_disconnect(void);

/* A commit that fails is not ended. */
void metrics_begin_commit(void);
void metrics_end_commit(Lsn position, CommitTimes times);

/* NULL if the server did not answer. */
void metrics_note_slot(const SlotSample *sample);

Metrics metrics_read(void);

#endif
