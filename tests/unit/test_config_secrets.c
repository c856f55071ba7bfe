/* The settings that give a secret: as itself, in a file, or through a command. */
#include <sys/stat.h>

#include "config/changes.h"
#include "config/secrets.h"
#include "service/secret.h"

#include "config_loading.h"

static char secret_path[] = "/tmp/walferry-secret-XXXXXX";

static void passwords_arrive_whole_and_are_never_shown(void **state)
{
    static const char *const cases[][2] = {
        {"[source]\ndsn = password=" SECRET "#a;b # note", "password=" SECRET "#a;b"},
        {"[source]\ndsn = password='" SECRET " #a ;b' ; note", "password='" SECRET " #a ;b'"},
        {"[source]\ndsn = password='" SECRET "\\' #a'", "password='" SECRET "\\' #a'"},
        {"[source]\ndsn = password=" SECRET "'s # note", "password=" SECRET "'s"},
        {"[source]\ndsn = password=" SECRET "\\ #a", "password=" SECRET "\\ #a"},
        {"[source]\ndsn = \"sslpassword='" SECRET " a'\"", "sslpassword='" SECRET " a'"},
        {"[source]\ndsn = postgres://u:" SECRET "#;@h # n", "postgres://u:" SECRET "#;@h"},
        {"[source]\ndsn = postgres://h?password=" SECRET, "postgres://h?password=" SECRET},
        {"[kafka]\nSASL.Password = " SECRET "#a;b", SECRET "#a;b"},
        {"[kafka]\nssl.key.password = \"#" SECRET " ;a' \" # note", "#" SECRET " ;a' "},
    };

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(cases); i++) {
        Config *config = accepted(load(cases[i][0], nothing, nothing));
        const Properties *kafka = &config->sink.kafka;

        assert_string_equal(
            kafka->count > 0 ? kafka->items[0].value : config->source.connection.dsn, cases[i][1]);
        assert_prints(config, "********");
    }
}

static void assert_gives(const Secret *secret, const char *expected)
{
    char *text = secret_obtain(secret, NULL, (Patience){0}, &error);

    assert_non_null(text);
    assert_string_equal(text, expected);
    free(text);
}

static void secrets_come_from_files(void **state)
{
    static const char *const saved[] = {SECRET " #", SECRET " #\n", "\ufeff" SECRET " #\r\n\r\n"};
    char beside[200];
    char variable[100];
    Config *config;

    (void)state;
    print_to(beside, sizeof(beside), "[source]\npassword_file=%s\n[kafka]\nsasl.password_file=%s",
             basename(secret_path), basename(secret_path));
    for (size_t i = 0; i < LENGTH_OF(saved); i++) {
        write_to(secret_path, bytes_of(saved[i]));
        config = accepted(load(beside, nothing, nothing));
        assert_gives(&config->source.connection.password, SECRET " #");
        assert_int_equal(config->sink.kafka.count, 1);
        assert_string_equal(config->sink.kafka.items[0].key, "sasl.password");
        assert_string_equal(config->sink.kafka.items[0].value, SECRET " #");
        assert_prints(config, ":4, read from /tmp/walferry-secret-");
    }
    assert_refused(load(beside, LIST("CREDENTIALS_DIRECTORY=/missing"), nothing),
                   ":2: source.password_file: cannot read the secret's file \"/missing/walferry-");
    print_to(variable, sizeof(variable), "WALFERRY_KAFKA_SSL_KEY_PASSWORD_FILE=%s",
             basename(secret_path));
    assert_prints(load("", LIST(variable, "CREDENTIALS_DIRECTORY=/tmp"), nothing),
                  "kafka.ssl.key.password = ********");
}

static void a_secret_and_its_file_are_one_setting(void **state)
{
    Config *config;

    (void)state;
    write_to(secret_path, bytes_of(SECRET));
    config = accepted(load("[source]\npassword_file=missing\n[kafka]\nsasl.password_file=missing",
                           nothing, LIST("source.dsn", "password=a", "kafka.sasl.password", "a")));
    assert_false(secret_is_set(&config->source.connection.password));
    assert_string_equal(config->sink.kafka.items[0].value, "a");
    config_free(config);
    config = accepted(
        load("[source]\ndsn=password=a\n[kafka]\nsasl.password=a", nothing,
             LIST("source.password_file", secret_path, "kafka.sasl.password_file", secret_path)));
    assert_gives(&config->source.connection.password, SECRET);
    assert_string_equal(config->sink.kafka.items[0].value, SECRET);
    config_free(config);
    assert_refused(load("[kafka]\nsasl.password=a\nsasl.password_file=b", nothing, nothing),
                   ":3: kafka.sasl.password_file: the secret is also given at");
    assert_refused(load("[source]\ndsn=password=a\npassword_file=b", nothing, nothing),
                   ":3: source.password_file: the secret is also given at");
}

