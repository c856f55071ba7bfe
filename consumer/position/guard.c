#include "position/guard.h"

#include <inttypes.h>

#define ACCEPT_GAP "to go on and accept the gap, run `walferry position set`"

bool guard_readable(StateStatus status, const char *location, Error *error)
{
    if (status == STATE_TOO_NEW)
        return fail(error, ERROR_OPERATOR,
                    "the state in %s was written by a later release; upgrade walferry", location);
    if (status == STATE_DAMAGED)
        return fail(error, ERROR_OPERATOR,
                    "the state in %s is damaged, so what was published is not known; to go on from "
                    "the slot's position, which may repeat changes, run `walferry position set`",
                    location);
    return true;
}

bool guard_identity(const Position *stored, const Server *server, const char *slot_name,
                    const char *location, Error *error)
{
    static const char *const fix = "or give this pipeline a sink.topic_prefix or state file of its "
                                   "own; to move the pipeline here, run `walferry position set`";

    if (stored->system_id != server->system_id)
        return fail(error, ERROR_OPERATOR,
                    "the state in %s belongs to the cluster with system identifier %" PRIu64
                    ", but this is another cluster, %" PRIu64 "; correct --dsn, %s",
                    location, stored->system_id, server->system_id, fix);
    if (stored->database_oid != server->database_oid)
        return fail(error, ERROR_OPERATOR,
                    "the state in %s belongs to database \"%s\" (OID %u), but this is another "
                    "database, \"%s\" (OID %u); correct --dsn, %s",
                    location, stored->database, stored->database_oid, server->database,
                    server->database_oid, fix);
    if (strcmp(stored->slot, slot_name) != 0)
        return fail(error, ERROR_OPERATOR,
                    "the state in %s belongs to slot \"%s\", but this is another slot, \"%s\"; "
                    "correct --slot, %s",
                    location, stored->slot, slot_name, fix);
    return true;
}

static bool refuse_history(Error *error)
{
    return error_advise(error, ERROR_OPERATOR,
                        "subscribers may hold changes that this server never had: point --dsn at "
                        "the server that has them, or, " ACCEPT_GAP);
}

/* Two promotions of one primary's standbys give two timelines with the same number. */
static bool is_same_timeline(const Position *stored, const TimelineSpan *span)
{
    return span->known && (stored->timeline_start == 0 || span->start == 0 ||
                           stored->timeline_start == span->start);
}

bool guard_history(const Position *stored, const Server *server, const TimelineSpan *span,
                   Error *error)
{
    Lsn published = lsn_max(stored->lsn, stored->split_lsn);

    if (server->standby && stored->timeline > server->timeline)
        return fail(error, ERROR_TRANSIENT,
                    "waiting for this standby, on timeline %u, to follow the stored timeline %u",
                    server->timeline, stored->timeline);
    if (!is_same_timeline(stored, span)) {
        error_set(error, ERROR_OPERATOR,
                  "the stored position " LSN_FORMAT " is on a timeline %u that this server, on "
                  "timeline %u, has diverged from",
                  LSN_PARTS(published), stored->timeline, server->timeline);
        return refuse_history(error);
    }
    if (span->end != 0 && published > span->end) {
        error_set(error, ERROR_OPERATOR,
                  "the stored position is " LSN_FORMAT " on timeline %u, but this server, on "
                  "timeline %u, diverged from that at " LSN_FORMAT,
                  LSN_PARTS(published), stored->timeline, server->timeline, LSN_PARTS(span->end));
        return refuse_history(error);
    }
    if (published <= server->wal_end)
        return true;
    if (server->standby)
        return fail(error, ERROR_TRANSIENT,
                    "waiting for this standby, at " LSN_FORMAT
                    ", to replay up to the stored position " LSN_FORMAT,
                    LSN_PARTS(server->wal_end), LSN_PARTS(published));
    error_set(error, ERROR_OPERATOR,
              "the stored position " LSN_FORMAT " is past the end of this server's WAL, " LSN_FORMAT
              ", as after a restore from a backup",
              LSN_PARTS(published), LSN_PARTS(server->wal_end));
    return refuse_history(error);
}

