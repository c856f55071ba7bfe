#include "format/layout.h"

#include "config/shaping.h"
#include "config/topics.h"

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

const Layout native_layout = {.spelling = SPELLING_ESCAPED,
                              .message_suffix = SUFFIX_MESSAGES,
                              .transaction_suffix = SUFFIX_TRANSACTIONS};

static void add_spelled_part(Buffer *out, Spelling spelling, const char *name)
{
    const char *kept = spelling == SPELLING_ESCAPED ? ALPHANUMERIC "_" : ALPHANUMERIC "._-";

    for (; *name != '\0'; name++) {
        uint8_t byte = (uint8_t)*name;

        if (strchr(kept, *name) != NULL)
            buffer_add_char(out, *name);
        else if (spelling == SPELLING_ESCAPED)
            buffer_printf(out, "-%02x", byte);
        else if (byte >= 0xf0) /* Java replaces each UTF-16 unit, and this character has two. */
            buffer_add_text(out, "__");
        else if ((byte & 0xc0) != 0x80)
            buffer_add_char(out, '_');
    }
}

void layout_add_table_name(const Layout *layout, const char *template, const char *prefix,
                           const Table *table, Buffer *out)
{
    Buffer schema = {0};
    Buffer name = {0};

    add_spelled_part(&schema, layout->spelling, layout_schema(layout, table));
    add_spelled_part(&name, layout->spelling, layout_name(layout, table));
    template_expand(template, topic_placeholders,
                    (const char *[]){prefix, buffer_text(&schema), buffer_text(&name)},
                    LENGTH_OF(topic_placeholders), out);
    buffer_free(&schema);
    buffer_free(&name);
}
