/* Records progress for programs, such as tests. */
#ifndef WALFERRY_OBSERVE_PROGRESS_TRACE_H
#define WALFERRY_OBSERVE_PROGRESS_TRACE_H

#include "base/error.h"

/*
 * Appends each change of progress to the file of --progress-trace as a line of JSON, for the life
 * of the process. Call it at most once.
 */
bool progress_trace_start(const char *path, Error *error) MUST_CHECK;

#endif
