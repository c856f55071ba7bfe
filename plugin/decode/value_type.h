/*
 * value_type.h
 *		How the values of a type are written, worked out once from the catalogs.
 */
#ifndef WALFERRY_VALUE_TYPE_H
#define WALFERRY_VALUE_TYPE_H

#include "decode/printer.h"

/* What a Datum is read as. event.proto fixes this list: every other type is FORM_LITERAL. */
typedef enum ValueForm
{
	FORM_BOOL,
	FORM_INT2,
	FORM_INT4,
	FORM_INT8,
	FORM_OID,
	FORM_FLOAT4,
	FORM_FLOAT8,
	FORM_UUID,
	FORM_DATE,
	FORM_TIME,
	FORM_TIMETZ,
	FORM_TIMESTAMP,
	FORM_TIMESTAMPTZ,
	FORM_INTERVAL,
	FORM_NUMERIC,
	FORM_TEXT,
	FORM_NAME,
	FORM_BYTEA,
	FORM_JSON,
	FORM_JSONB,
	FORM_ARRAY,
	FORM_LITERAL
} ValueForm;

typedef struct ValueType
{
	ValueForm form;
	int16 typlen;
	bool typbyval;
	char typalign;

	/* Every type has one, for the values that its form cannot hold. */
	Printer printer;

	/* For FORM_ARRAY. An element's form is never FORM_ARRAY. */
	struct ValueType *element;
	const char *delimiter; /* empty for a comma */
} ValueType;

/* Allocated in the current memory context. A domain gives its base type's. */
extern ValueType *value_type_create(Oid type);

#endif
