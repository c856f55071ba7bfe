#include "format/debezium/row.h"

#include <ctype.h>
#include <jansson.h>
#include <stdlib.h>

#include "base/text.h"
#include "event/text_scan.h"
#include "format/debezium/table.h"
#include "format/debezium/value.h"
#include "format/json_value.h"
#include "format/value_text.h"

static void add_buffer(Buffer *out, const Buffer *more)
{
    buffer_add(out, more->data, more->size);
}

static void add_filler(Emitter to, const DebeziumColumn *column)
{
    add_buffer(to.out, to.is_avro ? &column->avro_filler : &column->filler);
}

/* Adds the value, or else what stands in for it. */
static Fit add_cell(Emitter to, const DebeziumColumn *column, const Value *value)
{
    size_t start = to.out->size;
    Fit fit = FIT_NONE;

    if (to.is_avro)
        add_buffer(to.out, &column->avro_branch);
    if (!value_kind_is_mark(value->kind))
        fit = debezium_add_value(to, &column->type, value);
    else if (value->kind != VALUE_NULL && debezium_add_placeholder(to, &column->type))
        fit = value->kind == VALUE_UNCHANGED ? FIT_EXACT : FIT_ALTERED;
    if (fit != FIT_NONE)
        return fit;
    to.out->size = start;
    add_filler(to, column);
    /* NOT NULL may be newer than the row, and the schema would refuse it. */
    return value->kind == VALUE_NULL && column->is_optional ? FIT_EXACT : FIT_NONE;
}

static bool skip_digits(Scanner *scanner)
{
    const uint8_t *start = scanner->next;

    while (scanner->next < scanner->end && *scanner->next >= '0' && *scanner->next <= '9')
        scanner->next++;
    return scanner->next > start;
}

static bool is_plain_number(Bytes text)
{
    Scanner scanner = scanner_of(text);

    (void)scan_char(&scanner, '-');
    if (!scan_char(&scanner, '0') && !skip_digits(&scanner))
        return false;
    return (!scan_char(&scanner, '.') || skip_digits(&scanner)) && scanner.next == scanner.end;
}

static bool add_as_number(Buffer *out, const DebeziumType *type, Bytes encoded)
{
    Value value;

    if (type->shape != SHAPE_DECIMAL || !value_decode(encoded, &value) ||
        value.kind != VALUE_NUMERIC || !is_plain_number(value.bytes))
        return false;
    buffer_add(out, value.bytes.data, value.bytes.size);
    return true;
}

/*
 * A value with no form, such as NaN, must not share another's key, so it names itself in a member
 * that goes to `extras`, and its column to `*unfit`. A header has no `unfit`, and Kafka Connect
 * writes its decimals as numbers.
 */
static bool add_key_values(Emitter to, const Encoding *encoding, Row key, Buffer *extras,
                           const Column **unfit)
{
    const Table *table = encoding->event->table;
    const DebeziumTable *prepared = encoding->prepared;

    emit_json(to, "{");
    for (size_t i = 0; i < key.count; i++) {
        const DebeziumColumn *column = &prepared->columns[key.fields[i].column - table->columns];
        Value value;

        if (to.is_avro && key_repeats_column(table->key, i))
            continue;
        emit_json(to, i > 0 ? "," : "");
        if (!to.is_avro)
            add_buffer(to.out, &column->member);
        if (unfit == NULL && add_as_number(to.out, &column->type, key.fields[i].value))
            continue;
        if (!value_decode(key.fields[i].value, &value))
            return false;
        if (add_cell(to, column, &value) == FIT_EXACT)
            continue;
        if (unfit != NULL)
            *unfit = key.fields[i].column;
        buffer_printf(extras, ",\"__walferry_%zu\":", i + 1);
        if (!json_add_value(extras, &value))
            return false;
    }
    emit_json(to, "}");
    return true;
}

/* Avro has no room for such members. They follow its datum, where no reader looks. */
bool debezium_add_key(Encoded *out, bool is_avro, const Encoding *encoding)
{
    Buffer extras = {0};
    const Column *unfit = NULL;
    bool ok = add_key_values((Emitter){&out->key, is_avro}, encoding, encoding->event->key,
                             is_avro ? &extras : &out->key, &unfit);

    if (unfit != NULL)
        encoded_note_loss(out, LOSS_UNFIT, unfit);
    if (extras.data != NULL) {
        add_buffer(&out->key, &extras);
        buffer_free(&extras);
    }
    return ok;
}

/* Connect parses a string that looks like a date or a time, which a digit begins. */
static bool is_plain_string(const json_t *value)
{
    const char *text = json_string_value(value);

    return text != NULL && !(isdigit((unsigned char)*text) && strlen(text) > 4 &&
                             (text[2] == ':' || text[4] == '-'));
}

