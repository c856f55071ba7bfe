/*
 * session.c
 *		LISTEN and UNLISTEN in a session on a hot standby.
 *
 * The session becomes a real listener, which needs no XID, and so stays one after a promotion. The
 * server keeps its list of channels private, so those from during recovery are mirrored here.
 *
 * The worker sends the server's own notify interrupt. The server puts it off until the session is
 * idle and outside a transaction, and then reads its own queue in an empty transaction. We deliver
 * at the end of that one, which leaves the socket, TLS and timeouts to the server.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "commands/async.h"
#include "lib/ilist.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "tcop/utility.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "standby/delivery.h"
#include "standby/ring.h"
#include "standby/session.h"
#include "standby/worker.h"

typedef enum ActionKind
{
	ACTION_LISTEN,
	ACTION_UNLISTEN,
	ACTION_UNLISTEN_ALL
} ActionKind;

/* A LISTEN moves from `actions` to `listens` as it is, because a commit must not allocate. */
typedef struct Action
{
	dlist_node node;
	ActionKind kind;
	SubTransactionId subtransaction;
	XLogRecPtr since; /* the replay position when the LISTEN committed */
	char channel[NAMEDATALEN];
} Action;

static dlist_head actions = DLIST_STATIC_INIT(actions);
/* Between transactions, the session has joined the ring if and only if this has entries. */
static dlist_head listens = DLIST_STATIC_INIT(listens);

static ProcessUtility_hook_type previous_utility_hook;

static void
remove_action(Action *action)
{
	dlist_delete(&action->node);
	pfree(action);
}

static Action *
find_listen(const char *channel)
{
	dlist_iter iter;

	dlist_foreach(iter, &listens)
	{
		Action *listen = dlist_container(Action, node, iter.cur);

		if (strcmp(listen->channel, channel) == 0)
			return listen;
	}
	return NULL;
}

/* The worker trails replay, so the ring can hold commits from before the LISTEN. */
static bool
is_wanted(const char *channel, XLogRecPtr commit_lsn)
{
	const Action *listen = find_listen(channel);

	return listen != NULL && commit_lsn > listen->since;
}

static void
commit_action(Action *action)
{
	Action *listen = find_listen(action->channel);

	if (action->kind == ACTION_LISTEN && listen == NULL)
	{
		/* We joined the ring before this, so we will read every later commit. */
		action->since = GetXLogReplayRecPtr(NULL);
		dlist_delete(&action->node);
		dlist_push_tail(&listens, &action->node);
		return;
	}

	if (action->kind == ACTION_UNLISTEN && listen != NULL)
		remove_action(listen);
	while (action->kind == ACTION_UNLISTEN_ALL && !dlist_is_empty(&listens))
		remove_action(dlist_head_element(Action, node, &listens));
	remove_action(action);
}

static void
end_transaction(void (*end_action)(Action *))
{
	dlist_mutable_iter iter;

	dlist_foreach_modify(iter, &actions) end_action(dlist_container(Action, node, iter.cur));

	/* The server ignores the interrupt once it has no channels, so we would never read again. */
	if (dlist_is_empty(&listens))
		ring_leave();
}

/*
 * Whether this is the notify interrupt's transaction, or another that holds nothing for which
 * replay could wait. After a promotion the interrupt's takes a snapshot if it has native
 * notifications too; a client's own is then told apart by the interrupt that it has put off.
 */
static bool
is_time_to_deliver(void)
{
	if (debug_query_string != NULL || proc_exit_inprogress)
		return false;
	return !FirstSnapshotSet || (!RecoveryInProgress() && !notifyInterruptPending);
}

static void
on_transaction(XactEvent event, void *arg pg_attribute_unused())
{
	if (event == XACT_EVENT_PRE_COMMIT)
	{
		if (!dlist_is_empty(&actions))
			ring_join();
		else if (!dlist_is_empty(&listens) && is_time_to_deliver())
			delivery_drain(is_wanted);
	}
	else if (event == XACT_EVENT_COMMIT)
		end_transaction(commit_action);
	else if (event == XACT_EVENT_ABORT)
		end_transaction(remove_action);
}

/* Subtransaction IDs only rise, so the newest actions are those of this one and its children. */
static void
on_subtransaction(SubXactEvent event, SubTransactionId subtransaction,
				  SubTransactionId parent pg_attribute_unused(), void *arg pg_attribute_unused())
{
	while (event == SUBXACT_EVENT_ABORT_SUB && !dlist_is_empty(&actions))
	{
		Action *newest = dlist_tail_element(Action, node, &actions);

		if (newest->subtransaction < subtransaction)
			break;
		remove_action(newest);
	}
}

static void
add_action(ActionKind kind, const char *channel)
{
	static bool callbacks_are_registered = false;
	Action *action;

	if (kind != ACTION_LISTEN && dlist_is_empty(&listens) && dlist_is_empty(&actions))
		return;
	if (!callbacks_are_registered)
	{
		RegisterXactCallback(on_transaction, NULL);
		RegisterSubXactCallback(on_subtransaction, NULL);
		callbacks_are_registered = true;
	}

	action = MemoryContextAllocZero(TopMemoryContext, sizeof(Action));
	action->kind = kind;
	action->subtransaction = GetCurrentSubTransactionId();
	if (channel != NULL)
		strlcpy(action->channel, channel, sizeof(action->channel));
	dlist_push_tail(&actions, &action->node);
}

/* All of the server's checks on LISTEN, but for the one on recovery. */
static void
listen_during_recovery(const char *channel)
{
	PreventCommandIfParallelMode("LISTEN");
	if (InSecurityRestrictedOperation())
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("cannot execute LISTEN within security-restricted operation")));
	if (MyBackendType != B_BACKEND)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("cannot execute LISTEN within a background process")));

	/* The session would wait for ever, and not know why. */
	if (!worker_is_registered)
		ereport(ERROR, (errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
						errmsg("cannot execute LISTEN without walferry's background worker"),
						errhint("Raise max_worker_processes on this standby, and restart it.")));

	Async_Listen(channel);
	add_action(ACTION_LISTEN, channel);
}

static void
process_utility(PlannedStmt *plan, const char *query, bool read_only_tree,
				ProcessUtilityContext context, ParamListInfo params, QueryEnvironment *environment,
				DestReceiver *destination, QueryCompletion *completion)
{
	Node *statement = plan->utilityStmt;
	/* Looked at first: a statement such as ROLLBACK or CALL can free its own tree. */
	bool is_unlisten = IsA(statement, UnlistenStmt);
	bool is_discard =
		IsA(statement, DiscardStmt) && castNode(DiscardStmt, statement)->target == DISCARD_ALL;

	if (IsA(statement, ListenStmt) && RecoveryInProgress())
	{
		listen_during_recovery(castNode(ListenStmt, statement)->conditionname);
		return;
	}

	(previous_utility_hook != NULL ? previous_utility_hook : standard_ProcessUtility)(
		plan, query, read_only_tree, context, params, environment, destination, completion);

	if (is_unlisten)
	{
		const char *channel = castNode(UnlistenStmt, statement)->conditionname;

		add_action(channel != NULL ? ACTION_UNLISTEN : ACTION_UNLISTEN_ALL, channel);
	}
	else if (is_discard)
		add_action(ACTION_UNLISTEN_ALL, NULL);
}

void
session_init(void)
{
	previous_utility_hook = ProcessUtility_hook;
	ProcessUtility_hook = process_utility;
}
