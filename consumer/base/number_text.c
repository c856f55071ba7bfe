#include "base/number_text.h"

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

/* digits * 10^exponent */
typedef struct Decimal {
    uint64_t digits;
    int exponent;
} Decimal;

typedef struct FloatType {
    bool single;
    int safe_digits; /* no two decimals this short read as the same normal number */
    int full_digits; /* this many always read back */
    int exact_power; /* the highest power of ten that the type holds exactly */
    double smallest_normal;
} FloatType;

static const FloatType float4_type = {true, FLT_DIG, FLT_DECIMAL_DIG, 10, FLT_MIN};
static const FloatType float8_type = {false, DBL_DIG, DBL_DECIMAL_DIG, 22, DBL_MIN};

static const double powers_of_ten[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                       1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                       1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};

static int count_digits(uint64_t number)
{
    enum { MOST_DIGITS = 20 };
    int count = 1;

    for (uint64_t bound = 10; count < MOST_DIGITS && number >= bound; bound *= 10)
        count++;
    return count;
}

/* Each division waits for the one before, and a record of Debezium's has ten long numbers. */
uint8_t *put_padded(uint8_t *at, uint64_t number, int width)
{
    int count = count_digits(number);
    int left;

    if (count < width)
        count = width;
    for (left = count; left >= 2; left -= 2, number /= 100) {
        unsigned pair = (unsigned)(number % 100);

        at[left - 2] = (uint8_t)('0' + pair / 10);
        at[left - 1] = (uint8_t)('0' + pair % 10);
    }
    if (left == 1)
        at[0] = (uint8_t)('0' + number);
    return at + count;
}

uint8_t *put_unsigned(uint8_t *at, uint64_t number)
{
    return put_padded(at, number, 1);
}

uint8_t *put_signed(uint8_t *at, int64_t number)
{
    if (number < 0)
        *at++ = '-';
    return put_unsigned(at, magnitude_of(number));
}

/*
 * Finds the short decimals that people store, such as 19.99, without the C library. Both operands
 * of the division are exact, so it rounds just as a parser would.
 */
static bool find_short_decimal(double number, const FloatType *type, Decimal *decimal)
{
    for (int places = 0; places <= type->exact_power; places++) {
        double power = powers_of_ten[places];
        double digits = rint(number * power);

        if (digits >= powers_of_ten[type->safe_digits])
            return false;
        if (type->single ? (float)digits / (float)power == (float)number
                         : digits / power == number) {
            *decimal = (Decimal){(uint64_t)digits, -places};
            return true;
        }
    }
    return false;
}

static Decimal round_to_digits(double number, int count)
{
    char text[NUMBER_ROOM];
    const char *next = text;
    Decimal decimal = {0};

    print_to(text, sizeof(text), "%.*e", count - 1, number);
    for (; *next != 'e'; next++) {
        if (*next >= '0' && *next <= '9')
            decimal.digits = decimal.digits * 10 + (uint64_t)(*next - '0');
    }
    decimal.exponent = (int)strtol(next + 1, NULL, 10) - (count - 1);
    return decimal;
}

static bool reads_back(Decimal decimal, double number, const FloatType *type)
{
    uint8_t text[NUMBER_ROOM];
    uint8_t *at = put_unsigned(text, decimal.digits);

    *at++ = 'e';
    *put_signed(at, decimal.exponent) = '\0';
    if (type->single)
        return strtof((const char *)text, NULL) == (float)number;
    return strtod((const char *)text, NULL) == number;
}

static Decimal search_decimal(double number, const FloatType *type)
{
    int binary_exponent;
    bool power_of_two = frexp(number, &binary_exponent) == 0.5;
    int count = number < type->smallest_normal ? 1 : type->safe_digits;

    for (; count < type->full_digits; count++) {
        Decimal decimal = round_to_digits(number, count);

        if (reads_back(decimal, number, type))
            return decimal;
        /* The gap above a power of two is twice the one below, so a farther decimal may do. */
        decimal.digits++;
        if (power_of_two && reads_back(decimal, number, type))
            return decimal;
    }
    return round_to_digits(number, type->full_digits);
}

/* Writes the digits, with a point after the first `whole` of them unless that is all. */
static uint8_t *put_with_point(uint8_t *at, uint64_t digits, int count, int whole)
{
    uint8_t *end = put_padded(at, digits, count);

    if (whole == count)
        return end;
    memmove(at + whole + 1, at + whole, (size_t)(count - whole));
    at[whole] = '.';
    return end + 1;
}

static uint8_t *put_decimal(uint8_t *at, Decimal decimal, const FloatType *type)
{
    int count;
    int leading_power;

    for (; decimal.digits != 0 && decimal.digits % 10 == 0; decimal.digits /= 10)
        decimal.exponent++;
    count = count_digits(decimal.digits);
    leading_power = decimal.exponent + count - 1;
    if (leading_power < -4 || leading_power >= type->safe_digits) {
        at = put_with_point(at, decimal.digits, count, 1);
        *at++ = 'e';
        *at++ = leading_power < 0 ? '-' : '+';
        return put_padded(at, magnitude_of(leading_power), 2);
    }
    if (leading_power < 0)
        return put_with_point(at, decimal.digits, count - leading_power, 1);
    for (; decimal.exponent > 0; decimal.exponent--, count++)
        decimal.digits *= 10;
    return put_with_point(at, decimal.digits, count, leading_power + 1);
}

static uint8_t *put_float(uint8_t *at, double number, const FloatType *type)
{
    Decimal decimal;

    if (signbit(number)) {
        *at++ = '-';
        if (number == 0)
            return put_with_point(at, 0, 2, 1);
        number = -number;
    }
    if (!find_short_decimal(number, type, &decimal))
        decimal = search_decimal(number, type);
    return put_decimal(at, decimal, type);
}

uint8_t *put_float8(uint8_t *at, double number)
{
    return put_float(at, number, &float8_type);
}

uint8_t *put_float4(uint8_t *at, float number)
{
    return put_float(at, number, &float4_type);
}

static uint8_t *put_java_decimal(uint8_t *at, Decimal decimal)
{
    int count;
    int leading_power;

    for (; decimal.digits % 10 == 0; decimal.digits /= 10)
        decimal.exponent++;
    count = count_digits(decimal.digits);
    leading_power = decimal.exponent + count - 1;
    if (leading_power < -3 || leading_power >= 7) {
        at = count > 1 ? put_with_point(at, decimal.digits, count, 1)
                       : put_with_point(at, decimal.digits * 10, 2, 1);
        *at++ = 'E';
        return put_signed(at, leading_power);
    }
    if (leading_power < 0)
        return put_with_point(at, decimal.digits, count - leading_power, 1);
    for (; decimal.exponent >= 0; decimal.exponent--, count++)
        decimal.digits *= 10;
    return put_with_point(at, decimal.digits, count, leading_power + 1);
}

uint8_t *put_java_float(uint8_t *at, double number, bool single)
{
    const FloatType *type = single ? &float4_type : &float8_type;
    Decimal decimal;

    if (signbit(number))
        *at++ = '-';
    number = fabs(number);
    if (number == 0)
        return put_with_point(at, 0, 2, 1);
    if (!find_short_decimal(number, type, &decimal))
        decimal = search_decimal(number, type);
    return put_java_decimal(at, decimal);
}
