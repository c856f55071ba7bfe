#include "pipeline/publisher.h"

#include <inttypes.h>

#include "observe/log.h"
#include "observe/traffic.h"
#include "position/guard.h"

#define ALL_PUBLISHED UINT64_MAX

/* Apart from the others, so that a row's identity does not depend on whether one was due. */
#define SCHEMA_PART UINT32_MAX

enum { KEY_SHOWN = 300 };

void publisher_open(Publisher *publisher, Session *session)
{
    *publisher = (Publisher){.session = session,
                             .convention = format_in_use(&session->config->sink)->convention};
}

void publisher_connect(Publisher *publisher, Connection *catalog)
{
    Session *session = publisher->session;

    publisher->emitter =
        emitter_new(&session->config->sink, session->sink, session->server.database, catalog);
}

void publisher_close(Publisher *publisher)
{
    traffic_abandon();
    emitter_free(publisher->emitter);
    tally_clear(&publisher->tally);
}

static Position *position_of(const Publisher *publisher)
{
    return &publisher->session->state.position;
}

static bool emit(Publisher *publisher, Event *event, Error *error)
{
    event->id.epoch = position_of(publisher)->epoch;
    if (publisher->first_unsaved == 0)
        publisher->first_unsaved = clock_now();
    return emitter_send(publisher->emitter, event, error);
}

/* The events of one change are numbered in the order in which they are sent. */
static bool send_event(Publisher *publisher, Event *event, Error *error)
{
    const EventId *latest = &publisher->latest;
    bool same_change =
        event->id.commit_lsn == latest->commit_lsn && event->id.ordinal == latest->ordinal;

    event->id.part = same_change ? latest->part + 1 : 0;
    publisher->latest = event->id;
    return emit(publisher, event, error);
}

/* The hash is stored with the announcement, so a restart neither repeats nor misses one. */
static bool announce_schema(Publisher *publisher, const Event *change, Error *error)
{
    State *state = &publisher->session->state;
    const Table *table = change->table;
    const TableState *known = id_map_find(&state->tables, table->id);
    Event schema;

    /* Standard output is one sequence, in which identities must only rise. */
    if (publisher->session->config->sink.to_stdout ||
        (known != NULL && known->schema_hash == table->hash))
        return true;
    state_change_table(state, table->id)->schema_hash = table->hash;
    schema = (Event){.op = OP_SCHEMA,
                     .table = table,
                     .id = change->id,
                     .xid = change->xid,
                     .commit_time = change->commit_time};
    schema.id.part = SCHEMA_PART;
    return emit(publisher, &schema, error);
}

/* The old key's partition has to learn that its row is gone. */
static bool send_key_change(Publisher *publisher, Event *update, Error *error)
{
    Event removal = *update;

    removal.op = OP_DELETE;
    removal.key = update->old_key;
    removal.new_key = update->key;
    removal.old_key = removal.after = (Row){0};
    update->op = OP_INSERT;
    update->before = (Row){0};
    if (update->rank.in_transaction > 0) {
        update->rank.in_transaction++;
        update->rank.in_table++;
    }
    return send_event(publisher, &removal, error) && send_event(publisher, update, error);
}

static bool check_size(const Publisher *publisher, const Event *event, Error *error)
{
    const SourceConfig *config = &publisher->session->config->source;
    Buffer key = {0};

    if (!event->oversize)
        return true;
    if (event->keyless || !json_format.encode_key(event, KEY_OF_ROW, &key))
        buffer_add_text(&key, "(none)");
    error_set(error, ERROR_OPERATOR,
              "the row of table \"%s\".\"%s\" with key %.*s, committed at " LSN_FORMAT
              ", is larger than source.max_row_size (%" PRId64
              " bytes), or has a value that the server cannot print",
              event->table->schema, event->table->name, KEY_SHOWN, buffer_text(&key),
              LSN_PARTS(event->id.commit_lsn), config->max_row_size);
    buffer_free(&key);
    if (config->oversize == OVERSIZE_STOP)
        return error_advise(
            error, ERROR_OPERATOR,
            "raise the limit, or set source.oversize = omit to go on with its largest "
            "values marked as omitted");
    log_warning("%s; its largest values are marked as omitted", error->message);
    return true;
}

static bool send_change(Publisher *publisher, Event *event, Error *error)
{
    if (event->table == NULL || !op_is_row(event->op))
        return send_event(publisher, event, error);
    if (!check_size(publisher, event, error) || !announce_schema(publisher, event, error))
        return false;
    return event->old_key.count > 0 ? send_key_change(publisher, event, error)
                                    : send_event(publisher, event, error);
}

bool publisher_insert(Publisher *publisher, Event *event, Error *error)
{
    event->id.commit_lsn = position_of(publisher)->lsn;
    return send_change(publisher, event, error);
}

