#include "format/debezium/emit.h"

#include <math.h>
#include <stdlib.h>

#include "base/number_text.h"
#include "base/text.h"
#include "event/value.h"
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
    if (!to.is_avro) {
        json_add_name(to.out, name);
    } else if (utf8_is_valid(name)) {
        emit_bytes(to, name);
    } else {
        char *raw = xmemdup(name.data, name.size);
        char *spelled = utf8_name(raw);

        emit_bytes(to, bytes_of(spelled));
        free(spelled);
        free(raw);
    }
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
        bits = single ? FLOAT4_NAN_BITS : FLOAT8_NAN_BITS;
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
