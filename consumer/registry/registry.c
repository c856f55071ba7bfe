#include "registry/registry.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>

#include "base/json_text.h"
#include "base/map.h"
#include "pattern.h"
#include "service/http_client.h"

/* docs/operate/registry.md states the first limit. */
enum { MAX_ANSWER = 16 * 1024 * 1024, MAX_KNOWN = 100000, REASON_SHOWN = 600 };

enum {
    HTTP_OK = 200,
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_NOT_FOUND = 404,
    HTTP_TIMEOUT = 408,
    HTTP_CONFLICT = 409,
    HTTP_TOO_LARGE = 413,
    HTTP_UNPROCESSABLE = 422,
    HTTP_TOO_MANY = 429,
    HTTP_SERVER_ERROR = 500
};

/* The partitions of a table often have one schema, which is asked about only once. */
typedef struct Known {
    char *key; /* the subject and a hash of the text; first, for NameMap */
    uint32_t id;
} Known;

struct Registry {
    const RegistryConfig *config; /* NULL for one in memory */
    HttpClient *client;
    char **urls;
    size_t url_count;
    size_t current; /* the URL that was asked last */
    NameMap known;
    bool is_incompatible; /* why the last schema was refused */

    /* These are only for one in memory, whose ids are the indexes. */
    char **texts;
    size_t text_count;
};

void schema_free(Schema *schema)
{
    free(schema->subject);
    free(schema->text);
    schema->subject = schema->text = NULL;
}

Registry *registry_open(const RegistryConfig *config, Error *error)
{
    Registry *registry = xcalloc(1, sizeof(*registry));
    Pattern item;

    if (config == NULL)
        return registry;
    registry->config = config;
    registry->client = http_client_open(&config->access, error);
    if (registry->client == NULL) {
        free(registry);
        return NULL;
    }
    http_client_add_header(registry->client,
                           "Content-Type: application/vnd.schemaregistry.v1+json");
    for (const char *rest = config->headers; pattern_list_next(&rest, &item);) {
        char *line = xmemdup(item.text, item.length);

        http_client_add_header(registry->client, line);
        free(line);
    }
    for (const char *rest = config->url; pattern_list_next(&rest, &item);) {
        while (item.text[item.length - 1] == '/')
            item.length--;
        registry->urls = xrealloc(registry->urls, registry->url_count + 1, sizeof(char *));
        registry->urls[registry->url_count++] = xmemdup(item.text, item.length);
    }
    return registry;
}

void registry_close(Registry *registry)
{
    if (registry == NULL)
        return;
    http_client_close(registry->client);
    while (registry->url_count > 0)
        free(registry->urls[--registry->url_count]);
    while (registry->text_count > 0)
        free(registry->texts[--registry->text_count]);
    name_map_clear(&registry->known);
    free(registry->urls);
    free(registry->texts);
    free(registry);
}

/* One request and its answer. */
typedef struct Exchange {
    char *path;
    char *body;       /* NULL to GET */
    bool is_optional; /* Not every registry has it, so any answer will do. */
    long status;
    json_t *answer; /* NULL if it is no JSON */
} Exchange;

static void exchange_free(Exchange *exchange)
{
    free(exchange->path);
    free(exchange->body);
    json_decref(exchange->answer);
}

/* The path is `before`, the subject and `after`. With a schema, the request posts that. */
static Exchange exchange_about(const char *before, const char *subject, const char *after,
                               const Schema *schema)
{
    char *escaped = allocated(curl_easy_escape(NULL, subject, 0));
    Exchange exchange = {.path = xprintf("%s%s%s", before, escaped, after)};
    Buffer body = {0};

    curl_free(escaped);
    if (schema == NULL)
        return exchange;
    buffer_add_text(&body, schema->type == SCHEMA_PROTOBUF
                               ? "{\"schemaType\":\"PROTOBUF\",\"schema\":"
                               : "{\"schema\":");
    json_add_name(&body, bytes_of(schema->text));
    buffer_add_char(&body, '}');
    exchange.body = buffer_take_text(&body);
    return exchange;
}

static const char *reason_of(const Exchange *exchange)
{
    const char *message = json_string_value(json_object_get(exchange->answer, "message"));

    return message != NULL ? message : "no reason given";
}

static bool is_outage(long status)
{
    return status == HTTP_TIMEOUT || status == HTTP_TOO_MANY || status >= HTTP_SERVER_ERROR;
}

/* At a first start this is a wrong URL, and later more likely a proxy whose registry is away. */
static bool fail_as_strange(const Registry *registry, const Exchange *exchange, Error *error)
{
    error_set(error, ERROR_USAGE,
              "what answers at %s is no schema registry: HTTP status %ld for %s, %.*s; check "
              "registry.url, which must end in the path of the API if that has one",
              registry->urls[registry->current], exchange->status, exchange->path, REASON_SHOWN,
              reason_of(exchange));
    error->may_pass = true;
    return false;
}

