#include "kafka/admin.h"

#include <stdlib.h>

#include "kafka/failure.h"
#include "service/signals.h"

enum {
    CREATION_TIMEOUT = 30000,
    NEXT_BROKER_AFTER = 500,
    POLL_SLICE = 100,
    PROPAGATION_POLL = 10,
    DESCRIBE_BATCH = 500
};

/* Asking for these alone keeps the answer about many topics small. */
static const char *const wanted_topic_settings[] = {
    "max.message.bytes", "segment.bytes",   "compression.type", "cleanup.policy",
    "retention.ms",      "retention.bytes", "segment.ms",       "unclean.leader.election.enable",
};

/* A request creates `new_topics`, or describes `described_topics`, or else describes a broker. */
typedef struct AdminRequest {
    const char *doing;
    rd_kafka_NewTopic_t **new_topics;
    bool validate_only;
    const char *const *described_topics;
    size_t count;
} AdminRequest;

TopicShape kafka_shape_of(const rd_kafka_metadata_topic_t *topic)
{
    TopicShape shape = {.partitions = topic->partition_cnt};

    for (int i = 0; i < topic->partition_cnt; i++) {
        if (i == 0 || topic->partitions[i].replica_cnt < shape.replicas)
            shape.replicas = topic->partitions[i].replica_cnt;
    }
    return shape;
}

bool kafka_topic_is_led(const rd_kafka_metadata_topic_t *topic)
{
    for (int i = 0; i < topic->partition_cnt; i++) {
        if (topic->partitions[i].leader < 0)
            return false;
    }
    return topic->err == RD_KAFKA_RESP_ERR_NO_ERROR && topic->partition_cnt > 0;
}

bool kafka_find_topic(KafkaClient *client, const char *topic, bool must_exist, TopicShape *shape,
                      Error *error)
{
    Millis deadline = clock_now() + KAFKA_REQUEST_TIMEOUT;

    for (Millis pause = PROPAGATION_POLL;; pause = millis_min(pause * 2, POLL_SLICE)) {
        const rd_kafka_metadata_t *metadata = kafka_metadata(client, topic, error);
        rd_kafka_resp_err_t code = RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE;
        bool missing;

        if (metadata == NULL)
            return false;
        *shape = (TopicShape){0};
        if (metadata->topic_cnt == 1 && kafka_topic_is_led(metadata->topics))
            *shape = kafka_shape_of(metadata->topics);
        else if (metadata->topic_cnt == 1 && metadata->topics->err != RD_KAFKA_RESP_ERR_NO_ERROR)
            code = metadata->topics->err;
        rd_kafka_metadata_destroy(metadata);
        missing = code == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
        if (shape->partitions > 0 || (missing && !must_exist))
            return true;
        if ((!missing && code != RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE) || clock_now() >= deadline)
            return kafka_fail(client, code, error, "cannot use topic \"%s\"", topic);
        if (!pause_for(pause, error))
            return false;
    }
}

static void send_description(KafkaClient *client, const AdminRequest *request, int32_t broker,
                             const rd_kafka_AdminOptions_t *options, rd_kafka_queue_t *queue)
{
    size_t count = request->described_topics != NULL ? request->count : 1;
    rd_kafka_ConfigResource_t **resources = xcalloc(count, sizeof(void *));
    char id[16];

    print_to(id, sizeof(id), "%d", (int)broker);
    if (request->described_topics == NULL)
        resources[0] = allocated(rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_BROKER, id));
    for (size_t i = 0; request->described_topics != NULL && i < count; i++) {
        resources[i] = allocated(
            rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC, request->described_topics[i]));
        for (size_t j = 0; j < LENGTH_OF(wanted_topic_settings); j++) {
            if (rd_kafka_ConfigResource_set_config(resources[i], wanted_topic_settings[j], ""))
                abort(); /* only an empty name is refused */
        }
    }
    rd_kafka_DescribeConfigs(client->handle, resources, count, options, queue);
    rd_kafka_ConfigResource_destroy_array(resources, count);
    free(resources);
}

