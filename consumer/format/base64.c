#include "format/base64.h"

static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

void base64_encode(Buffer *out, Bytes data)
{
    uint8_t *at = buffer_room(out, (data.size + 2) / 3 * 4);

    for (size_t i = 0; i < data.size; i += 3) {
        size_t left = data.size - i;
        uint32_t group = 0;

        for (size_t j = 0; j < 3; j++)
            group = group << 8 | (j < left ? data.data[i + j] : 0);
        for (size_t j = 0; j < 4; j++)
            *at++ = (uint8_t)(j <= left ? alphabet[group >> (18 - 6 * j) & 0x3f] : '=');
    }
    buffer_end_at(out, at);
}

bool base64_decode(Buffer *out, Bytes text)
{
    uint8_t *at = buffer_room(out, text.size / 4 * 3);
    uint32_t group = 0;
    int bits = 0;

    if (text.size % 4 != 0)
        return false;
    for (int i = 0; i < 2 && text.size > 0 && text.data[text.size - 1] == '='; i++)
        text.size--;
    for (size_t i = 0; i < text.size; i++) {
        const char *found = memchr(alphabet, text.data[i], sizeof(alphabet) - 1);

        if (found == NULL)
            return false;
        group = group << 6 | (uint32_t)(found - alphabet);
        bits += 6;
        if (bits >= 8) {
            bits -= 8;
            *at++ = (uint8_t)(group >> bits);
        }
    }
    buffer_end_at(out, at);
    return true;
}
