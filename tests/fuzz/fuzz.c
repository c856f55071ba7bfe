#include "fuzz.h"

#include "../unit/default_config.h"

#include <jansson.h>
#include <stdio.h>

#include "drift/judge.h"
#include "event/message.h"
#include "event/schema.h"
#include "format/schemas.h"
#include "observe/log.h"
#include "record/writer.h"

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
    assert(text.data != NULL && memchr(text.data, '\n', text.size) == NULL);
    json_decref(parsed);
}

static void check_headers(const Headers *headers)
{
    for (size_t i = 0; i < headers->count; i++) {
        Bytes value = headers_get(headers, i).value;
        Bytes name = headers_get(headers, i).name;

        assert(value.data != NULL);
        if (bytes_equal(name, bytes_of(LEAF_SCHEMA_HEADER)) ||
            bytes_equal(name, bytes_of(LEAF_TABLE_HEADER)))
            continue;
        if (!bytes_equal(value, bytes_of("unchanged")) &&
            !bytes_equal(value, bytes_of("omitted")) && !bytes_equal(value, bytes_of("NULL")))
            check_json(value);
    }
}

/* A sink that checks each record's JSON and keeps nothing. Its one topic stands for all. */
static Topic topic = {.name = "fuzz", .partitions = 1};

static Topic *open_topic(Sink *sink, const char *name, TopicKind kind, Error *error)
{
    (void)sink, (void)name, (void)kind, (void)error;
    return &topic;
}

static void check_pointer(Sink *sink, Topic *from, const Topic *pieces)
{
    (void)sink, (void)from, (void)pieces;
}

static bool check_record(Sink *sink, const Record *record, int64_t *offset, Error *error)
{
    const Event *event = sink->context;
    bool is_json = record->value.size > 0 && record->value.data[0] == '{';

    (void)error;
    assert(record->key.data != NULL || !topic.compacted);
    if (offset != NULL)
        *offset = 0;
    if (is_json)
        check_json(record->value);
    /* The key of a piece, a notification or a message may be a bare name. */
    if (is_json && record->key.size > 0 && event->table != NULL && record->partition != 0)
        check_json(record->key);
    check_headers(record->headers);
    return true;
}

/* Takes an insert for a row of an outbox, whose last column is its key and its payload. */
static void write_as_message(const Event *event)
{
    SinkConfig config = default_config().sink;
    Encoder encoder = {.format = &json_format, .config = &config};
    OutboxMessage message = {0};
    void *prepared;
    Error why;

    if (event->op != OP_INSERT || event->after.count == 0)
        return;
    config.outbox.route_column = config.outbox.id_column = event->after.fields[0].column->name;
    config.outbox.key_column = config.outbox.payload_column =
        event->after.fields[event->after.count - 1].column->name;
    config.outbox.expand_json = true;
    prepared = outbox_prepare(&config, event->table);
    if (outbox_encode(&encoder, prepared, event, &message, &why)) {
        if (message.has_key)
            check_json(buffer_bytes(&message.encoded.key));
        check_json(buffer_bytes(&message.encoded.value));
    }
    outbox_message_free(&message);
    outbox_release(prepared);
}

/* Writes a row as `verify` does, with a registry in memory, and reads it back. */
static void write_and_translate(SinkConfig config, const Event *event)
{
    Encoder encoder = {.config = &config, .database = "db", .is_private = true};
    Encoding encoding = {.event = event,
                         .topic = topic.name,
                         .key = event->keyless ? KEY_OF_EVENT : KEY_OF_ROW,
                         .value_limit = SIZE_MAX};
    Encoded encoded = {0};
    void *prepared;
    Error error;

    config.registry.url = "http://unused";
    assert(encoder_open(&encoder, &error));
    encoding.prepared = prepared =
        encoder_prepare(&encoder, event->table, (TableTopic){topic.name, event->xid % 2}, &error);
    if (prepared != NULL && encoder.format->encode(&encoder, &encoding, &encoded, &error)) {
        Bytes key = buffer_bytes(&encoded.key);
        Bytes value = buffer_bytes(&encoded.value);

        check_headers(&encoded.headers);
        if (encoder.format->translate(&encoder, topic.name, &key, &value, &error) &&
            value.data[0] == '{')
            check_json(value);
    }
    if (prepared != NULL)
        encoder.format->release(prepared);
    encoded_free(&encoded);
    encoder_close(&encoder);
}

