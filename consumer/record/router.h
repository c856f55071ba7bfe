/* Finds each event's topic and kind of key, and keeps what is worked out once for each table. */
#ifndef WALFERRY_RECORD_ROUTER_H
#define WALFERRY_RECORD_ROUTER_H

#include "base/map.h"
#include "format/format.h"
#include "observe/traffic.h"
#include "sink/sink.h"

/* Set the first two members, and leave the rest zero. */
typedef struct Router {
    Encoder *encoder;
    Sink *sink;
    IdMap routes;
    IdMap tenants;
    Topic *own[ROLE_TABLE];
    Buffer name; /* a channel or prefix, terminated for matching */
} Router;

/* This is valid until the next router_find(). */
typedef struct Destination {
    Topic *topic;
    KeyKind key;
    int32_t partition;       /* or PARTITION_BY_KEY */
    bool to_every_partition; /* The record is repeated in the partitions after 0. */
    bool is_bare;            /* Its value is only a notification's or a message's payload. */

    /* These are NULL unless the topic is a table's. */
    TrafficHandle *traffic;
    const void *prepared; /* by the format, if it prepares anything */
} Destination;

bool router_find(Router *router, const Event *event, Destination *to, Error *error) MUST_CHECK;

/* This is for any role but ROLE_TABLE. */
Topic *router_own_topic(Router *router, TopicRole role, Error *error);

void router_free(Router *router);

#endif
