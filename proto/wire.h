/*
 * Protobuf's wire format, for the paths that run once per row.
 *
 * protobuf-c packs by walking descriptors and unpacks by allocating every field, which costs more
 * than the rest of a row's journey. The plugin and the daemon therefore write and read rows with
 * these primitives, and tests hold the bytes equal to those of protobuf-c.
 *
 * Writers take a pointer to enough room and return the pointer past what they wrote.
 */
#ifndef WALFERRY_WIRE_H
#define WALFERRY_WIRE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* The most that a tag and a number, or a tag and a length, can take. */
#define WIRE_MAX_HEADER ((size_t)12)

typedef enum WireType {
    WIRE_VARINT = 0,
    WIRE_FIXED64 = 1,
    WIRE_BYTES = 2,
    WIRE_FIXED32 = 5
} WireType;

/* The field numbers of walferry.v1.Value. */
typedef enum ValueKind {
    VALUE_ABSENT = 0,
    VALUE_NULL = 1,
    VALUE_UNCHANGED = 2,
    VALUE_BOOLEAN = 3,
    VALUE_INTEGER = 4,
    VALUE_FLOAT4 = 5,
    VALUE_FLOAT8 = 6,
    VALUE_NUMERIC = 7,
    VALUE_TEXT = 8,
    VALUE_BYTEA = 9,
    VALUE_UUID = 10,
    VALUE_JSON = 11,
    VALUE_DATE = 12,
    VALUE_TIMESTAMP = 13,
    VALUE_TIMESTAMPTZ = 14,
    VALUE_LITERAL = 15,
    VALUE_OMITTED = 16,
    VALUE_TIME = 17,
    VALUE_TIMETZ = 18,
    VALUE_INTERVAL = 19,
    VALUE_ARRAY = 20,
    VALUE_RAW_TEXT = 21
} ValueKind;

/* The field numbers of the messages inside a Value. */
enum { TIMETZ_MICROS = 1, TIMETZ_UTC_OFFSET = 2 };
enum { INTERVAL_MONTHS = 1, INTERVAL_DAYS = 2, INTERVAL_MICROS = 3 };
enum { ARRAY_DIMENSIONS = 1, ARRAY_ELEMENTS = 2, ARRAY_DELIMITER = 3 };
enum { DIMENSION_LENGTH = 1, DIMENSION_LOWER_BOUND = 2 };

/* The field numbers of stream.proto. */
enum { FRAME_BEGIN = 1, FRAME_ENTRIES = 2, FRAME_COMMIT = 3 };
enum { BEGIN_COMMIT_LSN = 1, BEGIN_XID = 2, BEGIN_COMMIT_TIME = 3, BEGIN_ORIGIN = 4 };
enum { COMMIT_CHANGES = 1 };
enum {
    ENTRY_ORDINAL = 1,
    ENTRY_INSERT = 2,
    ENTRY_UPDATE = 3,
    ENTRY_DELETE = 4,
    ENTRY_TRUNCATE = 5,
    ENTRY_TABLE = 6,
    ENTRY_FORGET = 7,
    ENTRY_REWRITE = 8,
    ENTRY_NOTIFICATION = 9,
    ENTRY_MESSAGE = 10,
    ENTRY_REJECTED = 11,
    ENTRY_TABLE_CHANGE = 12
};
enum { CHANGE_TABLE_ID = 1, CHANGE_BEFORE = 2, CHANGE_AFTER = 3, CHANGE_OVERSIZE = 4 };
enum { ROW_VALUES = 1 };

/* A notification is the same message in a frame and in an event. */
enum { NOTIFICATION_CHANNEL = 1, NOTIFICATION_PAYLOAD = 2, NOTIFICATION_PID = 3 };

static inline uint64_t wire_zigzag(int64_t number)
{
    return ((uint64_t)number << 1) ^ (number < 0 ? UINT64_MAX : 0);
}

static inline int64_t wire_unzigzag(uint64_t number)
{
    return (int64_t)((number >> 1) ^ (0 - (number & 1)));
}

static inline size_t wire_varint_size(uint64_t number)
{
    size_t size = 1;

    for (; number >= 0x80; number >>= 7)
        size++;
    return size;
}

/* The size of a whole length-delimited field that holds `size` bytes. */
static inline size_t wire_bytes_size(uint32_t field, size_t size)
{
    return wire_varint_size((uint64_t)field << 3) + wire_varint_size(size) + size;
}

static inline uint8_t *wire_put_raw_varint(uint8_t *out, uint64_t number)
{
    for (; number >= 0x80; number >>= 7)
        *out++ = (uint8_t)(number | 0x80);
    *out++ = (uint8_t)number;
    return out;
}

static inline uint8_t *wire_put_tag(uint8_t *out, uint32_t field, WireType type)
{
    return wire_put_raw_varint(out, (uint64_t)field << 3 | type);
}

static inline uint8_t *wire_put_varint(uint8_t *out, uint32_t field, uint64_t number)
{
    return wire_put_raw_varint(wire_put_tag(out, field, WIRE_VARINT), number);
}

