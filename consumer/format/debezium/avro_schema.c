#include "format/debezium/avro.h"

#include <jansson.h>
#include <stdlib.h>

#include "base/json_tree.h"
#include "base/text.h"
#include "format/base64.h"
#include "format/debezium/emit.h"
#include "format/flat.h"
#include "format/json_value.h"
#include "format/schemas.h"

#define CONNECT "org.apache.kafka.connect.data."

/* Confluent's converter gives a decimal this precision if it has none. */
enum { DEFAULT_PRECISION = 64 };

/* Java counts in UTF-16, so a character of four bytes is two units. */
static void add_replacement(Buffer *out, NameMode mode, const uint8_t *at, size_t length)
{
    uint32_t code = length == 1 ? *at : *at & (0x7fU >> length);
    uint32_t units[2];

    for (size_t i = 1; i < length; i++)
        code = code << 6 | (at[i] & 0x3f);
    units[0] = length < 4 ? code : 0xd800 + ((code - 0x10000) >> 10);
    units[1] = 0xdc00 + (code & 0x3ff);
    for (size_t i = 0; i < (length < 4 ? 1 : 2); i++) {
        if (mode == NAMES_AVRO)
            buffer_add_char(out, '_');
        else
            buffer_printf(out, "_u%04x", units[i]);
    }
}

/* These are Debezium's rules. The result is for free(). */
static char *adjust_name(const char *name, NameMode mode, bool has_parts)
{
    Buffer out = {0};
    bool is_first = true;

    for (size_t left = strlen(name), length; left > 0; name += length, left -= length) {
        bool is_digit = *name >= '0' && *name <= '9';
        bool is_dot = has_parts && *name == '.';
        bool is_valid = (*name >= 'a' && *name <= 'z') || (*name >= 'A' && *name <= 'Z') ||
                        is_dot || (*name == '_' && mode == NAMES_AVRO) || (is_digit && !is_first);

        length = utf8_character_length((const uint8_t *)name, left);
        length = length > 0 ? length : 1;
        if (mode == NAMES_NONE || is_valid)
            buffer_add(&out, name, length);
        else if (is_digit && mode == NAMES_AVRO)
            buffer_printf(&out, "_%c", *name);
        else
            add_replacement(&out, mode, (const uint8_t *)name, length);
        is_first = is_dot;
    }
    return buffer_take_text(&out);
}

typedef struct Taken {
    char *name; /* first, for NameMap */
    const char *column;
} Taken;

/*
 * Two columns with one name are refused. Any name that told them apart would depend on the other
 * columns, so a migration could move a column's values into another's field.
 */
char **avro_field_names(const SinkConfig *config, const Table *table, Error *error)
{
    FlatExtras extras = config->flatten ? flat_extras_of(config) : (FlatExtras){0};
    size_t count = table->column_count + extras.count + extras.marks_deletes;
    char **names = xcalloc(table->column_count, sizeof(char *));
    NameMap all = {0};
    bool ok = true;

    for (size_t i = 0; ok && i < count; i++) {
        bool is_column = i < table->column_count;
        const char *own =
            is_column ? table->columns[i].name : flat_extra_name(&extras, i - table->column_count);
        Taken *taken;

        if (is_column)
            names[i] = adjust_name(own, (NameMode)config->field_names, false);
        taken = name_map_obtain(&all, is_column ? names[i] : own, sizeof(*taken));
        if (taken->column != NULL)
            ok = fail(
                error, ERROR_OPERATOR,
                "\"%s\" and \"%s\" of table \"%s\".\"%s\" would both be the Avro field \"%s\"; "
                "set sink.field_names = avro_unicode, which gives every column a name of its "
                "own, or list one in source.exclude_columns",
                taken->column, own, table->schema, table->name, taken->name);
        taken->column = own;
    }
    name_map_clear(&all);
    for (size_t i = 0; !ok && i < table->column_count; i++)
        free(names[i]);
    if (!ok)
        free(names);
    return ok ? names : NULL;
}

typedef struct SchemaWriter {
    Buffer out;
    NameMode mode;
    NameMap defined; /* the records that have been spelled out */
} SchemaWriter;

static const char *text_of(const json_t *object, const char *member)
{
    const char *text = json_string_value(json_object_get(object, member));

    return text != NULL ? text : "";
}

/* Jansson escapes what Jackson does, and in the same way. */
static void add_json(Buffer *out, const char *member, const json_t *value)
{
    char *text;

    if (value == NULL)
        return;
    text = allocated(json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY));
    buffer_printf(out, "%s%s", member, text);
    free(text);
}

