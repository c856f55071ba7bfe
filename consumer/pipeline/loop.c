/*
 * The loop is the only part that knows all the others, and all control starts here. Each turn takes
 * one packet from the reading thread, has the decoder turn it into events for the sequencer, and
 * then does what is due: a commit, a stop, a look at the server or the topics, a step of a copy.
 *
 * Three positions follow one another, and none ever passes the one before it:
 *
 *   the position in memory   moves when the sequencer has sent a transaction
 *   the stored position      moves when the sink has committed that, together with the records
 *   the slot                 moves when the reading thread has been told of the commit
 *
 * So a crash at any point loses nothing and repeats nothing. For example, the daemon is killed
 * after Kafka has committed position 180 and before the slot has heard of it. The slot is still at
 * 100 and holds the WAL, the next session reads 180 from the state, and it skips all that ends by
 * then.
 *
 * Under sink.delivery = at_least_once, subscribers may have records beyond the stored position, and
 * drop whatever has no higher identity than those. So a new session only repeats the stream until
 * it is past all that a predecessor can have read, and begins its copies after that.
 *
 * Any failure ends the loop, and nothing in it is used again. What was not committed is abandoned.
 */
#include "pipeline/loop.h"

#include "event/message.h"
#include "observe/log.h"
#include "observe/metrics.h"
#include "observe/traffic.h"
#include "pipeline/commit_policy.h"
#include "pipeline/phase_report.h"
#include "pipeline/planner.h"
#include "pipeline/reader.h"
#include "pipeline/sequencer.h"
#include "pipeline/server_watch.h"
#include "position/guard.h"
#include "service/signals.h"
#include "session/topic_watch.h"

/* A backlog may keep a copy from its next chunk for this long. */
#define MAX_COPY_PAUSE 100

/* While the stream waits for a copy, the loop looks up this often. */
#define COPY_WAIT_SLICE 100

/* A stop waits this long for the rest of the transaction that is being published. */
#define STOP_GRACE SECONDS(4)

typedef struct Loop {
    Session *session;
    LoopRun *run;
    Position *position; /* the session's, in memory */
    Source source;      /* the session's, with `details` if the format needs them */
    DetailsCache details;

    /* A streamed row passes through these, in this order. */
    Reader *reader;
    Decoder *decoder;
    Sequencer sequencer;
    RecordWriter *writer;

    Copier *copier; /* NULL unless the run copies tables */
    Planner planner;
    ServerWatch server_watch;
    PhaseReport phase_report;

    /* These describe the last commit. */
    Lsn stored;
    int64_t stored_request_offset;
    Millis stored_at;

    Lsn last_commit_seen; /* the end of the latest transaction that was sent whole */
    Millis copied_at;     /* when the copier last had a step */
    Millis next_survey;   /* of the topics */
    Millis next_heartbeat;
    Millis stop_deadline; /* NEVER until a stop is requested */
} Loop;

static bool commit(Loop *loop, Error *error)
{
    CommitTimes times;

    if (!server_watch_check_timeline(&loop->server_watch, error))
        return false;
    loop->run->has_unstored_records |= loop->sequencer.first_unsaved != 0;
    times = sequencer_cut(&loop->sequencer);
    metrics_begin_commit();
    if (!session_commit(loop->session, error))
        return false;
    loop->run->has_unstored_records = false;
    traffic_commit(clock_now());
    metrics_end_commit(loop->position->lsn, times);
    loop->stored = loop->position->lsn;
    loop->stored_request_offset = loop->position->request_offset;
    loop->stored_at = clock_now();
    reader_confirm(loop->reader, loop->stored);
    return true;
}

static Batch current_batch(const Loop *loop)
{
    return (Batch){.first_sent = loop->sequencer.first_unsaved,
                   .in_transaction = loop->sequencer.in_transaction,
                   .state_changed = loop->position->lsn > loop->stored ||
                                    loop->position->request_offset != loop->stored_request_offset ||
                                    state_has_changes(&loop->session->state),
                   .last_commit = loop->stored_at,
                   .max_open = loop->session->sink->max_open};
}

