#include "kafka/create.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/shell.h"
#include "kafka/failure.h"
#include "observe/log.h"
#include "service/signals.h"

enum { CREATE_BATCH = 100, MAX_OWN_SETTINGS = 4 };

/* One of our settings for a new topic. It takes the place of the same setting under [topics]. */
typedef struct OwnSetting {
    const char *name;
    char value[24];
    const char *loss; /* what goes wrong without it; NULL if nothing that the user need know */
    bool needed;
    bool left_out;
} OwnSetting;

typedef struct OwnSettings {
    OwnSetting items[MAX_OWN_SETTINGS];
    size_t count;
} OwnSettings;

static OwnSettings own_settings(const TopicPlan *plan)
{
    static const char *const compacts = "it may be compacted, which loses events";
    static const char *const expires = "its records may be deleted while they are still needed";
    OwnSettings kept = {{{.name = "cleanup.policy", .value = "delete", .loss = compacts},
                         {.name = "retention.ms", .value = "-1", .loss = expires},
                         {.name = "retention.bytes", .value = "-1", .loss = expires}},
                        .count = 3};

    switch (plan->kind) {
    case TOPIC_DATA:
        return (OwnSettings){0};
    case TOPIC_EVENTS:
    case TOPIC_SINGLE:
        return (OwnSettings){{kept.items[0]}, .count = 1};
    case TOPIC_PIECES:
        if (plan->retention != NEVER)
            print_to(kept.items[1].value, sizeof(kept.items[1].value), "%" PRId64, plan->retention);
        return kept;
    case TOPIC_HISTORY:
        return kept;
    case TOPIC_STATE:
        break;
    }
    /* Compaction never touches the active segment, so a small one keeps the topic small. */
    return (OwnSettings){{{.name = "cleanup.policy", .value = "compact", .needed = true},
                          {.name = "segment.bytes", .value = "1048576"},
                          {.name = "min.compaction.lag.ms", .value = "0"},
                          {.name = "unclean.leader.election.enable", .value = "false"}},
                         .count = 4};
}

const char *new_topic_setting(const SinkConfig *config, const char *name)
{
    return properties_find(&config->topics, name);
}

/*
 * Returns whether our setting keeps the user's of the same name out. If ours was refused and left
 * out, the user's retention is the next best thing, and applies. The user's cleanup.policy never
 * does, because ours exists to prevent compaction.
 */
static bool overrides(const OwnSettings *own, const char *name)
{
    for (size_t i = 0; i < own->count; i++) {
        if (strcmp(own->items[i].name, name) == 0)
            return !own->items[i].left_out || strcmp(name, "cleanup.policy") == 0;
    }
    return false;
}

static bool takes_users_setting(const TopicPlan *plan, const OwnSettings *own, const char *name)
{
    return plan->kind != TOPIC_STATE && plan->kind != TOPIC_HISTORY && !overrides(own, name);
}

static int count_partitions(const SinkConfig *config, const TopicPlan *plan)
{
    return plan->kind == TOPIC_DATA || plan->kind == TOPIC_EVENTS ? (int)config->partitions : 1;
}

/*
 * A user who may create no topic cannot try a policy out either. So the command has none of the
 * wishes whose absence loses nothing, which are the ones that services refuse.
 */
char *kafka_creation_command(const SinkConfig *config, const TopicPlan *plan)
{
    OwnSettings own = own_settings(plan);
    Buffer command = {0};

    buffer_add_text(&command, "kafka-topics.sh --bootstrap-server ");
    shell_add_word(&command, "%s", config->brokers);
    buffer_add_text(&command, " --create --if-not-exists --topic ");
    shell_add_word(&command, "%s", plan->name);
    buffer_printf(&command, " --partitions %d", count_partitions(config, plan));
    if (config->replication_factor > 0)
        buffer_printf(&command, " --replication-factor %d", (int)config->replication_factor);
    for (size_t i = 0; i < own.count; i++) {
        if (own.items[i].needed || own.items[i].loss != NULL)
            buffer_printf(&command, " --config %s=%s", own.items[i].name, own.items[i].value);
    }
    for (size_t i = 0; i < config->topics.count; i++) {
        const Property *setting = &config->topics.items[i];

        if (!takes_users_setting(plan, &own, setting->key))
            continue;
        buffer_add_text(&command, " --config ");
        shell_add_word(&command, "%s=%s", setting->key, setting->value);
    }
    return buffer_take_text(&command);
}