/* Whether Kafka Connect finds one type for all of the object's members. */
static bool has_one_type(Bytes object)
{
    json_t *parsed = json_loadb((const char *)object.data, object.size, 0, NULL);
    size_t integers = 0;
    size_t strings = 0;
    size_t scalars = 0;
    size_t count = json_object_size(parsed);
    const char *name;
    json_t *value;

    json_object_foreach(parsed, name, value)
    {
        integers += json_is_integer(value);
        strings += is_plain_string(value);
        scalars += json_is_number(value) || json_is_string(value) || json_is_boolean(value);
    }
    json_decref(parsed);
    return count > 0 && (integers == count || strings == count || (count == 1 && scalars == 1));
}

bool debezium_add_key_header(Headers *headers, const Encoding *encoding, const char *name, Row key)
{
    Buffer *out;

    if (key.count == 0)
        return true;
    out = headers_add(headers, bytes_of(name));
    if (!add_key_values((Emitter){out, false}, encoding, key, out, NULL))
        return false;
    if (!has_one_type(headers_get(headers, headers->count - 1).value))
        header_keep_as_text(out);
    return true;
}

/*
 * Kafka Connect's sinks die on a header that it parses as null, or as an array whose items differ
 * in type. So NULL is a word, as the marks are, and an array is its text.
 */
static bool add_true_value(Headers *headers, const char *image, const DebeziumColumn *column,
                           const Value *value)
{
    char *name = xprintf("__walferry.%s.%s", image, column->name);
    Buffer *out = headers_add(headers, bytes_of(name));
    Buffer text = {0};
    bool ok = true;

    free(name);
    if (value_kind_is_mark(value->kind))
        buffer_add_text(out, value->kind == VALUE_NULL        ? "NULL"
                             : value->kind == VALUE_UNCHANGED ? "unchanged"
                                                              : "omitted");
    else if (value->kind != VALUE_ARRAY)
        ok = json_add_value(out, value);
    else if (!value_add_text(&text, value))
        ok = false;
    else if (utf8_is_valid(buffer_bytes(&text)))
        ok = json_add_string(out, buffer_bytes(&text));
    else
        json_add_bytes_object(out, buffer_bytes(&text));
    buffer_free(&text);
    return ok;
}

/*
 * A sink casts a JSON column, and dies on the bare placeholder. So that is put in quotes, except
 * where subscribers rely on Debezium's own: in its JSON, and when no whole row follows.
 */
static Fit add_unknown(Encoded *out, Emitter to, const Encoding *encoding, const Field *field,
                       const Value *value, bool is_after)
{
    const DebeziumTable *prepared = encoding->prepared;
    const DebeziumColumn *column =
        &prepared->columns[field->column - encoding->event->table->columns];
    bool is_json = column->type.kind == VALUE_JSON;
    bool is_omitted = value->kind == VALUE_OMITTED;
    bool quotes = is_json && (is_omitted || (to.is_avro && encoding->is_refetched));

    if (is_after && (is_omitted || !encoding->is_refetched || (is_json && !quotes)))
        encoded_note_loss(out, is_omitted ? LOSS_SHORTENED : LOSS_UNCHANGED, field->column);
    if (!quotes)
        return add_cell(to, column, value);
    if (to.is_avro)
        add_buffer(to.out, &column->avro_branch);
    debezium_add_quoted_placeholder(to, &column->type);
    return FIT_ALTERED;
}

bool debezium_add_image(Encoded *out, bool is_avro, const Encoding *encoding, bool is_after)
{
    const Table *table = encoding->event->table;
    const DebeziumTable *prepared = encoding->prepared;
    Row row = is_after ? encoding->event->after : encoding->event->before;
    Emitter to = {&out->value, is_avro};
    size_t next = 0;

    emit_json(to, "{");
    for (uint32_t i = 0; i < table->column_count; i++) {
        const DebeziumColumn *column = &prepared->columns[i];
        const Field *field;
        Value value;
        Fit fit;

        if (!is_avro && i > 0)
            buffer_add_char(to.out, ',');
        if (!is_avro)
            add_buffer(to.out, &column->member);
        if (next == row.count || row.fields[next].column != &table->columns[i]) {
            add_filler(to, column);
            continue;
        }
        field = &row.fields[next++];
        if (!value_decode(field->value, &value))
            return false;
        if (field->value.size > encoding->value_limit && !table_is_key_column(table, i))
            value.kind = VALUE_OMITTED;
        if (value.kind == VALUE_UNCHANGED || value.kind == VALUE_OMITTED) {
            fit = add_unknown(out, to, encoding, field, &value, is_after);
        } else {
            fit = add_cell(to, column, &value);
            if (is_after &&
                (fit != FIT_EXACT || (column->type.can_mislead && debezium_misleads(&value))))
                encoded_note_loss(out, LOSS_UNFIT, field->column);
        }
        if (fit != FIT_EXACT &&
            !add_true_value(&out->headers, is_after ? "after" : "before", column, &value))
            return false;
    }
    emit_json(to, "}");
    return true;
}
