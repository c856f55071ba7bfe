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
add_dependency(Table *table, uint32 dependency)
{
	MemoryContext caller = MemoryContextSwitchTo(table->context);

	table->dependencies = list_append_unique_oid(table->dependencies, dependency);
	MemoryContextSwitchTo(caller);
}

void
table_depend_on_relation(Table *table, Oid relid)
{
	add_dependency(table, relid);
}

void
table_depend_on_row(Table *table, int cache, Oid object)
{
	add_dependency(table, GetSysCacheHashValue1(cache, ObjectIdGetDatum(object)));
}

/*
 * Records what a type's printed name depends on: the type, its schema, and for an array the same of
 * its element type.
 */
void
table_depend_on_type(Table *table, Oid type)
{
	while (OidIsValid(type))
	{
		HeapTuple tuple = SearchSysCache1(TYPEOID, ObjectIdGetDatum(type));
		Form_pg_type form;

		if (!HeapTupleIsValid(tuple))
			elog(ERROR, "cache lookup failed for type %u", type);
		form = (Form_pg_type) GETSTRUCT(tuple);
		table_depend_on_row(table, TYPEOID, type);
		table_depend_on_row(table, NAMESPACEOID, form->typnamespace);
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
	table_depend_on_row(table, NAMESPACEOID, schema);
	return utf8_name(name);
}

Walferry__V1__ReplicaIdentity
table_replica_identity(char identity)
{
	switch (identity)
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

/*
 * Whether this index is the table's key. We choose as RelationGetIndexList() chooses the replica
 * identity, except that a primary key also counts under REPLICA IDENTITY FULL.
 */
bool
table_is_key_index(char identity, Form_pg_index index)
{
	if (identity == REPLICA_IDENTITY_NOTHING || !index->indisvalid || !index->indimmediate)
		return false;
	return identity == REPLICA_IDENTITY_INDEX ? index->indisreplident : index->indisprimary;
}

/* Returns the attribute numbers of the key in the key's order, or NIL for a keyless table. */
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
		if (attnums == NIL && table_is_key_index(relation->rd_rel->relreplident, index))
		{
			for (int i = 0; i < index->indnkeyatts; i++)
				attnums = lappend_int(attnums, index->indkey.values[i]);
		}
		ReleaseSysCache(tuple);
	}
	list_free(indexes);
	return attnums;
}

/*
 * Returns the index in `relation` of the column that an ancestor has as `wanted`. A partition has
 * its ancestors' columns in any order, but usually in the same one, so the search starts at the
 * same place.
 */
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

Walferry__V1__RosterColumn *
table_roster_column(Form_pg_attribute attribute)
{
	Walferry__V1__RosterColumn *column = palloc(sizeof(Walferry__V1__RosterColumn));

	walferry__v1__roster_column__init(column);
	column->number = attribute->attnum;
	column->name = utf8_name(NameStr(attribute->attname));
	return column;
}

static void
read_roster(Walferry__V1__Table *description, Relation relation)
{
	TupleDesc desc = RelationGetDescr(relation);

	description->roster = palloc(desc->natts * sizeof(Walferry__V1__RosterColumn *));
	for (int i = 0; i < desc->natts; i++)
	{
		if (!TupleDescAttr(desc, i)->attisdropped)
			description->roster[description->n_roster++] =
				table_roster_column(TupleDescAttr(desc, i));
	}
}

static void
read_columns(Table *table, Relation relation, Relation root, const List *key,
			 const Options *options)
{
	TupleDesc desc = RelationGetDescr(root);
	Walferry__V1__Table *description = &table->description;

	table->columns = palloc(desc->natts * sizeof(TableColumn));
	description->columns = palloc(desc->natts * sizeof(Walferry__V1__ColumnSchema *));
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);
		Walferry__V1__ColumnSchema *schema;
		char *name;
		int index;

		/* A virtual column is stored as NULL, which is not its value. */
		if (attribute->attisdropped || attribute->attgenerated == ATTRIBUTE_GENERATED_VIRTUAL)
			continue;
		name = utf8_name(NameStr(attribute->attname));
		index = find_attribute(relation, attribute);
		if (bms_is_member(index + 1, table->published.withheld) ||
			!options_select_column(options, description->schema, description->name, name,
								   list_member_int(key, index + 1)))
			continue;

		schema = palloc(sizeof(Walferry__V1__ColumnSchema));
		walferry__v1__column_schema__init(schema);
		schema->name = name;
		schema->type =
			utf8_name(format_type_with_typemod(attribute->atttypid, attribute->atttypmod));
		schema->not_null = compat_is_never_null(desc, i);
		schema->generated = attribute->attgenerated == ATTRIBUTE_GENERATED_STORED;
		table_depend_on_type(table, attribute->atttypid);

		description->columns[description->n_columns++] = schema;
		table->columns[table->ncolumns++] =
			(TableColumn){.index = index,
						  .root_attnum = attribute->attnum,
						  .type = value_type_create(attribute->atttypid)};
	}
}

