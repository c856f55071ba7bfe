#include "observe/progress_trace.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/json_text.h"
#include "observe/log.h"
#include "observe/progress.h"

typedef struct Trace {
    int fd; /* -1 after a failure */
    Millis started;
} Trace;

static void add_line(Buffer *line, const Trace *trace, const Progress *progress)
{
    const ProgressCounts *counts = &progress->counts;
    Millis now = clock_now();

    buffer_printf(line,
                  "{\"pid\":%d,\"elapsed_ms\":%" PRId64 ",\"attempt\":%" PRIu64
                  ",\"phase\":\"%s\",\"phase_elapsed_ms\":%" PRId64 ",\"waiting_for\":",
                  (int)getpid(), now - trace->started, progress->attempt,
                  phase_name(progress->phase), now - progress->phase_started);
    if (progress->waiting_for[0] != '\0')
        json_add_name(line, bytes_of(progress->waiting_for));
    else
        buffer_add_text(line, "null");
    buffer_printf(line,
                  ",\"tables_copied\":%" PRIu64 ",\"tables_total\":%" PRIu64
                  ",\"rows_copied\":%" PRIu64 ",\"rows_estimate\":%" PRIu64
                  ",\"bytes_left\":%" PRIu64 "}\n",
                  counts->tables_copied, counts->tables_total, counts->rows_copied,
                  counts->rows_estimate, counts->bytes_left);
}

/* Each line takes one write, so that several processes can share a file. */
static void write_change(void *context, const Progress *progress)
{
    Trace *trace = context;
    Buffer line = {0};
    ssize_t written;

    if (trace->fd < 0)
        return;
    add_line(&line, trace, progress);
    written = write(trace->fd, line.data, line.size);
    if (written != (ssize_t)line.size) {
        log_warning("cannot write to the file of --progress-trace: %s; going on without it",
                    written < 0 ? strerror(errno) : "it is full");
        (void)close(trace->fd);
        trace->fd = -1;
    }
    buffer_free(&line);
}

bool progress_trace_start(const char *path, Error *error)
{
    static Trace trace;

    trace = (Trace){open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY, 0666),
                    clock_now()};
    if (trace.fd < 0)
        return fail(error, ERROR_USAGE, "cannot open \"%s\": %s; check --progress-trace", path,
                    strerror(errno));
    progress_listen(write_change, &trace);
    return true;
}
