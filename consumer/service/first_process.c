#include "service/first_process.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

enum { KILLED_BY_SIGNAL = 128 };

/* Signals merge, so one SIGCHLD may stand for several children. */
static void reap_children(pid_t worker)
{
    int status;
    pid_t ended;

    while ((ended = waitpid(-1, &status, WNOHANG)) > 0) {
        if (ended == worker)
            _exit(WIFEXITED(status) ? WEXITSTATUS(status) : KILLED_BY_SIGNAL + WTERMSIG(status));
    }
}

static _Noreturn void watch_over(pid_t worker, const sigset_t *blocked)
{
    for (;;) {
        int number = sigwaitinfo(blocked, NULL);

        /* Neither call fails, except that a debugger or a freezer can interrupt the wait. */
        if (number == SIGCHLD)
            reap_children(worker);
        else if (number > 0)
            (void)kill(worker, number);
    }
}

void first_process_hand_over(void)
{
    sigset_t all;
    sigset_t before;
    pid_t worker;

    /* The kernel keeps a blocked signal even for process 1. An ignored SIGCHLD is never sent. */
    if (getpid() != 1 || signal(SIGCHLD, SIG_DFL) == SIG_ERR || sigfillset(&all) != 0 ||
        sigprocmask(SIG_BLOCK, &all, &before) != 0)
        return;
    worker = fork();
    if (worker > 0)
        watch_over(worker, &all);
    /* If the fork failed, this process does the work, and reports the limit at its first thread. */
    (void)sigprocmask(SIG_SETMASK, &before, NULL); /* This fails only for wrong arguments. */
}