static Millis batch_deadline(const Loop *loop)
{
    Batch batch = current_batch(loop);

    return commit_deadline(&batch);
}

static bool commit_if_overdue(Loop *loop, Millis now, Error *error)
{
    return now < batch_deadline(loop) || commit(loop, error);
}

/* Nothing is sent after this, so the successor need not allow for records beyond the position. */
static bool commit_for_the_last_time(Loop *loop, Error *error)
{
    bool may_be_ahead = loop->position->may_be_ahead;

    position_settle(loop->position);
    return (batch_deadline(loop) == NEVER && !may_be_ahead) || commit(loop, error);
}

/* A copy's rows wait for its next chunk, but streamed rows never wait for a copy. */
static Backlog current_backlog(const Loop *loop)
{
    Lsn lsn = loop->position->lsn;
    Lsn wal_end = loop->server_watch.wal_end;
    bool chunk_is_next = loop->last_commit_seen <= loop->stored && loop->copier != NULL &&
                         copier_deadline(loop->copier) <= clock_now();

    return (Backlog){.is_waiting = chunk_is_next || queue_has_commit(reader_queue(loop->reader)),
                     .unread_wal = wal_end > lsn ? wal_end - lsn : 0,
                     .must_end =
                         loop->stored < loop->run->commit_at && lsn >= loop->run->commit_at};
}

static bool commit_if_due(Loop *loop, Error *error)
{
    Batch batch = current_batch(loop);
    Backlog backlog = current_backlog(loop);
    Millis now = clock_now();
    CommitChoice choice = commit_choose(&batch, &backlog, now);

    if (choice == COMMIT_LATER)
        return true;
    /* Only a whole transaction counts, since one that has merely begun could hold the batch. */
    if (choice == COMMIT_UNLESS_MORE_COMES &&
        queue_await_commit(reader_queue(loop->reader), commit_wait_limit(&batch, now)))
        return commit_if_overdue(loop, clock_now(), error);
    return commit(loop, error);
}

static bool watch_server_if_due(Loop *loop, Error *error)
{
    if (clock_now() < loop->server_watch.next_round)
        return true;
    if (!server_watch_make_round(&loop->server_watch, error))
        return false;
    return loop->copier == NULL || copier_make_round(loop->copier, error);
}

/* on_begin(), on_table_change(), on_event() and on_commit() are the decoder's EventHandler. */

static bool on_begin(void *context, const Event *transaction, Error *error)
{
    Loop *loop = context;
    Lsn lsn = transaction->id.commit_lsn;

    /* Nothing of an earlier transaction is published, so it is judged at its commit. */
    if (lsn >= loop->position->split_lsn && !guard_split(loop->position, lsn, true, error))
        return false;
    sequencer_begin(&loop->sequencer, transaction);
    return true;
}

/*
 * Publishes the rest of a whole table's copy before a change that needs its rows. That can take
 * hours, so the reading thread is told that the pause is on purpose, and the server is watched.
 */
static bool wait_for_copy(Loop *loop, const Event *change, Error *error)
{
    while (copier_holds_up(loop->copier, change)) {
        Batch batch;

        if (!check_not_stopped(error) ||
            !copier_step_for(loop->copier, change, clock_now() + COPY_WAIT_SLICE, error))
            return false;
        reader_expect_pause(loop->reader, true);
        reader_note_activity(loop->reader);
        metrics_note_turn();
        /* While none of this transaction has been sent, a commit does not split it. */
        batch = current_batch(loop);
        batch.in_transaction = sequencer_has_begun_sending(&loop->sequencer);
        if (clock_now() >= commit_deadline(&batch) && !commit(loop, error))
            return false;
        if (!watch_server_if_due(loop, error) || !phase_report_follow(&loop->phase_report, error))
            return false;
    }
    return true;
}

/*
 * Where a split transaction is resumed, the identity of its last event is not known until a change
 * has been sent, so no event of our own can be put after it.
 */
static bool apply_table_changes(Loop *loop, Error *error)
{
    Tracker *tracker = &loop->session->tracker;
    bool in_place = loop->position->split_lsn == 0 || sequencer_has_begun_sending(&loop->sequencer);

    return tracker->change_count == 0 ||
           tracker_apply(tracker, loop->sequencer.transaction.id.commit_lsn, in_place, error);
}

