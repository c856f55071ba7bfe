#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <zlib.h>

enum { FIRST_CAPACITY = 256, KEPT_CAPACITY = 2 * 1024 * 1024 };

uint32_t bytes_crc32(Bytes bytes)
{
    return (uint32_t)crc32_z(0, bytes.data, bytes.size);
}

uint64_t bytes_hash(uint64_t hash, Bytes bytes)
{
    for (size_t i = 0; i < bytes.size; i++)
        hash = (hash ^ bytes.data[i]) * UINT64_C(0x100000001b3);
    return hash;
}

void buffer_grow(Buffer *buffer, size_t more)
{
    size_t capacity = buffer->capacity > 0 ? buffer->capacity : FIRST_CAPACITY;

    while (capacity <= buffer->size + more)
        capacity *= 2;
    buffer->data = xrealloc(buffer->data, capacity, 1);
    buffer->capacity = capacity;
}

void buffer_printf(Buffer *buffer, const char *format, ...)
{
    size_t wanted = 64;

    for (;;) {
        char *room = (char *)buffer_room(buffer, wanted);
        va_list arguments;
        int length;

        va_start(arguments, format);
        length = vsnprintf(room, wanted + 1, format, arguments);
        va_end(arguments);
        if (length < 0)
            abort(); /* only a wrong format string can cause this */
        if ((size_t)length <= wanted) {
            buffer->size += (size_t)length;
            return;
        }
        wanted = (size_t)length;
    }
}

const char *buffer_text(Buffer *buffer)
{
    *buffer_room(buffer, 0) = '\0';
    return (const char *)buffer->data;
}

char *buffer_take_text(Buffer *buffer)
{
    char *text = (char *)buffer_text(buffer);

    *buffer = (Buffer){0};
    return text;
}

void buffer_reset(Buffer *buffer)
{
    if (buffer->capacity > KEPT_CAPACITY)
        buffer_free(buffer);
    buffer->size = 0;
}

void buffer_free(Buffer *buffer)
{
    free(buffer->data);
    *buffer = (Buffer){0};
}
