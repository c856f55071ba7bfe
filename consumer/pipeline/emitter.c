#include "pipeline/emitter.h"

#include <stdlib.h>

#include "pipeline/router.h"

/* Room for a piece's identity and table names; the rest is shared with its base64 in JSON. */
enum { PIECE_FRAMING = 4096, MAX_PIECE = 512 * 1024 };

/* Any role can choose a channel or a prefix, and no choice may make a record too big to send. */
enum { MAX_NAME_KEY = 256 };

/* A shorter value takes less room than the mark that it was omitted. */
enum { LEAST_VALUE_LIMIT = 64 };

struct Emitter {
    Sink *sink;
    const Format *format;
    Surroundings around;
    Router router;
    Encoded encoded;
};

Emitter *emitter_new(const SinkConfig *config, Sink *sink, const char *database,
                     Connection *catalog)
{
    Emitter *emitter = xcalloc(1, sizeof(*emitter));

    emitter->sink = sink;
    emitter->format = format_in_use(config);
    emitter->around = (Surroundings){.config = config, .database = database};
    emitter->router = (Router){.around = &emitter->around, .sink = sink, .catalog = catalog};
    return emitter;
}

void emitter_free(Emitter *emitter)
{
    if (emitter == NULL)
        return;
    router_free(&emitter->router);
    buffer_free(&emitter->encoded.key);
    buffer_free(&emitter->encoded.value);
    buffer_free(&emitter->encoded.headers);
    free(emitter);
}

static bool fail_to_encode(const Event *event, Error *error)
{
    return fail(error, ERROR_FAILED,
                "the output plugin sent a malformed value in the transaction at " LSN_FORMAT
                "; check that the plugin and the daemon are of matching releases",
                LSN_PARTS(event->id.commit_lsn));
}

/* Cuts a long name between two UTF-8 characters. */
static Bytes key_of_name(Bytes name)
{
    if (name.size > MAX_NAME_KEY) {
        name.size = MAX_NAME_KEY;
        while (name.size > 0 && (name.data[name.size] & 0xc0) == 0x80)
            name.size--;
    }
    return name;
}

/* Fills in the record's key and partition. The key may point into `buffer`. */
static bool choose_key(const Emitter *emitter, const Event *event, Buffer *buffer, Record *record)
{
    KeyKind kind = KEY_OF_EVENT;

    if (!emitter->sink->keyed)
        return true;
    record->partition = PARTITION_BY_KEY;
    if (event->op == OP_NOTIFY || event->op == OP_MESSAGE) {
        record->key = key_of_name(event->op == OP_NOTIFY ? event->notification.channel
                                                         : event->message.prefix);
        return true;
    }
    if (op_is_row(event->op) && !event->keyless) {
        kind = KEY_OF_ROW;
    } else {
        record->partition = 0;
        if (op_goes_to_every_partition(event->op) || event->op == OP_SCHEMA ||
            event->op == OP_REWRITE)
            kind = KEY_OF_TABLE;
        else if (!record->topic->compacted)
            return true;
    }
    buffer_reset(buffer);
    if (!emitter->format->encode_key(event, kind, buffer))
        return false;
    record->key = buffer_bytes(buffer);
    return true;
}

static bool encode_value(const Emitter *emitter, const Event *event, Buffer *buffer, Record *record)
{
    buffer_reset(buffer);
    if (!emitter->format->encode_value(event, buffer))
        return false;
    record->value = buffer_bytes(buffer);
    return true;
}

static bool fits(const Record *record)
{
    return record_size(record) <= record->topic->max_record;
}

static bool fail_on_limit(const Topic *topic, Error *error)
{
    return fail(
        error, ERROR_USAGE,
        "topic \"%s\" takes records of only %zu bytes, which is too little even for a large "
        "record's key or pieces; raise its max.message.bytes",
        topic->name, topic->max_record);
}

/* An event that says only which event it stands for. */
static Event outline(const Event *event, Op op)
{
    return (Event){.op = op,
                   .table = event->table,
                   .id = event->id,
                   .xid = event->xid,
                   .commit_time = event->commit_time};
}

static bool send_pieces(Emitter *emitter, const Event *event, Bytes whole, LargeRecord *large,
                        Error *error)
{
    Topic *topic = router_own_topic(&emitter->router, LARGE, error);
    Event piece = outline(event, OP_PIECE);
    Buffer key = {0};
    Buffer value = {0};
    size_t piece_size;
    bool ok = true;

    if (topic == NULL)
        return false;
    if (topic->max_record < 2 * (size_t)PIECE_FRAMING)
        return fail_on_limit(topic, error);
    piece_size = (topic->max_record - PIECE_FRAMING) / 4 * 3;
    piece_size = piece_size < MAX_PIECE ? piece_size : MAX_PIECE;
    *large = (LargeRecord){.topic = topic->name, .size = whole.size, .crc32 = bytes_crc32(whole)};
    for (size_t done = 0; ok && done < whole.size; done += piece_size) {
        Record record = {.topic = topic};

        piece.piece.index = large->pieces++;
        piece.piece.data.data = whole.data + done;
        piece.piece.data.size = whole.size - done < piece_size ? whole.size - done : piece_size;
        /* Unique, in case the topic is compacted. */
        key.size = 0;
        buffer_printf(&key, "%u/" LSN_FORMAT "/%llu/%u/%u", event->id.epoch,
                      LSN_PARTS(event->id.commit_lsn), (unsigned long long)event->id.ordinal,
                      event->id.part, piece.piece.index);
        record.key = buffer_bytes(&key);
        ok = (encode_value(emitter, &piece, &value, &record) || fail_to_encode(event, error)) &&
             emitter->sink->ops->send(emitter->sink, &record, done == 0 ? &large->offset : NULL,
                                      error);
    }
    buffer_free(&key);
    buffer_free(&value);
    return ok;
}