static void send_to(KafkaClient *client, const AdminRequest *request, int32_t broker,
                    Millis timeout, rd_kafka_queue_t *queue)
{
    bool creates = request->new_topics != NULL;
    rd_kafka_AdminOptions_t *options = allocated(
        rd_kafka_AdminOptions_new(client->handle, creates ? RD_KAFKA_ADMIN_OP_CREATETOPICS
                                                          : RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS));

    /* These refuse only a value out of range, or an option that the request does not have. */
    if (rd_kafka_AdminOptions_set_broker(options, broker, NULL, 0) ||
        rd_kafka_AdminOptions_set_request_timeout(options, (int)timeout, NULL, 0) ||
        (creates &&
         rd_kafka_AdminOptions_set_validate_only(options, request->validate_only, NULL, 0)))
        abort();
    if (creates)
        rd_kafka_CreateTopics(client->handle, request->new_topics, request->count, options, queue);
    else
        send_description(client, request, broker, options, queue);
    rd_kafka_AdminOptions_destroy(options);
}

/* With ZooKeeper only the controller creates topics, and the others say so for each topic. */
static rd_kafka_resp_err_t problem_of_answer(rd_kafka_event_t *event)
{
    const rd_kafka_CreateTopics_result_t *created = rd_kafka_event_CreateTopics_result(event);
    const rd_kafka_topic_result_t **results;
    size_t count;

    if (rd_kafka_event_error(event) != RD_KAFKA_RESP_ERR_NO_ERROR || created == NULL)
        return rd_kafka_event_error(event);
    results = rd_kafka_CreateTopics_result_topics(created, &count);
    if (count == 0)
        return RD_KAFKA_RESP_ERR__BAD_MSG;
    if (rd_kafka_topic_result_error(results[0]) == RD_KAFKA_RESP_ERR_NOT_CONTROLLER)
        return RD_KAFKA_RESP_ERR_NOT_CONTROLLER;
    return RD_KAFKA_RESP_ERR_NO_ERROR;
}

/* Returns the index in client->brokers of the broker to ask first. */
static size_t first_to_ask(KafkaClient *client, const AdminRequest *request)
{
    int32_t controller =
        request->new_topics != NULL ? rd_kafka_controllerid(client->handle, 0) : -1;

    for (size_t i = 0; i < client->broker_count; i++) {
        if (client->brokers[i] == controller)
            return i;
    }
    return 0;
}

/*
 * Left to itself, librdkafka sends every request to the controller and waits for that broker alone.
 * Under KRaft the "controller" is a random broker, which can be one that has just died. So this
 * asks one broker after another without withdrawing the earlier requests, and takes the first
 * answer. Every request here is safe to repeat. The caller has fetched metadata, and destroys the
 * event.
 */
static rd_kafka_event_t *ask_any_broker(KafkaClient *client, const AdminRequest *request,
                                        Error *error)
{
    Millis timeout = request->new_topics != NULL && !request->validate_only ? CREATION_TIMEOUT
                                                                            : KAFKA_REQUEST_TIMEOUT;
    Millis deadline = clock_now() + timeout;
    rd_kafka_queue_t *queue = allocated(rd_kafka_queue_new(client->handle));
    rd_kafka_resp_err_t code = RD_KAFKA_RESP_ERR__TIMED_OUT;
    rd_kafka_event_t *answer = NULL;
    size_t first = first_to_ask(client, request);
    size_t asked = 0;
    size_t failed = 0;
    Millis ask_next_at = 0;

    while (answer == NULL && failed < client->broker_count && clock_now() < deadline &&
           !stop_requested()) {
        rd_kafka_resp_err_t problem;

        if (asked < client->broker_count && (asked == failed || clock_now() >= ask_next_at)) {
            send_to(client, request, client->brokers[(first + asked++) % client->broker_count],
                    timeout, queue);
            ask_next_at = clock_now() + NEXT_BROKER_AFTER;
        }
        answer = rd_kafka_queue_poll(queue, POLL_SLICE);
        if (answer != NULL && (problem = problem_of_answer(answer)) != RD_KAFKA_RESP_ERR_NO_ERROR) {
            rd_kafka_event_destroy(answer);
            answer = NULL;
            code = problem;
            failed++;
        }
    }
    rd_kafka_queue_destroy(queue);
    if (answer == NULL && check_not_stopped(error))
        (void)kafka_fail(client, code, error, "cannot %s", request->doing);
    return answer;
}

