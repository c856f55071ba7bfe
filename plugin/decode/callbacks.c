/*
 * callbacks.c
 *		The logical decoding callbacks: they count, filter, and pass on what is left.
 *
 * The invariant is that a change's ordinal does not depend on the options. A reader resumes in the
 * middle of a transaction by ordinal, perhaps with other options than before. So every change is
 * counted before any filter looks at it. That is also why origins are not filtered through
 * filter_by_origin_cb, which would hide changes from the count.
 *
 * A transaction is in one of three states. It is unwanted if the options leave out its origin, and
 * then its changes are only counted. It is wanted but not begun until a change passes the filters;
 * if none does, nothing is written for it. It is begun once its first entry has been written.
 *
 * For example, with tables = 'orders', this transaction gives one frame:
 *
 *    BEGIN                    nothing yet
 *    INSERT INTO audit ...    ordinal 0, filtered out
 *    INSERT INTO orders ...   Begin, the Table entry for orders, and an insert with ordinal 1
 *    DELETE FROM orders ...   a delete with ordinal 2
 *    COMMIT                   Commit with changes = 3, and the frame is sent
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "replication/origin.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/resowner.h"

#include "compat.h"
#include "decode/buffer.h"
#include "decode/callbacks.h"
#include "decode/ddl.h"
#include "decode/message.h"
#include "decode/row.h"
#include "decode/table_cache.h"
#include "decode/utf8.h"
#include "notification.h"

/* Reporting progress reads the clock, so it is done once for this many changes. */
#define PROGRESS_INTERVAL 32

/* What the origin options call a transaction that has no origin. */
#define LOCAL_ORIGIN "local"

/*
 * The state of one decoding session. All of it lives under ctx->context, which the server frees, so
 * the plugin needs no shutdown callback.
 */
typedef struct Session
{
	Options options;
	bool wants_local; /* the origin options select LOCAL_ORIGIN */
	FixedSettings settings;
	FrameWriter frame;
	TableCache *tables;
	RowWriter *rows;
	DdlWatch *ddl;                     /* NULL without the option table_changes */
	MemoryContext change_context;      /* reset after each callback */
	MemoryContext transaction_context; /* reset after each commit */

	/* These describe the transaction that is being decoded. */
	bool wanted;    /* the origin options select it */
	bool has_ddl;   /* `ddl` is watching it */
	uint64 changes; /* the number counted so far, which is the next ordinal */
	List *rewrites; /* the OIDs of the transient heaps that send_rewrite() has seen */
} Session;

/*
 * A walsender is in a transaction only while it replays one. Catalog access at any other time must
 * be bracketed by this function and catalog_access_end(). Returns whether it started a transaction.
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
	output->receive_rewrites = COMPAT_RECEIVES_REWRITES;

	/*
	 * We read no catalog while a slot is being created. Nothing is decoded then, and the server may
	 * have to export the first snapshot of its transaction.
	 */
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
	if (session->options.table_changes)
		session->ddl =
			ddl_watch_create(ctx->context, &session->options, &session->settings, &session->frame);
	ctx->output_plugin_private = session;
	MemoryContextSwitchTo(caller);
}

/*
 * Returns the origin's name. One that the catalog lacks is called "#" and its number, so that it is
 * not taken for local.
 */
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
 * Returns the commit time. For a transaction with an origin, the server reports the time that the
 * origin claims, which is zero if it claims none. We then take the local time from the commit
 * record, which is the WAL reader's current record.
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
	Session *session = ctx->output_plugin_private;
	FrameHeader header = {
		.commit_lsn = txn->end_lsn, .xid = txn->xid, .commit_time = commit_time(ctx, txn)};

	start_transaction(session, header, txn->origin_id);
	session->has_ddl = session->ddl != NULL && ddl_watch_begin(session->ddl, txn);
}

static void
on_commit(LogicalDecodingContext *ctx, ReorderBufferTXN *txn,
		  XLogRecPtr commit_start pg_attribute_unused())
{
	Session *session = ctx->output_plugin_private;

	if (session->ddl != NULL)
		ddl_watch_commit(session->ddl, txn, session->changes);
	session->has_ddl = false;
	compat_update_progress(ctx, !session->frame.begun);
	end_transaction(session);
}

/*
 * Counts a change and returns its ordinal, after reporting the DDL that has come before it.
 * `relation` is NULL unless the change is a row's.
 */
static inline uint64
count_change(LogicalDecodingContext *ctx, Session *session, Relation relation)
{
	/* Early minor releases of 14 look for no interrupt between a transaction's changes. */
	CHECK_FOR_INTERRUPTS();

	/* While all changes are filtered out, only this lets the walsender answer its client. */
	if (++session->changes % PROGRESS_INTERVAL == 0)
		compat_update_progress(ctx, false);
	if (unlikely(session->has_ddl))
		ddl_watch_change(session->ddl, session->changes - 1, relation);
	table_cache_sweep(session->tables);
	return session->changes - 1;
}

/*
 * A table rewrite arrives as inserts into a transient heap. We send one entry for the first of
 * those inserts, and ignore the rest.
 */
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
	/* The OID goes in front, where the search for each of the remaining rows finds it at once. */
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
	if (!table->selected || !table->published.operations[operation])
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
	uint64 ordinal = count_change(ctx, session, relation);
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

/*
 * The server lists every level of a truncated partitioned table. We list only the root if it is
 * among them, and otherwise only the leaves. We always list the leaves under truncate_by_leaf, and
 * also with a publication, which may have some leaves and not their root.
 */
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
		bool listed;

		CHECK_FOR_INTERRUPTS();
		if (session->options.truncate_by_leaf || session->options.publication != NULL)
			listed = is_leaf;
		else if (table->root == table->relid)
			listed = true;
		else
			listed = is_leaf && !list_member_oid(roots, table->root);
		if (!table->selected || !table->published.operations[OPERATION_TRUNCATE] || !listed)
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
	uint64 ordinal = count_change(ctx, session, NULL);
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
	if (!message_write_notification(&fields, &session->options, transactional, content, size))
		return;
	table_cache_announce(session->tables, NULL, &session->frame);
	entry = frame_open_entry(&session->frame, ordinal);
	appendBinaryStringInfoNT(&session->frame.buffer, fields.data, fields.len);
	frame_close_entry(&session->frame, entry);
}

/*
 * A non-transactional message is sent as a transaction of its own. Its origin comes from its WAL
 * record, which is the WAL reader's current record.
 */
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
	ordinal = count_change(ctx, session, NULL);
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
