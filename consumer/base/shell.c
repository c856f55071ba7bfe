#include "base/shell.h"

#include <stdarg.h>
#include <stdlib.h>

void shell_add_word(Buffer *out, const char *format, ...)
{
    va_list arguments;
    char *text;

    va_start(arguments, format);
    text = xvprintf(format, arguments);
    va_end(arguments);
    buffer_add_char(out, '\'');
    for (const char *at = text; *at != '\0'; at++) {
        if (*at == '\'')
            buffer_add_text(out, "'\\''");
        else
            buffer_add_char(out, *at);
    }
    buffer_add_char(out, '\'');
    free(text);
}