/* For a field outside a oneof, which proto3 leaves out when it is zero. */
static inline uint8_t *wire_put_nonzero(uint8_t *out, uint32_t field, uint64_t number)
{
    return number == 0 ? out : wire_put_varint(out, field, number);
}

static inline uint8_t *wire_put_fixed32(uint8_t *out, uint32_t field, uint32_t number)
{
    out = wire_put_tag(out, field, WIRE_FIXED32);
    out[0] = (uint8_t)number;
    out[1] = (uint8_t)(number >> 8);
    out[2] = (uint8_t)(number >> 16);
    out[3] = (uint8_t)(number >> 24);
    return out + 4;
}

static inline uint8_t *wire_put_fixed64(uint8_t *out, uint32_t field, uint64_t number)
{
    out = wire_put_tag(out, field, WIRE_FIXED64);
    out[0] = (uint8_t)number;
    out[1] = (uint8_t)(number >> 8);
    out[2] = (uint8_t)(number >> 16);
    out[3] = (uint8_t)(number >> 24);
    out[4] = (uint8_t)(number >> 32);
    out[5] = (uint8_t)(number >> 40);
    out[6] = (uint8_t)(number >> 48);
    out[7] = (uint8_t)(number >> 56);
    return out + 8;
}

/* Starts a length-delimited field; the caller writes its `size` bytes next. */
static inline uint8_t *wire_put_length(uint8_t *out, uint32_t field, size_t size)
{
    return wire_put_raw_varint(wire_put_tag(out, field, WIRE_BYTES), size);
}

static inline uint8_t *wire_put_bytes(uint8_t *out, uint32_t field, const void *data, size_t size)
{
    out = wire_put_length(out, field, size);
    if (size > 0)
        memcpy(out, data, size);
    return out + size;
}

/* Reads the fields of one message. It never reads outside the message, whatever that holds. */
typedef struct WireReader {
    const uint8_t *next;
    const uint8_t *end;
    bool malformed;
} WireReader;

typedef struct WireField {
    uint32_t number;
    WireType type;
    uint64_t value;      /* the number, or 0 for WIRE_BYTES */
    const uint8_t *data; /* WIRE_BYTES; any other type reads as no bytes */
    size_t size;
} WireField;

static inline WireReader wire_reader(const uint8_t *data, size_t size)
{
    WireReader reader = {data, size > 0 ? data + size : data, false};

    return reader;
}

static inline bool wire_get_raw_varint(WireReader *reader, uint64_t *number)
{
    *number = 0;
    for (int shift = 0; shift < 64 && reader->next != reader->end; shift += 7) {
        uint8_t byte = *reader->next++;

        *number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

static inline bool wire_get_raw_fixed(WireReader *reader, int size, uint64_t *number)
{
    if (reader->end - reader->next < size)
        return false;
    *number = 0;
    for (int i = 0; i < size; i++)
        *number |= (uint64_t)reader->next[i] << (8 * i);
    reader->next += size;
    return true;
}

static inline bool wire_get_payload(WireReader *reader, WireField *field)
{
    uint64_t size;

    switch (field->type) {
    case WIRE_VARINT:
        return wire_get_raw_varint(reader, &field->value);
    case WIRE_FIXED64:
        return wire_get_raw_fixed(reader, 8, &field->value);
    case WIRE_FIXED32:
        return wire_get_raw_fixed(reader, 4, &field->value);
    case WIRE_BYTES:
        if (!wire_get_raw_varint(reader, &size) || size > (uint64_t)(reader->end - reader->next))
            return false;
        field->data = reader->next;
        field->size = (size_t)size;
        reader->next += size;
        return true;
    }
    return false;
}

static inline bool wire_get_field(WireReader *reader, WireField *field)
{
    uint64_t tag;

    field->value = 0;
    field->data = reader->next;
    field->size = 0;
    if (wire_get_raw_varint(reader, &tag) && tag >= 8 && tag <= UINT32_MAX) {
        field->number = (uint32_t)(tag >> 3);
        field->type = (WireType)(tag & 7);
        if (wire_get_payload(reader, field))
            return true;
    }
    reader->malformed = true;
    return false;
}

/* False at the end of the message, and also on bad input, which sets `malformed`. */
static inline __attribute__((always_inline)) bool wire_next(WireReader *reader, WireField *field)
{
    const uint8_t *at = reader->next;
    size_t left = (size_t)(reader->end - at);

    /* Nearly every field of a row is this: bytes, with a tag and a length of one byte each. */
    if (left >= 2 && (at[0] & 0x87) == WIRE_BYTES && at[0] >= 8 && at[1] < 0x80 &&
        at[1] <= left - 2) {
        *field = (WireField){(uint32_t)at[0] >> 3, WIRE_BYTES, 0, at + 2, at[1]};
        reader->next = at + 2 + at[1];
        return true;
    }
    return left > 0 && wire_get_field(reader, field);
}

#endif
