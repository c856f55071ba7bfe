/*
 * ring.h
 *		Committed notifications in shared memory, from one worker to many listeners.
 */
#ifndef WALFERRY_STANDBY_RING_H
#define WALFERRY_STANDBY_RING_H

#include "access/xlogdefs.h"

/* NOTIFY's own limit, terminator included, which async.c keeps to itself. */
#define NATIVE_PAYLOAD_SIZE (BLCKSZ - NAMEDATALEN - 128 < 8000 ? BLCKSZ - NAMEDATALEN - 128 : 8000)

/* Only the first `size` bytes are stored or copied. */
typedef struct RingEntry
{
	XLogRecPtr commit_lsn;  /* end of the commit record */
	XLogRecPtr message_lsn; /* start of the message's record */
	uint32 size;
	Oid database;
	int32 pid;
	bool utf8;                                    /* else in the database's encoding */
	char text[NAMEDATALEN + NATIVE_PAYLOAD_SIZE]; /* channel and payload, each terminated */
} RingEntry;

typedef enum RingLoss
{
	RING_LOSS_NONE,
	RING_LOSS_TOO_SLOW,
	RING_LOSS_WAL_UNREADABLE
} RingLoss;

/* What a worker leaves to its successor. No other process uses it, so it needs no lock. */
typedef struct RingProgress
{
	XLogRecPtr resume_lsn; /* no unpublished message precedes it; invalid before the first worker */
	int failures;          /* errors since a worker last caught up with replay */
} RingProgress;

extern void ring_init(void);

/* For the worker. */
extern RingProgress *ring_attach_worker(void);
extern void ring_publish(const RingEntry *entry);
extern void ring_wake_listeners(void);
extern void ring_drop_listeners(RingLoss loss);
extern bool ring_has_listeners(void);

/* For a session. */
extern void ring_join(void);
extern void ring_leave(void);
extern uint64 ring_end(void);
extern bool ring_read(uint64 end, RingEntry *entry, RingLoss *loss);

#endif
