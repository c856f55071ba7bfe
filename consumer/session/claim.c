/*
 * A claim makes this process the only one that can publish. Two things exclude others. The slot's
 * advisory lock keeps a second daemon on the same server waiting as a spare. Kafka's fence ends any
 * predecessor that has lost the lock and is still running, or that runs against another server.
 *
 * The invariant is that nothing is fenced or written until the stored state has been checked
 * against this server, and that nothing is streamed until the state has been read again after the
 * fence.
 *
 *   locked -> checked -> fenced -> checked again -> (slot made or adopted) -> stored
 *
 * For example, a daemon is frozen in the middle of a commit, and the server times its lock out. A
 * spare takes the lock, reads position 100 and finds the slot in order. It then fences, which makes
 * Kafka finish or abort that commit. If the commit went through, the second reading gives 180, and
 * the spare goes on from there. The first daemon thaws, finds itself fenced, and becomes the spare.
 */
#include "session/claim.h"

#include <stdlib.h>

#include "catalog/catalog.h"
#include "catalog/hazards.h"
#include "format/format.h"
#include "observe/log.h"
#include "observe/metrics.h"
#include "observe/progress.h"
#include "position/guard.h"
#include "record/topic_names.h"
#include "service/signals.h"
#include "session/continuity.h"
#include "session/rules_check.h"
#include "session/table_schemas.h"
#include "session/topic_watch.h"

/* The lock is polled, because a session that waits for a lock holds back vacuum. */
enum { LOCK_POLL = 250, POLLS_PER_REPORT = 40 };

/* Call this when another daemon has taken over. */
static void warn_of_strays(Claimant *claimant)
{
    if (claimant->straying_pid != 0)
        log_warning("another daemon took over while this one had records on their way, so those "
                    "may follow newer ones; unless your subscribers drop repeats, run `walferry "
                    "verify --repair`");
    claimant->straying_pid = 0;
}

/* A holder that does not look like a daemon is named once. */
static bool report_spare(Session *session, Claimant *claimant, int *named_pid, Error *error)
{
    const char *slot = session->config->source.slot;
    LockHolder holder;
    Error words = {0};

    if (!slot_read_lock_holder(session->connection, slot, &holder, error))
        return false;
    if (!slot_check_lock_holder(&holder, slot, &words)) {
        if (holder.pid != *named_pid)
            log_warning("%s", words.message);
        *named_pid = holder.pid;
    } else if (holder.pid != 0) {
        print_to(words.message, sizeof(words.message), "pid %d on the server holds the slot's lock",
                 holder.pid);
    }
    if (holder.pid != 0 && holder.pid != claimant->straying_pid)
        warn_of_strays(claimant);
    metrics_set_stale(NULL, 0); /* The daemon that holds the lock reports those. */
    progress_enter(PHASE_SPARE);
    progress_wait((uint64_t)holder.pid, words.message);
    return true;
}

bool claim_await_lock(Session *session, Claimant *claimant, Error *error)
{
    const char *slot = session->config->source.slot;
    int named_pid = -1;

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
        if (polls % POLLS_PER_REPORT == 0 && !report_spare(session, claimant, &named_pid, error))
            return false;
        if (!pause_for(LOCK_POLL, error) || !session_check_current(session, error))
            return false;
    }
}

/*
 * The slot is read before the state. A daemon that runs elsewhere moves them in the opposite order,
 * so it cannot make the slot look ahead.
 */
static bool read_and_check(Session *session, Claimant *claimant, bool has_fenced, Error *error)
{
    if (!session_inspect(session, error) || !session_read_state(session, error))
        return false;
    if (session->state.status == STATE_PRESENT) {
        claimant->found_state = true;
        if (session->state.position.owner.id != session_owner_id())
            warn_of_strays(claimant);
        /* A leader that is cut off from its cluster shows an old position, and does not know it. */
        session->settled = has_fenced;
    }
    if (claimant->has_claimed && session->state.status == STATE_DROPPED)
        return fail(error, ERROR_OPERATOR,
                    "the pipeline was ended by `walferry drop`; to begin a new one, start again");
    /*
     * The owner is checked first, since another server's position would make this one look restored
     * or diverged.
     */
    return (!claimant->has_claimed || session->state.status != STATE_PRESENT ||
            guard_owner(&session->state.position.owner, session_owner_id(), &session->server,
                        error)) &&
           check_pipeline(session, error);
}

/*
 * Lost state and a mistyped prefix look like a first start. `used` is set if there are signs of an
 * earlier run.
 */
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
    int64_t requests_end = 0;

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
    state_remove_all_lineages(&session->state);
    position_reset(position, epoch, session->slot.confirmed);
    /* Any request so far was meant for an earlier pipeline. */
    if (!session->sink->ops->count_requests(session->sink, &requests_end, error))
        return false;
    position_pass_requests(position, requests_end);
    return true;
}

/*
 * A process's first claim creates the tables' topics, so that subscribers can start before the
 * first change comes. Every claim looks the topics up, so that no row has to wait for that.
 */
static bool prepare_topics(Session *session, const Catalog *catalog, bool create, Error *error)
{
    bool by_leaf = format_in_use(&session->config->sink)->layout->topic_per_leaf;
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
    ok = topic_watch_prepare(session, topics, count, create, error);
    while (count > 0)
        free(topics[--count]);
    free(topics);
    return ok;
}