/* The two settings of `strict` between them take each format down all of its paths. */
static void write_in_every_format(const Event *event, bool strict)
{
    static const SinkOps ops = {
        .open_topic = open_topic, .check_pointer = check_pointer, .send = check_record};
    Sink sink = {.ops = &ops, .keyed = true, .context = (void *)event};
    Config whole = default_config();
    SinkConfig *config = &whole.sink;
    Error error;

    config->schema_wrapper = strict;
    /* The ordinal picks the value modes and flat rows, so that the input reaches those too. */
    config->decimals = (int)(event->id.ordinal % (DECIMALS_STRING + 1));
    config->times = (int)(event->id.ordinal / 3 % (TIMES_NANOS + 1));
    config->flatten = event->id.ordinal % 2 == 1;
    config->flat_deletes = FLAT_DELETES_MARK;
    config->flat_fields = "op,table,txId";
    config->field_names = config->schema_names = strict ? NAMES_AVRO_UNICODE : NAMES_AVRO;
    topic.compacted = strict;
    topic.max_record = strict ? 8192 : SIZE_MAX;
    for (; formats[config->format] != NULL; config->format++) {
        RecordWriter *writer;

        if (format_traits[config->format].has_schemas && op_is_row(event->op))
            write_and_translate(*config, event);
        if (format_traits[config->format].is_avro)
            continue; /* A writer would need a real registry. */
        writer =
            record_writer_open(&whole, &sink, "db", (TopicRegister){0}, (FieldStore){0}, &error);
        assert(writer != NULL);
        if (!record_writer_send(writer, event, &error))
            assert(error.message[0] != '\0');
        record_writer_close(writer);
    }
}

/*
 * With no catalog to ask, the details are made from the description, so that the input reaches
 * their readers too. A column's name stands in for its default, and the table's id for a modifier.
 */
static void make_up_details(Table *table)
{
    /* These are bool, bytea, bigint, text, real, double precision and timestamptz. */
    static const uint32_t oids[] = {16, 17, 20, 25, 700, 701, 1184};

    for (uint32_t i = 0; i < table->column_count && table->columns[i].details == NULL; i++) {
        const Column *column = &table->columns[i];
        ColumnDetails details = WALFERRY__V1__COLUMN_DETAILS__INIT;

        details.number = 1;
        details.base_id =
            strcmp(column->type, "hstore") != 0 ? oids[(table->id + i) % LENGTH_OF(oids)] : 0;
        details.base_modifier = (int32_t)table->id;
        details.base_name = column->type;
        details.is_array = column->generated;
        details.default_expression = column->name;
        table_set_details(table, i, &details);
    }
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
    const Table *table = event->table;

    (void)error;
    assert(*in_transaction);
    if (table != NULL)
        make_up_details((Table *)table);
    write_in_every_format(event, false);
    write_in_every_format(event, true);
    write_as_message(event);
    if (table != NULL) {
        Walferry__V1__TableSchema *schema = schema_make(table, &(SchemaNews){0});

        write_in_every_format(
            &(Event){.op = OP_SCHEMA, .table = table, .id = event->id, .details = &schema->base},
            false);
        message_free(schema);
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

static bool on_table_change(void *context, uint64_t ordinal, TableChange *change, Error *error)
{
    Buffer retired = {0};

    (void)ordinal;
    (void)error;
    assert(*(bool *)context);
    if (change->before != NULL && change->after != NULL)
        (void)judge_change(&native_layout, change->before, change->after, &retired);
    if (change->after != NULL) {
        Table *table = outline_to_table(change->after, change->id);

        message_free(schema_make(table, &(SchemaNews){.announced = change->before}));
        table_free(table);
    }
    buffer_free(&retired);
    message_free(change);
    return true;
}

EventHandler checking_handler(bool *in_transaction)
{
    return (EventHandler){in_transaction, on_begin, on_event, on_commit, on_table_change};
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
