/*
 * message.c
 *		What pg_logical_emit_message() wrote, as an entry.
 *
 * Any role can write up to a gigabyte of any bytes as a prefix or as content. None of it may raise
 * an error here, or that role could stop the slot.
 */
#include "postgres.h"

#include "decode/message.h"
#include "decode/utf8.h"
#include "notification.h"

static Walferry__V1__Entry *
rejection(char *reason)
{
	Walferry__V1__Entry *entry = palloc(sizeof(Walferry__V1__Entry));

	walferry__v1__entry__init(entry);
	entry->kind_case = WALFERRY__V1__ENTRY__KIND_REJECTED;
	entry->rejected = reason;
	return entry;
}

Walferry__V1__Entry *
message_to_entry(const Options *options, bool transactional, const char *prefix,
				 const char *content, Size size)
{
	Walferry__V1__Entry *entry;
	char *name;

	name = utf8_name(pnstrdup(prefix, MESSAGE_MAX_PREFIX));
	if (!options_select_prefix(options, name))
		return NULL;
	if (strnlen(prefix, MESSAGE_MAX_PREFIX + 1) > MESSAGE_MAX_PREFIX)
		return rejection(pstrdup(MESSAGE_PREFIX_TOO_LONG));
	if (size > (Size) ENTRY_SIZE_LIMIT)
		return rejection(psprintf("a message's content is longer than %d bytes", ENTRY_SIZE_LIMIT));

	entry = palloc(sizeof(Walferry__V1__Entry));
	walferry__v1__entry__init(entry);
	entry->kind_case = WALFERRY__V1__ENTRY__KIND_MESSAGE;
	entry->message = palloc(sizeof(Walferry__V1__LogicalMessage));
	walferry__v1__logical_message__init(entry->message);
	entry->message->prefix = name;
	entry->message->content = (ProtobufCBinaryData){size, (uint8 *) content};
	entry->message->transactional = transactional;
	return entry;
}
