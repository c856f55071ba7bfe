#include "transform/shape.h"

#include <stdlib.h>

#include "event/message.h"

/* ColumnOutline.form has the treatment in its lowest bits, and a hash of the particulars above. */
enum { TREATMENT_BITS = 3 };

enum { TEXT_OID = 25 };

const char *treatment_setting(Treatment treatment)
{
    static const char *const names[] = {"", "mask.hash", "mask.redact", "mask.null",
                                        "source.exclude_columns"};

    return names[treatment];
}

static bool becomes_text(Treatment treatment)
{
    return treatment == TREAT_HASH || treatment == TREAT_REDACT;
}

static bool check_not_hidden(const Table *table, const Demands *demands, uint32_t column,
                             Error *error)
{
    return demands->treatments[column] <= TREAT_HASH ||
           fail(error, ERROR_USAGE,
                "a rule of %s hides \"%s\", a key column of \"%s\".\"%s\", and a key can only be "
                "hashed; use mask.hash, exclude the table, or, if the rule was taken over from "
                "another name, list the column in source.public_columns",
                treatment_setting(demands->treatments[column]), table->columns[column].name,
                table->schema, table->name);
}

bool shape_check(const Selection *selection, const Table *table, const Demands *demands,
                 Error *error)
{
    bool needs_old_key = selection_has_operation(selection, "update") ||
                         selection_has_operation(selection, "delete");

    for (size_t i = 0; i < table->key_count; i++) {
        if (!check_not_hidden(table, demands, table->key[i], error))
            return false;
    }
    for (size_t i = 0; i < demands->key_count; i++) {
        uint32_t column = demands->key[i];

        if (!check_not_hidden(table, demands, column, error))
            return false;
        if (needs_old_key && table->identity != IDENTITY_FULL &&
            !table_is_key_column(table, column))
            return fail(error, ERROR_USAGE,
                        "[keys] chooses column \"%s\" of \"%s\".\"%s\", whose old value the WAL "
                        "does not log, so a delete would have no key; choose among the columns of "
                        "the table's key, or set REPLICA IDENTITY FULL on it and let the daemon "
                        "pass that point before you choose the key",
                        table->columns[column].name, table_own_schema(table),
                        table_own_name(table));
    }
    return true;
}

/* A default is a value of the column too, and so is what its old rows have. */
static bool hides_default(const Demands *demands, size_t column)
{
    return demands->treatments[column] != TREAT_PUBLISH ||
           (demands->hidden_defaults != NULL && demands->hidden_defaults[column]);
}

static void add_column(Table *published, const Column *column, Treatment treatment,
                       bool without_default)
{
    uint32_t place = (uint32_t)published->column_count;
    ColumnDetails details = WALFERRY__V1__COLUMN_DETAILS__INIT;

    table_add_column(published, column->name, becomes_text(treatment) ? "text" : column->type,
                     column->not_null && treatment != TREAT_NULL, column->generated);
    table_number_column(published, place, column->number,
                        without_default ? (Bytes){0} : buffer_bytes(&column->missing));
    if (column->details == NULL)
        return;
    if (becomes_text(treatment)) {
        details.number = column->details->number;
        details.type_id = details.base_id = TEXT_OID;
        details.type_modifier = details.base_modifier = -1;
        details.base_name = "text";
    } else {
        details = *column->details;
    }
    if (without_default) {
        details.default_expression = "";
        details.missing = (ProtobufCBinaryData){0};
    }
    table_set_details(published, place, &details);
}

static bool chooses(const Demands *demands, uint32_t column)
{
    for (size_t i = 0; i < demands->key_count; i++) {
        if (demands->key[i] == column)
            return true;
    }
    return false;
}

static void add_key(const Table *table, const Demands *demands, TableShape *shape)
{
    bool is_chosen = demands->key_count > 0;
    const uint32_t *key = is_chosen ? demands->key : table->key;
    size_t count = is_chosen ? demands->key_count : table->key_count;
    bool covers_own = table->key_count > 0 && !table->key_needs_leaf;

    for (size_t i = 0; i < count; i++) {
        if (demands->treatments[key[i]] == TREAT_OMIT)
            return;
    }
    for (size_t i = 0; i < count; i++) {
        table_add_key_column(shape->table, shape->columns[key[i]].place);
        shape->has_derived_key |= demands->treatments[key[i]] != TREAT_PUBLISH ||
                                  count != table->key_count || key[i] != table->key[i];
    }
    for (size_t i = 0; i < table->key_count; i++)
        covers_own &= chooses(demands, table->key[i]);
    shape->table->key_may_repeat = is_chosen && !covers_own && !demands->key_is_unique;
}

