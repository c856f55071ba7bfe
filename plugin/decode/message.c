/*
 * message.c
 *		What pg_logical_emit_message() wrote, as an entry.
 *
 * Any role can write up to a gigabyte of any bytes as a prefix or as content. None of it may raise
 * an error here, or that role could stop the slot.
 *
 * A message with the prefix "walferry" is a notification. Nothing is reordered here: notifications
 * follow their transaction's rows because they are written to WAL at pre-commit.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"

#include "decode/buffer.h"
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

static bool
is_utf8(const char *text, Size size)
{
	return pg_encoding_verifymbstr(PG_UTF8, text, (int) size) == (int) size;
}

static const char *
channel_name(const WalNotification *notification)
{
	const char *channel = notification->channel;

	if ((notification->flags & NOTIFICATION_UTF8) && is_utf8(channel, strlen(channel)))
		return channel;
	return utf8_name(channel);
}

/* Appends the contents of a Value. */
static void
put_payload(StringInfo buffer, const WalNotification *notification)
{
	const char *payload = notification->payload;
	int size = (int) notification->payload_size;
	int before = buffer->len;
	int text;

	if (notification->flags & NOTIFICATION_BYTEA)
	{
		buffer_put_bytes(buffer, VALUE_BYTEA, payload, size);
		return;
	}
	if (notification->flags & NOTIFICATION_UTF8)
	{
		buffer_put_bytes(buffer, is_utf8(payload, size) ? VALUE_TEXT : VALUE_RAW_TEXT, payload,
						 size);
		return;
	}

	text = buffer_open(buffer, VALUE_TEXT);
	if (utf8_append(buffer, payload, size, PG_INT32_MAX) == size)
		buffer_close(buffer, text);
	else
	{
		buffer->len = before;
		buffer_put_bytes(buffer, VALUE_RAW_TEXT, payload, size);
	}
}

bool
message_write_notification(StringInfo buffer, const Options *options, bool transactional,
						   const char *content, Size size)
{
	WalNotification notification;
	const char *problem;
	const char *channel;
	int entry;
	int payload;

	if (!options_want_notifications(options))
		return false;
	problem = notification_accept(transactional, content, size, &notification);
	if (problem != NULL)
	{
		buffer_put_string(buffer, ENTRY_REJECTED, problem);
		return true;
	}

	channel = channel_name(&notification);
	if (!options_select_channel(options, channel))
		return false;
	entry = buffer_open(buffer, ENTRY_NOTIFICATION);
	buffer_put_string(buffer, NOTIFICATION_CHANNEL, channel);
	payload = buffer_open(buffer, NOTIFICATION_PAYLOAD);
	put_payload(buffer, &notification);
	buffer_close(buffer, payload);
	buffer_put_nonzero(buffer, NOTIFICATION_PID, notification.pid);
	buffer_close(buffer, entry);
	return true;
}
