/*
 * The reading thread has one duty: whatever the publishing thread is stuck on, the server must
 * neither time the connection out nor be kept from shutting down. It confirms only positions that
 * the publishing thread has handed over as stored.
 *
 * The thread is in one of three states. While the queue has room, it reads. While the queue is
 * full, it leaves the server's data in the socket but goes on sending its status. And once it has
 * given up or failed, it has shut the socket down and ended the queue, and the session is over.
 *
 * For example, Kafka freezes under load. The queue fills, and the status updates keep the
 * connection alive. After 10 s the log says so, with the WAL that the slot holds. After 30 s the
 * thread disconnects, so that no sender is tied up for as long as the outage lasts. Had an operator
 * stopped PostgreSQL before that, the server would have closed the side connection first, and the
 * thread would have disconnected at once.
 */
#include "pipeline/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "base/text.h"
#include "observe/log.h"
#include "observe/metrics.h"
#include "postgres/slot.h"
#include "service/signals.h"

/*
 * These count from the publishing thread's last sign of life, which it gives every 2 s when idle.
 */
#define SHUTDOWN_WATCH_AFTER SECONDS(3)
#define STALL_REPORT_INTERVAL SECONDS(10)
/*
 * This is well above the pauses of a healthy sink: a quota of 100 kB/s holds one batch back for 10
 * s.
 */
#define STALL_LIMIT SECONDS(30)

enum { JOIN_PATIENCE_SECONDS = 3 };

/*
 * More messages than this in a millisecond are a flood. A read of fewer bytes has emptied the
 * socket.
 */
enum { FLOOD_PACKETS = 16, FULL_READ = 6 * 1024, FLOOD_NAP_NANOS = 500 * 1000 };

struct Reader {
    pthread_t thread;
    Queue *queue;
    int wake_fd;
    int socket;      /* a duplicate of the connection's, which stays valid whatever libpq does */
    int side_socket; /* a duplicate of the publishing thread's, only to notice its end */
    char *sink_name;
    const char *slot_name;
    _Atomic Lsn stored;
    atomic_bool closing;
    atomic_bool at_work; /* a sign of life from the publishing thread, apart from the queue */
    atomic_bool gave_up;
    atomic_bool has_lost_lock; /* The thread writes nothing after it has set this. */
    bool guards_lock; /* Nothing fences this daemon, so it must not publish without the lock. */
    atomic_bool expects_pause;

    /* The reading thread's own, until it has ended the queue. */
    Transport *transport;
    const Connection *connection;
    Error error;
    bool full;
    Millis tick; /* the millisecond in which `tick_packets` have arrived */
    size_t tick_packets;
    size_t run_bytes;   /* of the latest run of packets */
    Lsn received;       /* the server's position */
    Millis alive_at;    /* the publishing thread's last sign of life */
    Millis next_report; /* A stall is reported if no sign of life comes before this. */
};

#define KILOBYTE 1024.0
#define MEGABYTE (1024 * KILOBYTE)

/* This is when the reported stall began, or 0. It outlives the session, which a long stall ends. */
static _Atomic Millis stalled_since;

static char *name_sink(const SinkConfig *config)
{
    return config->to_stdout ? xstrdup("standard output") : xprintf("Kafka at %s", config->brokers);
}

/*
 * This needs a connection of its own, since the streaming one takes no queries. The
 * caller is the thread that keeps the stream alive, so a server that is slow to answer is not
 * waited for.
 */
static bool ask_held_bytes(const Connection *beside, const char *slot_name, uint64_t *held)
{
    ConnectionConfig hurried = *beside->config;
    Connection *connection;
    Error error;
    Slot slot;
    bool answered;

    hurried.give_up_at = clock_now() + SECONDS(2);
    connection = connection_open_beside(&(Connection){.pg = beside->pg, .config = &hurried},
                                        CONNECTION_ORDINARY, &error);
    answered = connection != NULL && slot_read(connection, slot_name, &slot, &error);
    connection_close(connection);
    if (!answered) {
        log_debug("cannot look at the slot: %s", error.message);
        return false;
    }
    if (!slot.exists || slot.held_bytes <= 0)
        return false;
    *held = (uint64_t)slot.held_bytes;
    return true;
}

