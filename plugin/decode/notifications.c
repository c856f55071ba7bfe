/*
 * notifications.c
 *		Messages with the prefix "walferry", as entries that follow their transaction's rows.
 *
 * walferry.notify() writes WAL when it is called, perhaps before the rows that it speaks of, and a
 * reader may publish a long transaction in parts. So notifications wait here for the commit, in a
 * tuplestore, which bounds their memory.
 *
 * Any role can write such a message, so no content may raise an error.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/tuptable.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "decode/buffer.h"
#include "decode/notifications.h"
#include "decode/utf8.h"
#include "notification.h"

/* The fields of walferry.v1.Notification. */
#define FIELD_CHANNEL 1
#define FIELD_PAYLOAD 2
#define FIELD_PID 3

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

static void
put_bytes(StringInfo buffer, uint32 field, const char *data, Size size)
{
	uint8 *out = buffer_reserve(buffer, WIRE_MAX_HEADER + size);

	buffer_advance(buffer, wire_put_bytes(out, field, data, size));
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
		put_bytes(buffer, VALUE_BYTEA, payload, size);
		return;
	}
	if (notification->flags & NOTIFICATION_UTF8)
	{
		put_bytes(buffer, is_utf8(payload, size) ? VALUE_TEXT : VALUE_RAW_TEXT, payload, size);
		return;
	}

	text = buffer_open(buffer, VALUE_TEXT);
	if (utf8_append(buffer, payload, size, PG_INT32_MAX) == size)
		buffer_close(buffer, text);
	else
	{
		buffer->len = before;
		put_bytes(buffer, VALUE_RAW_TEXT, payload, size);
	}
}

/* Appends an Entry without its ordinal. False if its channel is not selected. */
static bool
put_entry(StringInfo buffer, const Options *options, const char *content, Size size)
{
	WalNotification notification;
	const char *problem = notification_read(content, size, &notification);
	const char *channel;
	int entry;
	int payload;

	if (problem == NULL && !(notification.flags & NOTIFICATION_BYTEA) &&
		memchr(notification.payload, '\0', notification.payload_size) != NULL)
		problem = "a notification's text holds a zero byte";
	if (problem != NULL)
	{
		buffer_put_string(buffer, ENTRY_REJECTED, problem);
		return true;
	}

	channel = channel_name(&notification);
	if (!options_select_channel(options, channel))
		return false;
	entry = buffer_open(buffer, ENTRY_NOTIFICATION);
	buffer_put_string(buffer, FIELD_CHANNEL, channel);
	payload = buffer_open(buffer, FIELD_PAYLOAD);
	put_payload(buffer, &notification);
	buffer_close(buffer, payload);
	buffer_put_nonzero(buffer, FIELD_PID, notification.pid);
	buffer_close(buffer, entry);
	return true;
}

static void
start_holding(HeldNotifications *held, MemoryContext context)
{
	MemoryContext caller = MemoryContextSwitchTo(context);

	/* Text stands for any varlena: bytea cannot be described without the catalogs. */
	held->shape = CreateTemplateTupleDesc(2);
	TupleDescInitBuiltinEntry(held->shape, 1, "number", INT8OID, -1, 0);
	TupleDescInitBuiltinEntry(held->shape, 2, "entry", TEXTOID, -1, 0);
	held->store = tuplestore_begin_heap(false, false, work_mem);
	MemoryContextSwitchTo(caller);
}

void
notifications_hold(HeldNotifications *held, MemoryContext context, const Options *options,
				   uint64 number, const char *content, Size size)
{
	StringInfoData entry;
	Datum values[2];
	bool nulls[2] = {false, false};

	if (!options_want_notifications(options))
		return;
	initStringInfo(&entry);
	appendStringInfoSpaces(&entry, VARHDRSZ);
	if (!put_entry(&entry, options, content, size))
		return;
	SET_VARSIZE(entry.data, entry.len);

	if (held->store == NULL)
		start_holding(held, context);
	values[0] = UInt64GetDatum(number);
	values[1] = PointerGetDatum(entry.data);
	tuplestore_putvalues(held->store, held->shape, values, nulls);
}

void
notifications_release(HeldNotifications *held, FrameWriter *frame, uint64 first_ordinal,
					  MemoryContext scratch)
{
	TupleTableSlot *slot = MakeSingleTupleTableSlot(held->shape, &TTSOpsMinimalTuple);
	MemoryContext caller = MemoryContextSwitchTo(scratch);

	while (tuplestore_gettupleslot(held->store, true, false, slot))
	{
		text *entry;
		int start;

		slot_getallattrs(slot);
		entry = DatumGetTextPP(slot->tts_values[1]);
		start = frame_open_entry(frame, first_ordinal + DatumGetUInt64(slot->tts_values[0]));
		appendBinaryStringInfoNT(&frame->buffer, VARDATA_ANY(entry), VARSIZE_ANY_EXHDR(entry));
		ExecClearTuple(slot);
		frame_close_entry(frame, start);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	ExecDropSingleTupleTableSlot(slot);
	tuplestore_end(held->store);
	*held = (HeldNotifications){0};
}
