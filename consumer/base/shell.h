/* Quotes text for the commands that walferry suggests. */
#ifndef WALFERRY_BASE_SHELL_H
#define WALFERRY_BASE_SHELL_H

#include "base/buffer.h"

/* Adds the formatted text as one word of a POSIX shell, whatever characters it has. */
void shell_add_word(Buffer *out, const char *format, ...) PRINTF_LIKE(2, 3);

#endif
