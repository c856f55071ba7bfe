/*
 * table_cache.h
 *		The tables of one decoding session, and which of them the reader knows.
 */
#ifndef WALFERRY_TABLE_CACHE_H
#define WALFERRY_TABLE_CACHE_H

#include "decode/frame.h"
#include "decode/table.h"

typedef struct TableCache TableCache;

/* It lives until `context` is reset or deleted, and so must the other two. */
extern TableCache *table_cache_create(MemoryContext context, const Options *options,
									  FixedSettings *settings);

/*
 * Drops what has been invalidated. Call it once in each decoding callback, before any lookup: the
 * catalogs, as decoding sees them, move on only between callbacks.
 */
extern void table_cache_sweep(TableCache *cache);

/* The result lasts until the next sweep. */
extern Table *table_cache_get(TableCache *cache, Relation relation);

/* Tells the reader what it may forget, and about `table` unless it knows. NULL for no table. */
extern void table_cache_announce(TableCache *cache, Table *table, FrameWriter *frame);

#endif
