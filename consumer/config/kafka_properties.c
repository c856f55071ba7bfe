#include "config/kafka_properties.h"

#include <ctype.h>
#include <librdkafka/rdkafka.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "config/suggest.h"

static const struct {
    const char *names[4];
    const char *reason;
} refusals[] = {
    {{"bootstrap.servers", "metadata.broker.list"}, "the brokers are given as sink.brokers"},
    {{"transactional.id"},
     "it derives from sink.topic_prefix, so that a daemon fences its predecessor"},
    {{"enable.idempotence", "enable.gapless.guarantee", "queuing.strategy"},
     "records must arrive once and in order"},
    {{"acks", "request.required.acks"}, "a record must reach every in-sync replica"},
    {{"retries", "message.send.max.retries"}, "records are retried until their transaction ends"},
    {{"isolation.level"}, "only committed records and positions may be read"},
    {{"partitioner"}, "a key must keep the partition that Java's client would choose"},
    {{"allow.auto.create.topics"}, "walferry creates its topics, with the settings of [topics]"},
    {{"group.id", "enable.auto.commit", "auto.commit.enable"},
     "walferry keeps its own position and joins no consumer group"},
    {{"auto.offset.reset"}, "missing records must be reported, never skipped"},
    {{"enable.partition.eof"}, "walferry must see where a partition ends"},
    {{"delivery.report.only.error"}, "walferry needs every delivery report"},
    {{"message.max.bytes"}, "the limit on a record's size is the topic's max.message.bytes"},
};

static const char *refusal_of(const char *key)
{
    /* librdkafka takes a topic's properties with this prefix too. */
    if (starts_with(key, "topic."))
        key += strlen("topic.");
    for (size_t i = 0; i < LENGTH_OF(refusals); i++) {
        for (const char *const *name = refusals[i].names; *name != NULL; name++) {
            if (strcmp(*name, key) == 0)
                return refusals[i].reason;
        }
    }
    return NULL;
}

bool kafka_property_is_secret(const char *key)
{
    static const char *const marks[] = {"password", "passphrase",  "secret",
                                        "key.pem",  "private.key", "oauthbearer.config"};

    for (size_t i = 0; i < LENGTH_OF(marks); i++) {
        if (strstr(key, marks[i]) != NULL)
            return true;
    }
    return false;
}

bool kafka_property_is_secret_file(const char *key)
{
    const char *suffix = strrchr(key, '_');

    return suffix != NULL && strcmp(suffix, SECRET_FILE_SUFFIX) == 0 &&
           kafka_property_is_secret(key);
}

static bool is_ours(const char *key)
{
    return kafka_property_is_secret_file(key) || strcmp(key, KAFKA_TOKEN_FILE) == 0 ||
           strcmp(key, KAFKA_TOKEN_COMMAND) == 0;
}

void kafka_property_restore_underscore(char *key)
{
    char *last = strrchr(key, '.');
    rd_kafka_conf_t *conf = allocated(rd_kafka_conf_new());
    char problem[512];
    bool is_known =
        rd_kafka_conf_set(conf, key, "", problem, sizeof(problem)) != RD_KAFKA_CONF_UNKNOWN;

    rd_kafka_conf_destroy(conf);
    if (last == NULL || is_known)
        return;
    *last = '_';
    /* log_level is librdkafka's only plain property with an underscore. */
    if (!is_ours(key) && strcmp(key, "log_level") != 0)
        *last = '.';
}

/* The library lists its properties only as a table to print, whose first column has the names. */
static bool fail_unknown(const char *key, Error *error)
{
    Suggestion suggestion = {.typed = key};
    char *table = NULL;
    size_t size = 0;
    FILE *stream = allocated(open_memstream(&table, &size));

    suggestion_offer(&suggestion, "", KAFKA_TOKEN_COMMAND);
    suggestion_offer(&suggestion, "", KAFKA_TOKEN_FILE);
    rd_kafka_conf_properties_show(stream);
    if (fclose(stream) == 0) {
        for (char *rest = table; rest != NULL;) {
            char *line = strsep(&rest, "\n");

            line[strcspn(line, " |")] = '\0';
            if (*line >= 'a' && *line <= 'z')
                suggestion_offer(&suggestion, "", line);
        }
    }
    free(table);
    error_set(error, ERROR_USAGE, "librdkafka %s has no such property", rd_kafka_version_str());
    return suggestion_advise(&suggestion, "see librdkafka's CONFIGURATION.md", error);
}

/* librdkafka reads "30s" as 30 milliseconds and "010" as 8, and does not complain. */
static bool check_number(const rd_kafka_conf_t *conf, const char *key, const char *value,
                         Error *error)
{
    char stored[32];
    size_t size = sizeof(stored);
    char *end;
    double taken;
    double difference;

    if (strspn(value, "+-0123456789") == 0 ||
        rd_kafka_conf_get(conf, key, stored, &size) != RD_KAFKA_CONF_OK || size > sizeof(stored) ||
        strcmp(stored, value) == 0)
        return true;
    taken = strtod(stored, &end);
    if (end == stored || *end != '\0')
        return true;
    difference = strtod(value, &end) - taken;
    if (*end == '\0' && difference > -0.5 && difference < 0.5)
        return true;
    return fail(error, ERROR_USAGE,
                "librdkafka would read \"%.80s\" as %s; write a plain number, without a unit",
                value, stored);
}

