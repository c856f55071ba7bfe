/*
 * Whoever can insert into an outbox chooses the topic, the partition and the time of a record. A
 * record that Kafka refuses would spoil its transaction, and again after every recovery. So all
 * that a broker is known to check is checked here, and a row that fails goes to its table's own
 * topic.
 */
#include "record/outbox.h"

#include <stdlib.h>

#include "config/shaping.h"
#include "observe/log.h"
#include "observe/metrics.h"
#include "observe/traffic.h"
#include "record/spread.h"
#include "record/topic_names.h"

enum { MAX_TABLES = 10000, MAX_REFUSED_TOPICS = 1000 };

/* Kafka 4 refuses a record that is over an hour ahead of the broker's clock. */
#define FURTHEST_AHEAD SECONDS(1800)

typedef struct OutboxTable {
    uint32_t id; /* first, for IdMap */
    uint64_t hash;
    uint64_t details_hash;
    void *prepared;
    TrafficHandle traffic;
} OutboxTable;

typedef struct NamedTopic {
    char *name;   /* first, for NameMap */
    Topic *topic; /* NULL if it cannot be used */
    char why[256];
} NamedTopic;

static void free_table(void *table)
{
    if (table != NULL)
        outbox_release(((OutboxTable *)table)->prepared);
    free(table);
}

void outbox_free(Outbox *outbox)
{
    id_map_clear(&outbox->tables, free_table);
    name_map_clear(&outbox->topics);
    outbox_message_free(&outbox->message);
    buffer_free(&outbox->name);
}

static OutboxTable *prepare_table(Outbox *outbox, const Table *table)
{
    OutboxTable *prepared = id_map_find(&outbox->tables, table->id);

    if (prepared != NULL && prepared->hash == table->hash &&
        prepared->details_hash == table->details_hash)
        return prepared;
    free_table(id_map_remove(&outbox->tables, table->id));
    if (outbox->tables.count >= MAX_TABLES)
        id_map_clear(&outbox->tables, free_table);
    prepared = xcalloc(1, sizeof(*prepared));
    *prepared = (OutboxTable){.id = table->id,
                              .hash = table->hash,
                              .details_hash = table->details_hash,
                              .prepared = outbox_prepare(outbox->encoder->config, table)};
    id_map_add(&outbox->tables, prepared);
    return prepared;
}

/*
 * A name in the form of a table's topic could be taken from a table that is yet to come. That is
 * allowed only if outbox.topic gives every message such a name, as when the prefix is "outbox".
 */
static bool is_pipelines_topic(const SinkConfig *config, const char *topic)
{
    Buffer plain = {0};
    bool is_taken;

    outbox_add_topic(&config->outbox, "x", &plain);
    is_taken = is_own_topic(config, topic) || collides_with_route(config, topic) ||
               (may_collide_with_table(config, topic) &&
                !may_collide_with_table(config, buffer_text(&plain)));
    buffer_free(&plain);
    return is_taken;
}

static bool open_named(Outbox *outbox, NamedTopic *named, Error *error)
{
    const TopicRegister *known = &outbox->topic_register;
    const char *why =
        is_kafkas_topic(named->name) || is_pipelines_topic(outbox->encoder->config, named->name)
            ? "it is one of the pipeline's own, or of Kafka's"
            : known->refuse(known->context, named->name);

    if (why == NULL) {
        /* An aggregate's messages share their key, so only tombstones are a reason to compact. */
        TopicKind kind = outbox->encoder->config->outbox.tombstones ? TOPIC_DATA : TOPIC_EVENTS;

        named->topic = outbox->sink->ops->open_topic(outbox->sink, named->name, kind, error);
        if (named->topic != NULL) {
            known->admit(known->context, named->name);
            return true;
        }
        /* An outage must be waited out. Only a refusal of this one name is the row's fault. */
        if (error->kind != ERROR_USAGE || error->may_pass || error->login_refused)
            return false;
        why = error->message;
    }
    print_to(named->why, sizeof(named->why), "%s", why);
    outbox->refused_topics++;
    return true;
}