/*
 * Warns that nothing has been published since `since`. If the server cannot say how much WAL the
 * slot holds, `unpublished` stands in, which is known to be no more than that.
 */
static void report_stall(const char *sink, Millis since, const Connection *beside,
                         const char *slot_name, uint64_t unpublished)
{
    uint64_t held = unpublished;
    Millis none = 0;
    const char *bound = ask_held_bytes(beside, slot_name, &held) ? "" : "at least ";
    char size[32];

    if ((double)held >= MEGABYTE)
        print_to(size, sizeof(size), "%.1f MB", (double)held / MEGABYTE);
    else if ((double)held >= KILOBYTE)
        print_to(size, sizeof(size), "%.1f kB", (double)held / KILOBYTE);
    else
        print_to(size, sizeof(size), "%" PRIu64 " bytes", held);
    log_warning("nothing has been published to %s for %" PRId64 " s; the slot holds %s%s of WAL",
                sink, (clock_now() - since) / 1000, bound, size);
    (void)atomic_compare_exchange_strong(&stalled_since, &none, since);
}

/* Says that the sink works again, if a stall has been reported. Either thread may call this. */
static void report_end_of_stall(const char *sink)
{
    Millis since = atomic_exchange(&stalled_since, 0);

    if (since != 0)
        log_info("publishing to %s again, after %" PRId64 " s", sink, (clock_now() - since) / 1000);
}

static void wake(void *context)
{
    Reader *reader = context;

    if (eventfd_write(reader->wake_fd, 1) != 0)
        abort(); /* the counter cannot overflow, and the descriptor is ours */
}

/* Passes on what has arrived. Returns READ_PACKET if that has filled the queue. */
static ReadResult read_run(Reader *reader)
{
    Millis now = clock_now();
    size_t packets = 0;
    ReadResult result;
    Packet packet;

    reader->run_bytes = 0;
    while ((result = reader->transport->read(reader->transport, &packet, &reader->error)) ==
           READ_PACKET) {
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
    ReadResult result = queue_is_full(reader->queue) ? READ_PACKET : read_run(reader);

    reader->full = result == READ_PACKET;
    if (result == READ_NOTHING)
        nap_in_flood(reader);
    return result != READ_FAILED;
}

static bool side_connection_has_ended(const Reader *reader)
{
    struct pollfd side = {.fd = reader->side_socket, .events = POLLRDHUP};

    return poll(&side, 1, 0) > 0;
}

/*
 * Acts for a publishing thread that is stuck. One that still takes packets is not, however slow it
 * is and however long the queue stays full.
 *
 * A server cannot shut down while a client leaves its data unread but keeps sending status. It
 * first ends its other sessions, which a publishing thread that is not stuck notices by itself.
 */
static bool watch_publishing_thread(Reader *reader)
{
    Millis now = clock_now();
    bool visited = queue_was_visited(reader->queue);
    Lsn stored = reader->transport->stored;
    Lsn unpublished = reader->received > stored ? reader->received - stored : 0;

    if (atomic_exchange(&reader->at_work, false) || visited) {
        reader->alive_at = now;
        reader->next_report = now + STALL_REPORT_INTERVAL;
        return true;
    }
    if (now - reader->alive_at >= SHUTDOWN_WATCH_AFTER && side_connection_has_ended(reader)) {
        reader->gave_up = true;
        return fail(&reader->error, ERROR_TRANSIENT,
                    "PostgreSQL has ended a connection and may be shutting down; disconnected, so "
                    "that it need not wait for %s",
                    reader->sink_name);
    }
    if (now >= reader->next_report && (reader->full || unpublished > 0)) {
        report_stall(reader->sink_name, reader->alive_at, reader->connection, reader->slot_name,
                     unpublished);
        reader->next_report = clock_now() + STALL_REPORT_INTERVAL;
    }
    if (reader->full && now - reader->alive_at >= STALL_LIMIT) {
        reader->gave_up = true;
        return fail(&reader->error, ERROR_TRANSIENT,
                    "the sink has taken nothing for %d s; disconnected from PostgreSQL until %s "
                    "takes more",
                    (int)(STALL_LIMIT / 1000), reader->sink_name);
    }
    return true;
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
        reader->transport->stored = reader->stored;
        reader->transport->expects_pause = reader->expects_pause;
        if (!fill_queue(reader) || !watch_publishing_thread(reader) ||
            !reader->transport->wait(reader->transport, reader->wake_fd, !reader->full,
                                     &reader->error))
            return false;
        if (eventfd_read(reader->wake_fd, &wakes) != 0 && errno != EAGAIN)
            return fail(&reader->error, ERROR_FAILED, "cannot wait: %s", strerror(errno));
    }
    return true;
}

