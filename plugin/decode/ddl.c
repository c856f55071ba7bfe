/*
 * ddl.c
 *		Reports what a transaction's DDL does to tables, in its place among the rows.
 *
 * The server replays a transaction's cache invalidations at the places of its commands. Our
 * callbacks note which relations they name. Before the next change, and at the commit, each such
 * relation's outline is read twice: as it was when it was last compared, and as it is now. If the
 * two differ, both are sent. An invalidation that changes nothing, or that comes from another
 * transaction, thus costs a look and gives no entry. No ordinal is used up, no user's table is
 * locked, and nothing is kept between transactions, so a replay gives the same entries.
 *
 * For example:
 *
 *    INSERT INTO t ...          ordinal 0
 *    ALTER TABLE t ADD c int    t is due
 *    ALTER TABLE t RENAME TO u  t is due already
 *    INSERT INTO u ...          one table_change with ordinal 1, from t to u with c; then ordinal 1
 *
 * Three kinds of DDL change a table without naming it, so the tables are looked for:
 *
 *    a schema is renamed                          its relations
 *    a partitioned table gets a name or a parent  its partitions, at every level
 *    a type's values print differently            the tables that hold it, at any depth
 *
 * What is undone before any row is changed does not matter, with one exception. The rows of an
 * unlogged table change unseen, so the moments in between are searched for such a spell.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/indexing.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_enum.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_namespace.h"
#include "miscadmin.h"
#include "utils/catcache.h"
#include "utils/hsearch.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "compat.h"
#include "decode/ddl.h"
#include "decode/outline.h"
#include "decode/past.h"

/* A relation that the transaction may have changed. */
typedef struct Touched
{
	Oid relid;       /* the hash key */
	bool due;        /* it is in the watch's `due` list */
	bool is_ignored; /* it is temporary, an index or the like, which no DDL can change */
	bool may_have_rows;
	CommandId compared_at;
	CommandId rewritten_at;
	List *moments; /* those of its invalidations since `compared_at` */

	/*
	 * No lock keeps another transaction from renaming a schema, and the past would then show the
	 * new name too. So these are kept from the last comparison. They are NULL before the first.
	 */
	SchemaNames schemas;
} Touched;

struct DdlWatch
{
	const Options *options;
	FixedSettings *settings;
	FrameWriter *frame;
	MemoryContextCallback on_reset;
	MemoryContext transaction_context;
	MemoryContext relation_context; /* reset after each look at a relation */

	/* The end of the last commit that may have renamed a schema or a label. */
	XLogRecPtr last_rename;

	/* These describe the transaction that is being decoded. `touched` is NULL if it has no DDL. */
	HTAB *touched;
	List *due;
	bool names_due; /* a schema or an enum has been invalidated */
	CommandId names_compared_at;
	bool has_renamed;
	List *respelled_types; /* since the last report */
};

/* Invalidation callbacks cannot be removed, so they outlive a watch and find it through this. */
static DdlWatch *current_watch = NULL;

static Touched *
find_touched(DdlWatch *watch, Oid relid)
{
	bool found;
	Touched *touched = hash_search(watch->touched, &relid, HASH_ENTER, &found);

	if (!found)
		*touched = (Touched){
			.relid = relid, .compared_at = FirstCommandId, .rewritten_at = FirstCommandId};
	return touched;
}

static void
touch(DdlWatch *watch, Oid relid)
{
	Touched *touched = find_touched(watch, relid);
	int now = (int) past_now();
	MemoryContext caller;

	if (touched->is_ignored)
		return;
	caller = MemoryContextSwitchTo(watch->transaction_context);
	if (!touched->due)
		watch->due = lappend(watch->due, touched);
	touched->due = true;
	if (touched->moments == NIL || llast_int(touched->moments) != now)
		touched->moments = lappend_int(touched->moments, now);
	MemoryContextSwitchTo(caller);
}

/* After an error the watch can linger in the middle of a transaction that has no snapshot. */
static bool
is_watching(void)
{
	return current_watch != NULL && current_watch->touched != NULL && HistoricSnapshotActive();
}

/* A relid of 0 resets all caches. The transaction's own invalidations come by name all the same. */
static void
on_relation_change(Datum arg pg_attribute_unused(), Oid relid)
{
	if (relid >= FirstNormalObjectId && is_watching())
		touch(current_watch, relid);
}

static void
on_name_change(Datum arg pg_attribute_unused(), int cache pg_attribute_unused(),
			   uint32 hash pg_attribute_unused())
{
	if (is_watching())
		current_watch->names_due = true;
}

static void
on_context_reset(void *watch)
{
	if (current_watch == watch)
		current_watch = NULL;
}

