/* SIGTERM and SIGINT ask the process to stop. Every wait watches for that request. */
#ifndef WALFERRY_SERVICE_SIGNALS_H
#define WALFERRY_SERVICE_SIGNALS_H

#include "base/clock.h"
#include "base/error.h"

/*
 * Call this once, before any thread starts. It also ignores SIGPIPE and SIGXFSZ, so that a write
 * which would raise them fails instead.
 *
 * A process that is still running ten seconds after the request, because a library call will not
 * return, exits with `late_exit_code`. That loses nothing: every exit is safe.
 */
bool signals_install(int late_exit_code, Error *error) MUST_CHECK;

/* This feeds the watchdog, and so do check_not_stopped() and pause_for(), which call it. */
bool stop_requested(void);

/* Keeps a SIGHUP pending until one of the next two functions is called. */
void signals_hold_hangup(void);

/* Gives SIGHUP its usual effect again. */
bool signals_release_hangup(Error *error) MUST_CHECK;

/* After this a SIGHUP, even one that was pending, only makes the next take_hangup() return true. */
bool signals_catch_hangup(Error *error) MUST_CHECK;
bool take_hangup(void);

/* Returns a descriptor for poll() that is readable once a stop is requested. Never read from it. */
int stop_fd(void);

/* Has a stop also write to this eventfd, for a thread that sleeps on one. Pass -1 for none. */
void signals_also_wake(int event_fd);

/* Fails with ERROR_STOPPED if a stop has been requested. */
bool check_not_stopped(Error *error) MUST_CHECK;

/* Sleeps, or fails with ERROR_STOPPED. */
bool pause_for(Millis duration, Error *error) MUST_CHECK;

#endif