/* An error that ends only the query leaves the session, and with it the lock. */
static bool session_goes_on(const Reader *reader)
{
    const char *code = reader->error.sqlstate;

    /* These classes are of a broken connection, and of an operator's or a timeout's doing. */
    return PQstatus(reader->connection->pg) == CONNECTION_OK && *code != '\0' &&
           !starts_with(code, "08") && !starts_with(code, "57") && !starts_with(code, "25");
}

static void *run(void *context)
{
    Reader *reader = context;

    if (read_until_closed(reader)) {
        reader->transport->stored = reader->stored;
        if (!reader->transport->finish(reader->transport, &reader->error))
            log_debug("the last position was not confirmed: %s", reader->error.message);
    } else if (reader->guards_lock && session_goes_on(reader)) {
        metrics_note_disconnect();
    } else {
        /* The socket is shut now, since the publishing thread may be stuck for long yet. */
        (void)shutdown(reader->socket, SHUT_RDWR);
        metrics_note_disconnect();
        if (reader->gave_up)
            log_warning("%s", reader->error.message);
        reader->has_lost_lock = true;
    }
    queue_end(reader->queue);
    return NULL;
}

static void free_reader(Reader *reader)
{
    signals_also_wake(-1);
    reader->transport->close(reader->transport);
    queue_free(reader->queue);
    (void)close(reader->wake_fd);
    (void)close(reader->socket);
    (void)close(reader->side_socket);
    free(reader->sink_name);
    free(reader);
}

Reader *reader_start(Transport *transport, Connection *connection, const Connection *side,
                     const Config *config, Error *error)
{
    Reader *reader = xcalloc(1, sizeof(*reader));
    int cause;

    connection->ignores_stop = true;
    reader->transport = transport;
    reader->stored = transport->stored;
    reader->connection = connection;
    reader->sink_name = name_sink(&config->sink);
    reader->guards_lock = is_at_least_once(&config->sink);
    reader->slot_name = config->source.slot;
    reader->alive_at = clock_now();
    reader->next_report = reader->alive_at + STALL_REPORT_INTERVAL;
    reader->queue = queue_new((size_t)config->queue_size, wake, reader);
    reader->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    reader->socket = fcntl(PQsocket(connection->pg), F_DUPFD_CLOEXEC, 0);
    reader->side_socket = fcntl(PQsocket(side->pg), F_DUPFD_CLOEXEC, 0);
    cause = errno;
    if (reader->wake_fd >= 0 && reader->socket >= 0 && reader->side_socket >= 0) {
        report_end_of_stall(reader->sink_name); /* the sink has just stored this session's claim */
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
    reader->at_work = true;
    wake(reader);
    if (!reader->gave_up)
        report_end_of_stall(reader->sink_name);
}

void reader_note_activity(Reader *reader)
{
    reader->at_work = true;
}

void reader_expect_pause(Reader *reader, bool expected)
{
    reader->expects_pause = expected;
}

const Error *reader_error(const Reader *reader)
{
    return &reader->error;
}

bool reader_forbids_publishing(const Reader *reader)
{
    return reader->guards_lock && reader->has_lost_lock;
}

bool reader_gave_up(const Reader *reader)
{
    return reader->gave_up || reader->full;
}

void reader_stop(Reader *reader)
{
    struct timespec until = {.tv_sec = clock_wall_micros() / 1000000 + JOIN_PATIENCE_SECONDS};

    reader->closing = true;
    wake(reader);
    if (pthread_timedjoin_np(reader->thread, NULL, &until) != 0) {
        /* The thread is in a query that does not end. A dead socket ends any wait. */
        (void)shutdown(reader->socket, SHUT_RDWR);
        if (pthread_join(reader->thread, NULL) != 0)
            abort();
    }
    free_reader(reader);
}
