/* Settings from the file, variables and flags. Run from the root of the checkout. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "config/assign.h"
#include "config/changes.h"
#include "config/file.h"
#include "config/load.h"
#include "config/print.h"
#include "config/secrets.h"
#include "config/settings.h"
#include "config/units.h"
#include "format/format.h"
#include "observe/log.h"
#include "service/secret.h"

#undef fail /* cmocka has its own */
#include <cmocka.h>

#define LIST(...) ((char *[]){__VA_ARGS__, NULL})

/* Every password below holds this text, and no message or printout may show it. */
#define SECRET "hunter2"

static char *const nothing[] = {NULL};
static char path[] = "/tmp/walferry-config-XXXXXX";
static char secret_path[] = "/tmp/walferry-secret-XXXXXX";
static Error error;

static void write_to(const char *name, Bytes content)
{
    FILE *file = fopen(name, "w");

    assert_non_null(file);
    assert_int_equal(fwrite(content.data, 1, content.size, file), content.size);
    assert_int_equal(fclose(file), 0);
}

/* `sets` holds name, value, name, value... */
static Config *load(const char *content, char *const *environment, char *const *sets)
{
    Override overrides[8];
    ConfigSources sources = {path, environment, overrides, 0};

    if (content != NULL)
        write_to(path, bytes_of(content));
    for (; *sets != NULL; sets += 2)
        overrides[sources.override_count++] = (Override){"--set", sets[0], sets[1]};
    return config_load(&sources, &error);
}

static Config *accepted(Config *config)
{
    if (config == NULL) {
        fail_msg("%s", error.message);
        abort(); /* not reached, which analysers cannot see */
    }
    return config;
}

static void assert_holds(const char *text, const char *part)
{
    if (strstr(text, part) == NULL)
        fail_msg("expected\n%s\nin\n%s", part, text);
}

static void assert_refused(const Config *config, const char *message)
{
    if (config != NULL)
        fail_msg("accepted, but expected: %s", message);
    assert_int_equal(error.kind, ERROR_USAGE);
    assert_holds(error.message, message);
    assert_null(strstr(error.message, SECRET));
}

/* This also frees the config. */
static void assert_prints(Config *config, const char *part)
{
    Buffer out = {0};

    config_print(accepted(config), &out);
    assert_holds(buffer_text(&out), part);
    assert_null(strstr(buffer_text(&out), SECRET));
    buffer_free(&out);
    config_free(config);
}

static void defaults_reach_their_members(void **state)
{
    Config *config = accepted(load("", nothing, nothing));

    (void)state;
    assert_string_equal(config->source.connection.dsn, "");
    assert_string_equal(config->source.selection.operations, "insert,update,delete,truncate");
    assert_string_equal(config->sink.topic_prefix, "walferry");
    assert_int_equal(config->source.max_row_size, 256 << 20);
    assert_int_equal(config->source.connection.timeout, 60000);
    assert_int_equal(config->connect_timeout, 20000);
    assert_int_equal(config->queue_size, 8 << 20);
    assert_int_equal(config->log_level, LEVEL_INFO);
    assert_false(config->sink.to_stdout);
    config_free(config);
}

static void choices_are_their_enums(void **state)
{
    Config *config = accepted(load("[source]\ntransport=SQL\noversize=Omit\n[sink]\nformat=json\n"
                                   "transactions=Yes\n[log]\nlevel=debug",
                                   nothing, nothing));

    (void)state;
    assert_int_equal(config->source.transport, TRANSPORT_SQL);
    assert_int_equal(config->source.oversize, OVERSIZE_OMIT);
    assert_string_equal(formats[config->sink.format]->name, "json");
    assert_int_equal(config->log_level, LEVEL_DEBUG);
    assert_true(config->sink.transactions);
    config_free(config);
}

