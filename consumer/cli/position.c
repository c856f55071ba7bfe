/*
 * `walferry position show` shows the state beside the server's view, and changes nothing. With
 * `walferry position set` an operator accepts a gap or a repeat, and a new epoch says so.
 */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/json_text.h"
#include "base/lsn.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/intervention.h"
#include "observe/log.h"
#include "position/guard.h"
#include "session/continuity.h"
#include "session/rules_check.h"
#include "session/session.h"
#include "session/table_schemas.h"

/*
 * A report is named facts: aligned lines for people, or one JSON object for programs. Start with
 * zeroes and `json`.
 */
typedef struct Report {
    bool json;
    Buffer text;
} Report;

enum { NAME_WIDTH = 20 };

static void add_name(Report *report, const char *name)
{
    if (report->json)
        buffer_printf(&report->text, "%c\"%s\":", report->text.size == 0 ? '{' : ',', name);
    else
        buffer_printf(&report->text, "%s%-*s ", report->text.size == 0 ? "" : "\n", NAME_WIDTH,
                      name);
}

PRINTF_LIKE(3, 4)
static void report_text(Report *report, const char *name, const char *format, ...)
{
    char value[4096] = "";
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(value, sizeof(value), format, arguments);
    va_end(arguments);
    add_name(report, name);
    if (report->json)
        json_add_name(&report->text, bytes_of(value));
    else
        add_printable(&report->text, value);
}

static void report_number(Report *report, const char *name, int64_t number)
{
    add_name(report, name);
    json_add_signed(&report->text, number);
}

static void report_lsn(Report *report, const char *name, Lsn lsn)
{
    report_text(report, name, LSN_FORMAT, LSN_PARTS(lsn));
}

/* Writes the report, and empties it. */
static bool report_show(Report *report, Error *error)
{
    buffer_add_text(&report->text, report->json ? "}\n" : "\n");
    return print_output(&report->text, error);
}

static const char *const status_names[] = {
    [STATE_ABSENT] = "absent",   [STATE_PRESENT] = "present", [STATE_DROPPED] = "dropped",
    [STATE_DAMAGED] = "damaged", [STATE_TOO_NEW] = "too_new",
};

static void report_state(Report *report, const Session *session)
{
    const Position *position = &session->state.position;

    report_text(report, "state", "%s", status_names[state_status(&session->state)]);
    report_text(report, "location", "%s", session->sink->state_location);
    if (session->state.status != STATE_PRESENT)
        return;
    report_lsn(report, "lsn", position->lsn);
    report_number(report, "epoch", position->epoch);
    if (position->split_lsn != 0) {
        report_lsn(report, "split_commit_lsn", position->split_lsn);
        report_number(report, "split_next_ordinal", (int64_t)position->split_ordinal);
    }
    report_text(report, "system_id", "%" PRIu64, position->system_id);
    report_number(report, "timeline", position->timeline);
    report_text(report, "database", "%s", position->database);
    report_text(report, "slot", "%s", position->slot);
    report_text(report, "owner", "%s", position->owner.name);
}

static void report_server(Report *report, const Session *session)
{
    const Slot *slot = &session->slot;

    report_text(report, "server_system_id", "%" PRIu64, session->server.system_id);
    report_number(report, "server_timeline", session->server.timeline);
    report_lsn(report, "server_wal_end", session->server.wal_end);
    report_text(report, "slot_status", "%s", slot_status_name(slot));
    if (slot->exists) {
        report_lsn(report, "slot_lsn", slot->confirmed);
        report_number(report, "slot_held_bytes", slot->held_bytes);
    }
}

bool command_position_show(const Config *config, const Options *options, Error *error)
{
    Report report = {.json = options->json};
    Session session;
    bool ok;

    session_open(&session, config);
    ok = session_read_state(&session, error);
    if (ok) {
        report_state(&report, &session);
        /* The state is worth seeing most of all when the server is gone. */
        session.connection =
            connection_open(&config->source.connection, CONNECTION_ORDINARY, error);
        if (session.connection != NULL && session_inspect(&session, error))
            report_server(&report, &session);
        else
            log_warning("%s", error->message);
        ok = report_show(&report, error);
    }
    session_close(&session);
    return ok;
}

typedef struct Move {
    Lsn wanted; /* --lsn, or 0 */
    bool same_source;
    bool needs_slot;
    Lsn target;
} Move;

/* Finds the latest point up to which this server and the subscribers are known to agree, or 0. */
static bool find_agreement(Session *session, Lsn *lsn, Error *error)
{
    const Position *stored = &session->state.position;
    TimelineSpan span;

    *lsn = stored->lsn;
    if (check_pipeline(session, error))
        return true;
    if (error->kind != ERROR_OPERATOR)
        return false;
    *lsn = 0;
    if (!server_find_timeline(session->connection, &session->server, stored->timeline, &span,
                              error))
        return error->kind == ERROR_USAGE;
    if (span.known && span.start == stored->timeline_start &&
        span.end < lsn_max(stored->lsn, stored->split_lsn))
        *lsn = span.end < stored->lsn ? span.end : stored->lsn;
    return true;
}

