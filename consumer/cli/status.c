/*
 * `walferry status` asks the sink, PostgreSQL and the daemon, and shows what those that answer
 * know. It takes no lock and fences nobody. The answers are gathered as named facts, which
 * docs/operate/monitoring.md lists.
 */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/json_tree.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/status_text.h"
#include "config/config.h"
#include "observe/facts.h"
#include "position/guard.h"
#include "service/http_client.h"
#include "service/signals.h"
#include "session/session.h"

enum { DAEMON_TIMEOUT = 2000, MAX_ANSWER = 64 * 1024 };

static json_t *parse_answer(const char *answer, const Config *config, Error *error)
{
    json_t *facts = json_loads(answer, 0, NULL);
    const char *slot = json_string_value(json_object_get(facts, "slot"));

    if (slot != NULL && strcmp(slot, config->source.slot) == 0)
        return facts;
    error_set(error, ERROR_USAGE, "what answers at %s (http.listen) is no daemon of this slot",
              config->http_listen);
    json_decref(facts);
    return NULL;
}

/*
 * Returns the /status page of the daemon at http.listen. Release it with json_decref(). The address
 * may be a wildcard such as 0.0.0.0, which Linux takes for this host's own.
 */
static json_t *fetch_status_page(const Config *config, Error *error)
{
    HttpClient *client = http_client_open(NULL, error);
    char *url = xprintf("http://%s/status", config->http_listen);
    HttpRequest request = {url, .timeout = DAEMON_TIMEOUT, .max_answer = MAX_ANSWER};
    Buffer answer = {0};
    json_t *facts = NULL;
    long code;

    if (client != NULL && http_client_ask(client, request, &code, &answer, error))
        facts = parse_answer(buffer_text(&answer), config, error);
    else
        error_set(error, error->kind, "no answer at %s (http.listen): %s", config->http_listen,
                  error->message);
    http_client_close(client);
    buffer_free(&answer);
    free(url);
    return facts;
}

#define WATCH_INTERVAL SECONDS(2)
#define CLEAR_SCREEN "\033[H\033[J"

/* This holds the answers of one round of questions. */
typedef struct StatusRound {
    Session *session;
    json_t *facts;
    bool knows_state;
    bool knows_server;
    bool troubled;
    Error trouble; /* the first */
} StatusRound;

static void note_trouble(StatusRound *status, const char *name, const Error *error)
{
    fact_set_text(status->facts, name, error->message);
    if (!status->troubled)
        status->trouble = *error;
    status->troubled = true;
}

static void set_lsn(json_t *facts, const char *name, Lsn lsn)
{
    json_set_member(facts, name, json_sprintf(LSN_FORMAT, LSN_PARTS(lsn)));
}

