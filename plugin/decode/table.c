/*
 * table.c
 *		What the stream needs to know about a relation, read from the catalogs.
 *
 * A partition takes its names and columns from its root, so that all of a table's rows look alike.
 * Its key and replica identity are its own, because they decide what the WAL holds.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/sysattr.h"
#include "catalog/partition.h"
#include "catalog/pg_index.h"
#include "catalog/pg_partitioned_table.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "compat.h"
#include "decode/table.h"
#include "decode/utf8.h"

Relation
table_open_historic(Oid relid)
{
	Relation relation = RelationIdGetRelation(relid);

	if (!RelationIsValid(relation))
		elog(ERROR, "could not open relation with OID %u", relid);
	return relation;
}

static void
depend_on(Table *table, int cache, Oid object)
{
	uint32 hash = GetSysCacheHashValue1(cache, ObjectIdGetDatum(object));

	table->dependencies = list_append_unique_oid(table->dependencies, hash);
}

/* A type's printed name holds its schema, and an array's holds the name of its element. */
static void
depend_on_type(Table *table, Oid type)
{
	while (OidIsValid(type))
	{
		HeapTuple tuple = SearchSysCache1(TYPEOID, ObjectIdGetDatum(type));
		Form_pg_type form;

		if (!HeapTupleIsValid(tuple))
			elog(ERROR, "cache lookup failed for type %u", type);
		form = (Form_pg_type) GETSTRUCT(tuple);
		depend_on(table, TYPEOID, type);
		depend_on(table, NAMESPACEOID, form->typnamespace);
		type = form->typelem;
		ReleaseSysCache(tuple);
	}
}

static char *
read_schema_name(Table *table, Relation relation)
{
	Oid schema = RelationGetNamespace(relation);
	const char *name = get_namespace_name(schema);

	if (name == NULL)
		elog(ERROR, "cache lookup failed for namespace %u", schema);
	depend_on(table, NAMESPACEOID, schema);
	return utf8_name(name);
}

static Walferry__V1__ReplicaIdentity
replica_identity(Relation relation)
{
	switch (relation->rd_rel->relreplident)
	{
		case REPLICA_IDENTITY_DEFAULT:
			return WALFERRY__V1__REPLICA_IDENTITY__REPLICA_IDENTITY_DEFAULT;
		case REPLICA_IDENTITY_INDEX:
			return WALFERRY__V1__REPLICA_IDENTITY__REPLICA_IDENTITY_INDEX;
		case REPLICA_IDENTITY_FULL:
			return WALFERRY__V1__REPLICA_IDENTITY__REPLICA_IDENTITY_FULL;
		case REPLICA_IDENTITY_NOTHING:
			return WALFERRY__V1__REPLICA_IDENTITY__REPLICA_IDENTITY_NOTHING;
		default:
			return WALFERRY__V1__REPLICA_IDENTITY__REPLICA_IDENTITY_UNSPECIFIED;
	}
}

/* As RelationGetIndexList() picks the identity, but a primary key also counts under FULL. */
static bool
is_key_index(Relation relation, Form_pg_index index)
{
	char identity = relation->rd_rel->relreplident;

	if (identity == REPLICA_IDENTITY_NOTHING || !index->indisvalid || !index->indimmediate)
		return false;
	return identity == REPLICA_IDENTITY_INDEX ? index->indisreplident : index->indisprimary;
}

/* The attribute numbers of the key, in its order. NIL for a keyless table. */
static List *
read_key_attnums(Relation relation)
{
	List *indexes = RelationGetIndexList(relation);
	List *attnums = NIL;
	ListCell *cell;

	foreach (cell, indexes)
	{
		HeapTuple tuple = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(lfirst_oid(cell)));
		Form_pg_index index;

		if (!HeapTupleIsValid(tuple))
			elog(ERROR, "cache lookup failed for index %u", lfirst_oid(cell));
		index = (Form_pg_index) GETSTRUCT(tuple);
		if (attnums == NIL && is_key_index(relation, index))
		{
			for (int i = 0; i < index->indnkeyatts; i++)
				attnums = lappend_int(attnums, index->indkey.values[i]);
		}
		ReleaseSysCache(tuple);
	}
	list_free(indexes);
	return attnums;
}