static rd_kafka_NewTopic_t *specify(const SinkConfig *config, const TopicPlan *plan,
                                    const OwnSettings *own, Error *error)
{
    char problem[256] = "a setting under [topics] is not valid";
    rd_kafka_NewTopic_t *topic =
        rd_kafka_NewTopic_new(plan->name, count_partitions(config, plan),
                              config->replication_factor > 0 ? (int)config->replication_factor : -1,
                              problem, sizeof(problem));
    bool ok = topic != NULL;

    for (size_t i = 0; ok && i < own->count; i++) {
        if (!own->items[i].left_out)
            ok = !rd_kafka_NewTopic_set_config(topic, own->items[i].name, own->items[i].value);
    }
    for (size_t i = 0; ok && i < config->topics.count; i++) {
        const Property *setting = &config->topics.items[i];

        if (takes_users_setting(plan, own, setting->key))
            ok = !rd_kafka_NewTopic_set_config(topic, setting->key, setting->value);
    }
    if (ok)
        return topic;
    if (topic != NULL)
        rd_kafka_NewTopic_destroy(topic);
    error_set(error, ERROR_USAGE,
              "cannot create topic \"%s\": %s; check sink.partitions, sink.replication_factor and "
              "[topics]",
              plan->name, problem);
    return NULL;
}

/* Services differ in which of these codes they give to a setting that they do not allow. */
static bool refuses_a_setting(rd_kafka_resp_err_t code)
{
    return code == RD_KAFKA_RESP_ERR_POLICY_VIOLATION || code == RD_KAFKA_RESP_ERR_INVALID_CONFIG ||
           code == RD_KAFKA_RESP_ERR_INVALID_REQUEST;
}

static const char *fix_for_settings(TopicKind kind, rd_kafka_resp_err_t code)
{
    if (kind == TOPIC_STATE)
        return "check sink.replication_factor, or create the topic yourself, with "
               "cleanup.policy=compact and whatever else the cluster demands";
    if (kind == TOPIC_HISTORY)
        return "check sink.replication_factor, or create the topic yourself, with "
               "cleanup.policy=delete and the longest retention that the cluster allows";
    if (code == RD_KAFKA_RESP_ERR_POLICY_VIOLATION)
        return "create the topic yourself, or make [topics] and sink.partitions meet the policy";
    return "correct the setting under [topics]";
}

/* The topics of one request are of one kind, so any of its plans serves for the named topic. */
static void advise_administrator(const KafkaClient *client, TopicPlan plan, const char *name,
                                 Error *error)
{
    char *command;

    plan.name = name;
    command = kafka_creation_command(client->config, &plan);
    (void)error_advise(error, error->kind, "or have an administrator run: %s", command);
    free(command);
}