rd_kafka_event_t *kafka_request_creation(KafkaClient *client, rd_kafka_NewTopic_t **topics,
                                         size_t count, bool validate_only, Error *error)
{
    AdminRequest request = {.doing = validate_only ? "ask Kafka about a topic" : "create topics",
                            .new_topics = topics,
                            .validate_only = validate_only,
                            .count = count};

    return ask_any_broker(client, &request, error);
}

/*
 * A dry run of its creation is the one question about a topic that always reaches the controller,
 * which looks for the name before it judges anything else. A user who may not create the topic
 * learns nothing in this way, and is left with the broker's word.
 */
static bool controller_knows(KafkaClient *client, const char *topic, bool *knows, Error *error)
{
    rd_kafka_NewTopic_t *plan = allocated(rd_kafka_NewTopic_new(topic, 1, 1, NULL, 0));
    rd_kafka_event_t *event = kafka_request_creation(client, &plan, 1, true, error);
    rd_kafka_resp_err_t code;
    size_t count;

    rd_kafka_NewTopic_destroy(plan);
    if (event == NULL)
        return false;
    code = rd_kafka_topic_result_error(
        rd_kafka_CreateTopics_result_topics(rd_kafka_event_CreateTopics_result(event), &count)[0]);
    rd_kafka_event_destroy(event);
    *knows = code == RD_KAFKA_RESP_ERR_TOPIC_ALREADY_EXISTS;
    if (code == RD_KAFKA_RESP_ERR_REQUEST_TIMED_OUT)
        return kafka_fail(client, code, error, "cannot learn whether topic \"%s\" exists", topic);
    return true;
}

bool kafka_broker_denies(KafkaClient *client, const char *topic, Millis timeout, bool *denied,
                         Error *error)
{
    const rd_kafka_metadata_t *metadata = kafka_metadata_within(client, topic, timeout, error);

    if (metadata == NULL)
        return false;
    *denied = metadata->topic_cnt == 1 &&
              metadata->topics->err == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
    rd_kafka_metadata_destroy(metadata);
    return true;
}

bool kafka_find_topic_surely(KafkaClient *client, const char *topic, TopicShape *shape,
                             Error *error)
{
    bool exists;

    if (!kafka_find_topic(client, topic, false, shape, error))
        return false;
    if (shape->partitions > 0)
        return true;
    if (!controller_knows(client, topic, &exists, error))
        return false;
    return !exists || kafka_find_topic(client, topic, true, shape, error);
}

bool kafka_confirm_gone(KafkaClient *client, const char *topic, Millis timeout, bool *gone,
                        Error *error)
{
    bool denied;
    bool exists = true;

    if (!kafka_broker_denies(client, topic, timeout, &denied, error))
        return false;
    if (denied && !controller_knows(client, topic, &exists, error))
        return false;
    *gone = !exists;
    return true;
}

/* Returns the value of a setting, or `otherwise` if the broker does not tell. */
static const char *setting_of(const rd_kafka_ConfigResource_t *resource, const char *name,
                              const char *otherwise)
{
    size_t count;
    const rd_kafka_ConfigEntry_t **entries = rd_kafka_ConfigResource_configs(resource, &count);

    for (size_t i = 0; i < count; i++) {
        const char *value = rd_kafka_ConfigEntry_value(entries[i]);

        if (value != NULL && strcmp(rd_kafka_ConfigEntry_name(entries[i]), name) == 0)
            return value;
    }
    return otherwise;
}

static int64_t number_of(const rd_kafka_ConfigResource_t *resource, const char *name,
                         int64_t otherwise)
{
    const char *value = setting_of(resource, name, NULL);

    return value != NULL ? strtoll(value, NULL, 10) : otherwise;
}