/* A partition has its root's columns, in any order. The search starts where the root has it. */
static int
find_attribute(Relation relation, Form_pg_attribute wanted)
{
	TupleDesc desc = RelationGetDescr(relation);

	for (int step = 0; step < desc->natts; step++)
	{
		int index = (wanted->attnum - 1 + step) % desc->natts;
		Form_pg_attribute attribute = TupleDescAttr(desc, index);

		if (!attribute->attisdropped && attribute->atttypid == wanted->atttypid &&
			strcmp(NameStr(attribute->attname), NameStr(wanted->attname)) == 0)
			return index;
	}
	elog(ERROR, "partition \"%s\" lacks column \"%s\"", RelationGetRelationName(relation),
		 NameStr(wanted->attname));
	pg_unreachable();
}

static void
add_column(Table *table, Form_pg_attribute attribute, char *name, int index)
{
	Walferry__V1__ColumnSchema *schema = palloc(sizeof(Walferry__V1__ColumnSchema));

	walferry__v1__column_schema__init(schema);
	schema->name = name;
	schema->type = utf8_name(format_type_with_typemod(attribute->atttypid, attribute->atttypmod));
	schema->not_null = attribute->attnotnull;
	schema->generated = attribute->attgenerated == ATTRIBUTE_GENERATED_STORED;
	depend_on_type(table, attribute->atttypid);

	table->description.columns[table->description.n_columns++] = schema;
	table->columns[table->ncolumns++] =
		(TableColumn){.index = index, .type = value_type_create(attribute->atttypid)};
}

static void
read_columns(Table *table, Relation relation, Relation root, const Options *options)
{
	TupleDesc desc = RelationGetDescr(root);
	Walferry__V1__Table *description = &table->description;

	table->columns = palloc(desc->natts * sizeof(TableColumn));
	description->columns = palloc(desc->natts * sizeof(Walferry__V1__ColumnSchema *));
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);
		char *name;

		/* A virtual column is stored as NULL, which is not its value. */
		if (attribute->attisdropped || attribute->attgenerated == ATTRIBUTE_GENERATED_VIRTUAL)
			continue;
		name = utf8_name(NameStr(attribute->attname));
		if (options_select_column(options, description->schema, description->name, name))
			add_column(table, attribute, name, find_attribute(relation, attribute));
	}
}

static void
reject_excluded_key(Relation relation, Relation root, int index)
{
	ereport(
		ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		errmsg("walferry option \"exclude_columns\" matches key column \"%s\" of table \"%s.%s\"",
			   NameStr(TupleDescAttr(RelationGetDescr(relation), index)->attname),
			   get_namespace_name(RelationGetNamespace(root)), RelationGetRelationName(root)),
		errhint("Narrow the pattern, or exclude the whole table."));
}

static void
read_key(Table *table, Relation relation, Relation root)
{
	List *attnums = read_key_attnums(relation);
	Walferry__V1__Table *description = &table->description;
	ListCell *cell;

	description->key = palloc(list_length(attnums) * sizeof(uint32));
	foreach (cell, attnums)
	{
		int index = lfirst_int(cell) - 1;
		int column = 0;

		while (column < table->ncolumns && table->columns[column].index != index)
			column++;
		if (column == table->ncolumns)
			reject_excluded_key(relation, root, index);
		table->columns[column].is_key = true;
		description->key[description->n_key++] = column;
	}
}

/*
 * The attributes that a table is partitioned by, in expressions too, as pull_varattnos() numbers
 * them. RelationGetPartitionKey() would simplify the expressions, which can run a user's function.
 */
