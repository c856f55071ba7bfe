/* The writing transactions that something of ours has to wait for, and who is behind them. */
#ifndef WALFERRY_SOURCE_OPEN_TRANSACTIONS_H
#define WALFERRY_SOURCE_OPEN_TRANSACTIONS_H

#include "source/connection.h"

/* The xids that are open in this database, prepared ones too, as an SQL array. Free it. */
char *open_transactions_list(Connection *connection, Error *error);

/* Names the oldest of those that are still open, as far as the role may see; or adds nothing. */
bool open_transactions_describe(Connection *connection, const char *xids, Buffer *text,
                                Error *error) MUST_CHECK;

#endif
