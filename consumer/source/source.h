/* What the rest of the daemon asks of a source, whichever plugin its slot has. */
#ifndef WALFERRY_SOURCE_SOURCE_H
#define WALFERRY_SOURCE_SOURCE_H

#include "catalog/catalog.h"
#include "catalog/relation.h"
#include "source/plugin.h"

/* Returns NULL if the daemon cannot read a plugin of that name. */
const Plugin *plugin_named(const char *name);

/* Returns the slot's own plugin if the daemon can read it, and otherwise source.plugin. */
const Plugin *plugin_choose(const SourceConfig *config, const char *slot_plugin);

/*
 * This hash changes with every setting that decides which changes are published, and never with the
 * release. It is never 0.
 */
uint64_t selection_hash(const Source *source);

/* This equals selection_hash() for as long as the plugin gets only options that 0.1.0 sent too. */
uint64_t all_options_hash(const Source *source);

/* This changes with every option that may decide which transactions pass. It is never 0. */
uint64_t filter_hash(const Source *source);

/* This changes with whatever decides the ordinals of a transaction. It is 0 for our own plugin. */
uint64_t numbering_hash(const Source *source);

/* Returns the publication that the plugin reads through, or NULL. Ours needs none. */
const char *source_publication(const Source *source);

typedef enum SourceUse {
    USE_NEW_SLOT, /* source_prepare() follows, and makes what is missing */
    USE_EXISTING_SLOT,
    USE_BRIEFLY /* on a temporary slot, with no source_prepare() */
} SourceUse;

/* Checks that the database has what the plugin needs, and changes nothing. */
bool source_check(const Source *source, Connection *connection, SourceUse use,
                  Error *error) MUST_CHECK;

/*
 * Makes or updates what the plugin needs in the database. Call it with the slot's lock held, before
 * the slot is made and before each reading of it. `copies` says whether a table that joins late is
 * going to be copied.
 */
bool source_prepare(const Source *source, Connection *connection, bool copies,
                    Error *error) MUST_CHECK;

/*
 * Does only that part of source_prepare() which adds tables. It needs no lock, since a daemon that
 * has been replaced does no harm by it. Any thread may call it, on a connection of its own.
 */
bool source_add_tables(const Source *source, Connection *connection, bool copies,
                       Error *error) MUST_CHECK;

/* Finds out whether the plugin can report DDL, as that of 0.1.0 cannot. The slot must be idle. */
bool source_can_report_ddl(const Source *source, Connection *connection, bool *can,
                           Error *error) MUST_CHECK;

/* Removes what source_prepare() has made. */
bool source_release(const Source *source, Connection *connection, Error *error) MUST_CHECK;

/* Fails if the server has reported, while decoding on this connection, that it skips changes. */
bool source_check_reports(const Source *source, const Connection *connection,
                          Error *error) MUST_CHECK;

/* Rewords an error that a missing publication has caused, and then returns false. */
bool source_check_failure(const Source *source, const Connection *connection, Error *error);

/* Adds the fix to an error from reading the slot, where one is known. Returns false. */
bool source_explain_failure(const Source *source, const Connection *connection, Error *error);

/*
 * Reads the catalog, and selects only the tables that the plugin is going to send. It refuses a
 * publication that our plugin cannot honour.
 */
bool source_read_catalog(const Source *source, Connection *connection, Catalog *catalog,
                         Error *error) MUST_CHECK;

/*
 * Describes a table that the caller has locked, with the columns and rows that the plugin sends.
 * Any thread may call this, on a connection of its own.
 */
Relation *source_read_relation(const Source *source, Connection *connection, uint32_t id,
                               Error *error);

/* Gives a copied table the stream's details, so that copied and streamed rows share a key. */
void source_align_details(const Source *source, Table *table);

#endif
