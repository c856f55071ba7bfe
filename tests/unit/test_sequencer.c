/* What the sequencer skips, splits and numbers, seen in the JSON records that it sends. */
#include <jansson.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include "pipeline/sequencer.h"

#undef fail /* cmocka has its own */
#include <cmocka.h>

#include "default_config.h"
#include "memory_sink.h"

enum { START = 100, COMMIT = 180, CHANGES = 4 };

static Config config;
static State state;
static Rulebook rules = {.config = &config, .state = &state};
static MemorySink sink;
static RecordWriter *writer;
static Sequencer sequencer;
static Table *tables[2];
static Error error;

/* A new session has the state, and nothing else, of the one before it. */
static void start_session(void)
{
    sequencer_close(&sequencer);
    record_writer_close(writer);
    writer =
        record_writer_open(&config, &sink.base, "db", (TopicRegister){0}, (FieldStore){0}, &error);
    sequencer_open(&sequencer, &rules, writer);
}

static int set_up(void **context)
{
    (void)context;
    config = default_config();
    config.sink.topic_prefix = "p";
    config.sink.format = format_index("json");
    state = (State){0};
    position_reset(&state.position, 0, START);
    memory_sink_open(&sink);
    for (uint32_t i = 0; i < LENGTH_OF(tables); i++) {
        tables[i] = make_table(i + 1, i == 0 ? "a" : "b", "");
        state_change_table(&state, i + 1)->schema_hash = tables[i]->hash;
    }
    start_session();
    return 0;
}

static int tear_down(void **context)
{
    (void)context;
    sequencer_close(&sequencer);
    record_writer_close(writer);
    writer = NULL;
    memory_sink_close(&sink);
    state_free(&state);
    table_free(tables[0]);
    table_free(tables[1]);
    return 0;
}

static Event make_row(Op op, const Table *table, Field *field)
{
    *field = (Field){&table->columns[0], {(const uint8_t *)"\040\002", 2}};
    return (Event){.op = op, .table = table, .key = {field, 1}, .after = {field, 1}};
}

/*
 * Gives a transaction's events from the `first` to before the `end`. It has an insert, an update
 * that moves a key, one truncate of two tables, and another insert.
 */
static void feed(Lsn commit_lsn, size_t first, size_t end)
{
    Field fields[3];
    Field old_key = {&tables[0]->columns[0], {(const uint8_t *)"\040\004", 2}};
    Event events[] = {make_row(OP_INSERT, tables[0], &fields[0]),
                      make_row(OP_UPDATE, tables[0], &fields[1]),
                      {.op = OP_TRUNCATE, .table = tables[0]},
                      {.op = OP_TRUNCATE, .table = tables[1]},
                      make_row(OP_INSERT, tables[1], &fields[2])};
    static const uint64_t ordinals[] = {0, 1, 2, 2, 3};

    events[1].old_key = (Row){&old_key, 1};
    if (first == 0)
        sequencer_begin(&sequencer, &(Event){.id.commit_lsn = commit_lsn, .xid = 7});
    for (size_t i = first; i < end && i < LENGTH_OF(events); i++) {
        events[i].id = (EventId){.commit_lsn = commit_lsn, .ordinal = ordinals[i]};
        events[i].xid = 7;
        assert_true(sequencer_add_change(&sequencer, &events[i], &error));
    }
    if (end > LENGTH_OF(events))
        assert_true(sequencer_end(&sequencer, CHANGES, commit_lsn, &error));
}

static long long number_in(const json_t *object, const char *name)
{
    return json_integer_value(json_object_get(object, name));
}

/* Each record since the last call is expected as "<op> <ordinal>.<part>", without tombstones. */
static void assert_sent(const char *expected)
{
    Buffer seen = {0};

    for (size_t i = 0; i < sink.count; i++) {
        json_t *record =
            sink.sent[i].value != NULL ? json_loads(sink.sent[i].value, 0, NULL) : NULL;

        if (record == NULL)
            continue;
        buffer_printf(&seen, "%s%s %lld.%lld", seen.size > 0 ? ", " : "",
                      json_string_value(json_object_get(record, "op")),
                      number_in(record, "ordinal"), number_in(record, "part"));
        if (json_object_get(record, "events") != NULL)
            buffer_printf(&seen, " of %lld", number_in(record, "events"));
        json_decref(record);
    }
    assert_string_equal(buffer_text(&seen), expected);
    buffer_free(&seen);
    memory_sink_forget(&sink);
}

#define FIRST_HALF "insert 0.0, delete 1.0, insert 1.1"
#define SECOND_HALF "truncate 2.0, truncate 2.1, insert 3.0"

static void the_events_of_one_change_are_its_parts(void **unused)
{
    (void)unused;
    feed(COMMIT, 0, SIZE_MAX);
    assert_sent(FIRST_HALF ", " SECOND_HALF);
    assert_int_equal(state.position.lsn, COMMIT);
    assert_int_equal(state.position.last_commit.xid, 7);
}

static void what_the_position_covers_is_skipped(void **unused)
{
    (void)unused;
    feed(START - 1, 0, SIZE_MAX);
    feed(START, 0, SIZE_MAX);
    assert_sent("");
    assert_int_equal(state.position.lsn, START);
    assert_int_equal(sequencer.first_unsaved, 0);
    feed(START + 1, 0, SIZE_MAX);
    assert_sent(FIRST_HALF ", " SECOND_HALF);
}

