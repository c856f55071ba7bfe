#include "format/debezium/table.h"

#include <stdlib.h>
#include <strings.h>

#include "base/json_text.h"
#include "base/text.h"
#include "config/topics.h"
#include "event/text_value.h"
#include "format/debezium/avro.h"
#include "format/debezium/schema.h"
#include "format/debezium/value.h"
#include "format/flat.h"
#include "format/json_value.h"
#include "observe/log.h"

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

static bool is_generated(const char *expression)
{
    static const char *const clocks[] = {"current_timestamp", "current_time", "current_date",
                                         "localtime", "localtimestamp"};
    const char *name = expression + (expression[0] == '(');
    size_t length = strspn(name, ALPHANUMERIC "_.");

    for (size_t i = 0; i < LENGTH_OF(clocks); i++) {
        if (strcasecmp(expression, clocks[i]) == 0)
            return true;
    }
    return length > 0 && name[length] == '(';
}

/* Debezium evaluates nothing: it takes the first quoted part, or else the expression itself. */
static bool find_default_text(const DebeziumType *type, const char *expression, Buffer *text)
{
    const char *next = strchr(expression, '\'');

    if (starts_with(expression, "NULL::"))
        return false;
    if (is_generated(expression)) {
        buffer_add_text(text, type->generated);
    } else if (next == NULL) {
        bool is_boolean = type->kind == VALUE_BOOLEAN;

        buffer_add_text(text, !is_boolean                       ? expression
                              : strcmp(expression, "true") == 0 ? "t"
                                                                : "f");
    } else {
        for (next++; *next != '\0' && (*next != '\'' || *++next == '\''); next++)
            buffer_add_char(text, *next);
    }
    return true;
}

/* Writes nothing if the column has no default that Debezium would tell. */
static void add_default(Emitter to, const DebeziumType *type, const char *expression)
{
    Buffer text = {0};
    Buffer encoded = {0};
    Value value;
    size_t start = to.out->size;

    if (expression[0] != '\0' && type->generated != NULL &&
        find_default_text(type, expression, &text) &&
        text_to_value(&(ValueType){.kind = type->kind}, bytes_of(buffer_text(&text)), &encoded) &&
        value_decode(buffer_bytes(&encoded), &value) &&
        debezium_add_value(to, type, &value) != FIT_EXACT)
        to.out->size = start;
    buffer_free(&text);
    buffer_free(&encoded);
}

/* Adds what stands in for a value that is not there. `null_branch` is null's place in the union. */
static void add_filler(Emitter to, const DebeziumColumn *prepared, const Column *column,
                       int null_branch)
{
    if (prepared->is_optional) {
        emit_json(to, "null");
        emit_avro(to, null_branch);
        return;
    }
    add_default(to, &prepared->type, column->details->default_expression);
    if (to.out->size == 0)
        debezium_add_zero(to, &prepared->type);
}

/* `prepared` takes `name` over, and frees it. */
static void prepare_column(DebeziumColumn *prepared, const Column *column, char *name,
                           const SinkConfig *config)
{
    Buffer *schema = &prepared->schema;
    Buffer value = {0};
    bool has_default;

    prepared->name = name;
    prepared->type = debezium_type_of(column->details, config);
    prepared->is_optional = !column->not_null;
    json_add_name(&prepared->member, bytes_of(name));
    buffer_add_char(&prepared->member, ':');

    add_default((Emitter){&value, false}, &prepared->type, column->details->default_expression);
    /* Kafka Connect cannot read a struct as a default, and Avro has no word for NaN in a schema. */
    has_default =
        value.size > 0 && value.data[0] != '{' &&
        !(format_traits[config->format].is_avro && value.data[0] == '"' &&
          (prepared->type.shape == SHAPE_FLOAT || prepared->type.shape == SHAPE_DECIMAL_AS_DOUBLE));
    debezium_open_schema(schema, &prepared->type, column->details, prepared->is_optional);
    if (has_default)
        buffer_printf(schema, ",\"default\":%s", buffer_text(&value));
    buffer_free(&value);

    add_filler((Emitter){&prepared->filler, false}, prepared, column, 0);
    if (!format_traits[config->format].is_avro)
        return;
    add_filler((Emitter){&prepared->avro_filler, true}, prepared, column, has_default);
    if (prepared->is_optional)
        emit_avro((Emitter){&prepared->avro_branch, true}, !has_default);
}

void debezium_add_field(Buffer *fields, const DebeziumColumn *column, const char *name)
{
    if (fields->size > 0)
        buffer_add_char(fields, ',');
    buffer_add(fields, column->schema.data, column->schema.size);
    buffer_add_text(fields, ",\"field\":");
    json_add_name(fields, bytes_of(name));
    buffer_add_char(fields, '}');
}

