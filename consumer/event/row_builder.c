#include "event/row_builder.h"

#include <stdlib.h>

#include "wire.h"

/* An event has at most four rows: before, after, its key and the old key. */
enum { ROWS_IN_EVENT = 4 };

void row_builder_start(RowBuilder *builder, const Table *table)
{
    /* An index may name a column twice. */
    size_t needed = table->column_count + table->key_count + 1;

    if (builder->capacity < needed) {
        builder->before = xrealloc(builder->before, needed, sizeof(Bytes));
        builder->after = xrealloc(builder->after, needed, sizeof(Bytes));
        builder->fields = xrealloc(builder->fields, needed * ROWS_IN_EVENT, sizeof(Field));
        builder->capacity = needed;
    }
    builder->table = table;
}

/* What a value takes in the plugin's row, which is what the limit counts: tag, length and bytes. */
static size_t size_in_row(Bytes value)
{
    return wire_bytes_size(ROW_VALUES, value.size);
}

static size_t measure_row(const Table *table, const Bytes *values)
{
    size_t size = 0;

    for (size_t i = 0; i < table->column_count; i++)
        size += size_in_row(values[i]);
    return size;
}

static Bytes *find_larger(const Table *table, Bytes *values, Bytes *largest)
{
    for (uint32_t i = 0; i < table->column_count; i++) {
        if (values[i].size > largest->size && !table_is_key_column(table, i))
            largest = &values[i];
    }
    return largest;
}

bool row_builder_limit(RowBuilder *builder, bool has_before, bool has_after, size_t limit)
{
    static const uint8_t omitted_value[] = {0x80, 0x01, 1}; /* the field VALUE_OMITTED, true */
    const Table *table = builder->table;
    Bytes mark = {omitted_value, sizeof(omitted_value)};
    size_t size = (has_before ? measure_row(table, builder->before) : 0) +
                  (has_after ? measure_row(table, builder->after) : 0);
    bool omitted = false;

    while (size > limit) {
        Bytes *largest = has_before ? find_larger(table, builder->before, &mark) : &mark;

        if (has_after)
            largest = find_larger(table, builder->after, largest);
        if (largest == &mark)
            break;
        size -= size_in_row(*largest) - size_in_row(mark);
        *largest = mark;
        omitted = true;
    }
    return omitted;
}

static Row build_row(const Table *table, const Bytes *values, Field *fields)
{
    size_t count = 0;

    for (size_t i = 0; i < table->column_count; i++) {
        if (values[i].size > 0)
            fields[count++] = (Field){&table->columns[i], values[i]};
    }
    return (Row){fields, count};
}

/* The key is empty unless every column of the key was logged. */
static Row build_key(const Table *table, const Bytes *values, Field *fields)
{
    for (size_t i = 0; i < table->key_count; i++) {
        uint32_t column = table->key[i];

        if (values[column].size == 0)
            return (Row){0};
        fields[i] = (Field){&table->columns[column], values[column]};
    }
    return (Row){fields, table->key_count};
}

/* Keys are compared by their bytes, as Kafka compares them, so 1.0 and 1.00 are different keys. */
static bool keys_equal(Row a, Row b)
{
    for (size_t i = 0; i < a.count; i++) {
        if (!bytes_equal(a.fields[i].value, b.fields[i].value))
            return false;
    }
    return true;
}

void row_builder_finish(RowBuilder *builder, bool has_before, bool has_after, Event *event)
{
    const Table *table = builder->table;
    Field *fields = builder->fields;
    size_t stride = builder->capacity;

    event->table = table;
    if (has_before) {
        event->before = build_row(table, builder->before, fields);
        event->key = build_key(table, builder->before, fields + stride);
    }
    if (has_after) {
        Row old_key = event->key;

        event->after = build_row(table, builder->after, fields + 2 * stride);
        event->key = build_key(table, builder->after, fields + 3 * stride);
        if (old_key.count > 0 && event->key.count > 0 && !keys_equal(old_key, event->key))
            event->old_key = old_key;
    }
    event->keyless = event->key.count == 0;
}

void row_builder_free(RowBuilder *builder)
{
    free(builder->before);
    free(builder->after);
    free(builder->fields);
    *builder = (RowBuilder){0};
}

bool row_has_mark(Row row, ValueKind mark)
{
    for (size_t i = 0; i < row.count; i++) {
        if (value_kind(row.fields[i].value) == mark)
            return true;
    }
    return false;
}
