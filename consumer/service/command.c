/*
 * A command has ended when its shell has, and not when the pipe closes: a child in the background
 * may keep that open for ever. The shell is not reaped until its group has been killed, so that no
 * other process can have taken the group's number.
 */
#include "service/command.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/thread.h"
#include "service/signals.h"

/* A shell's end gives poll() no event, so it is looked for this often. */
enum { LOOK_INTERVAL = 10 };

/* A process that has changed its user, or is stuck in the kernel, may survive being killed. */
#define REAP_PATIENCE SECONDS(1)

enum { STATUS_NOT_EXECUTABLE = 126, STATUS_NOT_FOUND = 127 };

#define TRY_BY_HAND "its output is never logged, so run it by hand as walferry's user to see why"

typedef struct Child {
    struct Child *next;
    pid_t pid; /* also the number of its group */
    int pipe;  /* -1 after the end of the output */
} Child;

static Child *children;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

bool patience_check(Patience patience, Error *error)
{
    if (!check_not_stopped(error))
        return false;
    if ((patience.cancelled != NULL && *patience.cancelled) ||
        (patience.give_up_at != 0 && clock_now() >= patience.give_up_at))
        return fail(error, ERROR_STOPPED, "gave up waiting for a command");
    return true;
}

/* The process can exit while a thread that nobody waits for is running a command. */
static void kill_children(void)
{
    must(pthread_mutex_lock(&lock));
    for (const Child *child = children; child != NULL; child = child->next)
        (void)kill(-child->pid, SIGKILL);
    must(pthread_mutex_unlock(&lock));
}

/* If our parent has left SIGCHLD ignored, the kernel discards exit statuses. */
static bool prepare_process(void)
{
    static bool is_prepared;

    if (!is_prepared)
        is_prepared = signal(SIGCHLD, SIG_DFL) != SIG_ERR && atexit(kill_children) == 0;
    return is_prepared;
}

