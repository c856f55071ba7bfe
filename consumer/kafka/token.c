/*
 * A session makes several handles, and all share the token that the command last gave until half
 * of its life has passed. Some tools go on printing a token of their own cache until it is nearly
 * over. They are then asked at ever shorter intervals, as what is left is halved each time.
 */
#include "kafka/token.h"

#include <ctype.h>
#include <curl/curl.h>
#include <jansson.h>
#include <openssl/evp.h>
#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#include "base/text.h"
#include "base/thread.h"

/* docs/operate/logins.md states this. It is short, since a guess that is too long is an outage. */
#define ASSUMED_LIFE SECONDS(120)

/* librdkafka multiplies an expiry up to microseconds, so a later one than this is cut to it. */
#define LATEST_EXPIRY_SECONDS 1e11

static struct {
    pthread_mutex_t lock;
    char *command; /* NULL until one has given a token */
    Token token;
    bool is_doubted;
} kept = {.lock = PTHREAD_MUTEX_INITIALIZER};

static int64_t wall_millis(void)
{
    return clock_wall_micros() / 1000;
}

/* OpenSSL knows only base64's first alphabet, with padding. Returns NULL or a text for free(). */
static char *decode_base64url(const char *text, size_t length)
{
    Buffer standard = {0};
    char *decoded = xcalloc(length + 4, 1);

    for (size_t i = 0; i < length; i++)
        buffer_add_char(&standard, (char)(text[i] == '-' ? '+' : text[i] == '_' ? '/' : text[i]));
    while (standard.size % 4 != 0)
        buffer_add_char(&standard, '=');
    if (EVP_DecodeBlock((unsigned char *)decoded, (const unsigned char *)buffer_text(&standard),
                        (int)standard.size) < 0) {
        free(decoded);
        decoded = NULL;
    }
    buffer_free(&standard);
    return decoded;
}

/* These two return seconds since 1970, or 0. `claims` is a JWT from its second part on. */
static double expiry_of_jwt(const char *claims)
{
    char *json = decode_base64url(claims, strcspn(claims, "."));
    json_t *object = json != NULL ? json_loads(json, JSON_DECODE_INT_AS_REAL, NULL) : NULL;
    double expiry = json_number_value(json_object_get(object, "exp"));

    json_decref(object);
    free(json);
    return expiry;
}

static double expiry_of_signed_url(const char *text)
{
    char *decoded = decode_base64url(text, strlen(text));
    CURLU *url = allocated(curl_url());
    char *query = NULL;
    struct tm date = {0};
    const char *date_end = NULL;
    long life = 0;

    if (decoded != NULL && curl_url_set(url, CURLUPART_URL, decoded, 0) == CURLUE_OK &&
        curl_url_get(url, CURLUPART_QUERY, &query, 0) == CURLUE_OK) {
        for (char *rest = query; rest != NULL;) {
            const char *pair = strsep(&rest, "&");

            if (starts_with(pair, "X-Amz-Date="))
                date_end = strptime(pair, "X-Amz-Date=%Y%m%dT%H%M%SZ", &date);
            else if (starts_with(pair, "X-Amz-Expires="))
                life = strtol(strchr(pair, '=') + 1, NULL, 10);
        }
    }
    curl_free(query);
    curl_url_cleanup(url);
    free(decoded);
    return date_end != NULL && life > 0 ? (double)timegm(&date) + (double)life : 0;
}

int64_t token_read_expiry(const char *text)
{
    const char *dot = strchr(text, '.');
    double seconds = dot != NULL ? expiry_of_jwt(dot + 1) : expiry_of_signed_url(text);

    if (seconds <= 0)
        return 0;
    return (int64_t)((seconds < LATEST_EXPIRY_SECONDS ? seconds : LATEST_EXPIRY_SECONDS) * 1000);
}

/* Blanks around a token cannot be a part of it. */
static void trim(char *text)
{
    const char *start = text + strspn(text, " \t\r\n");
    size_t length = strlen(start);

    while (length > 0 && isspace((unsigned char)start[length - 1]))
        length--;
    memmove(text, start, length);
    text[length] = '\0';
}

/* librdkafka checks the characters too, but its message quotes the token. */
static bool is_bare_token(const char *text)
{
    for (const char *c = text; *c != '\0'; c++) {
        if (*c <= ' ' || *c > '~')
            return false;
    }
    return *text != '\0' && strchr("{\"'", *text) == NULL;
}

static bool fetch(const Secret *source, Patience patience, Token *token, Error *error)
{
    char *text = secret_obtain(source, NULL, patience, error);
    int64_t now = wall_millis();
    int64_t expires;

    if (text == NULL)
        return false;
    trim(text);
    expires = token_read_expiry(text);
    if (expires == 0)
        expires = now + ASSUMED_LIFE;
    if (!is_bare_token(text)) {
        error_set(error, ERROR_UNREACHABLE,
                  "%s gave no bare token; have it give the token alone, with no JSON, quotes or "
                  "\"Bearer\" around it",
                  source->setting);
    } else if (expires <= now) {
        error_set(error, ERROR_UNREACHABLE,
                  "%s gave a token that has expired; check whatever renews it, and this machine's "
                  "clock",
                  source->setting);
    } else {
        *token = (Token){text, expires, now + (expires - now) / 2};
        return true;
    }
    free(text);
    return false;
}

/* Copies the command's kept token until it is due for renewal or, in need, until it expires. */
static bool take_kept(const char *command, bool is_in_need, Token *token)
{
    bool found;

    must(pthread_mutex_lock(&kept.lock));
    found = kept.command != NULL && strcmp(kept.command, command) == 0 && !kept.is_doubted &&
            wall_millis() < (is_in_need ? kept.token.expires : kept.token.renew_at);
    if (found) {
        *token = kept.token;
        token->text = xstrdup(kept.token.text);
    }
    must(pthread_mutex_unlock(&kept.lock));
    return found;
}

static void keep(const char *command, const Token *token)
{
    must(pthread_mutex_lock(&kept.lock));
    free(kept.command);
    free(kept.token.text);
    kept.command = xstrdup(command);
    kept.token = *token;
    kept.token.text = xstrdup(token->text);
    kept.is_doubted = false;
    must(pthread_mutex_unlock(&kept.lock));
}

bool token_obtain(const Secret *source, Patience patience, Token *token, Error *error)
{
    if (source->command == NULL)
        return fetch(source, patience, token, error);
    if (take_kept(source->command, false, token))
        return true;
    if (fetch(source, patience, token, error)) {
        keep(source->command, token);
        return true;
    }
    if (!take_kept(source->command, true, token))
        return false;
    if (error->kind != ERROR_STOPPED)
        secret_warn(source, error, "trying again, while the last token is still valid");
    return true;
}

void token_note_refusal(void)
{
    must(pthread_mutex_lock(&kept.lock));
    kept.is_doubted = true;
    must(pthread_mutex_unlock(&kept.lock));
}
