#include "verify/verify.h"

#include <stdlib.h>

#include "observe/log.h"
#include "observe/progress_display.h"
#include "postgres/open_transactions.h"
#include "service/signals.h"
#include "session/await.h"
#include "verify/verification.h"

/* With more suspects than this, their tables are read again whole, and only once. */
enum { FEW_SUSPECTS = 20000, MAX_REPAIRS = 3 };

enum { LOOK_INTERVAL = 100, LOOKS_BEFORE_WORD = 10 };

bool verification_check_time(const Verification *verification, Error *error)
{
    return check_not_stopped(error) &&
           (clock_now() < verification->deadline ||
            fail(error, ERROR_FAILED, "timed out; raise --timeout, or verify fewer tables"));
}

bool verification_await(Verification *verification, Lsn lsn, Error *error)
{
    if (!verification->has_daemon)
        return true;
    progress_show_work("waiting for the daemon", 0, 0, NULL);
    return await_published(verification->config,
                           (Awaited){lsn, verification->deadline, &verification->ids,
                                     .needs_daemon = true, .skips_failing = true},
                           error);
}

uint64_t verification_suspects(const Verification *verification)
{
    uint64_t count = 0;

    for (size_t i = 0; i < verification->target_count; i++)
        count += verification->targets[i]->problem == NULL ? verification->targets[i]->suspects : 0;
    return count;
}

static void add_scan(Readings *readings, const Target *target)
{
    Leaf **leaves = (Leaf **)id_map_items(&target->leaves);

    for (size_t i = 0; i < target->leaves.count; i++)
        (void)readings_add(readings, leaves[i]);
    free(leaves);
}

typedef struct Recheck {
    Verification *verification;
    bool is_by_key;
    Readings readings;
} Recheck;

static bool ask_about(void *context, const Suspect *suspect, Error *error)
{
    Recheck *recheck = context;
    Verification *verification = recheck->verification;
    Target *target = verification->targets[suspect->target];
    Leaf *leaf = id_map_find(&target->leaves, suspect->leaf);
    Entry entry = {.target = suspect->target,
                   .key_size = (uint32_t)suspect->key.size,
                   .kind = ENTRY_ASK,
                   .round = verification->round};
    Buffer line = {0};

    target->needs_scan |= !recheck->is_by_key || leaf == NULL ||
                          !key_add_line(verification, leaf, suspect->key, &line);
    if (!target->needs_scan) {
        Reading *reading = readings_find_room(&recheck->readings, leaf);

        buffer_add(&reading->keys, line.data, line.size);
        reading->key_count++;
    }
    buffer_free(&line);
    return ledger_add(verification->ledger, &entry, suspect->key, NULL, error);
}

/* Reads the suspects by key where that can be done, and their whole tables where it cannot. */
static bool read_suspects(Verification *verification, Error *error)
{
    Recheck recheck = {.verification = verification,
                       .is_by_key = verification_suspects(verification) <= FEW_SUSPECTS};
    bool ok;

    for (size_t i = 0; i < verification->target_count; i++)
        verification->targets[i]->needs_scan = false;
    ok = ledger_read_suspects(verification->ledger, ask_about, &recheck, error) &&
         tables_read(verification, &recheck.readings, tables_enterer(verification), error);
    for (size_t i = 0; ok && i < verification->target_count; i++) {
        if (verification->targets[i]->needs_scan)
            add_scan(&recheck.readings, verification->targets[i]);
    }
    ok = ok && tables_read(verification, &recheck.readings, tables_enterer(verification), error);
    readings_free(&recheck.readings);
    return ok;
}

/* The first round waits for nothing, since a table that equals its topic needs no daemon. */
static bool run_first_round(Verification *verification, Error *error)
{
    Readings readings = {0};

    if (!topics_read(verification, error))
        return false;
    verification->window = verification->records + 1;
    for (size_t i = verification->target_count; i-- > 0;)
        add_scan(&readings, verification->targets[i]);
    return tables_read(verification, &readings, tables_enterer(verification), error) &&
           topics_read(verification, error) && fold_round(verification, error);
}

