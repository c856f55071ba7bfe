/*
 * No record is sent to a topic until the topic exists and its partitions and its limit on size are
 * known. That matters because a refused batch spoils the whole transaction, and would be refused
 * again after every recovery.
 *
 *   unknown   The topic is not in `known`, and may not exist.
 *   known     Its shape and settings have been read. kafka_prepare_topics() gets many topics
 *             this far with a few requests.
 *   open      It also has a librdkafka handle and a kind, and records can be sent.
 *
 * kafka_open_topic() takes a topic from either of the first two states to the last, and creates it
 * if need be. What is known is never read again: it lasts as long as the producer, and the next
 * session asks anew. Only the limits in `size_refusals` outlive a session.
 *
 * For example, a topic's max.message.bytes is 1,000,128, so its records may have 1,000,000 bytes. A
 * proxy with a lower limit refuses one of 800,000, and the session ends. kafka_learn_from_failure()
 * notes a limit of 500,000. The next session finds the same setting and keeps to the noted limit,
 * so the record goes in pieces. Had the setting changed meanwhile, the note would have been void.
 */
#include "sink/kafka_topics.h"

#include <inttypes.h>
#include <stdlib.h>

#include "config/topics.h"
#include "kafka/create.h"
#include "kafka/failure.h"
#include "observe/log.h"
#include "service/signals.h"

enum {
    MAX_RECORD = 64 * 1024 * 1024, /* brokers refuse requests over 100 MB, whatever a topic says */
    BATCH_FRAMING = 128,           /* a batch's header and one record's, generously */
    /* Compression makes random bytes grow, by far less than one part in this many. */
    COMPRESSION_GROWTH = 64,
    OFFSETS_BATCH = 500,
    OFFSETS_TIMEOUT = 1000,
    STALL_CHECK_TIMEOUT = 1500,
    NEW_TOPICS_PATIENCE = 5000,
    NEW_TOPICS_POLL = 50
};

/* A topic has refused a batch that its settings allow. */
typedef struct SizeRefusal {
    char *name;
    int64_t max_batch_bytes; /* what the settings said; the refusal is void once they differ */
    size_t max_record;       /* the limit to keep to instead */
} SizeRefusal;

/* This outlives each sink, because the sink that was refused is good only for closing. */
static NameMap size_refusals;

/* A listing has the metadata of all the topics that the user may see. */
typedef struct Listing {
    const rd_kafka_metadata_t *metadata;
    const rd_kafka_metadata_topic_t **sorted;
} Listing;

static int compare_listed(const void *a, const void *b)
{
    return strcmp((*(const rd_kafka_metadata_topic_t *const *)a)->topic,
                  (*(const rd_kafka_metadata_topic_t *const *)b)->topic);
}

static void listing_free(Listing *listing)
{
    if (listing->metadata != NULL)
        rd_kafka_metadata_destroy(listing->metadata);
    free(listing->sorted);
    *listing = (Listing){0};
}

/*
 * Fetching also fills librdkafka's cache, so that a new topic handle needs no request of its own.
 */
static bool listing_fetch(KafkaClient *client, Millis timeout, Listing *listing, Error *error)
{
    size_t count;

    listing_free(listing);
    listing->metadata = kafka_metadata_within(client, NULL, timeout, error);
    if (listing->metadata == NULL)
        return false;
    count = (size_t)listing->metadata->topic_cnt;
    listing->sorted = xcalloc(count, sizeof(void *));
    for (size_t i = 0; i < count; i++)
        listing->sorted[i] = &listing->metadata->topics[i];
    qsort(listing->sorted, count, sizeof(void *), compare_listed);
    return true;
}

static const rd_kafka_metadata_topic_t *listing_find(const Listing *listing, const char *name)
{
    const rd_kafka_metadata_topic_t *wanted = &(rd_kafka_metadata_topic_t){.topic = (char *)name};
    const rd_kafka_metadata_topic_t **found =
        bsearch(&wanted, listing->sorted, (size_t)listing->metadata->topic_cnt, sizeof(void *),
                compare_listed);

    return found != NULL ? *found : NULL;
}

