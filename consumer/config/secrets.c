#include "config/secrets.h"

#include <stdlib.h>

#include "base/text.h"
#include "config/assign.h"
#include "config/dsn.h"
#include "config/kafka_properties.h"
#include "config/small_file.h"

typedef struct Folders {
    const char *credentials;
    const char *config_file;
} Folders;

static char *full_path(const Folders *folders, const char *path, Place place)
{
    const char *slash = place.layer == LAYER_FILE ? strrchr(folders->config_file, '/') : NULL;

    if (*path != '/' && folders->credentials != NULL && *folders->credentials != '\0')
        return xprintf("%s/%s", folders->credentials, path);
    if (*path != '/' && slash != NULL)
        return xprintf("%.*s/%s", (int)(slash - folders->config_file), folders->config_file, path);
    return xstrdup(path);
}

/* Drops what editors and `echo` add: a byte order mark, and line ends after the last line. */
static char *secret_in(Buffer *content, const char *path, Error *error)
{
    const char *text = buffer_text(content);
    size_t length;

    if (strlen(text) != content->size) {
        error_set(
            error, ERROR_USAGE,
            "%.1000s holds a NUL byte, as UTF-16 or a binary file does; save it as UTF-8 text",
            path);
        return NULL;
    }
    if (starts_with(text, "\ufeff"))
        text += strlen("\ufeff");
    length = strlen(text);
    while (length > 0 && (text[length - 1] == '\n' || text[length - 1] == '\r'))
        length--;
    if (length > 0)
        return xmemdup(text, length);
    error_set(error, ERROR_USAGE, "%.1000s is empty; write the secret into it", path);
    return NULL;
}

static char *read_secret(const char *path, Error *error)
{
    Buffer content = {0};
    char *secret = NULL;

    if (small_file_read(path, "the secret's file", CONFIG_MAX_VALUE, &content, error))
        secret = secret_in(&content, path, error);
    buffer_free(&content);
    return secret;
}

/* A secret and its file override each other as one setting would. */
static bool check_given_once(Place file, Place direct, Error *error)
{
    return file.layer != direct.layer ||
           fail(error, ERROR_USAGE, "the secret is also given at %s; remove one of the two",
                direct.text);
}

static bool read_source_password(Config *config, const Folders *folders, Error *error)
{
    SourceConfig *source = &config->source;
    Place file = origin_of(config, "source", "password_file");
    Place direct = dsn_has_password(source->dsn) ? origin_of(config, "source", "dsn")
                                                 : (Place){LAYER_DEFAULT, "default"};

    if (*source->password_file == '\0' || direct.layer > file.layer) {
        source->password = xstrdup("");
    } else if (check_given_once(file, direct, error)) {
        char *path = full_path(folders, source->password_file, file);

        source->password = read_secret(path, error);
        free(path);
    }
    return source->password != NULL || config_blame("source", "password_file", file, error);
}

static bool assign_from_file(Config *config, const char *name, const char *path, Place place,
                             Error *error)
{
    char *secret = read_secret(path, error);
    char *origin = xprintf("%s, read from %s", place.text, path);
    bool ok = secret != NULL ? config_assign(config, "kafka", name, secret,
                                             (Place){place.layer, origin}, error)
                             : config_blame("kafka", name, place, error);

    free(origin);
    free(secret);
    return ok;
}

static bool read_kafka_secret(Config *config, const Folders *folders, const Property *given,
                              Error *error)
{
    char *name = kafka_secret_of_file(given->key);
    Place file = origin_of(config, "kafka", given->key);
    Place direct = origin_of(config, "kafka", name);
    char *path = full_path(folders, given->value, file);
    bool ok =
        check_given_once(file, direct, error) || config_blame("kafka", given->key, file, error);

    if (ok && file.layer > direct.layer)
        ok = assign_from_file(config, name, path, file, error);
    free(path);
    free(name);
    return ok;
}

/* librdkafka knows no such properties, so each gives way to the secret that it names. */
static bool read_kafka_secrets(Config *config, const Folders *folders, Error *error)
{
    Properties *kafka = &config->sink.kafka;
    bool ok = true;

    for (size_t i = 0; ok && i < kafka->count;) {
        Property given = kafka->items[i];

        if (!kafka_property_is_secret_file(given.key)) {
            i++;
            continue;
        }
        kafka->count--;
        memmove(&kafka->items[i], &kafka->items[i + 1], (kafka->count - i) * sizeof(Property));
        ok = read_kafka_secret(config, folders, &given, error);
        free(given.key);
        free(given.value);
    }
    return ok;
}

bool config_read_secrets(Config *config, const char *credentials, const char *config_file,
                         Error *error)
{
    Folders folders = {credentials, config_file != NULL ? config_file : ""};

    return read_source_password(config, &folders, error) &&
           read_kafka_secrets(config, &folders, error);
}
