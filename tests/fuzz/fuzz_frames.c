/* A session's frames, through the decoder and both formats. */
#include "format/format.h"
#include "fuzz.h"
#include "observe/log.h"
#include "source/plugin.h"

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

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    bool in_transaction = false;
    EventHandler handler = {&in_transaction, on_begin, on_event, on_commit};
    Decoder *decoder = walferry_plugin.open_decoder(&(SourceConfig){0}, NULL, handler);
    Bytes input = {data, size};
    Bytes frame = {0};
    Error error;
    bool ok = true;

    log_set_level(LEVEL_ERROR);
    while (next_part(&input, &frame)) {
        bool was_open = in_transaction;
        bool ends = walferry_plugin.ends_transaction(frame);

        ok = ok && decoder->decode(decoder, frame, &error);
        /* The reading thread and the decoder must agree on where a transaction ends. */
        assert(ends || !was_open || in_transaction);
    }
    decoder->close(decoder);
    return 0;
}
