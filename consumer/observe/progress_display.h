/*
 * Shows progress to people.
 *
 * Standard error gets a bar if it is a terminal, and otherwise log lines for the phases that take
 * long. A thread of its own keeps the time moving while the main thread waits.
 */
#ifndef WALFERRY_OBSERVE_PROGRESS_DISPLAY_H
#define WALFERRY_OBSERVE_PROGRESS_DISPLAY_H

#include "base/buffer.h"
#include "base/error.h"
#include "observe/progress.h"

/*
 * Has each wait logged once, as it begins. This needs no thread and no stop, and may be repeated.
 */
void progress_log_waits(void);

/*
 * Starts the bar or the log lines, and the logging of waits. Call it at most once. There is no bar
 * with `shares_terminal`, which says that events may reach the terminal too.
 */
bool progress_display_start(bool shares_terminal, Error *error) MUST_CHECK;

/* Enters PHASE_STOPPED, and takes the bar away. */
void progress_display_stop(void);

/*
 * Shows the work of a command that has no phases, in the same two ways. Only the main thread calls
 * this, as often as it likes. `total` is 0 if it is not known, and `unit` NULL if nothing is
 * counted.
 */
void progress_show_work(const char *title, uint64_t done, uint64_t total, const char *unit);
void progress_end_work(void);

/* Adds a duration in seconds, minutes or hours, whichever is easiest to read. */
void progress_add_duration(Buffer *line, Millis duration);

#endif
