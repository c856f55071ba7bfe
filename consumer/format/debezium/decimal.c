/* Decimal text as Java's BigDecimal has it: a scale, and an integer in two's complement. */
#include "format/debezium/literal.h"

#include <stdlib.h>

/* PostgreSQL's limits, which bound the work here. */
enum { MAX_DIGITS = 131072 + 16383, MAX_SCALE = 16383 };
enum { LIMB_DIGITS = 9, LIMB_BYTES = 4, SMALL_LIMBS = 16 };

typedef struct Digits {
    Bytes text;
    bool negative;
    int64_t count;
    int64_t decimals;
    int64_t trailing_zeroes;
} Digits;

static bool is_digit(uint8_t byte)
{
    return byte >= '0' && byte <= '9';
}

static bool measure(Bytes text, Digits *digits)
{
    bool after_point = false;

    *digits = (Digits){.text = text, .negative = text.size > 0 && text.data[0] == '-'};
    for (size_t i = digits->negative; i < text.size; i++) {
        uint8_t byte = text.data[i];

        if (is_digit(byte)) {
            digits->count++;
            digits->decimals += after_point;
            digits->trailing_zeroes = byte == '0' ? digits->trailing_zeroes + 1 : 0;
        } else if (byte == '.' && !after_point) {
            after_point = true;
        } else if (byte != '$' && byte != ',') {
            return false;
        }
    }
    return digits->count > 0 && digits->count <= MAX_DIGITS;
}

/* Returns how many limbs are in use afterwards. The least significant comes first. */
static size_t multiply_and_add(uint32_t *limbs, size_t used, uint32_t factor, uint64_t carry)
{
    for (size_t i = 0; i < used; i++, carry >>= 32) {
        carry += (uint64_t)limbs[i] * factor;
        limbs[i] = (uint32_t)carry;
    }
    if (carry != 0)
        limbs[used++] = (uint32_t)carry;
    return used;
}

/* The first `count` digits, and zeroes where there are fewer. */
static size_t read_limbs(Bytes text, int64_t count, uint32_t *limbs)
{
    size_t used = 0;
    size_t next = 0;

    while (count > 0) {
        uint32_t factor = 1;
        uint32_t group = 0;

        for (int i = 0; i < LIMB_DIGITS && count > 0; i++, count--, factor *= 10) {
            while (next < text.size && !is_digit(text.data[next]))
                next++;
            group = group * 10 + (next < text.size ? (uint32_t)(text.data[next++] - '0') : 0);
        }
        used = multiply_and_add(limbs, used, factor, group);
    }
    return used;
}

/* The limbs must end in a zero, which is room for the sign. */
static Bytes to_twos_complement(const uint32_t *limbs, size_t count, bool negative, uint8_t *bytes)
{
    size_t size = count * LIMB_BYTES;
    uint32_t carry = negative;

    for (size_t i = 0; i < size; i++, carry >>= 8) {
        uint8_t byte = (uint8_t)(limbs[i / LIMB_BYTES] >> 8 * (i % LIMB_BYTES));

        carry += negative ? (uint8_t)~byte : byte;
        bytes[size - 1 - i] = (uint8_t)carry;
    }
    for (; size > 1 && bytes[0] == (bytes[1] < 0x80 ? 0 : 0xff); size--)
        bytes++;
    return (Bytes){bytes, size};
}

static void add_unscaled(Emitter to, const Digits *digits, int64_t scale)
{
    int64_t count = digits->count - digits->decimals + scale;
    size_t room = (count > 0 ? (size_t)count : 0) / LIMB_DIGITS + 2;
    uint32_t small[2 * SMALL_LIMBS] = {0};
    uint32_t *limbs = room <= SMALL_LIMBS ? small : xcalloc(2 * room, sizeof(uint32_t));
    size_t used = read_limbs(digits->text, count, limbs);

    emit_bytes(to,
               to_twos_complement(limbs, used + 1, digits->negative, (uint8_t *)(limbs + room)));
    if (limbs != small)
        free(limbs);
}

bool debezium_add_decimal(Emitter to, Bytes text, int32_t scale)
{
    Digits digits;

    if (!measure(text, &digits) || scale > MAX_SCALE ||
        (digits.decimals - scale > digits.trailing_zeroes && digits.trailing_zeroes < digits.count))
        return false;
    add_unscaled(to, &digits, scale);
    return true;
}

bool debezium_add_variable_decimal(Emitter to, Bytes text)
{
    Digits digits;
    int64_t scale;

    if (!measure(text, &digits))
        return false;
    scale = digits.decimals > digits.trailing_zeroes ? digits.decimals - digits.trailing_zeroes : 0;
    emit_json(to, "{\"scale\":");
    emit_integer(to, scale);
    emit_json(to, ",\"value\":");
    add_unscaled(to, &digits, scale);
    emit_json(to, "}");
    return true;
}