/* Sends the record's value in pieces, and puts a stub that points to them in its place. */
static bool replace_by_stub(Emitter *emitter, const Event *event, Record *record, Error *error)
{
    Event stub = outline(event, OP_LARGE);

    if (!send_pieces(emitter, event, record->value, &stub.large, error))
        return false;
    if (!encode_value(emitter, &stub, &emitter->encoded.value, record))
        return fail_to_encode(event, error);
    return fits(record) || fail_on_limit(record->topic, error);
}

static bool encode_own(Emitter *emitter, const Event *event, const Destination *to, Record *record,
                       Error *error)
{
    if (!choose_key(emitter, event, &emitter->encoded.key, record) ||
        !encode_value(emitter, event, &emitter->encoded.value, record))
        return fail_to_encode(event, error);
    traffic_add(to->traffic, event, record_size(record));
    return fits(record) || replace_by_stub(emitter, event, record, error);
}

/* `stub` is empty unless the whole value has been sent in pieces. */
static bool encode_within(Emitter *emitter, const Event *event, size_t value_limit, Bytes stub,
                          Record *record)
{
    Encoded *encoded = &emitter->encoded;

    buffer_reset(&encoded->key);
    buffer_reset(&encoded->value);
    buffer_reset(&encoded->headers);
    encoded->key_headers_size = 0;
    emitter->around.value_limit = value_limit;
    if (!emitter->format->convention->encode(&emitter->around, event, encoded))
        return false;
    if (stub.size > 0)
        buffer_printf(&encoded->headers, STUB_HEADER "%c%.*s%c", '\0', (int)stub.size, stub.data,
                      '\0');
    record->key = encoded->key.size > 0 ? buffer_bytes(&encoded->key) : (Bytes){0};
    record->value = buffer_bytes(&encoded->value);
    record->headers = buffer_bytes(&encoded->headers);
    return true;
}

/* Sends the value in pieces, and leaves out the record's longest values until it fits. */
static bool shorten(Emitter *emitter, const Event *event, Record *record, Error *error)
{
    Event stub = outline(event, OP_LARGE);
    Buffer text = {0};
    bool ok;

    if (!send_pieces(emitter, event, record->value, &stub.large, error))
        return false;
    ok = emitter->format->encode_value(&stub, &text);
    for (size_t limit = record->topic->max_record;
         ok && !fits(record) && limit >= LEAST_VALUE_LIMIT; limit /= 2)
        ok = encode_within(emitter, event, limit, buffer_bytes(&text), record);
    buffer_free(&text);
    if (!ok)
        return fail_to_encode(event, error);
    return fits(record) || fail_on_limit(record->topic, error);
}

static bool encode_by_convention(Emitter *emitter, const Event *event, const Destination *to,
                                 Record *record, Error *error)
{
    emitter->around.prepared = to->prepared;
    emitter->around.now = clock_wall_micros();
    emitter->around.needs_key = record->topic->compacted;
    if (!encode_within(emitter, event, SIZE_MAX, (Bytes){0}, record))
        return fail_to_encode(event, error);
    record->partition = event->key.count > 0 || event->table == NULL ? PARTITION_BY_KEY : 0;
    traffic_add(to->traffic, event, record_size(record));
    return fits(record) || shorten(emitter, event, record, error);
}

bool emitter_send(Emitter *emitter, const Event *event, Error *error)
{
    Sink *sink = emitter->sink;
    Destination to;
    Record record = {0};
    bool repeats;

    if (!router_find(&emitter->router, event, &to, error))
        return false;
    record.topic = to.topic;
    if (!(to.convention != NULL ? encode_by_convention(emitter, event, &to, &record, error)
                                : encode_own(emitter, event, &to, &record, error)) ||
        !sink->ops->send(sink, &record, NULL, error))
        return false;
    repeats = emitter->format->convention == NULL && op_goes_to_every_partition(event->op);
    while (repeats && ++record.partition < record.topic->partitions) {
        if (!sink->ops->send(sink, &record, NULL, error))
            return false;
    }
    buffer_reset(&emitter->encoded.value);
    record.value = (Bytes){0};
    if (to.convention != NULL)
        record.headers.size = emitter->encoded.key_headers_size;
    return event->op != OP_DELETE || event->keyless || !sink->keyed ||
           sink->ops->send(sink, &record, NULL, error);
}
