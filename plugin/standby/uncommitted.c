/*
 * uncommitted.c
 *		Notifications whose transaction has not ended yet.
 *
 * They are kept by the XID of their record. That may be a subtransaction's, if a role wrote the
 * message itself; a commit record lists just the subtransactions that were not rolled back.
 *
 * The invariant is that memory stays within walferry.standby_pending_size, and that running out of
 * it costs time, but never a notification. For that, an XID is in one of three states:
 *
 *    copied       its Pending holds copies of its notifications
 *    in WAL       its Pending holds only the span of WAL from its first message to its last
 *    overflowed   it has no Pending, and shares one span with all other such XIDs
 *
 * Copies may use half of the limit. An XID whose next copy would pass that half drops its copies,
 * and is in WAL from then on. A new XID overflows if even its Pending would pass the whole limit.
 * At a commit, the copies are published if every XID of the transaction is in the first state.
 * Otherwise its spans are read from WAL again.
 *
 * For example, with a limit of 64 kB, transaction 700 sends 100 notifications of 1 kB. About 30 are
 * copied, and then the copies are freed. Transaction 701 sends one later, which is copied, and
 * published from memory when 701 commits. When 700 commits, its span is read again, and the
 * messages in it that have XID 700 are published.
 */
#include "postgres.h"

#include "access/transam.h"
#include "lib/ilist.h"
#include "miscadmin.h"
#include "nodes/pg_list.h"
#include "utils/builtins.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "standby/settings.h"
#include "standby/uncommitted.h"
#include "standby/wal.h"

/*
 * A stretch of WAL, given by the starts of its first and last records. Both are invalid if it is
 * empty.
 */
typedef struct Span
{
	XLogRecPtr first;
	XLogRecPtr last;
} Span;

typedef struct Pending
{
	TransactionId xid; /* hash key */
	bool all_copied;
	Span span;
	List *copies;    /* of RingEntry, each cut to its size */
	dlist_node node; /* in by_age */
} Pending;

/*
 * These costs include an allowance for the hash table's overhead, and for a list that grows by
 * doubling.
 */
#define PENDING_COST (sizeof(Pending) + 32)
#define COPY_COST(copy) (GetMemoryChunkSpace(copy) + 64)

static MemoryContext context;
static HTAB *by_xid;
static dlist_head by_age = DLIST_STATIC_INIT(by_age);
static Size used;

/* The messages of all overflowed XIDs lie in this span, and the XIDs in this range. */
static struct
{
	Span span;
	TransactionId oldest;
	TransactionId newest;
} overflow;

