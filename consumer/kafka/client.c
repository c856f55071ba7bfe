/*
 * Every librdkafka handle of the daemon is made here, so none lacks the properties that the
 * guarantees rest on. Those come first and the user's [kafka] follows, from which
 * config/kafka_properties.c has refused whatever would undo them.
 *
 * The code that a call returns is seldom the cause of a failure. librdkafka tells the cause to a
 * callback, and later calls say only that the handle is in the wrong state. So the callbacks keep
 * what they hear in the KafkaClient, which is in one of these states:
 *
 *   healthy       nothing is noted
 *   unreachable   `connection_problem` has the reason, until a request for metadata succeeds
 *   spoiled       a record was not delivered, and `delivery_error` stays set for good
 *   fatal         librdkafka has given up on the handle, as when another producer fences it
 *
 * Nothing repairs a spoiled or fatal handle: the caller has failure.c put the cause into words, and
 * closes it.
 */
#include "kafka/client.h"

#include <librdkafka/rdkafka.h>
#include <stdlib.h>
#include <string.h>
#include <syslog.h>

#include "base/error.h"
#include "kafka/failure.h"
#include "kafka/token.h"
#include "observe/log.h"
#include "service/signals.h"

enum { EMPTY_CLUSTER_POLL = 100 };

typedef struct ClientProperty {
    const char *name;
    const char *value;
} ClientProperty;

/* [kafka] is applied after these, and the configuration refuses what must not be overridden. */
static const ClientProperty common_properties[] = {
    {"client.id", "walferry"},
    {"debug", FEATURE_CONTEXTS},
    /* A broker would create the state topic uncompacted, and retention would eat the position. */
    {"allow.auto.create.topics", "false"},
    {"socket.nagle.disable", "true"},
    {"socket.keepalive.enable", "true"},
    {"reconnect.backoff.max.ms", "1000"},
    {NULL, NULL},
};

static const ClientProperty producer_properties[] = {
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
    /* A producer asks for offsets only to learn how far a log has ever been written. */
    {"isolation.level", "read_uncommitted"},
    {NULL, NULL},
};

/*
 * With no transactions, a record must never time out, since the next one could then pass it. A
 * batch that is not full leaves only when it is flushed, so the sink knows how many are on their
 * way.
 */
static const ClientProperty gapless_properties[] = {
    {"enable.gapless.guarantee", "true"},
    {"message.timeout.ms", "0"},
    {"linger.ms", "900000"},
    {"batch.num.messages", "1000000"},
    {NULL, NULL},
};

/* The same holds for a producer that is not idempotent. */
static const ClientProperty one_by_one_properties[] = {
    {"enable.idempotence", "false"},   {"acks", "all"},
    {"message.timeout.ms", "0"},       {"linger.ms", "900000"},
    {"batch.num.messages", "1000000"}, {NULL, NULL},
};

