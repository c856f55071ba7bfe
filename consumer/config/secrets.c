/*
 * A secret may be given itself, as a file or, for some, as a command. These forms override each
 * other as one setting would: the highest layer wins, and it must give only one of them.
 */
#include "config/secrets.h"

#include <stdlib.h>
#include <string.h>

#include "config/assign.h"
#include "config/dsn.h"
#include "config/kafka_properties.h"
#include "config/registry.h"
#include "config/secret_file.h"
#include "config/settings.h"

static char *full_path(const Folders *folders, const char *path, Place place)
{
    const char *slash = place.layer == LAYER_FILE ? strrchr(folders->config_file, '/') : NULL;

    if (*path != '/' && folders->credentials != NULL && *folders->credentials != '\0')
        return xprintf("%s/%s", folders->credentials, path);
    if (*path != '/' && slash != NULL)
        return xprintf("%.*s/%s", (int)(slash - folders->config_file), folders->config_file, path);
    return xstrdup(path);
}

static bool check_given_once(Place one, Place other, Error *error)
{
    if (one.layer == other.layer)
        return fail(error, ERROR_USAGE, "the secret is also given at %s; remove one of the two",
                    other.text);
    return true;
}

/* A form whose value is empty is not given. */
typedef struct Form {
    const char *key;
    const char *value;
} Form;

enum { AS_COMMAND, AS_FILE, AS_ITSELF, FORMS };

static Place place_of(const Config *config, const char *section, Form form)
{
    return *form.value != '\0' ? origin_of(config, section, form.key)
                               : (Place){LAYER_DEFAULT, "default"};
}

/* Leaves `secret` unset if it is given itself, or not at all. */
static bool choose_form(const Config *config, const Folders *folders, const char *section,
                        const Form *forms, Secret *secret, Error *error)
{
    size_t best = 0;
    Place place = place_of(config, section, forms[0]);
    char *text;

    for (size_t i = 1; i < FORMS; i++) {
        if (place_of(config, section, forms[i]).layer > place.layer)
            place = place_of(config, section, forms[best = i]);
    }
    if (place.layer == LAYER_DEFAULT || best == AS_ITSELF)
        return true;
    for (size_t i = best + 1; i < FORMS; i++) {
        if (!check_given_once(place, place_of(config, section, forms[i]), error))
            return config_blame(section, forms[best].key, place, error);
    }
    secret->setting = xprintf("%s.%s", section, forms[best].key);
    if (best == AS_COMMAND) {
        secret->command = xstrdup(forms[best].value);
        secret->timeout = config->command_timeout;
        return true;
    }
    secret->file = full_path(folders, forms[best].value, place);
    text = secret_file_read(secret->file, error);
    if (text == NULL)
        return config_blame(section, forms[best].key, place, error);
    free(text);
    return true;
}

static bool settle_password(const Config *config, const Folders *folders, const char *section,
                            ConnectionConfig *login, Error *error)
{
    const Form forms[FORMS] = {{"password_command", login->password_command},
                               {"password_file", login->password_file},
                               {"dsn", dsn_has_password(login->dsn) ? login->dsn : ""}};

    return choose_form(config, folders, section, forms, &login->password, error);
}

static bool settle_logins(Config *config, const Folders *folders, Error *error)
{
    ConnectionConfig *login = &config->snapshot.login;

    login->timeout = config->source.connection.timeout;
    login->is_login_only = true;
    if (*login->dsn == '\0' && (*login->password_file != '\0' || *login->password_command != '\0'))
        return config_refuse(config, "snapshot",
                             *login->password_file != '\0' ? "password_file" : "password_command",
                             "this is the password of snapshot.dsn; set that too", error);
    return settle_password(config, folders, "source", &config->source.connection, error) &&
           settle_password(config, folders, "snapshot", login, error);
}

/* A new key changes every hashed value, so unlike a password it is read only with the settings. */
static bool read_mask_key(Config *config, const Folders *folders, Error *error)
{
    Place place = origin_of(config, "mask", "key_file");
    char *path = full_path(folders, config->mask.key_file, place);

    config->mask.key = *config->mask.key_file != '\0' ? secret_file_read(path, error) : xstrdup("");
    free(path);
    return config->mask.key != NULL || config_blame("mask", "key_file", place, error);
}

static bool assign_from_file(Config *config, const char *section, const char *name,
                             const char *path, Place place, Error *error)
{
    char *secret = secret_file_read(path, error);
    char *origin = xprintf("%s, read from %s", place.text, path);
    bool ok = secret != NULL ? config_assign(config, section, name, secret,
                                             (Place){place.layer, origin}, error)
                             : config_blame(section, name, place, error);

    free(origin);
    free(secret);
    return ok;
}

/*
 * `given` is the setting <secret>_file. The secret is assigned as if it stood in its place, which
 * checks it, and its file is added to `files`.
 */
static bool read_secret_setting(Config *config, const Folders *folders, const char *section,
                                const Property *given, Secrets *files, Error *error)
{
    Place file = origin_of(config, section, given->key);
    size_t name_length = strlen(given->key) - strlen(SECRET_FILE_SUFFIX);
    Secret secret = {.name = xmemdup(given->key, name_length),
                     .setting = xprintf("%s.%s", section, given->key),
                     .file = full_path(folders, given->value, file)};
    Place direct = origin_of(config, section, secret.name);

    if (file.layer > direct.layer) {
        files->items = xrealloc(files->items, files->count + 1, sizeof(Secret));
        files->items[files->count++] = secret;
        return assign_from_file(config, section, secret.name, secret.file, file, error);
    }
    secret_free(&secret);
    return check_given_once(file, direct, error) || config_blame(section, given->key, file, error);
}