static void warn_of_settings(const Session *session, const Catalog *catalog)
{
    const Config *config = session->config;

    catalog_warn_unmatched(catalog, "source.exclude_tables",
                           config->source.selection.exclude_tables);
    for (size_t i = 0; i < config->sink.routes.count; i++)
        catalog_warn_unmatched(catalog, "[routes]", config->sink.routes.items[i].value);
    if (config->source.failover && !session->slot.failover)
        log_warning("source.failover is on, but slot \"%s\" was made without it and will not "
                    "survive a failover; on a replication connection, while walferry is stopped, "
                    "run ALTER_REPLICATION_SLOT %s (FAILOVER)",
                    config->source.slot, config->source.slot);
}

/* The guards know only of the stored position, and subscribers may have more. */
static void warn_of_new_timeline(const Session *session)
{
    const Position *stored = &session->state.position;

    if ((stored->may_be_ahead || position_may_repeat(stored)) &&
        stored->timeline != session->server.timeline)
        log_warning("the server is on a new timeline, and changes of the old one may have been "
                    "published after " LSN_FORMAT "; if the failover has lost any commit, run "
                    "`walferry position set` and then `walferry verify --repair`",
                    LSN_PARTS(stored->lsn));
}

/* The copies that are due go into the same commit as the position, the very first one too. */
static bool store_claim(Session *session, Claimant *claimant, Error *error)
{
    const SourceConfig *config = &session->config->source;
    bool was_dropped = session->state.status == STATE_DROPPED;
    Catalog catalog;
    bool ok;

    progress_enter(PHASE_INITIALIZING_DECODING);
    if (!source_can_report_ddl(&session->source, session->connection, &session->plugin_is_later,
                               error))
        return false;
    if (!session->plugin_is_later && !session->source.plugin->uses_publication &&
        (config->publication_is_set || *config->selection.include_columns != '\0'))
        return fail(error, ERROR_USAGE,
                    "the server's walferry plugin is too old to apply %s; upgrade the plugin, or "
                    "remove the setting",
                    config->publication_is_set ? "source.publication" : "source.include_columns");
    warn_of_new_timeline(session);
    /* The plugin reports no DDL through a publication, whose changes it cannot all see. */
    if (!session_begin_at(session, session->state.position.lsn,
                          session->plugin_is_later && !config->publication_is_set
                              ? TRACKING_PLUGIN
                              : TRACKING_CATALOG,
                          &catalog, error))
        return false;
    if (!session->plugin_is_later && !session->source.plugin->uses_publication &&
        !claimant->has_prepared)
        log_info(
            "the server's walferry plugin is too old to report DDL, so the catalog is compared "
            "instead; upgrade it to follow migrations exactly");
    if (was_dropped)
        session_rebind_fields(session);
    ok = session_commit(session, error);
    claimant->straying_pid = ok ? 0 : claimant->straying_pid;
    claimant->has_claimed |= ok;
    claimant->found_state |= ok;
    if (ok && !claimant->has_prepared)
        warn_of_settings(session, &catalog);
    ok = ok && hazards_warn(session->connection, &session->config->source, &catalog, error) &&
         prepare_topics(session, &catalog, !claimant->has_prepared, error);
    claimant->has_prepared |= ok;
    catalog_free(&catalog);
    return ok;
}

static bool check_all(Session *session, Claimant *claimant, bool has_fenced, bool *was_used,
                      Error *error)
{
    if (!read_and_check(session, claimant, has_fenced, error))
        return false;
    /* A state that may yet turn up is not missed until the fence has settled the question. */
    if (session->state.status == STATE_PRESENT || !session->settled)
        return true;
    return check_first_start(session, claimant, was_used, error);
}

/*
 * The server frees the lock of a session that is silent for source.timeout, and reading a long
 * state can take longer than that. Only a read that is getting on keeps the lock in this way.
 */
static bool keep_lock(void *context, Error *error)
{
    static Millis spoke_at;
    Session *session = context;

    if (clock_lately() - spoke_at < session->config->source.connection.timeout / 4)
        return true;
    spoke_at = clock_now();
    return connection_execute(session->connection, error, "SELECT");
}

bool claim_pipeline(Session *session, Claimant *claimant, Error *error)
{
    bool was_used = false;

    progress_enter(PHASE_CHECKING);
    session->sink->context = session;
    session->sink->on_progress = keep_lock;
    /*
     * The first check is read-only, so that a misconfigured daemon never fences the rightful one.
     */
    if (!server_check_asynchronous(session->connection, &session->config->source, error) ||
        !check_all(session, claimant, false, &was_used, error) ||
        (!claimant->has_prepared && !rules_check(session, error)) ||
        !session->sink->ops->take_over(session->sink, error) ||
        !check_all(session, claimant, true, &was_used, error) ||
        !rules_check_mask_key(session, error) || !topic_watch_begin(session, error))
        return false;
    return (!session->slot.exists || session_prepare_source(session, error)) &&
           (session->state.status == STATE_PRESENT ||
            begin_pipeline(session, claimant, was_used, error)) &&
           store_claim(session, claimant, error);
}
