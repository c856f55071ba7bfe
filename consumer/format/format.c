#include "format/format.h"

#include "config/registry.h"
#include "event/value.h"
#include "pattern.h"

/* Any role can choose a channel or a prefix, and no choice may make a record too big to send. */
enum { MAX_NAME_KEY = 256 };

extern const Format debezium_format;
extern const Format typed_format;
extern const Format debezium_avro_format;

const Format *const formats[] = {&protobuf_format, &json_format,          &debezium_format,
                                 &typed_format,    &debezium_avro_format, NULL};

const Format *format_in_use(const SinkConfig *config)
{
    const Format *format = formats[config->format];

    if (config->to_stdout)
        return &json_format;
    return format->variant != NULL ? format->variant(config) : format;
}

bool encoder_open(Encoder *encoder, Error *error)
{
    const SinkConfig *config = encoder->config;

    encoder->format = format_in_use(config);
    if (encoder->fields.numberings == NULL)
        encoder->fields.numberings = &encoder->own_numberings;
    if (uses_registry(config)) {
        encoder->registry = registry_open(encoder->is_private ? NULL : &config->registry, error);
        if (encoder->registry == NULL)
            return false;
    }
    return encoder->format->open == NULL || encoder->format->open(encoder, error);
}

void encoder_close(Encoder *encoder)
{
    if (encoder->state != NULL)
        encoder->format->close(encoder);
    registry_close(encoder->registry);
    numberings_free(&encoder->own_numberings);
}

bool format_needs_details(const SinkConfig *config)
{
    return format_in_use(config)->needs_details ||
           (!config->to_stdout && !pattern_list_is_empty(config->outbox.tables));
}

void format_add_leaf_headers(const Layout *layout, const Table *table, Headers *headers)
{
    if (layout->topic_per_leaf || !table_is_leaf(table))
        return;
    buffer_add_text(headers_add(headers, bytes_of(LEAF_SCHEMA_HEADER)), table->leaf_schema);
    buffer_add_text(headers_add(headers, bytes_of(LEAF_TABLE_HEADER)), table->leaf_name);
}

void header_keep_as_text(Buffer *header)
{
    header->size--; /* the closing brace */
    buffer_add_text(header, ",\"__walferry_text\":[0,null]}");
}

bool format_add_stub_header(const Encoding *encoding, Headers *headers)
{
    if (encoding->stub == NULL)
        return true;
    if (!json_encode_event(encoding->stub, headers_add(headers, bytes_of(STUB_HEADER))))
        return false;
    header_keep_as_text(&headers->bytes);
    return true;
}

void encoded_reset(Encoded *encoded)
{
    buffer_reset(&encoded->key);
    buffer_reset(&encoded->value);
    if (encoded->headers.count > 0)
        headers_free(&encoded->headers);
    encoded->tombstone_headers = encoded->key_frame = 0;
    encoded->lost = NULL;
}

void encoded_free(Encoded *encoded)
{
    buffer_free(&encoded->key);
    buffer_free(&encoded->value);
    headers_free(&encoded->headers);
}

bool format_refuse_value(const Event *event, Error *error)
{
    return fail(error, ERROR_FAILED,
                "the output plugin sent a malformed value in the transaction at " LSN_FORMAT
                "; check that the plugin and the daemon are of matching releases",
                LSN_PARTS(event->id.commit_lsn));
}

/* A long name is cut between two UTF-8 characters. */
void format_add_name_key(const Event *event, Buffer *out)
{
    Bytes name = event_name(event);

    if (name.size > MAX_NAME_KEY) {
        name.size = MAX_NAME_KEY;
        while (name.size > 0 && (name.data[name.size] & 0xc0) == 0x80)
            name.size--;
    }
    buffer_add(out, name.data, name.size);
}

/* A payload that is too large leaves the value empty, and has its stub in a header. */
bool bare_encode(Encoder *encoder, const Encoding *encoding, Encoded *out, Error *error)
{
    const Event *event = encoding->event;
    Value payload = {0};

    (void)encoder;
    if (event->op == OP_MESSAGE)
        payload.bytes = bytes_of_binary(((const Message *)event->details)->content);
    else if (!value_decode(event->notification.payload, &payload))
        return format_refuse_value(event, error);
    format_add_name_key(event, &out->key);
    format_add_name_key(event, headers_add(&out->headers, bytes_of(BARE_HEADER)));
    buffer_add(&out->value, payload.bytes.data, encoding->stub == NULL ? payload.bytes.size : 0);
    return format_add_stub_header(encoding, &out->headers) || format_refuse_value(event, error);
}
