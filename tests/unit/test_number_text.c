/* Integers are written as printf writes them, on both sides of each change of length. */
#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "base/memory.h"
#include "base/number_text.h"

static void check_padded(uint64_t number)
{
    for (int width = 1; width <= 7; width++) {
        uint8_t written[NUMBER_ROOM];
        char expected[NUMBER_ROOM];

        *put_padded(written, number, width) = '\0';
        print_to(expected, sizeof(expected), "%0*" PRIu64, width, number);
        assert_string_equal((const char *)written, expected);
    }
}

static void every_length_and_width(void **state)
{
    uint64_t power = 1;

    (void)state;
    for (int zeroes = 0; zeroes < 20; zeroes++, power *= 10) {
        check_padded(power - 1);
        check_padded(power);
        check_padded(UINT64_C(12345678901234567890) / power);
    }
    check_padded(UINT64_MAX);
}

static void the_least_integer_keeps_its_sign(void **state)
{
    uint8_t written[NUMBER_ROOM];

    (void)state;
    *put_signed(written, INT64_MIN) = '\0';
    assert_string_equal((const char *)written, "-9223372036854775808");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_length_and_width),
        cmocka_unit_test(the_least_integer_keeps_its_sign),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
