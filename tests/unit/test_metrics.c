/*
 * Tests the counts by table at their limits, and the lag over times that no integration test lasts.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include "observe/traffic.h"
#include "observe/wal_history.h"

#include <cmocka.h>

static void insert_into(const char *name, TrafficHandle *handle)
{
    Table table = {.schema = "public", .name = (char *)name};

    traffic_add(handle, &(Event){.op = OP_INSERT, .table = &table}, 10);
}

/* Returns the events of one table, or 0 if the metrics do not name it. */
static uint64_t events_of(const char *name, size_t expected_tables, uint64_t expected_total)
{
    Traffic traffic = traffic_read();
    uint64_t events = 0;

    assert_int_equal(traffic.table_count, expected_tables);
    assert_int_equal(traffic.ops[OP_INSERT].events, expected_total);
    for (size_t i = 0; i < traffic.table_count; i++) {
        if (strcmp(traffic.tables[i].name, name) == 0)
            events += traffic.tables[i].ops[OP_INSERT].events;
    }
    traffic_free(&traffic);
    return events;
}

static void test_tables_come_and_go(void **state)
{
    const uint64_t limit = MAX_COUNTED_TABLES;
    TrafficHandle busy = {0};
    TrafficHandle idle = {0};
    TrafficHandle late = {0};

    (void)state;
    traffic_count_tables();
    insert_into("busy", &busy);
    traffic_abandon();
    insert_into("busy", &busy);
    insert_into("idle", &idle);
    assert_int_equal(events_of("busy", 2, 0), 0);
    traffic_commit(1);
    assert_int_equal(events_of("busy", 2, 2), 1);

    for (uint64_t i = 0; i < limit; i++) {
        char name[32];

        print_to(name, sizeof(name), "t%u", (unsigned)i);
        insert_into(name, &(TrafficHandle){0});
    }
    insert_into("late", &late);
    traffic_commit(2);
    assert_int_equal(events_of("late", limit, limit + 3), 0);

    insert_into("busy", &busy);
    traffic_commit(2 + TABLE_IDLE_LIMIT);
    assert_int_equal(events_of("busy", 1, limit + 4), 2);

    /* One handle's table has been freed, and the other never had one. */
    insert_into("idle", &idle);
    insert_into("late", &late);
    traffic_commit(3 + TABLE_IDLE_LIMIT);
    assert_int_equal(events_of("idle", 3, limit + 6), 1);
    assert_int_equal(events_of("late", 3, limit + 6), 1);
}

static void test_lag_stays_close_over_two_days(void **state)
{
    const int64_t seconds = INT64_C(2) * 86400;
    WalHistory history = {0};

    (void)state;
    for (int64_t second = 1; second <= seconds; second++)
        wal_history_add(&history, (Lsn)second, SECONDS(second));
    for (int64_t position = 0; position < seconds; position += 7) {
        Millis truth = SECONDS(seconds - position - 1);

        assert_in_range(wal_history_lag(&history, (Lsn)position, SECONDS(seconds)),
                        truth - truth / 8, truth);
    }
}

static void test_lag_of_an_idle_or_promoted_server(void **state)
{
    WalHistory history = {0};

    (void)state;
    wal_history_add(&history, 100, 1000);
    wal_history_add(&history, 100, 5000);
    assert_int_equal(wal_history_lag(&history, 100, 9000), 0);
    assert_int_equal(wal_history_lag(&history, 99, 9000), 8000);
    wal_history_add(&history, 300, 10000);
    wal_history_add(&history, 200, 11000);
    assert_int_equal(wal_history_lag(&history, 200, 12000), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_tables_come_and_go),
        cmocka_unit_test(test_lag_stays_close_over_two_days),
        cmocka_unit_test(test_lag_of_an_idle_or_promoted_server),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
