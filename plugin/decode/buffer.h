/*
 * buffer.h
 *		Protobuf fields appended to a StringInfo, which is then not NUL-terminated.
 */
#ifndef WALFERRY_BUFFER_H
#define WALFERRY_BUFFER_H

#include "lib/stringinfo.h"

#include "wire.h"

/* Returns room for `size` more bytes. The pointer lasts until the buffer next grows. */
static inline uint8 *
buffer_reserve(StringInfo buffer, Size size)
{
	if (unlikely(size >= (Size) (buffer->maxlen - buffer->len)))
		enlargeStringInfo(buffer, (int) Min(size, PG_INT32_MAX));
	return (uint8 *) buffer->data + buffer->len;
}

/* Keeps what was written to reserved room, up to `end`. */
static inline void
buffer_advance(StringInfo buffer, const uint8 *end)
{
	buffer->len = (int) (end - (uint8 *) buffer->data);
}

/* Appends a varint field, unless it has proto3's default. */
static inline void
buffer_put_nonzero(StringInfo buffer, uint32 field, uint64 number)
{
	uint8 *out = buffer_reserve(buffer, WIRE_MAX_HEADER);

	buffer_advance(buffer, wire_put_nonzero(out, field, number));
}

static inline void
buffer_put_bytes(StringInfo buffer, uint32 field, const char *data, Size size)
{
	uint8 *out = buffer_reserve(buffer, WIRE_MAX_HEADER + size);

	buffer_advance(buffer, wire_put_bytes(out, field, data, size));
}

/* Appends a string field, unless it has proto3's default. */
static inline void
buffer_put_string(StringInfo buffer, uint32 field, const char *string)
{
	if (string[0] != '\0')
		buffer_put_bytes(buffer, field, string, strlen(string));
}

/* Starts a field whose length is not known yet, and returns the offset of its contents. */
static inline int
buffer_open(StringInfo buffer, uint32 field)
{
	buffer_advance(buffer, wire_put_length(buffer_reserve(buffer, WIRE_MAX_HEADER), field, 0));
	return buffer->len;
}

/*
 * Ends the field that buffer_open() started, by filling in its length. A length that needs more
 * than one byte moves the contents up. Padding it to a fixed width would save the move, but the
 * bytes must be canonical, because Kafka keys are cut from them.
 */
static inline void
buffer_close(StringInfo buffer, int start)
{
	Size size = buffer->len - start;

	if (size >= 0x80)
	{
		Size extra = wire_varint_size(size) - 1;

		buffer_advance(buffer, buffer_reserve(buffer, extra) + extra);
		memmove(buffer->data + start + extra, buffer->data + start, size);
	}
	wire_put_raw_varint((uint8 *) buffer->data + start - 1, size);
}

#endif
