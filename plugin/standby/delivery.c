/*
 * delivery.c
 *		Sending a listening session's notifications to its client.
 *
 * An error here ends the session, and any role can write the text. So all text is checked, by means
 * that raise no error, before the server sees it.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "commands/async.h"
#include "libpq/libpq.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "standby/delivery.h"
#include "standby/ring.h"

/* The text in encoding `to`, or NULL if it is not valid or has no equivalent there. */
static const char *
convert(const char *text, int from, int to)
{
	int length = (int) strlen(text);
	int room = length * MAX_CONVERSION_GROWTH + 1;
	unsigned char *converted;
	Oid conversion;

	if (!pg_verify_mbstr(from, text, length, true))
		return NULL;
	if (from == to || from == PG_SQL_ASCII || to == PG_SQL_ASCII || length == 0)
		return pg_verify_mbstr(to, text, length, true) ? text : NULL;

	conversion = FindDefaultConversionProc(from, to);
	if (!OidIsValid(conversion))
		return NULL;
	converted = palloc(room);
	if (pg_do_encoding_conversion_buf(conversion, from, to, (unsigned char *) text, length,
									  converted, room, true) != length)
		return NULL;
	return (const char *) converted;
}

static bool
client_can_read(const char *text)
{
	return convert(text, GetDatabaseEncoding(), pg_get_client_encoding()) != NULL;
}

static void
deliver(const RingEntry *entry, DeliveryFilter is_wanted)
{
	int encoding = entry->utf8 ? PG_UTF8 : GetDatabaseEncoding();
	const char *channel = convert(entry->text, encoding, GetDatabaseEncoding());
	const char *payload;
	bool readable;

	if (channel == NULL || !is_wanted(channel, entry->commit_lsn))
		return;
	payload = convert(entry->text + strlen(entry->text) + 1, encoding, GetDatabaseEncoding());
	if (payload == NULL || strlen(payload) >= NATIVE_PAYLOAD_SIZE)
		return;
	readable = client_can_read(channel) && client_can_read(payload);

	/* A client can block the write. Replay must not then wait for a conversion's snapshot. */
	InvalidateCatalogSnapshot();
	if (readable)
		NotifyMyFrontEnd(channel, payload, entry->pid);
	else
		ereport(WARNING,
				(errcode(ERRCODE_UNTRANSLATABLE_CHARACTER),
				 errmsg("walferry skipped a notification that has no equivalent in encoding \"%s\"",
						pg_get_client_encoding_name()),
				 errhint("Set client_encoding to the database's encoding.")));
}

static void
report_loss(RingLoss loss)
{
	InvalidateCatalogSnapshot();
	if (loss == RING_LOSS_TOO_SLOW)
		ereport(FATAL,
				(errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				 errmsg("terminating connection because it fell behind on notifications"),
				 errhint("Read notifications sooner and keep transactions short, or raise "
						 "walferry.standby_buffer_size or walferry.standby_listener_timeout.")));
	if (loss == RING_LOSS_WAL_UNREADABLE)
		ereport(FATAL, (errcode(ERRCODE_IO_ERROR),
						errmsg("terminating connection because it may have missed notifications"),
						errdetail("walferry could not read part of the WAL on this standby."),
						errhint("Connect and LISTEN again. The server's log gives the cause.")));
}

void
delivery_drain(DeliveryFilter is_wanted)
{
	/* NOLINTNEXTLINE(bugprone-implicit-widening-of-multiplication-result): the server's macro */
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "walferry delivery", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	bool exit_on_any_error = ExitOnAnyError;
	/* What is published meanwhile brings its own signal. */
	uint64 end = ring_end();
	RingEntry entry;
	RingLoss loss;

	/* An idle client expects no error, and would not know that it had lost a notification. */
	ExitOnAnyError = true;
	/* So a cancel must not become one. The server discards it once the session is idle. */
	HOLD_CANCEL_INTERRUPTS();
	while (ring_read(end, &entry, &loss))
	{
		if (entry.database == MyDatabaseId)
			deliver(&entry, is_wanted);
		MemoryContextReset(scratch);
		CHECK_FOR_INTERRUPTS();
	}
	report_loss(loss);

	/* The server does not flush after every transaction that gets here. It notices a failure. */
	InvalidateCatalogSnapshot();
	(void) pq_flush();
	RESUME_CANCEL_INTERRUPTS();
	ExitOnAnyError = exit_on_any_error;
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}
