/*
 * value_type.c
 *		How the values of a type are written, worked out once from the catalogs.
 *
 * No ALTER TYPE or ALTER DOMAIN changes what is kept here. Enum labels and the attributes of
 * composite types do change, and their output functions look those up for each value.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "decode/utf8.h"
#include "decode/value_type.h"

static const struct
{
	Oid type;
	ValueForm form;
} typed_forms[] = {
	{BOOLOID, FORM_BOOL},
	{INT2OID, FORM_INT2},
	{INT4OID, FORM_INT4},
	{INT8OID, FORM_INT8},
	{OIDOID, FORM_OID},
	{FLOAT4OID, FORM_FLOAT4},
	{FLOAT8OID, FORM_FLOAT8},
	{UUIDOID, FORM_UUID},
	{DATEOID, FORM_DATE},
	{TIMEOID, FORM_TIME},
	{TIMETZOID, FORM_TIMETZ},
	{TIMESTAMPOID, FORM_TIMESTAMP},
	{TIMESTAMPTZOID, FORM_TIMESTAMPTZ},
	{INTERVALOID, FORM_INTERVAL},
	{NUMERICOID, FORM_NUMERIC},
	{TEXTOID, FORM_TEXT},
	{VARCHAROID, FORM_TEXT},
	{BPCHAROID, FORM_TEXT},
	{NAMEOID, FORM_NAME},
	{BYTEAOID, FORM_BYTEA},
	{JSONOID, FORM_JSON},
	{JSONBOID, FORM_JSONB},
};

static ValueForm
scalar_form(Oid type)
{
	for (Size i = 0; i < lengthof(typed_forms); i++)
	{
		if (typed_forms[i].type == type)
			return typed_forms[i].form;
	}
	return FORM_LITERAL;
}

static HeapTuple
find_type(Oid type)
{
	HeapTuple tuple = SearchSysCache1(TYPEOID, ObjectIdGetDatum(type));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for type %u", type);
	return tuple;
}

static const char *
array_delimiter(Oid element)
{
	HeapTuple tuple = find_type(element);
	const char delimiter[] = {((Form_pg_type) GETSTRUCT(tuple))->typdelim, '\0'};

	ReleaseSysCache(tuple);
	return delimiter[0] == ',' ? "" : utf8_name(delimiter);
}

static ValueType *
create(Oid declared, bool is_element)
{
	HeapTuple tuple = find_type(getBaseType(declared));
	Form_pg_type type = (Form_pg_type) GETSTRUCT(tuple);
	ValueType *result = palloc0(sizeof(ValueType));

	result->form = scalar_form(type->oid);
	result->typlen = type->typlen;
	result->typbyval = type->typbyval;
	result->typalign = type->typalign;
	printer_init(&result->printer, type);

	/* int2vector, point and others have elements too, but an array's text would not cast back. */
	if (type->typoutput == F_ARRAY_OUT && OidIsValid(type->typelem) && !is_element)
	{
		result->form = FORM_ARRAY;
		result->element = create(type->typelem, true);
		result->delimiter = array_delimiter(type->typelem);
	}
	ReleaseSysCache(tuple);
	return result;
}

ValueType *
value_type_create(Oid type)
{
	return create(type, false);
}
