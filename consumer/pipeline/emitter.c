#include "pipeline/emitter.h"

#include <stdlib.h>

#include "base/id_map.h"
#include "format/format.h"
#include "observe/traffic.h"
#include "pipeline/topic_names.h"

/* Room for a piece's identity and table names; the rest is shared with its base64 in JSON. */
enum { PIECE_FRAMING = 4096, MAX_PIECE = 512 * 1024, MAX_ROUTES = 100000 };

/* Any role can choose a channel or a prefix, and no choice may make a record too big to send. */
enum { MAX_NAME_KEY = 256 };

typedef enum OwnTopic { NOTIFY, MESSAGES, SCHEMAS, TRANSACTIONS, LARGE, OWN_TOPICS } OwnTopic;

static const struct {
    const char *suffix;
    TopicKind kind;
} own_topics[OWN_TOPICS] = {
    [NOTIFY] = {"notify", TOPIC_DATA},      [MESSAGES] = {"messages", TOPIC_DATA},
    [SCHEMAS] = {"schemas", TOPIC_HISTORY}, [TRANSACTIONS] = {"transactions", TOPIC_SINGLE},
    [LARGE] = {"large", TOPIC_SINGLE},
};

typedef struct Route {
    uint32_t id;   /* the table's; first, for IdMap */
    uint64_t hash; /* of the description that the topic was chosen for */
    Topic *topic;
    TrafficHandle traffic;
} Route;

struct Emitter {
    const SinkConfig *config;
    Sink *sink;
    const Format *format;
    IdMap routes;
    Topic *own[OWN_TOPICS];
    Buffer name; /* a channel or prefix, terminated for matching */
    Buffer key;
    Buffer value;
};

Emitter *emitter_new(const SinkConfig *config, Sink *sink)
{
    Emitter *emitter = xcalloc(1, sizeof(*emitter));

    emitter->config = config;
    emitter->sink = sink;
    emitter->format =
        config->to_stdout || config->format == FORMAT_JSON ? &json_format : &protobuf_format;
    return emitter;
}

void emitter_free(Emitter *emitter)
{
    id_map_clear(&emitter->routes, free);
    buffer_free(&emitter->name);
    buffer_free(&emitter->key);
    buffer_free(&emitter->value);
    free(emitter);
}

static Topic *own_topic(Emitter *emitter, OwnTopic which, Error *error)
{
    if (emitter->own[which] == NULL) {
        char *name = xprintf("%s-%s", emitter->config->topic_prefix, own_topics[which].suffix);

        emitter->own[which] =
            emitter->sink->ops->open_topic(emitter->sink, name, own_topics[which].kind, error);
        free(name);
    }
    return emitter->own[which];
}

static Topic *open_table_topic(Emitter *emitter, const Table *table, Error *error)
{
    Sink *sink = emitter->sink;
    char *name = table_topic_name(emitter->config, table->schema, table->name);
    Topic *topic = sink->ops->open_topic(sink, name, TOPIC_DATA, error);

    if (topic == NULL && sink->collision != NULL) {
        char *other = describe_topic_owner(emitter->config, sink->collision);

        error_set(error, ERROR_USAGE,
                  "Kafka takes '.' and '_' for the same, so topic \"%s\" for table \"%s\".\"%s\" "
                  "collides with topic \"%s\" of %s; give the first table a topic of its own under "
                  "[routes]",
                  name, table->schema, table->name, sink->collision, other);
        free(other);
    }
    free(name);
    return topic;
}

/* Its topic is NULL after an error. */
static Route *table_route(Emitter *emitter, const Table *table, Error *error)
{
    Route *route = id_map_find(&emitter->routes, table->id);

    if (route == NULL) {
        /* Only a cache, which tables that come and go must not grow for ever. */
        if (emitter->routes.count >= MAX_ROUTES)
            id_map_clear(&emitter->routes, free);
        route = xcalloc(1, sizeof(*route));
        route->id = table->id;
        id_map_add(&emitter->routes, route);
    }
    if (route->hash != table->hash || route->topic == NULL) {
        route->hash = table->hash;
        route->traffic = (TrafficHandle){0};
        route->topic = open_table_topic(emitter, table, error);
    }
    return route;
}

/* The name only picks among topics that the configuration spells out. */
static Topic *topic_by_name(Emitter *emitter, const Properties *routes, Bytes name,
                            OwnTopic otherwise, Error *error)
{
    const char *text;
    const char *routed;

    buffer_reset(&emitter->name);
    buffer_add(&emitter->name, name.data, name.size);
    text = buffer_text(&emitter->name);
    routed = routed_topic(routes, &text, 1);
    if (routed == NULL)
        return own_topic(emitter, otherwise, error);
    return emitter->sink->ops->open_topic(emitter->sink, routed, TOPIC_DATA, error);
}

/* Sets `traffic` for an event that goes to its table's topic. */
static Topic *topic_of(Emitter *emitter, const Event *event, TrafficHandle **traffic, Error *error)
{
    Route *route;

    switch (event->op) {
    case OP_NOTIFY:
        return topic_by_name(emitter, &emitter->config->notify_routes, event->notification.channel,
                             NOTIFY, error);
    case OP_MESSAGE:
        return topic_by_name(emitter, &emitter->config->message_routes, event->message.prefix,
                             MESSAGES, error);
    case OP_SCHEMA:
    case OP_REWRITE:
        return own_topic(emitter, SCHEMAS, error);
    case OP_COMMIT:
        return own_topic(emitter, TRANSACTIONS, error);
    default:
        route = table_route(emitter, event->table, error);
        *traffic = &route->traffic;
        return route->topic;
    }
}

static bool goes_to_every_partition(Op op)
{
    return op == OP_TRUNCATE || op == OP_TRUNCATE_PARTITION || op == OP_SNAPSHOT_START ||
           op == OP_SNAPSHOT_END;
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
        if (goes_to_every_partition(event->op) || event->op == OP_SCHEMA || event->op == OP_REWRITE)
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
    return record->key.size + record->value.size <= record->topic->max_record;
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
    Topic *topic = own_topic(emitter, LARGE, error);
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
    if (!encode_value(emitter, &stub, &emitter->value, record))
        return fail_to_encode(event, error);
    return fits(record) || fail_on_limit(record->topic, error);
}

bool emitter_send(Emitter *emitter, const Event *event, Error *error)
{
    Sink *sink = emitter->sink;
    TrafficHandle *traffic = NULL;
    Record record = {.topic = topic_of(emitter, event, &traffic, error)};

    if (record.topic == NULL)
        return false;
    if (!choose_key(emitter, event, &emitter->key, &record) ||
        !encode_value(emitter, event, &emitter->value, &record))
        return fail_to_encode(event, error);
    traffic_add(traffic, event, record.key.size + record.value.size);
    if ((!fits(&record) && !replace_by_stub(emitter, event, &record, error)) ||
        !sink->ops->send(sink, &record, NULL, error))
        return false;
    while (goes_to_every_partition(event->op) && ++record.partition < record.topic->partitions) {
        if (!sink->ops->send(sink, &record, NULL, error))
            return false;
    }
    buffer_reset(&emitter->value);
    record.value = (Bytes){0};
    return event->op != OP_DELETE || event->keyless || !sink->keyed ||
           sink->ops->send(sink, &record, NULL, error);
}
