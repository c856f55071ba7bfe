/*
 * value.h
 *		Writes a Datum as a walferry.v1.Value.
 */
#ifndef WALFERRY_VALUE_H
#define WALFERRY_VALUE_H

#include "datatype/timestamp.h"

#include "decode/buffer.h"
#include "decode/settings.h"
#include "decode/value_type.h"

/* The stream counts from 1970, and PostgreSQL from 2000. */
#define UNIX_TO_POSTGRES_DAYS ((int64) POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE)
#define UNIX_TO_POSTGRES_MICROS (UNIX_TO_POSTGRES_DAYS * USECS_PER_DAY)

/* What value_write_mark() takes for VALUE_OMITTED. */
#define OMITTED_SIZE 5

typedef struct ValueWriter
{
	StringInfo buffer;
	int limit; /* give up on a value that would take the buffer past this length */
	FixedSettings *settings;
	MemoryContext print_context; /* reset after each call of an output function */
} ValueWriter;

/*
 * Appends the value as field `field`, which is below 16. The datum is neither NULL nor a pointer to
 * TOAST on disk. False if it was given up, which leaves rubbish at the end of the buffer. Headers
 * and small values may pass the limit by a few bytes.
 */
extern bool value_write(ValueWriter *writer, uint32 field, ValueType *type, Datum datum);

/* Appends a value that is only VALUE_ABSENT, VALUE_NULL, VALUE_UNCHANGED or VALUE_OMITTED. */
extern void value_write_mark(StringInfo buffer, uint32 field, ValueKind mark);

/* The size that value_write() would append, or -1 if it is found to be more than `room`. */
extern int value_measure(ValueWriter *writer, ValueType *type, Datum datum, int room);

#endif
