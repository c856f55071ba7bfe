#include "observe/progress_text.h"

#include <inttypes.h>

#include "base/text.h"

enum { BAR_CELLS = 10 };

/* Over less than this, a rate is noise. */
#define MIN_RATE_TIME 500

void progress_add_duration(Buffer *line, Millis duration)
{
    int64_t seconds = duration / 1000;

    if (seconds < 120)
        buffer_printf(line, "%" PRId64 " s", seconds);
    else if (seconds < 7200)
        buffer_printf(line, "%" PRId64 " min", seconds / 60);
    else
        buffer_printf(line, "%.1f h", (double)seconds / 3600);
}

static void add_count(Buffer *line, double count)
{
    if (count < 1e4)
        buffer_printf(line, "%.0f", count);
    else if (count < 1e6)
        buffer_printf(line, "%.0fk", count / 1e3);
    else
        buffer_printf(line, "%.1fM", count / 1e6);
}

/* What the phase has done and has left, in its own unit; both 0 if it has no measure. */
typedef struct Work {
    double done;
    double left;
} Work;

static Work work_of(const Progress *progress)
{
    const ProgressCounts *now = &progress->counts;
    const ProgressCounts *start = &progress->counts_at_start;

    if (progress->phase == PHASE_COPYING_TABLES)
        return (Work){(double)now->rows_copied - (double)start->rows_copied,
                      (double)now->rows_estimate - (double)now->rows_copied};
    if (progress->phase == PHASE_CATCHING_UP)
        return (Work){(double)start->bytes_left - (double)now->bytes_left, (double)now->bytes_left};
    return (Work){0};
}

static void add_time_left(Buffer *line, Work work, Millis elapsed)
{
    double left;

    if (elapsed < MIN_RATE_TIME || work.done <= 0 || work.left <= 0)
        return;
    left = work.left / work.done * (double)elapsed + 999;
    buffer_add_text(line, ", ");
    progress_add_duration(line, left < 1e15 ? (Millis)left : (Millis)1e15);
    buffer_add_text(line, " left");
}

static void add_copying(Buffer *line, const Progress *progress, Millis elapsed)
{
    const ProgressCounts *counts = &progress->counts;
    Work work = work_of(progress);

    buffer_add_text(line, ": ");
    add_count(line, (double)counts->rows_copied);
    if (work.left > 0) {
        buffer_add_text(line, " of ~");
        add_count(line, (double)counts->rows_estimate);
    }
    buffer_add_text(line, " rows");
    if (elapsed >= MIN_RATE_TIME) {
        buffer_add_text(line, ", ");
        add_count(line, work.done * 1000 / (double)elapsed);
        buffer_add_text(line, "/s");
    }
    add_time_left(line, work, elapsed);
    buffer_printf(line, ", %" PRIu64 " of %" PRIu64 " tables done", counts->tables_copied,
                  counts->tables_total);
}

void progress_add_text(Buffer *line, const Progress *progress, Millis now)
{
    Millis elapsed = now - progress->phase_started;

    buffer_printf(line, "%s (", phase_title(progress->phase));
    progress_add_duration(line, elapsed);
    buffer_add_char(line, ')');
    if (progress->waiting_for[0] != '\0') {
        buffer_add_text(line, ": ");
        add_printable(line, progress->waiting_for);
    } else if (progress->phase == PHASE_COPYING_TABLES) {
        add_copying(line, progress, elapsed);
    } else if (progress->phase == PHASE_CATCHING_UP) {
        buffer_printf(line, ": %.1f MB of WAL to go",
                      (double)progress->counts.bytes_left / (1024 * 1024));
        add_time_left(line, work_of(progress), elapsed);
    }
}

void progress_add_bar(Buffer *line, const Progress *progress, Millis now, size_t width)
{
    Work work = work_of(progress);
    size_t end = line->size + width;

    if (work.left > 0) {
        buffer_add_char(line, '[');
        for (int cell = 1; cell <= BAR_CELLS; cell++)
            buffer_add_char(line,
                            work.done * BAR_CELLS >= cell * (work.done + work.left) ? '#' : '.');
        buffer_add_text(line, "] ");
    }
    progress_add_text(line, progress, now);
    /* No character takes more columns than bytes. The cut must not split one. */
    if (line->size > end) {
        while (end > 0 && (line->data[end] & 0xc0) == 0x80)
            end--;
        line->size = end;
    }
}