/* The default of bytes is a string whose characters are those bytes. */
static void add_default(Buffer *out, const char *member, const json_t *schema)
{
    const json_t *value = json_object_get(schema, "default");
    Buffer bytes = {0};
    Buffer text = {0};

    if (json_is_real(value)) {
        buffer_add_text(out, member);
        emit_float((Emitter){out, false}, json_real_value(value), false);
    } else if (value != NULL && strcmp(text_of(schema, "type"), "bytes") == 0 &&
               base64_decode(&bytes, bytes_of(text_of(schema, "default")))) {
        json_t *string;

        for (size_t i = 0; i < bytes.size; i++) {
            if (bytes.data[i] >= 0x80)
                buffer_add_char(&text, (char)(0xc0 | bytes.data[i] >> 6));
            buffer_add_char(&text,
                            (char)(bytes.data[i] >= 0x80 ? bytes.data[i] & 0xbf : bytes.data[i]));
        }
        string = allocated(json_stringn(buffer_text(&text), text.size));
        add_json(out, member, string);
        json_decref(string);
    } else {
        add_json(out, member, value);
    }
    buffer_free(&bytes);
    buffer_free(&text);
}

/* Adds what Avro has no place of its own for. `name` may be empty. */
static void add_properties(Buffer *out, const json_t *schema, const char *name)
{
    add_json(out, MEMBER("connect.doc"), json_object_get(schema, "doc"));
    add_json(out, MEMBER("connect.version"), json_object_get(schema, "version"));
    add_json(out, MEMBER("connect.parameters"), json_object_get(schema, "parameters"));
    add_default(out, MEMBER("connect.default"), schema);
    if (*name != '\0')
        add_name(out, MEMBER("connect.name"), name);
}

static const char *avro_type_of(const char *connect_type)
{
    if (strcmp(connect_type, "int16") == 0 || strcmp(connect_type, "int32") == 0)
        return "int";
    return strcmp(connect_type, "int64") == 0 ? "long" : connect_type;
}

/* Returns NULL if Avro has no logical type for Kafka Connect's of this name. */
static const char *logical_type_of(const char *connect_name)
{
    static const struct {
        const char *connect;
        const char *avro;
    } types[] = {{CONNECT "Decimal", "decimal"},
                 {CONNECT "Date", "date"},
                 {CONNECT "Time", "time-millis"},
                 {CONNECT "Timestamp", "timestamp-millis"}};

    for (size_t i = 0; i < LENGTH_OF(types); i++) {
        if (strcmp(types[i].connect, connect_name) == 0)
            return types[i].avro;
    }
    return NULL;
}

static void add_primitive(Buffer *out, const json_t *schema)
{
    const json_t *parameters = json_object_get(schema, "parameters");
    const char *own_type = text_of(schema, "type");
    const char *type = avro_type_of(own_type);
    const char *name = text_of(schema, "name");
    const char *logical_type = logical_type_of(name);
    long scale = strtol(text_of(parameters, "scale"), NULL, 10);
    long precision = strtol(text_of(parameters, "connect.decimal.precision"), NULL, 10);
    bool is_short = strcmp(own_type, "int16") == 0;

    if (*name == '\0' && !is_short && json_object_get(schema, "default") == NULL) {
        add_name(out, "", type);
        return;
    }
    add_name(out, "{\"type\":", type);
    /* Stock readers refuse a decimal whose scale is negative, or is above its precision. */
    precision = precision > 0 ? precision : DEFAULT_PRECISION;
    if (strcmp(name, CONNECT "Decimal") == 0 && scale >= 0)
        buffer_printf(out, MEMBER("scale") "%ld" MEMBER("precision") "%ld", scale,
                      precision > scale ? precision : scale);
    add_properties(out, schema, name);
    if (is_short)
        add_name(out, MEMBER("connect.type"), own_type);
    if (logical_type != NULL && scale >= 0)
        add_name(out, MEMBER("logicalType"), logical_type);
    buffer_add_char(out, '}');
}

static void add_type(SchemaWriter *writer, const json_t *schema, const char *space);

static void add_field(SchemaWriter *writer, const json_t *field, const char *space)
{
    add_json(&writer->out, "{\"name\":", json_object_get(field, "field"));
    buffer_add_text(&writer->out, MEMBER("type"));
    add_type(writer, field, space);
    if (json_object_get(field, "default") != NULL)
        add_default(&writer->out, MEMBER("default"), field);
    else if (json_is_true(json_object_get(field, "optional")))
        buffer_add_text(&writer->out, MEMBER("default") "null");
    buffer_add_char(&writer->out, '}');
}

