/*
 * outline.c
 *		What a table's published rows depend on, at any moment of the decoded transaction.
 *
 * The rules for names, columns and keys are those of table.c, which reads only the present moment.
 * A moment can lie in the middle of a statement, so a catalog row that is missing is no error here.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/transam.h"
#include "catalog/indexing.h"
#include "nodes/value.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/rel.h"

#include "compat.h"
#include "decode/details.h"
#include "decode/outline.h"
#include "decode/past.h"
#include "decode/table.h"
#include "decode/utf8.h"
#include "widening.h"

#define attribute_of(tuple) ((Form_pg_attribute) GETSTRUCT(tuple))

/* The pg_attribute rows of a relation's own columns, by attnum less one. A dropped one is NULL. */
typedef struct Attributes
{
	int count;
	HeapTuple *rows;
} Attributes;

static Attributes
read_attributes(CommandId moment, Oid relid)
{
	List *rows = past_rows(moment, AttributeRelationId, AttributeRelidNumIndexId,
						   Anum_pg_attribute_attrelid, relid);
	Attributes attributes = {.rows = palloc0(list_length(rows) * sizeof(HeapTuple))};
	ListCell *cell;

	foreach (cell, rows)
	{
		Form_pg_attribute form = attribute_of((HeapTuple) lfirst(cell));

		if (form->attnum <= 0 || form->attnum > list_length(rows))
			continue;
		attributes.count = Max(attributes.count, form->attnum);
		if (!form->attisdropped)
			attributes.rows[form->attnum - 1] = lfirst(cell);
	}
	return attributes;
}

/* A leaf usually has a column where its root has it, so the search starts at that place. */
static HeapTuple
find_namesake(const Attributes *attributes, Form_pg_attribute wanted)
{
	for (int step = 0; step < attributes->count; step++)
	{
		HeapTuple row = attributes->rows[(wanted->attnum - 1 + step) % attributes->count];

		if (row != NULL &&
			strcmp(NameStr(attribute_of(row)->attname), NameStr(wanted->attname)) == 0)
			return row;
	}
	return NULL;
}

static Oid
resolve_domains(CommandId moment, Oid type)
{
	Form_pg_type form;

	while (type >= FirstGenbkiObjectId &&
		   (form = past_row(moment, TypeRelationId, TypeOidIndexId, type)) != NULL &&
		   form->typtype == TYPTYPE_DOMAIN)
		type = form->typbasetype;
	return type;
}

static void
read_columns(CommandId moment, const Attributes *attributes, const List *key,
			 const Options *options, Walferry__V1__Outline *outline)
{
	outline->last_number = attributes->count;
	outline->columns = palloc(attributes->count * sizeof(Walferry__V1__ColumnOutline *));
	for (int i = 0; i < attributes->count; i++)
	{
		Walferry__V1__ColumnOutline *column;
		Form_pg_attribute form;
		char *name;

		if (attributes->rows[i] == NULL)
			continue;
		form = attribute_of(attributes->rows[i]);
		name = utf8_name(NameStr(form->attname));
		if (form->attgenerated == ATTRIBUTE_GENERATED_VIRTUAL ||
			!options_select_column(options, outline->schema, outline->name, name,
								   list_member(key, makeString(name))))
			continue;
		column = palloc(sizeof(Walferry__V1__ColumnOutline));
		walferry__v1__column_outline__init(column);
		column->number = form->attnum;
		column->name = name;
		column->type_id = form->atttypid;
		column->type_modifier = form->atttypmod;
		column->plain_type_id = resolve_domains(moment, form->atttypid);
		column->not_null = form->attnotnull;
		column->generated = form->attgenerated == ATTRIBUTE_GENERATED_STORED;
		outline->columns[outline->n_columns++] = column;
	}
}

/* Returns the names of the key's columns, in the key's order. */
static List *
read_key_names(CommandId moment, Form_pg_class relation, const Attributes *own)
{
	List *indexes = past_rows(moment, IndexRelationId, IndexIndrelidIndexId, Anum_pg_index_indrelid,
							  relation->oid);
	List *names = NIL;
	ListCell *cell;

	foreach (cell, indexes)
	{
		Form_pg_index index = (Form_pg_index) GETSTRUCT((HeapTuple) lfirst(cell));

		if (!table_is_key_index(relation->relreplident, index))
			continue;
		for (int i = 0; i < index->indnkeyatts; i++)
		{
			int attnum = index->indkey.values[i];

			if (attnum > 0 && attnum <= own->count && own->rows[attnum - 1] != NULL)
				names = lappend(names, makeString(utf8_name(
										   NameStr(attribute_of(own->rows[attnum - 1])->attname))));
		}
		break;
	}
	return names;
}