static void later_layers_override(void **state)
{
    Config *config = accepted(load(
        "[source]\nslot=file\ndsn=file\ntimeout=5\n[kafka]\nclient.id=file\nlinger.ms=1\n",
        LIST("WALFERRY_SOURCE_DSN=long", "WALFERRY_DSN=short", "WALFERRY_SLOT=variable",
             "WALFERRY_KAFKA_CLIENT_ID=variable", "WALFERRY_KAFKA_LOG_LEVEL=3", "WALFERRY_BIN=x",
             "WALFERRY_TEST_KEEP=1", "WALFERRY_SERVICE_HOST=x", "WALFERRY_KAFKA_PORT=tcp://x:1"),
        LIST("source.slot", "first", "Source.SLOT", "second")));

    (void)state;
    assert_string_equal(config->source.slot, "second");
    assert_string_equal(config->sink.topic_prefix, "second");
    assert_string_equal(config->source.connection.dsn, "long");
    assert_int_equal(config->sink.kafka.count, 3);
    assert_string_equal(config->sink.kafka.items[0].value, "variable");
    assert_string_equal(origin_of(config, "source", "slot").text, "--set");
    assert_string_equal(origin_of(config, "source", "dsn").text, "WALFERRY_SOURCE_DSN");
    assert_holds(origin_of(config, "source", "timeout").text, ":4");
    assert_prints(config, "# WALFERRY_KAFKA_CLIENT_ID\n");

    assert_refused(load("", LIST("WALFERRY_SINK_BROKER=b"), nothing),
                   "WALFERRY_SINK_BROKER: unknown setting sink.broker; did you mean sink.brokers?");
    assert_refused(load("", LIST("WALFERRY_ROUTES_A=b"), nothing), "use the file or --set");
    assert_refused(load("", LIST("WALFERRY_NOTIFY_ROUTES_A=b"), nothing), "use the file or --set");
}

static void the_sink_of_the_higher_layer_wins(void **state)
{
    (void)state;
    assert_prints(load("[sink]\nbrokers=b", nothing, LIST("sink.stdout", "on")), "stdout = on ");
    assert_prints(load("[sink]\nstdout=on", nothing, LIST("sink.brokers", "b")), "stdout = off ");
    assert_refused(load("", nothing, LIST("sink.stdout", "on", "sink.brokers", "b")),
                   "two destinations");
}

static void files_are_read_as_people_save_them(void **state)
{
    static const char *const cases[][2] = {
        {"\xef\xbb\xbf[source]\r\nslot = a\r\n", "source.slot = a "},
        {"[source]\rdsn = d\rslot = a\r", "source.slot = a "},
        {"  [ SOURCE ] ; note\n\tdsn = d\n\t\tSlot\t:\t'a'  # note", "source.slot = a "},
        {"; caf\xe9\n[source]\nslot = \"a\" ; it's a note", "source.slot = a "},
        {"[source]\ntables = # none\n", "source.tables =   "},
        {"[source]\ntables = \"Orders\"", "tables = \"Orders\" "},
        {"[source]\ntables = \"A\".\"b #c\", d # note", "tables = \"A\".\"b #c\", d   "},
        {"[source]\ntables = '\"a.b\"'", "tables = \"a.b\" "},
        {"[source]\noperations = Delete , INSERT,", "operations = insert,delete "},
        {"[source]\ntimeout = 1.5 MIN", "timeout = 90s "},
        {"[service]\nqueue_size = 2048 kib", "queue_size = 2MB "},
        {"[service]\nconnect_timeout = 0", "connect_timeout = 0 "},
        {"[sink]\nstate_file = /a#b;c d", "state_file = /a#b;c d "},
        {"[sink]\nbrokers = a:1, [::1]:2, SSL://c", "brokers = a:1, [::1]:2, SSL://c "},
        {"[Kafka]\nLinger.MS = 0.5", "kafka.linger.ms = 0.5 "},
        {"[routes]\nMy.Topic = a.b", "routes.My.Topic = a.b "},
        {"[notify_routes]\nJobs = a.b.c, \"D\"", "notify_routes.Jobs = a.b.c, \"D\" "},
        {"[routes]\nwalferry-orders = a.b", "routes.walferry-orders = a.b "},
    };

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(cases); i++)
        assert_prints(load(cases[i][0], nothing, nothing), cases[i][1]);
}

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

