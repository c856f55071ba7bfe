/* Checks that Kafka can be reached, and that it would run the pipeline's transactions. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/shell.h"
#include "doctor/cluster.h"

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
    const char *user = properties_find(kafka, "sasl.username");
    const char *protocol = properties_find(kafka, "security.protocol");

    if (user != NULL)
        return user;
    return protocol == NULL || strcasecmp(protocol, "plaintext") == 0 ? "ANONYMOUS"
                                                                      : "<your principal>";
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
