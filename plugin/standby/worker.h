/*
 * worker.h
 *		The background worker that follows replay and publishes notifications.
 */
#ifndef WALFERRY_STANDBY_WORKER_H
#define WALFERRY_STANDBY_WORKER_H

/* Set in the postmaster, from which sessions inherit it. */
extern bool worker_is_registered;

extern void worker_register(void);
extern PGDLLEXPORT void walferry_standby_main(Datum arg);

#endif