static bool on_table_change(void *context, uint64_t ordinal, TableChange *change, Error *error)
{
    Loop *loop = context;
    Tracker *tracker = &loop->session->tracker;

    if (ordinal < loop->sequencer.next_ordinal ||
        (ordinal != tracker->ordinal && !apply_table_changes(loop, error))) {
        message_free(change);
        return ordinal < loop->sequencer.next_ordinal;
    }
    tracker->ordinal = ordinal;
    return tracker_add_reported(tracker, change, loop->sequencer.transaction.id.commit_lsn, error);
}

static bool on_event(void *context, Event *event, Error *error)
{
    Loop *loop = context;
    Sequencer *sequencer = &loop->sequencer;

    if (sequencer_is_skipping(sequencer))
        return true;
    if (!apply_table_changes(loop, error))
        return false;
    if (loop->copier != NULL && event->table != NULL) {
        if (!tracker_see_change(&loop->session->tracker, event, error))
            return false;
        if (sequencer_can_split_before(sequencer, event) && !wait_for_copy(loop, event, error))
            return false;
        if (!copier_admit_change(loop->copier, event))
            return true;
    }
    if (sequencer_can_split_before(sequencer, event) &&
        !commit_if_overdue(loop, clock_lately(), error))
        return false;
    return sequencer_add_change(sequencer, event, error);
}

static bool on_commit(void *context, uint64_t changes, Lsn end, Error *error)
{
    Loop *loop = context;
    Lsn lsn = loop->sequencer.transaction.id.commit_lsn; /* With pgoutput, this is before `end`. */

    /* A transaction with nothing but DDL counts as no commit, since 0.1.0 was not sent those. */
    if (!guard_split(loop->position, lsn, !loop->decoder->has_only_ddl, error) ||
        !apply_table_changes(loop, error))
        return false;
    if (loop->decoder->has_only_ddl)
        sequencer_end_unseen(&loop->sequencer, end);
    else if (!sequencer_end(&loop->sequencer, changes, end, error))
        return false;
    loop->last_commit_seen = loop->position->lsn;
    return !loop->source.reports_ddl || loop->position->split_lsn != 0 ||
           tracker_announce(&loop->session->tracker, error);
}

/* The server has passed `lsn` with nothing to send. */
static bool on_progress(Loop *loop, Lsn lsn, Error *error)
{
    /* A keepalive inside a transaction tells nothing that its commit will not. */
    if (loop->sequencer.in_transaction)
        return true;
    if (!guard_split(loop->position, lsn, false, error))
        return false;
    position_advance(loop->position, lsn);
    return true;
}

static bool handle_packet(Loop *loop, Packet *packet, Error *error)
{
    bool ok = packet->memory != NULL ? loop->decoder->decode(loop->decoder, packet->message, error)
                                     : on_progress(loop, packet->progress, error);

    packet_free(packet);
    return ok;
}

/* The next three functions are the copier's CopierOutput. */

static bool publish_copied(void *context, Event *event, Error *error)
{
    return sequencer_add_copied(&((Loop *)context)->sequencer, event, error);
}

static bool check_copied(void *context, Event *event, Error *error)
{
    return sequencer_check_copied(&((Loop *)context)->sequencer, event, error);
}

/* A worker of the copier calls this, in its own thread, when it has a chunk to hand over. */
static void wake_for_copy(void *context)
{
    queue_interrupt(reader_queue(((Loop *)context)->reader));
}

/* The daemon's own events go only between transactions. */
static bool may_add_events(const Loop *loop)
{
    return loop->copier != NULL && !loop->sequencer.in_transaction &&
           loop->position->split_lsn == 0 && !position_may_repeat(loop->position) &&
           !stop_requested();
}

static Millis heartbeat_deadline(const Loop *loop)
{
    return loop->session->config->sink.heartbeat > 0 && may_add_events(loop) ? loop->next_heartbeat
                                                                             : NEVER;
}

