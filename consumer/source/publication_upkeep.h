/* Creates our own publication, keeps it to the selection, and drops it. No other is changed. */
#ifndef WALFERRY_SOURCE_PUBLICATION_UPKEEP_H
#define WALFERRY_SOURCE_PUBLICATION_UPKEEP_H

#include "source/connection.h"

/* These are the members of Plugin of the same names. */
bool publication_prepare(Connection *connection, bool copies, Error *error);
bool publication_release(Connection *connection, Error *error);

#endif