static bool check_wanted(const Session *session, const Move *move, Error *error)
{
    if (move->needs_slot)
        return fail(error, ERROR_USAGE,
                    "slot \"%s\" has to be made anew, and can start only from now; leave out --lsn",
                    session->config->source.slot);
    if (move->wanted < session->slot.confirmed || move->wanted > session->server.wal_end)
        return fail(error, ERROR_USAGE,
                    "the server cannot stream from " LSN_FORMAT "; give an --lsn from " LSN_FORMAT
                    ", the slot's position, to " LSN_FORMAT ", the end of WAL",
                    LSN_PARTS(move->wanted), LSN_PARTS(session->slot.confirmed),
                    LSN_PARTS(session->server.wal_end));
    return true;
}

static void describe_move(const Session *session, const Move *move, Buffer *plan)
{
    Lsn stored = session->state.position.lsn;

    if (move->needs_slot)
        buffer_printf(plan, "%s slot \"%s\" and start from now",
                      session->slot.exists ? "replace" : "create", session->config->source.slot);
    else
        buffer_printf(plan, "set the position to " LSN_FORMAT, LSN_PARTS(move->target));
    buffer_add_text(plan, ", in a new epoch");
    if (!move->same_source || state_status(&session->state) != STATE_PRESENT)
        buffer_add_text(plan, "; changes may be missed or repeated");
    else if (move->needs_slot || move->target > stored)
        buffer_printf(plan, "; the changes between " LSN_FORMAT " and there are never published",
                      LSN_PARTS(stored));
    else if (move->target < stored)
        buffer_printf(plan,
                      "; what was published between there and " LSN_FORMAT
                      " is repeated, if this server has it",
                      LSN_PARTS(stored));
    if (!move->same_source && session->config->snapshot.mode == SNAPSHOT_INITIAL)
        buffer_add_text(plan,
                        "; every table is copied again, unless you add --set snapshot.mode=never");
    if (session->state.position.split_lsn != 0)
        buffer_printf(plan,
                      "; the transaction at " LSN_FORMAT
                      " was published only in part, and is repeated whole or never completed",
                      LSN_PARTS(session->state.position.split_lsn));
    describe_other_source(session, plan);
}

static bool make_plan(Session *session, void *context, Buffer *plan, Error *error)
{
    Move *move = context;
    const Slot *slot = &session->slot;
    Lsn agreed = 0;

    move->same_source = state_status(&session->state) == STATE_PRESENT &&
                        guard_identity(&session->state.position, &session->server,
                                       session->config->source.slot, "", error);
    move->needs_slot =
        !slot->exists || slot->invalidation[0] != '\0' || slot->confirmed > session->server.wal_end;
    if (move->wanted != 0 && !check_wanted(session, move, error))
        return false;
    if (move->wanted == 0 && move->same_source && !move->needs_slot &&
        !find_agreement(session, &agreed, error))
        return false;
    move->target = move->wanted != 0 ? move->wanted : lsn_max(agreed, slot->confirmed);
    describe_move(session, move, plan);
    return true;
}

static bool carry_out(Session *session, void *context, Error *error)
{
    Move *move = context;
    State *state = &session->state;
    Position *position = &state->position;
    const char *slot = session->config->source.slot;
    Catalog catalog;
    bool epoch_known = state->status == STATE_PRESENT || state->status == STATE_DROPPED;
    bool may_miss = state->status == STATE_PRESENT &&
                    (!move->same_source || move->needs_slot || move->target != position->lsn);

    if (move->needs_slot) {
        if (session->slot.exists && !slot_drop(session->connection, slot, error))
            return false;
        if (!session_create_slot(session, error))
            return false;
        move->target = session->slot.confirmed;
    }
    if (!rules_check_mask_key(session, error))
        return false;
    if (!move->same_source) {
        state_remove_all_tables(state);
        rulebook_change_database(state);
    }
    if (!epoch_known)
        session_warn_of_lost_fields(session);
    position_open_epoch(position, epoch_known ? position->epoch + 1 : epoch_after_loss());
    if (!session_begin_at(session, move->target, TRACKING_CATALOG, &catalog, error))
        return false;
    catalog_free(&catalog);
    if (!move->same_source)
        session_rebind_fields(session);
    if (may_miss)
        tracker_accept_gap(&session->tracker);
    if (!session_commit(session, error))
        return false;
    log_info("the position is " LSN_FORMAT ", in epoch %u", LSN_PARTS(position->lsn),
             position->epoch);
    return true;
}

bool command_position_set(const Config *config, const Options *options, Error *error)
{
    Move move = {.wanted = options->lsn};
    Intervention intervention = {make_plan, carry_out, &move};

    return intervene(config, options, &intervention, error);
}
