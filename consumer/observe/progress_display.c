#include "observe/progress_display.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "observe/log.h"
#include "observe/progress_text.h"

#define BAR_INTERVAL 200
/* A phase that ends sooner than this is not worth a line. */
#define FIRST_LINE_AFTER SECONDS(10)
#define LINE_INTERVAL SECONDS(30)

enum { DEFAULT_COLUMNS = 80 };

static struct {
    pthread_t thread;
    bool has_bar;

    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t changed;
    Progress progress;
    Millis next_line;
    bool phase_was_logged;
} display = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static void log_progress(const Progress *progress)
{
    Buffer line = {0};

    progress_add_text(&line, progress, clock_now());
    log_info("%s", buffer_text(&line));
    buffer_free(&line);
}

/* A spare, a retry and a copy log their own waits, where they know more. */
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

/* In an outage the warning of each retry says more than "connecting" would. */
static bool deserves_lines(const Progress *progress)
{
    if (progress->phase == PHASE_CONNECTING || progress->phase == PHASE_CHECKING)
        return progress->attempt == 1;
    return progress->phase > PHASE_CHECKING && progress->phase < PHASE_STREAMING;
}

static void log_end_of_phase(LogLevel level, const Progress *ended, Millis now)
{
    Buffer time = {0};

    progress_add_duration(&time, now - ended->phase_started);
    log_at(level, "%s took %s", phase_title(ended->phase), buffer_text(&time));
    buffer_free(&time);
}

static void take_change(void *context, const Progress *progress)
{
    (void)context;
    (void)pthread_mutex_lock(&display.lock);
    if (progress->phase != display.progress.phase) {
        if (display.progress.phase != PHASE_STARTING && progress->phase < PHASE_RETRYING)
            log_end_of_phase(display.phase_was_logged ? LEVEL_INFO : LEVEL_DEBUG, &display.progress,
                             progress->phase_started);
        display.phase_was_logged = false;
        display.next_line =
            deserves_lines(progress) ? progress->phase_started + FIRST_LINE_AFTER : NEVER;
        (void)pthread_cond_signal(&display.changed);
    }
    display.progress = *progress;
    (void)pthread_mutex_unlock(&display.lock);
}

/* Each of these two returns when it is next due. */
static Millis draw_bar(void)
{
    bool shown =
        display.progress.phase != PHASE_STARTING && display.progress.phase != PHASE_STREAMING;
    pid_t foreground = tcgetpgrp(STDERR_FILENO);
    struct winsize size;
    Buffer line = {0};

    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_col == 0)
        size.ws_col = DEFAULT_COLUMNS;
    /* A job in the background would draw over the shell's prompt. */
    if (shown && (foreground <= 0 || foreground == getpgrp()))
        progress_add_bar(&line, &display.progress, clock_now(), size.ws_col - 1U);
    log_set_footer(buffer_text(&line));
    buffer_free(&line);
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
    (void)pthread_mutex_lock(&display.lock);
    while (display.progress.phase != PHASE_STOPPED) {
        Millis due = display.has_bar ? draw_bar() : log_if_due();
        struct timespec until = {.tv_sec = due / 1000, .tv_nsec = due % 1000 * 1000000};

        if (due == NEVER)
            (void)pthread_cond_wait(&display.changed, &display.lock);
        else
            (void)pthread_cond_clockwait(&display.changed, &display.lock, CLOCK_MONOTONIC, &until);
    }
    (void)pthread_mutex_unlock(&display.lock);
    return NULL;
}

static bool can_draw(void)
{
    const char *terminal = getenv("TERM");

    return isatty(STDERR_FILENO) && log_shows(LEVEL_INFO) && !log_is_json() && terminal != NULL &&
           strcmp(terminal, "dumb") != 0;
}

bool progress_display_start(bool shares_terminal, Error *error)
{
    int failure;

    display.has_bar = !shares_terminal && can_draw();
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
    (void)pthread_join(display.thread, NULL);
    log_set_footer("");
}
