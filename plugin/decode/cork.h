/*
 * cork.h
 *		Lets the kernel gather a walsender's small writes while more WAL is waiting.
 */
#ifndef WALFERRY_CORK_H
#define WALFERRY_CORK_H

#include "replication/logical.h"

/* Call this before a write. It does nothing unless this is a walsender on a TCP socket. */
extern void cork_if_behind(LogicalDecodingContext *ctx);

#endif
