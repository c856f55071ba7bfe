/*
 * send.c
 *		walferry.notify(), which goes to the stream alone and needs no preloading.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "compat.h"
#include "notification.h"
#include "notify/pending.h"

PG_FUNCTION_INFO_V1(walferry_notify_text);
PG_FUNCTION_INFO_V1(walferry_notify_bytea);

/* Channels and NULLs are treated as pg_notify() treats them, so that one can replace the other. */
static void
send_to_stream(FunctionCallInfo fcinfo, uint8 flags)
{
	const char *channel = PG_ARGISNULL(0) ? "" : text_to_cstring(PG_GETARG_TEXT_PP(0));
	const bytea *payload = PG_ARGISNULL(1) ? NULL : PG_GETARG_BYTEA_PP(1);
	size_t size = payload != NULL ? VARSIZE_ANY_EXHDR(payload) : 0;

	PreventCommandDuringRecovery("walferry.notify()");
	if (IsParallelWorker())
		ereport(ERROR, errcode(ERRCODE_INVALID_TRANSACTION_STATE),
				errmsg("cannot send notifications from a parallel worker"),
				errhint("Declare the calling function PARALLEL RESTRICTED."));
	if (channel[0] == '\0')
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("channel name cannot be empty"));
	if (strlen(channel) >= NAMEDATALEN)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("channel name too long"),
				errdetail("The limit is %d bytes.", NAMEDATALEN - 1));
	if (size > NOTIFICATION_MAX_PAYLOAD)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED), errmsg("payload too long"),
				errdetail("It has %zu bytes, and the limit is %d.", size, NOTIFICATION_MAX_PAYLOAD),
				errhint("Store it in a table, and send its key."));

	pending_add(flags, channel, payload != NULL ? VARDATA_ANY(payload) : "", size);
}

Datum
walferry_notify_text(PG_FUNCTION_ARGS)
{
	send_to_stream(fcinfo, 0);
	PG_RETURN_VOID();
}

Datum
walferry_notify_bytea(PG_FUNCTION_ARGS)
{
	send_to_stream(fcinfo, NOTIFICATION_BYTEA);
	PG_RETURN_VOID();
}
