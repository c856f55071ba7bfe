#include "format/debezium/emit.h"

#include <math.h>

#include "base/number_text.h"
#include "base/text.h"
#include "format/base64.h"

void emit_bytes(Emitter to, Bytes bytes)
{
    if (to.is_avro) {
        emit_avro(to, (int64_t)bytes.size);
        buffer_add(to.out, bytes.data, bytes.size);
        return;
    }
    buffer_add_char(to.out, '"');
    base64_encode(to.out, bytes);
    buffer_add_char(to.out, '"');
}

void emit_name(Emitter to, Bytes name)
{
    Buffer spelled = {0};

    if (!to.is_avro) {
        json_add_name(to.out, name);
        return;
    }
    if (utf8_is_valid(name)) {
        emit_bytes(to, name);
        return;
    }
    for (size_t at = 0, length; at<name.size; at += length> 0 ? length : 1) {
        length = utf8_character_length(name.data + at, name.size - at);
        if (length > 0)
            buffer_add(&spelled, name.data + at, length);
        else
            buffer_printf(&spelled, "\\x%02x", name.data[at]);
    }
    emit_bytes(to, buffer_bytes(&spelled));
    buffer_free(&spelled);
}

/* Java has one NaN, and a key's bytes must not depend on which one PostgreSQL has stored. */
static void add_avro_float(Buffer *out, double number, bool single)
{
    float narrow = single ? (float)number : 0;
    uint32_t low_bits;
    uint64_t bits;

    memcpy(&low_bits, &narrow, sizeof(low_bits));
    memcpy(&bits, &number, sizeof(bits));
    if (isnan(number))
        bits = single ? UINT64_C(0x7fc00000) : UINT64_C(0x7ff8000000000000);
    else if (single)
        bits = low_bits;
    for (size_t i = 0; i < (single ? sizeof(float) : sizeof(double)); i++)
        buffer_add_char(out, (char)(bits >> 8 * i));
}

void emit_float(Emitter to, double number, bool single)
{
    if (to.is_avro)
        add_avro_float(to.out, number, single);
    else if (isfinite(number))
        buffer_end_at(to.out, put_java_float(buffer_room(to.out, NUMBER_ROOM), number, single));
    else
        buffer_add_text(to.out, isnan(number) ? "\"NaN\""
                                : number < 0  ? "\"-Infinity\""
                                              : "\"Infinity\"");
}