/* Sends one request for topics of one kind. After a refusal, client->failure has its code. */
static bool request(KafkaClient *client, const TopicPlan *plans, size_t count,
                    const OwnSettings *own, bool validate_only, bool allow_collisions, Error *error)
{
    rd_kafka_NewTopic_t *topics[CREATE_BATCH];
    const rd_kafka_topic_result_t **results;
    rd_kafka_event_t *event = NULL;
    size_t specified = 0;
    bool ok = true;

    client->failure = RD_KAFKA_RESP_ERR_NO_ERROR;
    while (specified < count &&
           (topics[specified] = specify(client->config, &plans[specified], own, error)) != NULL)
        specified++;
    if (specified == count)
        event = kafka_request_creation(client, topics, count, validate_only, error);
    rd_kafka_NewTopic_destroy_array(topics, specified);
    if (event == NULL)
        return false;
    results =
        rd_kafka_CreateTopics_result_topics(rd_kafka_event_CreateTopics_result(event), &count);
    for (size_t i = 0; ok && i < count; i++) {
        rd_kafka_resp_err_t code = rd_kafka_topic_result_error(results[i]);
        const char *detail = rd_kafka_topic_result_error_string(results[i]);

        if (code == RD_KAFKA_RESP_ERR_NO_ERROR || code == RD_KAFKA_RESP_ERR_TOPIC_ALREADY_EXISTS ||
            (code == RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION && allow_collisions))
            continue;
        ok = kafka_fail(client, code, error, "cannot create topic \"%s\" (%s)",
                        rd_kafka_topic_result_name(results[i]), detail != NULL ? detail : "");
        if (refuses_a_setting(client->failure))
            (void)error_advise(error, ERROR_USAGE, "%s", fix_for_settings(plans->kind, code));
        else if (code == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED)
            advise_administrator(client, *plans, rd_kafka_topic_result_name(results[i]), error);
    }
    rd_kafka_event_destroy(event);
    return ok;
}

/*
 * A refusal does not say which setting it means, so dry runs find out. A policy can demand a
 * setting as well as forbid one, so every subset of the wishes is tried, the larger ones first.
 */
static bool drop_refused_wishes(KafkaClient *client, const TopicPlan *plan, OwnSettings *own,
                                Error *error)
{
    for (int dropped = 1; dropped <= (int)own->count; dropped++) {
        for (unsigned subset = 1; subset < 1U << own->count; subset++) {
            bool possible = __builtin_popcount(subset) == dropped;

            for (size_t i = 0; i < own->count; i++) {
                own->items[i].left_out = (subset >> i & 1) != 0;
                possible &= !(own->items[i].left_out && own->items[i].needed);
            }
            if (!possible)
                continue;
            if (request(client, plan, 1, own, true, false, error))
                return true;
            if (!refuses_a_setting(client->failure))
                return false;
        }
    }
    return false;
}

static bool create_or_validate(KafkaClient *client, const TopicPlan *plan, bool validate_only,
                               Error *error)
{
    OwnSettings own = own_settings(plan);

    if (request(client, plan, 1, &own, validate_only, false, error))
        return true;
    if (!refuses_a_setting(client->failure) || !drop_refused_wishes(client, plan, &own, error))
        return false;
    if (validate_only)
        return true;
    for (size_t i = 0; i < own.count; i++) {
        const OwnSetting *setting = &own.items[i];

        if (setting->left_out)
            log_at(setting->loss != NULL ? LEVEL_WARNING : LEVEL_INFO,
                   "the cluster refuses %s=%s, so topic \"%s\" is created without it%s%s",
                   setting->name, setting->value, plan->name, setting->loss != NULL ? "; " : "",
                   setting->loss != NULL ? setting->loss : "");
    }
    return request(client, plan, 1, &own, false, false, error);
}

bool kafka_create_topic(KafkaClient *client, const TopicPlan *plan, TopicShape *shape, Error *error)
{
    return create_or_validate(client, plan, false, error) &&
           kafka_find_topic(client, plan->name, true, shape, error);
}

bool kafka_validate_topic(KafkaClient *client, const TopicPlan *plan, Error *error)
{
    return create_or_validate(client, plan, true, error);
}

bool kafka_create_data_topics(KafkaClient *client, const char *const *names, size_t count,
                              Error *error)
{
    for (size_t done = 0; done < count; done += CREATE_BATCH) {
        size_t batch = count - done < CREATE_BATCH ? count - done : CREATE_BATCH;
        TopicPlan plans[CREATE_BATCH];

        for (size_t i = 0; i < batch; i++)
            plans[i] = (TopicPlan){.name = names[done + i], .kind = TOPIC_DATA};
        if (!check_not_stopped(error) ||
            !request(client, plans, batch, &(OwnSettings){0}, false, true, error))
            return false;
    }
    return true;
}
