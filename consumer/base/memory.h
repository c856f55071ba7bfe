/*
 * Allocation that cannot fail. Out of memory, the process logs and exits 1: every exit is safe,
 * because a restart continues from the stored position.
 */
#ifndef WALFERRY_BASE_MEMORY_H
#define WALFERRY_BASE_MEMORY_H

#include <stdarg.h>
#include <stddef.h>

#define LENGTH_OF(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF_LIKE(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#define MUST_CHECK __attribute__((warn_unused_result))

/* Passes on what a library allocated, unless that is NULL. */
void *allocated(void *pointer) __attribute__((returns_nonnull));

void *xcalloc(size_t count, size_t size) __attribute__((returns_nonnull));
void *xrealloc(void *pointer, size_t count, size_t size) __attribute__((returns_nonnull));
char *xstrdup(const char *text) __attribute__((returns_nonnull));
/* Copies `size` bytes and adds a NUL. */
char *xmemdup(const void *data, size_t size) __attribute__((returns_nonnull));
char *xprintf(const char *format, ...) PRINTF_LIKE(1, 2) __attribute__((returns_nonnull));
char *xvprintf(const char *format, va_list arguments) PRINTF_LIKE(1, 0)
    __attribute__((returns_nonnull));

/* Keeps threads that come and go from growing the process. Call it before the first one starts. */
void memory_limit_arenas(void);

/* Returns to the system the free pages that lie between those in use. */
void memory_give_back(void);

/* Formats into a fixed array, cutting the text if it does not fit. */
void print_to(char *out, size_t size, const char *format, ...) PRINTF_LIKE(3, 4);

#endif
