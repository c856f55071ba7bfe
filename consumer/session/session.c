#include "session/session.h"

#include <unistd.h>

#include "config/registry.h"
#include "position/guard.h"
#include "session/slot_creation.h"
#include "snapshot/plan.h"

/* However fast tables are made, each session streams for this long. */
#define SHORTEST_SESSION SECONDS(1)

Source source_of(const Config *config, const char *slot_plugin)
{
    const Format *format = format_in_use(&config->sink);

    return (Source){.config = &config->source,
                    .plugin = plugin_choose(&config->source, slot_plugin),
                    .truncate_by_leaf = format->layout->topic_per_leaf};
}

void session_open(Session *session, const Config *config)
{
    *session = (Session){.config = config, .source = source_of(config, "")};
    session->rules = (Rulebook){.config = config, .state = &session->state};
    session->tracker =
        (Tracker){.config = config, .state = &session->state, .rules = &session->rules};
    session->sink =
        config->sink.to_stdout ? stdout_sink_open(&config->sink) : kafka_sink_open(&config->sink);
}

void session_close(Session *session)
{
    /* The lock goes last, so that a spare does not start while our abort is under way. */
    session->sink->ops->close(session->sink);
    connection_close(session->connection);
    tracker_close(&session->tracker);
    rulebook_close(&session->rules);
    state_free(&session->state);
    memory_give_back();
}

bool session_end_for(const char *change, Error *error)
{
    error_set(error, ERROR_TRANSIENT, "reconnecting, since %s", change);
    error->routine = true;
    return false;
}

bool session_check_current(Session *session, Error *error)
{
    if (session->reloader != NULL && reloader_poll(session->reloader))
        return fail(error, ERROR_TRANSIENT, "the settings have changed");
    return !session->must_prepare || session_end_for("the publication needs attention", error);
}

bool session_connect(Session *session, Error *error)
{
    const SourceConfig *source = &session->config->source;

    session->connection = connection_open(
        &source->connection,
        source->transport == TRANSPORT_STREAM ? CONNECTION_REPLICATION : CONNECTION_ORDINARY,
        error);
    return session->connection != NULL;
}

bool session_make_seal(Session *session, Error *error)
{
    session->has_seal =
        session->has_seal || seal_make(&session->config->mask, &session->state.seal, error);
    return session->has_seal;
}

bool session_begin_rules(Session *session, Error *error)
{
    session->rules.connection = session->connection;
    return session_make_seal(session, error) &&
           rulebook_begin(&session->rules, source_publication(&session->source), NULL, error);
}

bool session_read_state(Session *session, Error *error)
{
    return session_make_seal(session, error) &&
           session->sink->ops->read_state(session->sink, state_apply, &session->state,
                                          &session->settled, error);
}

bool session_read_pipeline(Session *session, Error *error)
{
    const char *location = session->sink->state_location;

    if (!session_read_state(session, error) ||
        !guard_readable(state_status(&session->state), location, error))
        return false;
    if (session->state.status != STATE_PRESENT)
        return fail(error, ERROR_USAGE,
                    "there is no state in %s; check the settings, or run `walferry init` first",
                    location);
    return guard_identity(&session->state.position, &session->server, session->config->source.slot,
                          location, error);
}

bool session_inspect(Session *session, Error *error)
{
    if (!slot_read(session->connection, session->config->source.slot, &session->slot, error))
        return false;
    session->source = source_of(session->config, session->slot.plugin);
    return server_read(session->connection, &session->server, error);
}

bool session_prepare_source(Session *session, Error *error)
{
    return source_prepare(&session->source, session->connection,
                          session->config->snapshot.mode == SNAPSHOT_INITIAL, error);
}

bool session_create_slot(Session *session, Error *error)
{
    const char *name = session->config->source.slot;
    SlotKind kind = session->config->source.failover ? SLOT_FAILOVER : SLOT_ORDINARY;

    return session_prepare_source(session, error) &&
           create_slot_visibly(session->connection, name, session->source.plugin->name, kind,
                               error) &&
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
    State *state = &session->state;
    bool is_renewal = sink->wants_renewal || state->writes_until_renewal == 0;

    if (is_renewal)
        state->writes_until_renewal = 0;
    return state_write(state, sink->whole_state, put_state, sink, error) &&
           sink->ops->commit(sink, is_renewal, error);
}

static bool store_numberings(void *context, Error *error)
{
    Session *session = context;

    return state_write_numberings(&session->state, put_state, session->sink, error) &&
           session->sink->ops->commit(session->sink, false, error);
}

static uint64_t find_origin(void *context, const Table *table)
{
    State *state = &((Session *)context)->state;
    const TableState *known = id_map_find(&state->tables, table->id);
    uint64_t root = !table_is_leaf(table) ? table->id
                    : table->root_id != 0 ? table->root_id
                    : known != NULL       ? known->root_id
                                          : 0;
    uint64_t place = (uint64_t)state->position.database_oid << 32 | root;

    return root != 0 ? state->position.system_id ^ place : 0;
}

