/* What the daemon needs of each output plugin: its options, and a decoder for its messages. */
#ifndef WALFERRY_SOURCE_PLUGIN_H
#define WALFERRY_SOURCE_PLUGIN_H

#include "catalog/column_details.h"
#include "event/event.h"
#include "event/outline.h"
#include "postgres/connection.h"

/*
 * A decoder calls begin, then event for each change, then commit. A handler that returns false has
 * filled the error.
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

    /*
     * This is called only under Source.reports_ddl, for DDL that precedes the change with that
     * ordinal. It takes the message.
     */
    bool (*table_change)(void *context, uint64_t ordinal, TableChange *change, Error *error);
} EventHandler;

typedef struct Decoder Decoder;

/* A decoder turns what a plugin wrote into events. Only the publishing thread uses it. */
struct Decoder {
    bool (*decode)(Decoder *decoder, Bytes message, Error *error);
    void (*close)(Decoder *decoder);

    /* The transaction at hand has had only DDL, so the plugin passes it only under reports_ddl. */
    bool has_only_ddl;
};

typedef struct Plugin Plugin;

/* A slot's plugin, with all that decides what it is asked for. source.h has its functions. */
typedef struct Source {
    const SourceConfig *config;
    const Plugin *plugin;

    /* Each partition has a topic of its own, so the truncate of a root must name its leaves. */
    bool truncate_by_leaf;

    /*
     * The plugin is asked for DDL. Only the stream sets this, so it is in no hash of the options,
     * and the check for a restored server does not see the transactions that it adds.
     */
    bool reports_ddl;

    /* Our plugin is asked for rosters. Like `reports_ddl`, this is set only by the stream. */
    bool lists_rosters;

    /*
     * This is NULL unless the format needs every column's details, even if they have to be looked
     * up in the catalog. Only the publishing thread looks into it.
     */
    DetailsCache *details;
} Source;

typedef void (*AddOption)(Buffer *sql, const char *name, const char *value);

struct Plugin {
    const char *name;

    /* The plugin takes its tables from a publication, and not from its options. */
    bool uses_publication;

    /* Calls `add` for each option to start decoding with. */
    void (*list_options)(const Source *source, AddOption add, Buffer *sql);

    /* Whether the message is the last of its transaction. Any thread may ask. */
    bool (*ends_transaction)(Bytes message);

    /* The first message of a transaction starts with this byte, and none of its others does. */
    uint8_t begin_byte;

    /* SQL for how many bytes of that message, `data`, come before any of the rows. */
    const char *begin_size;

    /* Reads the commit time from those bytes. Returns 0 if they are something else. */
    int64_t (*commit_time)(Bytes message);

    /* The decoder may look tables up on the connection. That and the source must outlive it. */
    Decoder *(*open_decoder)(const Source *source, Connection *connection, EventHandler handler);
};

extern const Plugin walferry_plugin;
extern const Plugin pgoutput_plugin;

#endif
