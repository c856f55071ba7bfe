/* Reads the targets' topics as a subscriber would, and enters what it finds. */
#include <inttypes.h>
#include <stdlib.h>

#include "kafka/failure.h"
#include "observe/progress_display.h"
#include "subscribe/joiner.h"
#include "subscribe/subscription.h"
#include "verify/verification.h"

enum { POLL_MILLIS = 100, RECORDS_PER_LOOK = 4096, KEY_SIZE_GUESS = 24 };

/* The ordinals of a snapshot start at 2^48, and only their order matters here. */
#define LATE_ORDINAL (UINT32_C(1) << 31)

typedef struct TopicTargets {
    char *topic; /* first, for NameMap */
    Target *first;
    bool exists;
} TopicTargets;

typedef struct TopicReader {
    Verification *verification;
    NameMap topics;
    Joiner joiner;
    ParsedRecord record;
    Headers headers;
    const char *topic; /* of the record at hand */
} TopicReader;

/* Kafka leaves a topic that the user may not see out of the list, and says so only if asked. */
static bool check_absent(KafkaClient *client, const char *topic, Error *error)
{
    const rd_kafka_metadata_t *metadata = kafka_metadata(client, topic, error);
    rd_kafka_resp_err_t code;

    if (metadata == NULL)
        return false;
    code = metadata->topic_cnt > 0 ? metadata->topics[0].err : RD_KAFKA_RESP_ERR_NO_ERROR;
    rd_kafka_metadata_destroy(metadata);
    return code != RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED ||
           kafka_fail(client, code, error, "cannot read topic \"%s\"", topic);
}

/* Adds the partitions that have not been read so far, and keeps `latest` in step with the list. */
static bool find_partitions(TopicReader *reader, KafkaClient *client, Error *error)
{
    Verification *verification = reader->verification;
    TopicTargets **wanted = (TopicTargets **)name_map_items(&reader->topics);
    PartitionList *next = rd_kafka_topic_partition_list_new(1);
    bool has_state;
    PartitionList *all = partitions_find(client, NULL, &has_state, error);
    Cursor *latest = xcalloc(all != NULL ? (size_t)all->cnt : 0, sizeof(Cursor));
    bool ok = all != NULL;

    for (int i = 0; ok && i < all->cnt; i++) {
        const rd_kafka_topic_partition_t *found = &all->elems[i];
        TopicTargets *topic = name_map_find(&reader->topics, found->topic);
        int known = verification->next != NULL
                        ? partition_index(verification->next, found->topic, found->partition)
                        : -1;

        if (topic == NULL)
            continue;
        topic->exists = true;
        if (known >= 0)
            latest[next->cnt] = verification->latest[known];
        rd_kafka_topic_partition_list_add(next, found->topic, found->partition)->offset =
            known >= 0 ? verification->next->elems[known].offset : RD_KAFKA_OFFSET_BEGINNING;
    }
    for (size_t i = 0; ok && verification->ledger == NULL && i < reader->topics.count; i++)
        ok = wanted[i]->exists || check_absent(client, wanted[i]->topic, error);
    for (size_t i = 0; ok && i < verification->target_count; i++) {
        const TopicTargets *topic = name_map_find(&reader->topics, verification->targets[i]->topic);

        verification->targets[i]->lacks_topic = topic != NULL && !topic->exists;
    }
    if (all != NULL)
        rd_kafka_topic_partition_list_destroy(all);
    if (verification->next != NULL)
        rd_kafka_topic_partition_list_destroy(verification->next);
    free(verification->latest);
    free(wanted);
    verification->next = next;
    verification->latest = latest;
    return ok;
}

static void note_cut_partitions(Verification *verification, const Subscription *subscription)
{
    const PartitionList *list = verification->next;

    for (size_t i = 0; i < verification->target_count; i++) {
        Target *target = verification->targets[i];

        for (int32_t partition = 0, index;
             (index = partition_index(list, target->topic, partition)) >= 0; partition++) {
            if (subscription_stretch(subscription, index).first <= 0)
                continue;
            target->cut = xrealloc(target->cut, target->cut_count + 1, sizeof(int32_t));
            target->cut[target->cut_count++] = partition;
        }
    }
}

