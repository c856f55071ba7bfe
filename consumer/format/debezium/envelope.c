/* The records of Debezium's PostgreSQL connector, as Kafka Connect's JsonConverter writes them. */
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>

#include "base/json_text.h"
#include "format/debezium/literal.h"
#include "format/debezium/read.h"
#include "format/debezium/row.h"
#include "format/debezium/schema.h"
#include "format/debezium/table.h"
#include "format/debezium/value.h"
#include "format/flat.h"
#include "format/json_value.h"

/* Any role can choose a prefix, and no choice may make a record too big to send. */
enum { MAX_PREFIX_IN_KEY = 1024 };

typedef struct Debezium {
    const Layout *layout;
    FlatExtras extras;  /* only under a flat layout */
    bool wraps;         /* sink.schema_wrapper */
    Buffer source_name; /* the start of every "source" block, up to its time */
    Buffer database;    /* the block's "db" member */
    int64_t now;        /* when the event at hand was first encoded, in microseconds since 1970 */
} Debezium;

static inline void add_number(Buffer *out, const char *member, int64_t number)
{
    buffer_add_text(out, member);
    json_add_signed(out, number);
}

static void add_finer_times(Buffer *out, int64_t micros)
{
    add_number(out, MEMBER("ts_us"), micros);
    add_number(out, MEMBER("ts_ns"), (int64_t)((uint64_t)micros * 1000));
}

static void add_source(Buffer *out, const Debezium *debezium, const Event *event)
{
    int64_t time = event->commit_time != 0 ? event->commit_time : debezium->now;

    buffer_add(out, debezium->source_name.data, debezium->source_name.size);
    add_number(out, MEMBER("ts_ms"), time / 1000);
    buffer_add_text(out, event->op == OP_READ ? MEMBER("snapshot") "\"true\""
                                              : MEMBER("snapshot") "\"false\"");
    buffer_add(out, debezium->database.data, debezium->database.size);
    add_number(out, MEMBER("sequence") "\"[\\\"", (int64_t)event->id.commit_lsn);
    add_number(out, "\\\",\\\"", (int64_t)event->id.ordinal);
    buffer_add_text(out, "\\\"]\"");
    add_finer_times(out, time);
    add_name(out, MEMBER("schema"),
             event->table != NULL ? layout_schema(debezium->layout, event->table) : "");
    add_name(out, MEMBER("table"),
             event->table != NULL ? layout_name(debezium->layout, event->table) : "");
    if (event->xid != 0)
        add_number(out, MEMBER("txId"), (uint32_t)event->xid);
    else
        buffer_add_text(out, MEMBER("txId") "null");
    add_number(out, MEMBER("lsn"), (int64_t)event->id.commit_lsn);
    buffer_add_text(out, MEMBER("xmin") "null" MEMBER("origin"));
    if (event->origin.size > 0)
        json_add_name(out, event->origin);
    else
        buffer_add_text(out, "null");
    buffer_add_text(out, MEMBER("origin_lsn") "null}");
}

static void add_transaction_id(Buffer *out, const Event *event)
{
    add_number(out, "\"id\":\"", (uint32_t)event->xid);
    add_number(out, ":", (int64_t)event->id.commit_lsn);
    buffer_add_char(out, '"');
}

static void add_transaction_block(Buffer *out, const Event *event)
{
    if (event->rank.in_transaction == 0) {
        buffer_add_text(out, MEMBER("transaction") "null");
        return;
    }
    buffer_add_text(out, MEMBER("transaction") "{");
    add_transaction_id(out, event);
    add_number(out, MEMBER("total_order"), (int64_t)event->rank.in_transaction);
    add_number(out, MEMBER("data_collection_order"), (int64_t)event->rank.in_table);
    buffer_add_char(out, '}');
}

static void open_wrapper(Buffer *out, const Debezium *debezium, const char *wrapper)
{
    if (debezium->wraps)
        buffer_add_text(out, wrapper);
}

static void close_wrapper(Buffer *out, const Debezium *debezium)
{
    if (debezium->wraps && out->size > 0)
        buffer_add_char(out, '}');
}

static bool add_record_key(Buffer *out, const Debezium *debezium, const Encoding *encoding)
{
    const DebeziumTable *prepared = encoding->prepared;
    const EventId *id = &encoding->event->id;

    if (encoding->key == KEY_OF_ROW) {
        buffer_add(out, prepared->key_wrapper.data, prepared->key_wrapper.size);
        return debezium_add_key(out, encoding, encoding->event->key, false);
    }
    if (encoding->key == KEY_OF_EVENT) {
        open_wrapper(out, debezium, debezium_event_key_wrapper);
        buffer_printf(out, "{\"__walferry_event\":\"%u/" LSN_FORMAT "/%" PRIu64 "/%u\"}", id->epoch,
                      LSN_PARTS(id->commit_lsn), id->ordinal, id->part);
    }
    return true;
}

static bool add_key_header(Headers *headers, const Encoding *encoding, const char *name, Row key)
{
    return key.count == 0 ||
           debezium_add_key(headers_add(headers, bytes_of(name)), encoding, key, true);
}

