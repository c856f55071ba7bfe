/* The hashes of the plugins' options that the state holds. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include "source/source.h"

#undef fail /* cmocka has its own */
#include <cmocka.h>

static const SourceConfig settings = {.publication = (char[]){"shop"},
                                      .selection = {.tables = (char[]){"a.*"},
                                                    .exclude_tables = (char[]){"a.b"},
                                                    .exclude_columns = (char[]){"*.c"},
                                                    .include_columns = (char[]){""},
                                                    .operations = (char[]){"insert,delete"},
                                                    .origins = (char[]){"local"},
                                                    .exclude_origins = (char[]){"x"},
                                                    .message_prefixes = (char[]){"p"},
                                                    .notify_channels = (char[]){"n"}},
                                      .max_row_size = 1000};

#define SOURCE(of) (&(Source){.config = &settings, .plugin = (of), .truncate_by_leaf = true})

/* These are what 0.1.0 computes. With others, an upgrade would copy tables. */
static void test_stored_hashes_never_change(void **unused)
{
    (void)unused;
    assert_int_equal(selection_hash(SOURCE(&walferry_plugin)), 0x97bb9f18a1d2aab7U);
    assert_int_equal(selection_hash(SOURCE(&pgoutput_plugin)), 0xbfba03f1ca1966f3U);
    assert_int_equal(numbering_hash(SOURCE(&pgoutput_plugin)), 0xc08619807bcb6823U);
    assert_int_equal(numbering_hash(SOURCE(&walferry_plugin)), 0);
}

static void list_one_more(const Source *source, AddOption add, Buffer *sql)
{
    pgoutput_plugin.list_options(source, add, sql);
    add(sql, "origin", "none");
}

static void test_a_new_option_changes_only_the_filter(void **unused)
{
    const Plugin *now = &pgoutput_plugin;
    Plugin later = *now;

    (void)unused;
    later.list_options = list_one_more;
    assert_int_equal(selection_hash(SOURCE(&later)), selection_hash(SOURCE(now)));
    assert_int_equal(numbering_hash(SOURCE(&later)), numbering_hash(SOURCE(now)));
    assert_int_not_equal(filter_hash(SOURCE(&later)), filter_hash(SOURCE(now)));
    assert_int_not_equal(all_options_hash(SOURCE(&later)), selection_hash(SOURCE(now)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_stored_hashes_never_change),
                                       cmocka_unit_test(test_a_new_option_changes_only_the_filter)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
