/*
 * ddl.h
 *		Reports what a transaction's DDL does to tables, in its place among the rows.
 */
#ifndef WALFERRY_DDL_H
#define WALFERRY_DDL_H

#include "utils/relcache.h"

#include "decode/frame.h"
#include "decode/options.h"
#include "decode/printer.h"

typedef struct DdlWatch DdlWatch;

/* The watch lives until `context` is reset or deleted. The other three must too. */
extern DdlWatch *ddl_watch_create(MemoryContext context, const Options *options,
								  FixedSettings *settings, FrameWriter *frame);

/* Returns whether the transaction has changed a catalog, and so needs ddl_watch_change(). */
extern bool ddl_watch_begin(DdlWatch *watch, const ReorderBufferTXN *txn);

/* Call this before each change, filtered or not. `relation` is NULL unless a row has changed. */
extern void ddl_watch_change(DdlWatch *watch, uint64 ordinal, Relation relation);

/* Call this at every commit, before the last frame is sent. */
extern void ddl_watch_commit(DdlWatch *watch, const ReorderBufferTXN *txn, uint64 ordinal);

#endif
