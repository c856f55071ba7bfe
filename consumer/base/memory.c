#include "base/memory.h"

#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <syslog.h>
#include <unistd.h>

#include "base/journal.h"

void *allocated(void *pointer)
{
    if (pointer == NULL) {
        (void)fputs(journal_prefix(LOG_ERR), stderr);
        (void)fputs("walferry: out of memory; raise its limit or lower source.max_row_size\n",
                    stderr);
        _exit(1);
    }
    return pointer;
}

void *xcalloc(size_t count, size_t size)
{
    return allocated(calloc(count > 0 ? count : 1, size));
}

void *xrealloc(void *pointer, size_t count, size_t size)
{
    return allocated(reallocarray(pointer, count > 0 ? count : 1, size));
}

char *xstrdup(const char *text)
{
    return allocated(strdup(text));
}

char *xmemdup(const void *data, size_t size)
{
    char *copy = allocated(malloc(size + 1));

    if (size > 0)
        memcpy(copy, data, size);
    copy[size] = '\0';
    return copy;
}

char *xvprintf(const char *format, va_list arguments)
{
    char *text;

    return allocated(vasprintf(&text, format, arguments) >= 0 ? text : NULL);
}

char *xprintf(const char *format, ...)
{
    va_list arguments;
    char *text;

    va_start(arguments, format);
    text = xvprintf(format, arguments);
    va_end(arguments);
    return text;
}

void print_to(char *out, size_t size, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    if (vsnprintf(out, size, format, arguments) < 0)
        out[0] = '\0';
    va_end(arguments);
}

/*
 * glibc leaves megabytes free at the top of a thread's arena, where malloc_trim() does not reach,
 * and after a reconnect hands the arenas to the new threads in another order. So each would in time
 * grow to the size of the busiest thread's. Our threads free each other's memory anyway, and one
 * arena for all of them measures no slower.
 */
void memory_limit_arenas(void)
{
#ifdef M_ARENA_MAX
    (void)mallopt(M_ARENA_MAX, 1); /* fails only under another allocator */
#endif
}

void memory_give_back(void)
{
#ifdef __GLIBC__
    (void)malloc_trim(0); /* says only whether there was any */
#endif
}
