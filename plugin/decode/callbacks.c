/*
 * callbacks.c
 *		The logical decoding callbacks: they count, filter, and pass on what is left.
 *
 * A reader resumes a transaction by ordinal, perhaps with other options than before. So every
 * change is counted before any filter looks at it. That is why origins are not filtered through
 * filter_by_origin_cb, which would hide changes from the count.
 */
#include "postgres.h"

#include "access/xact.h"
#include "replication/origin.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/resowner.h"

#include "compat.h"
#include "decode/buffer.h"
#include "decode/callbacks.h"
#include "decode/message.h"
#include "decode/notify_entry.h"
#include "decode/row.h"
#include "decode/table_cache.h"
#include "decode/utf8.h"
#include "notification.h"

/* Reporting progress reads the clock, so it is done once for this many changes. */
#define PROGRESS_INTERVAL 32

/* What the origin options call a transaction that has no origin. */
#define LOCAL_ORIGIN "local"

/* All of it lives under ctx->context, so there is nothing for a shutdown callback to do. */
typedef struct Session
{
	Options options;
	bool wants_local; /* the origin options select LOCAL_ORIGIN */
	FixedSettings settings;
	FrameWriter frame;
	TableCache *tables;
	RowWriter *rows;
	MemoryContext change_context;      /* reset after each callback */
	MemoryContext transaction_context; /* reset after each commit */

	/* The transaction at hand. */
	bool wanted;    /* the origin options select it */
	uint64 changes; /* so far, which is the next ordinal */
	List *rewrites; /* the transient heaps whose rewrite has been dealt with */
} Session;

/*
 * A walsender is in a transaction only while it replays one. Elsewhere, catalog access goes between
 * these two.
 */
static bool
catalog_access_begin(void)
{
	MemoryContext caller = CurrentMemoryContext;

	if (IsTransactionState())
		return false;
	StartTransactionCommand();
	MemoryContextSwitchTo(caller);
	return true;
}

static void
catalog_access_end(bool started, ResourceOwner owner)
{
	MemoryContext caller = CurrentMemoryContext;

	if (!started)
		return;
	CommitTransactionCommand();
	MemoryContextSwitchTo(caller);
	CurrentResourceOwner = owner;
}

static void
on_startup(LogicalDecodingContext *ctx, OutputPluginOptions *output, bool is_init)
{
	MemoryContext caller = MemoryContextSwitchTo(ctx->context);
	Session *session = palloc0(sizeof(Session));

	output->output_type = OUTPUT_PLUGIN_BINARY_OUTPUT;
	output->receive_rewrites = true;

	/* Creating a slot decodes nothing, and may have to export the transaction's first snapshot. */
	if (!is_init && utf8_needs_conversion())
	{
		ResourceOwner owner = CurrentResourceOwner;
		bool started = catalog_access_begin();

		utf8_prepare();
		catalog_access_end(started, owner);
	}

	options_parse(&session->options, ctx->output_plugin_options);
	session->wants_local = options_select_origin(&session->options, LOCAL_ORIGIN);
	frame_init(&session->frame, ctx);
	session->tables = table_cache_create(ctx->context, &session->options, &session->settings);
	session->rows = row_writer_create(&session->frame.buffer, &session->settings,
									  session->options.max_row_bytes);
	session->change_context =
		AllocSetContextCreate(ctx->context, "walferry change", ALLOCSET_DEFAULT_SIZES);
	session->transaction_context =
		AllocSetContextCreate(ctx->context, "walferry transaction", ALLOCSET_SMALL_SIZES);
	ctx->output_plugin_private = session;
	MemoryContextSwitchTo(caller);
}

/* An origin that the catalog does not name goes by its number, and is not taken for local. */
static const char *
origin_name(ReplOriginId origin)
{
	ResourceOwner owner = CurrentResourceOwner;
	bool started = catalog_access_begin();
	char *name = NULL;
	bool found = origin != DoNotReplicateId && replorigin_by_oid(origin, true, &name);

	catalog_access_end(started, owner);
	return found ? utf8_name(name) : psprintf("#%u", origin);
}

static void
start_transaction(Session *session, FrameHeader header, ReplOriginId origin)
{
	header.origin = "";
	session->wanted = session->wants_local;
	if (origin != LOCAL_ORIGIN_ID)
	{
		MemoryContext caller = MemoryContextSwitchTo(session->transaction_context);

		header.origin = origin_name(origin);
		session->wanted = options_select_origin(&session->options, header.origin);
		MemoryContextSwitchTo(caller);
	}
	session->changes = 0;
	frame_begin(&session->frame, &header);
}