static bool refuse_other_transactions(const Position *stored, const Slot *slot, Error *error)
{
    error_set(error, ERROR_OPERATOR,
              "the stored position is " LSN_FORMAT ", but between its slot, at " LSN_FORMAT
              ", and there this server has other transactions than were published, as after a "
              "restore from a copy",
              LSN_PARTS(stored->lsn), LSN_PARTS(slot->confirmed));
    return refuse_history(error);
}

bool guard_last_commit(const Position *stored, const Slot *slot, const SlotContents *contents,
                       Error *error)
{
    const LastCommit *last_commit = &stored->last_commit;

    if (last_commit->xid == 0 || last_commit->lsn <= slot->confirmed)
        return true;
    if (contents->commit_lsn == last_commit->lsn &&
        contents->commit_time == last_commit->commit_time)
        return true;
    return refuse_other_transactions(stored, slot, error);
}

/*
 * Returns the LSN from which, up to the position, the plugin passed nothing under the stored
 * filter.
 */
static Lsn quiet_since(const Position *stored)
{
    return lsn_max(stored->last_commit.lsn, stored->filter.since);
}

bool guard_nothing_skipped(const Position *stored, const Slot *slot, const SlotContents *contents,
                           Error *error)
{
    return contents->last_lsn <= quiet_since(stored) ||
           refuse_other_transactions(stored, slot, error);
}

/* A filter that changed during the split may bring or hide transactions. */
bool split_is_guarded(const Position *stored)
{
    return quiet_since(stored) < stored->split_lsn;
}

bool guard_split(const Position *stored, Lsn lsn, bool is_commit, Error *error)
{
    if (!split_is_guarded(stored) || lsn <= stored->lsn ||
        (is_commit ? lsn == stored->split_lsn : lsn < stored->split_lsn))
        return true;
    error_set(error, ERROR_OPERATOR,
              "the transaction at " LSN_FORMAT " was published in part, but at " LSN_FORMAT
              " this server has other transactions than were published, as after a restore from "
              "a copy",
              LSN_PARTS(stored->split_lsn), LSN_PARTS(lsn));
    return refuse_history(error);
}

bool guard_numbering(const Position *stored, uint64_t numbering, Error *error)
{
    if (stored->numbering != numbering && (stored->may_be_ahead || position_may_repeat(stored)))
        return fail(error, ERROR_OPERATOR,
                    "changes after " LSN_FORMAT " may have been published through another plugin "
                    "or publication, which numbers them differently; run with the earlier settings "
                    "until `walferry wait` returns and stop, or, to repeat them with new "
                    "identities, run `walferry position set`",
                    LSN_PARTS(stored->lsn));
    return stored->split_lsn == 0 || stored->numbering == numbering ||
           fail(error, ERROR_OPERATOR,
                "the transaction at " LSN_FORMAT
                " was published in part, through another plugin or "
                "publication, which numbers its changes differently; finish it with the earlier "
                "settings, or, to repeat it whole, run `walferry position set`",
                LSN_PARTS(stored->split_lsn));
}

bool guard_slot_idle(const Slot *slot, const char *name, Error *error)
{
    return slot->active_pid == 0 ||
           fail(error, ERROR_TRANSIENT, "process %d is reading slot \"%s\"; stop that reader",
                slot->active_pid, name);
}

