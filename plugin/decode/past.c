/*
 * past.c
 *		Reads the catalogs as they were after any command of the transaction that is being decoded.
 *
 * The historic snapshot decides by its curcid which of the transaction's own catalog rows it sees.
 * A copy with a lower curcid therefore hides the later commands, and still sees all that other
 * transactions have committed. So two readings differ only by what this transaction did in between,
 * and nothing has to be remembered from one transaction to the next.
 *
 * The caches know only the present moment, so everything here is a scan. No relation is opened but
 * the catalogs themselves.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/indexing.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

#include "decode/past.h"

/* Every catalog that has OIDs keeps them in its first column. */
#define OID_ATTRIBUTE 1

static Snapshot
historic_snapshot(void)
{
	if (!HistoricSnapshotActive())
		elog(ERROR, "walferry cannot read the past outside a decoded transaction");
	return GetCatalogSnapshot(RelationRelationId);
}

CommandId
past_now(void)
{
	return historic_snapshot()->curcid;
}

/* A historic snapshot lists the decoded transaction and its subtransactions, sorted, in subxip. */
static bool
is_own(const SnapshotData *snapshot, HeapTuple tuple)
{
	TransactionId xmin = HeapTupleHeaderGetXmin(tuple->t_data);

	return snapshot->subxcnt > 0 && bsearch(&xmin, snapshot->subxip, snapshot->subxcnt,
											sizeof(TransactionId), xidComparator) != NULL;
}

static List *
scan(CommandId moment, Oid catalog, Oid index, int nkeys, ScanKey keys, bool only_own)
{
	SnapshotData snapshot = *historic_snapshot();
	Relation relation = table_open(catalog, AccessShareLock);
	SysScanDesc desc;
	HeapTuple tuple;
	List *rows = NIL;

	snapshot.curcid = moment;
	desc = systable_beginscan(relation, index, OidIsValid(index), &snapshot, nkeys, keys);
	while (HeapTupleIsValid(tuple = systable_getnext(desc)))
	{
		CHECK_FOR_INTERRUPTS();
		if (!only_own || is_own(&snapshot, tuple))
			rows = lappend(rows, heap_copytuple(tuple));
	}
	systable_endscan(desc);
	table_close(relation, AccessShareLock);
	return rows;
}

static void
init_key(ScanKey key, AttrNumber attribute, Oid value)
{
	ScanKeyInit(key, attribute, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(value));
}

List *
past_rows(CommandId moment, Oid catalog, Oid index, AttrNumber attribute, Oid value)
{
	ScanKeyData key;

	init_key(&key, attribute, value);
	return scan(moment, catalog, index, 1, &key, false);
}

void *
past_row(CommandId moment, Oid catalog, Oid index, Oid object)
{
	List *rows = past_rows(moment, catalog, index, OID_ATTRIBUTE, object);

	return rows != NIL ? GETSTRUCT((HeapTuple) linitial(rows)) : NULL;
}

Form_pg_class
past_class(CommandId moment, Oid relid)
{
	return past_row(moment, RelationRelationId, ClassOidIndexId, relid);
}

const char *
past_schema_name(CommandId moment, Form_pg_class relation)
{
	Form_pg_namespace schema =
		past_row(moment, NamespaceRelationId, NamespaceOidIndexId, relation->relnamespace);

	return schema != NULL ? NameStr(schema->nspname) : "";
}

List *
past_own_rows(Oid catalog)
{
	return scan(past_now(), catalog, InvalidOid, 0, NULL, true);
}

List *
past_dependents(CommandId moment, Oid type)
{
	ScanKeyData keys[2];

	init_key(&keys[0], Anum_pg_depend_refclassid, TypeRelationId);
	init_key(&keys[1], Anum_pg_depend_refobjid, type);
	return scan(moment, DependRelationId, DependReferenceIndexId, lengthof(keys), keys, false);
}

/*
 * A link that is pending its detach still counts. The first step of DETACH CONCURRENTLY invalidates
 * only the parent, so the change could not be noticed then.
 */
Oid
past_parent(CommandId moment, Form_pg_class relation)
{
	List *links = NIL;

	if (relation->relispartition)
		links = past_rows(moment, InheritsRelationId, InheritsRelidSeqnoIndexId,
						  Anum_pg_inherits_inhrelid, relation->oid);
	return links != NIL ? ((Form_pg_inherits) GETSTRUCT((HeapTuple) linitial(links)))->inhparent
						: InvalidOid;
}
