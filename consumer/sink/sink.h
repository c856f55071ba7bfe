/*
 * A sink delivers bytes, and stores the pipeline's state with them. It knows nothing of events.
 *
 * What is sent and stored takes effect at commit, together where the sink can do that. After any
 * failure a sink is good only for close(). Only the publishing thread uses it.
 */
#ifndef WALFERRY_SINK_SINK_H
#define WALFERRY_SINK_SINK_H

#include "base/buffer.h"
#include "config/config.h"

typedef enum TopicKind {
    TOPIC_DATA,    /* sink.partitions and [topics] apply */
    TOPIC_SINGLE,  /* one partition; [topics] applies */
    TOPIC_HISTORY, /* one partition, kept for ever */
    TOPIC_STATE    /* one partition, compacted */
} TopicKind;

/* Owned by its sink. */
typedef struct Topic {
    char *name;
    int32_t partitions;
    size_t max_record; /* by record_size() */
    bool compacted;    /* refuses records that have no key */
} Topic;

/* Chosen from the key, as Java's client does; partition 0 if there is no key. */
#define PARTITION_BY_KEY (-1)

/* A key or value with NULL data is absent, which is not the same as empty. */
typedef struct Record {
    Topic *topic;
    int32_t partition;
    Bytes key;
    Bytes value;
    Bytes headers; /* names and values in turn, each ending in NUL; they slow a record down */
} Record;

/* What counts against a topic's limit. A header's framing is less than half of its text. */
static inline size_t record_size(const Record *record)
{
    return record->key.size + record->value.size + record->headers.size * 3 / 2;
}

/* Returns whether the record is the last of its commit. */
typedef bool (*StateVisitor)(void *context, Bytes key, Bytes value);

typedef struct Sink Sink;

typedef struct SinkOps {
    /*
     * Visits the state records that this sink has not visited yet; writes nothing and fences
     * nobody. `settled` is false if a transaction that is still open may hide newer ones, which
     * after take_over() is a failure instead.
     */
    bool (*read_state)(Sink *sink, StateVisitor visit, void *context, bool *settled, Error *error);

    /* Names a topic that holds data and for which `is_ours` is true, or NULL. Free the name. */
    bool (*find_data)(Sink *sink, bool (*is_ours)(const SinkConfig *, const char *), char **topic,
                      Error *error);

    /* Snapshot requests are a log beside the state, and no part of any commit. */
    bool (*add_request)(Sink *sink, Bytes request, Error *error);
    bool (*count_requests)(Sink *sink, int64_t *end_offset, Error *error);
    /* Visits those from `offset` on, and moves it past them. */
    bool (*read_requests)(Sink *sink, int64_t *offset, StateVisitor visit, void *context,
                          Error *error);

    /* Fences any predecessor. Needed before everything below. */
    bool (*take_over)(Sink *sink, Error *error);

    /* Creates those of these topics that are missing, faster than open_topic() does one by one. */
    bool (*create_topics)(Sink *sink, char *const *names, size_t count, Error *error);

    /* Creates the topic if it is missing. If its name collides with another, see `collision`. */
    Topic *(*open_topic)(Sink *sink, const char *name, TopicKind kind, Error *error);

    /* Copies the record. With `offset`, waits until it is known where the record has landed. */
    bool (*send)(Sink *sink, const Record *record, int64_t *offset, Error *error);

    bool (*put_state)(Sink *sink, Bytes key, Bytes value, Error *error);
    bool (*commit)(Sink *sink, Error *error);

    /* Abandons what has not been committed. */
    void (*close)(Sink *sink);
} SinkOps;

struct Sink {
    const SinkOps *ops;
    char *state_location; /* for messages */
    bool keyed;           /* false if keys and tombstones would be thrown away */
    bool whole_state;     /* it keeps one state record, not one for each key */
    Millis max_open;      /* commit within this long of the first send; known after take_over() */
    char *collision;      /* the existing topic that made open_topic() fail, or NULL */
};

/* Neither touches its destination yet. */
Sink *kafka_sink_open(const SinkConfig *config);
Sink *stdout_sink_open(const SinkConfig *config);

#endif