static Bitmapset *
read_partitioning_attributes(Oid relid)
{
	HeapTuple tuple = SearchSysCache1(PARTRELID, ObjectIdGetDatum(relid));
	Form_pg_partitioned_table form;
	Bitmapset *attributes = NULL;
	Datum expressions;
	bool is_null;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for partition key of relation %u", relid);
	form = (Form_pg_partitioned_table) GETSTRUCT(tuple);
	for (int i = 0; i < form->partnatts; i++)
	{
		AttrNumber attnum = form->partattrs.values[i]; /* 0 for an expression */

		if (attnum != 0)
			attributes = bms_add_member(attributes, attnum - FirstLowInvalidHeapAttributeNumber);
	}
	expressions = SysCacheGetAttr(PARTRELID, tuple, Anum_pg_partitioned_table_partexprs, &is_null);
	if (!is_null)
		pull_varattnos(stringToNode(TextDatumGetCString(expressions)), 1, &attributes);
	ReleaseSysCache(tuple);
	return attributes;
}

static bool
is_key_attribute(const Table *table, int index)
{
	for (int column = 0; column < table->ncolumns; column++)
	{
		if (table->columns[column].index == index)
			return table->columns[column].is_key;
	}
	return false;
}

static bool
key_covers_partitioning(const Table *table, Relation relation, Oid ancestor_id)
{
	Relation ancestor = table_open_historic(ancestor_id);
	TupleDesc desc = RelationGetDescr(ancestor);
	Bitmapset *attributes = read_partitioning_attributes(ancestor_id);
	bool covers = true;
	int member = -1;

	while (covers && (member = bms_next_member(attributes, member)) >= 0)
	{
		int attnum = member + FirstLowInvalidHeapAttributeNumber; /* 0 for the whole row */

		covers = attnum > 0 &&
				 is_key_attribute(table, find_attribute(relation, TupleDescAttr(desc, attnum - 1)));
	}
	RelationClose(ancestor);
	return covers;
}

/* A leaf's own index keeps keys apart across leaves only if the key decides which leaf it is in. */
static bool
key_needs_leaf(const Table *table, Relation relation)
{
	List *ancestors = get_partition_ancestors(table->relid);
	ListCell *cell;

	foreach (cell, ancestors)
	{
		if (!key_covers_partitioning(table, relation, lfirst_oid(cell)))
			return true;
	}
	return false;
}

static void
read_selected(Table *table, Relation relation, Relation root, const Options *options)
{
	Walferry__V1__Table *description = &table->description;

	table->natts = RelationGetDescr(relation)->natts;
	table->logs_whole_row = relation->rd_rel->relreplident == REPLICA_IDENTITY_FULL;
	description->id = table->relid;
	description->replica_identity = replica_identity(relation);
	if (table->root != table->relid)
	{
		description->leaf_schema = read_schema_name(table, relation);
		description->leaf_name = utf8_name(RelationGetRelationName(relation));
	}
	read_columns(table, relation, root, options);
	read_key(table, relation, root);
	if (table->root != table->relid && description->n_key > 0)
		description->key_needs_leaf = key_needs_leaf(table, relation);
}

Table *
table_read(Relation relation, const Options *options, FixedSettings *settings)
{
	Table *table = palloc0(sizeof(Table));
	Walferry__V1__Table *description = &table->description;
	char kind = relation->rd_rel->relkind;
	Relation root;

	table->relid = table->root = RelationGetRelid(relation);

	/* Only some refreshes of a materialized view are logged as rows, so it is left out whole. */
	if (kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE)
		return table;

	/* A partition that is being detached concurrently has no ancestors any more. */
	if (relation->rd_rel->relispartition)
		table->dependencies = get_partition_ancestors(table->relid);
	if (table->dependencies != NIL)
		table->root = llast_oid(table->dependencies);

	root = table_open_historic(table->root);
	walferry__v1__table__init(description);
	description->schema = read_schema_name(table, root);
	description->name = utf8_name(RelationGetRelationName(root));
	table->selected = options_select_table(options, description->schema, description->name);
	if (table->selected)
	{
		settings_fix(settings); /* for the names of types */
		read_selected(table, relation, root, options);
	}
	RelationClose(root);
	return table;
}
