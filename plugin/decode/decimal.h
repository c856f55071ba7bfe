/*
 * decimal.h
 *		The text of a numeric, as numeric_out() gives it, without allocating.
 */
#ifndef WALFERRY_DECIMAL_H
#define WALFERRY_DECIMAL_H

/* A view of a stored numeric. */
typedef struct Decimal
{
	const char *special; /* the text of NaN or an infinity; if set, the rest is not */
	bool negative;
	int weight;         /* the first group counts 10000^weight */
	int scale;          /* digits after the point */
	int ngroups;        /* of four digits; those beyond are zero */
	const char *groups; /* int16s, possibly unaligned */
} Decimal;

/* `numeric` may have a short header, but must be neither compressed nor external. */
extern void decimal_read(Decimal *decimal, const struct varlena *numeric);

extern int decimal_text_size(const Decimal *decimal);

/* Writes exactly decimal_text_size() bytes, and returns their end. */
extern uint8 *decimal_print(const Decimal *decimal, uint8 *out);

#endif