static bool ask_one(Registry *registry, Exchange *exchange, Error *error)
{
    const char *base = registry->urls[registry->current];
    char *url = xprintf("%s%s", base, exchange->path);
    HttpRequest request = {url, exchange->body, registry->config->timeout, MAX_ANSWER};
    Buffer answer = {0};
    bool ok = http_client_ask(registry->client, request, &exchange->status, &answer, error);

    json_decref(exchange->answer);
    exchange->answer = ok ? json_loadb(buffer_text(&answer), answer.size, 0, NULL) : NULL;
    buffer_free(&answer);
    free(url);
    if (!ok && error->kind != ERROR_STOPPED)
        error_set(error, error->kind, "cannot use the schema registry at %s: %s; %s", base,
                  error->message,
                  error->kind == ERROR_USAGE
                      ? "check registry.url, and the certificates under [registry]"
                      : "check that it is up, and that registry.url is right");
    if (!ok) {
        error->may_pass = error->kind == ERROR_USAGE;
        return false;
    }
    if (is_outage(exchange->status))
        return fail(error, ERROR_UNREACHABLE,
                    "the schema registry at %s is not available: HTTP status %ld, %.*s", base,
                    exchange->status, REASON_SHOWN, reason_of(exchange));
    return exchange->answer != NULL || exchange->is_optional ||
           exchange->status == HTTP_UNAUTHORIZED || exchange->status == HTTP_FORBIDDEN ||
           exchange->status == HTTP_TOO_LARGE || fail_as_strange(registry, exchange, error);
}

/* Fails if the login or the request's schema is refused, or if no URL answers as a registry. */
static bool ask(Registry *registry, Exchange *exchange, Error *error)
{
    for (size_t tried = 1; !ask_one(registry, exchange, error); tried++) {
        if (error->kind == ERROR_STOPPED || tried == registry->url_count)
            return false;
        registry->current = (registry->current + 1) % registry->url_count;
    }
    switch (exchange->status) {
    case HTTP_UNAUTHORIZED:
    case HTTP_FORBIDDEN:
        error_set(error, ERROR_USAGE,
                  "the schema registry at %s refuses %s %s: HTTP status %ld, %.*s; check the "
                  "login under [registry], and let it read and write the pipeline's subjects",
                  registry->urls[registry->current], exchange->body != NULL ? "POST" : "GET",
                  exchange->path, exchange->status, REASON_SHOWN, reason_of(exchange));
        error->login_refused = true;
        return false;
    case HTTP_CONFLICT:
    case HTTP_TOO_LARGE:
    case HTTP_UNPROCESSABLE:
        if (exchange->body == NULL)
            return fail_as_strange(registry, exchange, error);
        registry->is_incompatible = exchange->status == HTTP_CONFLICT;
        return fail(error, ERROR_OPERATOR, "HTTP status %ld, %.*s", exchange->status, REASON_SHOWN,
                    reason_of(exchange));
    default:
        return true;
    }
}

/* A proxy or a wrong path gives a 404 too, but not with a registry's code. */
static bool is_absent(const Exchange *exchange)
{
    return exchange->status == HTTP_NOT_FOUND &&
           json_is_integer(json_object_get(exchange->answer, "error_code"));
}

static bool take_number(const Registry *registry, const Exchange *exchange, const char *name,
                        uint32_t *number, Error *error)
{
    const json_t *member = json_object_get(exchange->answer, name);
    json_int_t value = json_integer_value(member);

    if (exchange->status != HTTP_OK || !json_is_integer(member) || value < 0 || value > INT32_MAX)
        return fail_as_strange(registry, exchange, error);
    *number = (uint32_t)value;
    return true;
}

static char *take_text(const Registry *registry, const Exchange *exchange, Error *error)
{
    const char *text = json_string_value(json_object_get(exchange->answer, "schema"));

    if (exchange->status == HTTP_OK && text != NULL)
        return xstrdup(text);
    (void)fail_as_strange(registry, exchange, error);
    return NULL;
}

/* A login that may use only some subjects can be refused this list, which still proves it. */
bool registry_probe(const RegistryConfig *config, Error *error)
{
    Registry *registry = registry_open(config, error);
    Exchange exchange = {.path = xstrdup("/schemas/types")};
    bool ok = registry != NULL;

    if (ok && !ask(registry, &exchange, error))
        ok = exchange.status == HTTP_FORBIDDEN && json_is_object(exchange.answer);
    else if (ok && (exchange.status != HTTP_OK || !json_is_array(exchange.answer)))
        ok = fail_as_strange(registry, &exchange, error);
    exchange_free(&exchange);
    registry_close(registry);
    return ok;
}

