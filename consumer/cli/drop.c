/* `walferry drop`: ends a pipeline, so that its slot holds no more WAL. The topics stay. */
#include "cli/intervention.h"

#include <stdlib.h>

#include "observe/log.h"
#include "position/guard.h"
#include "postgres/wal_level.h"
#include "record/topic_names.h"
#include "session/continuity.h"
#include "session/table_schemas.h"

typedef struct Drop {
    bool ends_state;
    bool has_warned; /* the plan is made again after the question */
} Drop;

static bool warn_of_last_slot(Session *session, Drop *drop, Error *error)
{
    DecodingFacts facts;

    if (drop->has_warned || !session->slot.exists || session->slot.invalidation[0] != '\0')
        return true;
    if (!decoding_read(session->connection, &facts, error))
        return false;
    drop->has_warned = decoding_ends_with_slot(&facts);
    if (drop->has_warned)
        log_warning("\"%s\" is the server's last logical slot: without it logical decoding turns "
                    "off, which invalidates the logical slots on its standbys; to keep those, "
                    "create another logical slot here first",
                    session->config->source.slot);
    return true;
}

static bool make_plan(Session *session, void *context, Buffer *plan, Error *error)
{
    Drop *drop = context;
    const Position *stored = &session->state.position;
    const char *slot = session->config->source.slot;
    const char *location = session->sink->state_location;
    StateStatus status = session->state.status;
    char *topic = NULL;

    /* The state's own slot is in this cluster, and would be left holding WAL for ever. */
    if (status == STATE_PRESENT && stored->system_id == session->server.system_id &&
        strcmp(stored->slot, slot) != 0)
        return guard_identity(stored, &session->server, slot, location, error);
    if (status == STATE_ABSENT &&
        !session->sink->ops->find_data(session->sink, is_event_topic, &topic, error))
        return false;
    drop->ends_state = status == STATE_PRESENT || status == STATE_DAMAGED || topic != NULL;
    free(topic);
    if (!session->slot.exists && !drop->ends_state && status != STATE_DROPPED)
        return fail(error, ERROR_USAGE,
                    "there is no slot \"%s\", and no state in %s; check --dsn and --slot", slot,
                    location);
    if (session->slot.exists)
        buffer_printf(plan, "drop slot \"%s\", with every change that is not published yet", slot);
    else
        buffer_printf(plan, "drop no slot, as there is no \"%s\"", slot);
    if (drop->ends_state)
        buffer_printf(plan, ", and forget the position in %s", location);
    else if (status == STATE_ABSENT)
        buffer_printf(plan, "; there is no state in %s, so if this pipeline has ever run, check %s",
                      location,
                      session->config->sink.to_stdout ? "--state-file" : "sink.topic_prefix");
    describe_other_source(session, plan);
    return warn_of_last_slot(session, drop, error);
}

/* The state is marked, not deleted: the next pipeline on these topics needs its epoch. */
static bool carry_out(Session *session, void *context, Error *error)
{
    const Drop *drop = context;
    State *state = &session->state;
    const char *slot = session->config->source.slot;

    if (drop->ends_state) {
        uint32_t epoch =
            state->status == STATE_PRESENT ? state->position.epoch : epoch_after_loss();

        if (state->status != STATE_PRESENT)
            session_warn_of_lost_fields(session);
        state_remove_all_tables(state);
        state_remove_all_topics(state);
        state_remove_all_lineages(state);
        position_reset(&state->position, epoch, 0);
        state->status = STATE_DROPPED;
        if (!session_commit(session, error))
            return false;
    }
    if (session->slot.exists && !slot_drop(session->connection, slot, error))
        return false;
    if (!source_release(&session->source, session->connection, error))
        return false;
    log_info("the pipeline of slot \"%s\" is dropped", slot);
    return true;
}

bool command_drop(const Config *config, const Options *options, Error *error)
{
    Drop drop = {0};
    Intervention intervention = {make_plan, carry_out, &drop};

    return intervene(config, options, &intervention, error);
}
