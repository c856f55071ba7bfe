/*
 * The stage that every event passes on its way from a source to a format, whether it was streamed
 * or copied. Whatever changes the content or the number of events belongs here, because events are
 * counted and given their parts only afterwards. No hidden value gets past this stage.
 *
 * The result depends only on the event, its table's shape and the settings. That matters for a
 * transaction that was published in part: its earlier changes pass through here again, to be
 * counted for its summary.
 */
#ifndef WALFERRY_TRANSFORM_TRANSFORM_H
#define WALFERRY_TRANSFORM_TRANSFORM_H

#include "event/row_builder.h"
#include "transform/hasher.h"
#include "transform/shape.h"

/* Set `config`, and leave the rest zero. */
typedef struct Transformer {
    const Config *config;
    Hasher *hasher; /* made when it is first needed */
    RowBuilder rows;
    Buffer hashes; /* the encoded values that those rows point to, like the next */
    Buffer redaction;
    Millis next_update_warning;
} Transformer;

void transformer_free(Transformer *transformer);

/*
 * Gives the event its published table, columns, values and key. They last until the next call. This
 * comes first, so that no message can quote a hidden value.
 */
bool transform_shape(Transformer *transformer, const TableShape *shape, Event *event,
                     Error *error) MUST_CHECK;

/* Refuses, or warns of, a shaped event that is not going to be published with all that it says. */
bool transform_check(Transformer *transformer, const Event *event, Error *error) MUST_CHECK;

enum { MAX_TRANSFORMED = 4 };

/*
 * What one event has become, in the order of sending. It borrows from that event, and must hold
 * whatever else the new events point to, such as their details.
 */
typedef struct Transformed {
    Event *events[MAX_TRANSFORMED];
    size_t count;
    Event added[MAX_TRANSFORMED]; /* room for the events that the stage makes */
} Transformed;

/* Turns a shaped event into none, one or more. This may change the event itself. */
void transform_apply(const Transformer *transformer, Event *event, Transformed *out);

#endif
