/* The kinds of topic that a pipeline has, and the names of its own. */
#ifndef WALFERRY_CONFIG_TOPICS_H
#define WALFERRY_CONFIG_TOPICS_H

#include "base/buffer.h"
#include "base/error.h"

/* A topic's name is sink.topic_prefix followed by one of these, so they can never change. */
#define SUFFIX_NOTIFY "-notify"
#define SUFFIX_MESSAGES "-messages"
#define SUFFIX_SCHEMAS "-schemas"
#define SUFFIX_TRANSACTIONS "-transactions"
#define SUFFIX_LARGE "-large"
#define SUFFIX_REQUESTS "-requests"
#define SUFFIX_STATE "-state"
#define SUFFIX_HEARTBEAT "-heartbeat"

#define DEFAULT_TOPIC_TEMPLATE "{prefix}.{schema}.{table}"

#define TOPIC_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

enum { LONGEST_TOPIC = 249 };

/* A topic's kind says what it is for, and decides the settings that it is created with. */
typedef enum TopicKind {
    TOPIC_DATA,    /* rows; sink.partitions and all of [topics] apply */
    TOPIC_EVENTS,  /* like TOPIC_DATA, but never compacted, since its events share their keys */
    TOPIC_SINGLE,  /* like TOPIC_EVENTS, with one partition */
    TOPIC_PIECES,  /* like TOPIC_SINGLE, and kept as long as any stub that points into it */
    TOPIC_HISTORY, /* one partition, kept for ever */
    TOPIC_STATE    /* one partition, compacted */
} TopicKind;

/*
 * A visitor takes the records of a log one at a time. It returns true if what it has been given is
 * enough, so that it needs no earlier records. If its last answer is false, it is given a longer
 * run of the log, which ends with the same records again. With neither a key nor a value, it is
 * told to forget what it has been given.
 */
typedef bool (*StateVisitor)(void *context, Bytes key, Bytes value);

typedef bool (*StateWriter)(void *context, Bytes key, Bytes value, Error *error);

/* The state's record with this key is the last of a commit. */
#define POSITION_KEY "position"

#endif
