#include "pipeline/queue.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/thread.h"
#include "observe/metrics.h"

/* What a packet costs besides its message: its node, and two allocations' headers. */
enum { PACKET_OVERHEAD = 128 };

typedef struct Node {
    struct Node *next;
    Packet packet;
} Node;

struct Queue {
    size_t limit;
    void (*on_room)(void *context);
    void *context;
    atomic_bool visited; /* queue_take() has returned since this was last asked */

    pthread_mutex_t mutex; /* guards all that follows */
    pthread_cond_t changed;
    Node *first;
    Node *last;
    size_t bytes;
    size_t commits;
    bool full; /* This holds until an eighth is free again, so that the reader reads in runs. */
    bool ended;
    bool interrupted;
};

Queue *queue_new(size_t limit, void (*on_room)(void *context), void *context)
{
    Queue *queue = xcalloc(1, sizeof(*queue));

    queue->limit = limit;
    queue->on_room = on_room;
    queue->context = context;
    must(pthread_mutex_init(&queue->mutex, NULL));
    must(pthread_cond_init(&queue->changed, NULL));
    return queue;
}

void queue_free(Queue *queue)
{
    while (queue->first != NULL) {
        Node *node = queue->first;

        queue->first = node->next;
        packet_free(&node->packet);
        free(node);
    }
    metrics_set_queue(0);
    must(pthread_cond_destroy(&queue->changed));
    must(pthread_mutex_destroy(&queue->mutex));
    free(queue);
}

static void unlock_and_signal(Queue *queue)
{
    must(pthread_mutex_unlock(&queue->mutex));
    must(pthread_cond_signal(&queue->changed));
}

bool queue_put(Queue *queue, const Packet *packet)
{
    Node *node = allocated(malloc(sizeof(*node)));
    bool has_room;

    *node = (Node){.packet = *packet};
    must(pthread_mutex_lock(&queue->mutex));
    *(queue->first == NULL ? &queue->first : &queue->last->next) = node;
    queue->last = node;
    queue->bytes += packet->message.size + PACKET_OVERHEAD;
    metrics_set_queue(queue->bytes);
    queue->commits += packet->ends_transaction;
    queue->full |= queue->bytes >= queue->limit;
    has_room = !queue->full;
    must(pthread_mutex_unlock(&queue->mutex));
    return has_room;
}

void queue_announce(Queue *queue)
{
    must(pthread_cond_signal(&queue->changed));
}

bool queue_is_full(Queue *queue)
{
    bool full;

    must(pthread_mutex_lock(&queue->mutex));
    full = queue->full;
    must(pthread_mutex_unlock(&queue->mutex));
    return full;
}

bool queue_has_commit(Queue *queue)
{
    bool has_commit;

    must(pthread_mutex_lock(&queue->mutex));
    has_commit = queue->commits > 0;
    must(pthread_mutex_unlock(&queue->mutex));
    return has_commit;
}

bool queue_await_commit(Queue *queue, Millis deadline)
{
    bool has_commit;

    must(pthread_mutex_lock(&queue->mutex));
    while (queue->commits == 0 && !queue->full && !queue->ended &&
           await_signal(&queue->changed, &queue->mutex, deadline))
        continue;
    has_commit = queue->commits > 0;
    must(pthread_mutex_unlock(&queue->mutex));
    return has_commit;
}

void queue_end(Queue *queue)
{
    must(pthread_mutex_lock(&queue->mutex));
    queue->ended = true;
    unlock_and_signal(queue);
}

void queue_interrupt(Queue *queue)
{
    must(pthread_mutex_lock(&queue->mutex));
    queue->interrupted = true;
    unlock_and_signal(queue);
}

static void await_change(Queue *queue, Millis deadline)
{
    while (queue->first == NULL && !queue->ended && !queue->interrupted &&
           await_signal(&queue->changed, &queue->mutex, deadline))
        continue;
    queue->interrupted = false;
}

Taken queue_take(Queue *queue, Packet *packet, Millis deadline)
{
    bool made_room = false;
    Taken taken = TAKEN_PACKET;
    Node *node;

    must(pthread_mutex_lock(&queue->mutex));
    await_change(queue, deadline);
    node = queue->first;
    if (node != NULL) {
        *packet = node->packet;
        queue->first = node->next;
        queue->bytes -= packet->message.size + PACKET_OVERHEAD;
        metrics_set_queue(queue->bytes);
        queue->commits -= packet->ends_transaction;
        made_room = queue->full && queue->bytes <= queue->limit - queue->limit / 8;
        queue->full &= !made_room;
    } else {
        taken = queue->ended ? TAKEN_END : TAKEN_NOTHING;
    }
    must(pthread_mutex_unlock(&queue->mutex));
    free(node);
    atomic_store_explicit(&queue->visited, true, memory_order_relaxed);
    if (made_room)
        queue->on_room(queue->context);
    return taken;
}

bool queue_was_visited(Queue *queue)
{
    return atomic_exchange_explicit(&queue->visited, false, memory_order_relaxed);
}
