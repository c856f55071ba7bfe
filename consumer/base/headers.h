/* The headers of a record: a list of names and values, each of which may be any bytes. */
#ifndef WALFERRY_BASE_HEADERS_H
#define WALFERRY_BASE_HEADERS_H

#include "base/buffer.h"

/* All zeroes is an empty list. */
typedef struct Headers {
    size_t count;
    Buffer bytes;  /* each header's name and then its value, with nothing between them */
    Buffer starts; /* for each header, the size_t offsets in `bytes` of its name and its value */
} Headers;

typedef struct Header {
    Bytes name;
    Bytes value;
} Header;

/* Adds a header. Its value is all that is appended to the returned buffer before the next call. */
static inline Buffer *headers_add(Headers *headers, Bytes name)
{
    size_t starts[] = {headers->bytes.size, headers->bytes.size + name.size};

    buffer_add(&headers->starts, starts, sizeof(starts));
    buffer_add(&headers->bytes, name.data, name.size);
    headers->count++;
    return &headers->bytes;
}

/* The highest bit of a value's offset says that there is no value, not even an empty one. */
#define HEADER_IS_NULL (~(SIZE_MAX >> 1))

static inline void headers_add_null(Headers *headers, Bytes name)
{
    (void)headers_add(headers, name);
    ((size_t *)headers->starts.data)[2 * headers->count - 1] |= HEADER_IS_NULL;
}

/* The data of a missing value is NULL. */
static inline Header headers_get(const Headers *headers, size_t index)
{
    const size_t *starts = (const size_t *)headers->starts.data + 2 * index;
    size_t end = index + 1 < headers->count ? starts[2] : headers->bytes.size;
    size_t middle = starts[1] & ~HEADER_IS_NULL;

    return (Header){{headers->bytes.data + starts[0], middle - starts[0]},
                    {middle == starts[1] ? headers->bytes.data + middle : NULL, end - middle}};
}

static inline bool headers_find(const Headers *headers, const char *name, Bytes *value)
{
    for (size_t i = 0; i < headers->count; i++) {
        if (bytes_equal(headers_get(headers, i).name, bytes_of(name))) {
            *value = headers_get(headers, i).value;
            return true;
        }
    }
    return false;
}

static inline void headers_keep_first(Headers *headers, size_t count)
{
    if (count >= headers->count)
        return;
    headers->bytes.size = ((const size_t *)headers->starts.data)[2 * count];
    headers->starts.size = 2 * count * sizeof(size_t);
    headers->count = count;
}

static inline void headers_free(Headers *headers)
{
    buffer_free(&headers->bytes);
    buffer_free(&headers->starts);
    headers->count = 0;
}

#endif
