/* A format turns an event into the bytes of a record. It keeps no state and does no I/O. */
#ifndef WALFERRY_FORMAT_FORMAT_H
#define WALFERRY_FORMAT_FORMAT_H

#include "event/event.h"

typedef enum KeyKind {
    KEY_OF_ROW,   /* the values of event->key, and the leaf if they need it */
    KEY_OF_TABLE, /* reserved: the operation and the table's names */
    KEY_OF_EVENT  /* reserved: those and the event's identity, so that compaction keeps it */
} KeyKind;

/* Both functions append to `out`, and return false only if a value in the event is malformed. */
typedef struct Format {
    bool (*encode_key)(const Event *event, KeyKind kind, Buffer *out);
    bool (*encode_value)(const Event *event, Buffer *out);
} Format;

extern const Format protobuf_format;
extern const Format json_format; /* one object, with no line break in or after it */

#endif
