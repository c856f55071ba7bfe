/*
 * printer.c
 *		Calls a type's output function, unless the text would be too large.
 *
 * A value can be stored and yet be unprintable: its text passes the 1 GB limit on an allocation,
 * printing it takes more stack than parsing it did, or it is out of the output function's range.
 * That error would come back on every attempt to read the slot. Where the size can be told
 * beforehand we do not try; elsewhere we catch the error, if the value could cause it.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "utils/fmgroids.h"
#include "utils/jsonb.h"
#include "utils/memutils.h"
#include "utils/resowner.h"
#include "utils/varbit.h"

#include "compat.h"
#include "decode/decimal.h"
#include "decode/printer.h"

/* The most text that a stored byte gives without nesting: jsonb full of the longest numerics. */
#define MAX_GROWTH ((uint64) 16384)

/* jsonb's densest waste is a small number: an entry, padding and a numeric for "0, ". */
#define JSONB_MAX_SHRINKAGE 8

/* The common types that are known to print the same under any settings. */
static bool
ignores_settings(Oid output)
{
	switch (output)
	{
		case F_JSONB_OUT:
		case F_ENUM_OUT:
		case F_BIT_OUT:
		case F_VARBIT_OUT:
		case F_INET_OUT:
		case F_CIDR_OUT:
		case F_MACADDR_OUT:
		case F_TSVECTOROUT:
			return true;
		default:
			return false;
	}
}

void
printer_init(Printer *printer, Form_pg_type type)
{
	printer->type = type->oid;
	fmgr_info(type->typoutput, &printer->output);
	printer->is_varlena = type->typlen == -1;
	printer->reads_settings = !ignores_settings(type->typoutput);
	printer->nests = type->typtype == TYPTYPE_COMPOSITE || type->typtype == TYPTYPE_RANGE ||
					 type->typtype == TYPTYPE_MULTIRANGE || type->typoutput == F_ARRAY_OUT;
}

/* Counts only strings and numbers, so a document that passes may still be too large. */
static bool
jsonb_exceeds(Jsonb *jsonb, Size room)
{
	JsonbIterator *iterator = JsonbIteratorInit(&jsonb->root);
	JsonbIteratorToken token;
	JsonbValue value;
	Size size = 0;

	while (size <= room && (token = JsonbIteratorNext(&iterator, &value, false)) != WJB_DONE)
	{
		Decimal decimal;

		CHECK_FOR_INTERRUPTS();
		if (token != WJB_KEY && token != WJB_VALUE && token != WJB_ELEM)
			continue;
		if (value.type == jbvString)
			size += value.val.string.len;
		else if (value.type == jbvNumeric)
		{
			decimal_read(&decimal, (struct varlena *) value.val.numeric);
			size += decimal_text_size(&decimal);
		}
	}
	return size > room;
}

/* Whether the text is sure to be longer than `room`. May replace the datum by a detoasted one. */
static bool
surely_exceeds(const Printer *printer, Datum *datum, uint64 stored, Size room)
{
	if (printer->type == BITOID || printer->type == VARBITOID)
	{
		uint64 bytes = stored - VARHDRSZ - VARBITHDRSZ;

		return bytes > 0 && (bytes - 1) * BITS_PER_BYTE > room;
	}
	if (printer->type != JSONBOID || stored * MAX_GROWTH <= room)
		return false;
	if (stored / JSONB_MAX_SHRINKAGE > room)
		return true;
	*datum = PointerGetDatum(PG_DETOAST_DATUM(*datum));
	return jsonb_exceeds(DatumGetJsonbP(*datum), room);
}

/* Whether the value itself is at fault, so that no repair of the server would get past it. */
static bool
is_value_error(const ErrorData *error)
{
	/* palloc() has no error code for this. Its message is not translated. */
	static const char too_large[] = "invalid memory alloc request size";

	return ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_PROGRAM_LIMIT_EXCEEDED ||
		   error->sqlerrcode == ERRCODE_DATETIME_VALUE_OUT_OF_RANGE ||
		   (error->message != NULL && strncmp(error->message, too_large, strlen(too_large)) == 0);
}

/* The subtransaction releases whatever the output function held when it failed. */
static char *
print_in_subtransaction(Printer *printer, Datum datum)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	char *volatile text = NULL;
	ErrorData *volatile error = NULL;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(context);
	PG_TRY();
	{
		text = OutputFunctionCall(&printer->output, datum);
		ReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;

	if (error != NULL && !is_value_error(error))
		ReThrowError(error);
	return text;
}

char *
printer_print(Printer *printer, Datum datum, Size room, FixedSettings *settings)
{
	uint64 stored = printer->is_varlena ? toast_raw_datum_size(datum) : 0;

	if (surely_exceeds(printer, &datum, stored, room))
		return NULL;
	if (printer->reads_settings)
		settings_fix(settings);
	if (printer->nests || stored * MAX_GROWTH > MaxAllocSize / 2)
		return print_in_subtransaction(printer, datum);
	return OutputFunctionCall(&printer->output, datum);
}
