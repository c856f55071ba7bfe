#include "format/debezium/type.h"

#include "base/json_text.h"

#define DATA "io.debezium.data."
#define TIME "io.debezium.time."
#define CONNECT "org.apache.kafka.connect.data."
#define DECIMAL CONNECT "Decimal"

enum { MILLI_DIGITS = 3, MICRO_DIGITS = 6, MONEY_SCALE = 2 };

/* PostgreSQL's FirstGenbkiObjectId and VARHDRSZ. */
enum { FIRST_OTHER_OID = 10000, NUMERIC_MODIFIER_OFFSET = 4 };

typedef struct KnownType {
    const char *name; /* pg_type.typname */
    Shape shape;
    ValueKind kind;
    const char *connect_type;
    const char *logical_name;
    const char *generated;
} KnownType;

static const KnownType built_in_types[] = {
    {"bool", SHAPE_BOOLEAN, VALUE_BOOLEAN, "boolean", NULL, "f"},
    {"int2", SHAPE_INTEGER, VALUE_INTEGER, "int16", NULL, "0"},
    {"int4", SHAPE_INTEGER, VALUE_INTEGER, "int32", NULL, "0"},
    {"int8", SHAPE_INTEGER, VALUE_INTEGER, "int64", NULL, "0"},
    {"oid", SHAPE_INTEGER, VALUE_INTEGER, "int64", NULL, NULL},
    {"float4", SHAPE_FLOAT, VALUE_FLOAT4, "float", NULL, "0"},
    {"float8", SHAPE_FLOAT, VALUE_FLOAT8, "double", NULL, "0"},
    {"numeric", SHAPE_DECIMAL, VALUE_NUMERIC, "bytes", DECIMAL, "0"},
    {"money", SHAPE_DECIMAL, VALUE_LITERAL, "bytes", DECIMAL, NULL},
    {"text", SHAPE_STRING, VALUE_TEXT, "string", NULL, ""},
    {"varchar", SHAPE_STRING, VALUE_TEXT, "string", NULL, ""},
    {"bpchar", SHAPE_STRING, VALUE_TEXT, "string", NULL, ""},
    {"bytea", SHAPE_BYTES, VALUE_BYTEA, "bytes", NULL, NULL},
    {"bit", SHAPE_BITS, VALUE_LITERAL, "bytes", DATA "Bits", "0"},
    {"varbit", SHAPE_BITS, VALUE_LITERAL, "bytes", DATA "Bits", "0"},
    {"uuid", SHAPE_UUID, VALUE_UUID, "string", DATA "Uuid", "00000000-0000-0000-0000-000000000000"},
    {"json", SHAPE_STRING, VALUE_JSON, "string", DATA "Json", "{}"},
    {"jsonb", SHAPE_STRING, VALUE_JSON, "string", DATA "Json", "{}"},
    {"xml", SHAPE_STRING, VALUE_LITERAL, "string", DATA "Xml", ""},
    {"tsvector", SHAPE_STRING, VALUE_LITERAL, "string", DATA "Tsvector", NULL},
    {"point", SHAPE_POINT, VALUE_LITERAL, "struct", DATA "geometry.Point", NULL},
    {"date", SHAPE_DATE, VALUE_DATE, "int32", TIME "Date", "1970-01-01"},
    {"time", SHAPE_MICROS, VALUE_TIME, "int64", TIME "MicroTime", "00:00:00"},
    {"timetz", SHAPE_ZONED_TIME, VALUE_TIMETZ, "string", TIME "ZonedTime", NULL},
    {"timestamp", SHAPE_MICROS, VALUE_TIMESTAMP, "int64", TIME "MicroTimestamp",
     "1970-01-01 00:00:00"},
    {"timestamptz", SHAPE_ZONED_TIMESTAMP, VALUE_TIMESTAMPTZ, "string", TIME "ZonedTimestamp",
     "1970-01-01 00:00:00+00"},
    {"interval", SHAPE_DURATION, VALUE_INTERVAL, "int64", TIME "MicroDuration", "00:00:00"},
};

static const KnownType extension_types[] = {
    {"hstore", SHAPE_HSTORE, VALUE_LITERAL, "string", DATA "Json", NULL},
    {"ltree", SHAPE_STRING, VALUE_LITERAL, "string", DATA "Ltree", NULL},
};

static const KnownType enum_type = {"", SHAPE_STRING, VALUE_LITERAL, "string", DATA "Enum", ""};
static const KnownType other_type = {"", SHAPE_STRING, VALUE_LITERAL, "string", NULL, NULL};

/* A type of the user's may share its name with a built-in one, but is not taken for that. */
static const KnownType *find_type(const ColumnDetails *details)
{
    bool is_built_in = details->base_id != 0 && details->base_id < FIRST_OTHER_OID;
    const KnownType *types = is_built_in ? built_in_types : extension_types;
    size_t count = is_built_in ? LENGTH_OF(built_in_types) : LENGTH_OF(extension_types);

    if (details->is_enum)
        return &enum_type;
    /* A bit with no length, which only CREATE TABLE AS or quotes can declare, is sent as text. */
    if (strcmp(details->base_name, "bit") == 0 && details->base_modifier < 0)
        return &other_type;
    for (size_t i = 0; i < count; i++) {
        if (strcmp(types[i].name, details->base_name) == 0)
            return &types[i];
    }
    return &other_type;
}

/*
 * The modifier of a bit string or a time is its length or precision. That of a numeric holds the
 * precision in its upper half, and a signed scale in its lowest eleven bits.
 */
