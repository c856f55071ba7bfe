#include "pipeline/pump.h"

#include "observe/log.h"
#include "observe/metrics.h"
#include "pipeline/monitor.h"
#include "pipeline/planner.h"
#include "pipeline/publisher.h"
#include "pipeline/reader.h"
#include "pipeline/tracker.h"
#include "service/signals.h"

/* How long a backlog may keep one commit from happening. */
#define MAX_BATCH_TIME 500
/* With this much WAL unread, the next transaction counts as waiting, if it comes within the gap. */
#define WAL_BACKLOG ((Lsn)1024 * 1024)
#define BACKLOG_GAP 20
/* A position that only tells of other tables' WAL is stored at most this often. */
#define IDLE_STORE_INTERVAL 500
/* How long a backlog may keep a copy from its next chunk. */
#define MAX_COPY_PAUSE 100
/* How long a stop waits for the rest of the transaction that is being published. */
#define STOP_GRACE SECONDS(4)

typedef struct Pump {
    Session *session;
    PumpRun *run;
    Publisher publisher;
    Monitor monitor;
    Copier *copier; /* NULL unless the run copies tables */
    Planner planner;
    Tracker tracker;
    Reader *reader;
    Decoder *decoder;
    Lsn stored;
    Lsn last_commit_seen; /* the end of the latest transaction that was sent whole */
    int64_t stored_request_offset;
    Millis stored_at;
    Millis copied_at;
    Millis stop_deadline; /* NEVER until a stop is requested */
} Pump;

static Lsn position_lsn(const Pump *pump)
{
    return pump->session->state.position.lsn;
}

/* The slot hears of a position only after the sink has it. */
static bool commit(Pump *pump, Error *error)
{
    if (!monitor_check_timeline(&pump->monitor, error) ||
        !publisher_commit(&pump->publisher, error))
        return false;
    pump->stored = position_lsn(pump);
    pump->stored_request_offset = pump->session->state.position.request_offset;
    pump->stored_at = clock_now();
    reader_confirm(pump->reader, pump->stored);
    return true;
}

static bool state_is_unsaved(const Pump *pump)
{
    const State *state = &pump->session->state;

    return state->position.lsn > pump->stored || state->changed.count > 0 ||
           state->position.request_offset != pump->stored_request_offset;
}

/* When a commit is due if nothing else happens. */
static Millis commit_deadline(const Pump *pump)
{
    const Publisher *publisher = &pump->publisher;

    if (publisher->first_unsaved != 0)
        return publisher->first_unsaved +
               (publisher->in_transaction ? pump->session->sink->max_open : MAX_BATCH_TIME);
    if (state_is_unsaved(pump) && !publisher->in_transaction)
        return pump->stored_at + IDLE_STORE_INTERVAL;
    return NEVER;
}

static bool commit_if_overdue(Pump *pump, Error *error)
{
    return clock_now() < commit_deadline(pump) || commit(pump, error);
}

static bool split_if_overdue(void *context, Error *error)
{
    Pump *pump = context;

    return clock_lately() < commit_deadline(pump) || commit(pump, error);
}

/* When the copier or the planner has something to do. Both act only between transactions. */
static Millis copy_deadline(const Pump *pump)
{
    if (pump->copier == NULL || pump->publisher.in_transaction ||
        pump->session->state.position.split_lsn != 0 || stop_requested())
        return NEVER;
    return millis_min(copier_deadline(pump->copier), pump->planner.next_round);
}

/* Rows wait for others only if those are here already; a copy's rows, for its next chunk. */
static bool more_is_waiting(const Pump *pump)
{
    return queue_has_commit(reader_queue(pump->reader)) ||
           (pump->last_commit_seen <= pump->stored && pump->copier != NULL &&
            copier_deadline(pump->copier) <= clock_now());
}

/* Only a whole transaction counts: one that has merely begun could hold the batch for long. */
static bool more_comes_from_backlog(const Pump *pump)
{
    Millis until;

    if (pump->monitor.wal_end < position_lsn(pump) + WAL_BACKLOG)
        return false;
    until = millis_min(clock_now() + BACKLOG_GAP, commit_deadline(pump));
    return queue_await_commit(reader_queue(pump->reader), until);
}

static bool commit_if_due(Pump *pump, Error *error)
{
    const Publisher *publisher = &pump->publisher;
    Lsn commit_at = pump->run->commit_at;

    if (publisher->in_transaction || publisher->first_unsaved == 0)
        return commit_if_overdue(pump, error);
    if (pump->stored < commit_at && position_lsn(pump) >= commit_at)
        return commit(pump, error);
    if (more_is_waiting(pump) || more_comes_from_backlog(pump))
        return commit_if_overdue(pump, error);
    return commit(pump, error);
}

static bool handle_packet(Pump *pump, Packet *packet, Error *error)
{
    bool ok = true;

    if (packet->memory == NULL)
        ok = publisher_note_progress(&pump->publisher, packet->progress, error);
    else
        ok = pump->decoder->decode(pump->decoder, packet->message, error);
    if (ok && packet->ends_transaction)
        pump->last_commit_seen = position_lsn(pump);
    packet_free(packet);
    return ok;
}

static bool publish_copied(void *context, Event *event, Error *error)
{
    return publisher_insert(&((Pump *)context)->publisher, event, error);
}

static bool breathe(void *context, Error *error)
{
    Pump *pump = context;

    reader_bear_with_us(pump->reader);
    metrics_note_turn();
    return commit_if_overdue(pump, error) && tracker_follow(&pump->tracker, error);
}

