/* A decoder turns what an output plugin wrote into events. Only the publishing thread uses it. */
#ifndef WALFERRY_SOURCE_DECODER_H
#define WALFERRY_SOURCE_DECODER_H

#include "base/error.h"
#include "event/event.h"

/*
 * Gets begin, events, commit, in that order. A handler that returns false has filled the error.
 *
 * An event comes with its commit LSN and ordinal; the epoch and the part are the handler's to set.
 * An update that changes the key is one event, with `old_key`. The commit LSN lies after the start
 * of the commit record, and no later than its `end`.
 */
typedef struct EventHandler {
    void *context;
    bool (*begin)(void *context, const Event *transaction, Error *error);
    bool (*event)(void *context, Event *event, Error *error);
    bool (*commit)(void *context, uint64_t changes, Lsn end, Error *error);
} EventHandler;

typedef struct Decoder Decoder;

struct Decoder {
    bool (*decode)(Decoder *decoder, Bytes message, Error *error);
    void (*close)(Decoder *decoder);
};

#endif
