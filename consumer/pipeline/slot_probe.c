#include "pipeline/slot_probe.h"

#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#include "base/thread.h"
#include "config/secrets.h"
#include "observe/log.h"
#include "observe/metrics.h"
#include "postgres/slot.h"

#define PROBE_INTERVAL SECONDS(1)
#define PROBE_TIMEOUT SECONDS(5)
/* A refused login is in the server's log each time. */
#define RECONNECT_INTERVAL SECONDS(3)

enum { JOIN_PATIENCE_SECONDS = 1 };

static struct {
    bool started;
    pthread_t thread;

    pthread_mutex_t lock; /* guards all that follows */
    pthread_cond_t changed;
    SourceConfig *next; /* settings that the thread has not taken yet */
    bool stopping;
} probe = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

/* Only the probe's thread uses this. */
typedef struct Link {
    SourceConfig *source;
    Connection *connection;
} Link;

/* A reload frees the settings, perhaps in the middle of a query here. */
static SourceConfig *copy_source(const SourceConfig *source)
{
    SourceConfig *copy = xcalloc(1, sizeof(*copy));

    copy->connection.dsn = xstrdup(source->connection.dsn);
    copy->connection.password = secret_copy(&source->connection.password);
    copy->slot = xstrdup(source->slot);
    copy->connection.timeout = PROBE_TIMEOUT;
    return copy;
}

static void free_source(SourceConfig *source)
{
    if (source == NULL)
        return;
    free(source->connection.dsn);
    secret_free(&source->connection.password);
    free(source->slot);
    free(source);
}

static void disconnect(Link *link)
{
    connection_close(link->connection);
    link->connection = NULL;
}

static bool take_sample(Link *link, Error *error)
{
    Lsn wal_end;
    Slot slot;

    if (link->connection == NULL)
        link->connection = connection_open(&link->source->connection, CONNECTION_ORDINARY, error);
    if (link->connection == NULL || !server_read_wal_end(link->connection, &wal_end, error) ||
        !slot_read(link->connection, link->source->slot, &slot, error))
        return false;
    metrics_note_slot(&(SlotSample){.valid = slot.exists && slot.invalidation[0] == '\0',
                                    .wal_end = wal_end,
                                    .confirmed = slot.confirmed,
                                    .held_bytes = slot.held_bytes,
                                    .has_limit = slot.has_limit,
                                    .room_bytes = slot.room_bytes});
    return true;
}

/* Returns false once the probe is to stop. */
static bool await_turn(Link *link, Millis due)
{
    SourceConfig *next;
    bool stopping;

    must(pthread_mutex_lock(&probe.lock));
    while (!probe.stopping && await_signal(&probe.changed, &probe.lock, due))
        continue;
    stopping = probe.stopping;
    next = probe.next;
    probe.next = NULL;
    must(pthread_mutex_unlock(&probe.lock));
    if (next != NULL) {
        disconnect(link);
        free_source(link->source);
        link->source = next;
    }
    return !stopping;
}

static void *keep_probing(void *first_source)
{
    Link link = {.source = first_source};
    Millis pause = 0;

    while (await_turn(&link, clock_now() + pause)) {
        Error error;

        pause = PROBE_INTERVAL;
        if (!take_sample(&link, &error)) {
            /* The session warns of a server that is down. */
            log_debug("cannot look at the slot for the metrics: %s", error.message);
            metrics_note_slot(NULL);
            disconnect(&link);
            pause = RECONNECT_INTERVAL;
        }
    }
    disconnect(&link);
    free_source(link.source);
    return NULL;
}

bool slot_probe_start(const SourceConfig *source, Error *error)
{
    SourceConfig *copy = copy_source(source);
    int failure = pthread_create(&probe.thread, NULL, keep_probing, copy);

    probe.started = failure == 0;
    if (probe.started)
        return true;
    free_source(copy);
    return fail(error, ERROR_FAILED, "cannot start a thread: %s", strerror(failure));
}

void slot_probe_follow(const SourceConfig *source)
{
    if (!probe.started)
        return;
    must(pthread_mutex_lock(&probe.lock));
    free_source(probe.next);
    probe.next = copy_source(source);
    must(pthread_mutex_unlock(&probe.lock));
}

void slot_probe_stop(void)
{
    struct timespec until = {.tv_sec = clock_wall_micros() / 1000000 + 1 + JOIN_PATIENCE_SECONDS};

    if (!probe.started)
        return;
    probe.started = false;
    must(pthread_mutex_lock(&probe.lock));
    probe.stopping = true;
    must(pthread_cond_signal(&probe.changed));
    must(pthread_mutex_unlock(&probe.lock));
    /* Nothing interrupts libpq while it connects. The thread borrows nothing, so it can be left. */
    if (pthread_timedjoin_np(probe.thread, NULL, &until) != 0)
        (void)pthread_detach(probe.thread);
}