static bool beat_if_due(Loop *loop, Error *error)
{
    Millis deadline = heartbeat_deadline(loop);

    if (deadline == NEVER || clock_now() < deadline)
        return true;
    loop->next_heartbeat = clock_now() + loop->session->config->sink.heartbeat;
    return copier_publish_mark(loop->copier, OP_HEARTBEAT, NULL, error);
}

/* Returns when the copier or the planner has something to do. */
static Millis copy_deadline(const Loop *loop)
{
    if (!may_add_events(loop))
        return NEVER;
    return millis_min(copier_deadline(loop->copier), planner_deadline(&loop->planner));
}

/* The stream goes first, but a backlog does not starve the copy. */
static bool copy_if_due(Loop *loop, Error *error)
{
    if (copy_deadline(loop) == NEVER)
        return true;
    if (queue_has_commit(reader_queue(loop->reader)) &&
        clock_now() < loop->copied_at + MAX_COPY_PAUSE)
        return true;
    if (clock_now() >= planner_deadline(&loop->planner)) {
        if (!planner_make_round(&loop->planner, error) ||
            !phase_report_notice_copies(&loop->phase_report, error))
            return false;
    }
    /* A successor must know of each copy that has shown its rows, and repeats one chunk at most. */
    if (is_at_least_once(&loop->session->config->sink) &&
        state_has_changes(&loop->session->state) && !commit(loop, error))
        return false;
    if (!copier_step(loop->copier, error))
        return false;
    reader_expect_pause(loop->reader, copier_report(loop->copier).may_hold_up);
    loop->copied_at = clock_now();
    return commit_if_due(loop, error);
}

/* The survey needs no deadline, since the server watch wakes an idle loop often enough. */
static bool watch_topics_if_due(Loop *loop, Error *error)
{
    if (loop->sequencer.first_unsaved != 0 || clock_now() < loop->next_survey)
        return true;
    return topic_watch_check(loop->session, &loop->next_survey, error);
}

/* A transaction that does not end in time is left for the next start, and is not split for that. */
static bool stop_if_asked(Loop *loop, Error *error)
{
    if (!stop_requested())
        return true;
    if (loop->stop_deadline == NEVER)
        loop->stop_deadline = clock_now() + STOP_GRACE;
    if (loop->sequencer.in_transaction)
        return clock_now() < loop->stop_deadline || check_not_stopped(error);
    return commit_for_the_last_time(loop, error) && check_not_stopped(error);
}

/* New settings take effect between transactions, so that none is published under two selections. */
static bool end_if_outdated(Loop *loop, Error *error)
{
    Error failure;

    if (loop->sequencer.in_transaction || session_check_current(loop->session, error))
        return true;
    if (!commit_for_the_last_time(loop, &failure))
        *error = failure;
    return false;
}

/*
 * If the reader has given up on a slow sink, the next session would stall at the same place. So
 * what the sink has taken is committed first. So is what subscribers have seen already.
 */
static bool end_with_reader(Loop *loop, Error *error)
{
    bool keeps = reader_gave_up(loop->reader) || is_at_least_once(&loop->session->config->sink);

    if (!keeps || loop->sequencer.first_unsaved == 0 || commit(loop, error))
        *error = *reader_error(loop->reader);
    return false;
}

static Millis next_deadline(const Loop *loop)
{
    Millis deadline = millis_min(batch_deadline(loop), loop->stop_deadline);

    deadline = millis_min(deadline, millis_min(loop->server_watch.next_round, copy_deadline(loop)));
    return millis_min(deadline,
                      millis_min(loop->phase_report.next_sample, heartbeat_deadline(loop)));
}

static bool turn(Loop *loop, Error *error)
{
    Millis deadline = next_deadline(loop);
    Packet packet;
    Taken taken;

    if (reader_forbids_publishing(loop->reader))
        return end_with_reader(loop, error);
    taken = queue_take(reader_queue(loop->reader), &packet, deadline);
    if (taken == TAKEN_END)
        return end_with_reader(loop, error);
    if (taken == TAKEN_PACKET && !handle_packet(loop, &packet, error))
        return false;
    /* A packet can be a single row, which costs less than the questions below. */
    if (taken == TAKEN_PACKET && loop->sequencer.in_transaction && clock_lately() < deadline &&
        !stop_requested())
        return true;
    metrics_note_turn();
    return beat_if_due(loop, error) && commit_if_due(loop, error) && stop_if_asked(loop, error) &&
           end_if_outdated(loop, error) && watch_topics_if_due(loop, error) &&
           watch_server_if_due(loop, error) && copy_if_due(loop, error) &&
           phase_report_follow(&loop->phase_report, error);
}