/* libcurl reads the last three files itself, for each connection, so it gets their full paths. */
static bool read_registry_files(Config *config, const Folders *folders, Error *error)
{
    static char *const names[] = {"password_file", "token_file",       "key_password_file",
                                  "ca_file",       "certificate_file", "key_file"};
    enum { SECRETS = 3 };

    for (size_t i = 0; i < LENGTH_OF(names); i++) {
        char **path = (char **)((char *)config + setting_find("registry", names[i])->offset);
        char *given = *path;

        if (*given == '\0')
            continue;
        if (i >= SECRETS) {
            *path = full_path(folders, given, origin_of(config, "registry", names[i]));
            free(given);
        } else if (!read_secret_setting(config, folders, "registry", &(Property){names[i], given},
                                        &config->sink.registry.access.files, error)) {
            return false;
        }
    }
    return registry_config_settle(config, error);
}

static Property take_at(Properties *properties, size_t index)
{
    Property taken = properties->items[index];

    properties->count--;
    memmove(&properties->items[index], &properties->items[index + 1],
            (properties->count - index) * sizeof(Property));
    return taken;
}

/* Removes a property and returns its value, which is empty if it was not set, for free(). */
static char *take_value(Properties *properties, const char *key)
{
    for (size_t i = 0; i < properties->count; i++) {
        if (strcmp(properties->items[i].key, key) == 0) {
            Property taken = take_at(properties, i);

            free(taken.key);
            return taken.value;
        }
    }
    return xstrdup("");
}

/* Replaces each <secret>_file property, which librdkafka does not know, with its secret. */
static bool read_kafka_secrets(Config *config, const Folders *folders, Error *error)
{
    Properties *kafka = &config->sink.kafka;
    bool ok = true;

    for (size_t i = 0; ok && i < kafka->count;) {
        Property given;

        if (!kafka_property_is_secret_file(kafka->items[i].key)) {
            i++;
            continue;
        }
        given = take_at(kafka, i);
        ok = read_secret_setting(config, folders, "kafka", &given, &config->sink.kafka_login.files,
                                 error);
        free(given.key);
        free(given.value);
    }
    return ok;
}

static bool settle_token(Config *config, const Folders *folders, Error *error)
{
    Properties *kafka = &config->sink.kafka;
    KafkaLoginConfig *login = &config->sink.kafka_login;
    char *command = take_value(kafka, KAFKA_TOKEN_COMMAND);
    char *file = take_value(kafka, KAFKA_TOKEN_FILE);
    const Form forms[FORMS] = {{KAFKA_TOKEN_COMMAND, command}, {KAFKA_TOKEN_FILE, file}, {"", ""}};
    bool ok = choose_form(config, folders, "kafka", forms, &login->token, error);
    const char *key = login->token.command != NULL ? KAFKA_TOKEN_COMMAND : KAFKA_TOKEN_FILE;

    free(command);
    free(file);
    if (!ok || !secret_is_set(&login->token))
        return ok;
    if (!kafka_properties_check_for_token(kafka, error))
        return config_blame("kafka", key, origin_of(config, "kafka", key), error);
    /* librdkafka would use this property only with tokens that it fetches itself. */
    login->extensions = take_value(kafka, KAFKA_EXTENSIONS);
    return kafka_extensions_check(login->extensions, error) ||
           config_blame("kafka", KAFKA_EXTENSIONS, origin_of(config, "kafka", KAFKA_EXTENSIONS),
                        error);
}

bool secrets_settle(Config *config, const Folders *folders, Error *error)
{
    return settle_logins(config, folders, error) && settle_token(config, folders, error) &&
           read_kafka_secrets(config, folders, error) && read_mask_key(config, folders, error) &&
           read_registry_files(config, folders, error);
}

const Secret *secrets_find(const Secrets *secrets, const char *name)
{
    for (size_t i = 0; i < secrets->count; i++) {
        if (strcmp(secrets->items[i].name, name) == 0)
            return &secrets->items[i];
    }
    return NULL;
}

static char *copy_if_set(const char *text)
{
    return text != NULL ? xstrdup(text) : NULL;
}

Secret secret_copy(const Secret *secret)
{
    return (Secret){.name = copy_if_set(secret->name),
                    .setting = copy_if_set(secret->setting),
                    .file = copy_if_set(secret->file),
                    .command = copy_if_set(secret->command),
                    .timeout = secret->timeout};
}

void secret_free(Secret *secret)
{
    free(secret->name);
    free(secret->setting);
    free(secret->file);
    free(secret->command);
}

static void free_list(Secrets *secrets)
{
    for (size_t i = 0; i < secrets->count; i++)
        secret_free(&secrets->items[i]);
    free(secrets->items);
}

void secrets_free(Config *config)
{
    secret_free(&config->source.connection.password);
    secret_free(&config->snapshot.login.password);
    secret_free(&config->sink.kafka_login.token);
    free(config->sink.kafka_login.extensions);
    free_list(&config->sink.kafka_login.files);
    free_list(&config->sink.registry.access.files);
    free(config->mask.key);
}
