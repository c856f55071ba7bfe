/* Sends the rows of outbox tables to the topics that they name. */
#ifndef WALFERRY_RECORD_OUTBOX_H
#define WALFERRY_RECORD_OUTBOX_H

#include "base/map.h"
#include "format/outbox.h"
#include "sink/sink.h"

/* What only the pipeline's state knows of topics. */
typedef struct TopicRegister {
    void *context;

    /* Returns NULL if an outbox may use the topic, and otherwise a clause that says why not. */
    const char *(*refuse)(void *context, const char *topic);

    /* Notes that an outbox uses it. */
    void (*admit)(void *context, const char *topic);
} TopicRegister;

/* Set the first three members, and leave the rest zero. */
typedef struct Outbox {
    const Encoder *encoder;
    Sink *sink;
    TopicRegister topic_register;

    IdMap tables;
    NameMap topics; /* those that rows have named, whether or not they could be used */
    size_t refused_topics;
    bool has_warned_of_time;
    OutboxMessage message;
    Buffer name;
} Outbox;

/* A row that cannot be routed is counted and reported, and leaves `is_sent` false. */
bool outbox_send(Outbox *outbox, const Event *row, bool *is_sent, Error *error) MUST_CHECK;

void outbox_free(Outbox *outbox);

#endif
