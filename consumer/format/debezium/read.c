#include "format/debezium/read.h"

#include <jansson.h>
#include <stdlib.h>

#include "base/json_tree.h"
#include "base/text.h"
#include "format/base64.h"
#include "format/debezium/table.h"
#include "format/debezium/value.h"
#include "format/flat.h"
#include "format/json_value.h"

#define WRAPPER_START "{\"schema\":{\"type\":\"struct\""
#define PAYLOAD ",\"payload\":"
#define EVENT_KEY_START "{\"__walferry_event\":"

static bool begins_with(Bytes bytes, const char *start)
{
    return bytes.size >= strlen(start) && memcmp(bytes.data, start, strlen(start)) == 0;
}

const json_t *debezium_unwrap(const json_t *record)
{
    const json_t *payload = json_object_get(record, "payload");

    return json_is_object(payload) && json_is_object(json_object_get(record, "schema")) ? payload
                                                                                        : record;
}

/* A quote within a name is escaped, so the schema cannot hold the text that ends it. */
Bytes debezium_payload(Bytes record)
{
    const uint8_t *payload = begins_with(record, WRAPPER_START)
                                 ? memmem(record.data, record.size - 1, PAYLOAD, strlen(PAYLOAD))
                                 : NULL;

    if (payload == NULL)
        return record;
    payload += strlen(PAYLOAD);
    return (Bytes){payload, (size_t)(record.data + record.size - 1 - payload)};
}

/* These are the placeholders of all types, as debezium_add_placeholder() writes them. */
static const json_t *placeholders(void)
{
    static const Shape shapes[] = {SHAPE_STRING, SHAPE_BYTES, SHAPE_HSTORE, SHAPE_UUID,
                                   SHAPE_INTEGER};
    static json_t *all;

    if (all != NULL)
        return all;
    all = allocated(json_array());
    for (size_t i = 0; i < 2 * LENGTH_OF(shapes); i++) {
        Buffer text = {0};

        if (debezium_add_placeholder((Emitter){&text, false},
                                     &(DebeziumType){.shape = shapes[i / 2], .is_array = i % 2}))
            json_append_item(all,
                             json_loadb((const char *)text.data, text.size, JSON_DECODE_ANY, NULL));
        buffer_free(&text);
    }
    return all;
}

static void list_placeholders(json_t *after, json_t *unchanged)
{
    const json_t *all = placeholders();

    for (void *at = json_object_iter(after); at != NULL; at = json_object_iter_next(after, at)) {
        for (size_t i = 0; i < json_array_size(all); i++) {
            if (json_equal(json_object_iter_value(at), json_array_get(all, i)))
                json_append_item(unchanged, json_string(json_object_iter_key(at)));
        }
    }
}

/*
 * A header has the true value of a column that Debezium's form cannot hold. Those that a stub's
 * record calls omitted are whole in the pieces.
 */
static void apply_headers(json_t *view, const char *image, const Headers *headers)
{
    char *start = xprintf("__walferry.%s.", image);
    json_t *row = json_object_get(view, image);
    Bytes stub;
    bool is_joined = headers_find(headers, STUB_HEADER, &stub);

    for (size_t i = 0; json_is_object(row) && i < headers->count; i++) {
        Bytes name = headers_get(headers, i).name;
        Bytes value = headers_get(headers, i).value;
        bool is_unchanged;
        char *column;

        if (value.data == NULL || !begins_with(name, start) || !utf8_is_valid(name) ||
            !utf8_is_valid(value))
            continue;
        is_unchanged = bytes_equal(value, bytes_of("unchanged"));
        column = xmemdup(name.data + strlen(start), name.size - strlen(start));
        if (!is_unchanged && !bytes_equal(value, bytes_of("omitted")))
            json_set_member(row, column, json_stringn((const char *)value.data, value.size));
        else if (row == json_object_get(view, "after") && (is_unchanged || !is_joined))
            json_append_item(json_object_get(view, is_unchanged ? "unchanged" : "omitted"),
                             json_string(column));
        free(column);
    }
    free(start);
}

static Op op_of_letter(const char *letter)
{
    for (Op op = OP_INSERT; letter != NULL && op < OP_LIMIT; op++) {
        if (operation_letter(op) != NULL && strcmp(operation_letter(op), letter) == 0)
            return op;
    }
    return OP_MESSAGE;
}

/* source.sequence is a JSON array in a string, whose second item is the ordinal. */
static json_int_t read_ordinal(const json_t *source)
{
    const char *sequence = json_string_value(json_object_get(source, "sequence"));
    const char *second = sequence != NULL ? strstr(sequence, ",\"") : NULL;

    return second != NULL ? strtoll(second + 2, NULL, 10) : 0;
}

static bool is_keyless(Bytes key)
{
    return key.data == NULL || begins_with(debezium_payload(key), EVENT_KEY_START);
}

json_t *debezium_read_flat_view(Bytes key, Bytes value, const Headers *headers)
{
    Bytes payload = debezium_payload(value);
    json_t *view =
        flat_view(json_loadb((const char *)payload.data, payload.size, JSON_ALLOW_NUL, NULL),
                  is_keyless(key));

    if (view != NULL) {
        apply_headers(view, "before", headers);
        apply_headers(view, "after", headers);
    }
    return view;
}

