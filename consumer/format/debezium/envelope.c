/* The records of Debezium's PostgreSQL connector, as JsonConverter or AvroConverter writes them. */
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>

#include "format/debezium/avro.h"
#include "format/debezium/read.h"
#include "format/debezium/respell.h"
#include "format/debezium/row.h"
#include "format/debezium/schema.h"
#include "format/debezium/table.h"
#include "format/debezium/value.h"
#include "format/flat.h"
#include "format/json_value.h"
#include "format/schemas.h"

/* Any role can choose a prefix, and no choice may make a record too big to send. */
enum { MAX_PREFIX_IN_KEY = 1024 };

/* The id of an Avro schema that is no table's: a message's, say, or that of an event's key. */
typedef struct Registered {
    char *subject; /* first, for NameMap */
    uint32_t id;
    bool is_known;
} Registered;

typedef struct Debezium {
    Encoder *encoder;
    FlatExtras extras; /* only under a flat layout */
    bool is_avro;
    bool wraps;         /* sink.schema_wrapper, for JSON */
    Buffer source_name; /* the start of every "source" block, up to its time */
    Buffer database;    /* the block's "db" member */
    int64_t now;        /* when the event at hand was first encoded, in microseconds since 1970 */
    NameMap registered;
    AvroReader reader;
} Debezium;

static inline void add_number(Emitter to, const char *member, int64_t number)
{
    emit_json(to, member);
    emit_integer(to, number);
}

static inline void add_optional(Emitter to, const char *member, int64_t number)
{
    emit_json(to, member);
    emit_present(to);
    emit_integer(to, number);
}

static inline void add_null(Emitter to, const char *member)
{
    emit_json(to, member);
    emit_null(to);
}

static inline void add_string(Emitter to, const char *member, const char *text)
{
    emit_json(to, member);
    emit_name(to, bytes_of(text));
}

/* The word is short, and needs no escaping. */
static inline void add_word(Emitter to, const char *word)
{
    size_t start = emit_open_text(to);

    buffer_add_text(to.out, word);
    emit_close_text(to, start);
}

static void add_finer_times(Emitter to, int64_t micros)
{
    add_optional(to, MEMBER("ts_us"), micros);
    add_optional(to, MEMBER("ts_ns"), (int64_t)((uint64_t)micros * 1000));
}

/* This is a string that holds a JSON array of two strings. */
static void add_sequence(Emitter to, const EventId *id)
{
    size_t start;

    emit_json(to, MEMBER("sequence"));
    emit_present(to);
    start = emit_open_text(to);
    buffer_add_text(to.out, to.is_avro ? "[\"" : "[\\\"");
    json_add_signed(to.out, (int64_t)id->commit_lsn);
    buffer_add_text(to.out, to.is_avro ? "\",\"" : "\\\",\\\"");
    json_add_signed(to.out, (int64_t)id->ordinal);
    buffer_add_text(to.out, to.is_avro ? "\"]" : "\\\"]");
    emit_close_text(to, start);
}

static void add_source(Emitter to, const Debezium *debezium, const Encoding *encoding)
{
    const Event *event = encoding->event;
    const DebeziumTable *prepared = encoding->prepared;
    int64_t time = event->commit_time != 0 ? event->commit_time : debezium->now;

    buffer_add(to.out, debezium->source_name.data, debezium->source_name.size);
    add_number(to, MEMBER("ts_ms"), time / 1000);
    emit_json(to, MEMBER("snapshot"));
    emit_avro(to, 0); /* This field has a default, so null is its second branch. */
    add_word(to, event->op == OP_READ ? "true" : "false");
    buffer_add(to.out, debezium->database.data, debezium->database.size);
    add_sequence(to, &event->id);
    add_finer_times(to, time);
    if (prepared != NULL)
        buffer_add(to.out, prepared->names.data, prepared->names.size);
    else
        debezium_add_names(to, debezium->encoder->format->layout, NULL);
    if (event->xid != 0)
        add_optional(to, MEMBER("txId"), (uint32_t)event->xid);
    else
        add_null(to, MEMBER("txId"));
    add_optional(to, MEMBER("lsn"), (int64_t)event->id.commit_lsn);
    add_null(to, MEMBER("xmin"));
    emit_json(to, MEMBER("origin"));
    if (event->origin.size > 0) {
        emit_present(to);
        emit_name(to, event->origin);
    } else {
        emit_null(to);
    }
    add_null(to, MEMBER("origin_lsn"));
    emit_json(to, "}");
}

