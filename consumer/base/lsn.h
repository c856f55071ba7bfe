/* Positions in the WAL. */
#ifndef WALFERRY_BASE_LSN_H
#define WALFERRY_BASE_LSN_H

#include <stdbool.h>
#include <stdint.h>

#include "base/memory.h"

typedef uint64_t Lsn;

/* printf("at " LSN_FORMAT, LSN_PARTS(lsn)) prints it as PostgreSQL does. */
#define LSN_FORMAT "%X/%X"
#define LSN_PARTS(lsn) (unsigned)((lsn) >> 32), (unsigned)(lsn)

bool lsn_parse(const char *text, Lsn *lsn) MUST_CHECK;

static inline Lsn lsn_max(Lsn a, Lsn b)
{
    return a > b ? a : b;
}

#endif