/* A record is spelled out once and then named. `outer` is the namespace of the one around it. */
static void add_record(SchemaWriter *writer, const json_t *schema, const char *outer)
{
    const json_t *fields = json_object_get(schema, "fields");
    Buffer *out = &writer->out;
    char *full_name = adjust_name(text_of(schema, "name"), writer->mode, true);
    const char *name = strrchr(full_name, '.') + 1;
    char *space = xmemdup(full_name, (size_t)(name - 1 - full_name));

    if (name_map_find(&writer->defined, full_name) != NULL) {
        add_name(out, "", strcmp(space, outer) == 0 ? name : full_name);
    } else {
        (void)name_map_obtain(&writer->defined, full_name, sizeof(char *));
        add_name(out, "{\"type\":\"record\",\"name\":", name);
        if (strcmp(space, outer) != 0)
            add_name(out, MEMBER("namespace"), space);
        buffer_add_text(out, MEMBER("fields") "[");
        for (size_t i = 0; i < json_array_size(fields); i++) {
            buffer_add_text(out, i > 0 ? "," : "");
            add_field(writer, json_array_get(fields, i), space);
        }
        buffer_add_char(out, ']');
        add_properties(out, schema, full_name);
        buffer_add_char(out, '}');
    }
    free(space);
    free(full_name);
}

/* A union's default must be of its first branch. */
static void add_type(SchemaWriter *writer, const json_t *schema, const char *space)
{
    bool is_optional = json_is_true(json_object_get(schema, "optional"));
    bool has_default = json_object_get(schema, "default") != NULL;
    const char *type = text_of(schema, "type");

    if (is_optional)
        buffer_add_text(&writer->out, has_default ? "[" : "[\"null\",");
    if (strcmp(type, "struct") == 0) {
        add_record(writer, schema, space);
    } else if (strcmp(type, "array") == 0) {
        buffer_add_text(&writer->out, "{\"type\":\"array\",\"items\":");
        add_type(writer, json_object_get(schema, "items"), space);
        buffer_add_char(&writer->out, '}');
    } else {
        add_primitive(&writer->out, schema);
    }
    if (is_optional)
        buffer_add_text(&writer->out, has_default ? ",\"null\"]" : "]");
}

Schema avro_schema(const SinkConfig *config, const char *wrapper, TableTopic topic, bool is_key)
{
    SchemaWriter writer = {.mode = (NameMode)config->schema_names};
    char *whole = xprintf("%snull}", wrapper);
    json_t *parsed = allocated(json_loads(whole, JSON_ALLOW_NUL, NULL));
    const json_t *connect = json_object_get(parsed, "schema");
    char *record = adjust_name(text_of(connect, "name"), writer.mode, true);
    Schema schema = {.type = SCHEMA_AVRO, .subject = schema_subject(topic, is_key, record)};

    add_type(&writer, connect, "");
    schema.text = buffer_take_text(&writer.out);
    name_map_clear(&writer.defined);
    json_decref(parsed);
    free(record);
    free(whole);
    return schema;
}

/* Returns the branch of a union that is not null, or else the type itself. */
static const json_t *without_null(const json_t *type)
{
    const json_t *first = json_array_get(type, 0);

    if (first == NULL)
        return type;
    return json_is_string(first) && strcmp(json_string_value(first), "null") == 0
               ? json_array_get(type, 1)
               : first;
}

static json_t *describe_field(const json_t *field)
{
    const json_t *type = without_null(json_object_get(field, "type"));
    const json_t *value = json_object_get(field, "default");
    const char *name = json_is_string(type)                     ? json_string_value(type)
                       : *text_of(type, "connect.name") != '\0' ? text_of(type, "connect.name")
                                                                : text_of(type, "type");
    Buffer words = {0};
    json_t *result;

    buffer_printf(&words, "%s %s",
                  json_is_array(json_object_get(field, "type")) ? "optional" : "required",
                  strrchr(name, '.') != NULL ? strrchr(name, '.') + 1 : name);
    add_json(&words, " ", json_object_get(type, "connect.parameters"));
    add_json(&words, " with the default ", json_is_null(value) ? NULL : value);
    result = allocated(json_string(buffer_text(&words)));
    buffer_free(&words);
    return result;
}

/* An envelope spells its row out in its first field. */
json_t *avro_list_fields(const char *text)
{
    json_t *schema = json_loads(text, JSON_ALLOW_NUL, NULL);
    const json_t *fields = json_object_get(schema, "fields");
    json_t *listed = json_is_array(fields) ? allocated(json_object()) : NULL;

    if (strcmp(text_of(schema, "name"), "Envelope") == 0)
        fields = json_object_get(without_null(json_object_get(json_array_get(fields, 0), "type")),
                                 "fields");
    for (size_t i = 0; i < json_array_size(fields); i++) {
        const json_t *field = json_array_get(fields, i);

        json_set_member(listed, text_of(field, "name"), describe_field(field));
    }
    json_decref(schema);
    return listed;
}
