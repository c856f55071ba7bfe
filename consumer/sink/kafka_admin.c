#include "sink/kafka_admin.h"

#include <stdlib.h>

#include "service/signals.h"
#include "service/watchdog.h"

enum { CREATE_BATCH = 100, ADMIN_TIMEOUT = 30000, PROPAGATION_POLL = 10 };

/* Compaction never touches the active segment, so a small one keeps the state quick to read. */
static const char *const state_settings[][2] = {
    {"cleanup.policy", "compact"},
    {"segment.bytes", "1048576"},
    {"min.compaction.lag.ms", "0"},
    {"unclean.leader.election.enable", "false"},
};

static const char *const history_settings[][2] = {
    {"cleanup.policy", "delete"},
    {"retention.ms", "-1"},
    {"retention.bytes", "-1"},
};

static rd_kafka_resp_err_t readiness(const rd_kafka_metadata_t *metadata, int32_t *partitions)
{
    const rd_kafka_metadata_topic_t *topic = metadata->topics;

    *partitions = 0;
    if (metadata->topic_cnt != 1)
        return RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE;
    if (topic->err != RD_KAFKA_RESP_ERR_NO_ERROR)
        return topic->err;
    for (int i = 0; i < topic->partition_cnt; i++) {
        if (topic->partitions[i].leader < 0)
            return RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE;
    }
    *partitions = topic->partition_cnt;
    return RD_KAFKA_RESP_ERR_NO_ERROR;
}

static bool await_leaders(KafkaClient *client, const char *topic, bool must_exist,
                          int32_t *partitions, Error *error)
{
    Millis deadline = clock_now() + KAFKA_REQUEST_TIMEOUT;

    for (;;) {
        const rd_kafka_metadata_t *metadata = kafka_metadata(client, topic, error);
        rd_kafka_resp_err_t code;
        bool missing;

        if (metadata == NULL)
            return false;
        code = readiness(metadata, partitions);
        rd_kafka_metadata_destroy(metadata);
        missing = code == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
        if (code == RD_KAFKA_RESP_ERR_NO_ERROR || (missing && !must_exist))
            return true;
        if ((!missing && code != RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE) || clock_now() >= deadline)
            return kafka_fail(client, code, error, "cannot use topic \"%s\"", topic);
        if (!pause_for(PROPAGATION_POLL, error))
            return false;
    }
}

bool kafka_count_partitions(KafkaClient *client, const char *topic, int32_t *partitions,
                            Error *error)
{
    return await_leaders(client, topic, false, partitions, error);
}

/* Takes the queue that a request was made on. The caller destroys the event. */
static rd_kafka_event_t *await_answer(KafkaClient *client, rd_kafka_queue_t *queue,
                                      const char *doing, Error *error)
{
    Millis deadline = clock_now() + ADMIN_TIMEOUT;
    rd_kafka_event_t *event = NULL;
    rd_kafka_resp_err_t code;

    watchdog_excuse(ADMIN_TIMEOUT);
    while (event == NULL && clock_now() < deadline)
        event = rd_kafka_queue_poll(queue, clock_until(deadline));
    rd_kafka_queue_destroy(queue);
    code = event != NULL ? rd_kafka_event_error(event) : RD_KAFKA_RESP_ERR__TIMED_OUT;
    if (code == RD_KAFKA_RESP_ERR_NO_ERROR)
        return event;
    rd_kafka_event_destroy(event);
    (void)kafka_fail(client, code, error, "cannot %s", doing);
    return NULL;
}

static bool apply_settings(rd_kafka_NewTopic_t *topic, TopicKind kind, const Properties *users)
{
    bool ok = true;

    if (kind == TOPIC_STATE) {
        for (size_t i = 0; i < LENGTH_OF(state_settings); i++)
            ok &= !rd_kafka_NewTopic_set_config(topic, state_settings[i][0], state_settings[i][1]);
    } else if (kind == TOPIC_HISTORY) {
        for (size_t i = 0; i < LENGTH_OF(history_settings); i++)
            ok &= !rd_kafka_NewTopic_set_config(topic, history_settings[i][0],
                                                history_settings[i][1]);
    } else {
        for (size_t i = 0; i < users->count; i++)
            ok &= !rd_kafka_NewTopic_set_config(topic, users->items[i].key, users->items[i].value);
    }
    return ok;
}

static rd_kafka_NewTopic_t *plan_topic(const SinkConfig *config, const char *name, TopicKind kind,
                                       Error *error)
{
    char problem[256] = "a setting under [topics] is not valid";
    rd_kafka_NewTopic_t *topic =
        rd_kafka_NewTopic_new(name, kind == TOPIC_DATA ? (int)config->partitions : 1,
                              config->replication_factor > 0 ? (int)config->replication_factor : -1,
                              problem, sizeof(problem));

    if (topic != NULL && apply_settings(topic, kind, &config->topics))
        return topic;
    if (topic != NULL)
        rd_kafka_NewTopic_destroy(topic);
    error_set(error, ERROR_USAGE,
              "cannot create topic \"%s\": %s; check sink.partitions, sink.replication_factor and "
              "[topics]",
              name, problem);
    return NULL;
}

