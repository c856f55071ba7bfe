/* --progress-trace: each change of progress as a line of JSON. */
#ifndef WALFERRY_OBSERVE_PROGRESS_TRACE_H
#define WALFERRY_OBSERVE_PROGRESS_TRACE_H

#include "base/error.h"

/* Appends to the file for the life of the process. Call at most once. */
bool progress_trace_start(const char *path, Error *error) MUST_CHECK;

#endif
