#include "postgres/slot.h"

#include <inttypes.h>

#include "postgres/wal_level.h"

bool slot_read(Connection *connection, const char *name, Slot *slot, Error *error)
{
    /* The row is read as JSON for the columns that only later versions have. */
    PGresult *result = connection_query(
        connection, error,
        "SELECT plugin, datoid, database, temporary, j->>'synced', active_pid, confirmed_flush_lsn,"
        " greatest(" SQL_WAL_END " - restart_lsn, 0),"
        " coalesce(j->>'invalidation_reason', CASE WHEN j->>'conflicting' = 'true' AND restart_lsn"
        "  IS NOT NULL THEN 'recovery_conflict' WHEN wal_status = 'lost' THEN 'wal_removed' END),"
        " j->>'failover', safe_wal_size IS NOT NULL, greatest(safe_wal_size, 0), two_phase"
        " FROM pg_replication_slots AS s, to_jsonb(s) AS j WHERE slot_name = '%s'",
        name);

    if (result == NULL)
        return false;
    *slot = (Slot){.exists = PQntuples(result) > 0};
    if (slot->exists) {
        print_to(slot->plugin, sizeof(slot->plugin), "%s", PQgetvalue(result, 0, 0));
        slot->database_oid = result_id(result, 0, 1);
        print_to(slot->database, sizeof(slot->database), "%s", PQgetvalue(result, 0, 2));
        slot->temporary = result_bool(result, 0, 3);
        slot->synced = result_bool(result, 0, 4);
        slot->failover = result_bool(result, 0, 9);
        slot->two_phase = result_bool(result, 0, 12) && PQserverVersion(connection->pg) >= 150000;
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
 * This uses the SQL function and not CREATE_REPLICATION_SLOT. The function serves both transports,
 * and the server ends it when we die, whereas the replication command would go on waiting and hold
 * the name.
 */
bool slot_create(Connection *connection, const char *name, const char *plugin, SlotKind kind,
                 Error *error)
{
    bool failover = kind == SLOT_FAILOVER;
    bool temporary = kind == SLOT_TEMPORARY;

    if (failover && PQserverVersion(connection->pg) < 170000)
        return fail(error, ERROR_USAGE,
                    "failover slots need PostgreSQL 17 or later; turn source.failover off");
    if (temporary && connection_is_pooled(connection))
        return fail(error, ERROR_USAGE,
                    "behind a pooler, a temporary slot would outlive this command and hold WAL; "
                    "point --dsn (source.dsn) at the server itself");
    if (!connection_execute(
            connection, error, "SELECT pg_create_logical_replication_slot('%s', '%s', %s%s)", name,
            plugin, temporary ? "true" : "false", failover ? ", failover => true" : ""))
        return slot_explain_failure(connection, error);
    return true;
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
    /* If the server's own wal_sender_timeout is shorter than ours, it is kept. */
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

/*
 * Any role may take any advisory lock. A daemon takes this one in exclusive mode, in a session, and
 * as a role that may replicate: our own, or one that pg_roles shows to have the right. A prepared
 * transaction holds its locks with no pid, beside one on its own xid. A session that ends between
 * the two views holds nothing.
 */
bool slot_read_lock_holder(Connection *connection, const char *name, LockHolder *holder,
                           Error *error)
{
    PGresult *result = connection_query(
        connection, error,
        "WITH locks AS (TABLE pg_locks) SELECT l.pid,"
        " l.pid IS NULL OR l.mode <> 'ExclusiveLock' OR a.usename <> session_user AND NOT EXISTS"
        "  (SELECT FROM pg_roles AS r"
        "   WHERE (rolsuper OR rolreplication OR rolname = 'rds_replication')"
        "   AND pg_has_role(a.usesysid, r.oid, 'MEMBER')),"
        " a.application_name IN ('walferry', current_setting('application_name')) OR l.pid ="
        "  (SELECT active_pid FROM pg_replication_slots WHERE slot_name = '%s'),"
        " concat_ws(', ', 'pid ' || l.pid, 'prepared transaction ' || quote_literal(p.gid),"
        "  'user ' || quote_ident(coalesce(a.usename, p.owner)),"
        "  'application ' || quote_literal(nullif(a.application_name, '')),"
        "  'client ' || host(a.client_addr)),"
        " coalesce('SELECT pg_terminate_backend(' || l.pid || ')',"
        "  'COMMIT PREPARED or ROLLBACK PREPARED')"
        " FROM locks AS l JOIN pg_database AS d ON d.oid = l.database"
        " LEFT JOIN pg_stat_activity AS a ON a.pid = l.pid"
        " LEFT JOIN pg_prepared_xacts AS p ON l.pid IS NULL AND p.transaction IN"
        "  (SELECT transactionid FROM locks WHERE virtualtransaction = l.virtualtransaction)"
        " WHERE l.locktype = 'advisory' AND l.granted AND l.objsubid = 1"
        " AND d.datname = current_database() AND (l.pid IS NULL OR a.pid IS NOT NULL)"
        " AND (l.classid::bigint << 32 | l.objid::bigint) = %" PRIu64 " ORDER BY 1 LIMIT 1",
        name, lock_key(name));

    if (result == NULL)
        return false;
    *holder = (LockHolder){.kind = HOLDER_NONE};
    if (PQntuples(result) > 0) {
        if (result_bool(result, 0, 1))
            holder->kind = HOLDER_STRANGER;
        else
            holder->kind = result_bool(result, 0, 2) ? HOLDER_DAEMON : HOLDER_UNKNOWN;
        holder->pid = (int)result_number(result, 0, 0);
        print_to(holder->who, sizeof(holder->who), "%s", PQgetvalue(result, 0, 3));
        print_to(holder->release, sizeof(holder->release), "%s", PQgetvalue(result, 0, 4));
    }
    PQclear(result);
    return true;
}

bool slot_check_lock_holder(const LockHolder *holder, const char *name, Error *error)
{
    if (holder->kind == HOLDER_STRANGER)
        return fail(error, ERROR_FAILED,
                    "no daemon can serve slot \"%s\", since its advisory lock, %" PRIu64
                    ", is held by something that is not walferry (%s); end that with %s, or choose "
                    "another --slot",
                    name, lock_key(name), holder->who, holder->release);
    if (holder->kind == HOLDER_UNKNOWN)
        return fail(error, ERROR_FAILED,
                    "the advisory lock of slot \"%s\", %" PRIu64 ", is held by a session that does "
                    "not look like walferry (%s); unless it is a daemon under another "
                    "application_name, end it with %s",
                    name, lock_key(name), holder->who, holder->release);
    return true;
}

bool slot_find_lock_holder(Connection *connection, const char *name, int *pid, Error *error)
{
    LockHolder holder;

    if (!slot_read_lock_holder(connection, name, &holder, error))
        return false;
    *pid = holder.kind == HOLDER_STRANGER ? 0 : holder.pid;
    return true;
}

/* A copy of a slot has its position, and is made without two_phase. */
bool slot_fail_on_two_phase(const char *name, ErrorKind kind, Error *error)
{
    return fail(error, kind,
                "slot \"%s\" was made with two_phase, so pgoutput sends a prepared transaction "
                "before it commits, and walferry has to stop there; while walferry is stopped, "
                "replace the slot with a copy, which loses nothing: "
                "SELECT pg_copy_logical_replication_slot('%s', '%.58s_copy'), "
                "pg_drop_replication_slot('%s'), "
                "pg_copy_logical_replication_slot('%.58s_copy', '%s'), "
                "pg_drop_replication_slot('%.58s_copy')",
                name, name, name, name, name, name, name);
}

/* In the suggested statement the list is not quoted, since that would store it as one name. */
static bool explain_refused_plugin(const Connection *connection, Error *error)
{
    /* Only a superuser can read the list. For others, its default is the best guess. */
    Error ignored;
    Connection *other = connection_open_beside(connection, CONNECTION_ORDINARY, &ignored);
    const Hosting *hosting = hosting_guess(other);
    PGresult *list = other != NULL
                         ? connection_query_row(other, &ignored, "SHOW output_plugin_libraries")
                         : NULL;
    const char *allowed = list != NULL ? PQgetvalue(list, 0, 0) : "pgoutput, test_decoding";

    if (strcmp(allowed, "\"\"") == 0)
        allowed = "";
    if (hosting != NULL)
        error_set(error, ERROR_USAGE,
                  "%s loads no output plugin of yours; set source.plugin = pgoutput",
                  hosting->name);
    else
        error_set(
            error, ERROR_USAGE,
            "the server does not allow the walferry output plugin; as a superuser%s, run: ALTER "
            "SYSTEM SET output_plugin_libraries = %s%swalferry; SELECT pg_reload_conf();",
            list != NULL ? "" : ", and keeping any other plugin that is listed now", allowed,
            allowed[0] != '\0' ? ", " : "");
    PQclear(list);
    connection_close(other);
    return false;
}

/* The error for an invalidated slot may name wal_level too, but no change of level mends that. */
bool slot_refused_for_level(const Error *error)
{
    return error_has_sqlstate(error, "55000") && strstr(error->message, "wal_level") != NULL &&
           strstr(error->message, "invalidated") == NULL;
}

/* If the server cannot be asked, the error stays transient, and the next attempt asks again. */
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
        return error_advise(error, ERROR_USAGE, FIX_REPLICATION_RIGHT);
    if (error_has_sqlstate(error, "58P01") && strstr(error->message, "walferry"))
        return error_advise(error, ERROR_USAGE,
                            "install the plugin on the database server with make install-plugin, "
                            "or set source.plugin = pgoutput, which every server has");
    if (error_has_sqlstate(error, "53400") && strstr(error->message, "temp_file_limit"))
        return error_advise(
            error, ERROR_USAGE,
            "the changes that SQL reads from a slot pass through a temporary file: "
            "raise temp_file_limit for this role, or set source.transport = stream");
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
