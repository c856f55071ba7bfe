/* Progress in words, for a log, a terminal or a service manager. */
#ifndef WALFERRY_OBSERVE_PROGRESS_TEXT_H
#define WALFERRY_OBSERVE_PROGRESS_TEXT_H

#include "base/buffer.h"
#include "observe/progress.h"

/* As in "copying tables (12 s): 5000 of ~9000 rows, ...". No control characters. */
void progress_add_text(Buffer *line, const Progress *progress, Millis now);

/* The same with a bar, where the phase has a measure, and cut to at most `width` columns. */
void progress_add_bar(Buffer *line, const Progress *progress, Millis now, size_t width);

void progress_add_duration(Buffer *line, Millis duration);

#endif
