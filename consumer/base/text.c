#include "base/text.h"

#include "base/utf8.h"

void add_spelled(Buffer *out, Bytes text, const char *kept)
{
    for (size_t at = 0; at < text.size;) {
        const uint8_t *c = text.data + at;
        size_t length = utf8_character_length(c, text.size - at);

        if (length == 0 || *c == 0x7f || *c == '\0' || (*c < 0x20 && strchr(kept, *c) == NULL))
            buffer_printf(out, "\\x%02x", *c);
        else if (*c == 0xc2 && c[1] <= 0x9f)
            buffer_printf(out, "\\u%04x", c[1]); /* terminals obey these too */
        else
            buffer_add(out, c, length);
        at += length > 0 ? length : 1;
    }
}

void add_printable(Buffer *line, const char *message)
{
    for (;;) {
        size_t length = strcspn(message, "\n\t");

        add_spelled(line, (Bytes){(const uint8_t *)message, length}, "");
        message += length;
        if (*message == '\0' || *++message == '\0')
            return;
        if (line->size > 0 && line->data[line->size - 1] != ' ')
            buffer_add_char(line, ' ');
    }
}