static void
end_transaction(Session *session)
{
	/* The SQL interface leaks a copy of each write into the current context. */
	MemoryContext caller = MemoryContextSwitchTo(session->change_context);

	settings_restore(&session->settings);
	frame_commit(&session->frame, session->changes);
	session->rewrites = NIL;
	MemoryContextSwitchTo(caller);
	MemoryContextReset(session->change_context);
	MemoryContextReset(session->transaction_context);
}

/*
 * With an origin, the server reports the time that the origin claims, which is zero if it claims
 * none. The commit record, which the reader is standing on, then still has our own.
 */
static TimestampTz
commit_time(LogicalDecodingContext *ctx, const ReorderBufferTXN *txn)
{
	TimestampTz time = compat_commit_time(txn);

	if (time == 0 && XLogRecGetRmid(ctx->reader) == RM_XACT_ID &&
		XLogRecGetDataLen(ctx->reader) >= MinSizeOfXactCommit)
		time = ((xl_xact_commit *) XLogRecGetData(ctx->reader))->xact_time;
	return time;
}

static void
on_begin(LogicalDecodingContext *ctx, ReorderBufferTXN *txn)
{
	FrameHeader header = {
		.commit_lsn = txn->end_lsn, .xid = txn->xid, .commit_time = commit_time(ctx, txn)};

	start_transaction(ctx->output_plugin_private, header, txn->origin_id);
}

static void
on_commit(LogicalDecodingContext *ctx, ReorderBufferTXN *txn pg_attribute_unused(),
		  XLogRecPtr commit_start pg_attribute_unused())
{
	Session *session = ctx->output_plugin_private;

	compat_update_progress(ctx, !session->frame.begun);
	end_transaction(session);
}

/* Counts a change and returns its ordinal. */
static inline uint64
count_change(LogicalDecodingContext *ctx, Session *session)
{
	/* While nothing is written, only this lets the walsender answer its client. */
	if (++session->changes % PROGRESS_INTERVAL == 0)
		compat_update_progress(ctx, false);
	table_cache_sweep(session->tables);
	return session->changes - 1;
}

/* A rewrite arrives as inserts into a transient heap. The first of them stands for it. */
static void
send_rewrite(Session *session, uint64 ordinal, Relation transient)
{
	Walferry__V1__Entry entry = WALFERRY__V1__ENTRY__INIT;
	MemoryContext caller;
	Relation relation;
	Table *table;

	if (list_member_oid(session->rewrites, RelationGetRelid(transient)))
		return;
	caller = MemoryContextSwitchTo(session->transaction_context);
	/* In front, where the rest of its rows will find it at once. */
	session->rewrites = lcons_oid(RelationGetRelid(transient), session->rewrites);
	MemoryContextSwitchTo(caller);

	relation = table_open_historic(transient->rd_rel->relrewrite);
	table = table_cache_get(session->tables, relation);
	RelationClose(relation);
	if (!table->selected)
		return;

	table_cache_announce(session->tables, table, &session->frame);
	entry.ordinal = ordinal;
	entry.kind_case = WALFERRY__V1__ENTRY__KIND_REWRITE;
	entry.rewrite = table->relid;
	frame_put_entry(&session->frame, &entry);
}

static void
send_row(Session *session, uint64 ordinal, Relation relation, ReorderBufferChange *change)
{
	Operation operation;
	uint32 field;
	Table *table;
	int entry;

	switch (change->action)
	{
		case REORDER_BUFFER_CHANGE_INSERT:
			operation = OPERATION_INSERT;
			field = ENTRY_INSERT;
			break;
		case REORDER_BUFFER_CHANGE_UPDATE:
			operation = OPERATION_UPDATE;
			field = ENTRY_UPDATE;
			break;
		case REORDER_BUFFER_CHANGE_DELETE:
			operation = OPERATION_DELETE;
			field = ENTRY_DELETE;
			break;
		default:
			elog(ERROR, "unexpected kind of change: %d", (int) change->action);
			return;
	}
	if (!session->options.operations[operation])
		return;
	table = table_cache_get(session->tables, relation);
	if (!table->selected)
		return;

	table_cache_announce(session->tables, table, &session->frame);
	entry = frame_open_entry(&session->frame, ordinal);
	row_write(session->rows, field, table, RelationGetDescr(relation),
			  compat_heap_tuple(change->data.tp.oldtuple),
			  compat_heap_tuple(change->data.tp.newtuple));
	frame_close_entry(&session->frame, entry);
}

