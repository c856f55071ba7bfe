#include "pipeline/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "observe/log.h"
#include "observe/metrics.h"
#include "service/signals.h"

/* A server cannot shut down while a client leaves its data unread but keeps sending status. */
#define STALL_LIMIT SECONDS(10)
#define STALL_REPORT_INTERVAL SECONDS(10)

enum { JOIN_PATIENCE_SECONDS = 3 };

struct Reader {
    pthread_t thread;
    Queue *queue;
    int wake_fd;
    int socket; /* a duplicate of the connection's, which stays valid whatever libpq does */
    _Atomic Lsn stored;
    atomic_bool closing;
    atomic_bool busy_elsewhere;

    /* The reading thread's own, until it has ended the queue. */
    Feed *feed;
    Error error;
    Millis full_since;  /* 0 while there is room */
    Lsn received;       /* the server's position */
    Millis next_report; /* of a sink that stores nothing; 0 while it keeps up */
};

static void wake(void *context)
{
    Reader *reader = context;

    if (eventfd_write(reader->wake_fd, 1) != 0)
        abort(); /* the counter cannot overflow, and the descriptor is ours */
}

static bool fill_queue(Reader *reader)
{
    bool has_room = !queue_is_full(reader->queue);

    if (has_room)
        reader->full_since = 0;
    while (has_room) {
        Packet packet;
        ReadResult result = reader->feed->read(reader->feed, &packet, &reader->error);

        if (result != READ_PACKET)
            return result == READ_NOTHING;
        reader->received = lsn_max(reader->received, packet.progress);
        has_room = queue_put(reader->queue, &packet);
    }
    if (atomic_exchange(&reader->busy_elsewhere, false) || reader->full_since == 0)
        reader->full_since = clock_now();
    return clock_now() - reader->full_since < STALL_LIMIT ||
           fail(&reader->error, ERROR_TRANSIENT,
                "the sink has taken nothing for %d s; disconnected from PostgreSQL until it does",
                (int)(STALL_LIMIT / 1000));
}

/* The publishing thread cannot tell of this: it is the one that is stuck. */
static void take_stored(Reader *reader)
{
    Lsn stored = reader->stored;

    if (stored != reader->feed->stored || stored >= reader->received)
        reader->next_report = 0;
    reader->feed->stored = stored;
    if (stored < reader->received && clock_now() >= reader->next_report) {
        if (reader->next_report != 0)
            log_warning("no position has been stored for a while; the slot holds at least %.1f MB "
                        "of WAL",
                        (double)(reader->received - stored) / (1024 * 1024));
        reader->next_report = clock_now() + STALL_REPORT_INTERVAL;
    }
}

static bool read_until_closed(Reader *reader)
{
    bool told_of_stop = false;

    while (!reader->closing) {
        eventfd_t wakes;

        if (stop_requested() && !told_of_stop) {
            told_of_stop = true;
            queue_interrupt(reader->queue);
        }
        take_stored(reader);
        if (!fill_queue(reader) || !reader->feed->wait(reader->feed, reader->wake_fd,
                                                       reader->full_since == 0, &reader->error))
            return false;
        if (eventfd_read(reader->wake_fd, &wakes) != 0 && errno != EAGAIN)
            return fail(&reader->error, ERROR_FAILED, "cannot wait: %s", strerror(errno));
    }
    return true;
}

static void *run(void *context)
{
    Reader *reader = context;

    if (read_until_closed(reader)) {
        reader->feed->stored = reader->stored;
        if (!reader->feed->finish(reader->feed, &reader->error))
            log_debug("the last position was not confirmed: %s", reader->error.message);
    } else {
        /* At once, for the publishing thread may be stuck for a long time yet. */
        (void)shutdown(reader->socket, SHUT_RDWR);
        metrics_note_disconnect();
        if (reader_gave_up(reader))
            log_warning("%s", reader->error.message);
    }
    queue_end(reader->queue);
    return NULL;
}

static void free_reader(Reader *reader)
{
    signals_also_wake(-1);
    reader->feed->close(reader->feed);
    queue_free(reader->queue);
    (void)close(reader->wake_fd);
    (void)close(reader->socket);
    free(reader);
}

Reader *reader_start(Feed *feed, Connection *connection, size_t queue_size, Error *error)
{
    Reader *reader = xcalloc(1, sizeof(*reader));
    int cause;

    connection->ignores_stop = true;
    reader->feed = feed;
    reader->stored = feed->stored;
    reader->queue = queue_new(queue_size, wake, reader);
    reader->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    reader->socket = fcntl(PQsocket(connection->pg), F_DUPFD_CLOEXEC, 0);
    cause = errno;
    if (reader->wake_fd >= 0 && reader->socket >= 0) {
        signals_also_wake(reader->wake_fd);
        cause = pthread_create(&reader->thread, NULL, run, reader);
        if (cause == 0)
            return reader;
    }
    error_set(error, ERROR_TRANSIENT, "cannot start the reading thread: %s", strerror(cause));
    free_reader(reader);
    return NULL;
}

Queue *reader_queue(Reader *reader)
{
    return reader->queue;
}

void reader_confirm(Reader *reader, Lsn lsn)
{
    reader->stored = lsn;
    wake(reader);
}

void reader_bear_with_us(Reader *reader)
{
    reader->busy_elsewhere = true;
}

const Error *reader_error(const Reader *reader)
{
    return &reader->error;
}

bool reader_gave_up(const Reader *reader)
{
    return reader->full_since != 0;
}

void reader_stop(Reader *reader)
{
    struct timespec until = {.tv_sec = clock_wall_micros() / 1000000 + JOIN_PATIENCE_SECONDS};

    reader->closing = true;
    wake(reader);
    if (pthread_timedjoin_np(reader->thread, NULL, &until) != 0) {
        /* It is in a query that does not end. A dead socket ends any wait. */
        (void)shutdown(reader->socket, SHUT_RDWR);
        if (pthread_join(reader->thread, NULL) != 0)
            abort();
    }
    free_reader(reader);
}
