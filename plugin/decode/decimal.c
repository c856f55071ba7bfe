/*
 * decimal.c
 *		The text of a numeric, as numeric_out() gives it, without allocating.
 *
 * The layout is private to the server's numeric.c, but it is an on-disk format, which pg_upgrade
 * keeps from changing. Reading it also tells the size of the text beforehand, which matters because
 * eight bytes can print as 131072 digits.
 */
#include "postgres.h"

#include "compat.h"
#include "decode/decimal.h"

#define GROUP_DIGITS 4

/* The top two bits of the first word tell the form. */
#define FORM_MASK 0xC000
#define FORM_LONG_NEGATIVE 0x4000
#define FORM_SHORT 0x8000
#define FORM_SPECIAL 0xC000

#define SPECIAL_MASK 0xF000
#define SPECIAL_INFINITY 0xD000
#define SPECIAL_MINUS_INFINITY 0xF000

#define SHORT_NEGATIVE 0x2000
#define SHORT_SCALE_MASK 0x1F80
#define SHORT_SCALE_SHIFT 7
#define SHORT_WEIGHT_SIGN 0x0040
#define SHORT_WEIGHT_MASK 0x003F

/* The long form has its weight in a second word. */
#define LONG_SCALE_MASK 0x3FFF

static inline int16
word_at(const char *words, int index)
{
	int16 word;

	memcpy(&word, words + index * sizeof(word), sizeof(word));
	return word;
}

static inline int
group_at(const Decimal *decimal, int index)
{
	return index >= 0 && index < decimal->ngroups ? word_at(decimal->groups, index) : 0;
}

void
decimal_read(Decimal *decimal, const struct varlena *numeric)
{
	const char *words = VARDATA_ANY(numeric);
	int header = (uint16) word_at(words, 0);
	int header_words = 1;

	*decimal = (Decimal){0};
	if ((header & FORM_MASK) == FORM_SPECIAL)
	{
		if ((header & SPECIAL_MASK) == SPECIAL_INFINITY)
			decimal->special = "Infinity";
		else if ((header & SPECIAL_MASK) == SPECIAL_MINUS_INFINITY)
			decimal->special = "-Infinity";
		else
			decimal->special = "NaN";
	}
	else if ((header & FORM_MASK) == FORM_SHORT)
	{
		decimal->negative = (header & SHORT_NEGATIVE) != 0;
		decimal->scale = (header & SHORT_SCALE_MASK) >> SHORT_SCALE_SHIFT;
		decimal->weight = (header & SHORT_WEIGHT_MASK) - (header & SHORT_WEIGHT_SIGN);
	}
	else
	{
		decimal->negative = (header & FORM_MASK) == FORM_LONG_NEGATIVE;
		decimal->scale = header & LONG_SCALE_MASK;
		decimal->weight = word_at(words, 1);
		header_words = 2;
	}
	decimal->groups = words + header_words * sizeof(int16);
	decimal->ngroups = (int) (VARSIZE_ANY_EXHDR(numeric) / sizeof(int16)) - header_words;
}

/* The first group before the point is printed without leading zeros. */
static inline int
leading_digits(const Decimal *decimal)
{
	int group = group_at(decimal, 0);

	return 1 + (group >= 10) + (group >= 100) + (group >= 1000);
}

int
decimal_text_size(const Decimal *decimal)
{
	int size = decimal->negative ? 1 : 0;

	if (decimal->special != NULL)
		return (int) strlen(decimal->special);
	size += decimal->weight < 0 ? 1 : leading_digits(decimal) + decimal->weight * GROUP_DIGITS;
	return decimal->scale > 0 ? size + 1 + decimal->scale : size;
}

/* Prints the digits of a group from place `from` up to place `to`. */
static inline uint8 *
print_group(uint8 *out, unsigned group, int from, int to)
{
	const uint8 digits[GROUP_DIGITS] = {group / 1000 % 10, group / 100 % 10, group / 10 % 10,
										group % 10};

	for (int i = from; i < to; i++)
		*out++ = '0' + digits[i];
	return out;
}

uint8 *
decimal_print(const Decimal *decimal, uint8 *out)
{
	if (decimal->special != NULL)
	{
		for (const char *c = decimal->special; *c != '\0'; c++)
			*out++ = *c;
		return out;
	}

	if (decimal->negative)
		*out++ = '-';
	if (decimal->weight < 0)
		*out++ = '0';
	for (int i = 0; i <= decimal->weight; i++)
	{
		int from = i == 0 ? GROUP_DIGITS - leading_digits(decimal) : 0;

		out = print_group(out, group_at(decimal, i), from, GROUP_DIGITS);
	}

	if (decimal->scale > 0)
		*out++ = '.';
	for (int i = decimal->weight + 1, left = decimal->scale; left > 0; i++, left -= GROUP_DIGITS)
		out = print_group(out, group_at(decimal, i), 0, Min(left, GROUP_DIGITS));
	return out;
}
