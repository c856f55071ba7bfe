/*
 * Checks that the pipeline's topics are fit for use. A topic that exists is judged by its settings,
 * and one that does not by a dry run of its creation.
 */
#include <stdlib.h>

#include "base/text.h"
#include "config/topics.h"
#include "doctor/cluster.h"
#include "kafka/create.h"
#include "pattern.h"
#include "record/topic_names.h"
#include "service/signals.h"

typedef struct TopicView {
    const char *name;
    TopicKind kind;
    bool optional; /* the pipeline may never need it */

    bool exists;
    bool usable;
    bool compacted;         /* or will be, once it is created */
    TopicSettings settings; /* if it exists and is usable */
} TopicView;

static void report_topic_rights(Examination *exam, const Cluster *cluster, const TopicView *topic)
{
    static const char *const fix = "grant the rights, and remove any ACL that denies them";
    const char *prefix = exam->config->sink.topic_prefix;
    bool prefixed = starts_with(topic->name, prefix);
    Finding *finding;

    if (topic->optional)
        finding =
            findings_add_once(exam->findings, "side-topic-rights", SEVERITY_WARNING, fix,
                              "the daemon stops at the first notification or large row, since "
                              "this user may not describe, create or read the settings of",
                              topic->name);
    else
        finding = findings_add_once(exam->findings, "kafka-topic-rights", SEVERITY_ERROR, fix,
                                    "this user may not describe, create or read the settings of",
                                    topic->name);
    finding_add_step(
        finding, STEP_SHELL,
        "kafka-acls.sh --bootstrap-server %s --add --allow-principal %s --operation Create "
        "--operation Describe --operation DescribeConfigs --operation Read --operation Write "
        "--topic %s --resource-pattern-type %s",
        cluster->bootstrap, cluster->principal, prefixed ? prefix : topic->name,
        prefixed ? "prefixed" : "literal");
}

/* Turns Kafka's refusal into a finding. Returns false if the error is something else. */
static bool report_refusal(Examination *exam, const Cluster *cluster, const TopicView *topic,
                           const Error *error)
{
    rd_kafka_resp_err_t code = cluster->client->failure;
    const char *id = topic->optional ? "side-topic-refused" : "kafka-topic-refused";
    Finding *finding;

    if (error->kind != ERROR_USAGE)
        return false;
    if (code == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED) {
        report_topic_rights(exam, cluster, topic);
        return true;
    }
    /* One wrong setting is refused for every topic alike, so it is reported once. */
    if (findings_find(exam->findings, "kafka-topic-refused") != NULL ||
        findings_find(exam->findings, id) != NULL)
        return true;
    finding = findings_add_error(exam->findings, id,
                                 topic->optional ? SEVERITY_WARNING : SEVERITY_ERROR, error);
    if (code == RD_KAFKA_RESP_ERR_INVALID_REPLICATION_FACTOR)
        finding_add_step(finding, STEP_SETTING, "sink.replication_factor=%d",
                         cluster->metadata->broker_cnt);
    return true;
}

static void add_alteration(Finding *finding, const Cluster *cluster, const char *topic,
                           const char *setting)
{
    finding_add_step(finding, STEP_SHELL,
                     "kafka-configs.sh --bootstrap-server %s --alter --topic %s --add-config %s",
                     cluster->bootstrap, topic, setting);
}

/* Returns whether the topic is fit for use. */
static bool judge_settings(Examination *exam, const Cluster *cluster, const TopicView *topic)
{
    const TopicSettings *settings = &topic->settings;

    if (settings->unclean_election)
        add_alteration(findings_add_once(exam->findings, "topic-unclean-election", SEVERITY_WARNING,
                                         "turn unclean leader election off",
                                         "a replica that lacks committed records can come to lead",
                                         topic->name),
                       cluster, topic->name, "unclean.leader.election.enable=false");
    if (topic->compacted && (topic->kind == TOPIC_EVENTS || topic->kind == TOPIC_SINGLE))
        add_alteration(
            findings_add_once(exam->findings, "events-compacted", SEVERITY_WARNING,
                              "turn compaction off",
                              "compaction keeps only the last of the events that share a "
                              "key in",
                              topic->name),
            cluster, topic->name, "cleanup.policy=delete");
    if (topic->kind != TOPIC_STATE || strcmp(settings->cleanup_policy, "compact") == 0)
        return true;
    add_alteration(
        findings_add(exam->findings, "state-not-compacted", SEVERITY_ERROR,
                     "make it compacted only",
                     "topic %s has cleanup.policy=%s, so Kafka would delete the position",
                     topic->name, settings->cleanup_policy),
        cluster, topic->name, "cleanup.policy=compact");
    return false;
}