static TopicSettings read_topic_settings(const rd_kafka_ConfigResource_t *resource)
{
    TopicSettings settings = {.problem = rd_kafka_ConfigResource_error(resource)};
    const char *policy = setting_of(resource, "cleanup.policy", "");
    const char *compression = setting_of(resource, "compression.type", "producer");
    int64_t max_message = number_of(resource, "max.message.bytes", 1000000);
    int64_t segment = number_of(resource, "segment.bytes", INT64_MAX);
    int64_t retention = number_of(resource, "retention.ms", -1);
    bool deletes = strstr(policy, "delete") != NULL;

    settings.max_batch_bytes = segment < max_message ? segment : max_message;
    settings.recompresses =
        strcmp(compression, "producer") != 0 && strcmp(compression, "uncompressed") != 0;
    print_to(settings.cleanup_policy, sizeof(settings.cleanup_policy), "%s", policy);
    settings.unclean_election =
        strcmp(setting_of(resource, "unclean.leader.election.enable", ""), "true") == 0;
    settings.retention = deletes && retention >= 0 ? retention : NEVER;
    settings.segment_time = number_of(resource, "segment.ms", 0);
    settings.size_limited = deletes && number_of(resource, "retention.bytes", -1) >= 0;
    return settings;
}

/*
 * librdkafka gives the resources in the order of the request, and refuses an answer that has more.
 */
static bool describe_batch(KafkaClient *client, const char *const *topics, size_t count,
                           TopicSettings *settings, Error *error)
{
    AdminRequest request = {
        .doing = "read the settings of topics", .described_topics = topics, .count = count};
    rd_kafka_event_t *event = ask_any_broker(client, &request, error);
    const rd_kafka_ConfigResource_t **resources;
    size_t answered;

    if (event == NULL)
        return false;
    resources = rd_kafka_DescribeConfigs_result_resources(
        rd_kafka_event_DescribeConfigs_result(event), &answered);
    for (size_t i = 0; i < count; i++) {
        if (i < answered && resources[i] != NULL &&
            strcmp(rd_kafka_ConfigResource_name(resources[i]), topics[i]) == 0)
            settings[i] = read_topic_settings(resources[i]);
        else
            settings[i] = (TopicSettings){.problem = RD_KAFKA_RESP_ERR__BAD_MSG};
    }
    rd_kafka_event_destroy(event);
    return true;
}

bool kafka_describe_topics(KafkaClient *client, const char *const *topics, size_t count,
                           TopicSettings *settings, Error *error)
{
    for (size_t done = 0; done < count; done += DESCRIBE_BATCH) {
        size_t batch = count - done < DESCRIBE_BATCH ? count - done : DESCRIBE_BATCH;

        if (!describe_batch(client, topics + done, batch, settings + done, error))
            return false;
    }
    return true;
}

bool kafka_describe_topic(KafkaClient *client, const char *topic, TopicSettings *settings,
                          Error *error)
{
    Millis deadline = clock_now() + KAFKA_REQUEST_TIMEOUT;

    for (;;) {
        if (!describe_batch(client, &topic, 1, settings, error))
            return false;
        if (settings->problem == RD_KAFKA_RESP_ERR_NO_ERROR)
            return true;
        /* The broker that answers may not have heard of a new topic yet. */
        if (settings->problem != RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART || clock_now() >= deadline)
            return kafka_fail(client, settings->problem, error,
                              "cannot read the settings of \"%s\"", topic);
        if (!pause_for(PROPAGATION_POLL, error))
            return false;
    }
}

bool kafka_describe_broker(KafkaClient *client, BrokerSettings *settings, Error *error)
{
    rd_kafka_event_t *event =
        ask_any_broker(client, &(AdminRequest){.doing = "read a broker's settings"}, error);
    const rd_kafka_ConfigResource_t **resources;
    size_t count;

    if (event == NULL)
        return false;
    resources = rd_kafka_DescribeConfigs_result_resources(
        rd_kafka_event_DescribeConfigs_result(event), &count);
    *settings = (BrokerSettings){0};
    if (count == 1)
        *settings =
            (BrokerSettings){number_of(resources[0], "transaction.max.timeout.ms", 0),
                             number_of(resources[0], "transaction.state.log.replication.factor", 0),
                             number_of(resources[0], "default.replication.factor", 0)};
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
