/* The first part of the input is a schema from a registry, and each later one a record of it. */
#include "fuzz.h"

#include "../unit/default_config.h"

#include <jansson.h>

#include "event/message.h"
#include "format/schemas.h"
#include "format/typed/typed.h"
#include "subscribe/parsed_record.h"

static void read_record(Encoder *encoder, Bytes record)
{
    Bytes key = record;
    Bytes value = record;
    ParsedRecord parsed = {0};
    Buffer line = {0};
    Error error;

    if (encoder->format->translate(encoder, "topic", &key, &value, &error)) {
        if (parsed_record_read(&parsed, value) == RECORD_READ &&
            parsed_record_add_json(&parsed, &line))
            check_json(buffer_bytes(&line));
        line.size = 0;
        kafka_key_add_json(key, &line);
        check_json(buffer_bytes(&line));
    }
    parsed_record_free(&parsed);
    buffer_free(&line);
}

/* The schema gets the id 0, and what it says of fields becomes the topic's numbering. */
static void read_records(const SinkConfig *config, char *text, Bytes input)
{
    Encoder encoder = {.config = config, .database = "db", .is_private = true};
    Numbering *numbering = proto_read_fields(text);
    Bytes record = {0};
    Error error;

    assert(encoder_open(&encoder, &error));
    assert(registry_add(encoder.registry, &(Schema){.subject = "subject", .text = text}, &error));
    json_decref(encoder.format->list_fields(text));
    numberings_put(encoder.fields.numberings, "topic", numbering);
    while (next_part(&input, &record))
        read_record(&encoder, record);
    message_free(numbering);
    encoder_close(&encoder);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SinkConfig config = default_config().sink;
    Bytes input = {data, size};
    Bytes part = {0};
    char *text =
        next_part(&input, &part) && part.size > 0 ? xmemdup(part.data, part.size) : xstrdup("");

    config.registry.url = "http://unused";
    for (; formats[config.format] != NULL; config.format++) {
        if (format_traits[config.format].has_schemas)
            read_records(&config, text, input);
    }
    free((void *)part.data);
    free(text);
    return 0;
}
