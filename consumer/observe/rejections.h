/* Messages that the plugin skipped. Any role can write them, so they must not flood the log. */
#ifndef WALFERRY_OBSERVE_REJECTIONS_H
#define WALFERRY_OBSERVE_REJECTIONS_H

#include "base/buffer.h"
#include "base/lsn.h"

/* Counts one, and logs the first few and then one a minute. For the publishing thread. */
void rejection_note(Lsn commit_lsn, Bytes reason);

/* Since the process started; one that is read again after a failure counts again. Any thread. */
uint64_t rejection_count(void);

#endif
