/*
 * message.h
 *		What pg_logical_emit_message() wrote, as an entry.
 */
#ifndef WALFERRY_MESSAGE_H
#define WALFERRY_MESSAGE_H

#include "decode/options.h"
#include "walferry/v1/stream.pb-c.h"

/*
 * An entry without its ordinal, or NULL if the message is not selected. It is allocated in the
 * current memory context and points into `content`. Needs no transaction. The prefix "walferry"
 * belongs to notify_entry.h instead.
 */
extern Walferry__V1__Entry *message_to_entry(const Options *options, bool transactional,
											 const char *prefix, const char *content, Size size);

#endif
