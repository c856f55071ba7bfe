/*
 * table.h
 *		What the stream needs to know about a relation, read from the catalogs.
 */
#ifndef WALFERRY_TABLE_H
#define WALFERRY_TABLE_H

#include "access/attnum.h"
#include "catalog/pg_attribute.h"
#include "catalog/pg_index.h"
#include "nodes/pg_list.h"
#include "utils/relcache.h"

#include "decode/options.h"
#include "decode/publication.h"
#include "decode/value.h"
#include "walferry/v1/stream.pb-c.h"

typedef struct TableColumn
{
	int index;              /* its place in the relation's own tuples, from 0 */
	AttrNumber root_attnum; /* its attnum in the root */
	bool is_key;
	ValueType *type;
} TableColumn;

typedef struct Table
{
	MemoryContext context; /* holds this and all that it points to */
	Oid relid;
	Oid root; /* the relation itself unless it is a partition */

	/*
	 * The other objects that the description was read from, as the invalidation callbacks name
	 * them: relations by OID, and schemas, types and the rest by their syscache hash value.
	 */
	List *dependencies;

	/* The options select this table. If they do not, the fields below are not set. */
	bool selected;

	Published published;
	int natts;           /* the number of attributes in the relation's own tuples */
	bool logs_whole_row; /* REPLICA IDENTITY FULL */
	int ncolumns;
	TableColumn *columns;            /* in the order of description.columns */
	Walferry__V1__Table description; /* without the details, which are not kept */

	/* details.c keeps these: the OIDs of the enums whose labels it sent, and a hash of those. */
	List *enums;
	uint64 labels_hash;

	/* table_cache.c keeps these. */
	bool announced;      /* the reader has the description */
	uint64 enum_changes; /* the cache's own count when the labels were last checked */
} Table;

/* Reads a table into the current memory context, which should hold nothing else. */
extern Table *table_read(Relation relation, const Options *options, FixedSettings *settings);

/* These take pg_class.relreplident. */
extern Walferry__V1__ReplicaIdentity table_replica_identity(char identity);
extern bool table_is_key_index(char identity, Form_pg_index index);

/* Returns an item of a roster, in the current memory context. */
extern Walferry__V1__RosterColumn *table_roster_column(Form_pg_attribute attribute);

/* These add to table->dependencies. `cache` is a syscache whose only key is the object's OID. */
extern void table_depend_on_relation(Table *table, Oid relid);
extern void table_depend_on_row(Table *table, int cache, Oid object);
extern void table_depend_on_type(Table *table, Oid type);

/*
 * Opens a relation as of the change that is being decoded. It takes no lock, since the past cannot
 * change, and the holder of a lock may be waiting for this very stream.
 */
extern Relation table_open_historic(Oid relid);

#endif