static bool add_image(Encoded *out, const Encoding *encoding, Row row, const char *image,
                      bool present)
{
    if (present)
        return debezium_add_image(out, encoding, row, image);
    buffer_add_text(&out->value, "null");
    return true;
}

static bool encode_change(const Encoder *encoder, const Encoding *encoding, Encoded *out)
{
    const Debezium *debezium = encoder->state;
    const Event *event = encoding->event;
    const DebeziumTable *prepared = encoding->prepared;
    bool has_after = op_is_row(event->op) && event->op != OP_DELETE;
    Buffer *value = &out->value;

    if (!add_record_key(&out->key, debezium, encoding) ||
        !add_key_header(&out->headers, encoding, "__debezium.newkey", event->new_key) ||
        !add_key_header(&out->headers, encoding, "__debezium.oldkey", event->old_key))
        return false;
    out->tombstone_headers = out->headers.count;
    format_add_leaf_headers(debezium->layout, event->table, &out->headers);
    buffer_add(value, prepared->value_wrapper.data, prepared->value_wrapper.size);
    if (debezium->layout->is_flat) {
        if (!debezium_add_image(out, encoding, has_after ? event->after : event->before,
                                has_after ? "after" : "before"))
            return false;
        flat_add_extras(value, &debezium->extras, encoder, event, debezium->now);
        return true;
    }
    buffer_add_text(value, "{\"before\":");
    if (!add_image(out, encoding, event->before, "before", event->before.count > 0))
        return false;
    buffer_add_text(value, MEMBER("after"));
    if (!add_image(out, encoding, event->after, "after", has_after))
        return false;
    add_source(value, debezium, event);
    add_transaction_block(value, event);
    add_name(value, MEMBER("op"), operation_letter(event->op));
    add_number(value, MEMBER("ts_ms"), debezium->now / 1000);
    add_finer_times(value, debezium->now);
    buffer_add_char(value, '}');
    return true;
}

static Bytes first_bytes(Bytes bytes, size_t limit)
{
    return (Bytes){bytes.data, bytes.size < limit ? bytes.size : limit};
}

static void encode_message(const Debezium *debezium, const Encoding *encoding, Encoded *out)
{
    const Event *event = encoding->event;
    const Message *message = (const Message *)event->details;
    bool too_long = message->content.len > encoding->value_limit;
    Buffer *value = &out->value;

    open_wrapper(&out->key, debezium, debezium_message_key_wrapper);
    buffer_add_text(&out->key, "{\"prefix\":");
    json_add_name(&out->key, first_bytes(bytes_of(message->prefix), MAX_PREFIX_IN_KEY));
    buffer_add_char(&out->key, '}');

    open_wrapper(value, debezium, debezium_message_wrapper);
    add_number(value, "{\"op\":\"m\"" MEMBER("ts_ms"), debezium->now / 1000);
    add_source(value, debezium, event);
    add_transaction_block(value, event);
    buffer_add_text(value, MEMBER("message") "{\"prefix\":");
    json_add_name(value, first_bytes(bytes_of(message->prefix), encoding->value_limit));
    buffer_add_text(value, MEMBER("content"));
    debezium_add_bytes(value, too_long ? bytes_of(UNAVAILABLE) : bytes_of_binary(message->content));
    buffer_add_text(value, "}}");
}

static void add_counts(Buffer *out, const Summary *summary, size_t limit)
{
    size_t start = out->size;

    add_number(out, MEMBER("event_count"), (int64_t)summary->events);
    buffer_add_text(out, MEMBER("data_collections") "[");
    for (size_t i = 0; i < summary->n_tables && out->size - start < limit; i++) {
        Buffer name = {0};

        if (summary->tables[i]->table[0] == '\0')
            buffer_add_text(&name, "message");
        else
            buffer_printf(&name, "%s.%s", summary->tables[i]->schema, summary->tables[i]->table);
        add_name(out,
                 i > 0 ? ",{\"data_collection\":" : "{\"data_collection\":", buffer_text(&name));
        add_number(out, MEMBER("event_count"), (int64_t)summary->tables[i]->events);
        buffer_add_char(out, '}');
        buffer_free(&name);
    }
    buffer_add_char(out, ']');
}

static void encode_boundary(const Debezium *debezium, const Encoding *encoding, Encoded *out)
{
    const Event *event = encoding->event;
    const Summary *summary = (const Summary *)event->details;
    bool begins = summary->events == 0;
    Buffer *value = &out->value;

    open_wrapper(&out->key, debezium, debezium_transaction_key_wrapper);
    buffer_add_char(&out->key, '{');
    add_transaction_id(&out->key, event);
    buffer_add_char(&out->key, '}');

    open_wrapper(value, debezium, debezium_transaction_wrapper);
    buffer_add_text(value, begins ? "{\"status\":\"BEGIN\"," : "{\"status\":\"END\",");
    add_transaction_id(value, event);
    if (begins)
        buffer_add_text(value, MEMBER("event_count") "null" MEMBER("data_collections") "null");
    else
        add_counts(value, summary, encoding->value_limit);
    add_number(value, MEMBER("ts_ms"), event->commit_time / 1000);
    buffer_add_char(value, '}');
}

