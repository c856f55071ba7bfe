#include "config/small_file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

static bool fail_unreadable(const char *path, const char *what, int cause, Error *error)
{
    return fail(error, ERROR_USAGE,
                "cannot read %s \"%.1000s\": %s; check its path and permissions", what, path,
                strerror(cause));
}

/*
 * Only a regular file will do. A pipe can block for ever and is empty at a reload, and merely
 * opening a device can act on it.
 */
static bool check_regular(const char *path, const char *what, Error *error)
{
    struct stat status;

    if (stat(path, &status) != 0)
        return fail_unreadable(path, what, errno, error);
    if (S_ISDIR(status.st_mode))
        return fail_unreadable(path, what, EISDIR, error);
    if (!S_ISREG(status.st_mode))
        return fail(error, ERROR_USAGE,
                    "%s \"%.1000s\" is a pipe, a socket or a device; name a regular file", what,
                    path);
    return true;
}

/* Returns 0, or the errno of a failure. */
static int read_up_to(int fd, size_t most, Buffer *content)
{
    while (content->size < most) {
        size_t room = most - content->size;
        ssize_t got = read(fd, buffer_room(content, room), room);

        if (got == 0)
            break;
        if (got > 0)
            content->size += (size_t)got;
        else if (errno != EINTR)
            return errno;
    }
    return 0;
}

bool small_file_read(const char *path, const char *what, size_t limit, Buffer *content,
                     Error *error)
{
    int fd;
    int cause;

    if (!check_regular(path, what, error))
        return false;
    fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return fail_unreadable(path, what, errno, error);
    cause = read_up_to(fd, limit + 1, content);
    (void)close(fd); /* it was only read */
    if (cause != 0)
        return fail_unreadable(path, what, cause, error);
    if (content->size > limit)
        return fail(error, ERROR_USAGE, "%.1000s is larger than %zu kB; check that it is %s", path,
                    limit / 1024, what);
    return true;
}
