#include "postgres/hosting.h"

static const Hosting services[] = {
    {.name = "RDS or Aurora",
     .own_database = "rdsadmin",
     .admin_role = "rds_superuser",
     .replication_role = "rds_replication",
     .logical_switch = "rds.logical_replication=1",
     .logical_fix = "set rds.logical_replication to 1 in the parameter group, which on Aurora is "
                    "the cluster's, and reboot the instance"},
    {.name = "Cloud SQL",
     .own_database = "cloudsqladmin",
     .admin_role = "cloudsqlsuperuser",
     .logical_switch = "cloudsql.logical_decoding=on",
     .logical_fix = "turn the flag cloudsql.logical_decoding on, and restart the instance"},
    {.name = "Azure",
     .own_database = "azure_maintenance",
     .admin_role = "azure_pg_admin",
     .logical_switch = "wal_level=logical",
     .logical_fix = "set the server parameter wal_level to logical, and restart the server"},
};

/* Any server can have a database of such a name, but no service gives a superuser or our plugin. */
bool hosting_read(Connection *connection, const Hosting **hosting, Error *error)
{
    Buffer names = {0};
    PGresult *result;

    for (size_t i = 0; i < LENGTH_OF(services); i++)
        buffer_printf(&names, "%s%s", i > 0 ? "," : "", services[i].own_database);
    result = connection_query_row(
        connection, error,
        "SELECT min(array_position('{%s}'::name[], datname)) FROM pg_database"
        " WHERE NOT EXISTS (SELECT FROM pg_roles WHERE rolname = session_user AND rolsuper)"
        " AND NOT EXISTS (SELECT FROM pg_replication_slots WHERE plugin = 'walferry')",
        buffer_text(&names));
    buffer_free(&names);
    if (result == NULL)
        return false;
    *hosting = NULL;
    for (size_t i = 0; i < LENGTH_OF(services); i++) {
        if (result_number(result, 0, 0) == (int64_t)i + 1)
            *hosting = &services[i];
    }
    PQclear(result);
    return true;
}

const Hosting *hosting_guess(Connection *connection)
{
    const Hosting *hosting;
    Error ignored;

    return connection != NULL && hosting_read(connection, &hosting, &ignored) ? hosting : NULL;
}
