#include "sink/kafka_client.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "observe/log.h"
#include "service/signals.h"
#include "sink/kafka_refusal.h"

typedef struct Setting {
    const char *name;
    const char *value;
} Setting;

/* [kafka] is applied after these, and the configuration refuses what must not be overridden. */
static const Setting common_settings[] = {
    {"client.id", "walferry"},
    /* A broker would create the state topic uncompacted, and retention would eat the position. */
    {"allow.auto.create.topics", "false"},
    {"socket.nagle.disable", "true"},
    {"socket.keepalive.enable", "true"},
    {"reconnect.backoff.max.ms", "1000"},
    {NULL, NULL},
};

static const Setting producer_settings[] = {
    {"compression.codec", "lz4"},
    {"enable.idempotence", "true"},
    {"retry.backoff.ms", "10"},
    /*
     * No record waits this long, since a commit flushes. librdkafka spins while a batch that has
     * lingered its time is kept behind one in flight, which took a third of the daemon's CPU.
     */
    {"linger.ms", "400"},
    /* The sink keeps to each topic's own limit, and bounds the queue by its real memory. */
    {"message.max.bytes", "100000000"},
    {"queue.buffering.max.messages", "10000000"},
    {NULL, NULL},
};

static const Setting reader_settings[] = {
    {"isolation.level", "read_committed"},
    {"enable.partition.eof", "true"},
    {"enable.auto.commit", "false"},
    {"auto.offset.reset", "error"},
    /* The end of a partition is reported only by a fetch that has waited this long in vain. */
    {"fetch.wait.max.ms", "50"},
    {"fetch.error.backoff.ms", "50"},
    {"queued.max.messages.kbytes", "8192"},
    {NULL, NULL},
};

/* Runs on librdkafka's own threads. What matters to the user also comes back as an error. */
static void on_log(const rd_kafka_t *handle, int level, const char *facility, const char *message)
{
    (void)handle;
    (void)level;
    log_debug("librdkafka: %s: %s", facility, message);
}

static void on_error(rd_kafka_t *handle, int code, const char *reason, void *opaque)
{
    KafkaClient *client = opaque;

    (void)handle;
    log_debug("librdkafka: %s", reason);
    if (code == RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN) {
        client->all_brokers_down = true;
        return;
    }
    /* One broker's refusal says more than another's absence. */
    if (kafka_is_refusal(reason) || !kafka_is_refusal(client->connection_problem))
        print_to(client->connection_problem, sizeof(client->connection_problem), "%s", reason);
}

/* Successes are reported too: without that, a flush notices its end only every 10 ms. */
static void on_delivery(rd_kafka_t *handle, const rd_kafka_message_t *record, void *opaque)
{
    KafkaClient *client = opaque;

    (void)handle;
    client->undelivered -= record->key_len + record->len + KAFKA_RECORD_OVERHEAD;
    if (record->_private != NULL)
        client->located = record->offset;
    if (record->err != RD_KAFKA_RESP_ERR_NO_ERROR &&
        client->delivery_error == RD_KAFKA_RESP_ERR_NO_ERROR) {
        client->delivery_error = record->err;
        print_to(client->delivery_topic, sizeof(client->delivery_topic), "%s",
                 rd_kafka_topic_name(record->rkt));
    }
}

static bool set_property(rd_kafka_conf_t *conf, const char *name, const char *value, Error *error)
{
    char problem[512];

    if (rd_kafka_conf_set(conf, name, value, problem, sizeof(problem)) != RD_KAFKA_CONF_OK)
        return fail(error, ERROR_USAGE, "librdkafka refuses %s: %s; correct it under [kafka]", name,
                    problem);
    return true;
}

static bool set_all(rd_kafka_conf_t *conf, const Setting *settings, Error *error)
{
    for (; settings->name != NULL; settings++) {
        if (!set_property(conf, settings->name, settings->value, error))
            return false;
    }
    return true;
}

static bool configure(rd_kafka_conf_t *conf, const SinkConfig *config, const Setting *settings,
                      const char *id_property, Error *error)
{
    char *id = xprintf("walferry-%s", config->topic_prefix);
    bool ok = set_all(conf, common_settings, error) && set_all(conf, settings, error) &&
              set_property(conf, "bootstrap.servers", config->brokers, error) &&
              (id_property == NULL || set_property(conf, id_property, id, error));

    free(id);
    for (size_t i = 0; ok && i < config->kafka.count; i++)
        ok = set_property(conf, config->kafka.items[i].key, config->kafka.items[i].value, error);
    return ok;
}

