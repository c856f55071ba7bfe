/* `walferry position set`: an operator accepts a gap or a repeat, and the epoch says so. */
#include "cli/intervention.h"

#include "observe/log.h"
#include "pipeline/checks.h"
#include "position/guard.h"

typedef struct Move {
    Lsn wanted; /* --lsn, or 0 */
    bool same_source;
    bool needs_slot;
    Lsn target;
} Move;

/* The latest point up to which this server and the subscribers are known to agree. */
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

static void describe(const Session *session, const Move *move, Buffer *plan)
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
    describe(session, move, plan);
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

    if (move->needs_slot) {
        if ((session->slot.exists && !slot_drop(session->connection, slot, error)) ||
            !session_create_slot(session, error))
            return false;
        move->target = session->slot.confirmed;
    }
    if (!move->same_source)
        state_remove_all_tables(state);
    /* Only reading up to a split transaction tells whether this server has it. */
    position->split_lsn = position->split_ordinal = 0;
    position->epoch = epoch_known ? position->epoch + 1 : epoch_after_loss();
    position->landmark = (Landmark){0};
    if (!session_begin_at(session, move->target, &catalog, error))
        return false;
    catalog_free(&catalog);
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