static void add_transaction_id(Emitter to, const char *member, const Event *event)
{
    size_t start;

    emit_json(to, member);
    start = emit_open_text(to);
    json_add_signed(to.out, (uint32_t)event->xid);
    buffer_add_char(to.out, ':');
    json_add_signed(to.out, (int64_t)event->id.commit_lsn);
    emit_close_text(to, start);
}

static void add_transaction_block(Emitter to, const Event *event)
{
    if (event->rank.in_transaction == 0) {
        add_null(to, MEMBER("transaction"));
        return;
    }
    emit_present(to);
    add_transaction_id(to, MEMBER("transaction") "{\"id\":", event);
    add_number(to, MEMBER("total_order"), (int64_t)event->rank.in_transaction);
    add_number(to, MEMBER("data_collection_order"), (int64_t)event->rank.in_table);
    emit_json(to, "}");
}

/* Begins a key or a value whose schema is no table's, with that schema's wrapper or its frame. */
static bool begin_own(Debezium *debezium, const char *wrapper, TableTopic topic, bool is_key,
                      Buffer *out, Error *error)
{
    Registered *registered;
    char *subject;

    if (!debezium->is_avro) {
        buffer_add_text(out, debezium->wraps ? wrapper : "");
        return true;
    }
    subject = schema_subject(topic, is_key, "walferry.EventKey");
    registered = name_map_obtain(&debezium->registered, subject, sizeof(*registered));
    if (!registered->is_known) {
        Schema schema = avro_schema(debezium->encoder->config, wrapper, topic, is_key);

        registered->is_known = encoder_register(debezium->encoder, &schema, error);
        registered->id = schema.id;
    }
    free(subject);
    schema_add_frame(out, registered->id);
    return registered->is_known;
}

static bool begin_both(Debezium *debezium, const char *key_wrapper, const char *value_wrapper,
                       const Encoding *encoding, Encoded *out, Error *error)
{
    TableTopic topic = {encoding->topic, false};

    return begin_own(debezium, key_wrapper, topic, true, &out->key, error) &&
           begin_own(debezium, value_wrapper, topic, false, &out->value, error);
}

static void begin_of_table(Emitter to, const Buffer *wrapper, const Schema *schema)
{
    if (to.is_avro)
        schema_add_frame(to.out, schema->id);
    else
        buffer_add(to.out, wrapper->data, wrapper->size);
}

/*
 * Confluent's converter reads only keys of the topic's own subject. So a keyed table's truncate has
 * a key of fillers, and the event follows that datum.
 */
static bool add_event_key(Debezium *debezium, const Encoding *encoding, Buffer *out, Error *error)
{
    const DebeziumTable *prepared = encoding->prepared;
    const EventId *id = &encoding->event->id;
    Emitter to = {out, debezium->is_avro};
    char text[sizeof("4294967295/FFFFFFFF/FFFFFFFF/18446744073709551615/4294967295")];

    print_to(text, sizeof(text), "%u/" LSN_FORMAT "/%" PRIu64 "/%u", id->epoch,
             LSN_PARTS(id->commit_lsn), id->ordinal, id->part);
    if (to.is_avro && prepared->key_count > 0 && !op_is_row(encoding->event->op)) {
        schema_add_frame(out, prepared->schemas.key.id);
        for (size_t i = 0; i < prepared->key_count; i++) {
            const Buffer *filler = &prepared->columns[prepared->key[i]].avro_filler;

            if (!key_repeats_column(prepared->key, i))
                buffer_add(out, filler->data, filler->size);
        }
        add_name(out, MEMBER("__walferry_event"), text);
        return true;
    }
    if (!begin_own(debezium, debezium_event_key_wrapper,
                   (TableTopic){encoding->topic, prepared->is_shared}, true, out, error))
        return false;
    add_string(to, "{\"__walferry_event\":", text);
    emit_json(to, "}");
    return true;
}

