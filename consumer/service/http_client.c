#include "service/http_client.h"

#include <curl/curl.h>
#include <stdlib.h>

#include "config/registry.h"
#include "service/secret.h"
#include "service/signals.h"

/* A stop lets a request take this long, so that the transaction in hand can usually end. */
#define STOP_GRACE SECONDS(1)

struct HttpClient {
    CURL *handle;
    const Secrets *files; /* NULL if there is no login */
    struct curl_slist *headers;
    char cause[CURL_ERROR_SIZE];

    /* These are of the request under way. */
    Buffer *answer;
    size_t max_answer;
    Millis began;
};

static size_t take_answer(char *data, size_t size, size_t count, void *context)
{
    HttpClient *client = context;

    if (size * count > client->max_answer - client->answer->size)
        return 0;
    buffer_add(client->answer, data, size * count);
    return size * count;
}

/* libcurl calls this at least once a second, which also feeds the watchdog. */
static int should_give_up(void *context, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                          curl_off_t sent)
{
    const HttpClient *client = context;

    (void)to_get, (void)got, (void)to_send, (void)sent;
    return stop_requested() && clock_now() - client->began >= STOP_GRACE;
}

#define SET(handle, option, value) (curl_easy_setopt(handle, option, value) == CURLE_OK)
#define SET_IF_GIVEN(handle, option, text) (*(text) == '\0' || SET(handle, option, text))

static bool set_access(CURL *handle, const HttpAccess *access)
{
    return SET(handle, CURLOPT_HTTPAUTH,
               (long)(*access->token != '\0' ? CURLAUTH_BEARER : CURLAUTH_BASIC)) &&
           SET_IF_GIVEN(handle, CURLOPT_XOAUTH2_BEARER, access->token) &&
           SET_IF_GIVEN(handle, CURLOPT_USERNAME, access->user) &&
           SET_IF_GIVEN(handle, CURLOPT_PASSWORD, access->password) &&
           SET_IF_GIVEN(handle, CURLOPT_CAINFO, access->ca_file) &&
           (*access->ca_file == '\0' || SET(handle, CURLOPT_CAPATH, (char *)NULL)) &&
           SET_IF_GIVEN(handle, CURLOPT_SSLCERT, access->certificate_file) &&
           SET_IF_GIVEN(handle, CURLOPT_SSLKEY, access->key_file) &&
           /* With no password at all, OpenSSL would ask for one on the terminal. */
           SET(handle, CURLOPT_KEYPASSWD, access->key_password);
}

HttpClient *http_client_open(const HttpAccess *access, Error *error)
{
    HttpClient *client = xcalloc(1, sizeof(*client));
    CURL *handle = client->handle = curl_easy_init();

    client->files = access != NULL ? &access->files : NULL;
    /* This header would make a long request wait a second for leave to send its body. */
    http_client_add_header(client, "Expect:");
    if (handle != NULL && SET(handle, CURLOPT_NOSIGNAL, 1L) &&
        SET(handle, CURLOPT_ERRORBUFFER, client->cause) &&
        SET(handle, CURLOPT_USERAGENT, "walferry/" WALFERRY_VERSION) &&
        SET(handle, CURLOPT_WRITEFUNCTION, take_answer) &&
        SET(handle, CURLOPT_WRITEDATA, (void *)client) && SET(handle, CURLOPT_NOPROGRESS, 0L) &&
        SET(handle, CURLOPT_XFERINFOFUNCTION, should_give_up) &&
        SET(handle, CURLOPT_XFERINFODATA, (void *)client) &&
        (access != NULL ? set_access(handle, access) : SET(handle, CURLOPT_PROXY, "")))
        return client;
    error_set(error, ERROR_FAILED,
              "cannot set libcurl up; install a build of it with HTTP and TLS");
    http_client_close(client);
    return NULL;
}

void http_client_close(HttpClient *client)
{
    if (client == NULL)
        return;
    curl_easy_cleanup(client->handle);
    curl_slist_free_all(client->headers);
    free(client);
}

void http_client_add_header(HttpClient *client, const char *line)
{
    client->headers = allocated(curl_slist_append(client->headers, line));
}

/* A login goes with every request, so its files are read for each. */
static bool renew_secrets(HttpClient *client, Error *error)
{
    static const struct {
        const char *name;
        CURLoption option;
    } secrets[] = {{"password", CURLOPT_PASSWORD},
                   {"token", CURLOPT_XOAUTH2_BEARER},
                   {"key_password", CURLOPT_KEYPASSWD}};
    bool ok = true;

    for (size_t i = 0; ok && client->files != NULL && i < LENGTH_OF(secrets); i++) {
        const Secret *file = secrets_find(client->files, secrets[i].name);
        char *text;

        if (file == NULL)
            continue;
        text = secret_obtain(file, NULL, (Patience){0}, error);
        if (text == NULL)
            return false;
        /* A line break in a token would begin another header. */
        if (secrets[i].option != CURLOPT_KEYPASSWD && !check_one_line(text, error))
            ok = fail(error, ERROR_UNREACHABLE, "%s: %s", file->setting, error->message);
        else if (!SET(client->handle, secrets[i].option, text))
            ok = fail(error, ERROR_UNREACHABLE, "libcurl refuses what %s holds", file->setting);
        free(text);
    }
    return ok;
}

static bool is_wrong_setting(CURLcode code)
{
    return code == CURLE_URL_MALFORMAT || code == CURLE_UNSUPPORTED_PROTOCOL ||
           code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CERTPROBLEM ||
           code == CURLE_SSL_CACERT_BADFILE || code == CURLE_WEIRD_SERVER_REPLY;
}

bool http_client_ask(HttpClient *client, HttpRequest request, long *status, Buffer *answer,
                     Error *error)
{
    CURL *handle = client->handle;
    CURLcode code = CURLE_BAD_FUNCTION_ARGUMENT;
    long number = 0;

    if (!renew_secrets(client, error))
        return false;
    answer->size = 0;
    client->answer = answer;
    client->max_answer = request.max_answer;
    client->began = clock_now();
    client->cause[0] = '\0';
    if (SET(handle, CURLOPT_URL, request.url) && SET(handle, CURLOPT_HTTPHEADER, client->headers) &&
        SET(handle, CURLOPT_TIMEOUT_MS, (long)request.timeout) &&
        (request.body != NULL ? SET(handle, CURLOPT_POSTFIELDS, request.body)
                              : SET(handle, CURLOPT_HTTPGET, 1L)))
        code = curl_easy_perform(handle);
    if (code == CURLE_OK)
        code = curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, status);
    if (code == CURLE_OK)
        return true;
    if (code == CURLE_ABORTED_BY_CALLBACK)
        return check_not_stopped(error);
    /* libcurl's own words for this leave the reason out. */
    if (code == CURLE_COULDNT_CONNECT &&
        curl_easy_getinfo(handle, CURLINFO_OS_ERRNO, &number) == CURLE_OK && number != 0)
        return fail(error, ERROR_UNREACHABLE, "%s", strerror((int)number));
    if (code == CURLE_WRITE_ERROR)
        return fail(error, ERROR_USAGE, "its answer is longer than %zu kB",
                    request.max_answer / 1024);
    return fail(error, is_wrong_setting(code) ? ERROR_USAGE : ERROR_UNREACHABLE, "%s",
                client->cause[0] != '\0' ? client->cause : curl_easy_strerror(code));
}