/* Commit markers and records that compaction has removed count too, so this is an upper bound. */
static uint64_t count_offsets(const Verification *verification, const Subscription *subscription)
{
    uint64_t count = 0;

    for (int i = 0; i < verification->next->cnt; i++) {
        Stretch stretch = subscription_stretch(subscription, i);
        int64_t from = verification->next->elems[i].offset;

        from = from > stretch.first ? from : stretch.first;
        count += stretch.end > from ? (uint64_t)(stretch.end - from) : 0;
    }
    return count;
}

static Mark *obtain_mark(Target *target, uint32_t leaf, int32_t partition)
{
    Marks *marks = id_map_obtain(&target->marks, leaf, sizeof(*marks));

    while (marks->count <= partition) {
        marks->partitions = xrealloc(marks->partitions, (size_t)marks->count + 1, sizeof(Mark));
        marks->partitions[marks->count++] = (Mark){0};
    }
    return &marks->partitions[partition];
}

/* A tombstone has no identity, and a later epoch can have a lower one, so time never goes back. */
static Moment advance(Verification *verification, Moment *latest, const Digest *digest)
{
    uint32_t ordinal =
        digest->id.ordinal < LATE_ORDINAL ? (uint32_t)digest->id.ordinal : LATE_ORDINAL;

    if (digest->id.commit_lsn > latest->lsn ||
        (digest->id.commit_lsn == latest->lsn && ordinal > latest->ordinal))
        *latest = (Moment){.lsn = digest->id.commit_lsn, .ordinal = ordinal};
    latest->order = ++verification->records;
    return *latest;
}

static bool is_above(EventId a, EventId b)
{
    if (a.epoch != b.epoch)
        return a.epoch > b.epoch;
    if (a.commit_lsn != b.commit_lsn)
        return a.commit_lsn > b.commit_lsn;
    return a.ordinal != b.ordinal ? a.ordinal > b.ordinal : a.part > b.part;
}

/*
 * A subscriber of a keyless table has to drop what sink.delivery = at_least_once repeats, where the
 * layout has identities. Those of a keyed table need not, so its repeats count.
 */
static bool is_dropped_repeat(const Verification *verification, Cursor *cursor,
                              const Digest *digest)
{
    const Layout *layout = verification->format->layout;
    bool may_repeat = is_at_least_once(&verification->config->sink) ||
                      verification->session.state.position.may_be_ahead ||
                      digest->id.commit_lsn <= verification->session.state.position.repeats_until;

    /* A tombstone has no identity, and shares the fate of the delete before it. */
    if (layout->only_changes || layout->is_flat || digest->id.commit_lsn == 0)
        return cursor->has_dropped;
    cursor->has_dropped = false;
    if (is_above(digest->id, cursor->highest))
        cursor->highest = digest->id;
    else
        cursor->has_dropped =
            may_repeat && digest->target != NULL && digest->target->has_keyless_leaf;
    return cursor->has_dropped;
}

static void read_headers(const rd_kafka_message_t *message, Headers *out)
{
    rd_kafka_headers_t *headers;
    const char *name;
    const void *value;
    size_t size;

    headers_free(out);
    if (rd_kafka_message_headers(message, &headers) != RD_KAFKA_RESP_ERR_NO_ERROR)
        return;
    for (size_t i = 0;
         rd_kafka_header_get_all(headers, i, &name, &value, &size) == RD_KAFKA_RESP_ERR_NO_ERROR;
         i++)
        buffer_add(headers_add(out, bytes_of(name)), value, size);
}

