/*
 * notify_entry.h
 *		A message with the prefix "walferry", as an entry.
 */
#ifndef WALFERRY_NOTIFY_ENTRY_H
#define WALFERRY_NOTIFY_ENTRY_H

#include "lib/stringinfo.h"

#include "decode/options.h"

/*
 * Appends the fields of an Entry other than its ordinal: a notification, or why the message is
 * none. False, with nothing appended, if it is not selected. Needs no transaction.
 */
extern bool notify_entry_write(StringInfo buffer, const Options *options, bool transactional,
							   const char *content, Size size);

#endif
