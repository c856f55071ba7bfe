#include "snapshot/workers.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/thread.h"

/* An idle worker gives its connection up after this long. */
#define IDLE_LIMIT SECONDS(3)

struct Worker {
    Workers *workers;
    pthread_t thread;
    bool has_thread;
    Fetcher fetcher;
    atomic_bool cancelled;

    /* The mutex of `workers` guards these. */
    const Task *task; /* until the thread has taken it */
    Chunk *chunks;    /* oldest first */
    bool has_turn;
};

struct Workers {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    bool closing;
    atomic_size_t chunk_count;
    void (*wake)(void *);
    void *context;
    size_t count;
    Worker items[];
};

void task_free(Task *task)
{
    buffer_free(&task->must_see);
    buffer_free(&task->keys);
    buffer_free(&task->cursor);
    buffer_free(&task->end);
}

static void unlock_and_signal(Workers *workers)
{
    must(pthread_cond_broadcast(&workers->changed));
    must(pthread_mutex_unlock(&workers->mutex));
}

void worker_hand_over(Worker *worker, Chunk *chunk)
{
    Workers *workers = worker->workers;
    Chunk **link = &worker->chunks;

    must(pthread_mutex_lock(&workers->mutex));
    while (*link != NULL)
        link = &(*link)->next;
    *link = chunk;
    workers->chunk_count++;
    unlock_and_signal(workers);
    workers->wake(workers->context);
}

bool worker_await_turn(Worker *worker, Millis deadline)
{
    Workers *workers = worker->workers;
    bool has_turn;

    must(pthread_mutex_lock(&workers->mutex));
    while (!worker->has_turn && !worker->cancelled &&
           await_signal(&workers->changed, &workers->mutex, deadline))
        continue;
    has_turn = worker->has_turn || worker->cancelled;
    worker->has_turn = false;
    must(pthread_mutex_unlock(&workers->mutex));
    return has_turn;
}

/* Returns NULL at the deadline, or once the workers are closing. */
static const Task *await_task(Worker *worker, Millis deadline, bool *closing)
{
    Workers *workers = worker->workers;
    const Task *task;

    must(pthread_mutex_lock(&workers->mutex));
    while (worker->task == NULL && !workers->closing &&
           await_signal(&workers->changed, &workers->mutex, deadline))
        continue;
    *closing = workers->closing;
    task = workers->closing ? NULL : worker->task;
    worker->task = NULL;
    must(pthread_mutex_unlock(&workers->mutex));
    return task;
}

static void *work(void *context)
{
    Worker *worker = context;
    Fetcher *fetcher = &worker->fetcher;

    for (bool closing = false; !closing;) {
        Millis deadline = fetcher->connection != NULL ? clock_now() + IDLE_LIMIT : NEVER;
        const Task *task = await_task(worker, deadline, &closing);

        if (task != NULL)
            worker_hand_over(worker, read_task(worker, fetcher, task));
        else
            fetch_close(fetcher);
    }
    text_value_free_buffers();
    return NULL;
}

Workers *workers_open(size_t count, const Fetcher *model, void (*wake)(void *), void *context)
{
    Workers *workers = xcalloc(1, sizeof(*workers) + count * sizeof(Worker));

    must(pthread_mutex_init(&workers->mutex, NULL));
    must(pthread_cond_init(&workers->changed, NULL));
    workers->wake = wake;
    workers->context = context;
    workers->count = count;
    for (Worker *worker = workers->items; worker < workers->items + count; worker++) {
        worker->workers = workers;
        worker->fetcher = *model;
        worker->fetcher.cancelled = &worker->cancelled;
    }
    return workers;
}

void workers_close(Workers *workers)
{
    must(pthread_mutex_lock(&workers->mutex));
    workers->closing = true;
    for (size_t i = 0; i < workers->count; i++)
        workers->items[i].cancelled = true;
    unlock_and_signal(workers);
    for (size_t i = 0; i < workers->count; i++) {
        if (workers->items[i].has_thread)
            must(pthread_join(workers->items[i].thread, NULL));
        for (Chunk *chunk; (chunk = workers_take(workers, i, 0)) != NULL;)
            chunk_free(chunk);
    }
    must(pthread_cond_destroy(&workers->changed));
    must(pthread_mutex_destroy(&workers->mutex));
    free(workers);
}

bool workers_start(Workers *workers, size_t index, const Task *task, Error *error)
{
    Worker *worker = &workers->items[index];

    if (!worker->has_thread) {
        int cause = pthread_create(&worker->thread, NULL, work, worker);

        if (cause != 0)
            return fail(error, ERROR_TRANSIENT, "cannot start a thread: %s", strerror(cause));
        worker->has_thread = true;
    }
    must(pthread_mutex_lock(&workers->mutex));
    worker->cancelled = false;
    worker->has_turn = false;
    worker->task = task;
    unlock_and_signal(workers);
    return true;
}

void workers_cancel(Workers *workers, size_t index)
{
    must(pthread_mutex_lock(&workers->mutex));
    workers->items[index].cancelled = true;
    unlock_and_signal(workers);
}

void workers_give_turn(Workers *workers, size_t index)
{
    must(pthread_mutex_lock(&workers->mutex));
    workers->items[index].has_turn = true;
    unlock_and_signal(workers);
}

Chunk *workers_take(Workers *workers, size_t index, Millis deadline)
{
    Worker *worker = &workers->items[index];
    Chunk *chunk;

    must(pthread_mutex_lock(&workers->mutex));
    while (worker->chunks == NULL && deadline != 0 &&
           await_signal(&workers->changed, &workers->mutex, deadline))
        continue;
    chunk = worker->chunks;
    if (chunk != NULL) {
        worker->chunks = chunk->next;
        chunk->next = NULL;
        workers->chunk_count--;
    }
    must(pthread_mutex_unlock(&workers->mutex));
    return chunk;
}

bool workers_have_chunk(const Workers *workers)
{
    return workers->chunk_count > 0;
}
