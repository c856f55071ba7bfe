/*
 * Progress on standard error: a bar on a terminal, and otherwise log lines for the phases that take
 * long. A thread of its own keeps the time moving while the main thread waits.
 */
#ifndef WALFERRY_OBSERVE_PROGRESS_DISPLAY_H
#define WALFERRY_OBSERVE_PROGRESS_DISPLAY_H

#include "base/error.h"

/* Logs each wait once, as it begins. Needs no thread and no stop, and may be called again. */
void progress_log_waits(void);

/* All of it. Call at most once. `shares_terminal`: events may reach the terminal, so no bar. */
bool progress_display_start(bool shares_terminal, Error *error) MUST_CHECK;

/* Enters PHASE_STOPPED, and takes the bar away. */
void progress_display_stop(void);

#endif