static bool check_created(KafkaClient *client, rd_kafka_event_t *event, bool allow_collisions,
                          Error *error)
{
    size_t count;
    const rd_kafka_topic_result_t **results =
        rd_kafka_CreateTopics_result_topics(rd_kafka_event_CreateTopics_result(event), &count);

    for (size_t i = 0; i < count; i++) {
        rd_kafka_resp_err_t code = rd_kafka_topic_result_error(results[i]);
        const char *detail = rd_kafka_topic_result_error_string(results[i]);

        if (code == RD_KAFKA_RESP_ERR_NO_ERROR || code == RD_KAFKA_RESP_ERR_TOPIC_ALREADY_EXISTS ||
            (code == RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION && allow_collisions))
            continue;
        return kafka_fail(client, code, error, "cannot create topic \"%s\" (%s)",
                          rd_kafka_topic_result_name(results[i]), detail != NULL ? detail : "");
    }
    return true;
}

static bool create_batch(KafkaClient *client, const char *const *names, size_t count,
                         TopicKind kind, bool allow_collisions, Error *error)
{
    rd_kafka_NewTopic_t *topics[CREATE_BATCH];
    rd_kafka_event_t *event = NULL;
    size_t planned = 0;
    bool ok;

    while (planned < count &&
           (topics[planned] = plan_topic(client->config, names[planned], kind, error)) != NULL)
        planned++;
    if (planned == count) {
        rd_kafka_queue_t *queue = allocated(rd_kafka_queue_new(client->handle));

        rd_kafka_CreateTopics(client->handle, topics, count, NULL, queue);
        event = await_answer(client, queue, "create topics", error);
    }
    rd_kafka_NewTopic_destroy_array(topics, planned);
    ok = event != NULL && check_created(client, event, allow_collisions, error);
    rd_kafka_event_destroy(event);
    return ok;
}

bool kafka_create_topic(KafkaClient *client, const char *topic, TopicKind kind, int32_t *partitions,
                        Error *error)
{
    return create_batch(client, &topic, 1, kind, false, error) &&
           await_leaders(client, topic, true, partitions, error);
}

