#include "base/lsn.h"

#include <stdlib.h>
#include <string.h>

/* Returns what follows `terminator`, or NULL unless one to eight hex digits come before it. */
static const char *parse_half(const char *text, char terminator, Lsn *half)
{
    size_t digits = strspn(text, "0123456789abcdefABCDEF");

    if (digits == 0 || digits > 8 || text[digits] != terminator)
        return NULL;
    *half = strtoull(text, NULL, 16);
    return text + digits + 1;
}

bool lsn_parse(const char *text, Lsn *lsn)
{
    Lsn high;
    Lsn low;

    text = parse_half(text, '/', &high);
    if (text == NULL || parse_half(text, '\0', &low) == NULL)
        return false;
    *lsn = high << 32 | low;
    return true;
}
