#include "config/registry.h"

#include <ctype.h>
#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>

#include "config/assign.h"
#include "pattern.h"

bool check_one_line(const char *text, Error *error)
{
    for (; *text != '\0'; text++) {
        if (iscntrl((unsigned char)*text))
            return fail(error, ERROR_USAGE,
                        "the value has a line break or another control character; give one line");
    }
    return true;
}

static bool has_part(CURLU *url, CURLUPart part)
{
    char *text = NULL;
    bool has = curl_url_get(url, part, &text, 0) == CURLUE_OK;

    curl_free(text);
    return has;
}

static bool check_url(const char *text, Error *error)
{
    CURLU *url = allocated(curl_url());
    bool ok = (strncasecmp(text, "http://", strlen("http://")) == 0 ||
               strncasecmp(text, "https://", strlen("https://")) == 0) &&
              curl_url_set(url, CURLUPART_URL, text, 0) == CURLUE_OK && strpbrk(text, "?#") == NULL;

    if (!ok)
        error_set(error, ERROR_USAGE,
                  "not a registry's URL; write http://host:port or https://host:port, and then "
                  "the path of its API if it has one");
    else if (has_part(url, CURLUPART_USER) || has_part(url, CURLUPART_PASSWORD))
        ok = fail(error, ERROR_USAGE,
                  "the URL holds a login, which messages would show; give that as registry.user "
                  "and registry.password_file");
    curl_url_cleanup(url);
    return ok;
}

bool check_registry_urls(const char *list, Error *error)
{
    bool ok = *list == '\0' || !pattern_list_is_empty(list) || check_url(list, error);

    for (Pattern item; ok && pattern_list_next(&list, &item);) {
        char *url = xmemdup(item.text, item.length);

        ok = check_url(url, error);
        free(url);
    }
    return ok;
}

bool check_registry_headers(const char *list, Error *error)
{
    if (!check_one_line(list, error))
        return false;
    for (Pattern item; pattern_list_next(&list, &item);) {
        size_t name = strcspn(item.text, ": ,");

        if (name == 0 || name + 1 >= item.length || item.text[name] != ':')
            return fail(error, ERROR_USAGE,
                        "not a list of headers; write Name: value, with commas between them");
    }
    return true;
}

static bool refuse(const Config *config, const char *name, const char *why, Error *error)
{
    return config_refuse(config, "registry", name, why, error);
}

bool registry_config_settle(const Config *config, Error *error)
{
    const SinkConfig *sink = &config->sink;
    const HttpAccess *access = &sink->registry.access;

    if (format_traits[sink->format].is_avro && !sink->to_stdout && !uses_registry(sink))
        return config_refuse(config, "sink", "format",
                             "Avro cannot be read without its schemas; set registry.url", error);
    if (*access->user != '\0' && *access->token != '\0')
        return refuse(config, "user", "a token is given too; remove one of the two logins", error);
    if (*access->user == '\0' && *access->password != '\0')
        return refuse(config, "password", "this is the password of registry.user; set that too",
                      error);
    if (*access->certificate_file == '\0' && *access->key_file != '\0')
        return refuse(config, "key_file",
                      "this is the key of registry.certificate_file; set that too", error);
    return true;
}
