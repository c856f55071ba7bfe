/*
 * standby.h
 *		LISTEN on a hot standby.
 *
 * replayed WAL -> worker.c -> uncommitted.c -> ring.c -> session.c -> delivery.c
 */
#ifndef WALFERRY_STANDBY_H
#define WALFERRY_STANDBY_H

extern int standby_buffer_kb;
extern int standby_pending_kb;
extern int standby_listener_timeout_ms;

/* Call from _PG_init. Does nothing unless the library is in shared_preload_libraries. */
extern void standby_init(void);

/* For the worker, wherever it waits. */
extern void standby_reload_if_asked(void);

#endif
