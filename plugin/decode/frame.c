/*
 * frame.c
 *		Gathers a transaction's entries into frames, and hands each to the server as one write.
 *
 * A walsender makes a system call for each write, which costs more than encoding a row. Frames are
 * not built in ctx->out, because OutputPluginPrepareWrite() fixes the write's LSN and we do not
 * know beforehand which frame will be the commit's.
 */
#include "postgres.h"

#include "access/transam.h"
#include "common/int.h"

#include "decode/buffer.h"
#include "decode/cork.h"
#include "decode/frame.h"
#include "decode/value.h"

#define FRAME_SIZE (64 * 1024)

/* A larger frame gains nothing from sharing TCP segments with the next. */
#define SMALL_FRAME_SIZE (8 * 1024)

/* If a large row has made a buffer grow past this size, we free the buffer after use. */
#define KEPT_BUFFER_SIZE (1024 * 1024)

void
frame_init(FrameWriter *frame, LogicalDecodingContext *ctx)
{
	MemoryContext caller = MemoryContextSwitchTo(ctx->context);

	*frame = (FrameWriter){.ctx = ctx};
	initStringInfo(&frame->buffer);
	MemoryContextSwitchTo(caller);
}

static void
empty_buffer(StringInfo buffer, MemoryContext context)
{
	if (buffer->maxlen > KEPT_BUFFER_SIZE)
	{
		MemoryContext caller = MemoryContextSwitchTo(context);
		char *large = buffer->data;

		initStringInfo(buffer);
		pfree(large);
		MemoryContextSwitchTo(caller);
	}
	resetStringInfo(buffer);
}

/* Only the last write of a transaction carries an LSN, so a reader can confirm no other. */
static void
send_frame(FrameWriter *frame, bool last)
{
	LogicalDecodingContext *ctx = frame->ctx;

	if (frame->buffer.len < SMALL_FRAME_SIZE)
		cork_if_behind(ctx);
	OutputPluginPrepareWrite(ctx, last);
	appendBinaryStringInfo(ctx->out, frame->buffer.data, frame->buffer.len);
	empty_buffer(&frame->buffer, ctx->context);
	OutputPluginWrite(ctx, last);
	empty_buffer(ctx->out, ctx->context);
}

/*
 * Adds the epoch to an XID. The slot's catalog_xmin keeps every transaction that it decodes within
 * 2^31 of the next XID, so the epoch is never in doubt.
 */
static uint64
full_xid(TransactionId xid)
{
	uint64 next = U64FromFullTransactionId(ReadNextFullTransactionId());

	return next + (int32) (xid - (uint32) next);
}

/* Converts to the Unix epoch. This can overflow, since an origin may claim any commit time. */
static int64
unix_micros(TimestampTz time)
{
	int64 micros;

	return pg_add_s64_overflow(time, UNIX_TO_POSTGRES_MICROS, &micros) ? PG_INT64_MAX : micros;
}

static void
write_header(StringInfo buffer, const FrameHeader *header)
{
	int start = buffer_open(buffer, FRAME_BEGIN);
	uint8 *out = buffer_reserve(buffer, 3 * WIRE_MAX_HEADER);

	out = wire_put_fixed64(out, BEGIN_COMMIT_LSN, header->commit_lsn);
	if (TransactionIdIsValid(header->xid))
	{
		int64 commit_time = unix_micros(header->commit_time);

		out = wire_put_varint(out, BEGIN_XID, full_xid(header->xid));
		if (commit_time != 0)
			out = wire_put_fixed64(out, BEGIN_COMMIT_TIME, commit_time);
	}
	buffer_advance(buffer, out);
	buffer_put_string(buffer, BEGIN_ORIGIN, header->origin);
	buffer_close(buffer, start);
}

void
frame_begin(FrameWriter *frame, const FrameHeader *header)
{
	Assert(frame->buffer.len == 0);
	frame->header = *header;
	frame->begun = false;
}

int
frame_open_entry(FrameWriter *frame, uint64 ordinal)
{
	int start;

	if (!frame->begun)
	{
		write_header(&frame->buffer, &frame->header);
		frame->begun = true;
	}
	start = buffer_open(&frame->buffer, FRAME_ENTRIES);
	buffer_put_nonzero(&frame->buffer, ENTRY_ORDINAL, ordinal);
	return start;
}

void
frame_close_entry(FrameWriter *frame, int start)
{
	buffer_close(&frame->buffer, start);
	if (frame->buffer.len > FRAME_SIZE)
		send_frame(frame, false);
}

void
frame_put_entry(FrameWriter *frame, const Walferry__V1__Entry *entry)
{
	/*
	 * We pass 0, which writes no ordinal, because protobuf-c packs it with the rest of the entry.
	 */
	int start = frame_open_entry(frame, 0);
	uint8 *out = buffer_reserve(&frame->buffer, walferry__v1__entry__get_packed_size(entry));

	buffer_advance(&frame->buffer, out + walferry__v1__entry__pack(entry, out));
	frame_close_entry(frame, start);
}

void
frame_commit(FrameWriter *frame, uint64 changes)
{
	int start;

	if (!frame->begun)
		return;
	start = buffer_open(&frame->buffer, FRAME_COMMIT);
	buffer_put_nonzero(&frame->buffer, COMMIT_CHANGES, changes);
	buffer_close(&frame->buffer, start);
	send_frame(frame, true);
}