DdlWatch *
ddl_watch_create(MemoryContext context, const Options *options, FixedSettings *settings,
				 FrameWriter *frame)
{
	static bool registered = false;
	DdlWatch *watch = MemoryContextAllocZero(context, sizeof(DdlWatch));

	if (!registered)
	{
		CacheRegisterRelcacheCallback(on_relation_change, (Datum) 0);
		CacheRegisterSyscacheCallback(NAMESPACEOID, on_name_change, (Datum) 0);
		CacheRegisterSyscacheCallback(ENUMOID, on_name_change, (Datum) 0);
		registered = true;
	}

	watch->options = options;
	watch->settings = settings;
	watch->frame = frame;
	watch->transaction_context =
		AllocSetContextCreate(context, "walferry DDL", ALLOCSET_DEFAULT_SIZES);
	watch->relation_context =
		AllocSetContextCreate(context, "walferry DDL relation", ALLOCSET_DEFAULT_SIZES);
	watch->on_reset = (MemoryContextCallback){.func = on_context_reset, .arg = watch};
	MemoryContextRegisterResetCallback(context, &watch->on_reset);
	current_watch = watch;
	return watch;
}

/* Touches the tables with a column that can hold a value of the type. */
static void
respell_type(DdlWatch *watch, Oid type)
{
	MemoryContext caller;
	ListCell *cell;

	if (list_member_oid(watch->respelled_types, type))
		return;
	check_stack_depth();
	caller = MemoryContextSwitchTo(watch->transaction_context);
	watch->respelled_types = lappend_oid(watch->respelled_types, type);
	MemoryContextSwitchTo(caller);

	foreach (cell, past_dependents(past_now(), type))
	{
		Form_pg_depend link = (Form_pg_depend) GETSTRUCT((HeapTuple) lfirst(cell));
		Form_pg_class holder;

		if (link->classid == TypeRelationId)
			respell_type(watch, link->objid);
		if (link->classid != RelationRelationId || link->objsubid == 0)
			continue;
		touch(watch, link->objid);
		holder = past_class(past_now(), link->objid);
		if (holder != NULL && OidIsValid(holder->reltype))
			respell_type(watch, holder->reltype);
	}
}

static void
find_renamed_labels(DdlWatch *watch)
{
	ListCell *cell;

	foreach (cell, past_own_rows(EnumRelationId))
	{
		Form_pg_enum label = (Form_pg_enum) GETSTRUCT((HeapTuple) lfirst(cell));
		Form_pg_enum earlier =
			past_row(watch->names_compared_at, EnumRelationId, EnumOidIndexId, label->oid);

		if (earlier == NULL || strcmp(NameStr(earlier->enumlabel), NameStr(label->enumlabel)) == 0)
			continue;
		watch->has_renamed = true;
		respell_type(watch, label->enumtypid);
	}
}

static void
find_renamed_schemas(DdlWatch *watch)
{
	ListCell *cell;
	ListCell *member;

	foreach (cell, past_own_rows(NamespaceRelationId))
	{
		Form_pg_namespace schema = (Form_pg_namespace) GETSTRUCT((HeapTuple) lfirst(cell));
		Form_pg_namespace earlier = past_row(watch->names_compared_at, NamespaceRelationId,
											 NamespaceOidIndexId, schema->oid);

		if (earlier == NULL || strcmp(NameStr(earlier->nspname), NameStr(schema->nspname)) == 0)
			continue;
		watch->has_renamed = true;
		foreach (member, past_rows(past_now(), RelationRelationId, InvalidOid,
								   Anum_pg_class_relnamespace, schema->oid))
			touch(watch, ((Form_pg_class) GETSTRUCT((HeapTuple) lfirst(member)))->oid);
	}
}

static void
touch_partitions(DdlWatch *watch, Oid parent)
{
	ListCell *cell;

	check_stack_depth();
	foreach (cell, past_rows(past_now(), InheritsRelationId, InheritsParentIndexId,
							 Anum_pg_inherits_inhparent, parent))
	{
		Oid child = ((Form_pg_inherits) GETSTRUCT((HeapTuple) lfirst(cell)))->inhrelid;

		touch(watch, child);
		touch_partitions(watch, child);
	}
}

static bool
has_moved(CommandId moment, Form_pg_class before, Form_pg_class after)
{
	return strcmp(NameStr(before->relname), NameStr(after->relname)) != 0 ||
		   strcmp(past_schema_name(moment, before), past_schema_name(past_now(), after)) != 0 ||
		   past_parent(moment, before) != past_parent(past_now(), after);
}

static int
count_dropped_columns(CommandId moment, Oid relid)
{
	int count = 0;
	ListCell *cell;

	foreach (cell, past_rows(moment, AttributeRelationId, AttributeRelidNumIndexId,
							 Anum_pg_attribute_attrelid, relid))
		count += ((Form_pg_attribute) GETSTRUCT((HeapTuple) lfirst(cell)))->attisdropped;
	return count;
}

