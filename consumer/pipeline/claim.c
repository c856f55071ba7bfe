#include "pipeline/claim.h"

#include <stdlib.h>

#include "observe/log.h"
#include "pipeline/topic_names.h"
#include "position/guard.h"
#include "service/signals.h"
#include "source/catalog.h"

/* Polled, because a session that waits for a lock holds back vacuum. */
enum { LOCK_POLL = 250 };

bool claim_await_lock(Session *session, Claimant *claimant, Error *error)
{
    const char *slot = session->config->source.slot;

    for (bool first = true;; first = false) {
        bool locked;

        if (!slot_try_lock(session->connection, slot, &locked, error))
            return false;
        if (locked) {
            claimant->has_locked = true;
            return true;
        }
        if (first)
            log_info("another process holds the lock of slot \"%s\"; waiting as a spare", slot);
        claimant->had_to_wait |= !claimant->has_locked;
        if (!pause_for(LOCK_POLL, error))
            return false;
    }
}

uint32_t claim_epoch_after_loss(void)
{
    return (uint32_t)(clock_wall_micros() / 1000000);
}

static bool check_history(Session *session, Error *error)
{
    const Position *stored = &session->state.position;
    const Server *server = &session->server;
    TimelineSpan span;

    if (!server_find_timeline(session->connection, server, stored->timeline, &span, error)) {
        if (error->kind != ERROR_USAGE)
            return false;
        if (stored->timeline < server->timeline)
            return fail(error, ERROR_OPERATOR,
                        "the stored position is on timeline %u and this server is on %u, but its "
                        "history cannot be read to see whether they diverged: %s",
                        stored->timeline, server->timeline, error->message);
        span = timeline_span("", server->timeline, stored->timeline);
    }
    return guard_history(stored, server, &span, error);
}

static bool check_continuity(Session *session, Error *error)
{
    const Position *stored = &session->state.position;
    const char *slot_name = session->config->source.slot;
    Slot slot = session->slot;

    if (!guard_identity(stored, &session->server, slot_name, session->sink->state_location,
                        error) ||
        !check_history(session, error))
        return false;
    if (slot.exists && !guard_slot_usable(&slot, slot_name, &session->server, error))
        return error->kind == ERROR_USAGE &&
               error_advise(error, ERROR_OPERATOR,
                            "it is not the slot that the stored position " LSN_FORMAT " belongs to",
                            LSN_PARTS(stored->lsn));
    /* A commit that Kafka has not shown yet may have been confirmed to the slot already. */
    if (!session->settled)
        slot.confirmed = 0;
    return guard_slot_position(stored, &slot, error);
}

static bool check_new_slot(Session *session, Error *error)
{
    const char *name = session->config->source.slot;
    const Slot *slot = &session->slot;

    if (!slot->exists)
        return true;
    if (!guard_slot_usable(slot, name, &session->server, error))
        return false;
    if (slot->invalidation[0] == '\0' && slot->confirmed <= session->server.wal_end)
        return true;
    return fail(error, ERROR_OPERATOR,
                "there is no state in %s, and slot \"%s\" %s; to replace the slot and start from "
                "now, run `walferry position set`",
                session->sink->state_location, name,
                slot->invalidation[0] != '\0' ? "was invalidated" : "is past the end of WAL");
}

/* The server is asked about the slot before the state is read, and about its WAL afterwards. */
bool claim_check(Session *session, Error *error)
{
    StateStatus status = state_status(&session->state);

    return guard_readable(status, session->sink->state_location, error) &&
           server_read(session->connection, &session->server, error) &&
           (status == STATE_PRESENT ? check_continuity(session, error)
                                    : check_new_slot(session, error));
}

/* In this order, a daemon that is running elsewhere cannot make the slot look ahead. */
static bool read_and_check(Session *session, const Claimant *claimant, Error *error)
{
    if (!slot_read(session->connection, session->config->source.slot, &session->slot, error) ||
        !session_read_state(session, error))
        return false;
    if (claimant->has_claimed && session->state.status == STATE_DROPPED)
        return fail(error, ERROR_OPERATOR,
                    "the pipeline was ended by `walferry drop`; to begin a new one, start again");
    return claim_check(session, error) &&
           (!claimant->has_claimed || session->state.status != STATE_PRESENT ||
            guard_owner(&session->state.position.owner, session_owner_id(), &session->server,
                        error));
}

