/*
 * `walferry status`: asks the sink, PostgreSQL and the daemon, and shows what those that answer
 * know. It takes no lock and fences nobody.
 */
#include "cli/status.h"

#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/usage.h"
#include "pipeline/session.h"
#include "position/guard.h"
#include "service/signals.h"

#define WATCH_INTERVAL SECONDS(2)
#define CLEAR_SCREEN "\033[H\033[J"

/* One round of questions. */
typedef struct Survey {
    Session *session;
    json_t *facts;
    bool knows_state;
    bool knows_server;
    bool troubled;
    Error trouble; /* the first */
} Survey;

static void note_trouble(Survey *survey, const char *name, const Error *error)
{
    fact_set_text(survey->facts, name, error->message);
    if (!survey->troubled)
        survey->trouble = *error;
    survey->troubled = true;
}

static void set_lsn(json_t *facts, const char *name, Lsn lsn)
{
    fact_set(facts, name, json_sprintf(LSN_FORMAT, LSN_PARTS(lsn)));
}

static bool has_position(const Survey *survey)
{
    return survey->knows_state && state_status(&survey->session->state) == STATE_PRESENT;
}

static void set_copies(json_t *facts, const State *state)
{
    const TableState *table;
    uint64_t tables = 0;
    uint64_t rows = 0;

    for (uint32_t id = 0; (table = id_map_next(&state->tables, id)) != NULL; id = table->id) {
        tables += table->copy.pending;
        rows += table->copy.pending ? table->copy.rows : 0;
    }
    fact_set_count(facts, "snapshot_tables_pending", tables);
    fact_set_count(facts, "snapshot_rows_copied", rows);
}

static void ask_sink(Survey *survey)
{
    const State *state = &survey->session->state;
    int64_t commit_time;
    int64_t now;
    Error error;

    survey->knows_state = session_read_state(survey->session, &error);
    if (!survey->knows_state) {
        note_trouble(survey, "sink_error", &error);
        return;
    }
    fact_set_text(survey->facts, "location", survey->session->sink->state_location);
    if (!has_position(survey))
        return;
    set_lsn(survey->facts, "position", state->position.lsn);
    fact_set_text(survey->facts, "owner", state->position.owner.name);
    commit_time = state->position.landmark.commit_time;
    now = clock_wall_micros();
    if (commit_time > 0)
        fact_set_count(survey->facts, "last_commit_age_seconds",
                       commit_time < now ? (uint64_t)(now - commit_time) / 1000000 : 0);
    set_copies(survey->facts, state);
}

static void set_slot(json_t *facts, const Slot *slot)
{
    fact_set_text(facts, "slot_status", slot_status_name(slot));
    if (!slot->exists)
        return;
    fact_set_count(facts, "wal_held_bytes", (uint64_t)slot->held_bytes);
    if (slot->has_limit)
        fact_set_count(facts, "wal_remaining_bytes", (uint64_t)slot->room_bytes);
}

static void ask_server(Survey *survey)
{
    Session *session = survey->session;
    const SourceConfig *source = &session->config->source;
    Error error;
    int holder = 0;

    if (session->connection == NULL)
        session->connection = connection_open(source, CONNECTION_ORDINARY, &error);
    survey->knows_server =
        session->connection != NULL && session_inspect(session, &error) &&
        slot_find_lock_holder(session->connection, source->slot, &holder, &error);
    if (!survey->knows_server) {
        note_trouble(survey, "postgres_error", &error);
        connection_close(session->connection);
        session->connection = NULL;
        return;
    }
    fact_set_text(survey->facts, "daemon", holder != 0 ? "running" : "down");
    fact_set_text(survey->facts, "database", session->server.database);
    set_lsn(survey->facts, "wal_end", session->server.wal_end);
    set_slot(survey->facts, &session->slot);
}

