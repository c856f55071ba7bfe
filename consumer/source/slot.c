#include "source/slot.h"

#include <inttypes.h>

#include "source/decoding.h"

bool slot_read(Connection *connection, const char *name, Slot *slot, Error *error)
{
    /* The row is read as JSON for the columns that only later versions have. */
    PGresult *result = connection_query(
        connection, error,
        "SELECT plugin, datoid, database, temporary, j->>'synced', active_pid, confirmed_flush_lsn,"
        " greatest(" SQL_WAL_END " - restart_lsn, 0),"
        " coalesce(j->>'invalidation_reason', CASE WHEN j->>'conflicting' = 'true' AND restart_lsn"
        "  IS NOT NULL THEN 'recovery_conflict' WHEN wal_status = 'lost' THEN 'wal_removed' END),"
        " j->>'failover', safe_wal_size IS NOT NULL, greatest(safe_wal_size, 0)"
        " FROM pg_replication_slots AS s, to_jsonb(s) AS j WHERE slot_name = '%s'",
        name);

    if (result == NULL)
        return false;
    *slot = (Slot){.exists = PQntuples(result) > 0};
    if (slot->exists) {
        print_to(slot->plugin, sizeof(slot->plugin), "%s", PQgetvalue(result, 0, 0));
        slot->database_oid = (uint32_t)result_number(result, 0, 1);
        print_to(slot->database, sizeof(slot->database), "%s", PQgetvalue(result, 0, 2));
        slot->temporary = result_bool(result, 0, 3);
        slot->synced = result_bool(result, 0, 4);
        slot->failover = result_bool(result, 0, 9);
        slot->active_pid = (int)result_number(result, 0, 5);
        slot->confirmed = result_lsn(result, 0, 6);
        slot->held_bytes = result_number(result, 0, 7);
        slot->has_limit = result_bool(result, 0, 10);
        slot->room_bytes = result_number(result, 0, 11);
        print_to(slot->invalidation, sizeof(slot->invalidation), "%s", PQgetvalue(result, 0, 8));
    }
    PQclear(result);
    return true;
}

const char *slot_status_name(const Slot *slot)
{
    if (!slot->exists)
        return "missing";
    if (slot->invalidation[0] != '\0')
        return "invalidated";
    return slot->active_pid != 0 ? "active" : "idle";
}

/*
 * The SQL function and not CREATE_REPLICATION_SLOT: it serves both transports, and the server ends
 * it when we die, where the replication command would go on waiting and hold the name.
 */
bool slot_create(Connection *connection, const char *name, const char *plugin, bool temporary,
                 Error *error)
{
    bool failover = connection->config->failover && !temporary;

    if (failover && PQserverVersion(connection->pg) < 170000)
        return fail(error, ERROR_USAGE,
                    "failover slots need PostgreSQL 17 or later; turn source.failover off");
    return connection_execute(
               connection, error, "SELECT pg_create_logical_replication_slot('%s', '%s', %s%s)",
               name, plugin, temporary ? "true" : "false", failover ? ", failover => true" : "") ||
           slot_explain_failure(connection, error);
}

bool slot_drop(Connection *connection, const char *name, Error *error)
{
    return connection_execute(connection, error, "SELECT pg_drop_replication_slot('%s')", name);
}

/* A fast shutdown waits this long for the sender of a daemon that is frozen or cut off. */
#define MAX_SENDER_TIMEOUT SECONDS(12)

/* Daemons of different releases must agree on this key. */
static uint64_t lock_key(const char *name)
{
    return bytes_hash(bytes_hash(HASH_START, bytes_of("walferry ")), bytes_of(name)) >> 1;
}

bool slot_try_lock(Connection *connection, const char *name, bool *locked, Error *error)
{
    Millis timeout = connection->config->timeout;
    /* A server that times its senders out sooner than we would is left to do so. */
    PGresult *result = connection_query_row(
        connection, error,
        "SELECT pg_try_advisory_lock(%" PRIu64 "),"
        " set_config('idle_session_timeout', '%" PRId64 "', false),"
        " set_config(name, least(nullif(setting::bigint, 0), %" PRId64 ")::text, false)"
        " FROM pg_settings WHERE name = 'wal_sender_timeout'",
        lock_key(name), timeout, millis_min(timeout, MAX_SENDER_TIMEOUT));

    if (result == NULL)
        return false;
    *locked = result_bool(result, 0, 0);
    PQclear(result);
    return true;
}

