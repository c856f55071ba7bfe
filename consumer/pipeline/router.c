#include "pipeline/router.h"

#include <stdlib.h>

#include "config/topic_suffixes.h"
#include "observe/log.h"
#include "pipeline/topic_names.h"
#include "source/column_details.h"

enum { MAX_ROUTES = 100000 };

static const struct {
    const char *suffix;
    TopicKind kind;
} own_topics[OWN_TOPICS] = {
    [NOTIFY] = {SUFFIX_NOTIFY, TOPIC_DATA},
    [MESSAGES] = {SUFFIX_MESSAGES, TOPIC_DATA},
    [SCHEMAS] = {SUFFIX_SCHEMAS, TOPIC_HISTORY},
    [TRANSACTIONS] = {SUFFIX_TRANSACTIONS, TOPIC_SINGLE},
    [LARGE] = {SUFFIX_LARGE, TOPIC_SINGLE},
};

typedef struct Route {
    uint32_t id;   /* the table's; first, for IdMap */
    uint64_t hash; /* of the description that the topic was chosen for */
    Topic *topic;
    TrafficHandle traffic;
    const Convention *convention;
    void *prepared; /* by that */
} Route;

/* The table that was last given a topic by a convention, whose names need not be distinct. */
typedef struct Tenant {
    uint32_t id; /* part of `topic`; first, for IdMap */
    uint64_t topic;
    uint64_t table;
} Tenant;

static void route_unprepare(Route *route)
{
    if (route->prepared != NULL)
        route->convention->release(route->prepared);
    route->prepared = NULL;
}

static void route_free(void *route)
{
    route_unprepare(route);
    free(route);
}

void router_free(Router *router)
{
    id_map_clear(&router->routes, route_free);
    id_map_clear(&router->tenants, free);
    buffer_free(&router->name);
}

static const char *own_suffix(const SinkConfig *config, OwnTopic which)
{
    const Convention *convention = format_in_use(config)->convention;

    if (convention != NULL && which == MESSAGES)
        return convention->message_suffix;
    if (convention != NULL && which == TRANSACTIONS)
        return convention->transaction_suffix;
    return own_topics[which].suffix;
}

Topic *router_own_topic(Router *router, OwnTopic which, Error *error)
{
    if (router->own[which] == NULL) {
        const SinkConfig *config = router->around->config;
        char *name = xprintf("%s%s", config->topic_prefix, own_suffix(config, which));

        router->own[which] =
            router->sink->ops->open_topic(router->sink, name, own_topics[which].kind, error);
        free(name);
    }
    return router->own[which];
}

static uint64_t hash_name(uint64_t hash, const char *name)
{
    return bytes_hash(hash, (Bytes){(const uint8_t *)name, strlen(name) + 1});
}

static void warn_of_sharing(Router *router, const Table *table, const char *topic)
{
    const char *names[] = {table->schema, table->name};
    Tenant next = {
        .topic = hash_name(HASH_START, topic),
        .table = hash_name(hash_name(HASH_START, table_own_schema(table)), table_own_name(table))};
    Tenant *tenant;

    if (routed_topic(&router->around->config->routes, names, 2) != NULL)
        return;
    next.id = (uint32_t)next.topic;
    tenant = id_map_find(&router->tenants, next.id);
    if (tenant == NULL) {
        if (router->tenants.count >= MAX_ROUTES)
            id_map_clear(&router->tenants, free);
        tenant = xcalloc(1, sizeof(*tenant));
        *tenant = next;
        id_map_add(&router->tenants, tenant);
    }
    if (tenant->topic == next.topic && tenant->table != next.table)
        log_warning("table \"%s\".\"%s\" shares topic \"%s\" with a table of another name, and "
                    "compaction cannot tell their keys apart; give it a topic of its own under "
                    "[routes]",
                    table_own_schema(table), table_own_name(table), topic);
    *tenant = next;
}