/* Only the guards that hold while a daemon moves the position and the slot under our eyes. */
static bool check_pipeline_can_run(const Survey *survey, Error *error)
{
    const Session *session = survey->session;
    const Position *position = &session->state.position;
    const char *location = session->sink->state_location;
    const char *name = session->config->source.slot;

    if (survey->knows_state && !guard_readable(state_status(&session->state), location, error))
        return false;
    if (!survey->knows_server)
        return true;
    if (has_position(survey) && !guard_identity(position, &session->server, name, location, error))
        return false;
    if (session->slot.exists)
        return guard_slot_usable(&session->slot, name, &session->server, error);
    return !has_position(survey) || guard_slot_position(position, &session->slot, error);
}

/* The slot is never ahead of the stored position, so it stands in for one that cannot be read. */
static void set_lag(Survey *survey)
{
    const Session *session = survey->session;
    Lsn position =
        lsn_max(session->slot.confirmed, has_position(survey) ? session->state.position.lsn : 0);

    if (survey->knows_server && position != 0)
        fact_set_count(survey->facts, "lag_bytes",
                       lsn_max(session->server.wal_end, position) - position);
}

static void ask_daemon(Survey *survey)
{
    const Config *config = survey->session->config;
    Error error;
    json_t *answer = *config->http_listen != '\0' ? status_ask_daemon(config, &error) : NULL;
    const char *name;
    json_t *value;
    bool publishes;

    if (answer == NULL) {
        if (*config->http_listen != '\0')
            fact_set_text(survey->facts, "daemon_error", error.message);
        return;
    }
    /* One that does not publish knows less of the copies than the state does. */
    publishes = json_is_true(json_object_get(answer, "ready"));
    json_object_foreach(answer, name, value)
    {
        if (publishes || !starts_with(name, "snapshot_"))
            fact_set(survey->facts, name, json_incref(value));
    }
    fact_set_text(survey->facts, "daemon", "running");
    json_decref(answer);
}

static void make_survey(Survey *survey, Session *session)
{
    Error error;

    *survey = (Survey){.session = session, .facts = allocated(json_object())};
    fact_set_text(survey->facts, "slot", session->config->source.slot);
    fact_set_text(survey->facts, "daemon", "unknown");
    /* The sink first: it may take long to fail, and the rest should be fresh. */
    ask_sink(survey);
    ask_server(survey);
    if (check_pipeline_can_run(survey, &error))
        set_lag(survey);
    else
        note_trouble(survey, "problem", &error);
    ask_daemon(survey);
}

static bool show(const json_t *facts, const Options *options, Error *error)
{
    bool redraws = options->watch && !options->json && isatty(STDOUT_FILENO);
    Buffer text = {0};

    if (redraws)
        buffer_add_text(&text, CLEAR_SCREEN);
    if (options->json)
        facts_write(&text, facts);
    else
        status_write_text(&text, facts);
    if (options->watch && !options->json && !redraws)
        buffer_add_char(&text, '\n');
    return usage_show(&text, error);
}

/* Keeps the session, so that each round reads only what has been added to the state. */
static bool show_once(Session *session, const Options *options, Survey *survey, Error *error)
{
    const Config *config = session->config;
    bool ok;

    make_survey(survey, session);
    ok = check_not_stopped(error) && show(survey->facts, options, error);
    json_decref(survey->facts);
    if (!survey->knows_state) {
        session_close(session);
        session_open(session, config);
    }
    return ok;
}

static bool watch(Session *session, const Options *options, Error *error)
{
    Survey survey;

    while (show_once(session, options, &survey, error)) {
        if (ferror(stdout))
            return true; /* its reader has gone */
        if (!pause_for(WATCH_INTERVAL, error))
            break;
    }
    return error->kind == ERROR_STOPPED;
}

bool command_status(const Config *config, const Options *options, Error *error)
{
    Session session;
    Survey survey;
    bool ok;

    session_open(&session, config);
    if (options->watch) {
        ok = watch(&session, options, error);
    } else {
        ok = show_once(&session, options, &survey, error);
        if (ok && survey.troubled) {
            *error = survey.trouble;
            ok = false;
        }
    }
    session_close(&session);
    return ok;
}