/* OpenSSL's own words for a missing file are "system lib", and for a wrong password "PEM lib". */
static const char *fix_for_settings(const char *problem)
{
    if (strstr(problem, "ssl.key.location failed") != NULL)
        return "check that the file exists, that this user may read it, and ssl.key.password "
               "under [kafka]";
    if (strstr(problem, ".location failed") != NULL)
        return "check that the file exists, that this user may read it, and that it holds PEM";
    return "correct [kafka]";
}

static KafkaClient *open_client(const SinkConfig *config, rd_kafka_type_t type,
                                const char *id_property, Error *error)
{
    KafkaClient *client = xcalloc(1, sizeof(*client));
    rd_kafka_conf_t *conf = allocated(rd_kafka_conf_new());
    bool producer = type == RD_KAFKA_PRODUCER;
    char problem[512];

    client->config = config;
    rd_kafka_conf_set_opaque(conf, client);
    rd_kafka_conf_set_log_cb(conf, on_log);
    rd_kafka_conf_set_error_cb(conf, on_error);
    if (producer) {
        rd_kafka_conf_set_dr_msg_cb(conf, on_delivery);
        kafka_watch_resends(conf, &client->commits);
    }
    if (configure(conf, config, producer ? producer_settings : reader_settings, id_property,
                  error)) {
        client->handle = rd_kafka_new(type, conf, problem, sizeof(problem));
        if (client->handle != NULL)
            return client;
        error_set(error, ERROR_USAGE, "librdkafka refuses its settings: %s; %s", problem,
                  fix_for_settings(problem));
    }
    rd_kafka_conf_destroy(conf);
    free(client);
    return NULL;
}

KafkaClient *kafka_open_producer(const SinkConfig *config, Error *error)
{
    return open_client(config, RD_KAFKA_PRODUCER, "transactional.id", error);
}

KafkaClient *kafka_open_plain_producer(const SinkConfig *config, Error *error)
{
    return open_client(config, RD_KAFKA_PRODUCER, NULL, error);
}

KafkaClient *kafka_open_consumer(const SinkConfig *config, Error *error)
{
    return open_client(config, RD_KAFKA_CONSUMER, "group.id", error);
}

KafkaClient *kafka_open_reader(const SinkConfig *config, Error *error)
{
    return open_client(config, RD_KAFKA_CONSUMER, NULL, error);
}

int64_t kafka_number(const KafkaClient *client, const char *property)
{
    char text[32];
    size_t size = sizeof(text);

    if (rd_kafka_conf_get(rd_kafka_conf(client->handle), property, text, &size) != RD_KAFKA_CONF_OK)
        abort(); /* the callers name only properties that every version has */
    return strtoll(text, NULL, 10);
}

void kafka_close(KafkaClient *client)
{
    if (client == NULL)
        return;
    /* No group was joined, and leaving one would wait for a broker that may be away. */
    rd_kafka_destroy_flags(client->handle, RD_KAFKA_DESTROY_F_NO_CONSUMER_CLOSE);
    free(client);
}

/* Asks with growing patience, so that a refused connection or a signal is noticed early. */
static rd_kafka_resp_err_t request_metadata(KafkaClient *client, rd_kafka_topic_t *topic,
                                            const rd_kafka_metadata_t **metadata)
{
    Millis deadline = clock_now() + KAFKA_REQUEST_TIMEOUT;
    rd_kafka_resp_err_t code;

    for (Millis patience = 1000;; patience *= 2) {
        code = rd_kafka_metadata(client->handle, topic == NULL, topic, metadata,
                                 (int)millis_min(patience, clock_until(deadline)));
        if (code == RD_KAFKA_RESP_ERR_NO_ERROR) {
            client->all_brokers_down = false;
            client->connection_problem[0] = '\0';
            return code;
        }
        (void)rd_kafka_poll(client->handle, 0);
        if (clock_now() >= deadline || stop_requested() ||
            (code == RD_KAFKA_RESP_ERR__TRANSPORT && client->all_brokers_down &&
             (patience > 1000 || kafka_is_refusal(client->connection_problem))))
            return code;
    }
}

const rd_kafka_metadata_t *kafka_metadata(KafkaClient *client, const char *topic, Error *error)
{
    const rd_kafka_metadata_t *metadata = NULL;
    const char *problem = client->connection_problem;
    rd_kafka_topic_t *handle = NULL;
    rd_kafka_resp_err_t code;

    if (topic != NULL && (handle = rd_kafka_topic_new(client->handle, topic, NULL)) == NULL) {
        (void)kafka_fail(client, rd_kafka_last_error(), error, "cannot use topic \"%s\"", topic);
        return NULL;
    }
    code = request_metadata(client, handle, &metadata);
    if (handle != NULL)
        rd_kafka_topic_destroy(handle);
    if (code == RD_KAFKA_RESP_ERR_NO_ERROR)
        return metadata;
    if (!check_not_stopped(error))
        return NULL;
    error_set(error, ERROR_UNREACHABLE, "cannot %s Kafka at %s: %s",
              kafka_is_refusal(problem) ? "connect to" : "reach", client->config->brokers,
              *problem != '\0' ? problem : rd_kafka_err2str(code));
    kafka_advise_on_connection(client->handle, problem, error);
    return NULL;
}

