#include "format/debezium/respell.h"

#include <stdlib.h>

/*
 * We escape every control as \u00xx. Kafka Connect's Jackson writes capitals, and leaves DEL and C1
 * as they are. Any other escape is one that an outbox's payload came with, and is kept.
 */
static size_t respell_escape(Buffer *out, const uint8_t *at)
{
    enum { UNICODE_ESCAPE = sizeof("\\u0000") - 1 };
    char digits[sizeof("0000")] = "";
    unsigned long code;

    if (at[1] != 'u') {
        buffer_add(out, at, 2);
        return 2;
    }
    memcpy(digits, at + 2, sizeof(digits) - 1);
    code = strtoul(digits, NULL, 16);
    if (code < ' ')
        buffer_printf(out, "\\u%04lX", code);
    else if (code == 0x7f)
        buffer_add_char(out, (char)code);
    else if (code >= 0x80 && code <= 0x9f)
        buffer_add(out, (uint8_t[]){0xc2, (uint8_t)code}, 2);
    else
        buffer_add(out, at, UNICODE_ESCAPE);
    return UNICODE_ESCAPE;
}

static size_t respell_as_surrogates(Buffer *out, const uint8_t *at)
{
    uint32_t code = at[0] & 0x07;

    for (int i = 1; i < 4; i++)
        code = code << 6 | (at[i] & 0x3f);
    code -= 0x10000;
    buffer_printf(out, "\\u%04X\\u%04X", 0xd800 + (code >> 10), 0xdc00 + (code & 0x3ff));
    return 4;
}

void debezium_respell(Buffer *json)
{
    Buffer out = {0};
    size_t next = 0;

    while (next < json->size && json->data[next] != '\\' && json->data[next] < 0xf0)
        next++;
    if (next == json->size)
        return;
    buffer_add(&out, json->data, next);
    while (next < json->size) {
        const uint8_t *at = json->data + next;

        if (*at == '\\')
            next += respell_escape(&out, at);
        else if (*at >= 0xf0)
            next += respell_as_surrogates(&out, at);
        else
            buffer_add_char(&out, (char)json->data[next++]);
    }
    buffer_free(json);
    *json = out;
}
