/*
 * table.h
 *		What the stream needs to know about a relation, read from the catalogs.
 */
#ifndef WALFERRY_TABLE_H
#define WALFERRY_TABLE_H

#include "nodes/pg_list.h"
#include "utils/relcache.h"

#include "decode/options.h"
#include "decode/settings.h"
#include "decode/value_type.h"
#include "walferry/v1/stream.pb-c.h"

typedef struct TableColumn
{
	int index; /* in the relation's own tuples, from 0 */
	bool is_key;
	ValueType *type;
} TableColumn;

typedef struct Table
{
	Oid relid;
	Oid root; /* the relation itself unless it is a partition */

	/*
	 * What else this was read from, as the invalidation callbacks name it: the OIDs of ancestors,
	 * and the syscache hash values of schemas and types.
	 */
	List *dependencies;

	/* If not, the rest is unset. */
	bool selected;

	int natts;           /* of the relation's own tuples */
	bool logs_whole_row; /* REPLICA IDENTITY FULL */
	int ncolumns;
	TableColumn *columns; /* in the order of description.columns */
	Walferry__V1__Table description;
	bool announced; /* the reader has the description; kept by table_cache.c */
} Table;

/* Allocates, and leaks a little, in the current memory context. */
extern Table *table_read(Relation relation, const Options *options, FixedSettings *settings);

/*
 * Opens a relation as of the change that is being decoded. It takes no lock, since the past cannot
 * change, and the holder of a lock may be waiting for this very stream.
 */
extern Relation table_open_historic(Oid relid);

#endif