/* An excluded column is left out of the key. table.c refuses the table at its first row. */
static void
set_key(Walferry__V1__Outline *outline, const List *names)
{
	ListCell *cell;

	outline->key = palloc(list_length(names) * sizeof(uint32));
	foreach (cell, names)
	{
		for (uint32 i = 0; i < outline->n_columns; i++)
		{
			if (strcmp(outline->columns[i]->name, strVal(lfirst(cell))) == 0)
			{
				outline->key[outline->n_key++] = i;
				break;
			}
		}
	}
}

static void
set_roster(Walferry__V1__Outline *outline, const Attributes *own)
{
	outline->roster = palloc(own->count * sizeof(Walferry__V1__RosterColumn *));
	for (int i = 0; i < own->count; i++)
	{
		if (own->rows[i] != NULL)
			outline->roster[outline->n_roster++] = table_roster_column(attribute_of(own->rows[i]));
	}
}

static Form_pg_class
find_root(CommandId moment, Form_pg_class relation)
{
	Form_pg_class parent;
	Oid parent_id;

	while (OidIsValid(parent_id = past_parent(moment, relation)) &&
		   (parent = past_class(moment, parent_id)) != NULL)
		relation = parent;
	return relation;
}

Walferry__V1__Outline *
outline_read(CommandId moment, Oid relid, const Options *options, const SchemaNames *known)
{
	Form_pg_class relation = past_class(moment, relid);
	Walferry__V1__Outline *outline;
	Form_pg_class root;
	Attributes attributes;
	Attributes own;
	List *key;

	if (relation == NULL || relation->relkind != RELKIND_RELATION ||
		relation->relpersistence == RELPERSISTENCE_TEMP || OidIsValid(relation->relrewrite))
		return NULL;
	root = find_root(moment, relation);
	outline = palloc(sizeof(Walferry__V1__Outline));
	walferry__v1__outline__init(outline);
	outline->schema = known != NULL ? known->of_root : utf8_name(past_schema_name(moment, root));
	outline->name = utf8_name(NameStr(root->relname));
	if (root != relation)
	{
		outline->leaf_schema =
			known != NULL ? known->of_leaf : utf8_name(past_schema_name(moment, relation));
		outline->leaf_name = utf8_name(NameStr(relation->relname));
	}
	outline->root_id = root->oid;
	outline->unlogged = relation->relpersistence == RELPERSISTENCE_UNLOGGED;
	outline->selected = options_select_table(options, outline->schema, outline->name);
	if (!outline->selected)
		return outline;

	outline->replica_identity = table_replica_identity(relation->relreplident);
	attributes = read_attributes(moment, root->oid);
	own = root != relation ? read_attributes(moment, relid) : attributes;
	key = read_key_names(moment, relation, &own);
	read_columns(moment, &attributes, key, options, outline);
	set_key(outline, key);
	if (options->rosters)
		set_roster(outline, &own);
	return outline;
}

bool
outline_equal(const Walferry__V1__Outline *a, const Walferry__V1__Outline *b)
{
	Size size;
	uint8 *packed;

	if (a == NULL || b == NULL)
		return a == b;
	size = walferry__v1__outline__get_packed_size(a);
	if (size != walferry__v1__outline__get_packed_size(b))
		return false;
	packed = palloc(2 * size);
	(void) walferry__v1__outline__pack(a, packed);
	(void) walferry__v1__outline__pack(b, packed + size);
	return memcmp(packed, packed + size, size) == 0;
}

