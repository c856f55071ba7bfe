#include "sink/state_file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { READ_SIZE = 65536, MAX_STATE_SIZE = 256 * 1024 * 1024 };

static bool fail_on_file(const char *doing, const char *path, Error *error)
{
    int cause = errno;

    error_set(error, ERROR_TRANSIENT, "cannot %s the state file \"%s\": %s", doing, path,
              strerror(cause));
    if (cause == ENOSPC || cause == EDQUOT || cause == EFBIG)
        return error_advise(error, ERROR_TRANSIENT, "free some space, and walferry will go on");
    if (cause == EIO || cause == EMFILE || cause == ENFILE)
        return false;
    return error_advise(error, ERROR_USAGE,
                        "give --state-file a file in a folder that this user may write to");
}

static bool read_all(int fd, Buffer *content)
{
    while (content->size < MAX_STATE_SIZE) {
        ssize_t got = read(fd, buffer_room(content, READ_SIZE), READ_SIZE);

        if (got == 0)
            return true;
        if (got < 0 && errno != EINTR)
            return false;
        if (got > 0)
            content->size += (size_t)got;
    }
    errno = EINVAL;
    return false;
}

/* Keeps the errno of an earlier failure. */
static bool close_after(int fd, bool ok)
{
    int cause = errno;

    if (close(fd) != 0 && ok)
        return false;
    errno = cause;
    return ok;
}

bool state_file_read(const char *path, Buffer *content, bool *exists, Error *error)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    *exists = fd >= 0;
    if (fd < 0 && errno == ENOENT)
        return true;
    return (fd >= 0 && close_after(fd, read_all(fd, content))) || fail_on_file("read", path, error);
}

bool write_all(int fd, Bytes *bytes)
{
    while (bytes->size > 0) {
        ssize_t written = write(fd, bytes->data, bytes->size);
        struct pollfd writable = {.fd = fd, .events = POLLOUT};

        if (written >= 0) {
            bytes->data += written;
            bytes->size -= (size_t)written;
        } else if (errno == EAGAIN) {
            /* Whoever shares the descriptor may have made it non-blocking. */
            if (poll(&writable, 1, -1) < 0 && errno != EINTR)
                return false;
        } else if (errno != EINTR) {
            return false;
        }
    }
    return true;
}

static bool write_synced(const char *path, int mode, Bytes content)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | mode, 0644);

    return fd >= 0 && close_after(fd, write_all(fd, &content) && fsync(fd) == 0);
}

static bool sync_folder_of(const char *path)
{
    char *copy = xstrdup(path);
    int fd = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    free(copy);
    return fd >= 0 && close_after(fd, fsync(fd) == 0);
}

bool state_file_write(const char *path, Bytes content, Error *error)
{
    char *draft = xprintf("%s.new", path);
    bool ok = (write_synced(draft, O_TRUNC, content) && rename(draft, path) == 0 &&
               sync_folder_of(path)) ||
              fail_on_file("write", path, error);

    free(draft);
    return ok;
}

bool state_file_append(const char *path, Bytes content, Error *error)
{
    return (write_synced(path, O_APPEND, content) && sync_folder_of(path)) ||
           fail_on_file("write", path, error);
}
