#include "record/topic_names.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>

#include "config/registry.h"
#include "config/rules.h"
#include "config/shaping.h"
#include "config/topics.h"
#include "format/format.h"
#include "pattern.h"

enum { HASH_LENGTH = 18 };

static const char *const event_suffixes[] = {SUFFIX_NOTIFY, SUFFIX_MESSAGES, SUFFIX_SCHEMAS,
                                             SUFFIX_TRANSACTIONS};

static const struct {
    const char *suffix;
    TopicKind kind;
} own_topics[ROLE_TABLE] = {
    [ROLE_NOTIFY] = {SUFFIX_NOTIFY, TOPIC_EVENTS},
    [ROLE_MESSAGES] = {SUFFIX_MESSAGES, TOPIC_EVENTS},
    [ROLE_SCHEMAS] = {SUFFIX_SCHEMAS, TOPIC_HISTORY},
    [ROLE_TRANSACTIONS] = {SUFFIX_TRANSACTIONS, TOPIC_SINGLE},
    [ROLE_LARGE] = {SUFFIX_LARGE, TOPIC_PIECES},
    [ROLE_REQUESTS] = {SUFFIX_REQUESTS, TOPIC_HISTORY},
    [ROLE_HEARTBEAT] = {SUFFIX_HEARTBEAT, TOPIC_SINGLE},
};

char *own_topic_name(const SinkConfig *config, TopicRole role)
{
    const Layout *layout = format_in_use(config)->layout;
    const char *suffix = own_topics[role].suffix;

    if (role == ROLE_HEARTBEAT && layout->heartbeat_prefix != NULL)
        return xprintf("%s%s", layout->heartbeat_prefix, config->topic_prefix);
    if (role == ROLE_MESSAGES)
        suffix = layout->message_suffix;
    if (role == ROLE_TRANSACTIONS)
        suffix = layout->transaction_suffix;
    return xprintf("%s%s", config->topic_prefix, suffix);
}

TopicKind own_topic_kind(TopicRole role)
{
    return own_topics[role].kind;
}

const char *routed_topic(const Properties *routes, const char *const *names, int parts)
{
    for (size_t i = 0; i < routes->count; i++) {
        if (pattern_list_matches(routes->items[i].value, names, parts))
            return routes->items[i].key;
    }
    return NULL;
}

/* Kafka cannot have two topics that differ only in '.' and '_'. */
static bool topics_collide(const char *a, const char *b)
{
    for (; *a != '\0' && *b != '\0'; a++, b++) {
        if (*a != *b && (strchr("._", *a) == NULL || strchr("._", *b) == NULL))
            return false;
    }
    return *a == *b;
}

bool is_own_topic(const SinkConfig *config, const char *topic)
{
    char *state = xprintf("%s" SUFFIX_STATE, config->topic_prefix);
    bool found = topics_collide(topic, state) || is_reserved_topic(config, topic);

    free(state);
    for (TopicRole role = 0; !found && role < ROLE_TABLE; role++) {
        char *own = own_topic_name(config, role);

        found = topics_collide(topic, own);
        free(own);
    }
    return found;
}

bool is_kafkas_topic(const char *topic)
{
    return strncmp(topic, "__", 2) == 0 || strcmp(topic, "_schemas") == 0 ||
           strspn(topic, ".") == strlen(topic);
}

static bool has_default_template(const SinkConfig *config)
{
    return strcmp(config->topic_template, DEFAULT_TOPIC_TEMPLATE) == 0;
}

char *table_topic_name(const SinkConfig *config, const Table *table)
{
    const Layout *layout = format_in_use(config)->layout;
    const char *names[] = {table->schema, table->name};
    const char *routed = routed_topic(&config->routes, names, 2);
    Buffer topic = {0};

    if (routed != NULL)
        return xstrdup(routed);
    layout_add_table_name(layout, config->topic_template, config->topic_prefix, table, &topic);
    /* Whoever can name a table must not be able to write to the state, or to one of Kafka's own. */
    if (!has_default_template(config) &&
        (is_own_topic(config, buffer_text(&topic)) || is_kafkas_topic(buffer_text(&topic))))
        buffer_add_text(&topic, "-table");
    if (topic.size > LONGEST_TOPIC) {
        uint64_t hash = bytes_hash(HASH_START, buffer_bytes(&topic));

        /* Escaping never gives two dashes, so this cannot be another table's uncut name. */
        topic.size = LONGEST_TOPIC - HASH_LENGTH;
        buffer_printf(&topic, "--%016" PRIx64, hash);
    }
    return buffer_take_text(&topic);
}

TableTopic table_topic(const SinkConfig *config, const Table *table, const char *name)
{
    const Properties *routes = &config->routes;
    bool has_own_name = table_is_leaf(table) && format_in_use(config)->layout->topic_per_leaf;
    Pattern pattern;

    for (size_t i = 0; i < routes->count; i++) {
        const char *rest = routes->items[i].value;

        if (strcmp(routes->items[i].key, name) == 0 && pattern_list_next(&rest, &pattern))
            return (TableTopic){name, has_own_name || !pattern_list_is_empty(rest) ||
                                          memchr(pattern.text, '*', pattern.length) != NULL};
    }
    return (TableTopic){name, false};
}

bool needs_own_topic(const SinkConfig *config, const Table *table)
{
    const Format *format = format_in_use(config);
    const char *routed;

    if (format->layout->is_flat || format->schemas == NULL)
        return format->layout->is_flat;
    routed = routed_topic(&config->routes, (const char *[]){table->schema, table->name}, 2);
    return !uses_registry(config) || routed == NULL ||
           !table_topic(config, table, routed).is_shared;
}