/* A topic that does not exist yet is judged by the replicas that it would get. */
static void judge_replicas(Examination *exam, const Cluster *cluster, const TopicView *topic,
                           TopicShape shape)
{
    int64_t planned = exam->config->sink.replication_factor > 0
                          ? exam->config->sink.replication_factor
                          : cluster->broker.default_replicas;
    int brokers = cluster->metadata->broker_cnt;

    if (brokers < 2)
        return;
    if (topic->exists && shape.replicas == 1)
        (void)findings_add_once(exam->findings, "topic-one-replica", SEVERITY_WARNING,
                                "add replicas with kafka-reassign-partitions.sh",
                                "one broker's disk holds the only copy of", topic->name);
    else if (!topic->exists && planned == 1)
        finding_add_step(findings_add_once(exam->findings, "new-topic-one-replica",
                                           SEVERITY_WARNING, "give new topics more replicas",
                                           "one broker's disk would hold the only copy of",
                                           topic->name),
                         STEP_SETTING, "sink.replication_factor=%d", brokers < 3 ? brokers : 3);
}

/*
 * This is the other way out of a finding about rights, for a cluster whose administrator keeps the
 * right to create topics. The topics that may never be needed are in the same list.
 */
static void report_absent(Examination *exam, const TopicPlan *plan, bool optional)
{
    char *command = kafka_creation_command(&exam->config->sink, plan);
    Finding *finding =
        findings_add_once(exam->findings, "kafka-topics-missing", SEVERITY_WARNING,
                          "if it is not to have that right, have an administrator create them",
                          "this user may not create the missing topics", plan->name);

    if (!optional)
        finding->severity = SEVERITY_ERROR;
    finding_add_step(finding, STEP_SHELL, "%s", command);
    free(command);
}

static bool check_creation(Examination *exam, const Cluster *cluster, const TopicView *topic,
                           Error *error)
{
    TopicPlan plan = {topic->name, topic->kind, NEVER};

    if (kafka_validate_topic(cluster->client, &plan, error))
        return true;
    if (cluster->client->failure == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED)
        report_absent(exam, &plan, topic->optional);
    return report_refusal(exam, cluster, topic, error);
}

/* Fills in the rest of a view that has its first three members. */
static bool check_topic(Examination *exam, const Cluster *cluster, TopicView *topic, Error *error)
{
    KafkaClient *client = cluster->client;
    const char *policy = new_topic_setting(&exam->config->sink, "cleanup.policy");
    TopicShape shape;

    topic->compacted = policy != NULL && strstr(policy, "compact") != NULL;
    client->failure = RD_KAFKA_RESP_ERR_NO_ERROR;
    if (!check_not_stopped(error) || !kafka_find_topic(client, topic->name, false, &shape, error))
        return report_refusal(exam, cluster, topic, error);
    topic->exists = shape.partitions > 0;
    judge_replicas(exam, cluster, topic, shape);
    if (!topic->exists) {
        topic->usable = true;
        return check_creation(exam, cluster, topic, error);
    }
    if (!kafka_describe_topic(client, topic->name, &topic->settings, error))
        return report_refusal(exam, cluster, topic, error);
    topic->compacted = topic_is_compacted(&topic->settings);
    topic->usable = judge_settings(exam, cluster, topic);
    return true;
}

/* Checks a topic that can hold the stubs of large records, and that their pieces last as long. */
static bool check_stub_topic(Examination *exam, const Cluster *cluster, TopicView *topic,
                             const TopicView *pieces, Error *error)
{
    Finding *finding;

    if (!check_topic(exam, cluster, topic, error))
        return false;
    if (!topic->exists || !topic->usable || !pieces->exists || !pieces->usable ||
        !topic_outlasts(&topic->settings, &pieces->settings))
        return true;
    finding = findings_add_once(exam->findings, "large-expires-first", SEVERITY_WARNING,
                                "keep the pieces at least as long as the stubs",
                                "the pieces of large records can be deleted before their stubs in",
                                topic->name);
    add_alteration(finding, cluster, pieces->name, "retention.ms=-1");
    if (pieces->settings.size_limited)
        add_alteration(finding, cluster, pieces->name, "retention.bytes=-1");
    return true;
}

