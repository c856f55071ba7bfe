/*
 * Checks that Kafka can be reached, that the pipeline's topics are fit for use, and that Kafka
 * would run its transactions. A topic that exists is judged by its settings, and one that does not
 * by a dry run of its creation.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "base/shell.h"
#include "base/text.h"
#include "config/topics.h"
#include "doctor/examination.h"
#include "kafka/admin.h"
#include "kafka/create.h"
#include "pattern.h"
#include "record/topic_names.h"
#include "service/signals.h"

typedef struct Cluster {
    KafkaClient *client;
    const rd_kafka_metadata_t *metadata; /* of all the topics that this user may see */
    BrokerSettings broker;
    char *bootstrap; /* quoted for a shell */
    char *principal; /* quoted for a shell */
} Cluster;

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
        strcasestr(source->selection.operations, "update") != NULL)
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
        [ROLE_HEARTBEAT] = exam->config->sink.heartbeat > 0,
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

static bool check_topics(Examination *exam, const Cluster *cluster, Error *error)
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

/*
 * Initialising transactions under the pipeline's transactional id would fence its daemon. So the
 * probe has an id that no prefix can give, and asks for a timeout that brokers refuse. They look
 * for a coordinator and check the rights first, and register nothing.
 */

#define REFUSED_TIMEOUT "2000000000"

static KafkaClient *open_probe(const SinkConfig *config, Error *error)
{
    char id_key[] = "transactional.id";
    char timeout_key[] = "transaction.timeout.ms";
    char timeout[] = REFUSED_TIMEOUT;
    char *own_id = kafka_own_id(config);
    char *id = xprintf("%s:doctor", own_id);
    SinkConfig copy = *config;
    Properties *kafka = &copy.kafka;
    KafkaClient *client;

    kafka->items = xcalloc(kafka->count + 2, sizeof(Property));
    for (size_t i = 0; i < kafka->count; i++)
        kafka->items[i] = config->kafka.items[i];
    kafka->items[kafka->count++] = (Property){id_key, id};
    kafka->items[kafka->count++] = (Property){timeout_key, timeout};
    client = kafka_open_plain_producer(&copy, error);
    if (client != NULL)
        client->config = config;
    free(kafka->items);
    free(id);
    free(own_id);
    return client;
}

/*
 * This is only a warning, since a literal ACL on the real id admits the daemon but not the probe.
 */
static void report_transaction_rights(Examination *exam, const Cluster *cluster)
{
    char *id = kafka_own_id(&exam->config->sink);

    finding_add_step(
        findings_add(exam->findings, "kafka-transaction-rights", SEVERITY_WARNING,
                     "grant the rights by prefix, and remove any ACL that denies them",
                     "this user may not use transactional ids that begin with %s, so a "
                     "start fails unless an ACL allows exactly that one",
                     id),
        STEP_SHELL,
        "kafka-acls.sh --bootstrap-server %s --add --allow-principal %s --operation Describe "
        "--operation Write --transactional-id %s --resource-pattern-type prefixed",
        cluster->bootstrap, cluster->principal, id);
    free(id);
}

static void report_lack_of_transactions(Examination *exam)
{
    finding_add_step(findings_add(exam->findings, "kafka-no-transactions", SEVERITY_ERROR,
                                  "deliver at least once, so that a failure can repeat records",
                                  "this Kafka service has no transactions"),
                     STEP_SETTING, "sink.delivery=at_least_once");
}

static bool probe_coordinator(Examination *exam, const Cluster *cluster, Error *error)
{
    KafkaClient *probe = open_probe(&exam->config->sink, error);
    rd_kafka_error_t *failure;
    rd_kafka_resp_err_t code;

    if (probe == NULL)
        return false;
    failure = rd_kafka_init_transactions(probe->handle, KAFKA_REQUEST_TIMEOUT);
    code = rd_kafka_error_code(failure);
    if (code == RD_KAFKA_RESP_ERR_TRANSACTIONAL_ID_AUTHORIZATION_FAILED)
        report_transaction_rights(exam, cluster);
    else if (features_lack_transactions(&probe->features))
        report_lack_of_transactions(exam);
    else if (failure != NULL && code != RD_KAFKA_RESP_ERR_INVALID_TRANSACTION_TIMEOUT)
        (void)findings_add(exam->findings, "kafka-no-transactions", SEVERITY_ERROR,
                           "see that the brokers support transactions, and that as many run as "
                           "transaction.state.log.replication.factor asks for",
                           "no transaction coordinator answers: %s",
                           rd_kafka_error_string(failure));
    rd_kafka_error_destroy(failure);
    kafka_close(probe);
    return true;
}