/* The stream goes first, but a backlog does not starve the copy. */
static bool copy_if_due(Pump *pump, Error *error)
{
    if (copy_deadline(pump) == NEVER || (queue_has_commit(reader_queue(pump->reader)) &&
                                         clock_now() < pump->copied_at + MAX_COPY_PAUSE))
        return true;
    if ((clock_now() >= pump->planner.next_round &&
         (!planner_make_round(&pump->planner, error) ||
          !tracker_notice_copies(&pump->tracker, error))) ||
        !copier_step(pump->copier, error))
        return false;
    pump->copied_at = clock_now();
    return commit_if_due(pump, error);
}

static bool make_round_if_due(Pump *pump, Error *error)
{
    return clock_now() < pump->monitor.next_round ||
           (monitor_make_round(&pump->monitor, error) &&
            (pump->copier == NULL || copier_make_round(pump->copier, error)));
}

/* A transaction that does not end in time is left for the next start, never split. */
static bool stop_if_asked(Pump *pump, Error *error)
{
    if (!stop_requested())
        return true;
    if (pump->stop_deadline == NEVER)
        pump->stop_deadline = clock_now() + STOP_GRACE;
    if (pump->publisher.in_transaction)
        return clock_now() < pump->stop_deadline || check_not_stopped(error);
    return (commit_deadline(pump) == NEVER || commit(pump, error)) && check_not_stopped(error);
}

/* Between transactions, so that none is published under two selections. */
static bool end_if_outdated(Pump *pump, Error *error)
{
    if (pump->publisher.in_transaction || session_check_current(pump->session, error))
        return true;
    return (commit_deadline(pump) == NEVER || commit(pump, error)) &&
           session_check_current(pump->session, error);
}

/* A slow sink would stall at the same place every time, so what it has taken is kept. */
static bool end_with_reader(Pump *pump, Error *error)
{
    if (!reader_gave_up(pump->reader) || pump->publisher.first_unsaved == 0 || commit(pump, error))
        *error = *reader_error(pump->reader);
    return false;
}

static Millis next_deadline(const Pump *pump)
{
    Millis deadline = millis_min(commit_deadline(pump), pump->stop_deadline);

    deadline = millis_min(deadline, millis_min(pump->monitor.next_round, copy_deadline(pump)));
    return millis_min(deadline, pump->tracker.next_sample);
}

static bool turn(Pump *pump, Error *error)
{
    Millis deadline = next_deadline(pump);
    Packet packet;
    Taken taken = queue_take(reader_queue(pump->reader), &packet, deadline);

    if (taken == TAKEN_END)
        return end_with_reader(pump, error);
    if (taken == TAKEN_PACKET && !handle_packet(pump, &packet, error))
        return false;
    /* A packet can be a single row, which costs less than the questions below. */
    if (taken == TAKEN_PACKET && pump->publisher.in_transaction && clock_lately() < deadline &&
        !stop_requested())
        return true;
    metrics_note_turn();
    return commit_if_due(pump, error) && stop_if_asked(pump, error) &&
           end_if_outdated(pump, error) && make_round_if_due(pump, error) &&
           copy_if_due(pump, error) && tracker_follow(&pump->tracker, error);
}

static bool open_copier(Pump *pump, Error *error)
{
    Session *session = pump->session;
    Connection *connection = pump->monitor.connection;

    if (!pump->run->copies_tables)
        return true;
    pump->copier =
        copier_open(session->config, &session->state, connection, session->server.standby,
                    (CopierOutput){pump, publish_copied, breathe}, error);
    pump->publisher.copier = pump->copier;
    pump->planner = (Planner){.session = session, .connection = connection, .copier = pump->copier};
    return pump->copier != NULL;
}

static bool open_tracker(Pump *pump, Error *error)
{
    pump->tracker = (Tracker){
        .session = pump->session, .connection = pump->monitor.connection, .copier = pump->copier};
    metrics_note_turn();
    return tracker_follow(&pump->tracker, error);
}

static bool start_reading(Pump *pump, Error *error)
{
    Session *session = pump->session;
    const Config *config = session->config;
    const Position *position = &session->state.position;
    const Plugin *plugin = session_plugin(session);
    Feed *feed;

    if (!monitor_open(&pump->monitor, session, error))
        return false;
    publisher_connect(&pump->publisher, pump->monitor.connection);
    pump->decoder = plugin->open_decoder(&config->source, pump->monitor.connection,
                                         publisher_handler(&pump->publisher));
    feed = (config->source.transport == TRANSPORT_STREAM ? stream_open : peek_open)(
        session->connection, position->slot, plugin, position->lsn, error);
    if (feed == NULL)
        return false;
    if (!monitor_check_slot(&pump->monitor, error) || !open_copier(pump, error) ||
        !open_tracker(pump, error)) {
        feed->close(feed);
        return false;
    }
    pump->reader = reader_start(feed, session->connection, (size_t)config->queue_size, error);
    return pump->reader != NULL;
}

void pump_run(Session *session, PumpRun *run, Error *error)
{
    Pump pump = {.session = session, .run = run, .stop_deadline = NEVER};

    pump.stored = position_lsn(&pump);
    pump.stored_request_offset = session->state.position.request_offset;
    publisher_open(&pump.publisher, session);
    pump.publisher.between_changes = split_if_overdue;
    pump.publisher.context = &pump;
    run->streamed = start_reading(&pump, error);
    if (run->streamed) {
        log_info("streaming from " LSN_FORMAT " of slot \"%s\"", LSN_PARTS(pump.stored),
                 session->state.position.slot);
        while (turn(&pump, error))
            continue;
        reader_stop(pump.reader);
    }
    run->abandoned = pump.last_commit_seen > pump.stored ? pump.last_commit_seen : 0;
    if (pump.decoder != NULL)
        pump.decoder->close(pump.decoder);
    publisher_close(&pump.publisher);
    tracker_close(&pump.tracker);
    copier_close(pump.copier);
    monitor_close(&pump.monitor);
}