/* These three return 0, or an errno. */
static int set_descriptors(posix_spawn_file_actions_t *actions, int output)
{
    int cause = posix_spawn_file_actions_adddup2(actions, output, STDOUT_FILENO);

    if (cause == 0)
        cause = posix_spawn_file_actions_addopen(actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    if (cause == 0)
        cause = posix_spawn_file_actions_addopen(actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    /* Not every library opens its sockets with O_CLOEXEC. */
    if (cause == 0)
        cause = posix_spawn_file_actions_addclosefrom_np(actions, STDERR_FILENO + 1);
    return cause;
}

static int set_attributes(posix_spawnattr_t *attributes)
{
    sigset_t none;
    sigset_t all;
    int cause = sigemptyset(&none) == 0 && sigfillset(&all) == 0 ? 0 : errno;

    if (cause == 0)
        cause = posix_spawnattr_setsigmask(attributes, &none);
    if (cause == 0)
        cause = posix_spawnattr_setsigdefault(attributes, &all);
    if (cause == 0)
        cause = posix_spawnattr_setflags(
            attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    return cause;
}

static int spawn_shell(const char *command, int output, pid_t *pid)
{
    char *arguments[] = {"sh", "-c", (char *)command, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    int cause = posix_spawn_file_actions_init(&actions);

    if (cause != 0)
        return cause;
    cause = posix_spawnattr_init(&attributes);
    if (cause == 0) {
        cause = set_descriptors(&actions, output);
        if (cause == 0)
            cause = set_attributes(&attributes);
        if (cause == 0)
            cause = posix_spawn(pid, "/bin/sh", &actions, &attributes, arguments, environ);
        (void)posix_spawnattr_destroy(&attributes);
    }
    (void)posix_spawn_file_actions_destroy(&actions);
    return cause;
}

static bool start(Child *child, const char *command, Error *error)
{
    int ends[2];
    int cause;

    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail(error, ERROR_UNREACHABLE,
                    "could not be started: %s; raise the limit on open files", strerror(errno));
    must(pthread_mutex_lock(&lock));
    cause = prepare_process() ? spawn_shell(command, ends[1], &child->pid) : ENOMEM;
    if (cause == 0) {
        child->pipe = ends[0];
        child->next = children;
        children = child;
    }
    must(pthread_mutex_unlock(&lock));
    (void)close(ends[1]); /* nothing was written here */
    if (cause == 0)
        return true;
    (void)close(ends[0]);
    return fail(error, ERROR_UNREACHABLE,
                "could not be started: %s; check that /bin/sh exists, and that walferry may start "
                "processes",
                strerror(cause));
}

/* Reads what comes within `wait`, and then all that is ready. */
static bool read_output(Child *child, int wait, Buffer *output, Error *error)
{
    for (; output->size <= COMMAND_MAX_OUTPUT; wait = 0) {
        size_t room = COMMAND_MAX_OUTPUT + 1 - output->size;
        int ready = poll(&(struct pollfd){.fd = child->pipe, .events = POLLIN}, 1, wait);
        ssize_t got = ready > 0 ? read(child->pipe, buffer_room(output, room), room) : -1;

        if (ready == 0)
            return true;
        if (got > 0) {
            output->size += (size_t)got;
        } else if (got == 0) {
            (void)close(child->pipe);
            child->pipe = -1;
        } else if (errno != EINTR) {
            return fail(error, ERROR_UNREACHABLE, "could not be read from: %s", strerror(errno));
        }
    }
    return fail(error, ERROR_UNREACHABLE,
                "printed more than %d kB, and was ended; have it print only the secret",
                COMMAND_MAX_OUTPUT / 1024);
}

static bool check_status(const siginfo_t *end, Error *error)
{
    if (end->si_code != CLD_EXITED)
        return fail(error, ERROR_UNREACHABLE, "was killed by signal %d; " TRY_BY_HAND,
                    end->si_status);
    if (end->si_status == STATUS_NOT_FOUND || end->si_status == STATUS_NOT_EXECUTABLE)
        return fail(error, ERROR_UNREACHABLE,
                    "exited with status %d, as the shell does for a program that it cannot %s; "
                    "install the program where walferry's user can run it, and give its full path",
                    end->si_status, end->si_status == STATUS_NOT_FOUND ? "find" : "run");
    if (end->si_status != 0)
        return fail(error, ERROR_UNREACHABLE, "exited with status %d; " TRY_BY_HAND,
                    end->si_status);
    return true;
}

static bool await_end(Child *child, Millis timeout, Patience patience, Buffer *output, Error *error)
{
    Millis deadline = clock_now() + timeout;

    for (;;) {
        siginfo_t end = {0};

        if (waitid(P_PID, (id_t)child->pid, &end, WEXITED | WNOHANG | WNOWAIT) != 0)
            return fail(error, ERROR_UNREACHABLE, "could not be waited for: %s", strerror(errno));
        if (!read_output(child, end.si_pid != 0 ? 0 : LOOK_INTERVAL, output, error))
            return false;
        /* A service manager sends its signal to the command too, and that is no failure of it. */
        if (!patience_check(patience, error))
            return false;
        if (end.si_pid != 0)
            return check_status(&end, error);
        if (clock_now() >= deadline)
            return fail(error, ERROR_UNREACHABLE,
                        "did not finish within %.1f s, and was ended; check that it asks for no "
                        "input and can reach its service, or raise service.command_timeout",
                        (double)timeout / 1000);
    }
}

/* Orphans go to process 1. If that is walferry, service/first_process.c waits for them. */
static void clear_away(Child *child)
{
    Millis deadline = clock_now() + REAP_PATIENCE;
    Child **link = &children;
    pid_t reaped;

    (void)kill(-child->pid, SIGKILL); /* fails only for what we cannot end in any way */
    if (child->pipe >= 0)
        (void)close(child->pipe);
    while ((reaped = waitpid(-child->pid, NULL, WNOHANG)) >= 0 && clock_now() < deadline) {
        if (reaped == 0)
            (void)poll(NULL, 0, 1);
    }
    must(pthread_mutex_lock(&lock));
    while (*link != child)
        link = &(*link)->next;
    *link = child->next;
    must(pthread_mutex_unlock(&lock));
}

bool command_run_for_output(const char *command, Millis timeout, Patience patience, Buffer *output,
                            Error *error)
{
    Child child;
    bool ok;

    if (!patience_check(patience, error) || !start(&child, command, error))
        return false;
    ok = await_end(&child, timeout, patience, output, error);
    clear_away(&child);
    return ok;
}