static size_t record_limit(const char *name, const TopicSettings *settings)
{
    const SizeRefusal *refusal = name_map_find(&size_refusals, name);
    int64_t limit = settings->max_batch_bytes < MAX_RECORD ? settings->max_batch_bytes : MAX_RECORD;

    if (refusal != NULL && refusal->max_batch_bytes == settings->max_batch_bytes)
        return refusal->max_record;
    limit -= BATCH_FRAMING + (settings->recompresses ? limit / COMPRESSION_GROWTH : 0);
    return limit > 0 ? (size_t)limit : 0;
}

static KafkaTopic *remember(KafkaTopics *topics, const char *name, TopicShape shape,
                            const TopicSettings *settings)
{
    KafkaTopic *topic = name_map_obtain(&topics->known, name, sizeof(*topic));

    topic->sink = topics->sink;
    topic->settings = *settings;
    topic->replicas = shape.replicas;
    topic->last_partition = -1;
    topic->base.partitions = shape.partitions;
    topic->base.max_record = record_limit(name, settings);
    topic->base.compacted = topic_is_compacted(settings);
    topic->limits_batches =
        (int64_t)topic->base.max_record < kafka_number(topics->producer, "batch.size");
    return topic;
}

static void report(const KafkaTopic *topic, int32_t partition, int64_t offset)
{
    if (topic->sink->on_topic != NULL && topic->kind != TOPIC_STATE)
        topic->sink->on_topic(topic->sink->context, &topic->base, partition, offset);
}

void kafka_note_delivery(const rd_kafka_message_t *record)
{
    KafkaTopic *topic = record->_private;

    if (record->offset >= 0 &&
        (record->partition != topic->last_partition || record->offset != topic->last_offset + 1))
        report(topic, record->partition, record->offset);
    topic->last_partition = record->partition;
    topic->last_offset = record->offset;
    span_note_delivery(&topic->spans[record->partition], record->offset);
}

/* A topic that does not show up in time is no failure: kafka_open_topic() will wait for it. */
static bool create_missing(KafkaClient *client, const char *const *names, size_t count,
                           Listing *listing, Error *error)
{
    const char **missing = xcalloc(count, sizeof(char *));
    size_t missing_count = 0;
    size_t ready = 0;
    bool ok;

    for (size_t i = 0; i < count; i++) {
        if (listing_find(listing, names[i]) == NULL)
            missing[missing_count++] = names[i];
    }
    ok = kafka_create_data_topics(client, missing, missing_count, error);
    for (Millis deadline = clock_now() + NEW_TOPICS_PATIENCE;
         ok && ready < missing_count && clock_now() < deadline;) {
        const rd_kafka_metadata_topic_t *found;

        ok = listing_fetch(client, KAFKA_REQUEST_TIMEOUT, listing, error);
        while (ok && ready < missing_count &&
               (found = listing_find(listing, missing[ready])) != NULL && kafka_topic_is_led(found))
            ready++;
        if (ok && ready < missing_count)
            ok = pause_for(NEW_TOPICS_POLL, error);
    }
    free(missing);
    return ok;
}

/*
 * Makes the listed topics known, and overwrites `names`. A topic whose settings cannot be read
 * stays unknown.
 */
static bool describe_listed(KafkaTopics *topics, const char **names, size_t count,
                            const Listing *listing, Error *error)
{
    TopicSettings *settings = xcalloc(count, sizeof(*settings));
    size_t listed = 0;
    bool ok;

    for (size_t i = 0; i < count; i++) {
        const rd_kafka_metadata_topic_t *found = listing_find(listing, names[i]);

        if (found != NULL && found->err == RD_KAFKA_RESP_ERR_NO_ERROR && found->partition_cnt > 0)
            names[listed++] = names[i];
    }
    ok = kafka_describe_topics(topics->producer, names, listed, settings, error);
    for (size_t i = 0; ok && i < listed; i++) {
        TopicShape shape = kafka_shape_of(listing_find(listing, names[i]));

        if (settings[i].problem == RD_KAFKA_RESP_ERR_NO_ERROR)
            report(remember(topics, names[i], shape, &settings[i]), -1, -1);
    }
    free(settings);
    return ok;
}