bool guard_slot_usable(const Slot *slot, const char *name, const Server *server, Error *error)
{
    if (slot->plugin[0] == '\0')
        return fail(error, ERROR_USAGE, "slot \"%s\" is a physical slot; choose another --slot",
                    name);
    if (plugin_named(slot->plugin) == NULL)
        return fail(error, ERROR_USAGE,
                    "slot \"%s\" uses the output plugin %s, not walferry or pgoutput; choose "
                    "another --slot",
                    name, slot->plugin);
    if (slot->database_oid != server->database_oid)
        return fail(error, ERROR_USAGE,
                    "slot \"%s\" belongs to database \"%s\", not \"%s\"; correct --dsn, or choose "
                    "another --slot",
                    name, slot->database, server->database);
    if (slot->invalidation[0] != '\0')
        return true; /* guard_slot_position() has the words for this */
    if (slot->synced && server->standby)
        return fail(error, ERROR_TRANSIENT,
                    "waiting for a promotion: slot \"%s\" is this standby's copy of its primary's; "
                    "to stream from the primary, add target_session_attrs=primary to --dsn",
                    name);
    /* If its creator has gone, such a slot vanishes when the transactions it waits for end. */
    if (slot->confirmed == 0 || slot->temporary)
        return fail(error, ERROR_TRANSIENT, "waiting for slot \"%s\", which process %d %s", name,
                    slot->active_pid, slot->temporary ? "holds as temporary" : "is still creating");
    return true;
}

/* Our own plugin takes no prepared transactions, so the server holds them until they commit. */
bool guard_slot_one_phase(const Slot *slot, const char *name, Error *error)
{
    if (slot->two_phase && plugin_named(slot->plugin) == &pgoutput_plugin)
        return slot_fail_on_two_phase(name, ERROR_USAGE, error);
    return true;
}

static const char *explain_invalidation(const char *reason)
{
    if (strcmp(reason, "wal_removed") == 0)
        return "it held more WAL than max_slot_wal_keep_size allows";
    if (strcmp(reason, "idle_timeout") == 0)
        return "it was unused for longer than idle_replication_slot_timeout";
    if (strcmp(reason, "wal_level_insufficient") == 0)
        return "the primary stopped writing logical WAL: its wal_level was lowered, or its last "
               "logical slot went";
    return "the primary removed catalog rows that it needed; turn hot_standby_feedback on and give "
           "the standby a primary_slot_name";
}

bool guard_slot_position(const Position *stored, const Slot *slot, Error *error)
{
    if (!slot->exists)
        return fail(error, ERROR_OPERATOR,
                    "the stored position is " LSN_FORMAT ", but slot \"%s\" is missing: it was "
                    "dropped, or did not survive a failover or restore; " ACCEPT_GAP,
                    LSN_PARTS(stored->lsn), stored->slot);
    if (slot->invalidation[0] != '\0')
        return fail(error, ERROR_OPERATOR,
                    "the stored position is " LSN_FORMAT
                    ", but slot \"%s\" was invalidated (%s: %s); " ACCEPT_GAP,
                    LSN_PARTS(stored->lsn), stored->slot, slot->invalidation,
                    explain_invalidation(slot->invalidation));
    if (slot->confirmed > stored->lsn)
        return fail(error, ERROR_OPERATOR,
                    "the stored position is " LSN_FORMAT
                    ", but slot \"%s\" is ahead, at " LSN_FORMAT
                    ": something else advanced, read or re-created it; " ACCEPT_GAP,
                    LSN_PARTS(stored->lsn), stored->slot, LSN_PARTS(slot->confirmed));
    return true;
}

/*
 * The lock is per server, so two daemons on two servers would fence each other for ever. A claim
 * from before our server started may have been made on this same server, and is taken over; if it
 * was not, its maker comes here next and gives way.
 */
bool guard_owner(const Owner *stored, uint64_t our_id, const Server *server, Error *error)
{
    if (stored->id == our_id || stored->server_started == server->started ||
        stored->claimed < server->started)
        return true;
    return fail(error, ERROR_OPERATOR,
                "the pipeline has a new owner, %s, which reads from another server; point every "
                "daemon of this pipeline at the same server, or give this one another "
                "sink.topic_prefix",
                stored->name);
}
