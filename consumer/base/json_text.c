#include "base/json_text.h"

#include "base/number_text.h"
#include "base/text.h"

static const char hex_digits[] = "0123456789abcdef";

static inline bool is_plain(uint8_t byte)
{
    return byte >= ' ' && byte < 0x7f && byte != '"' && byte != '\\';
}

/* Tests eight bytes at once as is_plain() does. Each term sets the top bit of a byte that fails. */
static inline bool are_plain(const uint8_t *bytes)
{
    const uint64_t ones = UINT64_C(0x0101010101010101);
    uint64_t word;
    uint64_t failed;

    memcpy(&word, bytes, sizeof(word));
    failed = word | (word + ones) | (word - ones * ' ') | ((word ^ ones * '"') - ones) |
             ((word ^ ones * '\\') - ones);
    return (failed & ones * 0x80) == 0;
}

static void add_escape(Buffer *out, uint8_t code_point)
{
    static const char characters[] = "\"\\\b\f\n\r\t";
    static const char letters[] = "\"\\bfnrt";
    const char *found = memchr(characters, code_point, sizeof(characters) - 1);

    if (found != NULL) {
        buffer_add_char(out, '\\');
        buffer_add_char(out, letters[found - characters]);
    } else {
        buffer_add_text(out, "\\u00");
        json_add_hex(out, (Bytes){&code_point, 1});
    }
}

/* Returns how many bytes it took: all of them, or those before the first that is not UTF-8. */
static size_t add_valid_prefix(Buffer *out, Bytes text)
{
    size_t copied = 0;
    size_t next = 0;

    while (next < text.size) {
        const uint8_t *at = text.data + next;
        size_t length;

        if (text.size - next >= 8 && are_plain(at)) {
            next += 8;
            continue;
        }
        if (is_plain(*at)) {
            next++;
            continue;
        }
        length = utf8_character_length(at, text.size - next);
        if (length == 0)
            break;
        /* The second byte of a C1 control equals its code point. */
        if (length == 1 || (at[0] == 0xc2 && at[1] < 0xa0)) {
            buffer_add(out, text.data + copied, next - copied);
            add_escape(out, at[length - 1]);
            copied = next + length;
        }
        next += length;
    }
    if (next > copied)
        buffer_add(out, text.data + copied, next - copied);
    return next;
}

bool json_add_string(Buffer *out, Bytes text)
{
    buffer_add_char(out, '"');
    if (add_valid_prefix(out, text) < text.size)
        return false;
    buffer_add_char(out, '"');
    return true;
}

void json_add_name(Buffer *out, Bytes name)
{
    buffer_add_char(out, '"');
    for (size_t taken; (taken = add_valid_prefix(out, name)) < name.size;) {
        buffer_add_text(out, "\\\\x");
        json_add_hex(out, (Bytes){name.data + taken, 1});
        name = (Bytes){name.data + taken + 1, name.size - taken - 1};
    }
    buffer_add_char(out, '"');
}

void json_add_hex(Buffer *out, Bytes bytes)
{
    uint8_t *at = buffer_room(out, 2 * bytes.size);

    for (size_t i = 0; i < bytes.size; i++) {
        *at++ = (uint8_t)hex_digits[bytes.data[i] >> 4];
        *at++ = (uint8_t)hex_digits[bytes.data[i] & 0xf];
    }
    buffer_end_at(out, at);
}

void json_add_bytes_object(Buffer *out, Bytes bytes)
{
    buffer_add_text(out, "{\"bytes\":\"\\\\x");
    json_add_hex(out, bytes);
    buffer_add_text(out, "\"}");
}

void json_add_unsigned(Buffer *out, uint64_t number)
{
    buffer_end_at(out, put_unsigned(buffer_room(out, NUMBER_ROOM), number));
}

void json_add_signed(Buffer *out, int64_t number)
{
    buffer_end_at(out, put_signed(buffer_room(out, NUMBER_ROOM), number));
}