static bool run_later_round(Verification *verification, Error *error)
{
    verification->round++;
    if (!verification_await(verification, verification->views_end, error) ||
        !topics_read(verification, error))
        return false;
    verification->window = verification->records + 1;
    return read_suspects(verification, error) &&
           verification_await(verification, verification->views_end, error) &&
           topics_read(verification, error) && fold_round(verification, error);
}

/*
 * A commit is published a moment before it is visible, so even a round that waits for the daemon
 * can be wrong about a key. Two in a row are not.
 */
static bool confirm_suspects(Verification *verification, Error *error)
{
    for (int rounds = 0; rounds < 2 && verification_suspects(verification) > 0; rounds++) {
        if (!run_later_round(verification, error))
            return false;
        if (verification_suspects(verification) > FEW_SUSPECTS || !verification->has_daemon)
            break;
    }
    return true;
}

static bool count_suspect(void *context, const Suspect *suspect, Error *error)
{
    (void)error;
    target_count(((Verification *)context)->targets[suspect->target], suspect);
    return true;
}

static bool read_state(Verification *verification, Error *error)
{
    if (!session_read_pipeline(&verification->session, error))
        return false;
    targets_read_state(verification);
    return true;
}

/* A copy that starts over forgets the keys that were waiting, so a repair may be needed twice. */
static bool repair(Verification *verification, Error *error)
{
    for (int attempts = 0; attempts < MAX_REPAIRS; attempts++) {
        uint64_t before = verification_suspects(verification);
        uint64_t sent = 0;

        if (before > 0 && (!repair_suspects(verification, &sent, error) ||
                           (sent > 0 && !confirm_suspects(verification, error))))
            return false;
        if (verification_suspects(verification) >= before)
            break;
    }
    return repair_end_marks(verification, error) && read_state(verification, error);
}

static bool find_daemon(Verification *verification, bool is_needed, Error *error)
{
    int pid;

    if (!slot_find_lock_holder(verification->session.connection, verification->config->source.slot,
                               &pid, error))
        return false;
    verification->has_daemon = pid != 0;
    return verification->has_daemon || !is_needed ||
           fail(error, ERROR_FAILED,
                "no daemon is running, and only it can publish a repair; start `walferry run`");
}

/*
 * A transaction that was open when a table got its name may have written rows that the stream will
 * not have. Those must be visible before a comparison can end the table's mark. The commit can also
 * renew the mark, so the state is read again once the daemon has passed it.
 */
static bool await_writers(Verification *verification, Error *error)
{
    const Session *session = &verification->session;
    bool any_is_stale = false;
    Horizon horizon;

    for (size_t i = 0; i < verification->target_count; i++)
        any_is_stale |= verification->targets[i]->is_stale;
    if (!any_is_stale)
        return true;
    for (uint64_t first_new = 0, looks = 1;; looks++) {
        if (!open_transactions_read_horizon(session->connection, session->server.standby, &horizon,
                                            error))
            return false;
        first_new = first_new != 0 ? first_new : horizon.next;
        if (horizon.oldest >= first_new)
            return verification_await(verification, 0, error) && read_state(verification, error);
        if (looks == LOOKS_BEFORE_WORD)
            log_info("waiting for a transaction that may have written to a stale table: %s",
                     horizon.words);
        if (!verification_check_time(verification, error) || !pause_for(LOOK_INTERVAL, error))
            return false;
    }
}

/* The rows are shaped as the daemon shapes them, by the names that it has stored. */
static bool begin_rules(Verification *verification, Error *error)
{
    Session *session = &verification->session;
    const Position *stored = &session->state.position;

    if (stored->shaping.mask_key != 0 && stored->shaping.mask_key != session->state.seal.mask_key)
        return fail(
            error, ERROR_USAGE,
            "the daemon hashes columns, and these settings have another key or none, so rows "
            "would differ and their real keys be shown; give the daemon's [mask] settings");
    verification->lineages = (State){.seal = session->state.seal, .position = *stored};
    state_copy_lineages(&verification->lineages, &session->state);
    verification->rules = (Rulebook){.config = verification->config,
                                     .state = &verification->lineages,
                                     .connection = session->connection,
                                     .is_quiet = true};
    verification->transformer.config = verification->config;
    return rulebook_begin(&verification->rules, source_publication(&session->source), NULL, error);
}

