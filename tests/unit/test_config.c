/* Settings from the file, variables and flags. Run from the root of the checkout. */
#include "config/assign.h"
#include "config/file.h"
#include "config/settings.h"
#include "format/format.h"
#include "observe/log.h"

#include "config_loading.h"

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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(defaults_reach_their_members),
        cmocka_unit_test(choices_are_their_enums),
        cmocka_unit_test(later_layers_override),
        cmocka_unit_test(the_sink_of_the_higher_layer_wins),
        cmocka_unit_test(files_are_read_as_people_save_them),
        cmocka_unit_test(mistakes_in_the_file_name_line_and_cause),
        cmocka_unit_test(wrong_values_are_refused),
        cmocka_unit_test(limits_are_exact),
        cmocka_unit_test(the_file_is_named_by_flag_or_variable),
        cmocka_unit_test(the_reference_equals_the_table),
    };

    return cmocka_run_group_tests(tests, create_file, remove_file);
}
