/* Makes records of events: chooses topic, key and partitions, and hands the bytes to the sink. */
#ifndef WALFERRY_PIPELINE_EMITTER_H
#define WALFERRY_PIPELINE_EMITTER_H

#include "event/event.h"
#include "sink/sink.h"
#include "source/connection.h"

typedef struct Emitter Emitter;

/* Borrows all four. `catalog` is for a format that needs to know more of a table. */
Emitter *emitter_new(const SinkConfig *config, Sink *sink, const char *database,
                     Connection *catalog);
void emitter_free(Emitter *emitter);

/* Sends one event, whose identity is complete, and the tombstone that follows a delete. */
bool emitter_send(Emitter *emitter, const Event *event, Error *error) MUST_CHECK;

#endif
