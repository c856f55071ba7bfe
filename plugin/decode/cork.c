/*
 * cork.c
 *		Lets the kernel gather a walsender's small writes while more WAL is waiting.
 *
 * A walsender sends each transaction as a TCP segment of its own, which is costly when transactions
 * are small. We cannot hold a frame back ourselves, since a plugin has no callback in which to send
 * it later. TCP_CORK has the kernel do that. It works below TLS, and changes no byte.
 *
 * The cork is put in only while much WAL is waiting, so a lone commit never waits. That WAL may
 * hold nothing for us, so a timer removes the cork after a millisecond, whatever the walsender is
 * doing then.
 *
 * The invariant is that a corked socket has a timer running. An error makes the server cancel all
 * timers, and the session can go on with other commands, so an error must remove the cork too.
 */
#include "postgres.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "libpq/libpq-be.h"
#include "replication/walsender.h"
#include "utils/memutils.h"
#include "utils/timeout.h"

#include "compat.h"
#include "decode/cork.h"

#define BACKLOG_BYTES ((XLogRecPtr) 64 * 1024)
#define CORK_MILLISECONDS 1

static volatile sig_atomic_t is_corked = false;

/* This is true while ErrorContext holds our callback, which the server drops as it calls it. */
static bool is_watching_errors = false;

static bool
set_cork(int value)
{
	return setsockopt(MyProcPort->sock, IPPROTO_TCP, TCP_CORK, &value, sizeof(value)) == 0;
}

/*
 * The timer calls this in a signal handler, where setsockopt() is safe. If that fails, the kernel
 * still sends what it holds within 200 ms.
 */
static void
uncork(void)
{
	int save_errno = errno;

	(void) set_cork(0);
	is_corked = false;
	errno = save_errno;
}

static void
on_error(void *arg pg_attribute_unused())
{
	is_watching_errors = false;
	if (is_corked)
		uncork();
}

/*
 * The server skips a plugin's shutdown callback after an error, and may keep the decoding context
 * until its next command. But it always resets ErrorContext before it is ready for that command.
 */
static void
watch_errors(void)
{
	static MemoryContextCallback callback = {.func = on_error};

	if (!is_watching_errors)
		MemoryContextRegisterResetCallback(ErrorContext, &callback);
	is_watching_errors = true;
}

void
cork_if_behind(LogicalDecodingContext *ctx)
{
	/* A process has few timers and cannot give one back, so all of its streams share this one. */
	static TimeoutId timer = MAX_TIMEOUTS;

	if (is_corked || !am_walsender || MyProcPort->laddr.addr.ss_family == AF_UNIX)
		return;
	if (compat_decodable_end() < ctx->reader->EndRecPtr + BACKLOG_BYTES)
		return;

	if (timer == MAX_TIMEOUTS)
		timer = RegisterTimeout(USER_TIMEOUT, uncork);
	watch_errors();
	if (!set_cork(1))
		return;
	is_corked = true;
	enable_timeout_after(timer, CORK_MILLISECONDS);
}