static void read_modifier(int32_t modifier, DebeziumType *type)
{
    type->precision = -1;
    if (type->kind == VALUE_NUMERIC && modifier >= NUMERIC_MODIFIER_OFFSET) {
        modifier -= NUMERIC_MODIFIER_OFFSET;
        type->precision = modifier >> 16;
        type->scale = ((modifier & 0x7ff) ^ 0x400) - 0x400;
    } else if (type->shape != SHAPE_DECIMAL && modifier >= 0) {
        type->precision = modifier;
    }
}

static void reshape(DebeziumType *type, Shape shape, const char *connect_type, const char *name)
{
    type->shape = shape;
    type->connect_type = connect_type;
    type->logical_name = name;
}

static void apply_modifiers(DebeziumType *type)
{
    if (type->shape == SHAPE_DECIMAL && type->kind == VALUE_LITERAL) {
        type->scale = MONEY_SCALE;
    } else if (type->shape == SHAPE_DECIMAL && type->precision < 0) {
        reshape(type, SHAPE_VARIABLE_DECIMAL, "struct", DATA "VariableScaleDecimal");
    } else if (type->shape == SHAPE_BITS && type->precision == 1) {
        reshape(type, SHAPE_BOOLEAN, "boolean", NULL);
    } else if (type->shape == SHAPE_MICROS && type->precision >= 0 &&
               type->precision <= MILLI_DIGITS) {
        reshape(type, SHAPE_MILLIS, type->kind == VALUE_TIME ? "int32" : "int64",
                type->kind == VALUE_TIME ? TIME "Time" : TIME "Timestamp");
    } else if (type->shape == SHAPE_ZONED_TIMESTAMP &&
               (type->precision < 0 || type->precision > MICRO_DIGITS)) {
        type->precision = MICRO_DIGITS;
    }
}

static void apply_decimal_mode(DebeziumType *type, DecimalMode mode)
{
    if (type->shape != SHAPE_DECIMAL && type->shape != SHAPE_VARIABLE_DECIMAL)
        return;
    if (mode == DECIMALS_DOUBLE)
        reshape(type, SHAPE_DECIMAL_AS_DOUBLE, "double", NULL);
    else if (mode == DECIMALS_STRING)
        reshape(type, SHAPE_DECIMAL_AS_TEXT, "string", NULL);
}

static void apply_time_mode(DebeziumType *type, TimeMode mode)
{
    bool is_time = type->kind == VALUE_TIME;

    if (type->kind == VALUE_DATE && mode == TIMES_CONNECT)
        reshape(type, SHAPE_DATE, "int32", CONNECT "Date");
    else if (type->kind == VALUE_DATE && mode == TIMES_ISO_STRING)
        reshape(type, SHAPE_ISO_TEXT, "string", TIME "IsoDate");
    if (!is_time && type->kind != VALUE_TIMESTAMP)
        return;
    if (mode == TIMES_CONNECT)
        reshape(type, SHAPE_CUT_TO_MILLIS, is_time ? "int32" : "int64",
                is_time ? CONNECT "Time" : CONNECT "Timestamp");
    else if (mode == TIMES_ISO_STRING)
        reshape(type, SHAPE_ISO_TEXT, "string", is_time ? TIME "IsoTime" : TIME "IsoTimestamp");
    else if (mode == TIMES_MICROS || (mode == TIMES_ADAPTIVE_MICROS && is_time))
        reshape(type, SHAPE_MICROS, "int64", is_time ? TIME "MicroTime" : TIME "MicroTimestamp");
    else if (mode == TIMES_NANOS)
        reshape(type, SHAPE_NANOS, "int64", is_time ? TIME "NanoTime" : TIME "NanoTimestamp");
}

DebeziumType debezium_type_of(const ColumnDetails *details, const SinkConfig *config)
{
    const KnownType *known = find_type(details);
    DebeziumType type = {.shape = known->shape,
                         .is_array = details->is_array,
                         .kind = known->kind,
                         .connect_type = known->connect_type,
                         .logical_name = known->logical_name,
                         .generated = details->is_array ? NULL : known->generated};

    type.can_mislead = type.kind == VALUE_DATE || type.kind == VALUE_TIME ||
                       type.kind == VALUE_TIMESTAMP || type.kind == VALUE_INTERVAL;
    read_modifier(details->base_modifier, &type);
    apply_modifiers(&type);
    if (format_traits[config->format].has_connect_types) {
        apply_decimal_mode(&type, (DecimalMode)config->decimals);
        apply_time_mode(&type, (TimeMode)config->times);
    }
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

static void add_particulars(Buffer *out, const DebeziumType *type, const ColumnDetails *details)
{
    if (details->is_enum) {
        Buffer labels = {0};

        for (size_t i = 0; i < details->n_labels; i++)
            buffer_printf(&labels, "%s%s", i > 0 ? "," : "", details->labels[i]);
        buffer_add_text(out, ",\"parameters\":{\"allowed\":");
        json_add_name(out, bytes_of(buffer_text(&labels)));
        buffer_add_char(out, '}');
        buffer_free(&labels);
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

void debezium_open_schema(Buffer *out, const DebeziumType *type, const ColumnDetails *details,
                          bool optional)
{
    if (type->is_array)
        buffer_add_text(out, "{\"type\":\"array\",\"items\":");
    buffer_printf(out, "{\"type\":\"%s\"", type->connect_type);
    add_struct_fields(out, type->shape);
    add_optional(out, optional || type->is_array);
    if (type->logical_name != NULL) {
        buffer_printf(out, ",\"name\":\"%s\",\"version\":1", type->logical_name);
        add_particulars(out, type, details);
    }
    if (type->is_array) {
        buffer_add_char(out, '}');
        add_optional(out, optional);
    }
}
