#include "fuzz.h"

#include <jansson.h>
#include <stdio.h>

#define SEPARATOR "\xff|next|" /* as in seeds.py */

bool next_part(Bytes *input, Bytes *part)
{
    const uint8_t *end;
    size_t size;

    free((void *)part->data);
    *part = (Bytes){0};
    if (input->size == 0)
        return false;
    end = memmem(input->data, input->size, SEPARATOR, strlen(SEPARATOR));
    size = end != NULL ? (size_t)(end - input->data) : input->size;
    if (size > 0)
        *part = (Bytes){memcpy(xcalloc(size, 1), input->data, size), size};
    size += end != NULL ? strlen(SEPARATOR) : 0;
    *input = (Bytes){input->data + size, input->size - size};
    return true;
}

void check_json(Bytes text)
{
    /* JSON allows what Jansson has no room for: integers past 2^63, and NUL in a member's name. */
    size_t flags = JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL;
    json_error_t error;
    json_t *parsed = json_loadb((const char *)text.data, text.size, flags, &error);

    if (parsed == NULL && json_error_code(&error) != json_error_null_byte_in_key) {
        (void)fprintf(stderr, "not JSON (%s): %.*s\n", error.text, (int)text.size, text.data);
        abort();
    }
    assert(memchr(text.data, '\n', text.size) == NULL);
    json_decref(parsed);
}
