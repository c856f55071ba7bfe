/*
 * Notes which records the open transaction has in each partition, as state.proto's Span describes
 * them. The list is the transaction's last record, and kafka_mend.c is its reader.
 */
#ifndef WALFERRY_SINK_KAFKA_SPANS_H
#define WALFERRY_SINK_KAFKA_SPANS_H

#include "base/buffer.h"
#include "base/clock.h"
#include "walferry/v1/state.pb-c.h"

#define SPANS_KEY "spans"

typedef struct Span {
    Walferry__V1__Span stored; /* its `from` is negative until that is known */
    const char *topic;
    int64_t after_delivered; /* the offset after the latest delivered record, or negative */
    Millis sent_at;          /* of the latest record; kept only where there are no transactions */
} Span;

/* A list holds the spans that have records. All zeroes is an empty list. */
typedef struct SpanList {
    Buffer pointers;
} SpanList;

/* Returns an empty span for each partition. The name must outlive them. Free the array. */
Span *spans_make(const char *topic, int32_t partitions);

/* `offset` is negative if the broker did not tell it. */
static inline void span_note_delivery(Span *span, int64_t offset)
{
    span->after_delivered = offset >= 0 ? offset + 1 : -1;
}

uint32_t span_crc32(Bytes key, Bytes value);

/* Counts a record that was sent. All records of earlier transactions must have been delivered. */
void span_list_add(SpanList *list, Span *span, Bytes key, Bytes value);

size_t span_list_count(const SpanList *list);

/* Returns whether it is known where every span begins. */
bool span_list_is_located(const SpanList *list);

/* Works out where the spans begin. Every record must have been delivered. */
void span_list_locate(SpanList *list);

/* Writes the list as a Stored value. */
void span_list_pack(SpanList *list, Buffer *out);

void span_list_clear(SpanList *list);
void span_list_free(SpanList *list);

#endif
