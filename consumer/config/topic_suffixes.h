/* What follows sink.topic_prefix in the pipeline's own topics. These can never change. */
#ifndef WALFERRY_CONFIG_TOPIC_SUFFIXES_H
#define WALFERRY_CONFIG_TOPIC_SUFFIXES_H

#define SUFFIX_NOTIFY "-notify"
#define SUFFIX_MESSAGES "-messages"
#define SUFFIX_SCHEMAS "-schemas"
#define SUFFIX_TRANSACTIONS "-transactions"
#define SUFFIX_LARGE "-large"
#define SUFFIX_REQUESTS "-requests"
#define SUFFIX_STATE "-state"

#endif