static bool add_image(Encoded *out, bool is_avro, const Encoding *encoding, bool is_after,
                      bool is_present)
{
    Emitter to = {&out->value, is_avro};

    if (!is_present) {
        emit_null(to);
        return true;
    }
    emit_present(to);
    return debezium_add_image(out, is_avro, encoding, is_after);
}

static void add_flat_extras(Emitter to, const Debezium *debezium, const Event *event)
{
    FlatValue values[MAX_FLAT_VALUES];
    size_t count;

    if (!to.is_avro) {
        flat_add_extras(to.out, &debezium->extras, debezium->encoder, event, debezium->now);
        return;
    }
    count = flat_read_extras(&debezium->extras, debezium->encoder, event, debezium->now, values);
    for (const FlatValue *value = values; value < values + count; value++) {
        emit_avro(to, !value->is_null);
        if (value->text != NULL)
            emit_name(to, bytes_of(value->text));
        else if (!value->is_null)
            emit_integer(to, value->number);
    }
}

/* Returns false only if a value is malformed. */
static bool add_change(const Debezium *debezium, const Encoding *encoding, Encoded *out)
{
    const Layout *layout = debezium->encoder->format->layout;
    const Event *event = encoding->event;
    const DebeziumTable *prepared = encoding->prepared;
    bool has_after = op_is_row(event->op) && event->op != OP_DELETE;
    Emitter to = {&out->value, debezium->is_avro};

    if (encoding->key == KEY_OF_ROW) {
        begin_of_table((Emitter){&out->key, to.is_avro}, &prepared->key_wrapper,
                       &prepared->schemas.key);
        if (!debezium_add_key(out, to.is_avro, encoding))
            return false;
    }
    if (!debezium_add_key_header(&out->headers, encoding, "__debezium.newkey", event->new_key) ||
        !debezium_add_key_header(&out->headers, encoding, "__debezium.oldkey", event->old_key))
        return false;
    out->tombstone_headers = out->headers.count;
    format_add_leaf_headers(layout, event->table, &out->headers);
    begin_of_table(to, &prepared->value_wrapper, &prepared->schemas.value);
    if (layout->is_flat) {
        if (!debezium_add_image(out, to.is_avro, encoding, has_after))
            return false;
        add_flat_extras(to, debezium, event);
        return true;
    }
    emit_json(to, "{\"before\":");
    if (!add_image(out, to.is_avro, encoding, false, event->before.count > 0))
        return false;
    emit_json(to, MEMBER("after"));
    if (!add_image(out, to.is_avro, encoding, true, has_after))
        return false;
    add_source(to, debezium, encoding);
    add_transaction_block(to, event);
    emit_json(to, MEMBER("op"));
    add_word(to, operation_letter(event->op));
    add_optional(to, MEMBER("ts_ms"), debezium->now / 1000);
    add_finer_times(to, debezium->now);
    emit_json(to, "}");
    return true;
}

static bool encode_change(Debezium *debezium, const Encoding *encoding, Encoded *out, Error *error)
{
    return (encoding->key != KEY_OF_EVENT || add_event_key(debezium, encoding, &out->key, error)) &&
           (add_change(debezium, encoding, out) || format_refuse_value(encoding->event, error));
}

static void add_prefix(Emitter to, const Message *message, size_t limit)
{
    Bytes prefix = bytes_of(message->prefix);

    emit_json(to, "{\"prefix\":");
    emit_present(to);
    emit_name(to, (Bytes){prefix.data, prefix.size < limit ? prefix.size : limit});
}