bool kafka_prepare_topics(KafkaTopics *topics, char *const *names, size_t count, bool create,
                          Error *error)
{
    const char **wanted = xcalloc(count, sizeof(char *));
    size_t wanted_count = 0;
    NameMap seen = {0};
    Listing listing = {0};
    bool ok = true;

    for (size_t i = 0; i < count; i++) {
        if (name_map_find(&topics->known, names[i]) == NULL &&
            name_map_find(&seen, names[i]) == NULL) {
            (void)name_map_obtain(&seen, names[i], sizeof(char *));
            wanted[wanted_count++] = names[i];
        }
    }
    name_map_clear(&seen);
    if (wanted_count > 0) {
        ok = listing_fetch(topics->producer, KAFKA_REQUEST_TIMEOUT, &listing, error);
        if (ok && create)
            ok = create_missing(topics->producer, wanted, wanted_count, &listing, error);
        if (ok)
            ok = describe_listed(topics, wanted, wanted_count, &listing, error);
    }
    listing_free(&listing);
    free(wanted);
    return ok;
}

/*
 * Pieces are kept for ever, as a compacted topic keeps its stubs. Only if the user has chosen a
 * retention for new topics do they expire, and then after the stubs of every topic that is known.
 */
static Millis retention_for_pieces(const KafkaTopics *topics)
{
    const char *chosen = new_topic_setting(topics->producer->config, "retention.ms");
    const char *policy = new_topic_setting(topics->producer->config, "cleanup.policy");
    Millis longest = chosen != NULL ? strtoll(chosen, NULL, 10) : -1;
    KafkaTopic **known;
    char *schemas;

    if (longest < 0 || (policy != NULL && strcmp(policy, "compact") == 0))
        return NEVER;
    known = (KafkaTopic **)name_map_items(&topics->known);
    schemas = xprintf("%s" SUFFIX_SCHEMAS, topics->producer->config->topic_prefix);
    for (size_t i = 0; i < topics->known.count; i++) {
        const TopicSettings *settings = &known[i]->settings;
        Millis life;

        /* The kind of -schemas is known only once this session has written to it. */
        if (known[i]->kind == TOPIC_STATE || known[i]->kind == TOPIC_HISTORY ||
            strcmp(known[i]->base.name, schemas) == 0)
            continue;
        if (__builtin_add_overflow(settings->retention, settings->segment_time, &life))
            life = NEVER;
        if (life > longest)
            longest = life;
    }
    free(schemas);
    free(known);
    return longest;
}

static KafkaTopic *find_or_create(KafkaTopics *topics, const char *name, TopicKind kind,
                                  Error *error)
{
    KafkaClient *client = topics->producer;
    TopicPlan plan = {name, kind, kind == TOPIC_PIECES ? retention_for_pieces(topics) : NEVER};
    TopicSettings settings;
    TopicShape shape;

    if (!kafka_find_topic(client, name, false, &shape, error))
        return NULL;
    if (shape.partitions == 0 && !kafka_create_topic(client, &plan, &shape, error))
        return NULL;
    if (!kafka_describe_topic(client, name, &settings, error))
        return NULL;
    return remember(topics, name, shape, &settings);
}

