/* The writing transactions that something of ours has to wait for, and who is behind them. */
#ifndef WALFERRY_SOURCE_OPEN_TRANSACTIONS_H
#define WALFERRY_SOURCE_OPEN_TRANSACTIONS_H

#include "source/connection.h"

/* The xids that are open in this database, prepared ones too, as an SQL array. Free it. */
char *open_transactions_list(Connection *connection, Error *error);

/* Names the oldest of those that are still open, as far as the role may see; or adds nothing. */
bool open_transactions_describe(Connection *connection, const char *xids, Buffer *text,
                                Error *error) MUST_CHECK;

/* The same for the one transaction that process `pid` waits for, in any database. */
bool open_transactions_describe_blocker(Connection *connection, int pid, uint64_t *xid,
                                        Buffer *text, Error *error) MUST_CHECK;

/* What a new slot on a standby needs from the primary. `xid` is 0 if none is known to be open. */
bool open_transactions_describe_on_primary(Connection *connection, uint64_t *xid, Buffer *text,
                                           Error *error) MUST_CHECK;

#endif