static bool on_begin(void *context, const Event *transaction, Error *error)
{
    Publisher *publisher = context;
    const Position *position = position_of(publisher);
    Lsn lsn = transaction->id.commit_lsn;

    if (!guard_split(position, lsn, true, error))
        return false;
    if (publisher->copier != NULL && lsn > position->lsn &&
        !copier_before_transaction(publisher->copier, transaction, error))
        return false;
    publisher->in_transaction = true;
    publisher->transaction = *transaction;
    /* One before a split transaction shows up only if a filter has changed since it was passed. */
    if (lsn <= position->lsn || lsn < position->split_lsn)
        publisher->next_ordinal = ALL_PUBLISHED;
    else
        publisher->next_ordinal = lsn == position->split_lsn ? position->split_ordinal : 0;
    return true;
}

/* A convention counts each partition apart, messages under empty names, and no notification. */
static void count_event(Publisher *publisher, Event *event)
{
    const Table *table = event->table;
    uint64_t events = event->old_key.count > 0 ? 2 : 1;

    if (publisher->convention == NULL)
        tally_add(&publisher->tally, table != NULL ? table->schema : NULL,
                  table != NULL ? table->name : NULL, events);
    else if (table != NULL)
        event->rank =
            tally_add(&publisher->tally, table_own_schema(table), table_own_name(table), events);
    else if (event->op == OP_MESSAGE && event->message.transactional)
        event->rank = tally_add(&publisher->tally, "", "", events);
}

static bool announce_transaction(Publisher *publisher, const Event *first, Error *error)
{
    Event begin = publisher->transaction;

    begin.op = OP_COMMIT;
    begin.id.ordinal = first->id.ordinal;
    begin.summary = (Summary){0};
    return send_event(publisher, &begin, error);
}

static bool on_event(void *context, Event *event, Error *error)
{
    Publisher *publisher = context;
    bool continues_change = event->id.commit_lsn == publisher->latest.commit_lsn &&
                            event->id.ordinal == publisher->latest.ordinal;

    if (publisher->copier != NULL && event->table != NULL &&
        publisher->next_ordinal != ALL_PUBLISHED && !copier_admit_change(publisher->copier, event))
        return true;
    /* The summary of a split transaction also counts what a predecessor published. */
    if (publisher->session->config->sink.transactions && event->op != OP_REWRITE)
        count_event(publisher, event);
    if (publisher->next_ordinal == ALL_PUBLISHED)
        return true;
    if (!continues_change) {
        if (event->id.ordinal < publisher->next_ordinal)
            return true;
        if (!publisher->between_changes(publisher->context, error))
            return false;
        publisher->next_ordinal = event->id.ordinal + 1;
    }
    if (event->rank.in_transaction == 1 && !announce_transaction(publisher, event, error))
        return false;
    return send_change(publisher, event, error);
}

static void advance(Position *position, Lsn lsn)
{
    position->lsn = lsn_max(position->lsn, lsn);
    if (lsn >= position->split_lsn)
        position->split_lsn = position->split_ordinal = 0;
}

static void note_commit_time(CommitTimes *times, int64_t commit_time)
{
    if (commit_time == 0)
        return;
    if (times->oldest == 0)
        times->oldest = commit_time;
    times->newest = commit_time;
}

static bool on_commit(void *context, uint64_t changes, Lsn end, Error *error)
{
    Publisher *publisher = context;
    Landmark *landmark = &position_of(publisher)->landmark;
    Event summary = publisher->transaction;
    bool ok = true;

    if (publisher->tally.events > 0 && publisher->next_ordinal != ALL_PUBLISHED) {
        summary.op = OP_COMMIT;
        summary.id.ordinal = changes;
        summary.summary = tally_summary(&publisher->tally);
        ok = send_event(publisher, &summary, error);
    }
    tally_clear(&publisher->tally);
    if (!ok)
        return false;
    if (publisher->next_ordinal != ALL_PUBLISHED)
        note_commit_time(&publisher->unsaved_times, summary.commit_time);
    if (end >= landmark->lsn)
        *landmark = (Landmark){end, summary.xid, summary.commit_time, landmark->selection};
    publisher->in_transaction = false;
    advance(position_of(publisher), end);
    return true;
}

EventHandler publisher_handler(Publisher *publisher)
{
    return (EventHandler){publisher, on_begin, on_event, on_commit};
}

bool publisher_note_progress(Publisher *publisher, Lsn lsn, Error *error)
{
    Position *position = position_of(publisher);

    /* A keepalive inside a transaction tells nothing that its commit will not. */
    if (publisher->in_transaction)
        return true;
    if (!guard_split(position, lsn, false, error))
        return false;
    advance(position, lsn);
    return true;
}

bool publisher_commit(Publisher *publisher, Error *error)
{
    Position *position = position_of(publisher);
    Lsn current = publisher->transaction.id.commit_lsn;

    if (publisher->in_transaction && publisher->latest.commit_lsn == current) {
        position->split_lsn = current;
        position->split_ordinal = publisher->next_ordinal;
    }
    publisher->first_unsaved = 0;
    metrics_begin_commit();
    if (!session_commit(publisher->session, error))
        return false;
    traffic_commit(clock_now());
    metrics_end_commit(position->lsn, publisher->unsaved_times);
    publisher->unsaved_times = (CommitTimes){0};
    return true;
}