static Topic *open_table_topic(Router *router, const Table *table, Error *error)
{
    Sink *sink = router->sink;
    char *name = table_topic_name(router->around->config, table);
    Topic *topic = sink->ops->open_topic(sink, name, TOPIC_DATA, error);

    if (topic != NULL && format_in_use(router->around->config)->convention != NULL)
        warn_of_sharing(router, table, name);
    if (topic == NULL && sink->collision != NULL) {
        char *other = describe_topic_owner(router->around->config, sink->collision);

        error_set(error, ERROR_USAGE,
                  "Kafka takes '.' and '_' for the same, so topic \"%s\" for table \"%s\".\"%s\" "
                  "collides with topic \"%s\" of %s; give the first table a topic of its own under "
                  "[routes]",
                  name, table->schema, table->name, sink->collision, other);
        free(other);
    }
    free(name);
    return topic;
}

/* Its topic is NULL after an error. */
static Route *table_route(Router *router, const Table *table, Error *error)
{
    Route *route = id_map_find(&router->routes, table->id);

    if (route == NULL) {
        /* Only a cache, which tables that come and go must not grow for ever. */
        if (router->routes.count >= MAX_ROUTES)
            id_map_clear(&router->routes, route_free);
        route = xcalloc(1, sizeof(*route));
        route->id = table->id;
        id_map_add(&router->routes, route);
    }
    if (route->hash != table->hash || route->topic == NULL) {
        route_unprepare(route);
        route->hash = table->hash;
        route->traffic = (TrafficHandle){0};
        route->topic = open_table_topic(router, table, error);
    }
    return route;
}

/* The name only picks among topics that the configuration spells out. */
static Topic *topic_by_name(Router *router, const Properties *routes, Bytes name,
                            OwnTopic otherwise, Error *error)
{
    const char *text;
    const char *routed;

    buffer_reset(&router->name);
    buffer_add(&router->name, name.data, name.size);
    text = buffer_text(&router->name);
    routed = routed_topic(routes, &text, 1);
    if (routed == NULL)
        return router_own_topic(router, otherwise, error);
    return router->sink->ops->open_topic(router->sink, routed, TOPIC_DATA, error);
}

/* A wrapped key holds its columns' defaults, which only the catalog knows. */
static void warn_of_unknown_key(const Table *table, const ColumnDetail *details)
{
    for (size_t i = 0; i < table->key_count; i++) {
        if (!details[table->key[i]].in_catalog)
            log_warning("key column \"%s\" of table \"%s\".\"%s\" is not in the catalog any more; "
                        "if it had a default, the keys of its unread changes lack that and may go "
                        "to other partitions; run `walferry wait` before a drop or a rename",
                        table->columns[table->key[i]].name, table_own_schema(table),
                        table_own_name(table));
    }
}

static bool prepare(Router *router, Route *route, const Event *event, const Convention *convention,
                    Error *error)
{
    ColumnDetail *details = column_details_read(router->catalog, event->table, event->xid, error);

    if (details == NULL)
        return false;
    if (router->around->config->schema_wrapper)
        warn_of_unknown_key(event->table, details);
    route->convention = convention;
    route->prepared = convention->prepare(router->around, event->table, details);
    column_details_free(details, event->table->column_count);
    return true;
}

static Topic *topic_of_table(Router *router, const Event *event, Destination *to, Error *error)
{
    Route *route = table_route(router, event->table, error);

    if (route->topic == NULL || (to->convention != NULL && route->prepared == NULL &&
                                 !prepare(router, route, event, to->convention, error)))
        return NULL;
    to->traffic = &route->traffic;
    to->prepared = route->prepared;
    return route->topic;
}

bool router_find(Router *router, const Event *event, Destination *to, Error *error)
{
    const SinkConfig *config = router->around->config;
    const Convention *convention = format_in_use(config)->convention;
    bool set_aside = convention != NULL && !convention->covers(event);

    *to = (Destination){.convention = set_aside ? NULL : convention};
    if (event->op == OP_NOTIFY)
        to->topic = topic_by_name(router, &config->notify_routes, event->notification.channel,
                                  NOTIFY, error);
    else if (event->op == OP_MESSAGE)
        to->topic =
            topic_by_name(router, &config->message_routes, event->message.prefix, MESSAGES, error);
    else if (event->op == OP_COMMIT)
        to->topic = router_own_topic(router, TRANSACTIONS, error);
    else if (event->op == OP_SCHEMA || event->op == OP_REWRITE || set_aside)
        to->topic = router_own_topic(router, SCHEMAS, error);
    else
        to->topic = topic_of_table(router, event, to, error);
    return to->topic != NULL;
}