static void a_split_transaction_goes_on_where_it_was_cut(void **unused)
{
    (void)unused;
    config.sink.transactions = true;
    feed(COMMIT, 0, 2);
    (void)sequencer_cut(&sequencer);
    assert_sent(FIRST_HALF);
    assert_int_equal(state.position.lsn, START);
    assert_int_equal(state.position.split_lsn, COMMIT);
    assert_int_equal(state.position.split_ordinal, 2);

    start_session();
    feed(COMMIT, 0, SIZE_MAX);
    assert_sent(SECOND_HALF ", commit 4.0 of 6");
    assert_int_equal(state.position.lsn, COMMIT);
    assert_int_equal(state.position.split_lsn, 0);
}

static void a_cut_while_skipping_keeps_the_earlier_split(void **unused)
{
    (void)unused;
    position_split(&state.position, COMMIT, 3);
    feed(COMMIT, 0, 2);
    (void)sequencer_cut(&sequencer);
    assert_sent("");
    assert_int_equal(state.position.split_ordinal, 3);

    start_session();
    feed(COMMIT - 1, 0, 2);
    (void)sequencer_cut(&sequencer);
    assert_int_equal(state.position.split_lsn, COMMIT);
    assert_int_equal(state.position.split_ordinal, 3);
}

static void a_transaction_before_the_split_one_is_never_published(void **unused)
{
    (void)unused;
    position_split(&state.position, COMMIT, 2);
    feed(COMMIT - 1, 0, SIZE_MAX);
    assert_sent("");
    assert_int_equal(state.position.split_lsn, COMMIT);
}

static void no_split_falls_inside_a_change(void **unused)
{
    Event next = {.id = {.commit_lsn = COMMIT, .ordinal = 2}};

    (void)unused;
    feed(COMMIT, 0, 2);
    assert_true(sequencer_can_split_before(&sequencer, &next));
    feed(COMMIT, 2, 3);
    assert_false(sequencer_can_split_before(&sequencer, &next));
    next.id.ordinal = 3;
    assert_true(sequencer_can_split_before(&sequencer, &next));
}

static void a_schema_is_announced_once_and_moves_no_identity(void **unused)
{
    (void)unused;
    state_change_table(&state, tables[0]->id)->schema_hash = 0;
    feed(COMMIT, 0, 2);
    assert_sent("schema 0.4294967295, " FIRST_HALF);
    start_session();
    feed(COMMIT + 1, 0, 2);
    assert_sent(FIRST_HALF);
}

static void a_bracket_is_opened_once_and_ranks_outlast_a_split(void **unused)
{
    (void)unused;
    config.sink.format = format_index("debezium");
    config.sink.transactions = true;
    start_session();
    feed(COMMIT, 0, 2);
    (void)sequencer_cut(&sequencer);
    assert_non_null(strstr(sink.sent[0].value, "\"status\":\"BEGIN\""));
    memory_sink_forget(&sink);

    start_session();
    feed(COMMIT, 0, SIZE_MAX);
    assert_int_equal(sink.count, 4);
    assert_non_null(strstr(sink.sent[0].value, "\"total_order\":4,\"data_collection_order\":4"));
    assert_non_null(strstr(sink.sent[2].value, "\"total_order\":6,\"data_collection_order\":2"));
    assert_non_null(strstr(sink.sent[3].value, "\"END\",\"id\":\"7:180\",\"event_count\":6"));
}

static void copied_rows_take_the_position_and_the_same_checks(void **unused)
{
    Field field;
    Event row = make_row(OP_READ, tables[0], &field);

    (void)unused;
    row.id.ordinal = 9;
    assert_true(sequencer_add_copied(&sequencer, &row, &error));
    assert_true(sequencer_add_copied(&sequencer, &row, &error));
    assert_non_null(strstr(sink.sent[0].value, "\"commit_lsn\":\"0/64\""));
    assert_sent("read 9.0, read 9.1");

    row.oversize = true;
    assert_false(sequencer_add_copied(&sequencer, &row, &error));
    assert_int_equal(error.kind, ERROR_OPERATOR);
    assert_sent("");
}

static void a_published_row_is_not_refused_for_its_size(void **unused)
{
    Field field;
    Event row = make_row(OP_INSERT, tables[0], &field);

    (void)unused;
    row.id.commit_lsn = COMMIT;
    row.oversize = true;
    position_split(&state.position, COMMIT, 1);
    sequencer_begin(&sequencer, &row);
    assert_true(sequencer_add_change(&sequencer, &row, &error));
    row.id.ordinal = 1;
    assert_false(sequencer_add_change(&sequencer, &row, &error));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(the_events_of_one_change_are_its_parts, set_up, tear_down),
        cmocka_unit_test_setup_teardown(what_the_position_covers_is_skipped, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_split_transaction_goes_on_where_it_was_cut, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_cut_while_skipping_keeps_the_earlier_split, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_transaction_before_the_split_one_is_never_published,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(no_split_falls_inside_a_change, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_schema_is_announced_once_and_moves_no_identity, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_bracket_is_opened_once_and_ranks_outlast_a_split, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(copied_rows_take_the_position_and_the_same_checks, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_published_row_is_not_refused_for_its_size, set_up,
                                        tear_down),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
