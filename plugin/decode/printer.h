/*
 * printer.h
 *		Calls a type's output function, unless the text would be too large.
 */
#ifndef WALFERRY_PRINTER_H
#define WALFERRY_PRINTER_H

#include "catalog/pg_type.h"
#include "fmgr.h"

#include "decode/settings.h"

typedef struct Printer
{
	Oid type;
	FmgrInfo output;
	bool is_varlena;
	bool reads_settings;
	bool nests; /* holds other values, and doubles their quotes at each level */
} Printer;

/* `type` is not a domain. The printer lives as long as the current memory context. */
extern void printer_init(Printer *printer, Form_pg_type type);

/*
 * The text in the database's encoding, or NULL if it was found to be longer than `room` or to be
 * unprintable. A longer text may still be returned. Leaks into the current memory context.
 */
extern char *printer_print(Printer *printer, Datum datum, Size room, FixedSettings *settings);

#endif