json_t *debezium_read_view(Bytes key, Bytes value, const Headers *headers)
{
    Bytes payload = debezium_payload(value);
    json_t *envelope = json_loadb((const char *)payload.data, payload.size, JSON_ALLOW_NUL, NULL);
    const json_t *source = json_object_get(envelope, "source");
    Lsn lsn = (Lsn)json_integer_value(json_object_get(source, "lsn"));
    char lsn_text[sizeof("FFFFFFFF/FFFFFFFF")];
    json_t *view = NULL;

    print_to(lsn_text, sizeof(lsn_text), LSN_FORMAT, LSN_PARTS(lsn));
    if (json_is_object(source))
        view = allocated(json_pack(
            "{ss sO? sO? sb sO? sO? s[] s[] ss sI}", "op",
            op_name(op_of_letter(json_string_value(json_object_get(envelope, "op")))), "schema",
            json_object_get(source, "schema"), "table", json_object_get(source, "table"), "keyless",
            is_keyless(key), "before", json_object_get(envelope, "before"), "after",
            json_object_get(envelope, "after"), "unchanged", "omitted", "commit_lsn", lsn_text,
            "ordinal", read_ordinal(source)));
    if (view != NULL) {
        apply_headers(view, "before", headers);
        apply_headers(view, "after", headers);
        list_placeholders(json_object_get(view, "after"), json_object_get(view, "unchanged"));
    }
    json_decref(envelope);
    return view;
}

static json_t *view_of(Value value)
{
    Buffer text = {0};
    json_t *view = json_add_value(&text, &value)
                       ? json_loadb((const char *)text.data, text.size, JSON_DECODE_ANY, NULL)
                       : NULL;

    buffer_free(&text);
    return view;
}

/* PostgreSQL gives "150e-2" the scale 2. Only numbers of up to 38 digits or so are read. */
static json_t *read_decimal(Bytes twos_complement, json_int_t scale)
{
    bool negative = twos_complement.size > 0 && twos_complement.data[0] >= 0x80;
    __uint128_t number = negative ? ~(__uint128_t)0 : 0;
    char digits[48];
    char *first = digits + sizeof(digits) - 1;

    if (twos_complement.size > sizeof(number))
        return NULL;
    for (size_t i = 0; i < twos_complement.size; i++)
        number = number << 8 | twos_complement.data[i];
    number = negative ? -number : number;
    *first = '\0';
    do {
        *--first = (char)('0' + (int)(number % 10));
    } while ((number /= 10) > 0);
    return json_sprintf("%s%se%lld", negative ? "-" : "", first, -(long long)scale);
}

static json_t *read_binary(const DebeziumType *type, const json_t *value)
{
    bool has_scale = type->shape == SHAPE_VARIABLE_DECIMAL;
    const char *text = json_string_value(has_scale ? json_object_get(value, "value") : value);
    Buffer bytes = {0};
    json_t *view = NULL;

    if (text != NULL && base64_decode(&bytes, bytes_of(text)))
        view = type->shape == SHAPE_BYTES
                   ? view_of((Value){.kind = VALUE_BYTEA, .bytes = buffer_bytes(&bytes)})
                   : read_decimal(buffer_bytes(&bytes),
                                  has_scale ? json_integer_value(json_object_get(value, "scale"))
                                            : type->scale);
    buffer_free(&bytes);
    return view;
}

static json_t *read_time(const DebeziumType *type, const json_t *value)
{
    int64_t number = json_integer_value(value) / (type->shape == SHAPE_NANOS ? 1000 : 1);

    if (!json_is_integer(value) ||
        (type->shape == SHAPE_MILLIS && __builtin_mul_overflow(number, 1000, &number)) ||
        (type->kind == VALUE_DATE && (number < INT32_MIN || number > INT32_MAX)) ||
        (type->kind == VALUE_TIME && (number < 0 || number > MICROS_PER_DAY)))
        return NULL;
    return view_of((Value){.kind = type->kind, .number = number});
}

/* Returns NULL for a form that has lost some of the value, or that is rare in a key. */
static json_t *read_key_value(const DebeziumType *type, json_t *value)
{
    switch (type->shape) {
    case SHAPE_STRING:
    case SHAPE_BOOLEAN:
    case SHAPE_INTEGER:
    case SHAPE_FLOAT:
    case SHAPE_UUID:
    case SHAPE_ZONED_TIMESTAMP:
    case SHAPE_DECIMAL_AS_TEXT:
    case SHAPE_ISO_TEXT:
        return json_incref(value);
    case SHAPE_NANOS:
    case SHAPE_DATE:
    case SHAPE_MILLIS:
    case SHAPE_MICROS:
        return read_time(type, value);
    case SHAPE_BYTES:
    case SHAPE_DECIMAL:
    case SHAPE_VARIABLE_DECIMAL:
        return type->kind != VALUE_LITERAL ? read_binary(type, value) : NULL;
    default:
        return NULL;
    }
}

json_t *debezium_read_key(json_t *key, const void *prepared)
{
    const DebeziumTable *table = prepared;
    json_t *values = allocated(json_array());
    size_t members = 0;

    for (size_t i = 0; i < table->key_count; i++) {
        char *exact_name = xprintf("__walferry_%zu", i + 1);
        json_t *exact = json_object_get(key, exact_name);
        json_t *value = json_object_get(key, table->columns[table->key[i]].name);

        free(exact_name);
        members += (size_t)(exact != NULL) + !key_repeats_column(table->key, i);
        if (value != NULL)
            value = exact != NULL ? json_incref(exact)
                                  : read_key_value(&table->columns[table->key[i]].type, value);
        if (value != NULL)
            json_append_item(values, value);
    }
    if (json_array_size(values) == table->key_count && json_object_size(key) == members)
        return values;
    json_decref(values);
    return NULL;
}