/* A topic that exists is used as it is, so the user is warned of settings that can lose data. */
static void warn_of_settings(const KafkaTopics *topics, const KafkaTopic *topic)
{
    const char *name = topic->base.name;
    TopicKind kind = topic->kind;

    if ((kind == TOPIC_EVENTS || kind == TOPIC_SINGLE) && topic->base.compacted)
        log_warning("topic \"%s\" is compacted, so of the events that share a key only the last is "
                    "kept; run: kafka-configs.sh --bootstrap-server %s --alter --topic %s "
                    "--add-config cleanup.policy=delete",
                    name, topics->producer->config->brokers, name);
    if (kind == TOPIC_STATE && topic->replicas == 1 && topics->producer->broker_count > 1)
        log_warning("topic \"%s\" has one replica on a cluster of %zu brokers, so the position is "
                    "lost with one disk; add replicas with kafka-reassign-partitions.sh",
                    name, topics->producer->broker_count);
    if (kind == TOPIC_STATE && topic->settings.unclean_election)
        log_warning(
            "topic \"%s\" allows unclean leader election, which can take the position back; "
            "set unclean.leader.election.enable=false on it",
            name);
}

KafkaTopic *kafka_open_topic(KafkaTopics *topics, const char *name, TopicKind kind, Error *error)
{
    KafkaClient *client = topics->producer;
    KafkaTopic *topic = name_map_find(&topics->known, name);
    rd_kafka_topic_t *handle;

    if (topic != NULL && topic->handle != NULL)
        return topic;
    /*
     * The handle is made first, so that any metadata fetched here spares the first record a wait.
     */
    handle = rd_kafka_topic_new(client->handle, name, NULL);
    if (handle == NULL) {
        (void)kafka_fail(client, rd_kafka_last_error(), error, "cannot use topic \"%s\"", name);
        return NULL;
    }
    if (topic == NULL && (topic = find_or_create(topics, name, kind, error)) == NULL) {
        rd_kafka_topic_destroy(handle);
        return NULL;
    }
    topic->handle = handle;
    topic->kind = kind;
    topic->spans = spans_make(topic->base.name, topic->base.partitions);
    warn_of_settings(topics, topic);
    report(topic, -1, -1);
    return topic;
}

void kafka_check_pointer(const KafkaTopics *topics, KafkaTopic *from, const KafkaTopic *pieces)
{
    if (from->warned_of_pieces || !topic_outlasts(&from->settings, &pieces->settings))
        return;
    from->warned_of_pieces = true;
    log_warning("topic \"%s\" can delete the pieces of a large record while \"%s\" still holds its "
                "stub; run: kafka-configs.sh --bootstrap-server %s --alter --topic %s --add-config "
                "retention.ms=-1,retention.bytes=-1",
                pieces->base.name, from->base.name, topics->producer->config->brokers,
                pieces->base.name);
}

void kafka_learn_from_failure(const KafkaTopics *topics)
{
    const KafkaClient *client = topics->producer;
    const KafkaTopic *topic = name_map_find(&topics->known, client->delivery_topic);
    SizeRefusal *refusal;

    if (topic == NULL || (client->delivery_error != RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE &&
                          client->delivery_error != RD_KAFKA_RESP_ERR_RECORD_LIST_TOO_LARGE))
        return;
    refusal = name_map_obtain(&size_refusals, topic->base.name, sizeof(*refusal));
    refusal->max_batch_bytes = topic->settings.max_batch_bytes;
    refusal->max_record = topic->base.max_record / 2;
    log_info("unless the limit of topic \"%s\" has changed, its records of more than %zu bytes now "
             "go in pieces",
             topic->base.name, refusal->max_record);
}

/* An offset that cannot be had now stays unknown, and the next survey asks again. */
static void find_end_offsets(KafkaClient *client, TopicSurvey **surveys, size_t count)
{
    rd_kafka_topic_partition_list_t *list =
        allocated(rd_kafka_topic_partition_list_new((int)count));

    for (size_t i = 0; i < count; i++)
        rd_kafka_topic_partition_list_add(list, surveys[i]->name, surveys[i]->partition)->offset =
            RD_KAFKA_OFFSET_END;
    if (rd_kafka_offsets_for_times(client->handle, list, OFFSETS_TIMEOUT) ==
        RD_KAFKA_RESP_ERR_NO_ERROR) {
        for (size_t i = 0; i < count; i++) {
            const rd_kafka_topic_partition_t *place =
                rd_kafka_topic_partition_list_find(list, surveys[i]->name, surveys[i]->partition);

            if (place != NULL && place->err == RD_KAFKA_RESP_ERR_NO_ERROR && place->offset >= 0)
                surveys[i]->end_offset = place->offset;
        }
    }
    rd_kafka_topic_partition_list_destroy(list);
}