static void mistakes_in_the_file_name_line_and_cause(void **state)
{
    static const char *const cases[][2] = {
        {"\n[sorce]\n", ":2: unknown section \"sorce\"; did you mean source?"},
        {"[source]\nsolt = a", ":2: unknown setting source.solt; did you mean source.slot?"},
        {"[source]\nbrokers = a", "did you mean sink.brokers?"},
        {"slot = a", ":1: \"slot\" is in no section; did you mean source.slot?"},
        {"[source] slot = a", ":1: malformed section header"},
        {"[source\n", ":1: malformed section header"},
        {"[source]\ntables = a,\n  b\nslot = BAD", ":3: not a setting"},
        {"[source]\nslot = a\r\nSLOT = b", ":3: source.slot: already set at"},
        {"[source]\nslot = 'a", ":2: source.slot: the opening quote is not closed"},
        {"[source]\ntables = 'a', 'b'", "text follows the closing quote"},
        {"[source]\ntables = \"a.b, c.d\"", "double quotes make all of this one name"},
        {"[source]\ntables = a;b", "; has no meaning in a pattern"},
        {"[source]\ntables = \u201ca\u201d", "typographic quote"},
        {"[source]\ndsn = host=h\u00a0port=1", "invisible space"},
        {"[source]\ntables = caf\xe9", "not UTF-8"},
        {"[source]\ndsn = password= #" SECRET, "put the value in quotes"},
        {"[source]\ndsn = postgres://u:1 #" SECRET "@h", "put the value in quotes"},
        {"[kafka]\nsasl.password = a #" SECRET, ":2: kafka.sasl.password: a # or ;"},
        {"[kafka]\nsasl.password = ;" SECRET, "put the value in quotes"},
        {"[kafka]\nsasl.password " SECRET, ":2: not a setting"},
        {"[notify_routes]\nwalferry-state = b", ":2: notify_routes.walferry-state: the pipeline"},
        {"[message_routes]\nwalferry-requests = b", ":2: message_routes.walferry-requests: the"},
        {"[routes]\na-state = b\n[source]\nslot = a", ":2: routes.a-state: the pipeline keeps"},
    };

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(cases); i++) {
        assert_refused(load(cases[i][0], nothing, nothing), cases[i][1]);
        assert_holds(error.message, path);
    }
    write_to(path, (Bytes){(const uint8_t *)"\xff\xfe[\0s\0", 6});
    assert_refused(load(NULL, nothing, nothing), "UTF-16");
}

static void wrong_values_are_refused(void **state)
{
    static char *const cases[][3] = {
        {"source.dsn", "password=a " SECRET, "single-quote a value"},
        {"source.dsn", "password='" SECRET, "not closed"},
        {"source.dsn", "pasword=" SECRET, "keyword that libpq does not know"},
        {"source.dsn", "host=h;password=" SECRET, "separate the pairs with spaces"},
        {"source.dsn", "postgres://u:1/" SECRET "@h/d", "%2F"},
        {"source.dsn", "postgres://u:a@" SECRET "@h/d", "%40"},
        {"source.dsn", "postgres://u:%" SECRET "@h/d", "percent-encode"},
        {"source.dsn", "jdbc:postgresql://h/d?password=" SECRET, "scheme"},
        {"source.slot", "Shop", "lower-case"},
        {"source.slot", "", "not a slot name"},
        {"source.transport", "tcp", "give stream or sql"},
        {"source.tables", "a.b.c", "too many dots"},
        {"source.operations", "insert,upsert", "one or more of insert"},
        {"source.operations", "", "one or more of insert"},
        {"source.timeout", "999ms", "give 1s to 1h"},
        {"source.timeout", "1,5", "not a duration"},
        {"source.max_row_size", "513MB", "give 1kB to 512MB"},
        {"service.queue_size", "18446744073717940224", "out of range"},
        {"service.connect_timeout", "0.0001", "not a duration"},
        {"sink.partitions", "1.000", "not a whole number"},
        {"sink.stdout", "maybe", "on or off"},
        {"sink.brokers", "a:1 b:2", "commas between brokers"},
        {"sink.brokers", "a:65536", "port"},
        {"sink.brokers", "u:" SECRET "@a", "kafka.sasl.password"},
        {"sink.topic_prefix", "a/b", "cannot name a topic"},
        {"kafka.Bootstrap.Servers", "a", "sink.brokers"},
        {"kafka.topic.request.required.acks", "1", "every in-sync replica"},
        {"kafka.message.send.max.retries", "1", "cannot be set"},
        {"kafka.lingr.ms", "1", "did you mean linger.ms?"},
        {"kafka.compression.type", "rar", "\"rar\""},
        {"kafka.socket.timeout.ms", "30s", "would read \"30s\" as 30"},
        {"kafka.request.timeout.ms", "010", "as 8"},
        {"topics.retention.ms", "", "empty"},
        {"routes.a b", "c", "cannot name a topic"},
        {"routes.a", "", "no tables"},
        {"notify_routes.a b", "c", "cannot name a topic"},
        {"message_routes.a", "", "no patterns"},
    };

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(cases); i++)
        assert_refused(load("", nothing, LIST(cases[i][0], cases[i][1])), cases[i][2]);
}