static bool has_transaction_log(const rd_kafka_metadata_t *metadata)
{
    for (int i = 0; i < metadata->topic_cnt; i++) {
        if (strcmp(metadata->topics[i].topic, "__transaction_state") == 0)
            return true;
    }
    return false;
}

static void check_timeout(Examination *exam, const Cluster *cluster, int64_t limit)
{
    int64_t timeout = kafka_number(cluster->client, "transaction.timeout.ms");

    if (limit > 0 && timeout > limit)
        finding_add_step(findings_add(exam->findings, "kafka-transaction-timeout", SEVERITY_ERROR,
                                      "lower it, or raise the brokers' limit",
                                      "transaction.timeout.ms is %" PRId64
                                      ", over the brokers' transaction.max.timeout.ms of %" PRId64,
                                      timeout, limit),
                         STEP_SETTING, "kafka.transaction.timeout.ms=%" PRId64, limit);
    /* A transaction may be open for half of the timeout before its commit begins. */
    else if (timeout / 2 < KAFKA_FAILOVER_TIME)
        finding_add_step(findings_add(exam->findings, "kafka-short-timeout", SEVERITY_WARNING,
                                      "raise it, and the brokers' limit if that is lower",
                                      "transaction.timeout.ms is %" PRId64
                                      ", so a commit may not outlast the death of its coordinator, "
                                      "and Kafka can then commit only a part of it",
                                      timeout),
                         STEP_SETTING, "kafka.transaction.timeout.ms=%d", 2 * KAFKA_FAILOVER_TIME);
}

static bool check_transactions(Examination *exam, const Cluster *cluster, Error *error)
{
    const rd_kafka_metadata_t *metadata = cluster->metadata;
    BrokerSettings settings = cluster->broker;
    char fix[256];

    if (is_at_least_once(&exam->config->sink))
        return true;
    if (features_lack_transactions(&cluster->client->features)) {
        report_lack_of_transactions(exam);
        return true;
    }
    check_timeout(exam, cluster, settings.max_transaction_timeout);
    if (settings.transaction_replicas <= metadata->broker_cnt || has_transaction_log(metadata))
        return probe_coordinator(exam, cluster, error);
    print_to(fix, sizeof(fix),
             "add brokers, or restart them with transaction.state.log.replication.factor=%d and "
             "transaction.state.log.min.isr=1",
             metadata->broker_cnt);
    (void)findings_add(exam->findings, "kafka-no-transactions", SEVERITY_ERROR, fix,
                       "Kafka's transaction log needs %" PRId64 " brokers, and the cluster has %d",
                       settings.transaction_replicas, metadata->broker_cnt);
    return true;
}

static char *shell_word(const char *start, const char *text)
{
    Buffer word = {0};

    shell_add_word(&word, "%s%s", start, text);
    return buffer_take_text(&word);
}

/*
 * Returns the user for a suggested ACL. Only the broker knows whom a certificate, a ticket or a
 * token stands for, so those get a placeholder.
 */
static const char *guess_user(const Properties *kafka)
{
    const char *user = "ANONYMOUS";

    for (size_t i = 0; i < kafka->count; i++) {
        const Property *property = &kafka->items[i];

        if (strcmp(property->key, "sasl.username") == 0)
            return property->value;
        if (strcmp(property->key, "security.protocol") == 0 &&
            strcasecmp(property->value, "plaintext") != 0)
            user = "<your principal>";
    }
    return user;
}

bool check_kafka(Examination *exam, Error *error)
{
    const SinkConfig *config = &exam->config->sink;
    Cluster cluster = {0};
    bool ok;

    exam->state_readable = config->to_stdout;
    if (config->to_stdout)
        return true;
    cluster.client = kafka_open_reader(config, error);
    if (cluster.client != NULL)
        cluster.metadata = kafka_metadata(cluster.client, NULL, error);
    if (cluster.metadata == NULL) {
        (void)findings_add_error(exam->findings, "kafka-unreachable", SEVERITY_ERROR, error);
        kafka_close(cluster.client);
        return true;
    }
    cluster.bootstrap = shell_word("", config->brokers);
    cluster.principal = shell_word("User:", guess_user(&config->kafka));
    ok = kafka_describe_broker(cluster.client, &cluster.broker, error) &&
         check_topics(exam, &cluster, error) && check_transactions(exam, &cluster, error);
    free(cluster.bootstrap);
    free(cluster.principal);
    rd_kafka_metadata_destroy(cluster.metadata);
    kafka_close(cluster.client);
    return ok;
}
