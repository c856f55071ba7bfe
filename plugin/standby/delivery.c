/*
 * delivery.c
 *		Sending a listening session's notifications to its client.
 *
 * An error here ends the session, and any role can write the text. So all text is checked, by means
 * that raise no error, before the server sees it.
 *
 * Delivery runs in a transaction, and replay of DROP TABLESPACE can wait for every transaction to
 * end. So during recovery a slow client is served in rounds, each in its own short transaction.
 *
 * The invariant is that no command of the client's runs while a delivery is unfinished, since the
 * socket is then in client.c's non-blocking mode.
 *
 * For example, a client stops reading while 1 MB of notifications is due. The first round fills the
 * socket, waits until ROUND_MS is over, and returns with the delivery unfinished. session.c raises
 * the notify interrupt again as the transaction ends, so the server starts another round at once.
 * This goes on until the client has read everything, or the session is ended.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "catalog/namespace.h"
#include "commands/async.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "standby/client.h"
#include "standby/delivery.h"
#include "standby/ring.h"

#define ROUND_MS 100
/* The size of the server's own send buffer. */
#define BATCH_SIZE 8192

/* Returns the text in encoding `to`, or NULL if it is not valid or has no equivalent there. */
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

	if (channel == NULL || !is_wanted(channel, entry->commit_lsn))
		return;
	payload = convert(entry->text + strlen(entry->text) + 1, encoding, GetDatabaseEncoding());
	if (payload == NULL || strlen(payload) >= NATIVE_PAYLOAD_SIZE)
		return;

	if (client_can_read(channel) && client_can_read(payload))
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

static bool
flush(TimestampTz deadline)
{
	/*
	 * Looking up a conversion takes a catalog snapshot. We drop it, so that replay does not wait
	 * for it while we wait for the client.
	 */
	InvalidateCatalogSnapshot();
	return client_flush(deadline);
}

/* Returns false if the deadline passed before the client had taken everything. */
static bool
send_entries(DeliveryFilter is_wanted, TimestampTz deadline)
{
	/* We stop at the present end of the ring. Whatever is published later brings its own signal. */
	uint64 end = ring_end();
	Size batch = 0;
	RingEntry entry;
	RingLoss loss;

	/*
	 * We first send what the last round left, and add nothing until then, so the buffer stays
	 * small.
	 */
	if (!flush(deadline))
		return false;
	while (ring_read(end, &entry, &loss))
	{
		CHECK_FOR_INTERRUPTS();
		if (entry.database != MyDatabaseId)
			continue;
		deliver(&entry, is_wanted);
		MemoryContextReset(CurrentMemoryContext);

		batch += entry.size;
		if (batch >= BATCH_SIZE)
		{
			if (!flush(deadline))
				return false;
			batch = 0;
		}
	}

	/* A loss is reported after all that was read has been sent, and once the socket has room. */
	if (!flush(deadline))
		return false;
	report_loss(loss);
	return true;
}

void
delivery_drain(DeliveryFilter is_wanted)
{
	/* NOLINTNEXTLINE(bugprone-implicit-widening-of-multiplication-result): the server's macro */
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "walferry delivery", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	bool exit_on_any_error = ExitOnAnyError;
	bool finished;

	/*
	 * Any error must end the session. An idle client expects no error, and would not know that it
	 * had lost a notification.
	 */
	ExitOnAnyError = true;
	/*
	 * A cancel would then end the session too, so we hold it off. The server discards it once the
	 * session is idle.
	 */
	HOLD_CANCEL_INTERRUPTS();
	client_stop_blocking();

	/*
	 * After a promotion, all rounds run in this one transaction. Each new transaction would add the
	 * server's own notifications to the send buffer, without limit.
	 */
	do
		finished =
			send_entries(is_wanted, TimestampTzPlusMilliseconds(GetCurrentTimestamp(), ROUND_MS));
	while (!finished && !RecoveryInProgress());
	if (finished)
		client_resume_blocking();
	else
		QueryCancelPending = false; /* it would otherwise take effect between two rounds */

	RESUME_CANCEL_INTERRUPTS();
	ExitOnAnyError = exit_on_any_error;
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}

bool
delivery_is_unfinished(void)
{
	return client_is_nonblocking();
}
