/*
 * One event becomes one record, with three exceptions. An event about a whole table is repeated in
 * every partition of its topic. A delete is followed by a tombstone, so that compaction can forget
 * the key. And a record that is too large for its topic is sent in pieces.
 *
 * For example, a row of 3 MB does not fit a topic that takes 1 MB. Its whole value goes to -large
 * as six pieces of at most 512 kB. The table's topic then gets a record with the row's own key, so
 * that it keeps its place among that key's records, and with a stub that gives the first piece's
 * offset. All seven are in one Kafka transaction, so no subscriber sees a stub without its pieces.
 * With no transactions, the stub is sent only once the pieces are stored.
 */
#include "record/writer.h"

#include <stdlib.h>

#include "record/losses.h"
#include "record/router.h"

/* A piece needs this much room for its identity and its table's names. */
enum { PIECE_FRAMING = 4096, MAX_PIECE = 512 * 1024 };

/* A shorter value takes less room than the mark that it was omitted. */
enum { LEAST_VALUE_LIMIT = 64 };

struct RecordWriter {
    Sink *sink;
    Encoder encoder;
    Router router;
    Outbox outbox;
    Losses losses;
    bool refetches;
    Encoded encoded; /* the record at hand */
};

RecordWriter *record_writer_open(const Config *config, Sink *sink, const char *database,
                                 TopicRegister topics, FieldStore fields, Error *error)
{
    RecordWriter *writer = xcalloc(1, sizeof(*writer));

    writer->sink = sink;
    writer->encoder = (Encoder){.config = &config->sink, .database = database, .fields = fields};
    writer->router = (Router){.encoder = &writer->encoder, .sink = sink};
    writer->outbox = (Outbox){.encoder = &writer->encoder, .sink = sink, .topic_register = topics};
    writer->losses = (Losses){.stops = config->sink.on_loss == ON_LOSS_STOP};
    writer->refetches = config->source.refetch_unchanged;
    if (encoder_open(&writer->encoder, error))
        return writer;
    record_writer_close(writer);
    return NULL;
}

void record_writer_close(RecordWriter *writer)
{
    if (writer == NULL)
        return;
    router_free(&writer->router);
    outbox_free(&writer->outbox);
    losses_free(&writer->losses);
    encoder_close(&writer->encoder);
    encoded_free(&writer->encoded);
    free(writer);
}

