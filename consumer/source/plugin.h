/* What the rest of the daemon needs to know about an output plugin. */
#ifndef WALFERRY_SOURCE_PLUGIN_H
#define WALFERRY_SOURCE_PLUGIN_H

#include "source/catalog.h"
#include "source/decoder.h"

typedef void (*AddOption)(Buffer *sql, const char *name, const char *value);

/* SQL conditions, each NULL or for free(), on what a plugin sends of one table. */
typedef struct TableLimits {
    bool wants_rows; /* set by the caller, who holds a lock on the table */
    char *columns;   /* on the pg_attribute `a` */
    char *rows;
} TableLimits;

typedef enum PluginUse {
    USE_NEW_SLOT, /* plugin_prepare() follows, and makes what is missing */
    USE_EXISTING_SLOT,
    USE_BRIEFLY /* on a temporary slot, with no plugin_prepare() */
} PluginUse;

typedef struct Plugin {
    const char *name;

    /* Calls `add` for each option to start decoding with. */
    void (*list_options)(const SourceConfig *config, AddOption add, Buffer *sql);

    /* Whether the message is the last of its transaction. Any thread may ask. */
    bool (*ends_transaction)(Bytes message);

    /* What the first message of a transaction starts with, and none of its other messages. */
    uint8_t begin_byte;

    /* From the start of a transaction's first message, or 0 if that is something else. */
    int64_t (*commit_time)(Bytes message);

    /* The decoder may ask questions on the connection, which must outlive it. */
    Decoder *(*open_decoder)(const SourceConfig *config, Connection *connection,
                             EventHandler handler);

    /*
     * The rest is for a plugin that takes its tables from an object in the database, and is NULL
     * for one that takes them from its options. Call the functions below, which know that.
     */
    bool (*check)(Connection *connection, PluginUse use, Error *error);
    bool (*prepare)(Connection *connection, bool copies, Error *error);
    bool (*release)(Connection *connection, Error *error);
    bool (*narrow)(Connection *connection, Catalog *catalog, Error *error);
    bool (*limit_table)(Connection *connection, uint32_t id, TableLimits *limits, Error *error);
} Plugin;

extern const Plugin walferry_plugin;
extern const Plugin pgoutput_plugin;

/* NULL if there is no such source. */
const Plugin *plugin_named(const char *name);

/* A slot's own plugin, if we can read it; otherwise source.plugin. */
const Plugin *plugin_choose(const SourceConfig *config, const char *slot_plugin);

/* Changes with every setting that decides which changes are published. Never 0. */
uint64_t selection_hash(const Plugin *plugin, const SourceConfig *config);

/* Changes with whatever decides how a transaction's changes are numbered. 0 for our own plugin. */
uint64_t numbering_hash(const Plugin *plugin, const SourceConfig *config);

/* Changes nothing. */
bool plugin_check(const Plugin *plugin, Connection *connection, PluginUse use,
                  Error *error) MUST_CHECK;

/*
 * With the slot's lock held, before the slot is made and before each reading of it. `copies` says
 * whether a table that joins late is going to be copied.
 */
bool plugin_prepare(const Plugin *plugin, Connection *connection, bool copies,
                    Error *error) MUST_CHECK;

/* Removes what plugin_prepare() has made. */
bool plugin_release(const Plugin *plugin, Connection *connection, Error *error) MUST_CHECK;

/* The catalog, less the tables that the slot's plugin is not going to send. */
bool plugin_read_catalog(Connection *connection, Catalog *catalog, Error *error) MUST_CHECK;

/* For the slot's plugin. */
bool plugin_limit_table(Connection *connection, uint32_t id, TableLimits *limits,
                        Error *error) MUST_CHECK;

#endif