static bool prepare(Verification *verification, VerifyOrder order, Error *error)
{
    Session *session = &verification->session;
    const Format *format = verification->format;

    session->connection =
        connection_open(&verification->config->source.connection, CONNECTION_ORDINARY, error);
    if (session->connection == NULL || !session_inspect(session, error))
        return false;
    if (format->needs_details)
        session->source.details = &verification->details;
    if (!session_read_state(session, error) || !begin_rules(verification, error))
        return false;
    verification->encoder = (Encoder){.config = &verification->config->sink,
                                      .database = session->server.database,
                                      .is_private = true};
    if (!encoder_open(&verification->encoder, error) ||
        !targets_find(verification, order.patterns, error) || !read_state(verification, error) ||
        !find_daemon(verification, order.repair, error) ||
        !verification_await(verification, verification->began_at, error) ||
        !read_state(verification, error) || (order.repair && !await_writers(verification, error)))
        return false;
    targets_add_left_out(verification, order.patterns);
    for (size_t i = 0; i < verification->target_count; i++)
        verification->targets[i]->was_stale = verification->targets[i]->is_stale;
    return true;
}

static void warn_of_lag(const Verification *verification)
{
    Lsn published = verification->session.state.position.lsn;

    if (!verification->has_daemon && verification_suspects(verification) > 0 &&
        published < verification->views_end)
        log_warning("no daemon is running, so a change since " LSN_FORMAT " counts as a difference",
                    LSN_PARTS(published));
}

static void warn_of_filters(const Verification *verification)
{
    const Tracking *tracking = &verification->session.state.position.tracking;

    if (verification_suspects(verification) > 0 &&
        (tracking->omitted_origins != 0 ||
         (tracking->omitted_operations & (1U << OP_INSERT | 1U << OP_UPDATE)) != 0))
        log_warning("this pipeline leaves out some origins or operations, so a difference may be "
                    "meant; --repair publishes such rows as the table has them");
}

static void close_verification(Verification *verification)
{
    targets_free(verification);
    encoder_close(&verification->encoder);
    translator_close(&verification->translator);
    if (verification->next != NULL)
        rd_kafka_topic_partition_list_destroy(verification->next);
    free(verification->latest);
    ledger_close(verification->ledger);
    buffer_free(&verification->key);
    transformer_free(&verification->transformer);
    rulebook_close(&verification->rules);
    state_free(&verification->lineages);
    details_cache_free(&verification->details);
    session_close(&verification->session);
}

bool verify_tables(const Config *config, VerifyOrder order, Buffer *report, bool *is_equal,
                   Error *error)
{
    Verification verification = {.config = config,
                                 .format = format_in_use(&config->sink),
                                 .translator.config = config,
                                 .deadline = order.deadline};
    bool ok;

    session_open(&verification.session, config);
    ok = prepare(&verification, order, error) && run_first_round(&verification, error) &&
         confirm_suspects(&verification, error) &&
         ledger_read_suspects(verification.ledger, count_suspect, &verification, error);
    progress_end_work();
    if (ok)
        warn_of_filters(&verification);
    ok = ok && (!order.repair || repair(&verification, error));
    progress_end_work();
    *is_equal = true;
    for (size_t i = 0; i < verification.target_count; i++)
        *is_equal &= target_is_equal(verification.targets[i]);
    if (ok && order.json)
        report_add_json(&verification, *is_equal, report);
    else if (ok)
        report_add_text(&verification, order.repair, report);
    if (ok)
        warn_of_lag(&verification);
    close_verification(&verification);
    return ok;
}