void
uncommitted_init(void)
{
	HASHCTL control = {.keysize = sizeof(TransactionId), .entrysize = sizeof(Pending)};

	/* NOLINTNEXTLINE(bugprone-implicit-widening-of-multiplication-result): the server's macro */
	context = AllocSetContextCreate(TopMemoryContext, "walferry pending", ALLOCSET_DEFAULT_SIZES);
	control.hcxt = context;
	by_xid = hash_create("walferry pending", 64, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

static bool
is_empty(Span span)
{
	return span.first == InvalidXLogRecPtr;
}

static void
widen(Span *span, Span other)
{
	span->first = is_empty(*span) ? other.first : Min(span->first, other.first);
	span->last = Max(span->last, other.last);
}

static bool
may_have_overflowed(TransactionId xid)
{
	return !is_empty(overflow.span) && TransactionIdFollowsOrEquals(xid, overflow.oldest) &&
		   TransactionIdPrecedesOrEquals(xid, overflow.newest);
}

static Pending *
find(TransactionId xid)
{
	return hash_search(by_xid, &xid, HASH_FIND, NULL);
}

static void
free_copies(Pending *pending)
{
	ListCell *cell;

	foreach (cell, pending->copies)
		used -= COPY_COST(lfirst(cell));
	list_free_deep(pending->copies);
	pending->copies = NIL;
}

void
uncommitted_add(TransactionId xid, const RingEntry *entry)
{
	Size limit = (Size) standby_pending_kb * 1024;
	Span place = {entry->message_lsn, entry->message_lsn};
	Pending *pending = find(xid);

	if (pending == NULL)
	{
		if (used + PENDING_COST > limit)
		{
			if (is_empty(overflow.span) || TransactionIdPrecedes(xid, overflow.oldest))
				overflow.oldest = xid;
			if (is_empty(overflow.span) || TransactionIdFollows(xid, overflow.newest))
				overflow.newest = xid;
			widen(&overflow.span, place);
			return;
		}
		pending = hash_search(by_xid, &xid, HASH_ENTER, NULL);
		*pending = (Pending){.xid = xid, .all_copied = true};
		dlist_push_tail(&by_age, &pending->node);
		used += PENDING_COST;
	}

	widen(&pending->span, place);
	if (pending->all_copied && used + entry->size <= limit / 2)
	{
		MemoryContext caller = MemoryContextSwitchTo(context);
		RingEntry *copy = memcpy(palloc(entry->size), entry, entry->size);

		pending->copies = lappend(pending->copies, copy);
		used += COPY_COST(copy);
		MemoryContextSwitchTo(caller);
	}
	else
	{
		pending->all_copied = false;
		free_copies(pending);
	}
}

static void
forget(Pending *pending)
{
	free_copies(pending);
	dlist_delete(&pending->node);
	used -= PENDING_COST;
	hash_search(by_xid, &pending->xid, HASH_REMOVE, NULL);
}

/* Returns the top-level XID for 0, and a subtransaction's for `i` from 1 to subxid_count. */
static TransactionId
nth_xid(const EndedTransaction *ended, int i)
{
	return i == 0 ? ended->xid : ended->subxids[i - 1];
}

static int
compare_places(const ListCell *a, const ListCell *b)
{
	XLogRecPtr left = ((const RingEntry *) lfirst(a))->message_lsn;
	XLogRecPtr right = ((const RingEntry *) lfirst(b))->message_lsn;

	return (left > right) - (left < right);
}

static void
publish_copies(List *copies, XLogRecPtr commit_lsn)
{
	ListCell *cell;

	list_sort(copies, compare_places);
	foreach (cell, copies)
	{
		RingEntry *copy = lfirst(cell);

		CHECK_FOR_INTERRUPTS();
		copy->commit_lsn = commit_lsn;
		ring_publish(copy);
	}
}

static void
publish_from_wal(const EndedTransaction *ended, Span span, XLogRecPtr commit_lsn)
{
	Size count = (Size) ended->subxid_count + 1;
	TransactionId *xids = palloc(count * sizeof(TransactionId));
	XLogReaderState *reader = wal_open(span.first);
	RingEntry entry;

	for (int i = 0; i <= ended->subxid_count; i++)
		xids[i] = nth_xid(ended, i);
	qsort(xids, count, sizeof(TransactionId), xidComparator);

	while (wal_next(reader, span.last + 1))
	{
		TransactionId xid = XLogRecGetXid(reader);

		if (bsearch(&xid, xids, count, sizeof(TransactionId), xidComparator) != NULL &&
			wal_notification(reader, &entry))
		{
			entry.commit_lsn = commit_lsn;
			ring_publish(&entry);
		}
	}
	wal_close(reader);
	pfree(xids);
}

void
uncommitted_commit(const EndedTransaction *ended, XLogRecPtr commit_lsn)
{
	Span span = {0};
	List *copies = NIL;
	bool all_copied = true;

	for (int i = 0; i <= ended->subxid_count; i++)
	{
		Pending *pending = find(nth_xid(ended, i));

		if (pending != NULL)
		{
			widen(&span, pending->span);
			copies = list_concat(copies, pending->copies);
			all_copied = all_copied && pending->all_copied;
		}
		if (may_have_overflowed(nth_xid(ended, i)))
		{
			widen(&span, overflow.span);
			all_copied = false;
		}
	}

	if (all_copied)
		publish_copies(copies, commit_lsn);
	else
		publish_from_wal(ended, span, commit_lsn);
	list_free(copies);
	uncommitted_forget(ended);
}

void
uncommitted_forget(const EndedTransaction *ended)
{
	for (int i = 0; i <= ended->subxid_count; i++)
	{
		Pending *pending = find(nth_xid(ended, i));

		if (pending != NULL)
			forget(pending);
	}
}

void
uncommitted_forget_before(TransactionId oldest_running)
{
	dlist_mutable_iter iter;

	dlist_foreach_modify(iter, &by_age)
	{
		Pending *pending = dlist_container(Pending, node, iter.cur);

		if (TransactionIdPrecedes(pending->xid, oldest_running))
			forget(pending);
	}
	if (!is_empty(overflow.span) && TransactionIdPrecedes(overflow.newest, oldest_running))
		overflow.span = (Span){0};
}

XLogRecPtr
uncommitted_oldest_lsn(XLogRecPtr otherwise)
{
	Span span = {otherwise, otherwise};

	if (!dlist_is_empty(&by_age))
		widen(&span, dlist_head_element(Pending, node, &by_age)->span);
	if (!is_empty(overflow.span))
		widen(&span, overflow.span);
	return span.first;
}
