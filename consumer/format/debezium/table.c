#include "format/debezium/table.h"

#include <stdlib.h>
#include <strings.h>

#include "base/json_text.h"
#include "base/text.h"
#include "config/topics.h"
#include "event/text_value.h"
#include "format/debezium/schema.h"
#include "format/debezium/value.h"
#include "format/flat.h"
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
static void add_default(Buffer *out, const DebeziumType *type, const char *expression)
{
    Buffer text = {0};
    Buffer encoded = {0};
    Value value;
    size_t start = out->size;

    if (expression[0] != '\0' && type->generated != NULL &&
        find_default_text(type, expression, &text) &&
        text_to_value(&(ValueType){.kind = type->kind}, bytes_of(buffer_text(&text)), &encoded) &&
        value_decode(buffer_bytes(&encoded), &value) &&
        debezium_add_value(out, type, &value) != FIT_EXACT)
        out->size = start;
    buffer_free(&text);
    buffer_free(&encoded);
}

static void prepare_column(DebeziumColumn *prepared, const Column *column, const SinkConfig *config)
{
    Buffer *filler = &prepared->filler;
    Buffer *schema = &prepared->schema;

    prepared->name = xstrdup(column->name);
    prepared->type = debezium_type_of(column->details, config);
    json_add_name(&prepared->member, bytes_of(column->name));
    add_default(filler, &prepared->type, column->details->default_expression);

    debezium_open_schema(schema, &prepared->type, column->details, !column->not_null);
    /* Kafka Connect cannot read a struct as a default. */
    if (filler->size > 0 && filler->data[0] != '{')
        buffer_printf(schema, ",\"default\":%s", buffer_text(filler));

    buffer_add_char(&prepared->member, ':');
    if (!column->not_null) {
        filler->size = 0;
        buffer_add_text(filler, "null");
    } else if (filler->size == 0) {
        debezium_add_zero(filler, &prepared->type);
    }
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
    for (size_t i = 0; i < table->key_count; i++)
        debezium_add_field(&fields, &prepared->columns[table->key[i]],
                           table->columns[table->key[i]].name);
    debezium_wrap_key(&prepared->key_wrapper, buffer_bytes(&fields), buffer_text(&name));
    fields.size = 0;
    for (size_t i = 0; i < table->column_count; i++)
        debezium_add_field(&fields, &prepared->columns[i], table->columns[i].name);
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

DebeziumTable *debezium_columns_new(const SinkConfig *config, const Table *table)
{
    DebeziumTable *prepared = xcalloc(1, sizeof(*prepared));

    prepared->column_count = table->column_count;
    prepared->columns = xcalloc(table->column_count, sizeof(DebeziumColumn));
    prepared->key = xcalloc(table->key_count, sizeof(uint32_t));
    for (size_t i = 0; i < table->key_count; i++)
        prepared->key[prepared->key_count++] = table->key[i];
    for (size_t i = 0; i < table->column_count; i++)
        prepare_column(&prepared->columns[i], &table->columns[i], config);
    return prepared;
}

void *debezium_table_new(Encoder *encoder, const Table *table, Error *error)
{
    DebeziumTable *prepared = debezium_columns_new(encoder->config, table);

    (void)error;
    if (encoder->config->schema_wrapper) {
        warn_of_unknown_key(table);
        prepare_wrappers(prepared, encoder, table);
    }
    return prepared;
}

void debezium_table_free(void *pointer)
{
    DebeziumTable *prepared = pointer;

    for (size_t i = 0; i < prepared->column_count; i++) {
        free(prepared->columns[i].name);
        buffer_free(&prepared->columns[i].schema);
        buffer_free(&prepared->columns[i].member);
        buffer_free(&prepared->columns[i].filler);
    }
    free(prepared->columns);
    free(prepared->key);
    buffer_free(&prepared->key_wrapper);
    buffer_free(&prepared->value_wrapper);
    free(prepared);
}
