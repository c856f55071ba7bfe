#include "config/rules.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "config/address.h"
#include "config/topics.h"
#include "pattern.h"

#define DIGITS "0123456789"
#define LOWER_CASE "abcdefghijklmnopqrstuvwxyz"

enum { LONGEST_SLOT = 63, LONGEST_PUBLICATION = 63, LONGEST_PREFIX = 100, LONGEST_PORT = 5 };

static bool is_name(const char *text, const char *characters, size_t longest)
{
    size_t length = strspn(text, characters);

    return length > 0 && length <= longest && text[length] == '\0';
}

bool check_publication(const char *text, Error *error)
{
    if (strlen(text) > LONGEST_PUBLICATION)
        return fail(error, ERROR_USAGE, "a publication's name has at most %d bytes; shorten it",
                    LONGEST_PUBLICATION);
    return true;
}

bool check_utf8(const char *text, Error *error)
{
    return utf8_is_valid(bytes_of(text)) ||
           fail(error, ERROR_USAGE, "the value is not UTF-8; give it in that encoding");
}

bool check_slot(const char *name, Error *error)
{
    if (!is_name(name, LOWER_CASE DIGITS "_", LONGEST_SLOT))
        return fail(error, ERROR_USAGE,
                    "\"%.80s\" is not a slot name; use 1 to %d lower-case letters, digits and "
                    "underscores",
                    name, LONGEST_SLOT);
    return true;
}

/* A broker is written as [protocol://]host[:port], where an IPv6 address is in brackets. */
static bool is_broker(const char *text)
{
    const char *scheme_end = strstr(text, "://");
    const char *host = scheme_end == NULL ? text : scheme_end + 3;
    const char *rest = host + strspn(host, TOPIC_CHARACTERS);

    if (*host == '[') {
        rest = host + 1 + strspn(host + 1, TOPIC_CHARACTERS ":%");
        if (*rest++ != ']')
            return false;
    }
    if (rest == host || *rest == '\0')
        return rest != host;
    return *rest == ':' && strlen(rest + 1) <= LONGEST_PORT && is_port(rest + 1);
}

bool check_brokers(const char *list, Error *error)
{
    Pattern item;

    if (*list != '\0' && pattern_list_is_empty(list))
        return fail(error, ERROR_USAGE, "the list names no broker; write host:port");
    /* Other clients take user:password@host, so such a list is not quoted back. */
    if (strchr(list, '@') != NULL)
        return fail(error, ERROR_USAGE,
                    "an address holds an @; give credentials as kafka.sasl.username and "
                    "kafka.sasl.password");
    while (pattern_list_next(&list, &item)) {
        char *broker = xmemdup(item.text, item.length);
        bool ok = is_broker(broker);

        if (!ok)
            error_set(error, ERROR_USAGE,
                      "\"%.80s\" is not a broker's address; write host:port with a port from 1 "
                      "to %d, and commas between brokers",
                      broker, HIGHEST_PORT);
        free(broker);
        if (!ok)
            return false;
    }
    return true;
}

static bool check_topic_name(const char *name, int longest, Error *error)
{
    if (is_name(name, TOPIC_CHARACTERS, (size_t)longest) && strcmp(name, ".") != 0 &&
        strcmp(name, "..") != 0)
        return true;
    return fail(error, ERROR_USAGE,
                "\"%.80s\" cannot name a topic; use 1 to %d ASCII letters, digits, dots, "
                "underscores and hyphens",
                name, longest);
}

bool check_topic_prefix(const char *prefix, Error *error)
{
    return *prefix == '\0' || check_topic_name(prefix, LONGEST_PREFIX, error);
}

bool check_patterns(const char *list, int parts, Error *error)
{
    const char *problem;
    bool quoted = false;

    /* A list in another syntax would pass as one odd name, which silently matches nothing. */
    for (const char *c = list; *c != '\0'; c++) {
        if (*c == '"')
            quoted = !quoted;
        else if (!quoted && strchr(";#'`[]{}()|\\%", *c) != NULL)
            return fail(error, ERROR_USAGE,
                        "%c has no meaning in a pattern; separate patterns with commas, use * as "
                        "the wildcard, and double-quote a name that holds this character",
                        *c);
    }
    problem = pattern_list_check(list, parts);
    if (problem != NULL)
        return fail(error, ERROR_USAGE, "%s", problem);
    return true;
}

/* Which settings exist is for the broker to say, when a topic is created. */
bool check_topic_setting(const char *key, const char *value, Error *error)
{
    if (!is_name(key, LOWER_CASE DIGITS "._-", LONGEST_TOPIC))
        return fail(error, ERROR_USAGE,
                    "not the name of a topic setting; use Kafka's, such as retention.ms");
    if (*value == '\0')
        return fail(error, ERROR_USAGE, "the value is empty; give one, or leave the setting out");
    return true;
}

bool check_route(const char *topic, const char *patterns, Error *error)
{
    if (!check_topic_name(topic, LONGEST_TOPIC, error) || !check_patterns(patterns, 2, error))
        return false;
    if (pattern_list_is_empty(patterns))
        return fail(error, ERROR_USAGE, "the route has no tables; write topic = schema.table, ...");
    return true;
}

bool check_name_route(const char *topic, const char *patterns, Error *error)
{
    if (!check_topic_name(topic, LONGEST_TOPIC, error) || !check_patterns(patterns, 1, error))
        return false;
    if (pattern_list_is_empty(patterns))
        return fail(error, ERROR_USAGE, "the route has no patterns; write topic = name, ...");
    return true;
}

bool is_reserved_topic(const SinkConfig *config, const char *topic)
{
    static const char *const suffixes[] = {SUFFIX_NOTIFY,       SUFFIX_MESSAGES, SUFFIX_SCHEMAS,
                                           SUFFIX_TRANSACTIONS, SUFFIX_LARGE,    SUFFIX_REQUESTS,
                                           SUFFIX_STATE};
    size_t length = strlen(config->topic_prefix);

    if (strncmp(topic, config->topic_prefix, length) != 0)
        return false;
    for (size_t i = 0; i < LENGTH_OF(suffixes); i++) {
        if (strcmp(topic + length, suffixes[i]) == 0)
            return true;
    }
    /* Without heartbeats the name stays free, since an older pipeline may have a route to it. */
    return config->heartbeat > 0 && strcmp(topic + length, SUFFIX_HEARTBEAT) == 0;
}