/* Leaves `topic` NULL, and fills `why`, if the message's route gives none. */
static bool find_topic(Outbox *outbox, Topic **topic, Error *why, Error *error)
{
    Buffer *route = &outbox->message.route;
    NamedTopic *named;

    *topic = NULL;
    outbox->name.size = 0;
    if (route->size <= LONGEST_TOPIC)
        outbox_add_topic(&outbox->encoder->config->outbox, buffer_text(route), &outbox->name);
    if (route->size == 0 || route->size > LONGEST_TOPIC || outbox->name.size > LONGEST_TOPIC ||
        strspn(buffer_text(route), TOPIC_CHARACTERS) != route->size) {
        error_set(why, ERROR_FAILED,
                  "its route is empty, too long, or has other characters than ASCII letters, "
                  "digits, dots, underscores and hyphens");
        return true;
    }
    named = name_map_find(&outbox->topics, buffer_text(&outbox->name));
    if (named == NULL) {
        if (outbox->refused_topics >= MAX_REFUSED_TOPICS) {
            name_map_clear(&outbox->topics);
            outbox->refused_topics = 0;
        }
        named = name_map_obtain(&outbox->topics, buffer_text(&outbox->name), sizeof(*named));
        if (!open_named(outbox, named, error))
            return false;
    }
    *topic = named->topic;
    if (*topic == NULL)
        error_set(why, ERROR_FAILED, "topic \"%s\" cannot be used: %s", named->name, named->why);
    return true;
}

/* An empty key or value is still one, so its data must not be NULL. */
static Bytes part_of_record(const Buffer *part, bool is_there)
{
    if (!is_there)
        return (Bytes){0};
    return part->size > 0 ? buffer_bytes(part) : bytes_of("");
}

static bool make_record(const Outbox *outbox, EventId id, Record *record, Error *why)
{
    const OutboxMessage *message = &outbox->message;
    Topic *topic = record->topic;

    record->key = part_of_record(&message->encoded.key, message->has_key);
    record->value = part_of_record(&message->encoded.value, message->has_value);
    record->headers = &message->encoded.headers;
    if (message->partition != NO_PARTITION &&
        (message->partition < 0 || message->partition >= topic->partitions))
        return fail(why, ERROR_FAILED, "topic \"%s\" has no such partition", topic->name);
    if (!message->has_key && topic->compacted)
        return fail(why, ERROR_FAILED, "it has no key, and topic \"%s\" is compacted", topic->name);
    if (record_size(record) > topic->max_record)
        return fail(why, ERROR_FAILED, "it is larger than topic \"%s\" allows", topic->name);
    if (message->partition != NO_PARTITION)
        record->partition = (int32_t)message->partition;
    else
        record->partition = message->has_key ? PARTITION_BY_KEY
                                             : spread_partition(outbox->encoder->config, topic, id);
    return true;
}

/* Returns 0 for the time of sending. A timestamp in a zone east of UTC is always ahead. */
static int64_t choose_time(Outbox *outbox)
{
    const OutboxMessage *message = &outbox->message;

    if (!message->has_time)
        return 0;
    if (message->time > 0 && message->time <= clock_wall_micros() / 1000 + FURTHEST_AHEAD)
        return message->time;
    if (!outbox->has_warned_of_time)
        log_warning(
            "a value of outbox.time_column is before 1970 or over half an hour ahead, which "
            "Kafka may refuse, so such messages get the time of sending; store the time in "
            "UTC, or in a timestamptz");
    outbox->has_warned_of_time = true;
    return 0;
}

bool outbox_send(Outbox *outbox, const Event *row, bool *is_sent, Error *error)
{
    OutboxTable *table = prepare_table(outbox, row->table);
    Record record = {0};
    Error why;
    char *kept_in;

    if (outbox_encode(outbox->encoder, table->prepared, row, &outbox->message, &why) &&
        !find_topic(outbox, &record.topic, &why, error))
        return false;
    *is_sent = record.topic != NULL && make_record(outbox, row->id, &record, &why);
    if (*is_sent) {
        record.time = choose_time(outbox);
        traffic_add(&table->traffic, row, record_size(&record));
        return outbox->sink->ops->send(outbox->sink, &record, NULL, error);
    }
    kept_in = table_topic_name(outbox->encoder->config, row->table);
    unroutable_note(row->id.commit_lsn, why.message, kept_in);
    free(kept_in);
    return true;
}