static bool encode_message(Debezium *debezium, const Encoding *encoding, Encoded *out, Error *error)
{
    const Message *message = (const Message *)encoding->event->details;
    bool too_long = message->content.len > encoding->value_limit;
    Emitter key = {&out->key, debezium->is_avro};
    Emitter to = {&out->value, debezium->is_avro};

    if (!begin_both(debezium, debezium_message_key_wrapper, debezium_message_wrapper, encoding, out,
                    error))
        return false;
    add_prefix(key, message, MAX_PREFIX_IN_KEY);
    emit_json(key, "}");

    add_string(to, "{\"op\":", "m");
    add_optional(to, MEMBER("ts_ms"), debezium->now / 1000);
    add_source(to, debezium, encoding);
    add_transaction_block(to, encoding->event);
    emit_json(to, MEMBER("message"));
    add_prefix(to, message, encoding->value_limit);
    emit_json(to, MEMBER("content"));
    emit_present(to);
    emit_bytes(to, too_long ? bytes_of(UNAVAILABLE) : bytes_of_binary(message->content));
    emit_json(to, "}}");
    return true;
}

/* The list of tables is cut short if it would take much more than `limit` bytes. */
static void add_counts(Emitter to, const Summary *summary, size_t limit)
{
    enum { ITEM_FRAMING = 40 };
    size_t listed = 0;

    for (size_t size = 0; listed < summary->n_tables && size < limit; listed++)
        size += strlen(summary->tables[listed]->schema) + strlen(summary->tables[listed]->table) +
                ITEM_FRAMING;
    add_optional(to, MEMBER("event_count"), (int64_t)summary->events);
    emit_json(to, MEMBER("data_collections"));
    emit_present(to);
    emit_open_array(to, listed);
    for (size_t i = 0; i < listed; i++) {
        const TableCount *count = summary->tables[i];
        char *name = count->table[0] == '\0' ? xstrdup("message")
                                             : xprintf("%s.%s", count->schema, count->table);

        emit_present(to);
        add_string(to, i > 0 ? ",{\"data_collection\":" : "{\"data_collection\":", name);
        add_number(to, MEMBER("event_count"), (int64_t)count->events);
        emit_json(to, "}");
        free(name);
    }
    emit_close_array(to);
}

static bool encode_boundary(Debezium *debezium, const Encoding *encoding, Encoded *out,
                            Error *error)
{
    const Event *event = encoding->event;
    const Summary *summary = (const Summary *)event->details;
    Emitter key = {&out->key, debezium->is_avro};
    Emitter to = {&out->value, debezium->is_avro};

    if (!begin_both(debezium, debezium_transaction_key_wrapper, debezium_transaction_wrapper,
                    encoding, out, error))
        return false;
    add_transaction_id(key, "{\"id\":", event);
    emit_json(key, "}");

    add_string(to, "{\"status\":", summary->events == 0 ? "BEGIN" : "END");
    add_transaction_id(to, MEMBER("id"), event);
    if (summary->events == 0) {
        add_null(to, MEMBER("event_count"));
        add_null(to, MEMBER("data_collections"));
    } else {
        add_counts(to, summary, encoding->value_limit);
    }
    add_number(to, MEMBER("ts_ms"), event->commit_time / 1000);
    emit_json(to, "}");
    return true;
}

static bool encode_heartbeat(Debezium *debezium, const Encoding *encoding, Encoded *out,
                             Error *error)
{
    Emitter key = {&out->key, debezium->is_avro};
    Emitter to = {&out->value, debezium->is_avro};

    if (!begin_both(debezium, debezium_heartbeat_key_wrapper, debezium_heartbeat_wrapper, encoding,
                    out, error))
        return false;
    add_string(key, "{\"serverName\":", debezium->encoder->config->topic_prefix);
    emit_json(key, "}");
    add_number(to, "{\"ts_ms\":", debezium->now / 1000);
    emit_json(to, "}");
    return true;
}

/* Under `only_changes`, all that goes to a table's topic is a change that Debezium would send. */
static bool has_debezium_form(const Encoding *encoding)
{
    Op op = encoding->event->op;

    return encoding->prepared != NULL || op == OP_MESSAGE || op == OP_COMMIT || op == OP_HEARTBEAT;
}

