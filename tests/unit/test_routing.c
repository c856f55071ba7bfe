/* Which topic, partition and key each kind of event gets, under each layout. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include "base/map.h"
#include "config/settings.h"
#include "format/format.h"
#include "record/writer.h"

#undef fail /* cmocka has its own */
#include <cmocka.h>

#include "default_config.h"
#include "memory_sink.h"

static SinkConfig config;
static MemorySink sink;
static Table *leaf;
static Field id;

static int set_up(void **context)
{
    (void)context;
    config = default_config().sink;
    config.topic_prefix = "p";
    config.format = format_index("json");
    config.schema_wrapper = false;
    memory_sink_open(&sink);
    sink.model.partitions = 2;
    leaf = make_table(1, "a root", "a leaf");
    id = (Field){&leaf->columns[0], {(const uint8_t *)"\040\016", 2}};
    return 0;
}

static int tear_down(void **context)
{
    (void)context;
    memory_sink_close(&sink);
    table_free(leaf);
    return 0;
}

static void send_event(Event event)
{
    Config whole = {.sink = config};
    Error error;
    RecordWriter *writer =
        record_writer_open(&whole, &sink.base, "db", (TopicRegister){0}, (FieldStore){0}, &error);

    memory_sink_forget(&sink);
    assert_true(record_writer_send(writer, &event, &error));
    record_writer_close(writer);
}

/* Each record is expected as "<topic>/<partition> <key>", with ' for " and * for "by the key". */
static void assert_routed(Event event, const char *expected)
{
    Buffer seen = {0};

    send_event(event);
    for (const Sent *sent = sink.sent; sent < sink.sent + sink.count; sent++) {
        buffer_printf(&seen, "%s%s/%c %s%s", sent > sink.sent ? "; " : "", sent->topic,
                      sent->partition == PARTITION_BY_KEY ? '*' : '0' + sent->partition,
                      sent->key != NULL ? sent->key : "-", sent->value != NULL ? "" : " tombstone");
    }
    for (size_t i = 0; i < seen.size; i++)
        seen.data[i] = seen.data[i] == '"' ? '\'' : seen.data[i];
    assert_string_equal(buffer_text(&seen), expected);
    buffer_free(&seen);
}

static Event row(Op op)
{
    return (Event){.op = op, .table = leaf, .xid = 5, .key = {&id, 1}, .after = {&id, 1}};
}

static Event keyless(Op op)
{
    return (Event){.op = op, .table = leaf, .xid = 5, .keyless = true};
}

static Event notification(const char *channel)
{
    return (Event){.op = OP_NOTIFY, .notification = {bytes_of(channel), bytes_of("\102\001x"), 1}};
}

#define ROOT "p.s.a-20root"
#define LEAF "p.s.a_leaf"
#define NAMES "'schema':'s','table':'a root','leaf_schema':'s','leaf_table':'a leaf'"

static void rows_go_to_their_roots_topic_by_key(void **unused)
{
    (void)unused;
    assert_routed(row(OP_INSERT), ROOT "/* [7]");
    assert_routed(row(OP_READ), ROOT "/* [7]");
    assert_routed(row(OP_DELETE), ROOT "/* [7]; " ROOT "/* [7] tombstone");
}

static void keyless_rows_stay_in_order_and_outlast_compaction(void **unused)
{
    (void)unused;
    assert_routed(keyless(OP_DELETE), ROOT "/0 -");
    sink.model.compacted = true;
    assert_routed(keyless(OP_DELETE),
                  ROOT "/0 {'op':'delete'," NAMES ",'commit_lsn':'0/0','ordinal':0}");
}

static void events_of_a_whole_table_reach_every_partition(void **unused)
{
    (void)unused;
    assert_routed((Event){.op = OP_SNAPSHOT_END, .table = leaf}, ROOT
                  "/0 {'op':'snapshot_end'," NAMES "}; " ROOT "/1 {'op':'snapshot_end'," NAMES "}");
    assert_routed((Event){.op = OP_REWRITE, .table = leaf},
                  "p-schemas/0 {'op':'rewrite'," NAMES "}");
}

static void routes_pick_topics_by_table_channel_and_prefix(void **unused)
{
    Message message = WALFERRY__V1__LOGICAL_MESSAGE__INIT;
    Event event = {.op = OP_MESSAGE, .details = &message.base};

    (void)unused;
    config.routes = (Properties){(Property[]){{"other", "x.*"}, {"all", "s.*"}}, 2};
    config.notify_routes = (Properties){&(Property){"jobs", "job*"}, 1};
    config.message_routes = (Properties){&(Property){"audit", "a*"}, 1};
    assert_routed(row(OP_INSERT), "all/* [7]");
    assert_routed(notification("job1"), "jobs/* job1");
    assert_routed(notification("audit"), "p-notify/* audit");
    assert_routed(event, "p-messages/* ");
    message.prefix = "a1";
    assert_routed(event, "audit/* a1");
}