/* Returns the leaf's own row for each of the outline's columns. One that it lacks is NULL. */
static HeapTuple *
read_own_rows(const Walferry__V1__Outline *outline, Oid relid)
{
	Attributes own = read_attributes(past_now(), relid);
	Attributes root =
		relid == outline->root_id ? own : read_attributes(past_now(), outline->root_id);
	HeapTuple *rows = palloc(outline->n_columns * sizeof(HeapTuple));

	for (Size i = 0; i < outline->n_columns; i++)
		rows[i] = find_namesake(&own, attribute_of(root.rows[outline->columns[i]->number - 1]));
	return rows;
}

/*
 * Every ALTER COLUMN TYPE writes a new version of the column's row, even for the same type. An
 * integer that has only grown is taken to keep its values.
 */
static bool
may_be_recomputed(const Attributes *earlier, HeapTuple row)
{
	int attnum = attribute_of(row)->attnum;
	HeapTuple version = attnum <= earlier->count ? earlier->rows[attnum - 1] : NULL;

	return version == NULL ||
		   !(ItemPointerEquals(&version->t_self, &row->t_self) ||
			 type_is_widened(attribute_of(version)->atttypid, attribute_of(row)->atttypid));
}

/* CLUSTER writes a new column's missing value into the rows, and then clears the flag. */
static bool
had_missing_value(const List *moments, Oid relid, int attnum)
{
	ListCell *cell;

	foreach (cell, moments)
	{
		Attributes then = read_attributes((CommandId) lfirst_int(cell), relid);

		if (attnum <= then.count && then.rows[attnum - 1] != NULL &&
			attribute_of(then.rows[attnum - 1])->atthasmissing)
			return true;
	}
	return false;
}

bool
outline_flag_columns(Walferry__V1__Outline *after, Oid relid, const ValueHistory *history)
{
	HeapTuple *rows = read_own_rows(after, relid);
	Form_pg_class earlier = past_class(history->before, relid);
	Attributes at_last_rewrite = {0};
	bool has_new_file;
	bool any = false;

	if (earlier == NULL)
		return false;
	has_new_file = earlier->relfilenode != past_class(past_now(), relid)->relfilenode;
	if (history->rewritten)
		at_last_rewrite = read_attributes(history->last_rewrite, relid);
	for (Size i = 0; i < after->n_columns; i++)
	{
		Walferry__V1__ColumnOutline *column = after->columns[i];

		if (rows[i] == NULL)
			continue;
		if (attribute_of(rows[i])->attnum > earlier->relnatts)
			column->filled = attribute_of(rows[i])->atthasmissing || history->rewritten ||
							 (has_new_file && had_missing_value(history->moments, relid,
																attribute_of(rows[i])->attnum));
		else if (history->rewritten)
			column->recomputed = may_be_recomputed(&at_last_rewrite, rows[i]);
		column->respelled = list_member_oid(history->respelled_types, column->type_id);
		any |= column->filled || column->recomputed || column->respelled;
	}
	return any;
}

/*
 * The value is taken from the column's row, and not from the relcache: a table that the transaction
 * goes on to drop may be gone by the time that the server would open it.
 */
static ProtobufCBinaryData
print_missing(HeapTuple row, FixedSettings *settings)
{
	Form_pg_attribute form = attribute_of(row);
	Relation catalog = table_open(AttributeRelationId, AccessShareLock);
	int first = 1;
	bool is_null;
	Datum value =
		heap_getattr(row, Anum_pg_attribute_attmissingval, RelationGetDescr(catalog), &is_null);

	table_close(catalog, AccessShareLock);
	if (!is_null)
		value = array_get_element(value, 1, &first, -1, form->attlen, form->attbyval,
								  form->attalign, &is_null);
	if (is_null)
		return (ProtobufCBinaryData){0};
	return details_print_missing(form->atttypid, value, settings);
}

void
outline_print_columns(Walferry__V1__Outline *after, Oid relid, FixedSettings *settings)
{
	HeapTuple *rows = read_own_rows(after, relid);

	/* How a type's name is printed depends on search_path and quote_all_identifiers. */
	settings_fix(settings);
	for (Size i = 0; i < after->n_columns; i++)
	{
		Walferry__V1__ColumnOutline *column = after->columns[i];

		column->type =
			utf8_name(format_type_extended(column->type_id, column->type_modifier,
										   FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_ALLOW_INVALID));
		if (rows[i] != NULL && attribute_of(rows[i])->atthasmissing)
			column->missing = print_missing(rows[i], settings);
	}
}
