/* Appends fields of protobuf to a buffer, for the formats that write theirs by hand. */
#ifndef WALFERRY_FORMAT_PROTOBUF_FIELDS_H
#define WALFERRY_FORMAT_PROTOBUF_FIELDS_H

#include <protobuf-c/protobuf-c.h>

#include "base/buffer.h"
#include "wire.h"

/* This leaves out a zero, and add_bytes() leaves out what is empty. */
static inline void add_number(Buffer *out, uint32_t field, uint64_t number)
{
    buffer_end_at(out, wire_put_nonzero(buffer_room(out, WIRE_MAX_HEADER), field, number));
}

static inline void add_element(Buffer *out, uint32_t field, Bytes bytes)
{
    uint8_t *at = buffer_room(out, WIRE_MAX_HEADER + bytes.size);

    buffer_end_at(out, wire_put_bytes(at, field, bytes.data, bytes.size));
}

static inline void add_bytes(Buffer *out, uint32_t field, Bytes bytes)
{
    if (bytes.size > 0)
        add_element(out, field, bytes);
}

/* Makes all that was added since `start` the content of a field, by moving it behind a header. */
static inline void wrap_message(Buffer *out, uint32_t field, size_t start)
{
    size_t size = out->size - start;
    size_t header = wire_bytes_size(field, size) - size;
    uint8_t *content = buffer_room(out, header) - size;

    memmove(content + header, content, size);
    buffer_end_at(out, wire_put_length(content, field, size) + size);
}

static inline void add_details(Buffer *out, uint32_t field, const ProtobufCMessage *details)
{
    size_t size = protobuf_c_message_get_packed_size(details);
    uint8_t *at = wire_put_length(buffer_room(out, WIRE_MAX_HEADER + size), field, size);

    buffer_end_at(out, at + protobuf_c_message_pack(details, at));
}

#endif