/* What follows the prefix, or NULL if the topic does not start with it. */
static const char *after_prefix(const SinkConfig *config, const char *topic)
{
    size_t length = strlen(config->topic_prefix);

    return strncmp(topic, config->topic_prefix, length) == 0 ? topic + length : NULL;
}

bool table_topics_are_marked(const SinkConfig *config)
{
    return strstr(config->topic_template, "{prefix}") != NULL;
}

static bool fits_template(const SinkConfig *config, const char *topic)
{
    Buffer pattern = {0};
    bool fits;

    template_expand(config->topic_template, topic_placeholders,
                    (const char *[]){config->topic_prefix, "?*", "?*"},
                    LENGTH_OF(topic_placeholders), &pattern);
    fits = fnmatch(buffer_text(&pattern), topic, 0) == 0;
    buffer_free(&pattern);
    return fits;
}

static bool is_table_topic(const SinkConfig *config, const char *topic)
{
    const char *rest = after_prefix(config, topic);
    const char *dot;

    if (!has_default_template(config))
        return table_topics_are_marked(config) && fits_template(config, topic) &&
               !is_own_topic(config, topic);
    if (rest == NULL || rest[0] != '.')
        return false;
    dot = strchr(rest + 1, '.');
    if (format_in_use(config)->layout->spelling == SPELLING_REPLACED)
        return dot != NULL; /* Names keep their dots under this spelling. */
    return dot == NULL ? strlen(topic) == LONGEST_TOPIC : strchr(dot + 1, '.') == NULL;
}

bool has_route_to(const Properties *routes, const char *topic)
{
    for (size_t i = 0; i < routes->count; i++) {
        if (strcmp(routes->items[i].key, topic) == 0)
            return true;
    }
    return false;
}

static bool is_routed_topic(const SinkConfig *config, const char *topic)
{
    return has_route_to(&config->routes, topic) || has_route_to(&config->notify_routes, topic) ||
           has_route_to(&config->message_routes, topic);
}

static void fold_underscores(char *name)
{
    while ((name = strchr(name, '_')) != NULL)
        *name = '.';
}

bool collides_with_route(const SinkConfig *config, const char *topic)
{
    const Properties *all[] = {&config->routes, &config->notify_routes, &config->message_routes};

    for (size_t i = 0; i < LENGTH_OF(all); i++) {
        for (size_t k = 0; k < all[i]->count; k++) {
            if (topics_collide(all[i]->items[k].key, topic))
                return true;
        }
    }
    return false;
}

bool may_collide_with_table(const SinkConfig *config, const char *topic)
{
    SinkConfig folded = {.topic_template = xstrdup(config->topic_template),
                         .topic_prefix = xstrdup(config->topic_prefix)};
    char *name = xstrdup(topic);
    bool fits;

    fold_underscores(folded.topic_template);
    fold_underscores(folded.topic_prefix);
    fold_underscores(name);
    fits = table_topics_are_marked(config) && fits_template(&folded, name);
    free(folded.topic_template);
    free(folded.topic_prefix);
    free(name);
    return fits;
}

bool is_event_topic(const SinkConfig *config, const char *topic)
{
    const Layout *layout = format_in_use(config)->layout;
    const char *rest = after_prefix(config, topic);

    if (rest != NULL && (strcmp(rest, layout->message_suffix) == 0 ||
                         strcmp(rest, layout->transaction_suffix) == 0))
        return true;
    if (is_routed_topic(config, topic))
        return true;
    for (size_t i = 0; rest != NULL && i < LENGTH_OF(event_suffixes); i++) {
        if (strcmp(rest, event_suffixes[i]) == 0)
            return true;
    }
    return is_table_topic(config, topic);
}

char *describe_topic_owner(const SinkConfig *config, const char *topic)
{
    Buffer table = {0};

    if (!is_table_topic(config, topic))
        return xstrdup("something else");
    if (format_in_use(config)->layout->spelling == SPELLING_REPLACED ||
        !has_default_template(config))
        return xstrdup("another table");
    buffer_add_text(&table, "table \"");
    for (const char *c = after_prefix(config, topic) + 1; *c != '\0'; c++) {
        if (*c == '-' && strspn(c + 1, "0123456789abcdef") >= 2) {
            char digits[] = {c[1], c[2], '\0'};

            buffer_add_char(&table, (char)strtol(digits, NULL, 16));
            c += 2;
        } else if (*c == '.') {
            buffer_add_text(&table, "\".\"");
        } else {
            buffer_add_char(&table, *c);
        }
    }
    buffer_add_char(&table, '"');
    return buffer_take_text(&table);
}

bool refuse_shared_topic(const SinkConfig *config, const Table *table, const char *topic,
                         Error *error)
{
    const char *rest =
        format_in_use(config)->layout->is_flat
            ? "a flat row does not say which one it is of; give each a topic of its own, or turn "
              "sink.flatten off"
        : uses_registry(config)
            ? "their schemas would share a subject; give each a topic of its own, or list both in "
              "one line of [routes]"
            : "a bare message does not say which schema it has; give each a topic of its own, or "
              "set registry.url";

    return fail(error, ERROR_USAGE,
                "table \"%s\".\"%s\" shares topic \"%s\" with another table, and %s", table->schema,
                table->name, topic, rest);
}

bool refuse_repeating_key(const Table *table, const char *topic, Error *error)
{
    return fail(
        error, ERROR_USAGE,
        "rows of \"%s\".\"%s\" can share the key that [keys] has chosen, and topic \"%s\" is "
        "compacted, so it would keep only one of them; choose columns that are NOT NULL and "
        "have a unique index, or set the topic's cleanup.policy to delete",
        table->schema, table->name, topic);
}