static bool encode_payload(Debezium *debezium, const Encoding *encoding, Encoded *out, Error *error)
{
    switch (encoding->event->op) {
    case OP_MESSAGE:
        return encode_message(debezium, encoding, out, error);
    case OP_COMMIT:
        return encode_boundary(debezium, encoding, out, error);
    case OP_HEARTBEAT:
        return encode_heartbeat(debezium, encoding, out, error);
    default:
        return encode_change(debezium, encoding, out, error);
    }
}

static bool encode(Encoder *encoder, const Encoding *encoding, Encoded *out, Error *error)
{
    Debezium *debezium = encoder->state;

    /* What Debezium has no record for is kept off its topics, and is written as our own JSON. */
    if (!has_debezium_form(encoding))
        return json_format.encode(encoder, encoding, out, error);
    if (encoding->stub == NULL)
        debezium->now = clock_wall_micros();
    if (!encode_payload(debezium, encoding, out, error))
        return false;
    if (debezium->wraps) {
        buffer_add_text(&out->key, out->key.size > 0 ? "}" : "");
        buffer_add_char(&out->value, '}');
    }
    if (!debezium->is_avro)
        debezium_respell(&out->key);
    /* Debezium's subscribers would not understand a stub in the place of the value. */
    return format_add_stub_header(encoding, &out->headers) ||
           format_refuse_value(encoding->event, error);
}

static bool open_format(Encoder *encoder, Error *error)
{
    const SinkConfig *config = encoder->config;
    Debezium *debezium = xcalloc(1, sizeof(*debezium));
    Emitter to = {&debezium->source_name, format_traits[config->format].is_avro};

    (void)error;
    debezium->encoder = encoder;
    if (encoder->format->layout->is_flat)
        debezium->extras = flat_extras_of(config);
    debezium->is_avro = to.is_avro;
    debezium->wraps = !to.is_avro && config->schema_wrapper;
    add_string(to, MEMBER("source") "{\"version\":", "walferry-" WALFERRY_VERSION);
    add_string(to, MEMBER("connector"), "postgresql");
    add_string(to, MEMBER("name"), config->topic_prefix);
    add_string((Emitter){&debezium->database, to.is_avro}, MEMBER("db"), encoder->database);
    encoder->state = debezium;
    return true;
}

static void close_format(Encoder *encoder)
{
    Debezium *debezium = encoder->state;

    buffer_free(&debezium->source_name);
    buffer_free(&debezium->database);
    name_map_clear(&debezium->registered);
    avro_reader_free(&debezium->reader);
    free(debezium);
}

static bool translate(Encoder *encoder, const char *topic, Bytes *key, Bytes *value, Error *error)
{
    (void)topic;
    return avro_translate(&((Debezium *)encoder->state)->reader, encoder->registry, key, value,
                          error);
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

#define VARIANT(by_leaf, flat, ...)                                                                \
    {                                                                                              \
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
        .bare_key = debezium_payload, .read_key = debezium_read_key, __VA_ARGS__                   \
    }
#define JSON .name = "debezium"
#define AVRO                                                                                       \
    .name = "debezium-avro", .schemas = debezium_table_schemas, .list_fields = avro_list_fields,   \
    .translate = translate, .column_name = debezium_column_name

const Format debezium_format = VARIANT(true, false, JSON);
const Format debezium_avro_format = VARIANT(true, false, AVRO);

/* The indexes say whether it is Avro, whether leaves go under their root, and if rows are flat. */
static const Format variants[2][2][2] = {
    {{VARIANT(true, false, JSON), VARIANT(true, true, JSON)},
     {VARIANT(false, false, JSON), VARIANT(false, true, JSON)}},
    {{VARIANT(true, false, AVRO), VARIANT(true, true, AVRO)},
     {VARIANT(false, false, AVRO), VARIANT(false, true, AVRO)}}};

static const Format *choose_variant(const SinkConfig *config)
{
    return &variants[format_traits[config->format].is_avro][config->leaves_under_root]
                    [config->flatten];
}