static void a_sink_with_no_keys_gets_no_tombstones(void **unused)
{
    (void)unused;
    sink.base.keyed = false;
    assert_routed(row(OP_DELETE), ROOT "/0 -");
}

static void debeziums_topics_hold_only_what_it_would_send(void **unused)
{
    Summary summary = WALFERRY__V1__TRANSACTION_SUMMARY__INIT;

    (void)unused;
    config.format = format_index("debezium");
    assert_routed(row(OP_DELETE), LEAF "/* {'id':7}; " LEAF "/* {'id':7} tombstone");
    assert_routed((Event){.op = OP_TRUNCATE_PARTITION, .table = leaf, .xid = 5}, LEAF "/0 -");
    assert_routed((Event){.op = OP_TRUNCATE_PARTITION, .table = leaf},
                  "p-schemas/0 {'op':'truncate_partition'," NAMES "}");
    assert_routed((Event){.op = OP_SNAPSHOT_START, .table = leaf},
                  "p-schemas/0 {'op':'snapshot_start'," NAMES "}");
    assert_routed((Event){.op = OP_COMMIT, .xid = 5, .details = &summary.base},
                  "p.transaction/* {'id':'5:0'}");
    assert_routed(notification("c"), "p-notify/* c");
    sink.model.compacted = true;
    assert_routed(keyless(OP_INSERT), LEAF "/0 {'__walferry_event':'0/0/0/0/0'}");
}

static void a_large_record_keeps_its_key_and_follows_its_pieces(void **unused)
{
    enum { LENGTH = 10000 };
    static uint8_t text[3 + LENGTH] = {0102, (LENGTH & 0x7f) | 0x80, LENGTH >> 7};
    Field fields[] = {id, {&leaf->columns[1], {text, sizeof(text)}}};
    Event event = row(OP_DELETE);
    const Sent *record;

    (void)unused;
    memset(text + 3, 'x', LENGTH);
    event.before = (Row){fields, LENGTH_OF(fields)};
    event.new_key = event.key;
    sink.model.max_record = 9000;
    assert_routed(event,
                  "p-large/0 0/0/0/0/0/0; p-large/0 0/0/0/0/0/1; p-large/0 0/0/0/0/0/2; " ROOT
                  "/* [7]; " ROOT "/* [7] tombstone");
    assert_non_null(strstr(sink.sent[3].value, "\"topic\":\"p-large\",\"offset\":0,\"pieces\":3"));

    config.format = format_index("debezium");
    send_event(event);
    record = &sink.sent[sink.count - 2];
    assert_non_null(strstr(record->value, "__debezium_unavailable_value"));
    assert_string_equal(record[0].header_names.data,
                        "__debezium.newkey __walferry.before.note " STUB_HEADER " ");
    assert_string_equal(record[1].header_names.data, "__debezium.newkey ");
}

static void each_choice_of_the_setting_has_its_format(void **unused)
{
    const char *const *choices = setting_find("sink", "format")->choices;
    size_t i = 0;

    (void)unused;
    for (; choices[i] != NULL; i++) {
        assert_non_null(formats[i]);
        assert_string_equal(formats[i]->name, choices[i]);
    }
    assert_null(formats[i]);
}

static void each_operation_of_the_proto_has_its_row(void **unused)
{
    const ProtobufCEnumDescriptor *type = &walferry__v1__op__descriptor;

    (void)unused;
    assert_int_equal(type->n_values, OP_LIMIT);
    for (Op op = OP_INSERT; op < OP_LIMIT; op++) {
        const ProtobufCFieldDescriptor *details = op_details_field(op);

        assert_non_null(operations[op].name);
        assert_int_equal(strcasecmp(type->values[op].name + strlen("OP_"), operations[op].name), 0);
        assert_int_equal(details != NULL, operations[op].details != NULL);
        assert_true(details == NULL || details->type == PROTOBUF_C_TYPE_MESSAGE);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(rows_go_to_their_roots_topic_by_key, set_up, tear_down),
        cmocka_unit_test_setup_teardown(keyless_rows_stay_in_order_and_outlast_compaction, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(events_of_a_whole_table_reach_every_partition, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(routes_pick_topics_by_table_channel_and_prefix, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_sink_with_no_keys_gets_no_tombstones, set_up, tear_down),
        cmocka_unit_test_setup_teardown(debeziums_topics_hold_only_what_it_would_send, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_large_record_keeps_its_key_and_follows_its_pieces, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(each_choice_of_the_setting_has_its_format, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(each_operation_of_the_proto_has_its_row, set_up, tear_down),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