/* A schema has the name of the table's usual topic, wherever its records go. */
static void prepare_wrappers(DebeziumTable *prepared, const Encoder *encoder, const Table *table)
{
    const Layout *layout = encoder->format->layout;
    Buffer name = {0};
    Buffer fields = {0};

    layout_add_table_name(layout, DEFAULT_TOPIC_TEMPLATE, encoder->config->topic_prefix, table,
                          &name);
    for (size_t i = 0; i < table->key_count; i++) {
        const DebeziumColumn *column = &prepared->columns[table->key[i]];

        if (!format_traits[encoder->config->format].is_avro || !key_repeats_column(table->key, i))
            debezium_add_field(&fields, column, column->name);
    }
    debezium_wrap_key(&prepared->key_wrapper, buffer_bytes(&fields), buffer_text(&name));
    fields.size = 0;
    for (size_t i = 0; i < table->column_count; i++)
        debezium_add_field(&fields, &prepared->columns[i], prepared->columns[i].name);
    if (layout->is_flat) {
        FlatExtras extras = flat_extras_of(encoder->config);

        flat_add_schemas(&fields, &extras);
        debezium_wrap_row(&prepared->value_wrapper, buffer_bytes(&fields), buffer_text(&name));
    } else {
        debezium_wrap_envelope(&prepared->value_wrapper, buffer_bytes(&fields), buffer_text(&name));
    }
    buffer_free(&name);
    buffer_free(&fields);
}

/* A wrapped key holds its columns' defaults, which today's catalog may no longer know. */
static void warn_of_unknown_key(const Table *table)
{
    for (size_t i = 0; i < table->key_count; i++) {
        if (table->columns[table->key[i]].details->number == 0)
            log_warning("key column \"%s\" of table \"%s\".\"%s\" is not in the catalog any more; "
                        "if it had a default, the keys of its unread changes lack that and may go "
                        "to other partitions; run `walferry wait` before a drop or a rename",
                        table->columns[table->key[i]].name, table_own_schema(table),
                        table_own_name(table));
    }
}

/* The result takes the fields' names over, and this frees their array. NULL keeps the columns'. */
static DebeziumTable *make_columns(const SinkConfig *config, const Table *table, char **names)
{
    DebeziumTable *prepared = xcalloc(1, sizeof(*prepared));

    prepared->column_count = table->column_count;
    prepared->columns = xcalloc(table->column_count, sizeof(DebeziumColumn));
    prepared->key = xcalloc(table->key_count, sizeof(uint32_t));
    for (size_t i = 0; i < table->key_count; i++)
        prepared->key[prepared->key_count++] = table->key[i];
    for (size_t i = 0; i < table->column_count; i++)
        prepare_column(&prepared->columns[i], &table->columns[i],
                       names != NULL ? names[i] : xstrdup(table->columns[i].name), config);
    free(names);
    return prepared;
}

DebeziumTable *debezium_columns_new(const SinkConfig *config, const Table *table)
{
    return make_columns(config, table, NULL);
}

void debezium_add_names(Emitter to, const Layout *layout, const Table *table)
{
    emit_json(to, MEMBER("schema"));
    emit_name(to, bytes_of(table != NULL ? layout_schema(layout, table) : ""));
    emit_json(to, MEMBER("table"));
    emit_name(to, bytes_of(table != NULL ? layout_name(layout, table) : ""));
}

/* An Avro schema is made from the one that the JSON would be wrapped in. */
static void prepare_avro(DebeziumTable *prepared, const SinkConfig *config, TableTopic topic)
{
    prepared->schemas.key_id_moves_rows = true;
    if (prepared->key_count > 0)
        prepared->schemas.key =
            avro_schema(config, buffer_text(&prepared->key_wrapper), topic, true);
    prepared->schemas.value =
        avro_schema(config, buffer_text(&prepared->value_wrapper), topic, false);
    buffer_free(&prepared->key_wrapper);
    buffer_free(&prepared->value_wrapper);
}

void *debezium_table_new(Encoder *encoder, const Table *table, TableTopic topic, Error *error)
{
    const SinkConfig *config = encoder->config;
    bool is_avro = format_traits[config->format].is_avro;
    char **names = is_avro ? avro_field_names(config, table, error) : NULL;
    DebeziumTable *prepared;

    if (is_avro && names == NULL)
        return NULL;
    prepared = make_columns(config, table, names);
    prepared->is_shared = topic.is_shared;
    debezium_add_names((Emitter){&prepared->names, is_avro}, encoder->format->layout, table);
    if (is_avro || config->schema_wrapper) {
        warn_of_unknown_key(table);
        prepare_wrappers(prepared, encoder, table);
    }
    if (is_avro)
        prepare_avro(prepared, config, topic);
    return prepared;
}

TableSchemas *debezium_table_schemas(void *prepared)
{
    return &((DebeziumTable *)prepared)->schemas;
}

const char *debezium_column_name(const void *prepared, size_t column)
{
    return ((const DebeziumTable *)prepared)->columns[column].name;
}

void debezium_table_free(void *pointer)
{
    DebeziumTable *prepared = pointer;

    for (size_t i = 0; i < prepared->column_count; i++) {
        free(prepared->columns[i].name);
        buffer_free(&prepared->columns[i].schema);
        buffer_free(&prepared->columns[i].member);
        buffer_free(&prepared->columns[i].filler);
        buffer_free(&prepared->columns[i].avro_branch);
        buffer_free(&prepared->columns[i].avro_filler);
    }
    free(prepared->columns);
    free(prepared->key);
    buffer_free(&prepared->key_wrapper);
    buffer_free(&prepared->value_wrapper);
    buffer_free(&prepared->names);
    schema_free(&prepared->schemas.key);
    schema_free(&prepared->schemas.value);
    free(prepared);
}