/* Compaction keeps a row's last record, which lacks the TOAST values that its update left alone. */
static void check_toast(Examination *exam, const ExaminedTable *table)
{
    const SourceConfig *source = &exam->config->source;

    if (table->toasts && table->keyed && !table->full_identity && !source->refetch_unchanged &&
        selection_has_operation(&source->selection, "update"))
        finding_add_step(findings_add_once(exam->findings, "toast-compacted", SEVERITY_WARNING,
                                           "have such rows read again, or give the tables REPLICA "
                                           "IDENTITY FULL",
                                           "compaction can drop the only record that holds a TOAST "
                                           "value of",
                                           table->name),
                         STEP_SETTING, "source.refetch_unchanged=on");
}

static bool check_table_topics(Examination *exam, const Cluster *cluster, const TopicView *pieces,
                               Error *error)
{
    TopicView view = {.name = ""};

    for (size_t i = 0; i < exam->table_count; i++) {
        const ExaminedTable *table = &exam->tables[i];

        if (table->unlogged)
            continue;
        if (strcmp(table->topic, view.name) != 0) {
            view = (TopicView){table->topic, .kind = TOPIC_DATA};
            if (!check_stub_topic(exam, cluster, &view, pieces, error))
                return false;
        }
        if (view.compacted)
            check_toast(exam, table);
    }
    return true;
}

static bool check_routes(Examination *exam, const Cluster *cluster, const Properties *routes,
                         const TopicView *pieces, Error *error)
{
    for (size_t i = 0; i < routes->count; i++) {
        TopicView view = {routes->items[i].key, .kind = TOPIC_EVENTS};

        if (!check_stub_topic(exam, cluster, &view, pieces, error))
            return false;
    }
    return true;
}

/* Checks the side topics that the settings call for, other than -large. */
static bool check_side_topics(Examination *exam, const Cluster *cluster, const TopicView *pieces,
                              Error *error)
{
    const Config *config = exam->config;
    const bool is_used[ROLE_TABLE] = {
        [ROLE_REQUESTS] = true,
        [ROLE_HEARTBEAT] = config->sink.heartbeat > 0,
        [ROLE_SCHEMAS] = true,
        [ROLE_NOTIFY] = !pattern_list_is_empty(config->source.selection.notify_channels),
        [ROLE_MESSAGES] = !pattern_list_is_empty(config->source.selection.message_prefixes),
        [ROLE_TRANSACTIONS] = config->sink.transactions,
    };
    bool ok = true;

    for (TopicRole role = 0; ok && role < ROLE_TABLE; role++) {
        char *name = own_topic_name(&config->sink, role);
        /* Every channel is selected by default, also where none is ever relayed. */
        TopicView view = {name, own_topic_kind(role), .optional = role == ROLE_NOTIFY};

        if (is_used[role] && view.kind == TOPIC_HISTORY)
            ok = check_topic(exam, cluster, &view, error);
        else if (is_used[role])
            ok = check_stub_topic(exam, cluster, &view, pieces, error);
        free(name);
    }
    return ok;
}

bool check_topics(Examination *exam, const Cluster *cluster, Error *error)
{
    const SinkConfig *config = &exam->config->sink;
    char *state_name = xprintf("%s" SUFFIX_STATE, config->topic_prefix);
    char *pieces_name = own_topic_name(config, ROLE_LARGE);
    TopicView state = {state_name, .kind = TOPIC_STATE};
    TopicView pieces = {pieces_name, own_topic_kind(ROLE_LARGE), .optional = true};
    bool ok = check_topic(exam, cluster, &state, error) &&
              check_topic(exam, cluster, &pieces, error) &&
              check_side_topics(exam, cluster, &pieces, error) &&
              check_table_topics(exam, cluster, &pieces, error) &&
              check_routes(exam, cluster, &config->notify_routes, &pieces, error) &&
              check_routes(exam, cluster, &config->message_routes, &pieces, error);

    exam->state_readable = state.usable;
    free(state_name);
    free(pieces_name);
    return ok;
}
