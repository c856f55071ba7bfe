#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void error_set(Error *error, ErrorKind kind, const char *format, ...)
{
    /* The text is built apart, because error->message may be one of the arguments. */
    char message[sizeof(error->message)] = "";
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    error->kind = kind;
    error->sqlstate[0] = '\0';
    error->login_refused = false;
    error->awaits_scan = false;
    error->may_pass = false;
    error->routine = false;
    memcpy(error->message, message, sizeof(message));
}

bool error_advise(Error *error, ErrorKind kind, const char *format, ...)
{
    char advice[sizeof(error->message)] = "";
    size_t used = strlen(error->message);
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(advice, sizeof(advice), format, arguments);
    va_end(arguments);
    error->kind = kind;
    print_to(error->message + used, sizeof(error->message) - used, "; %s", advice);
    return false;
}

bool error_is_transient(const Error *error)
{
    return error->kind == ERROR_TRANSIENT || error->kind == ERROR_UNREACHABLE;
}

bool error_has_sqlstate(const Error *error, const char *sqlstate)
{
    return strcmp(error->sqlstate, sqlstate) == 0;
}

int error_exit_code(const Error *error)
{
    if (error->kind == ERROR_USAGE)
        return 2;
    return error->kind == ERROR_OPERATOR ? 3 : 1;
}
