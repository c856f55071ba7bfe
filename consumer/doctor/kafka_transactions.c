/*
 * Whether Kafka would run the pipeline's transactions.
 *
 * Initialising them under the pipeline's transactional id would fence its daemon. So the probe has
 * an id that no prefix can give, and asks for a timeout that brokers refuse: they look for a
 * coordinator and check the rights first, and register nothing.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "doctor/kafka.h"
#include "sink/kafka_admin.h"

#define REFUSED_TIMEOUT "2000000000"

static KafkaClient *open_probe(const SinkConfig *config, Error *error)
{
    char id_key[] = "transactional.id";
    char timeout_key[] = "transaction.timeout.ms";
    char timeout[] = REFUSED_TIMEOUT;
    char *id = xprintf("walferry-%s:doctor", config->topic_prefix);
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
    return client;
}

/* A warning, since a literal ACL on the real id lets the daemon in and keeps the probe out. */
static void report_rights(Examination *exam, const Cluster *cluster)
{
    const char *prefix = exam->config->sink.topic_prefix;

    finding_add_step(
        findings_add(exam->findings, "kafka-transaction-rights", SEVERITY_WARNING,
                     "grant the rights by prefix, and remove any ACL that denies them",
                     "this user may not use transactional ids that begin with walferry-%s, so a "
                     "start fails unless an ACL allows exactly that one",
                     prefix),
        STEP_SHELL,
        "kafka-acls.sh --bootstrap-server %s --add --allow-principal %s --operation Describe "
        "--operation Write --transactional-id walferry-%s --resource-pattern-type prefixed",
        cluster->bootstrap, cluster->principal, prefix);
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
        report_rights(exam, cluster);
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
}

bool check_transactions(Examination *exam, const Cluster *cluster, Error *error)
{
    const rd_kafka_metadata_t *metadata = cluster->metadata;
    BrokerSettings settings = {0};
    char fix[256];

    if (metadata->broker_cnt > 0 &&
        !kafka_describe_broker(cluster->client, metadata->brokers[0].id, &settings, error))
        return false;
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
