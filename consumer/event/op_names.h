/* Operations as JSON and metrics name them: those of walferry.v1.Op, in lower case. */
#ifndef WALFERRY_EVENT_OP_NAMES_H
#define WALFERRY_EVENT_OP_NAMES_H

#include "event/event.h"

/* NULL for a number that this release does not know. */
const char *op_name(uint64_t number);

bool op_from_name(Bytes name, Op *op) MUST_CHECK;

#endif