/* Sets the record's key, value and headers, which then point into `out`. */
static bool encode(Encoder *encoder, const Encoding *encoding, Encoded *out, Record *record,
                   Error *error)
{
    encoded_reset(out);
    if (!(encoding->is_bare ? bare_encode : encoder->format->encode)(encoder, encoding, out, error))
        return false;
    if (encoder->fields.store != NULL && encoder->fields.numberings->changed.count > 0 &&
        !encoder->fields.store(encoder->fields.context, error))
        return false;
    if (encoding->key == KEY_NONE)
        record->key = (Bytes){0};
    else /* An empty key is still a key, so its data must not be NULL. */
        record->key = out->key.size > 0 ? buffer_bytes(&out->key) : bytes_of("");
    record->key_frame = out->key_frame;
    record->value = buffer_bytes(&out->value);
    record->headers = &out->headers;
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

/* A stub or a piece has the identity of the event that it carries. */
static Event make_carrier(const Event *event, Op op, const ProtobufCMessage *details)
{
    return (Event){.op = op,
                   .table = event->table,
                   .id = event->id,
                   .xid = event->xid,
                   .commit_time = event->commit_time,
                   .details = details};
}

/* Sends the value of `too_big` to -large, and says in `large` where it has gone. */
static bool send_pieces(RecordWriter *writer, const Event *event, const Record *too_big,
                        LargeRecord *large, Error *error)
{
    Bytes whole = too_big->value;
    Topic *topic = router_own_topic(&writer->router, ROLE_LARGE, error);
    Piece piece = WALFERRY__V1__PIECE__INIT;
    Event carrier = make_carrier(event, OP_PIECE, &piece.base);
    Encoding encoding = {.event = &carrier, .key = KEY_NONE, .value_limit = SIZE_MAX};
    Encoded encoded = {0};
    bool awaits_last = is_at_least_once(writer->encoder.config);
    int64_t offset = 0;
    size_t piece_size;
    bool ok = true;

    if (topic == NULL)
        return false;
    if (topic->max_record < 2 * (size_t)PIECE_FRAMING)
        return fail_on_limit(topic, error);
    writer->sink->ops->check_pointer(writer->sink, too_big->topic, topic);
    /* In JSON a piece is in base64, which takes four bytes for three. */
    piece_size = (topic->max_record - PIECE_FRAMING) / 4 * 3;
    piece_size = piece_size < MAX_PIECE ? piece_size : MAX_PIECE;
    large->topic = topic->name;
    large->size = whole.size;
    large->crc32 = bytes_crc32(whole);
    for (size_t done = 0; ok && done < whole.size; done += piece_size) {
        size_t size = whole.size - done < piece_size ? whole.size - done : piece_size;
        Record record = {.topic = topic};

        piece.index = large->pieces++;
        piece.data = binary_of_bytes((Bytes){whole.data + done, size});
        ok = encode(&writer->encoder, &encoding, &encoded, &record, error);
        /* Each piece has a key of its own, in case the topic is compacted. */
        buffer_printf(&encoded.key, "%u/" LSN_FORMAT "/%llu/%u/%u", event->id.epoch,
                      LSN_PARTS(event->id.commit_lsn), (unsigned long long)event->id.ordinal,
                      event->id.part, piece.index);
        record.key = buffer_bytes(&encoded.key);
        ok = ok &&
             writer->sink->ops->send(
                 writer->sink, &record,
                 done == 0 || (awaits_last && done + size == whole.size) ? &offset : NULL, error);
        large->offset = done == 0 ? offset : large->offset;
    }
    encoded_free(&encoded);
    if (ok && awaits_last && large->pieces > 0 && offset != large->offset + large->pieces - 1)
        return fail(error, ERROR_TRANSIENT,
                    "other records have come between the pieces of a large one in \"%s\"",
                    topic->name);
    return ok;
}

/* Sends the record's value in pieces, and encodes the event again with a stub until it fits. */
static bool shorten(RecordWriter *writer, Encoding encoding, Record *record, Error *error)
{
    LargeRecord large = WALFERRY__V1__LARGE_RECORD__INIT;
    Event stub = make_carrier(encoding.event, OP_LARGE, &large.base);

    if (!send_pieces(writer, encoding.event, record, &large, error))
        return false;
    encoding.stub = &stub;
    for (encoding.value_limit = record->topic->max_record;
         encoding.value_limit >= LEAST_VALUE_LIMIT; encoding.value_limit /= 2) {
        if (!encode(&writer->encoder, &encoding, &writer->encoded, record, error))
            return false;
        if (fits(record))
            return true;
    }
    if (record->key.size > record->topic->max_record / 2 && encoding.event->table != NULL)
        return fail(
            error, ERROR_USAGE,
            "a key of table \"%s\".\"%s\" has %zu bytes, which is too long for topic \"%s\"; "
            "raise its max.message.bytes, or choose shorter columns under [keys]",
            encoding.event->table->schema, encoding.event->table->name, record->key.size,
            record->topic->name);
    return fail_on_limit(record->topic, error);
}

static bool send_tombstone(RecordWriter *writer, Record *record, Error *error)
{
    record->value = (Bytes){0};
    headers_keep_first(&writer->encoded.headers, writer->encoded.tombstone_headers);
    return writer->sink->ops->send(writer->sink, record, NULL, error);
}

static bool note_loss(RecordWriter *writer, const Event *event, Error *error)
{
    return writer->encoded.lost == NULL ||
           losses_note(&writer->losses, event, &writer->encoded, error);
}

static bool send_event(RecordWriter *writer, const Event *event, Error *error)
{
    const SinkConfig *config = writer->encoder.config;
    Sink *sink = writer->sink;
    Destination to;
    Encoding encoding;
    Record record;

    if (!router_find(&writer->router, event, &to, error))
        return false;
    encoding = (Encoding){.event = event,
                          .topic = to.topic->name,
                          .prepared = to.prepared,
                          .key = to.key,
                          .is_refetched = writer->refetches && !event->keyless,
                          .is_bare = to.is_bare,
                          .value_limit = SIZE_MAX};
    record = (Record){.topic = to.topic, .partition = to.partition};
    if (!encode(&writer->encoder, &encoding, &writer->encoded, &record, error))
        return false;
    if (event->op == OP_DELETE && writer->encoder.format->layout->is_flat &&
        config->flat_deletes == FLAT_DELETES_TOMBSTONE) {
        traffic_add(to.traffic, event, record.key.size);
        return note_loss(writer, event, error) && send_tombstone(writer, &record, error);
    }
    traffic_add(to.traffic, event, record_size(&record));
    if (!fits(&record) && !shorten(writer, encoding, &record, error))
        return false;
    if (!note_loss(writer, event, error))
        return false;
    do {
        if (!sink->ops->send(sink, &record, NULL, error))
            return false;
    } while (to.to_every_partition && ++record.partition < to.topic->partitions);

    /* This gives back the memory of a very large value now, and not at the next event. */
    buffer_reset(&writer->encoded.value);
    return event->op != OP_DELETE || to.key != KEY_OF_ROW || !config->tombstones ||
           send_tombstone(writer, &record, error);
}

bool record_writer_send(RecordWriter *writer, const Event *event, Error *error)
{
    bool is_sent = false;

    if (event->table != NULL && event->table->is_outbox && op_is_row(event->op) &&
        !outbox_send(&writer->outbox, event, &is_sent, error))
        return false;
    return is_sent || send_event(writer, event, error);
}
