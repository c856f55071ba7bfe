/*
 * Notices that a service has no transactions. librdkafka has no call that tells, and waits for such
 * a service as it would for a broker that is away. Only its debugging lines have the brokers'
 * words. If a later librdkafka words them otherwise, nothing is noticed, and that wait is all that
 * happens.
 */
#ifndef WALFERRY_KAFKA_FEATURES_H
#define WALFERRY_KAFKA_FEATURES_H

#include <stdatomic.h>

#include "base/error.h"

/* These are the contexts of librdkafka's `debug` that have those lines. */
#define FEATURE_CONTEXTS "feature,eos"

/* Start with zeroes. librdkafka's threads write these. */
typedef struct Features {
    atomic_bool lists_requests;
    atomic_bool lists_commit;
    atomic_bool refuses_coordinator;
} Features;

void features_note_line(Features *features, const char *line);

/* Ask this only once a broker has answered a request, which it does after it has sent its list. */
bool features_lack_transactions(const Features *features);

/* Fills the error for such a service. Returns false. */
bool fail_without_transactions(Error *error);

#endif