/* What to do about an error that will not pass by itself, or NULL if it may. */
static const char *fix_for(rd_kafka_resp_err_t code)
{
    switch (code) {
    case RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED:
        return "grant this user Create, Describe, DescribeConfigs, Read and Write on the topic";
    case RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED:
        return "grant this user Write on the pipeline's topics, and before Kafka 2.8 also "
               "IdempotentWrite on the cluster";
    case RD_KAFKA_RESP_ERR_INVALID_TRANSACTION_TIMEOUT:
        return "set transaction.timeout.ms under [kafka] to no more than the broker's "
               "transaction.max.timeout.ms";
    case RD_KAFKA_RESP_ERR_INVALID_REPLICATION_FACTOR:
        return "set sink.replication_factor to no more than the number of brokers";
    case RD_KAFKA_RESP_ERR_INVALID_PARTITIONS:
        return "correct sink.partitions";
    case RD_KAFKA_RESP_ERR_INVALID_CONFIG:
        return "correct the setting under [topics]";
    case RD_KAFKA_RESP_ERR_POLICY_VIOLATION:
        return "create the topic yourself, or make [topics] and sink.partitions meet the policy";
    case RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION:
        return "choose another sink.topic_prefix, or another name under [routes]";
    default:
        return NULL;
    }
}

/*
 * A spoiled transaction's records are reported as purged, whatever spoiled it. The cause comes
 * only from a transactional call, and this one is refused in that state before it does anything.
 */
static rd_kafka_resp_err_t cause_of_delivery_error(KafkaClient *client)
{
    rd_kafka_resp_err_t code = client->delivery_error;
    rd_kafka_error_t *refusal;

    if (code != RD_KAFKA_RESP_ERR__PURGE_QUEUE && code != RD_KAFKA_RESP_ERR__PURGE_INFLIGHT)
        return code;
    refusal = rd_kafka_begin_transaction(client->handle);
    if (refusal != NULL && rd_kafka_error_txn_requires_abort(refusal))
        code = rd_kafka_error_code(refusal);
    rd_kafka_error_destroy(refusal);
    return code;
}

bool kafka_fail(KafkaClient *client, rd_kafka_resp_err_t code, Error *error, const char *format,
                ...)
{
    char doing[1024] = "";
    char cause[512];
    const char *fix;
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(doing, sizeof(doing), format, arguments);
    va_end(arguments);

    /* After an earlier failure, calls report only that the handle is in the wrong state. */
    (void)rd_kafka_poll(client->handle, 0);
    print_to(cause, sizeof(cause), "%s", rd_kafka_err2str(code));
    if (rd_kafka_fatal_error(client->handle, NULL, 0) != RD_KAFKA_RESP_ERR_NO_ERROR) {
        code = rd_kafka_fatal_error(client->handle, cause, sizeof(cause));
    } else if (client->delivery_error != RD_KAFKA_RESP_ERR_NO_ERROR) {
        code = cause_of_delivery_error(client);
        print_to(cause, sizeof(cause), "a record for \"%s\" was not delivered: %s",
                 client->delivery_topic, rd_kafka_err2str(code));
    }
    client->failure = code;
    error_set(error, ERROR_TRANSIENT, "%s: %s", doing, cause);
    if (code == RD_KAFKA_RESP_ERR__MSG_TIMED_OUT || code == RD_KAFKA_RESP_ERR__FENCED)
        return error_advise(error, ERROR_TRANSIENT,
                            "if this recurs at one position, raise transaction.timeout.ms under "
                            "[kafka]");
    if (code == RD_KAFKA_RESP_ERR_TRANSACTIONAL_ID_AUTHORIZATION_FAILED)
        return error_advise(error, ERROR_USAGE,
                            "grant this user Write on the transactional id walferry-%s",
                            client->config->topic_prefix);
    if (code == RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED)
        return error_advise(error, ERROR_USAGE, "grant this user Describe on the group walferry-%s",
                            client->config->topic_prefix);
    fix = fix_for(code);
    return fix != NULL && error_advise(error, ERROR_USAGE, "%s", fix);
}