TableShape shape_make(const Table *table, const Demands *demands)
{
    TableShape shape = {0};
    bool changes = demands->key_count > 0 || demands->is_outbox;

    for (size_t i = 0; i < table->column_count; i++)
        changes |= hides_default(demands, i);
    if (!changes)
        return shape;
    shape.table = table_new(table->id, table_names(table), table->identity);
    shape.columns = xcalloc(table->column_count, sizeof(ShapedColumn));
    for (size_t i = 0; i < table->column_count; i++) {
        shape.columns[i] =
            (ShapedColumn){demands->treatments[i], (uint32_t)shape.table->column_count};
        if (demands->treatments[i] != TREAT_OMIT)
            add_column(shape.table, &table->columns[i], demands->treatments[i],
                       hides_default(demands, i));
    }
    add_key(table, demands, &shape);
    shape.table->root_id = table->root_id;
    shape.table->is_only_names = table->is_only_names;
    shape.table->is_outbox = demands->is_outbox;
    table_finish(shape.table, table->key_needs_leaf && demands->key_count == 0);
    return shape;
}

void shape_clear(TableShape *shape)
{
    table_free(shape->table);
    free(shape->columns);
    *shape = (TableShape){0};
}

/* Returns the mode that values of this type are written in, or 0 for the default. */
static uint64_t mode_of_type(const SinkConfig *config, uint32_t type)
{
    /* These are numeric, money, date, time and timestamp, each with its array. */
    static const uint32_t decimals[] = {1700, 1231, 790, 791};
    static const uint32_t times[] = {1082, 1182, 1083, 1183, 1114, 1115};

    if (!format_traits[config->format].has_connect_types || config->to_stdout)
        return 0;
    for (size_t i = 0; i < LENGTH_OF(decimals); i++) {
        if (type == decimals[i])
            return (uint64_t)config->decimals;
    }
    for (size_t i = 0; i < LENGTH_OF(times); i++) {
        if (type == times[i])
            return (uint64_t)config->times;
    }
    return 0;
}

/* The result is a copy, since a part that protobuf-c has unpacked may be its shared default. */
static ColumnOutline *mask_column(ColumnOutline column, Treatment treatment, uint64_t mask_key)
{
    column.missing = (ProtobufCBinaryData){0};
    column.form = treatment | (treatment == TREAT_HASH ? mask_key << TREATMENT_BITS : 0);
    if (becomes_text(treatment)) {
        column.type = "text";
    } else {
        column.not_null = false;
        column.filled = column.recomputed = column.respelled = false;
    }
    return message_copy(&column.base);
}

void shape_outline(const TableShape *shape, const SinkConfig *config, uint64_t mask_key,
                   Outline *outline)
{
    size_t count = 0;

    while (outline->n_roster > 0)
        message_free(outline->roster[--outline->n_roster]);
    for (size_t i = 0; i < outline->n_columns; i++) {
        ColumnOutline *column = outline->columns[i];
        Treatment treatment = shape->table != NULL ? shape->columns[i].treatment : TREAT_PUBLISH;

        if (treatment == TREAT_PUBLISH) {
            column->form = mode_of_type(config, column->plain_type_id) << TREATMENT_BITS;
            outline->columns[count++] = column;
            continue;
        }
        if (treatment != TREAT_OMIT)
            outline->columns[count++] = mask_column(*column, treatment, mask_key);
        message_free(column);
    }
    outline->n_columns = count;
    if (shape->table == NULL)
        return;
    outline->n_key = shape->table->key_count;
    outline->key = xrealloc(outline->key, outline->n_key + 1, sizeof(uint32_t));
    for (size_t i = 0; i < outline->n_key; i++)
        outline->key[i] = shape->table->key[i];
    outline->is_outbox = shape->table->is_outbox;
    outline->has_derived_key = shape->has_derived_key;
}

Treatment outline_treatment(const ColumnOutline *column)
{
    return (Treatment)(column->form & ((1U << TREATMENT_BITS) - 1));
}
