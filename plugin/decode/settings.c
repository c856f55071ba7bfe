/*
 * settings.c
 *		The fixed settings under which values and type names are printed.
 *
 * They are set as a function's SET clause would set them, and only in transactions that print
 * something. One that already has the right value is set all the same: a walsender can reload its
 * configuration in the middle of a transaction.
 */
#include "postgres.h"

#include "utils/guc.h"

#include "decode/settings.h"

static const struct
{
	const char *name;
	const char *value;
} fixed[] = {
	{"DateStyle", "ISO, MDY"},
	{"IntervalStyle", "postgres"},
	{"TimeZone", "UTC"},
	{"extra_float_digits", "3"},
	{"bytea_output", "hex"},
	{"lc_monetary", "C"},
	/* Unless it is listed, the caller's temporary schema comes first and can hide a type. */
	{"search_path", "pg_catalog, pg_temp"},
	{"quote_all_identifiers", "off"},
	{"xmlbinary", "base64"},
};

void
settings_fix(FixedSettings *settings)
{
	if (settings->nest_level != 0)
		return;

	settings->nest_level = NewGUCNestLevel();
	for (Size i = 0; i < lengthof(fixed); i++)
	{
		if (set_config_option(fixed[i].name, fixed[i].value, PGC_USERSET, PGC_S_SESSION,
							  GUC_ACTION_SAVE, true, ERROR, false) <= 0)
			elog(ERROR, "could not set \"%s\"", fixed[i].name);
	}
}

void
settings_restore(FixedSettings *settings)
{
	if (settings->nest_level != 0)
		AtEOXact_GUC(true, settings->nest_level);
	settings->nest_level = 0;
}