/*
 * Touches the tables that a relation's change reaches. Returns whether the relation itself is one
 * to report. Temporary tables and indexes are the most frequent by far, and cost one look-up here.
 */
static bool
follow_relation(DdlWatch *watch, Touched *touched)
{
	Form_pg_class after = past_class(past_now(), touched->relid);
	Form_pg_class before;

	touched->is_ignored = after != NULL && (after->relpersistence == RELPERSISTENCE_TEMP ||
											!OidIsValid(after->reltype));
	if (touched->is_ignored)
		return false;
	before = past_class(touched->compared_at, touched->relid);
	if (before == NULL || after == NULL)
	{
		Form_pg_class known = before != NULL ? before : after;

		return known != NULL && known->relkind == RELKIND_RELATION &&
			   known->relpersistence != RELPERSISTENCE_TEMP;
	}
	if (after->relkind == RELKIND_PARTITIONED_TABLE &&
		has_moved(touched->compared_at, before, after))
		touch_partitions(watch, touched->relid);
	if (before->relnatts != after->relnatts ||
		count_dropped_columns(touched->compared_at, touched->relid) !=
			count_dropped_columns(past_now(), touched->relid))
		respell_type(watch, after->reltype);
	return after->relkind == RELKIND_RELATION;
}

static bool
had_unlogged_spell(const Touched *touched)
{
	ListCell *cell;

	foreach (cell, touched->moments)
	{
		Form_pg_class form = past_class((CommandId) lfirst_int(cell), touched->relid);

		if (form != NULL && form->relpersistence == RELPERSISTENCE_UNLOGGED)
			return true;
	}
	return false;
}

static void
keep_schemas(DdlWatch *watch, Touched *touched, const Walferry__V1__Outline *outline)
{
	SchemaNames *kept = &touched->schemas;

	if (outline == NULL || (kept->of_root != NULL && strcmp(kept->of_root, outline->schema) == 0 &&
							strcmp(kept->of_leaf, outline->leaf_schema) == 0))
		return;
	kept->of_root = MemoryContextStrdup(watch->transaction_context, outline->schema);
	kept->of_leaf = MemoryContextStrdup(watch->transaction_context, outline->leaf_schema);
}

static void
report_table(DdlWatch *watch, Touched *touched, uint64 ordinal, bool rewritten)
{
	Walferry__V1__Entry entry = WALFERRY__V1__ENTRY__INIT;
	Walferry__V1__TableChange change = WALFERRY__V1__TABLE_CHANGE__INIT;
	ValueHistory history = {.before = touched->compared_at,
							.moments = touched->moments,
							.rewritten = rewritten,
							.last_rewrite = touched->rewritten_at,
							.respelled_types = watch->respelled_types};
	Walferry__V1__Outline *before =
		outline_read(history.before, touched->relid, watch->options,
					 touched->schemas.of_root != NULL ? &touched->schemas : NULL);
	Walferry__V1__Outline *after = outline_read(past_now(), touched->relid, watch->options, NULL);
	bool describes_after = after != NULL && after->selected;
	bool differs = !outline_equal(before, after);

	keep_schemas(watch, touched, after);
	change.was_unlogged = had_unlogged_spell(touched);
	touched->may_have_rows |= change.was_unlogged;
	if (!describes_after && (before == NULL || !before->selected))
		return;
	if (describes_after)
	{
		differs |= outline_flag_columns(after, touched->relid, &history);
		differs |= change.was_unlogged && !after->unlogged;
	}
	if (!differs)
		return;
	if (describes_after)
		outline_print_columns(after, touched->relid, watch->settings);

	change.id = touched->relid;
	change.before = before;
	change.after = after;
	change.rewritten = rewritten;
	change.is_new = past_class(FirstCommandId, touched->relid) == NULL;
	change.is_empty = change.is_new && !touched->may_have_rows;
	entry.ordinal = ordinal;
	entry.kind_case = WALFERRY__V1__ENTRY__KIND_TABLE_CHANGE;
	entry.table_change = &change;
	frame_put_entry(watch->frame, &entry);
}

/*
 * Where a rewrite sends us no rows, a new file is all that shows of it. TRUNCATE and CLUSTER give
 * one too, but only columns that were added or altered since the last comparison come under
 * suspicion, so mistaking those for a rewrite costs little.
 */
static bool
infer_rewrite(Touched *touched)
{
	Form_pg_class before = past_class(touched->compared_at, touched->relid);
	Form_pg_class after = past_class(past_now(), touched->relid);

	touched->rewritten_at = touched->compared_at;
	return before != NULL && after != NULL && before->relfilenode != after->relfilenode;
}

