#include "cli/tail_output.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <unistd.h>

#include "service/signals.h"

static bool fail_as_closed(Error *error)
{
    return fail(error, ERROR_STOPPED, "standard output was closed");
}

static bool check_open(Error *error)
{
    struct pollfd output = {.fd = STDOUT_FILENO};

    if (poll(&output, 1, 0) > 0 && (output.revents & (POLLERR | POLLHUP)) != 0)
        return fail_as_closed(error);
    return true;
}

/* A write that has made no progress is restarted after a signal, so it must not be the wait. */
static bool wait_for_room(Error *error)
{
    struct pollfd fds[] = {{.fd = STDOUT_FILENO, .events = POLLOUT},
                           {.fd = stop_fd(), .events = POLLIN}};

    while (poll(fds, LENGTH_OF(fds), -1) < 0) {
        if (errno != EINTR)
            return fail(error, ERROR_FAILED, "cannot wait for standard output: %s",
                        strerror(errno));
    }
    return fds[0].revents != 0 || check_not_stopped(error);
}

static bool write_all(Bytes left, Error *error)
{
    while (left.size > 0) {
        ssize_t written;

        if (!wait_for_room(error))
            return false;
        /* Once the signal has come, nothing would end a write that is larger than the room. */
        written = write(STDOUT_FILENO, left.data,
                        stop_requested() && left.size > PIPE_BUF ? PIPE_BUF : left.size);
        if (written >= 0)
            left = (Bytes){left.data + written, left.size - (size_t)written};
        else if (errno == EPIPE)
            return fail_as_closed(error);
        else if (errno != EINTR && errno != EAGAIN)
            return fail(error, ERROR_FAILED, "cannot write to standard output: %s",
                        strerror(errno));
    }
    return true;
}

bool tail_flush(Buffer *lines, Error *error)
{
    bool flushed = lines->size == 0 ? check_open(error) : write_all(buffer_bytes(lines), error);

    buffer_reset(lines);
    return flushed;
}
