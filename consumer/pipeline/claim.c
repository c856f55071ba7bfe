#include "pipeline/claim.h"

#include <stdlib.h>

#include "format/format.h"
#include "observe/log.h"
#include "observe/progress.h"
#include "pipeline/checks.h"
#include "pipeline/topic_names.h"
#include "position/guard.h"
#include "service/signals.h"
#include "source/catalog.h"

/* Polled, because a session that waits for a lock holds back vacuum. */
enum { LOCK_POLL = 250, POLLS_PER_REPORT = 40 };

static bool report_spare(Session *session, Error *error)
{
    char words[64] = "";
    int pid;

    if (!slot_find_lock_holder(session->connection, session->config->source.slot, &pid, error))
        return false;
    if (pid != 0)
        print_to(words, sizeof(words), "pid %d on the server holds the slot's lock", pid);
    progress_enter(PHASE_SPARE);
    progress_wait((uint64_t)pid, words);
    return true;
}

bool claim_await_lock(Session *session, Claimant *claimant, Error *error)
{
    const char *slot = session->config->source.slot;

    for (uint64_t polls = 0;; polls++) {
        bool locked;

        if (!slot_try_lock(session->connection, slot, &locked, error))
            return false;
        if (locked) {
            claimant->has_locked = true;
            return true;
        }
        if (polls == 0)
            log_info("another process holds the lock of slot \"%s\"; waiting as a spare", slot);
        claimant->had_to_wait |= !claimant->has_locked;
        if (polls % POLLS_PER_REPORT == 0 && !report_spare(session, error))
            return false;
        if (!pause_for(LOCK_POLL, error) || !session_check_current(session, error))
            return false;
    }
}

/* In this order, a daemon that is running elsewhere cannot make the slot look ahead. */
static bool read_and_check(Session *session, const Claimant *claimant, Error *error)
{
    if (!session_inspect(session, error) || !session_read_state(session, error))
        return false;
    if (claimant->has_claimed && session->state.status == STATE_DROPPED)
        return fail(error, ERROR_OPERATOR,
                    "the pipeline was ended by `walferry drop`; to begin a new one, start again");
    /* The owner first: another server's position would make this one look restored or diverged. */
    return (!claimant->has_claimed || session->state.status != STATE_PRESENT ||
            guard_owner(&session->state.position.owner, session_owner_id(), &session->server,
                        error)) &&
           check_pipeline(session, error);
}

/* Lost state and a mistyped prefix look like a first start. `used` tells of an earlier run. */
static bool check_first_start(Session *session, const Claimant *claimant, bool *used, Error *error)
{
    bool adopting = session->slot.exists && !claimant->made_slot;
    char *topic = NULL;
    char why[512] = "";

    if (session->state.status == STATE_ABSENT &&
        !session->sink->ops->find_data(session->sink, is_event_topic, &topic, error))
        return false;
    if (topic != NULL)
        print_to(why, sizeof(why), "topic \"%s\" holds data", topic);
    else if (claimant->has_claimed)
        print_to(why, sizeof(why), "this daemon had stored one");
    else if (adopting && claimant->had_to_wait)
        print_to(why, sizeof(why), "another daemon was using the slot");
    else if (adopting && session->config->sink.to_stdout)
        print_to(why, sizeof(why), "the slot exists, and may be another pipeline's");
    free(topic);
    *used = why[0] != '\0';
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

static bool begin_pipeline(Session *session, Claimant *claimant, bool was_used, Error *error)
{
    const char *name = session->config->source.slot;
    Position *position = &session->state.position;
    uint32_t epoch = was_used ? epoch_after_loss() : 0;

    if (session->state.status == STATE_DROPPED)
        epoch = position->epoch + 1;
    if (!session->slot.exists) {
        claimant->made_slot = true;
        if (!session_create_slot(session, error))
            return false;
    } else {
        if (!guard_slot_idle(&session->slot, name, error))
            return false;
        log_info("adopting slot \"%s\" at " LSN_FORMAT, name, LSN_PARTS(session->slot.confirmed));
    }
    state_remove_all_tables(&session->state);
    *position = (Position){.epoch = epoch, .lsn = session->slot.confirmed};
    /* Any request so far was meant for an earlier pipeline. */
    return session->sink->ops->count_requests(session->sink, &position->request_offset, error);
}

/* So that subscribers can start before the first change comes. */
static bool create_topics(Session *session, const Catalog *catalog, Error *error)
{
    bool by_leaf = format_in_use(&session->config->sink)->convention != NULL;
    char **topics = xcalloc(catalog->count, sizeof(char *));
    size_t count = 0;
    bool ok;

    for (size_t i = 0; i < catalog->count; i++) {
        const CatalogTable *table = &catalog->tables[i];
        Table names = {.schema = table->schema, .name = table->name, .leaf_name = ""};

        /* The catalog has no leaf's name, so a topic that goes by one is made when it is needed. */
        if (table->selected && (table->id == table->root_id || !by_leaf))
            topics[count++] = table_topic_name(&session->config->sink, &names);
    }
    ok = session->sink->ops->create_topics(session->sink, topics, count, error);
    while (count > 0)
        free(topics[--count]);
    free(topics);
    return ok;
}

static void warn_of_settings(const Session *session, const Catalog *catalog)
{
    const Config *config = session->config;

    catalog_warn_unmatched(catalog, "source.tables", config->source.tables);
    catalog_warn_unmatched(catalog, "source.exclude_tables", config->source.exclude_tables);
    for (size_t i = 0; i < config->sink.routes.count; i++)
        catalog_warn_unmatched(catalog, "[routes]", config->sink.routes.items[i].value);
    if (config->source.failover && !session->slot.failover)
        log_warning("source.failover is on, but slot \"%s\" was made without it and will not "
                    "survive a failover; on a replication connection, while walferry is stopped, "
                    "run ALTER_REPLICATION_SLOT %s (FAILOVER)",
                    config->source.slot, config->source.slot);
}

/* The copies that are due go into the same commit as the position, the very first one too. */
static bool store_claim(Session *session, Claimant *claimant, Error *error)
{
    Catalog catalog;
    bool ok;

    progress_enter(PHASE_INITIALIZING_DECODING);
    if (!session_begin_at(session, session->state.position.lsn, &catalog, error))
        return false;
    ok = session_commit(session, error);
    claimant->has_claimed |= ok;
    if (ok && !claimant->has_prepared) {
        warn_of_settings(session, &catalog);
        ok = claimant->has_prepared = create_topics(session, &catalog, error);
    }
    catalog_free(&catalog);
    return ok;
}

static bool check_all(Session *session, const Claimant *claimant, bool *was_used, Error *error)
{
    return read_and_check(session, claimant, error) &&
           (session->state.status == STATE_PRESENT ||
            check_first_start(session, claimant, was_used, error));
}

bool claim_pipeline(Session *session, Claimant *claimant, Error *error)
{
    bool was_used = false;

    progress_enter(PHASE_CHECKING);
    /* First read-only, so that a misconfigured daemon never fences the rightful one. */
    if (!server_check_asynchronous(session->connection, error) ||
        (!claimant->has_prepared && !catalog_check_excluded_columns(session->connection, error)) ||
        !check_all(session, claimant, &was_used, error) ||
        !session->sink->ops->take_over(session->sink, error) ||
        !check_all(session, claimant, &was_used, error))
        return false;
    return (!session->slot.exists || session_prepare_plugin(session, error)) &&
           (session->state.status == STATE_PRESENT ||
            begin_pipeline(session, claimant, was_used, error)) &&
           store_claim(session, claimant, error);
}