#define OAUTH "[kafka]\nsecurity.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER\n"

static void a_command_is_one_more_form_of_a_secret(void **state)
{
    Config *config;

    (void)state;
    write_to(secret_path, bytes_of(SECRET));
    config = accepted(load("[source]\ndsn=password=a\npassword_file=missing\n",
                           LIST("WALFERRY_SOURCE_PASSWORD_COMMAND=echo " SECRET), nothing));
    assert_gives(&config->source.connection.password, SECRET);
    assert_prints(config, "source.password_command = ********");
    config = accepted(load(
        "[source]\npassword_command=false\n" OAUTH "sasl.oauthbearer.token_command=false", nothing,
        LIST("source.dsn", "password=a", "kafka.sasl.oauthbearer.token_file", secret_path)));
    assert_false(secret_is_set(&config->source.connection.password));
    assert_gives(&config->sink.kafka_login.token, SECRET);
    assert_prints(config, "kafka.sasl.oauthbearer.token_file = /tmp/walferry-secret-");
    assert_prints(
        load(OAUTH, LIST("WALFERRY_KAFKA_SASL_OAUTHBEARER_TOKEN_COMMAND=echo " SECRET), nothing),
        "kafka.sasl.oauthbearer.token_command = ********");
    assert_prints(
        load("[source]\npassword_command = \"a ; b # " SECRET "\" # note", nothing, nothing),
        "source.password_command = ********");
}

static void logins_that_cannot_work_are_refused(void **state)
{
    static const char *const cases[][2] = {
        {"[source]\npassword_command=a\npassword_file=b",
         ":2: source.password_command: the secret is also given at"},
        {"[source]\ndsn=password=a\npassword_command=b",
         ":3: source.password_command: the secret is also given at"},
        {"[source]\npassword_command=a ; echo " SECRET, "belong to the command"},
        {"[source]\npassword_command=echo \"a\" \u2018" SECRET "\u2019 b", "typographic quote"},
        {"[registry]\ntoken=a #" SECRET, "belong to the secret"},
        {"[snapshot]\npassword_command=a",
         ":2: snapshot.password_command: this is the password of"},
        {"[kafka]\nsasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token_command=a",
         ":3: kafka.sasl.oauthbearer.token_command: the token would not be used"},
        {"[kafka]\nsecurity.protocol=sasl_ssl\nsasl.oauthbearer.token_command=a",
         "sasl.mechanism = OAUTHBEARER"},
        {OAUTH "sasl.oauthbearer.token_command=a\nsasl.oauthbearer.token_file=b", "also given at"},
        {OAUTH "sasl.oauthbearer.token_command=", "the command is empty"},
        {OAUTH "sasl.oauthbearer.token_command=a ;" SECRET, "belong to the command"},
        {OAUTH "sasl.oauthbearer.token.command=a", "sasl.oauthbearer.token_command"},
        {OAUTH "sasl.oauthbearer.token_file=/missing", "token_file: cannot read the secret's file"},
        {OAUTH "sasl.oauthbearer.token_command=a\nenable.sasl.oauthbearer.unsecure.jwt=true",
         "get tokens itself"},
        {OAUTH "sasl.oauthbearer.token_command=a\nsasl.oauthbearer.extensions=a=b,c",
         ":5: kafka.sasl.oauthbearer.extensions: not a list"},
        {OAUTH "sasl.oauthbearer.token_command=a\nsasl.oauthbearer.extensions=a_1=b", "not a list"},
        {OAUTH "sasl.oauthbearer.token_command=a\nsasl.oauthbearer.extensions=auth=b",
         "not a list"},
    };

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(cases); i++)
        assert_refused(load(cases[i][0], nothing, nothing), cases[i][1]);
}