/* Lost state and a mistyped prefix look like a first start. `used` tells that topics hold data. */
static bool check_first_start(Session *session, const Claimant *claimant, bool *used, Error *error)
{
    bool adopting = session->slot.exists && !claimant->made_slot;
    char *topic = NULL;
    char why[512] = "";

    if (session->state.status == STATE_ABSENT &&
        !session->sink->ops->find_data(session->sink, is_event_topic, &topic, error))
        return false;
    *used = topic != NULL;
    if (topic != NULL)
        print_to(why, sizeof(why), "topic \"%s\" holds data", topic);
    else if (claimant->has_claimed)
        print_to(why, sizeof(why), "this daemon had stored one");
    else if (adopting && claimant->had_to_wait)
        print_to(why, sizeof(why), "another daemon was using the slot");
    else if (adopting && session->config->sink.to_stdout)
        print_to(why, sizeof(why), "the slot exists, and may be another pipeline's");
    free(topic);
    if (why[0] == '\0' || (claimant->adopt && !claimant->has_claimed))
        return true;
    return fail(error, ERROR_OPERATOR,
                "there is no state in %s, but %s; check %s, or pass --adopt to start from %s "
                "\"%s\", which may repeat or miss changes",
                session->sink->state_location, why,
                session->config->sink.to_stdout ? "--state-file" : "sink.topic_prefix",
                session->slot.exists ? "the position of slot" : "a new slot",
                session->config->source.slot);
}

static bool begin_pipeline(Session *session, Claimant *claimant, bool topics_used, Error *error)
{
    const char *name = session->config->source.slot;
    Position *position = &session->state.position;
    uint32_t epoch = topics_used ? claim_epoch_after_loss() : 0;

    if (session->state.status == STATE_DROPPED)
        epoch = position->epoch + 1;
    if (!session->slot.exists) {
        log_info("creating slot \"%s\", once the transactions that are open have ended", name);
        claimant->made_slot = true;
        if (!slot_create(session->connection, name, false, error) ||
            !session_inspect(session, error))
            return false;
        if (session->slot.confirmed == 0)
            return fail(error, ERROR_TRANSIENT, "slot \"%s\" was dropped as soon as it was made",
                        name);
    } else if (session->slot.active_pid != 0) {
        return fail(error, ERROR_TRANSIENT,
                    "waiting for slot \"%s\", which process %d is reading; stop that reader", name,
                    session->slot.active_pid);
    } else {
        log_info("adopting slot \"%s\" at " LSN_FORMAT, name, LSN_PARTS(session->slot.confirmed));
    }
    state_remove_all_tables(&session->state);
    *position = (Position){.epoch = epoch};
    return session_bind(session, session->slot.confirmed, error);
}

/* So that subscribers can start before the first change comes. */
static bool create_topics(Session *session, const Catalog *catalog, Error *error)
{
    char **topics = xcalloc(catalog->count, sizeof(char *));
    size_t count = 0;
    bool ok;

    for (size_t i = 0; i < catalog->count; i++) {
        const CatalogTable *table = &catalog->tables[i];

        if (table->selected)
            topics[count++] = table_topic_name(&session->config->sink, table->schema, table->name);
    }
    ok = session->sink->ops->create_topics(session->sink, topics, count, error);
    while (count > 0)
        free(topics[--count]);
    free(topics);
    return ok;
}

static bool prepare_selection(Session *session, Error *error)
{
    const Config *config = session->config;
    Catalog catalog;
    bool ok;

    if (!catalog_read(session->connection, &catalog, error))
        return false;
    catalog_warn_unmatched(&catalog, "source.tables", config->source.tables);
    catalog_warn_unmatched(&catalog, "source.exclude_tables", config->source.exclude_tables);
    for (size_t i = 0; i < config->sink.routes.count; i++)
        catalog_warn_unmatched(&catalog, "[routes]", config->sink.routes.items[i].value);
    ok = create_topics(session, &catalog, error);
    catalog_free(&catalog);
    return ok;
}

static bool check_all(Session *session, const Claimant *claimant, bool *topics_used, Error *error)
{
    return read_and_check(session, claimant, error) &&
           (session->state.status == STATE_PRESENT ||
            check_first_start(session, claimant, topics_used, error));
}

bool claim_pipeline(Session *session, Claimant *claimant, Error *error)
{
    bool topics_used = false;

    /* First read-only, so that a misconfigured daemon never fences the rightful one. */
    if (!server_check_asynchronous(session->connection, error) ||
        (!claimant->has_prepared && !catalog_check_excluded_columns(session->connection, error)) ||
        !check_all(session, claimant, &topics_used, error) ||
        !session->sink->ops->take_over(session->sink, error) ||
        !check_all(session, claimant, &topics_used, error))
        return false;
    if (!(session->state.status == STATE_PRESENT
              ? session_bind(session, session->state.position.lsn, error)
              : begin_pipeline(session, claimant, topics_used, error)) ||
        !session_commit(session, error))
        return false;
    claimant->has_claimed = true;
    claimant->has_prepared = claimant->has_prepared || prepare_selection(session, error);
    return claimant->has_prepared;
}