static void
read_key(Table *table, Relation relation, Relation root, const List *attnums)
{
	Walferry__V1__Table *description = &table->description;
	ListCell *cell;

	/* A table whose key the publication cuts has none, as with pgoutput. */
	foreach (cell, attnums)
	{
		if (bms_is_member(lfirst_int(cell), table->published.withheld))
			return;
	}
	description->key = palloc(list_length(attnums) * sizeof(uint32));
	foreach (cell, attnums)
	{
		int index = lfirst_int(cell) - 1;
		int column = 0;

		while (column < table->ncolumns && table->columns[column].index != index)
			column++;
		if (column == table->ncolumns)
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("walferry option \"exclude_columns\" matches key column \"%s\" "
						   "of table \"%s.%s\"",
						   NameStr(TupleDescAttr(RelationGetDescr(relation), index)->attname),
						   get_namespace_name(RelationGetNamespace(root)),
						   RelationGetRelationName(root)),
					errhint("Narrow the pattern, or exclude the whole table."));
		table->columns[column].is_key = true;
		description->key[description->n_key++] = column;
	}
}

/*
 * Returns the attributes that a table is partitioned by, those in expressions included, as
 * pull_varattnos() numbers them. We avoid RelationGetPartitionKey(), because it simplifies the
 * expressions, which can run a user's function.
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

/*
 * Whether another partition can hold a row with the same key. A leaf's index rules that out only if
 * the key decides which leaf a row is in, that is if it covers every ancestor's partitioning
 * columns.
 */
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

Table *
table_read(Relation relation, const Options *options, FixedSettings *settings)
{
	Table *table = palloc0(sizeof(Table));
	Walferry__V1__Table *description = &table->description;
	char kind = relation->rd_rel->relkind;
	Relation root;
	List *ancestors = NIL;
	List *key;

	table->context = CurrentMemoryContext;
	table->relid = table->root = RelationGetRelid(relation);

	/* We leave out materialized views, because only some of their refreshes are logged as rows. */
	if (kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE)
		return table;

	/* A partition that is being detached concurrently has no ancestors any more. */
	if (relation->rd_rel->relispartition)
		ancestors = get_partition_ancestors(table->relid);
	if (ancestors != NIL)
		table->root = llast_oid(ancestors);
	table->dependencies = list_copy(ancestors);

	root = table_open_historic(table->root);
	walferry__v1__table__init(description);
	description->schema = read_schema_name(table, root);
	description->name = utf8_name(RelationGetRelationName(root));
	table->selected = options_select_table(options, description->schema, description->name) &&
					  publication_read(options, relation, ancestors, &table->published);
	if (!table->selected)
	{
		RelationClose(root);
		return table;
	}

	table->natts = RelationGetDescr(relation)->natts;
	table->logs_whole_row = relation->rd_rel->relreplident == REPLICA_IDENTITY_FULL;
	description->id = table->relid;
	description->replica_identity = table_replica_identity(relation->rd_rel->relreplident);
	if (table->root != table->relid)
	{
		description->leaf_schema = read_schema_name(table, relation);
		description->leaf_name = utf8_name(RelationGetRelationName(relation));
	}

	/* How a type's name is printed depends on search_path and quote_all_identifiers. */
	settings_fix(settings);
	key = read_key_attnums(relation);
	read_columns(table, relation, root, key, options);
	read_key(table, relation, root, key);
	if (options->rosters)
		read_roster(description, relation);
	if (table->root != table->relid && description->n_key > 0)
		description->key_needs_leaf = key_needs_leaf(table, relation);
	RelationClose(root);
	return table;
}
