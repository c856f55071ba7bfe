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

/* A longer prefix is matched by its start, and rejected. Escaping can make it four times longer. */
#define MAX_PREFIX_SIZE 8192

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

	name = utf8_name(pnstrdup(prefix, MAX_PREFIX_SIZE));
	if (!options_select_prefix(options, name))
		return NULL;
	if (strnlen(prefix, MAX_PREFIX_SIZE + 1) > MAX_PREFIX_SIZE)
		return rejection(psprintf("a message's prefix is longer than %d bytes", MAX_PREFIX_SIZE));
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