static bool read_numberings(void *session, Error *error)
{
    return session_read_state(session, error);
}

FieldStore session_field_store(Session *session)
{
    return (FieldStore){.numberings = &session->state.numberings,
                        .has_exact_numbers = !session->source.plugin->uses_publication,
                        .context = session,
                        .origin = find_origin,
                        .refresh = read_numberings,
                        .store =
                            is_at_least_once(&session->config->sink) ? store_numberings : NULL};
}

bool session_probe_registry(const Session *session, Error *error)
{
    const SinkConfig *sink = &session->config->sink;

    return !uses_registry(sink) || registry_probe(&sink->registry, error);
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

OptionHashes session_hash_options(const Session *session)
{
    const Source *source = &session->source;

    return (OptionHashes){.numbering = numbering_hash(source),
                          .selection = selection_hash(source),
                          .filter = filter_hash(source),
                          .all_options = all_options_hash(source)};
}

bool session_bind(Session *session, Lsn lsn, Error *error)
{
    const Server *server = &session->server;
    TimelineSpan span = {0};

    /*
     * A role that may not read the history goes on without the timeline's start, which only
     * sharpens one check.
     */
    if (!server_find_timeline(session->connection, server, server->timeline, &span, error) &&
        error->kind != ERROR_USAGE)
        return false;
    position_bind(&session->state.position,
                  &(Binding){.server = server,
                             .timeline_start = span.start,
                             .slot = session->config->source.slot,
                             .options = session_hash_options(session),
                             .owner = this_process(server),
                             .may_run_ahead =
                                 session->will_publish && is_at_least_once(&session->config->sink)},
                  lsn);
    session->state.status = STATE_PRESENT;
    return true;
}

/* The hash is 0 with the settings that 0.1.0 had, so that an upgrade is no change of them. */
static Shaping shaping_of(const Session *session)
{
    const Config *config = session->config;
    const SinkConfig *sink = &config->sink;
    bool honours = !session->source.plugin->uses_publication && config->source.publication_is_set;
    uint64_t numbers[] = {session->state.seal.mask_key, (uint64_t)sink->decimals,
                          (uint64_t)sink->times};
    const char *texts[] = {config->source.selection.include_columns,
                           config->source.selection.public_columns,
                           config->mask.hash,
                           config->mask.redact,
                           config->mask.null,
                           sink->outbox.tables,
                           honours ? config->source.publication : ""};
    uint64_t hash = HASH_START;
    bool is_any_set = sink->keys.count > 0;

    for (size_t i = 0; i < LENGTH_OF(numbers); i++) {
        is_any_set |= numbers[i] != 0;
        hash = hash * 31 + numbers[i];
    }
    for (size_t i = 0; i < LENGTH_OF(texts); i++) {
        is_any_set |= *texts[i] != '\0';
        hash = hash_text(hash, texts[i]);
    }
    for (size_t i = 0; i < sink->keys.count; i++)
        hash = hash_text(hash_text(hash, sink->keys.items[i].key), sink->keys.items[i].value);
    return (Shaping){is_any_set ? hash | 1 : 0, session->state.seal.mask_key, honours};
}

/* Keys that another mask key has sealed are lost, so their tables are read from the start. */
static void give_up_sealed_keys(Session *session)
{
    State *state = &session->state;
    TableState *table;

    for (uint32_t id = 0; (table = id_map_next(&state->tables, id)) != NULL; id = table->id) {
        if (table->sealed.size > 0) {
            table_state_drop_sealed(table);
            plan_start_over(state, session->config, table->id);
        }
    }
}

bool session_begin_at(Session *session, Lsn lsn, TrackingMethod method, Catalog *catalog,
                      Error *error)
{
    const LastCommit *last_commit = &session->state.position.last_commit;
    bool is_first = session->state.status != STATE_PRESENT;
    uint64_t earlier_selection = last_commit->selection;
    Shaping earlier_shaping = session->state.position.shaping;

    if (session->state.position.may_be_ahead)
        plan_assume_copies_began(&session->state);
    if (!session_bind(session, lsn, error) || !session_begin_rules(session, error) ||
        !source_read_catalog(&session->source, session->connection, catalog, error))
        return false;
    catalog_warn_left_out(catalog);
    session->tried_additions = catalog->additions;
    session->may_prepare_at =
        clock_now() + (catalog->needs_preparing ? PREPARE_AGAIN_AFTER : SHORTEST_SESSION);
    if (is_first)
        position_set_tracking(&session->state.position, (Tracking){.heals = true});
    position_set_shaping(&session->state.position, shaping_of(session));
    give_up_sealed_keys(session);
    if (!tracker_begin(&session->tracker, session->connection, catalog, method,
                       is_first || last_commit->selection != earlier_selection ||
                           session->state.position.shaping.settings != earlier_shaping.settings,
                       error)) {
        catalog_free(catalog);
        return false;
    }
    if (is_first)
        plan_note_first_start(&session->state);
    return true;
}
