/*
 * A span may begin anywhere after the partition's previous record, so its beginning is usually
 * known before its own records are acknowledged. The list then travels together with them, and
 * costs a commit no round trip.
 */
#include "sink/kafka_spans.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

enum { STORED_VERSION = 1 };

static Span **items_of(const SpanList *list)
{
    return (Span **)list->pointers.data;
}

Span *spans_make(const char *topic, int32_t partitions)
{
    Span *spans = xcalloc((size_t)partitions, sizeof(*spans));

    for (int32_t i = 0; i < partitions; i++) {
        spans[i] = (Span){WALFERRY__V1__SPAN__INIT, topic, .after_delivered = -1};
        spans[i].stored.partition = i;
    }
    return spans;
}

uint32_t span_crc32(Bytes key, Bytes value)
{
    return bytes_crc32(key) ^ bytes_crc32(value);
}

void span_list_add(SpanList *list, Span *span, Bytes key, Bytes value)
{
    if (span->stored.count++ == 0) {
        span->stored.from = span->after_delivered;
        span->stored.size = 0;
        span->stored.first_crc32 = span_crc32(key, value);
        buffer_add(&list->pointers, (const void *)&span, sizeof(void *));
    }
    span->stored.size += key.size + value.size;
}

size_t span_list_count(const SpanList *list)
{
    return list->pointers.size / sizeof(void *);
}

bool span_list_is_located(const SpanList *list)
{
    for (size_t i = 0; i < span_list_count(list); i++) {
        if (items_of(list)[i]->stored.from < 0)
            return false;
    }
    return true;
}

void span_list_locate(SpanList *list)
{
    for (size_t i = 0; i < span_list_count(list); i++) {
        Span *span = items_of(list)[i];

        if (span->stored.from < 0)
            span->stored.from = span->after_delivered - (int64_t)span->stored.count;
    }
}

static int compare_topics(const void *a, const void *b)
{
    return strcmp((*(Span *const *)a)->topic, (*(Span *const *)b)->topic);
}

void span_list_pack(SpanList *list, Buffer *out)
{
    size_t count = span_list_count(list);
    Span **spans = items_of(list);
    Walferry__V1__Stored stored = WALFERRY__V1__STORED__INIT;
    Walferry__V1__TopicSpans *topics = xcalloc(count, sizeof(*topics));
    Walferry__V1__Span **partitions = xcalloc(count, sizeof(void *));

    qsort((void *)spans, count, sizeof(void *), compare_topics);
    stored.version = STORED_VERSION;
    stored.spans = xcalloc(count, sizeof(void *));
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || spans[i]->topic != spans[i - 1]->topic) {
            walferry__v1__topic_spans__init(&topics[i]);
            topics[i].topic = (char *)spans[i]->topic;
            topics[i].partitions = &partitions[i];
            stored.spans[stored.n_spans++] = &topics[i];
        }
        partitions[i] = &spans[i]->stored;
        stored.spans[stored.n_spans - 1]->n_partitions++;
    }
    out->size = 0;
    out->size = walferry__v1__stored__pack(
        &stored, buffer_room(out, walferry__v1__stored__get_packed_size(&stored)));
    free(stored.spans);
    free(partitions);
    free(topics);
}

void span_list_clear(SpanList *list)
{
    for (size_t i = 0; i < span_list_count(list); i++)
        items_of(list)[i]->stored.count = 0;
    list->pointers.size = 0;
}

void span_list_free(SpanList *list)
{
    buffer_free(&list->pointers);
}