/* Returns false if the value is not of the pipeline's format. */
static bool digest_value(TopicReader *reader, Bytes key, Bytes value, Digest *digest)
{
    Verification *verification = reader->verification;
    RecordStatus status;

    if (verification->format->read_view == NULL) {
        status = parsed_record_read(&reader->record, value);
        *digest = (Digest){0};
        if (status == RECORD_READ)
            digest_event(verification, &reader->record.event, digest);
        return status != RECORD_MALFORMED && reader->record.json.size == 0;
    }
    return digest_json(
        verification,
        (JsonRecord){key, value, &reader->headers,
                     ((TopicTargets *)name_map_find(&reader->topics, reader->topic))->first},
        digest);
}

/* Does the same after any translation, which also sets the key. */
static bool digest_translated(TopicReader *reader, const rd_kafka_message_t *message, Bytes *key,
                              Bytes *value, Digest *digest, bool *is_ours, Error *error)
{
    Verification *verification = reader->verification;
    const uint8_t *given = value->data;

    *key = (Bytes){message->key, message->key_len};
    if (!translator_apply(&verification->translator, reader->topic, key, value, error))
        return false;
    *is_ours =
        given == NULL || ((verification->format->translate == NULL || value->data != given) &&
                          digest_value(reader, *key, *value, digest));
    return true;
}

/* A subscriber that cannot get a record's pieces has the key, and none of its values. */
static bool join(TopicReader *reader, const rd_kafka_message_t *message, Bytes *key, Bytes stub,
                 Digest *digest, bool *is_ours, Error *error)
{
    Bytes whole;

    *is_ours = parsed_record_read(&reader->record, stub) == RECORD_READ &&
               reader->record.event.op == OP_LARGE;
    if (!*is_ours)
        return true;
    if (joiner_join(&reader->joiner, (const LargeRecord *)reader->record.event.details, &whole,
                    error))
        return digest_translated(reader, message, key, &whole, digest, is_ours, error);
    digest->op = OP_UPDATE;
    digest->after = reader->verification->slots;
    for (uint32_t i = 0; i < digest->target->slot_count; i++)
        digest->after[i] = SLOT_LOST;
    return error->kind == ERROR_FAILED;
}

/* This leaves the digest of a tombstone as it is. */
static bool digest_message(TopicReader *reader, const rd_kafka_message_t *message, Bytes *key,
                           Digest *digest, Error *error)
{
    Bytes stub = {message->payload, message->len};
    bool is_ours;

    if (reader->verification->format->read_view != NULL)
        read_headers(message, &reader->headers);
    if (!digest_translated(reader, message, key, &stub, digest, &is_ours, error))
        return false;
    if (is_ours && digest->target != NULL &&
        (digest->op == OP_LARGE || headers_find(&reader->headers, STUB_HEADER, &stub)) &&
        !join(reader, message, key, stub, digest, &is_ours, error))
        return false;
    return is_ours ||
           fail(error, ERROR_FAILED,
                "the record at offset %" PRId64 " of %s, partition %" PRId32 ", is no walferry "
                "record in the format %s; check sink.format, and what else writes to that topic",
                message->offset, rd_kafka_topic_name(message->rkt), message->partition,
                reader->verification->format->name);
}

static bool take(TopicReader *reader, const rd_kafka_message_t *message, int index, Error *error)
{
    Verification *verification = reader->verification;
    const char *topic = verification->next->elems[index].topic;
    Digest digest = {.op = OP_DELETE};
    int32_t partition = message->partition;
    Moment moment;
    Bytes key;

    reader->topic = topic;
    if (!digest_message(reader, message, &key, &digest, error))
        return false;
    if (digest.target == NULL && op_is_row(digest.op)) {
        Target *only = ((TopicTargets *)name_map_find(&reader->topics, topic))->first;

        /* A table that has been dropped since may have shared the topic, and left tombstones. */
        only->shares_topic |= message->payload != NULL;
        digest.target = only->shares_topic || message->key == NULL ? NULL : only;
    }
    if (is_dropped_repeat(verification, &verification->latest[index], &digest))
        return true;
    moment = advance(verification, &verification->latest[index].moment, &digest);
    if (digest.target == NULL || strcmp(digest.target->topic, topic) != 0)
        return true;
    /* Under this layout a truncate comes once, and is meant for every partition. */
    if (verification->format->layout->only_changes && !op_is_row(digest.op))
        partition = 0;
    if (digest.op == OP_TRUNCATE || digest.op == OP_TRUNCATE_PARTITION)
        obtain_mark(digest.target, digest.op == OP_TRUNCATE ? 0 : digest.leaf, partition)
            ->truncated = moment;
    else if (digest.op == OP_SNAPSHOT_START)
        obtain_mark(digest.target, digest.leaf, partition)->has_copy = true;
    return !op_is_row(digest.op) ||
           digest_enter_record(verification, &digest, key, partition, moment, error);
}

