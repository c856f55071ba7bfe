/*
 * A sink delivers bytes, and stores the pipeline's state with them. It knows nothing of events.
 *
 * What is sent and stored takes effect by the commit, together where the sink can do that. After
 * any failure a sink is good only for close(). Only the publishing thread uses it.
 */
#ifndef WALFERRY_SINK_SINK_H
#define WALFERRY_SINK_SINK_H

#include "base/headers.h"
#include "config/config.h"
#include "config/topics.h"

/* A topic belongs to its sink. */
typedef struct Topic {
    char *name; /* first, for NameMap */
    int32_t partitions;
    size_t max_record; /* by record_size() */
    bool compacted;    /* refuses records that have no key */
    uint32_t turn;     /* This is for the sink's user, who counts the records that it spreads. */
} Topic;

/* The caller fills the first two members of a survey, and the sink fills the rest. */
typedef struct TopicSurvey {
    const char *name;
    int32_t partition; /* the one to look into */

    enum { SURVEY_UNKNOWN, SURVEY_DELETED, SURVEY_FOUND } result;
    int32_t partitions;
    int64_t end_offset; /* of that partition, or -1 if that could not be learnt */
} TopicSurvey;

/* The partition is chosen from the key, as Java's client does. It is 0 if there is no key. */
#define PARTITION_BY_KEY (-1)

/* A key or value with NULL data is absent, which is not the same as empty. */
typedef struct Record {
    Topic *topic;
    int32_t partition;
    Bytes key;
    size_t key_frame; /* This many bytes at its start have no say in the partition. */
    Bytes value;
    const Headers *headers; /* NULL for none; a record that has some takes longer to send */
    int64_t time;           /* in milliseconds since 1970; 0 for the time of sending */
} Record;

/* Returns what counts against a topic's limit, including a bound on the framing of the headers. */
static inline size_t record_size(const Record *record)
{
    const Headers *headers = record->headers;
    size_t header_size = headers != NULL ? (headers->bytes.size + 2 * headers->count) * 3 / 2 : 0;

    return record->key.size + record->value.size + header_size;
}

typedef struct Sink Sink;

typedef struct SinkOps {
    /*
     * Visits the latest state records that this sink has not visited yet. `settled` is false if a
     * transaction that is still open may hide newer ones. Before take_over(), this writes nothing.
     * Only a read after it is proof that there are no newer records. That read also finishes a
     * commit that took effect only in part, and then fails with ERROR_TRANSIENT.
     */
    bool (*read_state)(Sink *sink, StateVisitor visit, void *context, bool *settled, Error *error);

    /* Names a topic that holds data and for which `is_ours` is true, or NULL. Free the name. */
    bool (*find_data)(Sink *sink, bool (*is_ours)(const SinkConfig *, const char *), char **topic,
                      Error *error);

    /*
     * Snapshot requests are a log beside the state, and no part of any commit. `served` is the
     * offset below which the daemon will not look. A log that is shorter has been deleted, and is
     * first filled up to there with empty records.
     */
    bool (*add_request)(Sink *sink, Bytes request, int64_t served, Error *error);
    bool (*count_requests)(Sink *sink, int64_t *end_offset, Error *error);
    /* Visits the requests from `offset` on, and moves `offset` past them. */
    bool (*read_requests)(Sink *sink, int64_t *offset, StateVisitor visit, void *context,
                          Error *error);

    /* Fences any predecessor, if the sink can. It must be called before the operations below. */
    bool (*take_over)(Sink *sink, Error *error);

    /*
     * Looks these topics up together, so that open_topic() need not ask about them one by one.
     * With `create`, those that are missing are made as TOPIC_DATA. Each that is ready afterwards
     * is reported to `on_topic`.
     */
    bool (*prepare_topics)(Sink *sink, char *const *names, size_t count, bool create, Error *error);

    /*
     * Fills in the answers. Call it only while nothing is sent and uncommitted. It is NULL for a
     * sink whose survey_interval is 0.
     */
    bool (*survey_topics)(Sink *sink, TopicSurvey *surveys, size_t count, Error *error);

    /* Creates the topic if it is missing. */
    Topic *(*open_topic)(Sink *sink, const char *name, TopicKind kind, Error *error);

    /*
     * This may be called after open_topic() has failed. It names a topic that exists and that the
     * destination cannot tell from `name`, or returns NULL. The caller frees the name.
     */
    char *(*find_collision)(Sink *sink, const char *name);

    /*
     * To be called when a record of `from` points into `pieces`. Warns, once for each topic, if
     * such a record can outlast what it points to. It is NULL where no record is too big.
     */
    void (*check_pointer)(Sink *sink, Topic *from, const Topic *pieces);

    /* Copies the record. With `offset`, waits until it is known where the record has landed. */
    bool (*send)(Sink *sink, const Record *record, int64_t *offset, Error *error);

    bool (*put_state)(Sink *sink, Bytes key, Bytes value, Error *error);

    /* `is_renewal` says that the records put since the last commit are the complete state. */
    bool (*commit)(Sink *sink, bool is_renewal, Error *error);

    /* Abandons what has not been committed. */
    void (*close)(Sink *sink);
} SinkOps;

struct Sink {
    const SinkOps *ops;
    char *state_location;   /* for messages */
    bool keyed;             /* false if keys and tombstones would be thrown away */
    bool whole_state;       /* it keeps one state record, not one for each key */
    bool wants_renewal;     /* the next commit should repeat the complete state */
    Millis max_open;        /* commit within this long of the first send; known after take_over() */
    Millis survey_interval; /* known after take_over(); 0 if the sink has no topics to survey */

    /* The sink's user may set these. They are called with `context`, from inside any operation. */
    void *context;
    /* This is called whenever a long read has advanced. Returning false ends the read. */
    bool (*on_progress)(void *context, Error *error);
    /*
     * This reports that a topic is in use. Unless `partition` is -1, a record has also landed there
     * at `offset`. A record is reported only if it does not directly follow the one delivered
     * before it.
     */
    void (*on_topic)(void *context, const Topic *topic, int32_t partition, int64_t offset);
};

/* Opening a sink does not touch its destination yet. */
Sink *kafka_sink_open(const SinkConfig *config);
Sink *stdout_sink_open(const SinkConfig *config);

#endif
