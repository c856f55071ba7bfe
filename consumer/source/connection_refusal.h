/* Tells a refused login or certificate from an outage, and names the fix. */
#ifndef WALFERRY_SOURCE_CONNECTION_REFUSAL_H
#define WALFERRY_SOURCE_CONNECTION_REFUSAL_H

#include <libpq-fe.h>

#include "base/error.h"

/* Fills the error from a connection that could not be made. Returns false. */
bool fail_to_connect(const PGconn *pg, Error *error);

#endif
