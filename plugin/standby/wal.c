/*
 * wal.c
 *		Reading replayed WAL, and the notifications in it.
 */
#include "postgres.h"

#include "access/rmgr.h"
#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "access/xlogutils.h"
#include "miscadmin.h"
#include "replication/message.h"

#include "notification.h"
#include "standby/wal.h"

XLogReaderState *
wal_open(XLogRecPtr lsn)
{
	XLogReaderState *reader = XLogReaderAllocate(wal_segment_size, NULL,
												 XL_ROUTINE(.page_read = read_local_xlog_page,
															.segment_open = wal_segment_open,
															.segment_close = wal_segment_close),
												 NULL);

	if (reader == NULL)
		ereport(ERROR, (errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"),
						errdetail("Failed while allocating a WAL reader.")));

	/* A record that ends with its page is followed by the next page's header. */
	if (XLogSegmentOffset(lsn, wal_segment_size) == 0)
		lsn += SizeOfXLogLongPHD;
	else if (lsn % XLOG_BLCKSZ == 0)
		lsn += SizeOfXLogShortPHD;
	XLogBeginRead(reader, lsn);
	return reader;
}

bool
wal_next(XLogReaderState *reader, XLogRecPtr end)
{
	XLogRecPtr lsn = reader->EndRecPtr;
	char *problem = NULL;

	CHECK_FOR_INTERRUPTS();
	if (lsn >= end)
		return false;
	if (XLogReadRecord(reader, &problem) == NULL)
		ereport(ERROR, (errcode(ERRCODE_DATA_CORRUPTED),
						errmsg("walferry could not read WAL at %X/%X: %s", LSN_FORMAT_ARGS(lsn),
							   problem != NULL ? problem : "no record")));
	return true;
}

/* The encoding is left to the listener: the worker knows no database. */
static bool
could_be_native(const WalNotification *notification)
{
	return (notification->flags & NOTIFICATION_NATIVE) != 0 &&
		   (notification->flags & NOTIFICATION_BYTEA) == 0 &&
		   strlen(notification->channel) < NAMEDATALEN &&
		   notification->payload_size < NATIVE_PAYLOAD_SIZE &&
		   memchr(notification->payload, 0, notification->payload_size) == NULL;
}

bool
wal_notification(XLogReaderState *reader, RingEntry *entry)
{
	const xl_logical_message *message;
	WalNotification notification;
	Size length;

	if (XLogRecGetRmid(reader) != RM_LOGICALMSG_ID ||
		(XLogRecGetInfo(reader) & ~XLR_INFO_MASK) != XLOG_LOGICAL_MESSAGE)
		return false;

	/*
	 * The server wrote the sizes and the prefix's terminator. Any role may have written the rest.
	 */
	message = (const xl_logical_message *) XLogRecGetData(reader);
	if (!message->transactional || strcmp(message->message, NOTIFICATION_PREFIX) != 0 ||
		notification_read(message->message + message->prefix_size, message->message_size,
						  &notification) != NULL ||
		!could_be_native(&notification))
		return false;

	length = strlen(notification.channel) + 1;
	memcpy(entry->text, notification.channel, length);
	memcpy(entry->text + length, notification.payload, notification.payload_size);
	length += notification.payload_size;
	entry->text[length++] = '\0';

	entry->commit_lsn = InvalidXLogRecPtr;
	entry->message_lsn = reader->ReadRecPtr;
	entry->size = offsetof(RingEntry, text) + length;
	entry->database = message->dbId;
	entry->pid = (int32) notification.pid;
	entry->utf8 = (notification.flags & NOTIFICATION_UTF8) != 0;
	return true;
}
