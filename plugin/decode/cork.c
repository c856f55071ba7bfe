/*
 * cork.c
 *		Lets the kernel gather a walsender's small writes while more WAL is waiting.
 *
 * A walsender sends each transaction as a TCP segment of its own, which takes about half of its
 * time when transactions are small. We cannot hold a frame back ourselves, since a plugin has no
 * callback in which to send it later. TCP_CORK has the kernel do that, and changes no byte.
 *
 * The socket is corked only while much WAL is waiting, so a lone commit never waits. That WAL may
 * hold nothing for us, so a timer removes the cork after a millisecond, whatever the walsender is
 * doing then.
 */
#include "postgres.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "libpq/libpq-be.h"
#include "replication/walsender.h"
#include "utils/timeout.h"

#include "compat.h"
#include "decode/cork.h"

#define BACKLOG_BYTES ((XLogRecPtr) 64 * 1024)
#define CORK_MILLISECONDS 1

static volatile sig_atomic_t is_corked = false;

static bool
set_cork(int value)
{
	return setsockopt(MyProcPort->sock, IPPROTO_TCP, TCP_CORK, &value, sizeof(value)) == 0;
}

/* This runs in a signal handler. If it fails, the kernel sends what it holds within 200 ms. */
static void
uncork(void)
{
	int save_errno = errno;

	(void) set_cork(0);
	is_corked = false;
	errno = save_errno;
}

void
cork_if_behind(LogicalDecodingContext *ctx)
{
	static TimeoutId timer = MAX_TIMEOUTS;

	if (!am_walsender || MyProcPort->laddr.addr.ss_family == AF_UNIX)
		return;
	if (is_corked && get_timeout_active(timer))
		return;
	if (compat_decodable_end() < ctx->reader->EndRecPtr + BACKLOG_BYTES)
	{
		/* An error that ended an earlier stream has cancelled the timer. */
		if (is_corked)
			uncork();
		return;
	}
	if (timer == MAX_TIMEOUTS)
		timer = RegisterTimeout(USER_TIMEOUT, uncork);
	is_corked = set_cork(1);
	enable_timeout_after(timer, CORK_MILLISECONDS);
}
