#include "session/table_schemas.h"

#include <stdlib.h>

#include "config/registry.h"
#include "observe/log.h"
#include "record/topic_names.h"
#include "service/signals.h"

typedef struct Visit {
    Session *session;
    Encoder encoder;
    Lsn wal_end;
    SchemaVisitor visit;
    void *context;
} Visit;

static bool visit_published(Visit *visit, const Table *table, Error *error)
{
    Encoder *encoder = &visit->encoder;
    char *topic = table_topic_name(encoder->config, table);
    void *prepared =
        encoder->format->prepare(encoder, table, table_topic(encoder->config, table, topic), error);
    bool ok = prepared != NULL && visit->visit(visit->context, encoder, table, prepared, error);

    if (prepared != NULL)
        encoder->format->release(prepared);
    free(topic);
    return ok;
}

static bool visit_table(Visit *visit, uint32_t id, Error *error)
{
    Session *session = visit->session;
    Relation *relation = source_read_relation(&session->source, session->connection, id, error);
    Event start = {.op = OP_SNAPSHOT_START, .id.commit_lsn = visit->wal_end};
    const TableShape *shape;
    bool ok;

    if (relation == NULL)
        return false;
    start.table = relation->table;
    shape = rulebook_shape(&session->rules, &start, error);
    ok = shape != NULL && visit_published(visit, shape_table(shape, relation->table), error);
    relation_free(relation);
    return ok;
}

bool session_visit_schemas(Session *session, const char *patterns, SchemaVisitor visitor,
                           void *context, Error *error)
{
    const SinkConfig *config = &session->config->sink;
    Visit visit = {.session = session, .visit = visitor, .context = context};
    DetailsCache details = {0};
    IdMap roots = {0};
    Catalog catalog;
    bool ok;

    session->rules.is_quiet = true;
    if (!session_begin_rules(session, error) ||
        !source_read_catalog(&session->source, session->connection, &catalog, error))
        return false;
    session->source.details = &details;
    visit.wal_end = catalog.wal_end;
    visit.encoder = (Encoder){.config = config,
                              .database = session->server.database,
                              .fields = session_field_store(session)};
    ok = catalog_check_named(&catalog, patterns, error) && encoder_open(&visit.encoder, error);
    for (size_t i = 0; ok && i < catalog.count; i++) {
        const CatalogTable *table = &catalog.tables[i];

        if (!catalog_is_wanted(config, patterns, table) ||
            id_map_find(&roots, table->root_id) != NULL)
            continue;
        if (!visit.encoder.format->layout->topic_per_leaf)
            id_map_add_id(&roots, table->root_id);
        ok = check_not_stopped(error) && visit_table(&visit, table->id, error);
    }
    session->source.details = NULL;
    details_cache_free(&details);
    id_map_clear(&roots, free);
    encoder_close(&visit.encoder);
    catalog_free(&catalog);
    return ok;
}

static bool do_nothing(void *context, Encoder *encoder, const Table *table, void *prepared,
                       Error *error)
{
    (void)context, (void)encoder, (void)table, (void)prepared, (void)error;
    return true;
}

static bool numbers_fields(const SinkConfig *config)
{
    return format_in_use(config)->adopt != NULL;
}

void session_rebind_fields(Session *session)
{
    Error error;

    if (numbers_fields(&session->config->sink) && session->state.numberings.items.count > 0 &&
        !session_visit_schemas(session, "", do_nothing, NULL, &error))
        log_warning("some tables' fields are matched to their columns only at their next row, so "
                    "rename none until then: %s",
                    error.message);
    session->rules.is_quiet = false;
}

void session_warn_of_lost_fields(const Session *session)
{
    if (numbers_fields(&session->config->sink) && !uses_registry(&session->config->sink))
        log_warning("the field numbers of typed records were lost with the state, and start again "
                    "from the columns' own; compare `walferry schema` with the subscribers' .proto "
                    "files before you start the daemon");
}
