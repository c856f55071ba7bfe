/*
 * notifications.h
 *		Messages with the prefix "walferry", as entries that follow their transaction's rows.
 */
#ifndef WALFERRY_NOTIFICATIONS_H
#define WALFERRY_NOTIFICATIONS_H

#include "utils/tuplestore.h"

#include "decode/frame.h"
#include "decode/options.h"

/* A transaction's entries that wait for its commit. All zeros while there are none. */
typedef struct HeldNotifications
{
	Tuplestorestate *store;
	TupleDesc shape;
} HeldNotifications;

/*
 * Holds what a transactional message turns out to be, unless that is not selected. `number` counts
 * the transaction's earlier messages with this prefix. `context` must last until the release.
 */
extern void notifications_hold(HeldNotifications *held, MemoryContext context,
							   const Options *options, uint64 number, const char *content,
							   Size size);

/* Writes each entry with the ordinal `first_ordinal` plus its number. Resets `scratch`. */
extern void notifications_release(HeldNotifications *held, FrameWriter *frame, uint64 first_ordinal,
								  MemoryContext scratch);

#endif