static bool has_position(const StatusRound *status)
{
    return status->knows_state && state_status(&status->session->state) == STATE_PRESENT;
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

static void set_stale(json_t *facts, const State *state)
{
    json_t *list = allocated(json_array());
    const Stale *last = NULL;
    const TableState *table;

    for (uint32_t id = 0; (table = state_next_stale(state, id)) != NULL; id = table->id) {
        const Stale *stale = table_stale(table);
        json_t *entry;

        /* The leaves of one table drift together, and carry the same mark. */
        if (last != NULL && strcmp(last->schema, stale->schema) == 0 &&
            strcmp(last->table, stale->table) == 0 && strcmp(last->cause, stale->cause) == 0 &&
            strcmp(last->command, stale->command) == 0)
            continue;
        last = stale;
        entry = allocated(json_object());
        fact_set_text(entry, "schema", stale->schema);
        fact_set_text(entry, "table", stale->table);
        fact_set_text(entry, "cause", stale->cause);
        fact_set_text(entry, "command", stale->command);
        json_append_item(list, entry);
    }
    json_set_member(facts, "stale", list);
}

static void ask_sink(StatusRound *status)
{
    const State *state = &status->session->state;
    int64_t commit_time;
    int64_t now;
    Error error;

    status->knows_state = session_read_state(status->session, &error);
    if (!status->knows_state) {
        note_trouble(status, "sink_error", &error);
        return;
    }
    fact_set_text(status->facts, "location", status->session->sink->state_location);
    if (!has_position(status))
        return;
    set_lsn(status->facts, "position", state->position.lsn);
    fact_set_text(status->facts, "owner", state->position.owner.name);
    commit_time = state->position.last_commit.commit_time;
    now = clock_wall_micros();
    if (commit_time > 0)
        fact_set_count(status->facts, "last_commit_age_seconds",
                       commit_time < now ? (uint64_t)(now - commit_time) / 1000000 : 0);
    set_copies(status->facts, state);
    set_stale(status->facts, state);
}

static void ask_server(StatusRound *status)
{
    Session *session = status->session;
    const SourceConfig *source = &session->config->source;
    Error error;
    int holder = 0;

    if (session->connection == NULL)
        session->connection = connection_open(&source->connection, CONNECTION_ORDINARY, &error);
    status->knows_server =
        session->connection != NULL && session_inspect(session, &error) &&
        slot_find_lock_holder(session->connection, source->slot, &holder, &error);
    if (!status->knows_server) {
        note_trouble(status, "postgres_error", &error);
        connection_close(session->connection);
        session->connection = NULL;
        return;
    }
    fact_set_text(status->facts, "daemon", holder != 0 ? "running" : "down");
    fact_set_text(status->facts, "database", session->server.database);
    set_lsn(status->facts, "wal_end", session->server.wal_end);
    fact_set_text(status->facts, "slot_status", slot_status_name(&session->slot));
    if (!session->slot.exists)
        return;
    fact_set_count(status->facts, "wal_held_bytes", (uint64_t)session->slot.held_bytes);
    if (session->slot.has_limit)
        fact_set_count(status->facts, "wal_remaining_bytes", (uint64_t)session->slot.room_bytes);
}

/* Runs only those guards that stay valid while a daemon is moving the position and the slot. */
static bool check_pipeline_can_run(const StatusRound *status, Error *error)
{
    const Session *session = status->session;
    const Position *position = &session->state.position;
    const char *location = session->sink->state_location;
    const char *name = session->config->source.slot;

    if (status->knows_state && !guard_readable(state_status(&session->state), location, error))
        return false;
    if (!status->knows_server)
        return true;
    if (has_position(status) && !guard_identity(position, &session->server, name, location, error))
        return false;
    if (session->slot.exists)
        return guard_slot_usable(&session->slot, name, &session->server, error);
    return !has_position(status) || guard_slot_position(position, &session->slot, error);
}

/* The slot is never ahead of the stored position, so it stands in for one that cannot be read. */
static void set_lag(StatusRound *status)
{
    const Session *session = status->session;
    Lsn position =
        lsn_max(session->slot.confirmed, has_position(status) ? session->state.position.lsn : 0);

    if (status->knows_server && position != 0)
        fact_set_count(status->facts, "lag_bytes",
                       lsn_max(session->server.wal_end, position) - position);
}

static void ask_daemon(StatusRound *status)
{
    const Config *config = status->session->config;
    Error error;
    json_t *answer;
    const char *name;
    json_t *value;
    bool publishes;

    if (*config->http_listen == '\0')
        return;
    answer = fetch_status_page(config, &error);
    if (answer == NULL) {
        fact_set_text(status->facts, "daemon_error", error.message);
        return;
    }
    /* A daemon that is not publishing knows less of the copies than the state does. */
    publishes = json_is_true(json_object_get(answer, "ready"));
    json_object_foreach(answer, name, value)
    {
        if (publishes || !starts_with(name, "snapshot_"))
            json_set_member(status->facts, name, json_incref(value));
    }
    fact_set_text(status->facts, "daemon", "running");
    json_decref(answer);
}

static void ask_all(StatusRound *status, Session *session)
{
    Error error;

    *status = (StatusRound){.session = session, .facts = allocated(json_object())};
    fact_set_text(status->facts, "slot", session->config->source.slot);
    fact_set_text(status->facts, "daemon", "unknown");
    /* The sink is asked first, because it may take long to fail and the rest should be fresh. */
    ask_sink(status);
    ask_server(status);
    if (check_pipeline_can_run(status, &error))
        set_lag(status);
    else
        note_trouble(status, "problem", &error);
    ask_daemon(status);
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
    return print_output(&text, error);
}

/* Keeps the session, so that each round reads only what has been added to the state. */
static bool show_once(Session *session, const Options *options, StatusRound *status, Error *error)
{
    const Config *config = session->config;
    bool ok;

    ask_all(status, session);
    ok = check_not_stopped(error) && show(status->facts, options, error);
    json_decref(status->facts);
    if (!status->knows_state) {
        session_close(session);
        session_open(session, config);
    }
    return ok;
}

static bool watch(Session *session, const Options *options, Error *error)
{
    StatusRound status;

    while (show_once(session, options, &status, error)) {
        if (ferror(stdout))
            return true; /* its reader has gone */
        if (!pause_for(WATCH_INTERVAL, error))
            break;
    }
    return error->kind == ERROR_STOPPED;
}

/* A check that cannot look must not pass, so a pipeline with no state fails it too. */
static bool check_nothing_stale(const Session *session, Error *error)
{
    const TableState *table = state_next_stale(&session->state, 0);

    if (state_status(&session->state) != STATE_PRESENT)
        return fail(error, ERROR_FAILED,
                    "there is no state in %s to check; check the settings, or start the daemon",
                    session->sink->state_location);
    return table == NULL ||
           fail(error, ERROR_FAILED, "table \"%s\".\"%s\" is stale; to mend it: %s",
                table_stale(table)->schema, table_stale(table)->table, table_stale(table)->command);
}

bool command_status(const Config *config, const Options *options, Error *error)
{
    Session session;
    StatusRound status;
    bool ok;

    if (options->check && options->watch)
        return fail(error, ERROR_USAGE,
                    "--watch never exits, so it has no code for --check; give one of them");
    session_open(&session, config);
    if (options->watch) {
        ok = watch(&session, options, error);
    } else {
        ok = show_once(&session, options, &status, error);
        if (ok && status.troubled) {
            *error = status.trouble;
            ok = false;
        }
        ok = ok && (!options->check || check_nothing_stale(&session, error));
    }
    session_close(&session);
    return ok;
}
