/* A decoder turns what an output plugin wrote into events. Only the publishing thread uses it. */
#ifndef WALFERRY_SOURCE_DECODER_H
#define WALFERRY_SOURCE_DECODER_H

#include "config/config.h"
#include "event/event.h"

/*
 * Gets begin, events, commit, in that order. A handler that returns false has filled the error.
 *
 * An event comes with its commit LSN and ordinal; the epoch and the part are the handler's to set.
 * An update that changes the key is one event, with `old_key`.
 */
typedef struct EventHandler {
    void *context;
    bool (*begin)(void *context, const Event *transaction, Error *error);
    bool (*event)(void *context, Event *event, Error *error);
    bool (*commit)(void *context, uint64_t changes, Error *error);
} EventHandler;

typedef struct Decoder Decoder;

struct Decoder {
    bool (*decode)(Decoder *decoder, Bytes message, Error *error);
    void (*close)(Decoder *decoder);
};

/* What the rest of the daemon needs to know about one output plugin. */
typedef struct Plugin {
    const char *name;

    /* Calls `add` for each option to start decoding with. */
    void (*list_options)(const SourceConfig *config,
                         void (*add)(Buffer *sql, const char *name, const char *value),
                         Buffer *sql);

    /* Whether the message is the last of its transaction. Any thread may ask. */
    bool (*ends_transaction)(Bytes message);

    /* What the first message of a transaction starts with, and none of its other messages. */
    uint8_t begin_byte;

    /* From the start of a transaction's first message, or 0 if that is something else. */
    int64_t (*commit_time)(Bytes message);

    Decoder *(*open_decoder)(const SourceConfig *config, EventHandler handler);
} Plugin;

extern const Plugin walferry_plugin;

#endif