static char *key_of(const Schema *schema)
{
    return xprintf("%s %zu %" PRIx64, schema->subject, strlen(schema->text),
                   hash_text(HASH_START, schema->text));
}

static void remember(Registry *registry, const Schema *schema)
{
    char *key = key_of(schema);

    if (registry->known.count >= MAX_KNOWN)
        name_map_clear(&registry->known);
    ((Known *)name_map_obtain(&registry->known, key, sizeof(Known)))->id = schema->id;
    free(key);
}

bool registry_look_up(Registry *registry, Schema *schema, bool *is_found, Error *error)
{
    char *key = key_of(schema);
    const Known *known = name_map_find(&registry->known, key);
    Exchange exchange;
    bool ok;

    free(key);
    *is_found = known != NULL;
    if (known != NULL)
        schema->id = known->id;
    if (known != NULL || registry->config == NULL)
        return true;
    exchange = exchange_about("/subjects/", schema->subject, "", schema);
    ok = ask(registry, &exchange, error);
    if (ok && !is_absent(&exchange))
        ok = *is_found = take_number(registry, &exchange, "id", &schema->id, error);
    if (*is_found)
        remember(registry, schema);
    exchange_free(&exchange);
    return ok;
}

bool registry_add(Registry *registry, Schema *schema, Error *error)
{
    bool ok = true;

    if (registry->config == NULL) {
        registry->texts = xrealloc(registry->texts, registry->text_count + 1, sizeof(char *));
        schema->id = (uint32_t)registry->text_count;
        registry->texts[registry->text_count++] = xstrdup(schema->text);
    } else {
        Exchange exchange = exchange_about("/subjects/", schema->subject, "/versions", schema);

        ok = ask(registry, &exchange, error) &&
             take_number(registry, &exchange, "id", &schema->id, error);
        exchange_free(&exchange);
    }
    if (ok)
        remember(registry, schema);
    return ok;
}

static bool take_verdict(Registry *registry, const Exchange *exchange, Error *error)
{
    const json_t *verdict = json_object_get(exchange->answer, "is_compatible");
    const char *reason =
        json_string_value(json_array_get(json_object_get(exchange->answer, "messages"), 0));

    registry->is_incompatible = json_is_false(verdict);
    if (json_is_false(verdict))
        return fail(error, ERROR_OPERATOR, "%.*s", REASON_SHOWN,
                    reason != NULL ? reason : "it is not compatible");
    return json_is_true(verdict) || is_absent(exchange) ||
           fail_as_strange(registry, exchange, error);
}

/* The first request also honours a transitive level, but an older registry has only the second. */
bool registry_check(Registry *registry, const Schema *schema, Error *error)
{
    static const char *const endings[] = {"/versions?verbose=true",
                                          "/versions/latest?verbose=true"};
    bool is_answered = false;
    bool ok = true;

    for (size_t i = 0; ok && !is_answered; i++) {
        Exchange exchange =
            exchange_about("/compatibility/subjects/", schema->subject, endings[i], schema);

        exchange.is_optional = i == 0;
        ok = ask(registry, &exchange, error);
        is_answered = !exchange.is_optional || exchange.status == HTTP_OK;
        ok = ok && (!is_answered || take_verdict(registry, &exchange, error));
        exchange_free(&exchange);
    }
    return ok;
}

bool registry_found_incompatible(const Registry *registry)
{
    return registry->is_incompatible;
}

bool registry_read_latest(Registry *registry, const char *subject, Schema *latest,
                          uint32_t *version, Error *error)
{
    Exchange exchange;
    bool ok;

    *latest = (Schema){0};
    *version = 0;
    if (registry->config == NULL)
        return true;
    exchange = exchange_about("/subjects/", subject, "/versions/latest", NULL);
    ok = ask(registry, &exchange, error);
    if (ok && !is_absent(&exchange))
        ok = take_number(registry, &exchange, "id", &latest->id, error) &&
             take_number(registry, &exchange, "version", version, error) &&
             (latest->text = take_text(registry, &exchange, error)) != NULL;
    exchange_free(&exchange);
    return ok;
}

char *registry_read(Registry *registry, uint32_t id, Error *error)
{
    Exchange exchange = {.path = xprintf("/schemas/ids/%" PRIu32, id)};
    char *text = NULL;

    if (id < registry->text_count) {
        text = xstrdup(registry->texts[id]);
    } else if (registry->config == NULL || ask(registry, &exchange, error)) {
        if (registry->config == NULL || is_absent(&exchange))
            error_set(error, ERROR_FAILED,
                      "a record names schema %" PRIu32 ", which the registry does not have; check "
                      "that registry.url names the one that the record was written with",
                      id);
        else
            text = take_text(registry, &exchange, error);
    }
    exchange_free(&exchange);
    return text;
}
