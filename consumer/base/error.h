/*
 * Failures, classified by what the caller should do about them.
 *
 * A function that can fail returns false or NULL and fills an Error. The message is written once,
 * where the cause is known, as "what happened; what to do", and is logged once, at the top.
 */
#ifndef WALFERRY_BASE_ERROR_H
#define WALFERRY_BASE_ERROR_H

#include <stdbool.h>

#include "base/memory.h"

typedef enum ErrorKind {
    ERROR_TRANSIENT,   /* may pass by itself: `run` starts over, other commands exit 1 */
    ERROR_UNREACHABLE, /* transient too, but at a first start more likely a wrong address */
    ERROR_FAILED,      /* exit 1 */
    ERROR_USAGE,       /* wrong usage or configuration: exit 2 */
    ERROR_OPERATOR,    /* an operator must decide: exit 3 */
    ERROR_STOPPED      /* a signal asked the process to stop */
} ErrorKind;

typedef struct Error {
    ErrorKind kind;
    char sqlstate[6]; /* empty unless PostgreSQL reported the error */
    /* A server refused the login, whose credentials may be in the middle of a change. */
    bool login_refused;
    bool awaits_scan; /* The next scan of the catalog ends the work that has failed. */
    /* At a first start the cause is a wrong setting, but later it is more likely an outage. */
    bool may_pass;
    /*
     * The error is transient and means no trouble: the session ended so that a new one can begin.
     */
    bool routine;
    char message[2048];
} Error;

void error_set(Error *error, ErrorKind kind, const char *format, ...) PRINTF_LIKE(3, 4);

/* Write `return fail(error, ...)`. This is a macro so that analysers can see that it is false. */
#define fail(error, ...) (error_set(error, __VA_ARGS__), false)

/* Reclassifies an error and adds its fix, for a caller that knows more. Returns false. */
bool error_advise(Error *error, ErrorKind kind, const char *format, ...) PRINTF_LIKE(3, 4);

bool error_is_transient(const Error *error);
bool error_has_sqlstate(const Error *error, const char *sqlstate);
int error_exit_code(const Error *error);

#endif