bool kafka_survey_topics(KafkaTopics *topics, TopicSurvey *surveys, size_t count, Millis timeout,
                         Error *error)
{
    KafkaClient *client = topics->producer;
    TopicSurvey *led[OFFSETS_BATCH];
    size_t led_count = 0;
    Listing listing = {0};
    bool gets_answers = true;
    bool ok = count == 0 || listing_fetch(client, timeout, &listing, error);

    for (size_t i = 0; ok && i < count; i++) {
        TopicSurvey *survey = &surveys[i];
        const rd_kafka_metadata_topic_t *found = listing_find(&listing, survey->name);
        bool gone = false;

        survey->result = SURVEY_UNKNOWN;
        survey->end_offset = -1;
        if (found == NULL) {
            /* A topic whose fate cannot be learnt now must not hold up all the others. */
            if (gets_answers && !kafka_confirm_gone(client, survey->name, timeout, &gone, error))
                gets_answers = false;
            survey->result = gone ? SURVEY_DELETED : SURVEY_UNKNOWN;
        } else if (found->err == RD_KAFKA_RESP_ERR_NO_ERROR && found->partition_cnt > 0) {
            survey->result = SURVEY_FOUND;
            survey->partitions = found->partition_cnt;
            if (kafka_topic_is_led(found) && survey->partition < found->partition_cnt)
                led[led_count++] = survey;
        }
        if (led_count == OFFSETS_BATCH || (led_count > 0 && i + 1 == count)) {
            find_end_offsets(client, led, led_count);
            led_count = 0;
            ok = ok && check_not_stopped(error);
        }
    }
    listing_free(&listing);
    return ok;
}

static bool check_brokers_remain(const KafkaClient *producer, const Listing *listing, Error *error)
{
    for (size_t i = 0; i < producer->broker_count; i++) {
        bool remains = false;

        for (int j = 0; j < listing->metadata->broker_cnt; j++)
            remains |= listing->metadata->brokers[j].id == producer->brokers[i];
        if (!remains)
            return fail(error, ERROR_TRANSIENT,
                        "cannot publish: Kafka's broker %" PRId32 " has left the cluster",
                        producer->brokers[i]);
    }
    return true;
}

bool kafka_check_stall(const KafkaTopics *topics, Error *error)
{
    /* The producer would put the question to the broker that it used last, which may be frozen. */
    KafkaClient *client = kafka_open_reader(topics->producer->config, error);
    KafkaTopic **known = (KafkaTopic **)name_map_items(&topics->known);
    Listing listing = {0};
    bool ok = true;

    if (client != NULL && listing_fetch(client, STALL_CHECK_TIMEOUT, &listing, error)) {
        for (size_t i = 0; ok && i < topics->known.count; i++) {
            if (known[i]->handle != NULL && listing_find(&listing, known[i]->base.name) == NULL)
                ok = fail(error, ERROR_TRANSIENT, "cannot publish: topic \"%s\" has disappeared",
                          known[i]->base.name);
        }
        ok = ok && check_brokers_remain(topics->producer, &listing, error);
    }
    listing_free(&listing);
    free(known);
    kafka_close(client);
    return ok;
}

void kafka_close_topics(KafkaTopics *topics)
{
    KafkaTopic **known = (KafkaTopic **)name_map_items(&topics->known);

    /* Closing the producer can still report deliveries, whose topics would be gone by then. */
    if (topics->producer != NULL)
        topics->producer->on_delivered = NULL;
    for (size_t i = 0; i < topics->known.count; i++) {
        if (known[i]->handle != NULL)
            rd_kafka_topic_destroy(known[i]->handle);
        free(known[i]->spans);
    }
    free(known);
    name_map_clear(&topics->known);
}