static void
mark_compared(Touched *touched)
{
	touched->compared_at = past_now();
	list_free(touched->moments);
	touched->moments = NIL;
}

/*
 * Reports all that is due, and also `rewritten` unless that is NULL. Each relation is followed
 * before any is reported, so that the respelled types are complete. A look-up can bring in more
 * invalidations, so the list may grow while it is being walked.
 */
static void
report(DdlWatch *watch, uint64 ordinal, Touched *rewritten)
{
	MemoryContext caller = MemoryContextSwitchTo(watch->relation_context);
	List *tables = NIL;
	ListCell *cell;

	if (rewritten != NULL)
		touch(watch, rewritten->relid);
	if (watch->names_due)
	{
		watch->names_due = false;
		find_renamed_schemas(watch);
		find_renamed_labels(watch);
		watch->names_compared_at = past_now();
	}
	for (int i = 0; i < list_length(watch->due); i++)
	{
		Touched *touched = list_nth(watch->due, i);

		if (follow_relation(watch, touched))
		{
			MemoryContextSwitchTo(watch->transaction_context);
			tables = lappend(tables, touched);
			MemoryContextSwitchTo(watch->relation_context);
		}
		else
			mark_compared(touched);
		MemoryContextReset(watch->relation_context);
	}
	foreach (cell, watch->due)
		((Touched *) lfirst(cell))->due = false;
	list_free(watch->due);
	watch->due = NIL;

	foreach (cell, tables)
	{
		Touched *touched = lfirst(cell);

		report_table(watch, touched, ordinal,
					 COMPAT_RECEIVES_REWRITES ? touched == rewritten : infer_rewrite(touched));
		mark_compared(touched);
		MemoryContextReset(watch->relation_context);
	}
	list_free(tables);
	list_free(watch->respelled_types);
	watch->respelled_types = NIL;
	MemoryContextSwitchTo(caller);
}

bool
ddl_watch_begin(DdlWatch *watch, const ReorderBufferTXN *txn)
{
	HASHCTL control = {
		.keysize = sizeof(Oid), .entrysize = sizeof(Touched), .hcxt = watch->transaction_context};

	/* A rename may have come just before the first transaction of this session. */
	if (watch->last_rename == InvalidXLogRecPtr)
		watch->last_rename = txn->final_lsn;
	if (txn->ninvalidations == 0)
		return false;
	watch->names_compared_at = FirstCommandId;
	watch->touched =
		hash_create("walferry DDL", 16, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	return true;
}

/*
 * ALTER TABLE rewrites a table by inserting into a transient heap, once all of its changes to the
 * columns are in the catalogs. The first such row stands for the rewrite.
 */
void
ddl_watch_change(DdlWatch *watch, uint64 ordinal, Relation relation)
{
	Touched *touched = relation != NULL ? find_touched(watch, RelationGetRelid(relation)) : NULL;

	if (relation != NULL && OidIsValid(relation->rd_rel->relrewrite))
	{
		if (!touched->may_have_rows)
		{
			Touched *rewritten = find_touched(watch, relation->rd_rel->relrewrite);

			rewritten->may_have_rows = true;
			report(watch, ordinal, rewritten);
			rewritten->rewritten_at = past_now();
		}
	}
	else if (watch->due != NIL || watch->names_due)
		report(watch, ordinal, NULL);
	if (touched != NULL)
		touched->may_have_rows = true;
}

/* Only tables that are in the hash already are touched, so the scan sees no insertion. */
static void
touch_compared_tables(DdlWatch *watch)
{
	HASH_SEQ_STATUS scan;
	Touched *touched;

	hash_seq_init(&scan, watch->touched);
	while ((touched = hash_seq_search(&scan)) != NULL)
	{
		if (touched->schemas.of_root != NULL)
			touch(watch, touched->relid);
	}
}

void
ddl_watch_commit(DdlWatch *watch, const ReorderBufferTXN *txn, uint64 ordinal)
{
	/*
	 * No lock keeps a schema or a label from being renamed under a writer. The writer is decoded
	 * later, so it may have reported its tables under the old name. It also puts that name back
	 * into the caches, where earlier minor releases leave it.
	 */
	bool may_span_rename = txn->first_lsn < watch->last_rename;

	if (watch->touched != NULL)
	{
		if (may_span_rename)
			touch_compared_tables(watch);
		report(watch, ordinal, NULL);
		if (watch->has_renamed)
			watch->last_rename = txn->end_lsn;
		watch->touched = NULL;
		watch->due = NIL;
		watch->names_due = watch->has_renamed = false;
		MemoryContextReset(watch->transaction_context);
	}
	if (may_span_rename)
	{
		CatalogCacheFlushCatalog(NamespaceRelationId);
		CatalogCacheFlushCatalog(EnumRelationId);
	}
}