bool kafka_property_check(const char *key, const char *value, Error *error)
{
    const char *reason = refusal_of(key);
    char problem[512] = "";
    rd_kafka_conf_t *conf;
    rd_kafka_conf_res_t result;
    bool ok;

    if (reason != NULL)
        return fail(error, ERROR_USAGE, "cannot be set, because %s; remove it", reason);
    if (strcmp(key, KAFKA_TOKEN_COMMAND) == 0)
        return *value != '\0' || fail(error, ERROR_USAGE, "the command is empty; give one");
    /* A build without OIDC refuses this property, which a token of ours can use all the same. */
    if (strcmp(key, KAFKA_EXTENSIONS) == 0)
        return true;
    /* The secret is checked once it has been read. */
    if (is_ours(key))
        return *value != '\0' || fail(error, ERROR_USAGE, "the path is empty; name a file");
    conf = allocated(rd_kafka_conf_new());
    result = rd_kafka_conf_set(conf, key, value, problem, sizeof(problem));
    if (result == RD_KAFKA_CONF_OK)
        ok = check_number(conf, key, value, error);
    else if (result == RD_KAFKA_CONF_UNKNOWN)
        ok = fail_unknown(key, error);
    else
        ok = fail(error, ERROR_USAGE, "%s; see librdkafka's CONFIGURATION.md",
                  kafka_property_is_secret(key) ? "librdkafka refuses the value" : problem);
    rd_kafka_conf_destroy(conf);
    return ok;
}

static bool conf_has(const rd_kafka_conf_t *conf, const char *key, const char *start)
{
    char value[32] = "";
    size_t size = sizeof(value);

    return rd_kafka_conf_get(conf, key, value, &size) == RD_KAFKA_CONF_OK &&
           starts_with(value, start);
}

/* Only librdkafka knows all the names and spellings that a property can have. */
bool kafka_properties_check_for_token(const Properties *kafka, Error *error)
{
    rd_kafka_conf_t *conf = allocated(rd_kafka_conf_new());
    char problem[512];
    bool ok = true;

    /* Each has been checked, and any that fails here is ours. */
    for (size_t i = 0; i < kafka->count; i++)
        (void)rd_kafka_conf_set(conf, kafka->items[i].key, kafka->items[i].value, problem,
                                sizeof(problem));
    if (!conf_has(conf, "security.protocol", "sasl_") ||
        !conf_has(conf, "sasl.mechanisms", "OAUTHBEARER"))
        ok = fail(error, ERROR_USAGE,
                  "the token would not be used; set security.protocol = sasl_ssl and "
                  "sasl.mechanism = OAUTHBEARER, in capitals, under [kafka]");
    else if (conf_has(conf, "sasl.oauthbearer.method", "oidc") ||
             conf_has(conf, "enable.sasl.oauthbearer.unsecure.jwt", "true"))
        ok = fail(error, ERROR_USAGE,
                  "librdkafka is told to get tokens itself; remove this, or else "
                  "sasl.oauthbearer.method and enable.sasl.oauthbearer.unsecure.jwt");
    rd_kafka_conf_destroy(conf);
    return ok;
}

static char *without_blanks(const char *start, const char *end)
{
    while (start < end && isblank((unsigned char)*start))
        start++;
    while (end > start && isblank((unsigned char)end[-1]))
        end--;
    return xmemdup(start, (size_t)(end - start));
}

char **kafka_extensions_split(const char *list, size_t *count)
{
    char **words = NULL;

    for (*count = 0; *list != '\0';) {
        const char *name_end = list + strcspn(list, "=,");
        const char *end = list + strcspn(list, ",");

        words = xrealloc(words, *count + 2, sizeof(char *));
        words[(*count)++] = without_blanks(list, name_end);
        words[(*count)++] = without_blanks(name_end < end ? name_end + 1 : end, end);
        list = *end == ',' ? end + 1 : end;
    }
    return words;
}

/* RFC 7628 allows only letters in a name, and keeps "auth" for the token. */
bool kafka_extensions_check(const char *list, Error *error)
{
    size_t count;
    char **words = kafka_extensions_split(list, &count);
    bool ok = true;

    for (size_t i = 0; i < count; i++) {
        bool is_name = i % 2 == 0;

        ok = ok && *words[i] != '\0' && !(is_name && strcmp(words[i], "auth") == 0);
        for (const unsigned char *c = (unsigned char *)words[i]; ok && *c != '\0'; c++)
            ok = *c <= '~' && (is_name ? isalpha(*c) : isprint(*c));
        free(words[i]);
    }
    free(words);
    return ok || fail(error, ERROR_USAGE,
                      "not a list of extensions; write name=value in ASCII, with commas between "
                      "them, where a name has only letters and is not auth");
}