static void
on_change(LogicalDecodingContext *ctx, ReorderBufferTXN *txn pg_attribute_unused(),
		  Relation relation, ReorderBufferChange *change)
{
	Session *session = ctx->output_plugin_private;
	uint64 ordinal = count_change(ctx, session);
	MemoryContext caller;

	if (!session->wanted)
		return;
	caller = MemoryContextSwitchTo(session->change_context);
	if (unlikely(OidIsValid(relation->rd_rel->relrewrite)))
		send_rewrite(session, ordinal, relation);
	else
		send_row(session, ordinal, relation, change);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(session->change_context);
}

/* The server lists every level of a partitioned table. We list its root, or else its leaves. */
static void
send_truncate(Session *session, uint64 ordinal, int nrelations, Relation relations[])
{
	Walferry__V1__Entry entry = WALFERRY__V1__ENTRY__INIT;
	Walferry__V1__Truncate truncate = WALFERRY__V1__TRUNCATE__INIT;
	List *roots = NIL;

	for (int i = 0; i < nrelations; i++)
	{
		Form_pg_class form = relations[i]->rd_rel;

		if (form->relkind == RELKIND_PARTITIONED_TABLE && !form->relispartition)
			roots = lappend_oid(roots, RelationGetRelid(relations[i]));
	}

	truncate.table_ids = palloc(nrelations * sizeof(uint32));
	for (int i = 0; i < nrelations; i++)
	{
		Table *table = table_cache_get(session->tables, relations[i]);
		bool is_leaf = relations[i]->rd_rel->relkind != RELKIND_PARTITIONED_TABLE;

		if (!table->selected)
			continue;
		if (session->options.truncate_by_leaf
				? !is_leaf
				: table->root != table->relid && (!is_leaf || list_member_oid(roots, table->root)))
			continue;
		table_cache_announce(session->tables, table, &session->frame);
		truncate.table_ids[truncate.n_table_ids++] = table->relid;
	}
	if (truncate.n_table_ids == 0)
		return;

	entry.ordinal = ordinal;
	entry.kind_case = WALFERRY__V1__ENTRY__KIND_TRUNCATE;
	entry.truncate = &truncate;
	frame_put_entry(&session->frame, &entry);
}

static void
on_truncate(LogicalDecodingContext *ctx, ReorderBufferTXN *txn pg_attribute_unused(),
			int nrelations, Relation relations[], ReorderBufferChange *change pg_attribute_unused())
{
	Session *session = ctx->output_plugin_private;
	uint64 ordinal = count_change(ctx, session);
	MemoryContext caller;

	if (!session->wanted || !session->options.operations[OPERATION_TRUNCATE])
		return;
	caller = MemoryContextSwitchTo(session->change_context);
	send_truncate(session, ordinal, nrelations, relations);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(session->change_context);
}

static void
send_notification(Session *session, uint64 ordinal, bool transactional, const char *content,
				  Size size)
{
	StringInfoData fields;
	int entry;

	initStringInfo(&fields);
	if (!notify_entry_write(&fields, &session->options, transactional, content, size))
		return;
	table_cache_announce(session->tables, NULL, &session->frame);
	entry = frame_open_entry(&session->frame, ordinal);
	appendBinaryStringInfoNT(&session->frame.buffer, fields.data, fields.len);
	frame_close_entry(&session->frame, entry);
}

/* A non-transactional message is a transaction of its own, and the reader is standing on it. */
static void
on_message(LogicalDecodingContext *ctx, ReorderBufferTXN *txn pg_attribute_unused(),
		   XLogRecPtr end_lsn, bool transactional, const char *prefix, Size size,
		   const char *content)
{
	Session *session = ctx->output_plugin_private;
	MemoryContext caller = MemoryContextSwitchTo(session->change_context);
	Walferry__V1__Entry *entry = NULL;
	uint64 ordinal;

	if (!transactional)
		start_transaction(session, (FrameHeader){.commit_lsn = end_lsn},
						  XLogRecGetOrigin(ctx->reader));
	ordinal = count_change(ctx, session);
	if (session->wanted && strcmp(prefix, NOTIFICATION_PREFIX) == 0)
		send_notification(session, ordinal, transactional, content, size);
	else if (session->wanted)
		entry = message_to_entry(&session->options, transactional, prefix, content, size);
	if (entry != NULL)
	{
		table_cache_announce(session->tables, NULL, &session->frame);
		entry->ordinal = ordinal;
		frame_put_entry(&session->frame, entry);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextReset(session->change_context);
	if (!transactional)
		end_transaction(session);
}

void
decode_set_callbacks(OutputPluginCallbacks *callbacks)
{
	callbacks->startup_cb = on_startup;
	callbacks->begin_cb = on_begin;
	callbacks->change_cb = on_change;
	callbacks->truncate_cb = on_truncate;
	callbacks->message_cb = on_message;
	callbacks->commit_cb = on_commit;
}