/* These parts ask the server about its present state, so they open once the slot is ours. */
static bool open_copier_and_report(Loop *loop, Error *error)
{
    Session *session = loop->session;
    Connection *connection = loop->server_watch.connection;

    if (loop->run->copies_tables) {
        loop->copier = copier_open(
            session->config, &loop->source, &session->state, connection, session->server.standby,
            (CopierOutput){loop, publish_copied, check_copied, wake_for_copy}, error);
        if (loop->copier == NULL)
            return false;
        session->tracker.copier = loop->copier;
        loop->planner =
            (Planner){.session = session, .connection = connection, .copier = loop->copier};
    }
    loop->phase_report =
        (PhaseReport){.session = session, .connection = connection, .copier = loop->copier};
    metrics_note_turn();
    return phase_report_follow(&loop->phase_report, error);
}

static bool start_reading(Loop *loop, Error *error)
{
    Session *session = loop->session;
    const Config *config = session->config;
    const Source *source = &loop->source;
    Transport *transport;

    loop->source = session->source;
    loop->source.reports_ddl = loop->position->tracking.method == TRACKING_PLUGIN;
    loop->source.lists_rosters = session->plugin_is_later && session->rules.is_in_use;
    if (format_needs_details(&config->sink))
        loop->source.details = &loop->details;
    loop->writer =
        record_writer_open(config, session->sink, session->server.database,
                           topic_watch_register(session), session_field_store(session), error);
    if (loop->writer == NULL || !server_watch_open(&loop->server_watch, session, error))
        return false;
    session->rules.connection = loop->server_watch.connection;
    sequencer_open(&loop->sequencer, &session->rules, loop->writer);
    loop->decoder = source->plugin->open_decoder(
        source, loop->server_watch.connection,
        (EventHandler){loop, on_begin, on_event, on_commit, on_table_change});
    transport = (config->source.transport == TRANSPORT_STREAM ? stream_open : peek_open)(
        source, session->connection, loop->position->lsn, error);
    if (transport == NULL)
        return false;
    if (!server_watch_check_slot(&loop->server_watch, error) ||
        !open_copier_and_report(loop, error)) {
        transport->close(transport);
        return false;
    }
    loop->reader =
        reader_start(transport, session->connection, loop->server_watch.connection, config, error);
    return loop->reader != NULL;
}

void loop_run(Session *session, LoopRun *run, Error *error)
{
    Position *position = &session->state.position;
    Loop loop = {.session = session,
                 .run = run,
                 .position = position,
                 .stored = position->lsn,
                 .stored_request_offset = position->request_offset,
                 .next_survey = clock_now() + session->sink->survey_interval,
                 .stop_deadline = NEVER};

    run->streamed = start_reading(&loop, error);
    if (run->streamed) {
        log_info("streaming from " LSN_FORMAT " of slot \"%s\"", LSN_PARTS(loop.stored),
                 position->slot);
        while (turn(&loop, error))
            continue;
    }
    /* The workers go first, since they wake the reader's queue. */
    planner_close(&loop.planner);
    session->tracker.copier = NULL;
    copier_close(loop.copier);
    if (run->streamed)
        reader_stop(loop.reader);
    run->has_unstored_records |= loop.sequencer.first_unsaved != 0;
    run->abandoned = loop.last_commit_seen > loop.stored ? loop.last_commit_seen : 0;
    if (loop.decoder != NULL)
        loop.decoder->close(loop.decoder);
    traffic_abandon();
    sequencer_close(&loop.sequencer);
    record_writer_close(loop.writer);
    phase_report_close(&loop.phase_report);
    details_cache_free(&loop.details);
    server_watch_close(&loop.server_watch);
}
