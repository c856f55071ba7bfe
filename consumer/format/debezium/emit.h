/*
 * Writes the parts of a record in either of Debezium's two encodings, so that what a value or an
 * envelope holds is decided once. JSON has names and punctuation, and Avro has the branches of its
 * unions. Each function for one of those does nothing in the other encoding.
 */
#ifndef WALFERRY_FORMAT_DEBEZIUM_EMIT_H
#define WALFERRY_FORMAT_DEBEZIUM_EMIT_H

#include "base/json_text.h"
#include "wire.h"

typedef struct Emitter {
    Buffer *out;
    bool is_avro;
} Emitter;

static inline void emit_json(Emitter to, const char *text)
{
    if (!to.is_avro)
        buffer_add_text(to.out, text);
}

/* This is also a branch's number, a count or a length. */
static inline void emit_avro(Emitter to, int64_t number)
{
    if (to.is_avro)
        buffer_end_at(
            to.out, wire_put_raw_varint(buffer_room(to.out, WIRE_MAX_HEADER), wire_zigzag(number)));
}

static inline void emit_integer(Emitter to, int64_t number)
{
    if (to.is_avro)
        emit_avro(to, number);
    else
        json_add_signed(to.out, number);
}

static inline void emit_boolean(Emitter to, bool value)
{
    if (to.is_avro)
        buffer_add_char(to.out, (char)value);
    else
        json_add_boolean(to.out, value);
}

/* These two are for an optional field with no default, whose first branch is null. */
static inline void emit_null(Emitter to)
{
    emit_json(to, "null");
    emit_avro(to, 0);
}

static inline void emit_present(Emitter to)
{
    emit_avro(to, 1);
}

/* The caller writes the items between these two, with emit_json() for the commas. */
static inline void emit_open_array(Emitter to, size_t count)
{
    emit_json(to, "[");
    if (count > 0)
        emit_avro(to, (int64_t)count);
}

static inline void emit_close_array(Emitter to)
{
    emit_json(to, "]");
    emit_avro(to, 0);
}

/* Between these two, the caller appends under 64 bytes of text that needs no escaping. */
static inline size_t emit_open_text(Emitter to)
{
    buffer_add_char(to.out, '"');
    return to.out->size;
}

static inline void emit_close_text(Emitter to, size_t start)
{
    if (to.is_avro)
        to.out->data[start - 1] = (uint8_t)wire_zigzag((int64_t)(to.out->size - start));
    else
        buffer_add_char(to.out, '"');
}

/* In JSON this is a base64 string. */
void emit_bytes(Emitter to, Bytes bytes);

/* In JSON this returns false, with a part written, if the text is not UTF-8. */
static inline MUST_CHECK bool emit_string(Emitter to, Bytes text)
{
    if (!to.is_avro)
        return json_add_string(to.out, text);
    emit_bytes(to, text);
    return true;
}

/* Adds any bytes as a string, as json_add_name() does. */
void emit_name(Emitter to, Bytes name);

/* In JSON this is a number as Java prints it, or a string if it is not finite. */
void emit_float(Emitter to, double number, bool single);

#endif
