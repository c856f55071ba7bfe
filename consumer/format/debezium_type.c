#include "format/debezium_type.h"

#include <stdlib.h>

#include "base/json_text.h"
#include "base/text.h"

#define DATA "io.debezium.data."
#define TIME "io.debezium.time."
#define DECIMAL "org.apache.kafka.connect.data.Decimal"

enum { MILLI_DIGITS = 3, MICRO_DIGITS = 6, MONEY_SCALE = 2, MAX_MODIFIER = 100000000 };

typedef struct KnownType {
    const char *name; /* as format_type() has it, less modifiers; an extension's after a dot */
    Shape shape;
    ValueKind kind;
    const char *connect_type;
    const char *logical_name;
    const char *generated;
} KnownType;

static const KnownType known_types[] = {
    {"boolean", SHAPE_BOOLEAN, VALUE_BOOLEAN, "boolean", NULL, "f"},
    {"smallint", SHAPE_INTEGER, VALUE_INTEGER, "int16", NULL, "0"},
    {"integer", SHAPE_INTEGER, VALUE_INTEGER, "int32", NULL, "0"},
    {"bigint", SHAPE_INTEGER, VALUE_INTEGER, "int64", NULL, "0"},
    {"oid", SHAPE_INTEGER, VALUE_INTEGER, "int64", NULL, NULL},
    {"real", SHAPE_FLOAT, VALUE_FLOAT4, "float", NULL, "0"},
    {"double precision", SHAPE_FLOAT, VALUE_FLOAT8, "double", NULL, "0"},
    {"numeric", SHAPE_DECIMAL, VALUE_NUMERIC, "bytes", DECIMAL, "0"},
    {"money", SHAPE_DECIMAL, VALUE_LITERAL, "bytes", DECIMAL, NULL},
    {"text", SHAPE_STRING, VALUE_TEXT, "string", NULL, ""},
    {"character varying", SHAPE_STRING, VALUE_TEXT, "string", NULL, ""},
    {"character", SHAPE_STRING, VALUE_TEXT, "string", NULL, ""},
    {"bpchar", SHAPE_STRING, VALUE_TEXT, "string", NULL, ""},
    {"bytea", SHAPE_BYTES, VALUE_BYTEA, "bytes", NULL, NULL},
    {"bit", SHAPE_BITS, VALUE_LITERAL, "bytes", DATA "Bits", "0"},
    {"bit varying", SHAPE_BITS, VALUE_LITERAL, "bytes", DATA "Bits", "0"},
    {"uuid", SHAPE_UUID, VALUE_UUID, "string", DATA "Uuid", "00000000-0000-0000-0000-000000000000"},
    {"json", SHAPE_STRING, VALUE_JSON, "string", DATA "Json", "{}"},
    {"jsonb", SHAPE_STRING, VALUE_JSON, "string", DATA "Json", "{}"},
    {"xml", SHAPE_STRING, VALUE_LITERAL, "string", DATA "Xml", ""},
    {"tsvector", SHAPE_STRING, VALUE_LITERAL, "string", DATA "Tsvector", NULL},
    {"point", SHAPE_POINT, VALUE_LITERAL, "struct", DATA "geometry.Point", NULL},
    {"date", SHAPE_DATE, VALUE_DATE, "int32", TIME "Date", "1970-01-01"},
    {"time without time zone", SHAPE_MICROS, VALUE_TIME, "int64", TIME "MicroTime", "00:00:00"},
    {"time with time zone", SHAPE_ZONED_TIME, VALUE_TIMETZ, "string", TIME "ZonedTime", NULL},
    {"timestamp without time zone", SHAPE_MICROS, VALUE_TIMESTAMP, "int64", TIME "MicroTimestamp",
     "1970-01-01 00:00:00"},
    {"timestamp with time zone", SHAPE_ZONED_TIMESTAMP, VALUE_TIMESTAMPTZ, "string",
     TIME "ZonedTimestamp", "1970-01-01 00:00:00+00"},
    {"interval", SHAPE_DURATION, VALUE_INTERVAL, "int64", TIME "MicroDuration", "00:00:00"},
    {".hstore", SHAPE_HSTORE, VALUE_LITERAL, "string", DATA "Json", NULL},
    {".ltree", SHAPE_STRING, VALUE_LITERAL, "string", DATA "Ltree", NULL},
};

static const KnownType enum_type = {"", SHAPE_STRING, VALUE_LITERAL, "string", DATA "Enum", ""};
static const KnownType other_type = {"", SHAPE_STRING, VALUE_LITERAL, "string", NULL, NULL};

static const KnownType *find_type(const char *name)
{
    const char *dot = strrchr(name, '.');

    if (dot != NULL)
        name = dot;
    else if (starts_with(name, "interval "))
        name = "interval";
    for (size_t i = 0; i < LENGTH_OF(known_types); i++) {
        if (strcmp(known_types[i].name, name) == 0)
            return &known_types[i];
    }
    return &other_type;
}

static int32_t read_modifier(char *text, char **end)
{
    long number = strtol(text, end, 10);

    return number < -MAX_MODIFIER || number > MAX_MODIFIER ? 0 : (int32_t)number;
}

