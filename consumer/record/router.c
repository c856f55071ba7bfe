#include "record/router.h"

#include <stdlib.h>

#include "format/schemas.h"
#include "observe/log.h"
#include "pattern.h"
#include "record/spread.h"
#include "record/topic_names.h"

enum { MAX_ROUTES = 100000 };

typedef struct Route {
    uint32_t id;   /* the table's; first, for IdMap */
    uint64_t hash; /* of the description that the topic was chosen for */
    Topic *topic;
    TrafficHandle traffic;

    const Format *format;
    void *prepared;        /* by that format, or NULL */
    uint64_t details_hash; /* of the description that was prepared */
} Route;

/* The table that was last given a topic, in case another gets the same one. */
typedef struct Tenant {
    uint32_t id; /* part of `topic`; first, for IdMap */
    uint64_t topic;
    uint64_t table; /* a hash of its names */
    uint32_t table_id;
} Tenant;

static void route_unprepare(Route *route)
{
    if (route->prepared != NULL)
        route->format->release(route->prepared);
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

Topic *router_own_topic(Router *router, TopicRole role, Error *error)
{
    if (router->own[role] == NULL) {
        char *name = own_topic_name(router->encoder->config, role);

        router->own[role] =
            router->sink->ops->open_topic(router->sink, name, own_topic_kind(role), error);
        free(name);
    }
    return router->own[role];
}

static bool check_sharing(Router *router, const Table *table, const char *topic, Error *error)
{
    const Layout *layout = router->encoder->format->layout;
    const char *names[] = {table->schema, table->name};
    Tenant next = {.table_id = table->id,
                   .topic = hash_text(HASH_START, topic),
                   .table = hash_text(hash_text(HASH_START, layout_schema(layout, table)),
                                      layout_name(layout, table))};
    bool needs_own = needs_own_topic(router->encoder->config, table);
    Tenant *tenant;
    bool is_shared;

    if (routed_topic(&router->encoder->config->routes, names, 2) != NULL) {
        if (!needs_own)
            return true;
        next.table = hash_text(hash_text(HASH_START, table->schema), table->name);
    }
    next.id = (uint32_t)next.topic;
    tenant = id_map_find(&router->tenants, next.id);
    if (tenant == NULL) {
        if (router->tenants.count >= MAX_ROUTES)
            id_map_clear(&router->tenants, free);
        tenant = xcalloc(1, sizeof(*tenant));
        *tenant = next;
        id_map_add(&router->tenants, tenant);
    }
    is_shared = tenant->topic == next.topic && tenant->table != next.table;
    if (is_shared && needs_own && tenant->table_id != table->id)
        return refuse_shared_topic(router->encoder->config, table, topic, error);
    if (is_shared && !needs_own)
        log_warning("table \"%s\".\"%s\" shares topic \"%s\" with a table of another name, and "
                    "compaction cannot tell their keys apart; give it a topic of its own under "
                    "[routes]",
                    layout_schema(layout, table), layout_name(layout, table), topic);
    *tenant = next;
    return true;
}

static Topic *open_table_topic(Router *router, const Table *table, Error *error)
{
    const Layout *layout = router->encoder->format->layout;
    Sink *sink = router->sink;
    char *name = table_topic_name(router->encoder->config, table);
    Topic *topic = sink->ops->open_topic(sink, name, TOPIC_DATA, error);
    char *collision = NULL;

    if (topic != NULL && (!check_sharing(router, table, name, error) ||
                          (topic->compacted && table->key_may_repeat &&
                           !refuse_repeating_key(table, name, error)))) {
        free(name);
        return NULL;
    }
    if (topic != NULL && table->key_needs_leaf && layout->keys_have_names &&
        !layout->topic_per_leaf)
        log_warning("the key of \"%s\".\"%s\" is unique only within that partition, so under "
                    "sink.leaves_under_root its rows can replace those of others; give the table a "
                    "primary key, or choose a unique one under [keys]",
                    table->leaf_schema, table->leaf_name);
    if (topic == NULL && error->kind == ERROR_USAGE)
        collision = sink->ops->find_collision(sink, name);
    if (collision != NULL) {
        char *other = describe_topic_owner(router->encoder->config, collision);

        error_set(error, ERROR_USAGE,
                  "Kafka takes '.' and '_' for the same, so topic \"%s\" for table \"%s\".\"%s\" "
                  "collides with topic \"%s\" of %s; give the first table a topic of its own under "
                  "[routes]",
                  name, table->schema, table->name, collision, other);
        free(other);
    }
    free(collision);
    free(name);
    return topic;
}

static Topic *topic_of_table(Router *router, const Table *table, Destination *to, Error *error)
{
    const Format *format = router->encoder->format;
    Route *route = id_map_find(&router->routes, table->id);

    if (route == NULL) {
        /* The routes are only a cache, which tables that come and go must not grow for ever. */
        if (router->routes.count >= MAX_ROUTES)
            id_map_clear(&router->routes, route_free);
        route = xcalloc(1, sizeof(*route));
        *route = (Route){.id = table->id, .format = format};
        id_map_add(&router->routes, route);
    }
    if (route->hash != table->hash || route->topic == NULL) {
        route_unprepare(route);
        route->hash = table->hash;
        route->traffic = (TrafficHandle){0};
        route->topic = open_table_topic(router, table, error);
        if (route->topic == NULL)
            return NULL;
    }
    if (format->prepare != NULL &&
        (route->prepared == NULL || route->details_hash != table->details_hash)) {
        route_unprepare(route);
        route->details_hash = table->details_hash;
        route->prepared =
            encoder_prepare(router->encoder, table,
                            table_topic(router->encoder->config, table, route->topic->name), error);
        if (route->prepared == NULL)
            return NULL;
    }
    to->traffic = &route->traffic;
    to->prepared = route->prepared;
    return route->topic;
}

/* Any role can choose a name, so it only picks among the topics that the settings spell out. */
static Topic *topic_by_name(Router *router, const Event *event, TopicRole role, Destination *to,
                            Error *error)
{
    const SinkConfig *config = router->encoder->config;
    bool is_notify = role == ROLE_NOTIFY;
    Bytes name = event_name(event);
    const char *text;
    const char *routed;
    Topic *topic;

    buffer_reset(&router->name);
    buffer_add(&router->name, name.data, name.size);
    text = buffer_text(&router->name);
    routed = routed_topic(is_notify ? &config->notify_routes : &config->message_routes, &text, 1);
    topic = routed != NULL
                ? router->sink->ops->open_topic(router->sink, routed, TOPIC_EVENTS, error)
                : router_own_topic(router, role, error);
    if (topic == NULL || config->to_stdout)
        return topic;
    to->is_bare =
        pattern_list_matches(is_notify ? config->bare_channels : config->bare_prefixes, &text, 1);
    to->partition = PARTITION_BY_KEY;
    if (pattern_list_matches(is_notify ? config->spread_channels : config->spread_prefixes, &text,
                             1)) {
        if (topic->turn == 0 && topic->partitions == 1)
            log_warning("topic \"%s\" has one partition, so nothing can be spread there; add "
                        "partitions to it",
                        topic->name);
        to->partition = spread_partition(config, topic, event->id);
    }
    return topic;
}

/*
 * A truncate that belongs to no transaction only opens a copy. It is the daemon's own mark, and
 * must not empty the table of a subscriber that cannot tell it from the application's.
 */
static bool is_change(const Layout *layout, const Event *event)
{
    if (event->op == OP_TRUNCATE || event->op == OP_TRUNCATE_PARTITION)
        return event->xid != 0 && layout_carries_truncate(layout, event->op);
    return op_is_row(event->op);
}

/* Starts from the operation's row in the table of operations, and applies the layout to it. */
static TopicRole choose_role_and_key(const Layout *layout, const Event *event, Destination *to)
{
    const Operation *operation = &operations[event->op];

    to->key = operation->is_row && event->keyless ? KEY_OF_EVENT : operation->key;
    if (operation->topic == ROLE_TRANSACTIONS && layout->brackets_transactions)
        to->key = KEY_OF_TRANSACTION;
    if (operation->topic != ROLE_TABLE)
        return operation->topic;
    if (!layout->only_changes)
        to->to_every_partition = operation->to_every_partition;
    else if (!is_change(layout, event))
        return ROLE_SCHEMAS;
    else if (!operation->is_row)
        to->key = KEY_OF_EVENT;
    return ROLE_TABLE;
}

bool router_find(Router *router, const Event *event, Destination *to, Error *error)
{
    TopicRole role;

    *to = (Destination){0};
    role = choose_role_and_key(router->encoder->format->layout, event, to);
    if (role == ROLE_TABLE)
        to->topic = topic_of_table(router, event->table, to, error);
    else if (to->key == KEY_OF_NAME)
        to->topic = topic_by_name(router, event, role, to, error);
    else
        to->topic = router_own_topic(router, role, error);
    if (to->topic == NULL)
        return false;
    /* A key that only tells events apart is needed only where the topic demands one. */
    if (!router->sink->keyed || (to->key == KEY_OF_EVENT && !to->topic->compacted))
        to->key = KEY_NONE;
    if (to->key == KEY_OF_ROW || to->key == KEY_OF_TRANSACTION)
        to->partition = PARTITION_BY_KEY;
    return true;
}
