#include "pipeline/session.h"

#include <unistd.h>

#include "pipeline/slot_creation.h"
#include "snapshot/plan.h"

/* When preparing the plugin has left something undone. */
#define PREPARE_AGAIN_AFTER SECONDS(60)
/* However fast tables are made, each session streams for this long. */
#define SHORTEST_SESSION SECONDS(1)

void session_open(Session *session, const Config *config)
{
    *session = (Session){.config = config};
    session->sink =
        config->sink.to_stdout ? stdout_sink_open(&config->sink) : kafka_sink_open(&config->sink);
}

void session_close(Session *session)
{
    /* The lock goes last, so that a spare does not start while our abort is under way. */
    session->sink->ops->close(session->sink);
    connection_close(session->connection);
    state_free(&session->state);
    memory_give_back();
}

bool session_check_current(Session *session, Error *error)
{
    if (session->reloader != NULL && reloader_poll(session->reloader))
        return fail(error, ERROR_TRANSIENT, "the settings have changed");
    if (!session->must_prepare)
        return true;
    error_set(error, ERROR_TRANSIENT, "reconnecting, since the publication needs attention");
    error->routine = true;
    return false;
}

bool session_connect(Session *session, Error *error)
{
    const SourceConfig *source = &session->config->source;

    session->connection = connection_open(
        source,
        source->transport == TRANSPORT_STREAM ? CONNECTION_REPLICATION : CONNECTION_ORDINARY,
        error);
    return session->connection != NULL;
}

bool session_read_state(Session *session, Error *error)
{
    return session->sink->ops->read_state(session->sink, state_apply, &session->state,
                                          &session->settled, error);
}

bool session_inspect(Session *session, Error *error)
{
    return slot_read(session->connection, session->config->source.slot, &session->slot, error) &&
           server_read(session->connection, &session->server, error);
}

const Plugin *session_plugin(const Session *session)
{
    return plugin_choose(&session->config->source, session->slot.plugin);
}

bool session_prepare_plugin(Session *session, Error *error)
{
    return plugin_prepare(session_plugin(session), session->connection,
                          session->config->snapshot.mode == SNAPSHOT_INITIAL, error);
}

bool session_create_slot(Session *session, Error *error)
{
    const char *name = session->config->source.slot;
    const Plugin *plugin = session_plugin(session);

    return session_prepare_plugin(session, error) &&
           create_slot_visibly(session->connection, name, plugin->name, false, error) &&
           session_inspect(session, error) &&
           (session->slot.confirmed != 0 ||
            fail(error, ERROR_TRANSIENT, "slot \"%s\" was dropped as soon as it was made", name));
}

static bool put_state(void *context, Bytes key, Bytes value, Error *error)
{
    Sink *sink = context;

    return sink->ops->put_state(sink, key, value, error);
}

bool session_commit(Session *session, Error *error)
{
    Sink *sink = session->sink;

    return state_write(&session->state, sink->whole_state, put_state, sink, error) &&
           sink->ops->commit(sink, error);
}

uint64_t session_owner_id(void)
{
    static uint64_t id;

    while (id == 0) {
        if (getentropy(&id, sizeof(id)) != 0)
            id = (uint64_t)clock_wall_micros() ^ ((uint64_t)getpid() << 44);
    }
    return id;
}

static Owner this_process(const Server *server)
{
    Owner owner = {
        .id = session_owner_id(), .server_started = server->started, .claimed = server->now};
    char host[128] = "";

    if (gethostname(host, sizeof(host) - 1) != 0)
        host[0] = '\0';
    print_to(owner.name, sizeof(owner.name), "%s:%d", host, (int)getpid());
    return owner;
}

bool session_bind(Session *session, Lsn lsn, Error *error)
{
    Position *position = &session->state.position;
    const Server *server = &session->server;
    uint64_t selection = selection_hash(session_plugin(session), &session->config->source);
    TimelineSpan span = {0};

    /* A role that may not read the history does without: the start only sharpens one check. */
    if (!server_find_timeline(session->connection, server, server->timeline, &span, error) &&
        error->kind != ERROR_USAGE)
        return false;
    position->system_id = server->system_id;
    position->timeline = server->timeline;
    position->timeline_start = span.start;
    position->database_oid = server->database_oid;
    print_to(position->database, sizeof(position->database), "%s", server->database);
    print_to(position->slot, sizeof(position->slot), "%s", session->config->source.slot);
    position->lsn = lsn;
    position->numbering = numbering_hash(session_plugin(session), &session->config->source);
    if (position->landmark.selection != selection)
        position->landmark =
            (Landmark){.lsn = lsn_max(lsn, position->split_lsn), .selection = selection};
    position->owner = this_process(server);
    session->state.status = STATE_PRESENT;
    return true;
}

bool session_begin_at(Session *session, Lsn lsn, Catalog *catalog, Error *error)
{
    const Landmark *landmark = &session->state.position.landmark;
    uint64_t earlier_selection = landmark->selection;

    if (!session_bind(session, lsn, error) ||
        !plugin_read_catalog(session->connection, catalog, error))
        return false;
    catalog_warn_left_out(catalog);
    session->may_prepare_at =
        clock_now() + (catalog->needs_preparing ? PREPARE_AGAIN_AFTER : SHORTEST_SESSION);
    (void)plan_follow_catalog(&session->state, session->config, catalog,
                              landmark->selection != earlier_selection);
    return true;
}
