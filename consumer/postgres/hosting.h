/*
 * Recognises a managed service, whose customers have no superuser, so that advice is of a kind that
 * they can follow. No guard depends on it.
 */
#ifndef WALFERRY_POSTGRES_HOSTING_H
#define WALFERRY_POSTGRES_HOSTING_H

#include "postgres/connection.h"

/* This is for a refusal that cannot be followed by a question to the server. */
#define FIX_REPLICATION_RIGHT                                                                      \
    "run ALTER ROLE ... REPLICATION for this role, or on RDS and Aurora GRANT rds_replication "    \
    "TO it"

/*
 * Whether this row of pg_roles may use slots, other than as a superuser. A dump can bring the role
 * rds_replication to any server, where it means nothing, but it does not bring the database.
 */
#define SQL_ROLE_REPLICATES(row)                                                                   \
    "(" row ".rolreplication OR EXISTS (SELECT FROM pg_roles AS granted, pg_database"              \
    " WHERE granted.rolname = 'rds_replication' AND datname = 'rdsadmin'"                          \
    " AND pg_has_role(" row ".oid, granted.oid, 'MEMBER')))"

typedef struct Hosting {
    const char *name;
    const char *own_database;     /* The service keeps this for itself, and is known by it. */
    const char *admin_role;       /* Its members are the nearest thing to a superuser. */
    const char *replication_role; /* It takes the place of the attribute, unless it is NULL. */
    const char *logical_switch;   /* the name=value that gives wal_level = logical */
    const char *logical_fix;
} Hosting;

/* Sets `hosting` to a constant, or to NULL if no service is recognised. */
bool hosting_read(Connection *connection, const Hosting **hosting, Error *error) MUST_CHECK;

/* This is for wording an error. It also returns NULL if the server cannot be asked. */
const Hosting *hosting_guess(Connection *connection);

#endif
