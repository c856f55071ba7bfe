#include "fuzz.h"

#include <jansson.h>
#include <stdio.h>

#include "format/format.h"
#include "observe/log.h"

#define SEPARATOR "\xff|next|" /* as in seeds.py */

bool next_part(Bytes *input, Bytes *part)
{
    const uint8_t *end;
    size_t size;

    free((void *)part->data);
    *part = (Bytes){0};
    if (input->size == 0)
        return false;
    end = memmem(input->data, input->size, SEPARATOR, strlen(SEPARATOR));
    size = end != NULL ? (size_t)(end - input->data) : input->size;
    if (size > 0)
        *part = (Bytes){memcpy(xcalloc(size, 1), input->data, size), size};
    size += end != NULL ? strlen(SEPARATOR) : 0;
    *input = (Bytes){input->data + size, input->size - size};
    return true;
}

void check_json(Bytes text)
{
    /* JSON allows what Jansson has no room for: integers past 2^63, and NUL in a member's name. */
    size_t flags = JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL;
    json_error_t error;
    json_t *parsed = json_loadb((const char *)text.data, text.size, flags, &error);

    if (parsed == NULL && json_error_code(&error) != json_error_null_byte_in_key) {
        (void)fprintf(stderr, "not JSON (%s): %.*s\n", error.text, (int)text.size, text.data);
        abort();
    }
    assert(memchr(text.data, '\n', text.size) == NULL);
    json_decref(parsed);
}

static void encode(const Format *format, const Event *event)
{
    KeyKind kind = op_is_row(event->op) && !event->keyless ? KEY_OF_ROW : KEY_OF_EVENT;
    Buffer key = {0};
    Buffer value = {0};

    /* Notifications and messages are keyed by their channel or prefix, not by a format. */
    if (event->table != NULL && format->encode_key(event, kind, &key) && format == &json_format)
        check_json(buffer_bytes(&key));
    if (format->encode_value(event, &value) && format == &json_format)
        check_json(buffer_bytes(&value));
    buffer_free(&key);
    buffer_free(&value);
}

static void check_headers(Buffer *headers)
{
    const char *name = buffer_text(headers);
    const char *end = name + headers->size;

    while (name < end) {
        const char *value = name + strlen(name) + 1;

        assert(value < end);
        if (strcmp(value, "unchanged") != 0 && strcmp(value, "omitted") != 0)
            check_json(bytes_of(value));
        name = value + strlen(value) + 1;
    }
    assert(name == end);
}

/* A column's name stands in for its default, so that the input reaches that parser too. */
static void *prepare(const Convention *convention, const Surroundings *around, const Table *table)
{
    ColumnDetail *details = xcalloc(table->column_count, sizeof(*details));
    void *prepared;

    for (size_t i = 0; i < table->column_count; i++)
        details[i] = (ColumnDetail){.base_type = table->columns[i].type,
                                    .default_value = table->columns[i].name};
    prepared = convention->prepare(around, table, details);
    free(details);
    return prepared;
}

static void encode_by_convention(const Convention *convention, const Event *event, bool plain)
{
    SinkConfig config = {.topic_prefix = "fuzz", .schema_wrapper = !plain};
    Surroundings around = {
        .config = &config, .database = "db", .needs_key = !plain, .value_limit = plain ? 8 : 4096};
    void *prepared;
    Encoded out = {0};

    if (!convention->covers(event))
        return;
    around.prepared = prepared =
        event->table != NULL ? prepare(convention, &around, event->table) : NULL;
    if (convention->encode(&around, event, &out)) {
        assert(out.key.size > 0 || !around.needs_key);
        if (out.key.size > 0)
            check_json(buffer_bytes(&out.key));
        check_json(buffer_bytes(&out.value));
        check_headers(&out.headers);
    }
    if (prepared != NULL)
        convention->release(prepared);
    buffer_free(&out.key);
    buffer_free(&out.value);
    buffer_free(&out.headers);
}

static bool on_begin(void *context, const Event *transaction, Error *error)
{
    bool *in_transaction = context;

    (void)error;
    assert(!*in_transaction && transaction->id.commit_lsn != 0);
    *in_transaction = true;
    return true;
}

static bool on_event(void *context, Event *event, Error *error)
{
    const bool *in_transaction = context;
    Event schema = {.op = OP_SCHEMA, .table = event->table, .id = event->id};

    (void)error;
    assert(*in_transaction);
    encode(&protobuf_format, event);
    encode(&json_format, event);
    encode_by_convention(debezium_format.convention, event, true);
    encode_by_convention(debezium_format.convention, event, false);
    if (event->table != NULL) {
        encode(&protobuf_format, &schema);
        encode(&json_format, &schema);
    }
    return true;
}

static bool on_commit(void *context, uint64_t changes, Lsn end, Error *error)
{
    bool *in_transaction = context;

    (void)changes;
    (void)end;
    (void)error;
    assert(*in_transaction);
    *in_transaction = false;
    return true;
}

EventHandler checking_handler(bool *in_transaction)
{
    return (EventHandler){in_transaction, on_begin, on_event, on_commit};
}

void decode_parts(const Plugin *plugin, Decoder *decoder, const bool *in_transaction, Bytes input)
{
    Bytes message = {0};
    Error error;
    bool ok = true;

    log_set_level(LEVEL_ERROR);
    while (next_part(&input, &message)) {
        bool was_open = *in_transaction;
        bool ends = plugin->ends_transaction(message);

        (void)plugin->commit_time(message);
        ok = ok && decoder->decode(decoder, message, &error);
        /* The reading thread and the decoder must agree on where a transaction ends. */
        assert(ends || !was_open || *in_transaction);
    }
    decoder->close(decoder);
}
