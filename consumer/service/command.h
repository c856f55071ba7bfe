/* Runs a user's shell command for its output, within limits. Any thread may do so. */
#ifndef WALFERRY_SERVICE_COMMAND_H
#define WALFERRY_SERVICE_COMMAND_H

#include <stdatomic.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/error.h"

/* docs/operate/logins.md states this limit. */
enum { COMMAND_MAX_OUTPUT = 64 * 1024 };

/* This says when the caller gives up waiting. With all zeroes, it does so only at a stop. */
typedef struct Patience {
    Millis give_up_at;            /* 0 for never */
    const atomic_bool *cancelled; /* may be NULL */
} Patience;

/* Fails with ERROR_STOPPED once a stop is requested or patience has run out. Feeds the watchdog. */
bool patience_check(Patience patience, Error *error) MUST_CHECK;

/*
 * Fills an empty buffer with the standard output of a command that exits with status 0. Nothing of
 * its process group is left afterwards. A failure of the command is ERROR_UNREACHABLE, and its
 * message, which quotes neither the command nor its output, is to follow the setting's name.
 */
bool command_run_for_output(const char *command, Millis timeout, Patience patience, Buffer *output,
                            Error *error) MUST_CHECK;

#endif
