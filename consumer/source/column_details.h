/* What the catalog says of a table's columns now, beyond what the stream describes. */
#ifndef WALFERRY_SOURCE_COLUMN_DETAILS_H
#define WALFERRY_SOURCE_COLUMN_DETAILS_H

#include "event/table.h"
#include "source/connection.h"

/*
 * One for each column, for column_details_free(). What has been dropped since is left unsaid.
 * `xid` is of the transaction that is being read, or 0. Locks no table.
 */
ColumnDetail *column_details_read(Connection *connection, const Table *table, uint64_t xid,
                                  Error *error);

#endif
