/* The pipeline's topics: the settings of those that exist, and a dry run for the others. */
#include <stdlib.h>

#include "base/text.h"
#include "doctor/kafka.h"
#include "service/signals.h"
#include "sink/kafka_admin.h"

typedef struct TopicView {
    bool usable;
    bool compacted; /* or will be, once it is created */
} TopicView;

static void report_rights(Examination *exam, const Cluster *cluster, const char *topic)
{
    const char *prefix = exam->config->sink.topic_prefix;
    bool prefixed = starts_with(topic, prefix);

    finding_add_step(
        findings_add_once(exam->findings, "kafka-topic-rights", SEVERITY_ERROR,
                          "grant the rights, and remove any ACL that denies them",
                          "this user may not describe, create or read the settings of", topic),
        STEP_SHELL,
        "kafka-acls.sh --bootstrap-server %s --add --allow-principal %s --operation Create "
        "--operation Describe --operation DescribeConfigs --operation Read --operation Write "
        "--topic %s --resource-pattern-type %s",
        cluster->bootstrap, cluster->principal, prefixed ? prefix : topic,
        prefixed ? "prefixed" : "literal");
}

/* Turns Kafka's refusal into a finding. False if the error is something else. */
static bool report_refusal(Examination *exam, const Cluster *cluster, const char *topic,
                           const Error *error)
{
    rd_kafka_resp_err_t code = cluster->client->failure;
    Finding *finding;

    if (error->kind != ERROR_USAGE)
        return false;
    if (code == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED) {
        report_rights(exam, cluster, topic);
        return true;
    }
    /* One wrong setting is refused for every topic alike. */
    if (findings_find(exam->findings, "kafka-topic-refused") != NULL)
        return true;
    finding = findings_add_error(exam->findings, "kafka-topic-refused", SEVERITY_ERROR, error);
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
static bool judge_settings(Examination *exam, const Cluster *cluster, const char *topic,
                           TopicKind kind, const TopicSettings *settings)
{
    if (settings->unclean_election)
        add_alteration(findings_add_once(exam->findings, "topic-unclean-election", SEVERITY_WARNING,
                                         "turn unclean leader election off",
                                         "a replica that lacks committed records can come to lead",
                                         topic),
                       cluster, topic, "unclean.leader.election.enable=false");
    if (kind != TOPIC_STATE || strcmp(settings->cleanup_policy, "compact") == 0)
        return true;
    add_alteration(
        findings_add(exam->findings, "state-not-compacted", SEVERITY_ERROR,
                     "make it compacted only",
                     "topic %s has cleanup.policy=%s, so Kafka would delete the position", topic,
                     settings->cleanup_policy),
        cluster, topic, "cleanup.policy=compact");
    return false;
}

static bool new_topics_are_compacted(const Properties *settings)
{
    for (size_t i = 0; i < settings->count; i++) {
        if (strcmp(settings->items[i].key, "cleanup.policy") == 0)
            return strstr(settings->items[i].value, "compact") != NULL;
    }
    return false;
}

static bool check_topic(Examination *exam, const Cluster *cluster, const char *topic,
                        TopicKind kind, TopicView *view, Error *error)
{
    KafkaClient *client = cluster->client;
    TopicSettings settings;
    int32_t partitions;

    *view = (TopicView){.compacted = new_topics_are_compacted(&exam->config->sink.topics)};
    client->failure = RD_KAFKA_RESP_ERR_NO_ERROR;
    if (!check_not_stopped(error) || !kafka_count_partitions(client, topic, &partitions, error))
        return report_refusal(exam, cluster, topic, error);
    if (partitions == 0) {
        view->usable = true;
        return kafka_validate_topic(client, topic, kind, error) ||
               report_refusal(exam, cluster, topic, error);
    }
    if (!kafka_describe_topic(client, topic, &settings, error))
        return report_refusal(exam, cluster, topic, error);
    view->compacted = strstr(settings.cleanup_policy, "compact") != NULL;
    view->usable = judge_settings(exam, cluster, topic, kind, &settings);
    return true;
}

static bool check_own_topic(Examination *exam, const Cluster *cluster, const char *suffix,
                            TopicKind kind, Error *error)
{
    char *topic = xprintf("%s-%s", exam->config->sink.topic_prefix, suffix);
    TopicView view;
    bool ok = check_topic(exam, cluster, topic, kind, &view, error);

    if (kind == TOPIC_STATE)
        exam->state_readable = view.usable;
    free(topic);
    return ok;
}

/* Compaction keeps a row's last record, which lacks the TOAST values that its update left alone. */
static void check_toast(Examination *exam, const ExaminedTable *table)
{
    const SourceConfig *source = &exam->config->source;

    if (table->toasts && table->keyed && !table->full_identity && !source->refetch_unchanged &&
        strcasestr(source->operations, "update") != NULL)
        finding_add_step(findings_add_once(exam->findings, "toast-compacted", SEVERITY_WARNING,
                                           "have such rows read again, or give the tables REPLICA "
                                           "IDENTITY FULL",
                                           "compaction can drop the only record that holds a TOAST "
                                           "value of",
                                           table->name),
                         STEP_SETTING, "source.refetch_unchanged=on");
}

static bool check_table_topics(Examination *exam, const Cluster *cluster, Error *error)
{
    const char *previous = "";
    TopicView view = {0};

    for (size_t i = 0; i < exam->table_count; i++) {
        const ExaminedTable *table = &exam->tables[i];

        if (table->unlogged)
            continue;
        if (strcmp(table->topic, previous) != 0 &&
            !check_topic(exam, cluster, table->topic, TOPIC_DATA, &view, error))
            return false;
        previous = table->topic;
        if (view.compacted)
            check_toast(exam, table);
    }
    return true;
}

static bool check_routes(Examination *exam, const Cluster *cluster, const Properties *routes,
                         Error *error)
{
    TopicView view;

    for (size_t i = 0; i < routes->count; i++) {
        if (!check_topic(exam, cluster, routes->items[i].key, TOPIC_DATA, &view, error))
            return false;
    }
    return true;
}

bool check_topics(Examination *exam, const Cluster *cluster, Error *error)
{
    const SinkConfig *config = &exam->config->sink;

    return check_own_topic(exam, cluster, "state", TOPIC_STATE, error) &&
           check_own_topic(exam, cluster, "requests", TOPIC_HISTORY, error) &&
           check_own_topic(exam, cluster, "schemas", TOPIC_HISTORY, error) &&
           check_table_topics(exam, cluster, error) &&
           check_routes(exam, cluster, &config->notify_routes, error) &&
           check_routes(exam, cluster, &config->message_routes, error);
}
