#include "format/debezium/schema.h"

/* clang-format off */
#define AS(name) ",\"field\":\"" name "\"}"
#define FIELD(name, type, optional) "{\"type\":\"" type "\",\"optional\":" #optional AS(name)
#define STRUCT "{\"type\":\"struct\",\"fields\":["
#define NAMED(name, optional) "],\"optional\":" #optional ",\"name\":\"" name "\""
#define VERSION(number) ",\"version\":" #number
#define WRAPPER "{\"schema\":" STRUCT
#define PAYLOAD "},\"payload\":"
#define POSTGRESQL "io.debezium.connector.postgresql."
#define COMMON "io.debezium.connector.common."

#define SOURCE \
    STRUCT \
    FIELD("version", "string", false) "," \
    FIELD("connector", "string", false) "," \
    FIELD("name", "string", false) "," \
    FIELD("ts_ms", "int64", false) "," \
    "{\"type\":\"string\",\"optional\":true,\"name\":\"io.debezium.data.Enum\"" VERSION(1) \
        ",\"parameters\":{\"allowed\":\"true,first,first_in_data_collection," \
        "last_in_data_collection,last,false,incremental\"},\"default\":\"false\"" \
        AS("snapshot") "," \
    FIELD("db", "string", false) "," \
    FIELD("sequence", "string", true) "," \
    FIELD("ts_us", "int64", true) "," \
    FIELD("ts_ns", "int64", true) "," \
    FIELD("schema", "string", false) "," \
    FIELD("table", "string", false) "," \
    FIELD("txId", "int64", true) "," \
    FIELD("lsn", "int64", true) "," \
    FIELD("xmin", "int64", true) "," \
    FIELD("origin", "string", true) "," \
    FIELD("origin_lsn", "int64", true) \
    NAMED(POSTGRESQL "Source", false) VERSION(1) AS("source")

#define TRANSACTION_BLOCK \
    STRUCT \
    FIELD("id", "string", false) "," \
    FIELD("total_order", "int64", false) "," \
    FIELD("data_collection_order", "int64", false) \
    NAMED("event.block", true) VERSION(1) AS("transaction")

static const char envelope_rest[] =
    SOURCE ","
    TRANSACTION_BLOCK ","
    FIELD("op", "string", false) ","
    FIELD("ts_ms", "int64", true) ","
    FIELD("ts_us", "int64", true) ","
    FIELD("ts_ns", "int64", true);

const char debezium_message_key_wrapper[] =
    WRAPPER FIELD("prefix", "string", true)
    NAMED(POSTGRESQL "MessageKey", false) VERSION(1) PAYLOAD;

const char debezium_message_wrapper[] =
    WRAPPER
    FIELD("op", "string", false) ","
    FIELD("ts_ms", "int64", true) ","
    SOURCE ","
    TRANSACTION_BLOCK ","
    STRUCT FIELD("prefix", "string", true) "," FIELD("content", "bytes", true)
        NAMED(POSTGRESQL "Message", false) VERSION(1) AS("message")
    NAMED(POSTGRESQL "MessageValue", false) VERSION(1) PAYLOAD;

const char debezium_transaction_key_wrapper[] =
    WRAPPER FIELD("id", "string", false)
    NAMED(COMMON "TransactionMetadataKey", false) VERSION(1) PAYLOAD;

const char debezium_transaction_wrapper[] =
    WRAPPER
    FIELD("status", "string", false) ","
    FIELD("id", "string", false) ","
    FIELD("event_count", "int64", true) ","
    "{\"type\":\"array\",\"items\":"
        STRUCT FIELD("data_collection", "string", false) "," FIELD("event_count", "int64", false)
        NAMED("event.collection", true) VERSION(1) "},\"optional\":true" AS("data_collections") ","
    FIELD("ts_ms", "int64", false)
    NAMED(COMMON "TransactionMetadataValue", false) VERSION(1) PAYLOAD;

const char debezium_heartbeat_key_wrapper[] =
    WRAPPER FIELD("serverName", "string", false)
    NAMED(COMMON "ServerNameKey", false) VERSION(1) PAYLOAD;

const char debezium_heartbeat_wrapper[] =
    WRAPPER FIELD("ts_ms", "int64", false)
    NAMED(COMMON "Heartbeat", false) VERSION(1) PAYLOAD;

const char debezium_event_key_wrapper[] =
    WRAPPER FIELD("__walferry_event", "string", false)
    NAMED("walferry.EventKey", false) PAYLOAD;
/* clang-format on */

void debezium_wrap_key(Buffer *out, Bytes fields, const char *name)
{
    buffer_add_text(out, WRAPPER);
    buffer_add(out, fields.data, fields.size);
    buffer_printf(out, NAMED("%s.Key", false) PAYLOAD, name);
}

void debezium_wrap_row(Buffer *out, Bytes fields, const char *name)
{
    buffer_add_text(out, WRAPPER);
    buffer_add(out, fields.data, fields.size);
    buffer_printf(out, NAMED("%s.Value", false) PAYLOAD, name);
}

static void add_image(Buffer *out, Bytes fields, const char *name, const char *image)
{
    buffer_add_text(out, STRUCT);
    buffer_add(out, fields.data, fields.size);
    buffer_printf(out, NAMED("%s.Value", true) AS("%s") ",", name, image);
}

void debezium_wrap_envelope(Buffer *out, Bytes fields, const char *name)
{
    buffer_add_text(out, WRAPPER);
    add_image(out, fields, name, "before");
    add_image(out, fields, name, "after");
    buffer_add_text(out, envelope_rest);
    buffer_printf(out, NAMED("%s.Envelope", false) VERSION(2) PAYLOAD, name);
}
