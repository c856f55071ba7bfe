#include "observe/rejections.h"

#include <inttypes.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "observe/log.h"

enum { ALWAYS_LOGGED = 10, REASON_SHOWN = 200 };

#define LOG_INTERVAL SECONDS(60)

static atomic_uint_least64_t total;
static Millis logged_at;

void rejection_note(Lsn commit_lsn, Bytes reason)
{
    uint64_t count = atomic_fetch_add(&total, 1) + 1;
    Millis now = clock_now();

    if (count > ALWAYS_LOGGED && now < logged_at + LOG_INTERVAL)
        return;
    logged_at = now;
    log_warning(
        "skipped a message at " LSN_FORMAT ": %.*s (%" PRIu64 " so far%s)", LSN_PARTS(commit_lsn),
        (int)(reason.size < REASON_SHOWN ? reason.size : REASON_SHOWN), (const char *)reason.data,
        count, count < ALWAYS_LOGGED ? "" : "; at most one a minute is logged");
}

uint64_t rejection_count(void)
{
    return atomic_load(&total);
}