static bool drain(TopicReader *reader, Subscription *subscription, Error *error)
{
    PartitionList *next = reader->verification->next;
    uint64_t total = count_offsets(reader->verification, subscription);
    uint64_t done = 0;
    bool was_idle = false;
    int index = 0;

    for (uint64_t polls = 0; !subscription_finished(subscription); polls++) {
        rd_kafka_message_t *message;
        bool ok;

        if (was_idle || polls % RECORDS_PER_LOOK == 0) {
            progress_show_work("reading topics", done, total, "records");
            if (!verification_check_time(reader->verification, error))
                return false;
        }
        if (!subscription_next(subscription, POLL_MILLIS, &message, error))
            return false;
        was_idle = message == NULL;
        if (was_idle)
            continue;
        if (next->elems[index].partition != message->partition ||
            strcmp(next->elems[index].topic, rd_kafka_topic_name(message->rkt)) != 0)
            index = partition_index(next, rd_kafka_topic_name(message->rkt), message->partition);
        done += next->elems[index].offset >= 0
                    ? (uint64_t)(message->offset + 1 - next->elems[index].offset)
                    : 1;
        next->elems[index].offset = message->offset + 1;
        ok = take(reader, message, index, error);
        rd_kafka_message_destroy(message);
        if (!ok)
            return false;
    }
    return true;
}

/* The tables are read once, and those with suspects perhaps again. */
static bool open_ledger(Verification *verification, const Subscription *subscription, Error *error)
{
    uint64_t entries = 2 * verification->row_estimate;

    if (subscription != NULL) {
        entries += count_offsets(verification, subscription);
        note_cut_partitions(verification, subscription);
    }
    verification->ledger = ledger_open(
        entries * (sizeof(Entry) + KEY_SIZE_GUESS + verification->most_slots * sizeof(uint32_t)),
        error);
    return verification->ledger != NULL;
}

bool topics_read(Verification *verification, Error *error)
{
    SinkConfig sink = verification->config->sink;
    TopicReader reader = {.verification = verification, .joiner = {.config = &sink}};
    Subscription *subscription = NULL;
    KafkaClient *client;
    bool ok;

    sink.kafka = subscription_properties(&verification->config->sink.kafka);
    for (size_t i = 0; i < verification->target_count; i++) {
        Target *target = verification->targets[i];

        if (target->problem == NULL)
            ((TopicTargets *)name_map_obtain(&reader.topics, target->topic, sizeof(TopicTargets)))
                ->first = target;
    }
    client = kafka_open_reader(&sink, error);
    ok = client != NULL && find_partitions(&reader, client, error);
    kafka_close(client);
    if (ok && verification->next->cnt > 0) {
        subscription = subscription_open(
            &sink, (Extent){.starts = verification->next, .exit_at_end = true}, error);
        ok = subscription != NULL;
    }
    ok = ok && (verification->ledger != NULL || open_ledger(verification, subscription, error)) &&
         (subscription == NULL || drain(&reader, subscription, error));
    if (subscription != NULL)
        subscription_close(subscription);
    joiner_free(&reader.joiner);
    parsed_record_free(&reader.record);
    headers_free(&reader.headers);
    name_map_clear(&reader.topics);
    free(sink.kafka.items);
    return ok;
}
