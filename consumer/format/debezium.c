/* The records of Debezium's PostgreSQL connector, as Kafka Connect's JsonConverter writes them. */
#include <inttypes.h>

#include "base/json_text.h"
#include "format/debezium_literal.h"
#include "format/debezium_row.h"
#include "format/debezium_schema.h"
#include "format/debezium_table.h"
#include "format/debezium_value.h"
#include "format/json_member.h"

/* Any role can choose a prefix, and no choice may make a record too big to send. */
enum { MAX_PREFIX_IN_KEY = 1024 };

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

static void add_source(Buffer *out, const Surroundings *around, const Event *event)
{
    int64_t time = event->commit_time != 0 ? event->commit_time : around->now;

    add_name(out,
             MEMBER("source") "{\"version\":\"walferry-" WALFERRY_VERSION
                              "\",\"connector\":\"postgresql\",\"name\":",
             around->config->topic_prefix);
    add_number(out, MEMBER("ts_ms"), time / 1000);
    buffer_add_text(out, event->op == OP_READ ? MEMBER("snapshot") "\"true\""
                                              : MEMBER("snapshot") "\"false\"");
    add_name(out, MEMBER("db"), around->database);
    add_number(out, MEMBER("sequence") "\"[\\\"", (int64_t)event->id.commit_lsn);
    add_number(out, "\\\",\\\"", (int64_t)event->id.ordinal);
    buffer_add_text(out, "\\\"]\"");
    add_finer_times(out, time);
    add_name(out, MEMBER("schema"), event->table != NULL ? table_own_schema(event->table) : "");
    add_name(out, MEMBER("table"), event->table != NULL ? table_own_name(event->table) : "");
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

static void open_wrapper(Buffer *out, const Surroundings *around, const char *wrapper)
{
    if (around->config->schema_wrapper)
        buffer_add_text(out, wrapper);
}

static void close_wrapper(Buffer *out, const Surroundings *around)
{
    if (around->config->schema_wrapper && out->size > 0)
        buffer_add_char(out, '}');
}

static bool add_record_key(Buffer *out, const Surroundings *around, const Event *event)
{
    const DebeziumTable *prepared = around->prepared;
    const EventId *id = &event->id;

    if (event->key.count > 0) {
        buffer_add(out, prepared->key_wrapper.data, prepared->key_wrapper.size);
        return debezium_add_key(out, around, event->table, event->key, false);
    }
    if (around->needs_key) {
        open_wrapper(out, around, debezium_event_key_wrapper);
        buffer_printf(out, "{\"__walferry_event\":\"%u/" LSN_FORMAT "/%" PRIu64 "/%u\"}", id->epoch,
                      LSN_PARTS(id->commit_lsn), id->ordinal, id->part);
    }
    return true;
}

static bool add_key_header(Buffer *headers, const Surroundings *around, const Event *event,
                           const char *name, Row key)
{
    if (key.count == 0)
        return true;
    buffer_add(headers, name, strlen(name) + 1);
    if (!debezium_add_key(headers, around, event->table, key, true))
        return false;
    buffer_add_char(headers, '\0');
    return true;
}

static bool add_image(Encoded *out, const Surroundings *around, const Event *event, Row row,
                      const char *image, bool present)
{
    if (present)
        return debezium_add_image(out, around, event->table, row, image);
    buffer_add_text(&out->value, "null");
    return true;
}

static bool encode_change(const Surroundings *around, const Event *event, Encoded *out)
{
    static const char *const letters[] = {
        [OP_INSERT] = "c", [OP_UPDATE] = "u",   [OP_DELETE] = "d",
        [OP_READ] = "r",   [OP_TRUNCATE] = "t", [OP_TRUNCATE_PARTITION] = "t"};
    const DebeziumTable *prepared = around->prepared;
    bool has_after = op_is_row(event->op) && event->op != OP_DELETE;
    Buffer *value = &out->value;

    if (!add_record_key(&out->key, around, event) ||
        !add_key_header(&out->headers, around, event, "__debezium.newkey", event->new_key) ||
        !add_key_header(&out->headers, around, event, "__debezium.oldkey", event->old_key))
        return false;
    out->key_headers_size = out->headers.size;
    buffer_add(value, prepared->value_wrapper.data, prepared->value_wrapper.size);
    buffer_add_text(value, "{\"before\":");
    if (!add_image(out, around, event, event->before, "before", event->before.count > 0))
        return false;
    buffer_add_text(value, MEMBER("after"));
    if (!add_image(out, around, event, event->after, "after", has_after))
        return false;
    add_source(value, around, event);
    add_transaction_block(value, event);
    add_name(value, MEMBER("op"), letters[event->op]);
    add_number(value, MEMBER("ts_ms"), around->now / 1000);
    add_finer_times(value, around->now);
    buffer_add_char(value, '}');
    return true;
}

static Bytes first_bytes(Bytes bytes, size_t limit)
{
    return (Bytes){bytes.data, bytes.size < limit ? bytes.size : limit};
}

static void encode_message(const Surroundings *around, const Event *event, Encoded *out)
{
    const Message *message = &event->message;
    bool too_long = message->content.size > around->value_limit;
    Buffer *value = &out->value;

    open_wrapper(&out->key, around, debezium_message_key_wrapper);
    buffer_add_text(&out->key, "{\"prefix\":");
    json_add_name(&out->key, first_bytes(message->prefix, MAX_PREFIX_IN_KEY));
    buffer_add_char(&out->key, '}');

    open_wrapper(value, around, debezium_message_wrapper);
    add_number(value, "{\"op\":\"m\"" MEMBER("ts_ms"), around->now / 1000);
    add_source(value, around, event);
    add_transaction_block(value, event);
    buffer_add_text(value, MEMBER("message") "{\"prefix\":");
    json_add_name(value, first_bytes(message->prefix, around->value_limit));
    buffer_add_text(value, MEMBER("content"));
    debezium_add_bytes(value, too_long ? bytes_of(UNAVAILABLE) : message->content);
    buffer_add_text(value, "}}");
}

static void add_counts(Buffer *out, const Summary *summary, size_t limit)
{
    size_t start = out->size;

    add_number(out, MEMBER("event_count"), (int64_t)summary->events);
    buffer_add_text(out, MEMBER("data_collections") "[");
    for (size_t i = 0; i < summary->table_count && out->size - start < limit; i++) {
        Buffer name = {0};

        if (summary->tables[i].table[0] == '\0')
            buffer_add_text(&name, "message");
        else
            buffer_printf(&name, "%s.%s", summary->tables[i].schema, summary->tables[i].table);
        add_name(out,
                 i > 0 ? ",{\"data_collection\":" : "{\"data_collection\":", buffer_text(&name));
        add_number(out, MEMBER("event_count"), (int64_t)summary->tables[i].events);
        buffer_add_char(out, '}');
        buffer_free(&name);
    }
    buffer_add_char(out, ']');
}

static void encode_boundary(const Surroundings *around, const Event *event, Encoded *out)
{
    bool begins = event->summary.events == 0;
    Buffer *value = &out->value;

    open_wrapper(&out->key, around, debezium_transaction_key_wrapper);
    buffer_add_char(&out->key, '{');
    add_transaction_id(&out->key, event);
    buffer_add_char(&out->key, '}');

    open_wrapper(value, around, debezium_transaction_wrapper);
    buffer_add_text(value, begins ? "{\"status\":\"BEGIN\"," : "{\"status\":\"END\",");
    add_transaction_id(value, event);
    if (begins)
        buffer_add_text(value, MEMBER("event_count") "null" MEMBER("data_collections") "null");
    else
        add_counts(value, &event->summary, around->value_limit);
    add_number(value, MEMBER("ts_ms"), event->commit_time / 1000);
    buffer_add_char(value, '}');
}

static bool encode(const Surroundings *around, const Event *event, Encoded *out)
{
    if (event->op == OP_MESSAGE)
        encode_message(around, event, out);
    else if (event->op == OP_COMMIT)
        encode_boundary(around, event, out);
    else if (!encode_change(around, event, out))
        return false;
    close_wrapper(&out->key, around);
    close_wrapper(&out->value, around);
    debezium_respell(&out->key);
    return true;
}

/* A truncate of no transaction only opens a copy, and must not empty a subscriber's table. */
static bool covers(const Event *event)
{
    if (event->op == OP_TRUNCATE || event->op == OP_TRUNCATE_PARTITION)
        return event->xid != 0;
    return op_is_row(event->op) || event->op == OP_MESSAGE || event->op == OP_COMMIT;
}

static bool encode_own_key(const Event *event, KeyKind kind, Buffer *out)
{
    return json_format.encode_key(event, kind, out);
}

static bool encode_own_value(const Event *event, Buffer *out)
{
    return json_format.encode_value(event, out);
}

static const Convention convention = {.message_suffix = ".message",
                                      .transaction_suffix = ".transaction",
                                      .add_topic_name = debezium_add_topic_name,
                                      .covers = covers,
                                      .prepare = debezium_table_new,
                                      .release = debezium_table_free,
                                      .encode = encode};

const Format debezium_format = {
    .encode_key = encode_own_key, .encode_value = encode_own_value, .convention = &convention};
