/*
 * publication.c
 *		What the publication that the options name lets through of a table.
 *
 * The tables, columns and operations are those that pgoutput would send. We evaluate no row filter,
 * so a table that has one is left out whole. An error would be worse: the filter stays in the past
 * that is being decoded, and the slot could never get beyond it.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_publication.h"
#include "catalog/pg_publication_rel.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "compat.h"
#include "decode/publication.h"

static Publication *
find_publication(const char *name)
{
	Oid id = get_publication_oid(name, true);

	if (!OidIsValid(id))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("publication \"%s\" did not exist when this change was made", name),
				errhint("Read up to its creation without the walferry option \"publication\"."));
	return GetPublication(id);
}

/* A partition may number its columns otherwise than the table that is listed, so names decide. */
static void
apply_column_list(Relation relation, Oid listed, const int2vector *list, Published *published)
{
	TupleDesc desc = RelationGetDescr(relation);

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);
		AttrNumber attnum = get_attnum(listed, NameStr(attribute->attname));
		int place = 0;

		while (place < list->dim1 && list->values[place] != attnum)
			place++;
		if (place == list->dim1)
			published->withheld = bms_add_member(published->withheld, attribute->attnum);
	}
}

static void
withhold_generated(Relation relation, Published *published)
{
	TupleDesc desc = RelationGetDescr(relation);

	for (int i = 0; i < desc->natts; i++)
	{
		if (TupleDescAttr(desc, i)->attgenerated != '\0')
			published->withheld = bms_add_member(published->withheld, i + 1);
	}
}

bool
publication_read(const Options *options, Relation relation, const List *ancestors,
				 Published *published)
{
	Publication *publication;
	bool is_member;
	bool has_list = false;
	bool has_filter = false;
	ListCell *cell;

	*published = (Published){.operations = {true, true, true, true}};
	if (options->publication == NULL)
		return true;
	publication = find_publication(options->publication);
	published->operations[OPERATION_INSERT] = publication->pubactions.pubinsert;
	published->operations[OPERATION_UPDATE] = publication->pubactions.pubupdate;
	published->operations[OPERATION_DELETE] = publication->pubactions.pubdelete;
	published->operations[OPERATION_TRUNCATE] = publication->pubactions.pubtruncate;

	is_member = publication->alltables;
	foreach (cell, lcons_oid(RelationGetRelid(relation), list_copy(ancestors)))
	{
		Oid relid = lfirst_oid(cell);
		HeapTuple listing = SearchSysCache2(PUBLICATIONRELMAP, ObjectIdGetDatum(relid),
											ObjectIdGetDatum(publication->oid));
		const int2vector *list;

		is_member |= compat_publishes_schema(publication->oid, get_rel_namespace(relid));
		if (!HeapTupleIsValid(listing))
			continue;

		/* A publication of all tables lists only its exceptions, which it can have from 19 on. */
		is_member = !publication->alltables;
		has_filter |= compat_listing_has_filter(listing);
		list = compat_listing_columns(listing);
		if (list != NULL)
			apply_column_list(relation, relid, list, published);
		has_list |= list != NULL;
		ReleaseSysCache(listing);
	}
	if (!has_list && !compat_publishes_generated(publication))
		withhold_generated(relation, published);
	if (has_filter)
		ereport(WARNING, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("walferry leaves out table \"%s\", which has a row filter in publication "
					   "\"%s\"",
					   RelationGetRelationName(relation), options->publication),
				errhint("Remove the filter, or read the publication with pgoutput."));
	return is_member && !has_filter;
}
