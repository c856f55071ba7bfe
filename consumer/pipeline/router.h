/* Finds each event's topic, and keeps what is worked out once for each table. */
#ifndef WALFERRY_PIPELINE_ROUTER_H
#define WALFERRY_PIPELINE_ROUTER_H

#include "base/id_map.h"
#include "format/format.h"
#include "observe/traffic.h"
#include "sink/sink.h"
#include "source/connection.h"

typedef enum OwnTopic { NOTIFY, MESSAGES, SCHEMAS, TRANSACTIONS, LARGE, OWN_TOPICS } OwnTopic;

/* Set the first three, and leave the rest zero. */
typedef struct Router {
    const Surroundings *around;
    Sink *sink;
    Connection *catalog; /* not ours */
    IdMap routes;
    IdMap tenants;
    Topic *own[OWN_TOPICS];
    Buffer name; /* a channel or prefix, terminated for matching */
} Router;

/* Valid until the next router_find(). */
typedef struct Destination {
    Topic *topic;
    TrafficHandle *traffic;       /* NULL unless that is a table's topic */
    const Convention *convention; /* NULL unless one covers the event */
    const void *prepared;         /* by that, for the event's table */
} Destination;

bool router_find(Router *router, const Event *event, Destination *destination,
                 Error *error) MUST_CHECK;
Topic *router_own_topic(Router *router, OwnTopic which, Error *error);
void router_free(Router *router);

#endif
