/*
 * past.h
 *		Reads the catalogs as they were after any command of the transaction that is being decoded.
 */
#ifndef WALFERRY_PAST_H
#define WALFERRY_PAST_H

#include "access/attnum.h"
#include "access/htup.h"
#include "catalog/pg_class.h"
#include "nodes/pg_list.h"

/*
 * A moment is a command id, and sees the transaction's commands before that one. FirstCommandId is
 * thus the moment before the transaction. Returns the moment that decoding has reached. This reads
 * no catalog, so an invalidation callback may call it.
 */
extern CommandId past_now(void);

/* Returns copies of the rows whose `attribute` is `value`. `index` may be InvalidOid. */
extern List *past_rows(CommandId moment, Oid catalog, Oid index, AttrNumber attribute, Oid value);

/* Returns a copy of the fixed part of the row with this OID, or NULL. */
extern void *past_row(CommandId moment, Oid catalog, Oid index, Oid object);
extern Form_pg_class past_class(CommandId moment, Oid relid);

/* Returns the name of the relation's schema, or "" if that has no row at this moment. */
extern const char *past_schema_name(CommandId moment, Form_pg_class relation);

/* Returns copies of the rows that the transaction has written so far, and not removed again. */
extern List *past_own_rows(Oid catalog);

/* Returns copies of the rows of pg_depend that refer to a type. */
extern List *past_dependents(CommandId moment, Oid type);

/* Returns the partitioned table that the relation is a partition of, or InvalidOid. */
extern Oid past_parent(CommandId moment, Form_pg_class relation);

#endif