/* Takes the brackets and "(precision,scale)" out of the name. */
static void take_modifiers(char *name, DebeziumType *type)
{
    size_t length = strlen(name);
    char *open;
    char *end;

    type->is_array = length >= 2 && strcmp(name + length - 2, "[]") == 0;
    if (type->is_array)
        name[length - 2] = '\0';
    open = strchr(name, '(');
    if (open == NULL || strchr(name, '.') != NULL)
        return;
    type->precision = read_modifier(open + 1, &end);
    if (*end == ',')
        type->scale = read_modifier(end + 1, &end);
    if (*end == ')')
        memmove(open, end + 1, strlen(end + 1) + 1);
}

static void apply_modifiers(DebeziumType *type)
{
    if (type->shape == SHAPE_DECIMAL && type->kind == VALUE_LITERAL) {
        type->scale = MONEY_SCALE;
    } else if (type->shape == SHAPE_DECIMAL && type->precision < 0) {
        type->shape = SHAPE_VARIABLE_DECIMAL;
        type->connect_type = "struct";
        type->logical_name = DATA "VariableScaleDecimal";
    } else if (type->shape == SHAPE_BITS && type->precision == 1) {
        type->shape = SHAPE_BOOLEAN;
        type->connect_type = "boolean";
        type->logical_name = NULL;
    } else if (type->shape == SHAPE_MICROS && type->precision >= 0 &&
               type->precision <= MILLI_DIGITS) {
        type->shape = SHAPE_MILLIS;
        type->connect_type = type->kind == VALUE_TIME ? "int32" : "int64";
        type->logical_name = type->kind == VALUE_TIME ? TIME "Time" : TIME "Timestamp";
    } else if (type->shape == SHAPE_ZONED_TIMESTAMP &&
               (type->precision < 0 || type->precision > MICRO_DIGITS)) {
        type->precision = MICRO_DIGITS;
    }
}

DebeziumType debezium_type_of(const ColumnDetail *detail)
{
    DebeziumType type = {.precision = -1};
    char *name = xstrdup(detail->base_type);
    const KnownType *known;

    take_modifiers(name, &type);
    known = detail->labels != NULL ? &enum_type : find_type(name);
    free(name);
    type.shape = known->shape;
    type.kind = known->kind;
    type.connect_type = known->connect_type;
    type.logical_name = known->logical_name;
    type.generated = type.is_array ? NULL : known->generated;
    apply_modifiers(&type);
    return type;
}

static void add_struct_fields(Buffer *out, Shape shape)
{
    if (shape == SHAPE_VARIABLE_DECIMAL)
        buffer_add_text(out,
                        ",\"fields\":[{\"type\":\"int32\",\"optional\":false,\"field\":\"scale\"},"
                        "{\"type\":\"bytes\",\"optional\":false,\"field\":\"value\"}]");
    else if (shape == SHAPE_POINT)
        buffer_add_text(out,
                        ",\"fields\":[{\"type\":\"double\",\"optional\":false,\"field\":\"x\"},"
                        "{\"type\":\"double\",\"optional\":false,\"field\":\"y\"},"
                        "{\"type\":\"bytes\",\"optional\":true,\"field\":\"wkb\"},"
                        "{\"type\":\"int32\",\"optional\":true,\"field\":\"srid\"}]");
}

static void add_particulars(Buffer *out, const DebeziumType *type, const char *labels)
{
    if (labels != NULL) {
        buffer_add_text(out, ",\"parameters\":{\"allowed\":");
        json_add_name(out, bytes_of(labels));
        buffer_add_char(out, '}');
    } else if (type->shape == SHAPE_VARIABLE_DECIMAL) {
        buffer_add_text(out, ",\"doc\":\"Variable scaled decimal\"");
    } else if (type->shape == SHAPE_POINT) {
        buffer_add_text(out, ",\"doc\":\"Geometry (POINT)\"");
    } else if (type->shape == SHAPE_BITS) {
        buffer_printf(out, ",\"parameters\":{\"length\":\"%d\"}",
                      type->precision < 0 ? INT32_MAX : type->precision);
    } else if (type->shape == SHAPE_DECIMAL) {
        buffer_printf(out, ",\"parameters\":{\"scale\":\"%d\"", type->scale);
        if (type->precision >= 0)
            buffer_printf(out, ",\"connect.decimal.precision\":\"%d\"", type->precision);
        buffer_add_char(out, '}');
    }
}

static void add_optional(Buffer *out, bool optional)
{
    buffer_add_text(out, ",\"optional\":");
    json_add_boolean(out, optional);
}

void debezium_open_schema(Buffer *out, const DebeziumType *type, const char *labels, bool optional)
{
    if (type->is_array)
        buffer_add_text(out, "{\"type\":\"array\",\"items\":");
    buffer_printf(out, "{\"type\":\"%s\"", type->connect_type);
    add_struct_fields(out, type->shape);
    add_optional(out, optional || type->is_array);
    if (type->logical_name != NULL) {
        buffer_printf(out, ",\"name\":\"%s\",\"version\":1", type->logical_name);
        add_particulars(out, type, labels);
    }
    if (type->is_array) {
        buffer_add_char(out, '}');
        add_optional(out, optional);
    }
}