static void limits_are_exact(void **state)
{
    int longest = CONFIG_MAX_LINE - (int)strlen("tables=");
    Buffer text = {0};
    Config *config;

    (void)state;
    buffer_printf(&text, "[source]\r\ntables=%0*d", longest, 0);
    config = accepted(load(buffer_text(&text), nothing, nothing));
    assert_int_equal(strlen(config->source.selection.tables), longest);
    config_free(config);
    buffer_add_char(&text, '0');
    assert_refused(load(buffer_text(&text), nothing, nothing), ":2: the line is longer than 64 kB");

    buffer_reset(&text);
    buffer_printf(&text, "%0*d", CONFIG_MAX_VALUE + 1, 0);
    assert_refused(load("", nothing, LIST("source.tables", (char *)buffer_text(&text))), "64 kB");

    buffer_reset(&text);
    buffer_add_text(&text, "[routes]\n");
    for (int i = 0; i <= CONFIG_MAX_PROPERTIES; i++)
        buffer_printf(&text, "t%d = a\n", i);
    assert_refused(load(buffer_text(&text), nothing, nothing), ":1002: routes.t1000: a section");

    buffer_reset(&text);
    while (text.size < CONFIG_MAX_FILE)
        buffer_add_text(&text, "# note\r\n");
    assert_prints(load(buffer_text(&text), nothing, nothing), "source.slot = walferry ");
    buffer_add_char(&text, '\n');
    assert_refused(load(buffer_text(&text), nothing, nothing), "larger than 1024 kB");
    buffer_free(&text);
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

static void the_file_is_named_by_flag_or_variable(void **state)
{
    ConfigSources sources = {.environment = LIST("WALFERRY_CONFIG=docs/examples/walferry.ini")};

    (void)state;
    assert_prints(config_load(&sources, &error), "routes.shop.orders = public.orders, ");
    sources.file = "docs/examples/missing.ini";
    assert_refused(config_load(&sources, &error), "missing.ini\": No such file");
    sources.file = "docs";
    assert_refused(config_load(&sources, &error), "Is a directory");
}

static void the_reference_equals_the_table(void **state)
{
    FILE *file = fopen("docs/reference/settings.md", "r");
    Buffer page = {0};
    Buffer table = {0};

    (void)state;
    assert_non_null(file);
    for (int c; (c = getc(file)) != EOF;)
        buffer_add_char(&page, (char)c);
    assert_int_equal(fclose(file), 0);

    buffer_add_text(&table, "| Setting | Default | Values | Meaning |\n|---|---|---|---|\n");
    for (const Setting *setting = settings; setting->name != NULL; setting++) {
        const char *tick = *setting->initial == '\0' ? "" : "`";

        buffer_printf(&table, "| `%s.%s` | %s%s%s | ", setting->section, setting->name, tick,
                      setting->initial, tick);
        setting_describe(setting, &table);
        buffer_printf(&table, " | %s |\n", setting->help);
    }
    buffer_add_char(&table, '\n');
    if (strstr(buffer_text(&page), buffer_text(&table)) == NULL) {
        (void)fputs(buffer_text(&table), stderr); /* too long for cmocka's messages */
        fail_msg("%s", "docs/reference/settings.md must hold the table above");
    }
    buffer_free(&table);
    buffer_free(&page);
}

static int create_file(void **state)
{
    (void)state;
    return close(mkstemp(path)) | close(mkstemp(secret_path));
}

static int remove_file(void **state)
{
    (void)state;
    return unlink(path) | unlink(secret_path);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(defaults_reach_their_members),
        cmocka_unit_test(choices_are_their_enums),
        cmocka_unit_test(later_layers_override),
        cmocka_unit_test(the_sink_of_the_higher_layer_wins),
        cmocka_unit_test(files_are_read_as_people_save_them),
        cmocka_unit_test(passwords_arrive_whole_and_are_never_shown),
        cmocka_unit_test(mistakes_in_the_file_name_line_and_cause),
        cmocka_unit_test(wrong_values_are_refused),
        cmocka_unit_test(limits_are_exact),
        cmocka_unit_test(secrets_come_from_files),
        cmocka_unit_test(a_secret_and_its_file_are_one_setting),
        cmocka_unit_test(a_command_is_one_more_form_of_a_secret),
        cmocka_unit_test(logins_that_cannot_work_are_refused),
        cmocka_unit_test(a_variable_can_name_the_file_of_any_secret),
        cmocka_unit_test(only_a_secret_that_no_session_follows_is_a_changed_setting),
        cmocka_unit_test(what_is_no_small_text_file_is_refused),
        cmocka_unit_test(the_file_is_named_by_flag_or_variable),
        cmocka_unit_test(the_reference_equals_the_table),
    };

    return cmocka_run_group_tests(tests, create_file, remove_file);
}