bool slot_find_lock_holder(Connection *connection, const char *name, int *pid, Error *error)
{
    PGresult *result = connection_query_row(
        connection, error,
        "SELECT min(pid) FROM pg_locks JOIN pg_database AS d ON d.oid = database"
        " WHERE locktype = 'advisory' AND granted AND objsubid = 1 AND datname = current_database()"
        " AND (classid::bigint << 32 | objid::bigint) = %" PRIu64,
        lock_key(name));

    if (result == NULL)
        return false;
    *pid = (int)result_number(result, 0, 0);
    PQclear(result);
    return true;
}

/* Each name stands alone: quoting the whole list would store it as one name. */
static bool explain_refused_plugin(const Connection *connection, Error *error)
{
    Error ignored; /* only a superuser can read the list; the default is the best guess */
    Connection *other = connection_open_beside(connection, CONNECTION_ORDINARY, &ignored);
    PGresult *list = other != NULL
                         ? connection_query_row(other, &ignored, "SHOW output_plugin_libraries")
                         : NULL;
    const char *allowed = list != NULL ? PQgetvalue(list, 0, 0) : "pgoutput, test_decoding";

    if (strcmp(allowed, "\"\"") == 0)
        allowed = "";
    error_set(error, ERROR_USAGE,
              "the server does not allow the walferry output plugin; as a superuser%s, run: ALTER "
              "SYSTEM SET output_plugin_libraries = %s%swalferry; SELECT pg_reload_conf();",
              list != NULL ? "" : ", and keeping any other plugin that is listed now", allowed,
              allowed[0] != '\0' ? ", " : "");
    PQclear(list);
    connection_close(other);
    return false;
}

/* The words of an invalidated slot may name the level too, but no change of level mends that. */
bool slot_refused_for_level(const Error *error)
{
    return error_has_sqlstate(error, "55000") && strstr(error->message, "wal_level") != NULL &&
           strstr(error->message, "invalidated") == NULL;
}

/* With no answer the error stays transient, and the next try asks again. */
static bool explain_level(const Connection *connection, Error *error)
{
    Error other_error;
    Connection *other = connection_open_beside(connection, CONNECTION_ORDINARY, &other_error);
    DecodingFacts facts;

    if (other != NULL && decoding_read(other, &facts, &other_error)) {
        facts.refused = true;
        if (!decoding_check(decoding_decide(&facts), &other_error))
            (void)error_advise(error, other_error.kind, "%s", other_error.message);
    }
    connection_close(other);
    return false;
}

bool slot_explain_failure(const Connection *connection, Error *error)
{
    if (error_has_sqlstate(error, "42501") && strstr(error->message, "output_plugin_libraries"))
        return explain_refused_plugin(connection, error);
    if (error_has_sqlstate(error, "42501"))
        return error_advise(error, ERROR_USAGE, "run ALTER ROLE ... REPLICATION for this role");
    if (error_has_sqlstate(error, "58P01") && strstr(error->message, "walferry"))
        return error_advise(error, ERROR_USAGE,
                            "install the plugin on the database server with make install-plugin, "
                            "or set source.plugin = pgoutput, which every server has");
    if (error_has_sqlstate(error, "53400"))
        return error_advise(error, ERROR_USAGE,
                            "drop a slot that nothing uses, or raise the limit");
    if (slot_refused_for_level(error))
        return explain_level(connection, error);
    if (error_has_sqlstate(error, "0A000") && strstr(error->message, "failover"))
        return error_advise(error, ERROR_USAGE,
                            "point --dsn at the primary, or turn source.failover off");
    if (error_has_sqlstate(error, "0A000") && strstr(error->message, "recovery"))
        return error_advise(error, ERROR_USAGE,
                            "a standby can decode from PostgreSQL 16 on: point --dsn at the "
                            "primary");
    return false;
}