static void a_variable_can_name_the_file_of_any_secret(void **state)
{
    char variable[100];

    (void)state;
    write_to(secret_path, bytes_of(SECRET));
    print_to(variable, sizeof(variable), "WALFERRY_KAFKA_SSL_KEY_PEM_FILE=%s", secret_path);
    assert_prints(load("", LIST(variable), nothing), "kafka.ssl.key.pem = ********");
    print_to(variable, sizeof(variable), "WALFERRY_KAFKA_SASL_OAUTHBEARER_TOKEN_FILE=%s",
             secret_path);
    assert_prints(load(OAUTH, LIST(variable), nothing),
                  "kafka.sasl.oauthbearer.token_file = /tmp/");
}

/* The secret's file changes between the two loads. */
static void assert_changes(char *const *before, char *const *after, const char *expected)
{
    Config *configs[2];
    Buffer names = {0};

    for (size_t i = 0; i < LENGTH_OF(configs); i++) {
        write_to(secret_path, bytes_of(i == 0 ? "old" : "new"));
        configs[i] = accepted(load(OAUTH, nothing, i == 0 ? before : after));
    }
    config_list_changes(configs[0], configs[1], EFFECT_NEW_SESSION, &names);
    assert_string_equal(buffer_text(&names), expected);
    buffer_free(&names);
    config_free(configs[0]);
    config_free(configs[1]);
}

static void only_a_secret_that_no_session_follows_is_a_changed_setting(void **state)
{
    char **followed =
        LIST("source.password_file", secret_path, "kafka.sasl.password_file", secret_path,
             "kafka.sasl.oauthbearer.token_file", secret_path, "registry.token_file", secret_path);
    char **key = LIST("kafka.ssl.key.password_file", secret_path);

    (void)state;
    assert_changes(followed, followed, "");
    assert_changes(key, key, "[kafka]");
    assert_changes(LIST("kafka.sasl.password", "new"),
                   LIST("kafka.sasl.password_file", secret_path), "[kafka]");
    assert_changes(LIST("registry.token", "a"), LIST("registry.token", "b"), "registry.token");
    assert_changes(LIST("kafka.sasl.oauthbearer.token_command", "a"),
                   LIST("kafka.sasl.oauthbearer.token_command", "b"), "[kafka]");
}

static void what_is_no_small_text_file_is_refused(void **state)
{
    char **sets = LIST("kafka.sasl.password_file", secret_path);
    ConfigSources sources = {secret_path, nothing, NULL, 0};

    (void)state;
    write_to(secret_path, bytes_of("\n"));
    assert_refused(load("", nothing, sets), "is empty");
    write_to(secret_path, (Bytes){(const uint8_t *)"a\0", 2});
    assert_refused(load("", nothing, sets), "NUL byte");
    assert_int_equal(truncate(secret_path, (off_t)1 << 36), 0); /* sparse */
    assert_refused(load("", nothing, sets), "larger than 64 kB");
    assert_refused(config_load(&sources, &error), "larger than 1024 kB");

    assert_int_equal(unlink(secret_path) | mkfifo(secret_path, 0600), 0);
    assert_refused(load("", nothing, sets), "name a regular file");
    assert_refused(config_load(&sources, &error), "name a regular file");
    assert_int_equal(unlink(secret_path), 0);
    write_to(secret_path, bytes_of(SECRET));
    sources.file = "/dev/zero";
    assert_refused(config_load(&sources, &error), "name a regular file");
    assert_refused(load("", nothing, LIST("kafka.sasl.pasword.secret_file", secret_path)),
                   "no such property");
}

static int create_files(void **state)
{
    return create_file(state) | close(mkstemp(secret_path));
}

static int remove_files(void **state)
{
    return remove_file(state) | unlink(secret_path);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(passwords_arrive_whole_and_are_never_shown),
        cmocka_unit_test(secrets_come_from_files),
        cmocka_unit_test(a_secret_and_its_file_are_one_setting),
        cmocka_unit_test(a_command_is_one_more_form_of_a_secret),
        cmocka_unit_test(logins_that_cannot_work_are_refused),
        cmocka_unit_test(a_variable_can_name_the_file_of_any_secret),
        cmocka_unit_test(only_a_secret_that_no_session_follows_is_a_changed_setting),
        cmocka_unit_test(what_is_no_small_text_file_is_refused),
    };

    return cmocka_run_group_tests(tests, create_files, remove_files);
}