static const ClientProperty consumer_properties[] = {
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

static const ClientProperty uncommitted_properties[] = {
    {"isolation.level", "read_uncommitted"},
    /* A full queue pauses fetching for a second, and what is read must fit in one transaction. */
    {"queued.max.messages.kbytes", "65536"},
    {"queued.min.messages", "250000"},
    {NULL, NULL},
};

/* This runs on librdkafka's own threads. What matters to the user also comes back as an error. */
static void on_log(const rd_kafka_t *handle, int level, const char *facility, const char *message)
{
    KafkaClient *client = handle != NULL ? rd_kafka_opaque(handle) : NULL;

    if (client != NULL)
        features_note_line(&client->features, message);
    if (client == NULL || level < LOG_DEBUG || client->shows_debugging)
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
    if (kafka_is_wrong_login(reason))
        token_note_refusal();
    /* One broker's refusal says more than another's absence, so only a refusal replaces one. */
    if (kafka_is_refusal(reason) || !kafka_is_refusal(client->connection_problem))
        print_to(client->connection_problem, sizeof(client->connection_problem), "%s", reason);
}

static void on_throttle(rd_kafka_t *handle, const char *broker, int32_t broker_id, int pause,
                        void *opaque)
{
    KafkaClient *client = opaque;

    (void)handle, (void)broker, (void)broker_id;
    if (pause > client->throttle)
        client->throttle = pause;
}

/* Successes are reported too: without that, a flush notices its end only every 10 ms. */
static void on_delivery(rd_kafka_t *handle, const rd_kafka_message_t *record, void *opaque)
{
    KafkaClient *client = opaque;

    (void)handle;
    client->undelivered -= record->key_len + record->len + KAFKA_RECORD_OVERHEAD;
    if (record->err == RD_KAFKA_RESP_ERR_NO_ERROR) {
        if (client->on_delivered != NULL)
            client->on_delivered(record);
    } else if (client->delivery_error == RD_KAFKA_RESP_ERR_NO_ERROR ||
               (kafka_is_purge(client->delivery_error) && !kafka_is_purge(record->err))) {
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

static bool set_all(rd_kafka_conf_t *conf, const ClientProperty *properties, Error *error)
{
    for (; properties->name != NULL; properties++) {
        if (!set_property(conf, properties->name, properties->value, error))
            return false;
    }
    return true;
}

char *kafka_own_id(const SinkConfig *config)
{
    return xprintf("%swalferry-%s", config->id_prefix, config->topic_prefix);
}

static bool configure(rd_kafka_conf_t *conf, const SinkConfig *config,
                      const ClientProperty *properties, const char *id_property, Error *error)
{
    bool ok = true;

    if (!set_all(conf, common_properties, error) || !set_all(conf, properties, error))
        return false;
    if (!set_property(conf, "bootstrap.servers", config->brokers, error))
        return false;
    if (id_property != NULL) {
        char *id = kafka_own_id(config);

        ok = set_property(conf, id_property, id, error);
        free(id);
    }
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
                                const char *id_property, const ClientProperty *overrides,
                                Error *error)
{
    KafkaClient *client = xcalloc(1, sizeof(*client));
    rd_kafka_conf_t *conf = allocated(rd_kafka_conf_new());
    bool producer = type == RD_KAFKA_PRODUCER;
    char problem[512];

    client->config = config;
    client->shows_debugging = properties_find(&config->kafka, "debug") != NULL;
    rd_kafka_conf_set_opaque(conf, client);
    rd_kafka_conf_set_log_cb(conf, on_log);
    rd_kafka_conf_set_error_cb(conf, on_error);
    if (producer) {
        rd_kafka_conf_set_dr_msg_cb(conf, on_delivery);
        rd_kafka_conf_set_throttle_cb(conf, on_throttle);
        kafka_watch_resends(conf, &client->commits);
    }
    if (configure(conf, config, producer ? producer_properties : consumer_properties, id_property,
                  error) &&
        (overrides == NULL || set_all(conf, overrides, error)) &&
        (client->login = kafka_login_prepare(config, conf, error)) != NULL) {
        client->handle = rd_kafka_new(type, conf, problem, sizeof(problem));
        if (client->handle != NULL && kafka_login_attach(client->login, client->handle, error))
            return client;
        if (client->handle != NULL) {
            kafka_close(client);
            return NULL;
        }
        error_set(error, ERROR_USAGE, "librdkafka refuses its settings: %s; %s", problem,
                  fix_for_settings(problem));
        /* A key, its password and its certificate are files, which are not replaced at one time. */
        error->login_refused =
            strstr(problem, "ssl.") != NULL || strstr(problem, "Private key") != NULL;
    }
    kafka_login_close(client->login);
    rd_kafka_conf_destroy(conf);
    free(client);
    return NULL;
}

KafkaClient *kafka_open_producer(const SinkConfig *config, Error *error)
{
    KafkaClient *client = open_client(config, RD_KAFKA_PRODUCER, "transactional.id", NULL, error);

    if (client != NULL)
        client->is_transactional = client->is_idempotent = true;
    return client;
}

KafkaClient *kafka_open_gapless_producer(const SinkConfig *config, bool is_idempotent, Error *error)
{
    KafkaClient *client =
        open_client(config, RD_KAFKA_PRODUCER, NULL,
                    is_idempotent ? gapless_properties : one_by_one_properties, error);

    if (client != NULL)
        client->is_idempotent = is_idempotent;
    return client;
}

KafkaClient *kafka_open_plain_producer(const SinkConfig *config, Error *error)
{
    return open_client(config, RD_KAFKA_PRODUCER, NULL,
                       is_at_least_once(config) ? one_by_one_properties : NULL, error);
}

KafkaClient *kafka_open_consumer(const SinkConfig *config, Error *error)
{
    return open_client(config, RD_KAFKA_CONSUMER, "group.id", NULL, error);
}

KafkaClient *kafka_open_reader(const SinkConfig *config, Error *error)
{
    return open_client(config, RD_KAFKA_CONSUMER, NULL, NULL, error);
}

KafkaClient *kafka_open_uncommitted_reader(const SinkConfig *config, Error *error)
{
    return open_client(config, RD_KAFKA_CONSUMER, NULL, uncommitted_properties, error);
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
    kafka_login_close(client->login);
    /* No group was joined, and leaving one would wait for a broker that may be away. */
    rd_kafka_destroy_flags(client->handle, RD_KAFKA_DESTROY_F_NO_CONSUMER_CLOSE);
    free(client->brokers);
    free(client);
}

static void note_brokers(KafkaClient *client, const rd_kafka_metadata_t *metadata)
{
    client->broker_count = (size_t)metadata->broker_cnt;
    client->brokers = xrealloc(client->brokers, client->broker_count, sizeof(int32_t));
    for (size_t i = 0; i < client->broker_count; i++) {
        client->brokers[i] = metadata->brokers[i].id;
        if (client->brokers[i] == metadata->orig_broker_id) {
            client->brokers[i] = client->brokers[0];
            client->brokers[0] = metadata->orig_broker_id;
        }
    }
}

/*
 * The first tries have short timeouts, so that a refused connection or a signal is noticed early.
 */
static rd_kafka_resp_err_t request_metadata(KafkaClient *client, rd_kafka_topic_t *topic,
                                            Millis timeout, const rd_kafka_metadata_t **metadata)
{
    Millis deadline = clock_now() + timeout;
    Millis patience = 1000;

    for (;;) {
        rd_kafka_resp_err_t code =
            rd_kafka_metadata(client->handle, topic == NULL, topic, metadata,
                              (int)millis_min(patience, clock_until(deadline)));

        /* A broker that has only just started knows of no brokers, and denies every topic. */
        if (code == RD_KAFKA_RESP_ERR_NO_ERROR && (*metadata)->broker_cnt == 0) {
            rd_kafka_metadata_destroy(*metadata);
            code = RD_KAFKA_RESP_ERR_BROKER_NOT_AVAILABLE;
        }
        if (code == RD_KAFKA_RESP_ERR_NO_ERROR) {
            client->all_brokers_down = false;
            client->connection_problem[0] = '\0';
            note_brokers(client, *metadata);
            return code;
        }
        (void)rd_kafka_poll(client->handle, code == RD_KAFKA_RESP_ERR_BROKER_NOT_AVAILABLE
                                                ? EMPTY_CLUSTER_POLL
                                                : 0);
        if (clock_now() >= deadline || stop_requested())
            return code;
        /* Brokers that are all down get a second try, unless one of them has refused us. */
        if (code == RD_KAFKA_RESP_ERR__TRANSPORT && client->all_brokers_down &&
            (patience > 1000 || kafka_is_refusal(client->connection_problem)))
            return code;
        patience = millis_min(patience * 2, timeout);
    }
}

const rd_kafka_metadata_t *kafka_metadata(KafkaClient *client, const char *topic, Error *error)
{
    return kafka_metadata_within(client, topic, KAFKA_REQUEST_TIMEOUT, error);
}

const rd_kafka_metadata_t *kafka_metadata_within(KafkaClient *client, const char *topic,
                                                 Millis timeout, Error *error)
{
    const rd_kafka_metadata_t *metadata = NULL;
    const char *problem = client->connection_problem;
    rd_kafka_topic_t *handle = NULL;
    rd_kafka_resp_err_t code;

    if (topic != NULL && (handle = rd_kafka_topic_new(client->handle, topic, NULL)) == NULL) {
        (void)kafka_fail(client, rd_kafka_last_error(), error, "cannot use topic \"%s\"", topic);
        return NULL;
    }
    code = request_metadata(client, handle, timeout, &metadata);
    if (handle != NULL)
        rd_kafka_topic_destroy(handle);
    if (code == RD_KAFKA_RESP_ERR_NO_ERROR)
        return metadata;
    if (!check_not_stopped(error))
        return NULL;
    error_set(error, ERROR_UNREACHABLE, "cannot %s Kafka at %s: %s",
              kafka_is_refusal(problem) ? "connect to" : "reach", client->config->brokers,
              *problem != '\0' ? problem : rd_kafka_err2str(code));
    kafka_advise_on_connection(client, problem, error);
    return NULL;
}