bool kafka_validate_topic(KafkaClient *client, const char *topic, TopicKind kind, Error *error)
{
    rd_kafka_NewTopic_t *plan = plan_topic(client->config, topic, kind, error);
    rd_kafka_AdminOptions_t *options;
    rd_kafka_event_t *event = NULL;
    char problem[256];
    bool ok;

    if (plan == NULL)
        return false;
    options = allocated(rd_kafka_AdminOptions_new(client->handle, RD_KAFKA_ADMIN_OP_CREATETOPICS));
    if (rd_kafka_AdminOptions_set_validate_only(options, 1, problem, sizeof(problem))) {
        error_set(error, ERROR_FAILED, "cannot validate topic \"%s\": %s", topic, problem);
    } else {
        rd_kafka_queue_t *queue = allocated(rd_kafka_queue_new(client->handle));

        rd_kafka_CreateTopics(client->handle, &plan, 1, options, queue);
        event = await_answer(client, queue, "validate a topic", error);
    }
    rd_kafka_AdminOptions_destroy(options);
    rd_kafka_NewTopic_destroy(plan);
    ok = event != NULL && check_created(client, event, false, error);
    rd_kafka_event_destroy(event);
    return ok;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* Sorts `names`, and keeps one of each that does not exist. Returns how many are left. */
static size_t keep_missing(const rd_kafka_metadata_t *metadata, const char **names, size_t count)
{
    size_t existing_count = (size_t)metadata->topic_cnt;
    const char **existing = xcalloc(existing_count, sizeof(char *));
    size_t kept = 0;

    for (size_t i = 0; i < existing_count; i++)
        existing[i] = metadata->topics[i].topic;
    qsort(existing, existing_count, sizeof(char *), compare_names);
    qsort(names, count, sizeof(char *), compare_names);
    for (size_t i = 0; i < count; i++) {
        if ((kept == 0 || strcmp(names[i], names[kept - 1]) != 0) &&
            bsearch(&names[i], existing, existing_count, sizeof(char *), compare_names) == NULL)
            names[kept++] = names[i];
    }
    free(existing);
    return kept;
}

bool kafka_create_missing(KafkaClient *client, char *const *topics, size_t count, Error *error)
{
    const rd_kafka_metadata_t *metadata = kafka_metadata(client, NULL, error);
    const char **missing;
    bool ok = true;

    if (metadata == NULL)
        return false;
    missing = xcalloc(count, sizeof(char *));
    for (size_t i = 0; i < count; i++)
        missing[i] = topics[i];
    count = keep_missing(metadata, missing, count);
    rd_kafka_metadata_destroy(metadata);
    for (size_t done = 0; ok && done < count; done += CREATE_BATCH) {
        size_t batch = count - done < CREATE_BATCH ? count - done : CREATE_BATCH;

        ok = check_not_stopped(error) &&
             create_batch(client, missing + done, batch, TOPIC_DATA, true, error);
    }
    free(missing);
    return ok;
}

static rd_kafka_resp_err_t read_settings(rd_kafka_event_t *event, TopicSettings *settings)
{
    size_t count;
    const rd_kafka_ConfigResource_t **resources = rd_kafka_DescribeConfigs_result_resources(
        rd_kafka_event_DescribeConfigs_result(event), &count);
    const rd_kafka_ConfigEntry_t **entries;

    if (count != 1)
        return RD_KAFKA_RESP_ERR__BAD_MSG;
    *settings = (TopicSettings){.max_message_bytes = 1000000};
    entries = rd_kafka_ConfigResource_configs(resources[0], &count);
    for (size_t i = 0; i < count; i++) {
        const char *name = rd_kafka_ConfigEntry_name(entries[i]);
        const char *value = rd_kafka_ConfigEntry_value(entries[i]);

        if (value != NULL && strcmp(name, "max.message.bytes") == 0)
            settings->max_message_bytes = strtoll(value, NULL, 10);
        else if (value != NULL && strcmp(name, "cleanup.policy") == 0)
            print_to(settings->cleanup_policy, sizeof(settings->cleanup_policy), "%s", value);
        else if (value != NULL && strcmp(name, "unclean.leader.election.enable") == 0)
            settings->unclean_election = strcmp(value, "true") == 0;
    }
    return rd_kafka_ConfigResource_error(resources[0]);
}

static rd_kafka_event_t *ask_settings(KafkaClient *client, rd_kafka_ResourceType_t type,
                                      const char *name, const char *doing, Error *error)
{
    rd_kafka_ConfigResource_t *resource = allocated(rd_kafka_ConfigResource_new(type, name));
    rd_kafka_queue_t *queue = allocated(rd_kafka_queue_new(client->handle));

    rd_kafka_DescribeConfigs(client->handle, &resource, 1, NULL, queue);
    rd_kafka_ConfigResource_destroy(resource);
    return await_answer(client, queue, doing, error);
}

bool kafka_describe_topic(KafkaClient *client, const char *topic, TopicSettings *settings,
                          Error *error)
{
    Millis deadline = clock_now() + KAFKA_REQUEST_TIMEOUT;

    for (;;) {
        rd_kafka_event_t *event =
            ask_settings(client, RD_KAFKA_RESOURCE_TOPIC, topic, "read a topic's settings", error);
        rd_kafka_resp_err_t code;

        if (event == NULL)
            return false;
        code = read_settings(event, settings);
        rd_kafka_event_destroy(event);
        if (code == RD_KAFKA_RESP_ERR_NO_ERROR)
            return true;
        /* The broker that answers may not have heard of a new topic yet. */
        if (code != RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART || clock_now() >= deadline)
            return kafka_fail(client, code, error, "cannot read the settings of \"%s\"", topic);
        if (!pause_for(PROPAGATION_POLL, error))
            return false;
    }
}

bool kafka_describe_broker(KafkaClient *client, int32_t broker, BrokerSettings *settings,
                           Error *error)
{
    const rd_kafka_ConfigResource_t **resources;
    const rd_kafka_ConfigEntry_t **entries = NULL;
    rd_kafka_event_t *event;
    size_t count;
    size_t entry_count = 0;
    char id[16];

    print_to(id, sizeof(id), "%d", (int)broker);
    event = ask_settings(client, RD_KAFKA_RESOURCE_BROKER, id, "read a broker's settings", error);
    if (event == NULL)
        return false;
    resources = rd_kafka_DescribeConfigs_result_resources(
        rd_kafka_event_DescribeConfigs_result(event), &count);
    if (count == 1)
        entries = rd_kafka_ConfigResource_configs(resources[0], &entry_count);
    *settings = (BrokerSettings){0};
    for (size_t i = 0; i < entry_count; i++) {
        const char *name = rd_kafka_ConfigEntry_name(entries[i]);
        const char *value = rd_kafka_ConfigEntry_value(entries[i]);

        if (value != NULL && strcmp(name, "transaction.max.timeout.ms") == 0)
            settings->max_transaction_timeout = strtoll(value, NULL, 10);
        else if (value != NULL && strcmp(name, "transaction.state.log.replication.factor") == 0)
            settings->transaction_replicas = strtoll(value, NULL, 10);
    }
    rd_kafka_event_destroy(event);
    return true;
}

static bool names_collide(const char *a, const char *b)
{
    for (; *a != '\0' && *b != '\0'; a++, b++) {
        if (*a != *b && (strchr("._", *a) == NULL || strchr("._", *b) == NULL))
            return false;
    }
    return *a == *b;
}

char *kafka_find_collision(KafkaClient *client, const char *topic)
{
    Error ignored; /* the caller has an error to report already */
    const rd_kafka_metadata_t *metadata = kafka_metadata(client, NULL, &ignored);
    char *found = NULL;

    if (metadata == NULL)
        return NULL;
    for (int i = 0; found == NULL && i < metadata->topic_cnt; i++) {
        const char *other = metadata->topics[i].topic;

        if (strcmp(other, topic) != 0 && names_collide(other, topic))
            found = xstrdup(other);
    }
    rd_kafka_metadata_destroy(metadata);
    return found;
}
