/* Makes libpq connections, with the password as it is at that moment, and explains a refusal. */
#ifndef WALFERRY_POSTGRES_LOGIN_H
#define WALFERRY_POSTGRES_LOGIN_H

#include <libpq-fe.h>

#include "config/config.h"

/*
 * Returns a connection that has logged in, for PQfinish(). It goes to the same server as `beside`,
 * unless that is NULL. A refused password is a transient error if this process has logged in with
 * the same settings before, and otherwise ERROR_USAGE.
 */
PGconn *login_connect(const ConnectionConfig *config, bool for_replication, const PGconn *beside,
                      Error *error);

#endif
