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

/* More messages than this in a millisecond are a flood. A read of fewer bytes has emptied the
 * socket. */
enum { FLOOD_PACKETS = 16, FULL_READ = 6 * 1024, FLOOD_NAP_NANOS = 500 * 1000 };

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
    Millis full_since; /* 0 while there is room */
    Millis tick;       /* the millisecond that the next member counts in */
    size_t tick_packets;
    size_t run_bytes;   /* of the latest run of packets */
    Lsn received;       /* the server's position */
    Millis next_report; /* of a sink that stores nothing; 0 while it keeps up */
};

static void wake(void *context)
{
    Reader *reader = context;

    if (eventfd_write(reader->wake_fd, 1) != 0)
        abort(); /* the counter cannot overflow, and the descriptor is ours */
}

/* Passes on what has arrived. READ_PACKET if that has filled the queue. */
static ReadResult read_run(Reader *reader)
{
    Millis now = clock_now();
    size_t packets = 0;
    ReadResult result;
    Packet packet;

    reader->run_bytes = 0;
    while ((result = reader->feed->read(reader->feed, &packet, &reader->error)) == READ_PACKET) {
        packets++;
        reader->run_bytes += packet.message.size;
        reader->received = lsn_max(reader->received, packet.progress);
        if (!queue_put(reader->queue, &packet))
            break;
        if (packet.ends_transaction) /* the next read may be a query */
            queue_announce(reader->queue);
    }
    if (packets > 0)
        queue_announce(reader->queue);
    reader->tick_packets = packets + (now == reader->tick ? reader->tick_packets : 0);
    reader->tick = now;
    return result;
}

/*
 * A server that has to wake us for each small message spends most of its time on that. In a flood
 * we stay away for a moment, while the publishing thread has work; a lone message never waits.
 */
static void nap_in_flood(const Reader *reader)
{
    if (reader->tick_packets > FLOOD_PACKETS && reader->run_bytes < FULL_READ)
        (void)nanosleep(&(struct timespec){.tv_nsec = FLOOD_NAP_NANOS}, NULL);
}

static bool fill_queue(Reader *reader)
{
    if (!queue_is_full(reader->queue)) {
        ReadResult result = read_run(reader);

        reader->full_since = 0;
        if (result == READ_NOTHING)
            nap_in_flood(reader);
        if (result != READ_PACKET)
            return result == READ_NOTHING;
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
