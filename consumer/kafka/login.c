/*
 * librdkafka connects and logs in again on its own threads, at times that we are not told of, with
 * whatever the handle holds then. So a thread of ours keeps that current, even while the handle's
 * owner is idle or stuck and polls nothing.
 *
 * librdkafka's own callback for tokens is not used. It serves no password, is repeated only ten
 * seconds after a failure, and cannot be interrupted when the handle is closed.
 */
#include "kafka/login.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/thread.h"
#include "config/kafka_properties.h"
#include "kafka/token.h"

/* docs/operate/logins.md states this. */
enum { LOOK_INTERVAL = 500 };

struct KafkaLogin {
    /* This is a shallow copy, since some callers make a handle from settings on their stack. */
    KafkaLoginConfig config;
    const char *user;
    const Secret *password_file; /* NULL unless the handle logs in with a password from a file */
    char **extensions;           /* names and values in turn */
    size_t extension_count;

    /* Once there is a thread, only that uses these. The last two are what the handle holds. */
    rd_kafka_t *handle;
    char *password;
    Token token;

    bool has_thread;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t woken;
    atomic_bool closing;
};

static bool uses_token(const KafkaLogin *login)
{
    return secret_is_set(&login->config.token);
}

static bool apply_file(KafkaLogin *login, const Secret *file, rd_kafka_conf_t *conf, Error *error)
{
    char *text = secret_obtain(file, NULL, (Patience){0}, error);
    char problem[512]; /* is not shown, since it may quote the value */
    bool ok = text != NULL;

    if (ok &&
        rd_kafka_conf_set(conf, file->name, text, problem, sizeof(problem)) != RD_KAFKA_CONF_OK)
        ok = fail(error, ERROR_UNREACHABLE, "librdkafka refuses what %s holds; correct that file",
                  file->setting);
    if (ok && login->user != NULL && strcmp(file->name, KAFKA_PASSWORD) == 0) {
        login->password_file = file;
        login->password = text;
    } else {
        free(text);
    }
    return ok;
}

KafkaLogin *kafka_login_prepare(const SinkConfig *config, rd_kafka_conf_t *conf, Error *error)
{
    KafkaLogin *login = xcalloc(1, sizeof(*login));
    const Secrets *files = &config->kafka_login.files;
    bool ok = true;

    *login = (KafkaLogin){.config = config->kafka_login,
                          .user = properties_find(&config->kafka, "sasl.username"),
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .woken = PTHREAD_COND_INITIALIZER};
    for (size_t i = 0; ok && i < files->count; i++)
        ok = apply_file(login, &files->items[i], conf, error);
    if (ok && uses_token(login)) {
        login->extensions =
            kafka_extensions_split(login->config.extensions, &login->extension_count);
        ok = token_obtain(&login->config.token, (Patience){0}, &login->token, error);
    }
    if (ok)
        return login;
    kafka_login_close(login);
    return NULL;
}

/* The principal's name stays in librdkafka. The broker takes the real one from the token. */
static bool hand_over(KafkaLogin *login, const Token *token, Error *error)
{
    char problem[512]; /* is not shown, since it may quote the token */
    rd_kafka_resp_err_t code = rd_kafka_oauthbearer_set_token(
        login->handle, token->text, token->expires, "walferry", (const char **)login->extensions,
        login->extension_count, problem, sizeof(problem));

    if (code == RD_KAFKA_RESP_ERR_NO_ERROR)
        return true;
    return fail(error, ERROR_UNREACHABLE,
                "librdkafka refuses the token from %s: %s; check that it is not about to expire",
                login->config.token.setting, rd_kafka_err2str(code));
}

static bool renew_token(KafkaLogin *login, Error *error)
{
    Token token;
    bool is_news;

    if (!token_obtain(&login->config.token, (Patience){.cancelled = &login->closing}, &token,
                      error))
        return false;
    /* A token that does not tell its expiry gets a later one each time that it is obtained. */
    is_news = strcmp(token.text, login->token.text) != 0 ||
              (token.expires != login->token.expires &&
               clock_wall_micros() / 1000 >= login->token.renew_at);
    if (!is_news || !hand_over(login, &token, error)) {
        free(token.text);
        return !is_news;
    }
    free(login->token.text);
    login->token = token;
    return true;
}

static bool renew_password(KafkaLogin *login, Error *error)
{
    char *password = secret_obtain(login->password_file, NULL, (Patience){0}, error);
    rd_kafka_error_t *refusal = NULL;

    if (password == NULL)
        return false;
    if (strcmp(password, login->password) != 0)
        refusal = rd_kafka_sasl_set_credentials(login->handle, login->user, password);
    if (refusal == NULL) {
        free(login->password);
        login->password = password;
        return true;
    }
    error_set(error, ERROR_UNREACHABLE, "librdkafka refuses what %s holds: %s; correct that file",
              login->password_file->setting, rd_kafka_error_name(refusal));
    rd_kafka_error_destroy(refusal);
    free(password);
    return false;
}

/* Returns false once the handle is being closed. */
static bool await_turn(KafkaLogin *login)
{
    Millis due = clock_now() + LOOK_INTERVAL;

    must(pthread_mutex_lock(&login->lock));
    while (!login->closing && await_signal(&login->woken, &login->lock, due))
        continue;
    must(pthread_mutex_unlock(&login->lock));
    return !login->closing;
}

static void *keep_renewing(void *context)
{
    KafkaLogin *login = context;
    const Secret *source = uses_token(login) ? &login->config.token : login->password_file;

    while (await_turn(login)) {
        Error error;
        bool ok = uses_token(login) ? renew_token(login, &error) : renew_password(login, &error);

        if (!ok && error.kind != ERROR_STOPPED)
            secret_warn(source, &error, "trying again");
    }
    return NULL;
}

bool kafka_login_attach(KafkaLogin *login, rd_kafka_t *handle, Error *error)
{
    int cause;

    login->handle = handle;
    if (!uses_token(login) && login->password_file == NULL)
        return true;
    if (uses_token(login) && !hand_over(login, &login->token, error))
        return false;
    cause = pthread_create(&login->thread, NULL, keep_renewing, login);
    login->has_thread = cause == 0;
    return login->has_thread ||
           fail(error, ERROR_FAILED, "cannot start a thread: %s", strerror(cause));
}

void kafka_login_close(KafkaLogin *login)
{
    if (login == NULL)
        return;
    if (login->has_thread) {
        must(pthread_mutex_lock(&login->lock));
        login->closing = true;
        must(pthread_cond_signal(&login->woken));
        must(pthread_mutex_unlock(&login->lock));
        if (pthread_join(login->thread, NULL) != 0)
            abort(); /* the thread would go on to use what is freed below */
    }
    while (login->extension_count > 0)
        free(login->extensions[--login->extension_count]);
    free(login->extensions);
    free(login->password);
    free(login->token.text);
    free(login);
}

const char *kafka_login_token_fix(const KafkaLoginConfig *config)
{
    if (!secret_is_set(&config->token))
        return NULL;
    return config->token.command != NULL
               ? "check that " KAFKA_TOKEN_COMMAND " under [kafka] gives a current token for this "
                 "cluster, and " KAFKA_EXTENSIONS " if the cluster needs any"
               : "check that " KAFKA_TOKEN_FILE " under [kafka] holds a current token for this "
                 "cluster, and " KAFKA_EXTENSIONS " if the cluster needs any";
}