static void encode_heartbeat(const Encoder *encoder, Encoded *out)
{
    const Debezium *debezium = encoder->state;

    open_wrapper(&out->key, debezium, debezium_heartbeat_key_wrapper);
    add_name(&out->key, "{\"serverName\":", encoder->config->topic_prefix);
    buffer_add_char(&out->key, '}');
    open_wrapper(&out->value, debezium, debezium_heartbeat_wrapper);
    add_number(&out->value, "{\"ts_ms\":", debezium->now / 1000);
    buffer_add_char(&out->value, '}');
}

/* Under `only_changes`, all that goes to a table's topic is a change that Debezium would send. */
static bool has_debezium_form(const Encoding *encoding)
{
    Op op = encoding->event->op;

    return encoding->prepared != NULL || op == OP_MESSAGE || op == OP_COMMIT || op == OP_HEARTBEAT;
}

static bool encode(Encoder *encoder, const Encoding *encoding, Encoded *out, Error *error)
{
    Debezium *debezium = encoder->state;
    const Event *event = encoding->event;

    /* What Debezium has no record for is kept off its topics, and is written as our own JSON. */
    if (!has_debezium_form(encoding))
        return json_format.encode(encoder, encoding, out, error);
    if (encoding->stub == NULL)
        debezium->now = clock_wall_micros();
    if (event->op == OP_MESSAGE)
        encode_message(debezium, encoding, out);
    else if (event->op == OP_COMMIT)
        encode_boundary(debezium, encoding, out);
    else if (event->op == OP_HEARTBEAT)
        encode_heartbeat(encoder, out);
    else if (!encode_change(encoder, encoding, out))
        return format_refuse_value(event, error);
    close_wrapper(&out->key, debezium);
    close_wrapper(&out->value, debezium);
    debezium_respell(&out->key);
    /* Debezium's subscribers would not understand a stub in the place of the value. */
    if (encoding->stub != NULL &&
        !json_encode_event(encoding->stub, headers_add(&out->headers, bytes_of(STUB_HEADER))))
        return format_refuse_value(event, error);
    return true;
}

static bool open_format(Encoder *encoder, Error *error)
{
    Debezium *debezium = xcalloc(1, sizeof(*debezium));

    (void)error;
    debezium->layout = encoder->format->layout;
    if (debezium->layout->is_flat)
        debezium->extras = flat_extras_of(encoder->config);
    debezium->wraps = encoder->config->schema_wrapper;
    add_name(&debezium->source_name,
             MEMBER("source") "{\"version\":\"walferry-" WALFERRY_VERSION
                              "\",\"connector\":\"postgresql\",\"name\":",
             encoder->config->topic_prefix);
    add_name(&debezium->database, MEMBER("db"), encoder->database);
    encoder->state = debezium;
    return true;
}

static void close_format(Encoder *encoder)
{
    Debezium *debezium = encoder->state;

    buffer_free(&debezium->source_name);
    buffer_free(&debezium->database);
    free(debezium);
}

/* A record is an envelope, a message, a boundary or a heartbeat, in the schema wrapper or bare. */
static bool owns_json(const json_t *record)
{
    record = debezium_unwrap(record);
    return json_is_object(json_object_get(record, "source")) ||
           json_object_get(record, "data_collections") != NULL ||
           (json_object_size(record) == 1 && json_object_get(record, "ts_ms") != NULL);
}

static const Format *choose_variant(const SinkConfig *config);

#define VARIANT(by_leaf, flat)                                                                     \
    {                                                                                              \
        .name = "debezium",                                                                        \
        .layout = &(const Layout){.spelling = SPELLING_REPLACED,                                   \
                                  .message_suffix = ".message",                                    \
                                  .transaction_suffix = ".transaction",                            \
                                  .heartbeat_prefix = "__debezium-heartbeat.",                     \
                                  .topic_per_leaf = (by_leaf),                                     \
                                  .keys_have_names = true,                                         \
                                  .only_changes = true,                                            \
                                  .brackets_transactions = true,                                   \
                                  .is_flat = (flat)},                                              \
        .needs_details = true, .variant = choose_variant, .encode = encode, .open = open_format,   \
        .close = close_format, .prepare = debezium_table_new, .release = debezium_table_free,      \
        .owns_json = owns_json,                                                                    \
        .read_view = (flat) ? debezium_read_flat_view : debezium_read_view,                        \
        .bare_key = debezium_payload, .read_key = debezium_read_key                                \
    }

const Format debezium_format = VARIANT(true, false);
static const Format flat_format = VARIANT(true, true);
static const Format by_root_format = VARIANT(false, false);
static const Format flat_by_root_format = VARIANT(false, true);

static const Format *choose_variant(const SinkConfig *config)
{
    if (config->leaves_under_root)
        return config->flatten ? &flat_by_root_format : &by_root_format;
    return config->flatten ? &flat_format : &debezium_format;
}
