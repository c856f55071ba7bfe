#include "observe/progress_display.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/text.h"
#include "base/thread.h"
#include "observe/log.h"
#include "observe/progress.h"

enum { BAR_CELLS = 10 };

/* A rate that is measured over less time than this is noise. */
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

/* This is what a phase has done and has left, in its own unit. Both are 0 if it has no measure. */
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

/* Adds text such as "copying tables (12 s): 5000 of ~9000 rows", with no control characters. */
static void add_progress(Buffer *line, const Progress *progress, Millis now)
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

/* Adds a bar, if the work has a measure. */
static void add_cells(Buffer *line, Work work)
{
    if (work.left <= 0)
        return;
    buffer_add_char(line, '[');
    for (int cell = 1; cell <= BAR_CELLS; cell++)
        buffer_add_char(line, work.done * BAR_CELLS >= cell * (work.done + work.left) ? '#' : '.');
    buffer_add_text(line, "] ");
}

#define BAR_INTERVAL 200
/* A phase that ends sooner than this is not worth a line. */
#define FIRST_LINE_AFTER SECONDS(10)
#define LINE_INTERVAL SECONDS(30)

enum { DEFAULT_COLUMNS = 80 };

static struct {
    pthread_t thread;
    bool has_bar;

    pthread_mutex_t lock; /* guards the members below */
    pthread_cond_t changed;
    Progress progress;
    Millis next_line;
    bool phase_was_logged;
} display = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static void log_progress(const Progress *progress)
{
    Buffer line = {0};

    add_progress(&line, progress, clock_now());
    log_info("%s", buffer_text(&line));
    buffer_free(&line);
}

/* Logs the waits for a new slot. A spare, a retry and a copy know more, and log their own. */
static void log_new_wait(void *context, const Progress *progress)
{
    static Progress before;

    (void)context;
    if ((progress->phase == PHASE_ENABLING_DECODING ||
         progress->phase == PHASE_WAITING_FOR_TRANSACTIONS) &&
        progress->waiting_for[0] != '\0' &&
        (before.waiting_for[0] == '\0' || before.wait_id != progress->wait_id))
        log_progress(progress);
    before = *progress;
}

void progress_log_waits(void)
{
    static bool listening;

    if (!listening)
        progress_listen(log_new_wait, NULL);
    listening = true;
}

/*
 * Only the first attempt logs that it is connecting. In an outage, each retry's warning says more.
 */
static bool deserves_lines(const Progress *progress)
{
    if (progress->phase == PHASE_CONNECTING || progress->phase == PHASE_CHECKING)
        return progress->attempt == 1;
    return progress->phase > PHASE_CHECKING && progress->phase < PHASE_STREAMING;
}

static void take_change(void *context, const Progress *progress)
{
    (void)context;
    must(pthread_mutex_lock(&display.lock));
    if (progress->phase != display.progress.phase) {
        if (display.progress.phase != PHASE_STARTING && progress->phase < PHASE_RETRYING) {
            Buffer time = {0};

            progress_add_duration(&time, progress->phase_started - display.progress.phase_started);
            log_at(display.phase_was_logged ? LEVEL_INFO : LEVEL_DEBUG, "%s took %s",
                   phase_title(display.progress.phase), buffer_text(&time));
            buffer_free(&time);
        }
        display.phase_was_logged = false;
        display.next_line =
            deserves_lines(progress) ? progress->phase_started + FIRST_LINE_AFTER : NEVER;
        must(pthread_cond_signal(&display.changed));
    }
    display.progress = *progress;
    must(pthread_mutex_unlock(&display.lock));
}

static bool can_draw(void)
{
    const char *terminal = getenv("TERM");

    return isatty(STDERR_FILENO) && terminal != NULL && strcmp(terminal, "dumb") != 0 &&
           log_shows(LEVEL_INFO) && !log_is_json();
}

/* Cuts the line to the terminal's width, shows it, and frees it. */
static void draw(Buffer *line)
{
    pid_t foreground = tcgetpgrp(STDERR_FILENO);
    struct winsize size;
    size_t end;

    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_col == 0)
        size.ws_col = DEFAULT_COLUMNS;
    /* A job in the background would draw over the shell's prompt. */
    end = foreground <= 0 || foreground == getpgrp() ? size.ws_col - 1U : 0;
    /* No character takes more columns than bytes. The cut must not split one. */
    if (line->size > end) {
        while (end > 0 && (line->data[end] & 0xc0) == 0x80)
            end--;
        line->size = end;
    }
    log_set_footer(buffer_text(line));
    buffer_free(line);
}

/* This and log_if_due() return the time at which to call them again. */
static Millis draw_bar(void)
{
    bool shown =
        display.progress.phase != PHASE_STARTING && display.progress.phase != PHASE_STREAMING;
    Buffer line = {0};

    if (shown) {
        add_cells(&line, work_of(&display.progress));
        add_progress(&line, &display.progress, clock_now());
    }
    draw(&line);
    return shown ? clock_now() + BAR_INTERVAL : NEVER;
}

static Millis log_if_due(void)
{
    if (clock_now() >= display.next_line) {
        log_progress(&display.progress);
        display.phase_was_logged = true;
        display.next_line = clock_now() + LINE_INTERVAL;
    }
    return display.next_line;
}

static void *keep_showing(void *context)
{
    (void)context;
    must(pthread_mutex_lock(&display.lock));
    while (display.progress.phase != PHASE_STOPPED) {
        Millis due = display.has_bar ? draw_bar() : log_if_due();

        (void)await_signal(&display.changed, &display.lock, due);
    }
    must(pthread_mutex_unlock(&display.lock));
    return NULL;
}

bool progress_display_start(bool shares_terminal, Error *error)
{
    int failure;

    display.has_bar = can_draw() && !shares_terminal;
    display.next_line = NEVER;
    failure = pthread_create(&display.thread, NULL, keep_showing, NULL);
    if (failure != 0)
        return fail(error, ERROR_FAILED, "cannot start a thread: %s", strerror(failure));
    progress_listen(take_change, NULL);
    progress_log_waits();
    return true;
}

void progress_display_stop(void)
{
    progress_enter(PHASE_STOPPED);
    must(pthread_join(display.thread, NULL));
    log_set_footer("");
}

void progress_show_work(const char *title, uint64_t done, uint64_t total, const char *unit)
{
    static const char *shown_title = "";
    static Millis began;
    static Millis next_line;
    static Millis next_look;
    Work work = {(double)done, total > done ? (double)(total - done) : 0};
    Millis now = clock_now();
    Buffer line = {0};

    if (title != shown_title) {
        shown_title = title;
        began = next_look = now;
        next_line = now + FIRST_LINE_AFTER;
    }
    if (now < next_look)
        return;
    next_look = now + BAR_INTERVAL;
    if (can_draw())
        add_cells(&line, work);
    buffer_add_text(&line, title);
    if (unit != NULL) {
        buffer_add_text(&line, ": ");
        add_count(&line, (double)done);
        if (work.left > 0) {
            buffer_add_text(&line, " of ~");
            add_count(&line, (double)total);
        }
        buffer_printf(&line, " %s", unit);
        add_time_left(&line, work, now - began);
    }
    if (can_draw()) {
        draw(&line);
    } else if (now >= next_line) {
        next_line = now + LINE_INTERVAL;
        log_info("%s", buffer_text(&line));
    }
    buffer_free(&line);
}

void progress_end_work(void)
{
    log_set_footer("");
}
