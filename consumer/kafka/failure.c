/*
 * kafka_fail() reports a fatal error first, then a delivery error, and only then the call's own
 * code, since that is seldom the cause.
 *
 * For example, a transaction holds records for topics A and B, and the broker refuses B's for want
 * of a right. librdkafka purges A's records, and may report those first. The client notes the
 * purge, and replaces it when B's report comes. kafka_fail() waits a moment for that report, so the
 * message names B and the right to grant, and not the purge.
 */
#include "kafka/failure.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Older librdkafkas repeat their nonce in the last SCRAM message, which strict brokers refuse. */
#define FIRST_WITH_SOUND_SCRAM 0x02060100

enum { CAUSE_PATIENCE = 200 };

#define WRONG_LOGIN "SASL authentication error"
#define CLIENT_CERTIFICATE_FIX                                                                     \
    "the broker wants a client certificate that it trusts: check ssl.certificate.location and "    \
    "ssl.key.location under [kafka]"

/*
 * librdkafka reports a refused login or certificate as it does an outage, and even a TLS alert can
 * come as a mere transport failure. So its words tell them apart. Each row has those words and the
 * fix.
 */
static const char *const refusals[][2] = {
    {WRONG_LOGIN, "check sasl.username, sasl.password and sasl.mechanism under [kafka]"},
    {"Unsupported SASL mechanism", "set sasl.mechanism under [kafka] to one of the broker's"},
    {"not valid in current SASL state",
     "this listener takes no SASL: correct the port, or security.protocol under [kafka]"},
    {"certificate verify failed",
     "set ssl.ca.location under [kafka] to the authority that signed the broker's certificate, and "
     "check that the certificate is current and names this host"},
    {"alert bad certificate", CLIENT_CERTIFICATE_FIX},
    {"alert certificate", CLIENT_CERTIFICATE_FIX},
    {"alert unknown ca", CLIENT_CERTIFICATE_FIX},
};

static const char *fix_for_refusal(const char *problem)
{
    for (size_t i = 0; i < LENGTH_OF(refusals); i++) {
        if (strstr(problem, refusals[i][0]) != NULL)
            return refusals[i][1];
    }
    return NULL;
}

bool kafka_is_wrong_login(const char *problem)
{
    return strstr(problem, WRONG_LOGIN) != NULL;
}

bool kafka_is_refusal(const char *problem)
{
    return fix_for_refusal(problem) != NULL;
}

void kafka_advise_on_connection(const KafkaClient *client, const char *problem, Error *error)
{
    const char *token_fix = kafka_login_token_fix(&client->config->kafka_login);
    char protocol[32] = "";
    size_t size = sizeof(protocol);

    if (kafka_is_refusal(problem)) {
        (void)error_advise(error, ERROR_USAGE, "%s",
                           token_fix != NULL && kafka_is_wrong_login(problem)
                               ? token_fix
                               : fix_for_refusal(problem));
        if (rd_kafka_version() < FIRST_WITH_SOUND_SCRAM && kafka_is_wrong_login(problem) &&
            strstr(problem, "SCRAM") != NULL)
            (void)error_advise(error, ERROR_USAGE,
                               "Kafka 4 refuses even the right password from this librdkafka (%s): "
                               "SCRAM needs 2.6.1 or later, while PLAIN and mutual TLS work",
                               rd_kafka_version_str());
        error->login_refused = true;
        return;
    }
    /* A listener of another protocol only hangs up, as a proxy does whose broker is down. */
    (void)rd_kafka_conf_get(rd_kafka_conf(client->handle), "security.protocol", protocol, &size);
    (void)error_advise(error, error->kind,
                       "check --brokers (sink.brokers), that a broker is running there, and that "
                       "its listener matches security.protocol under [kafka], which is %s",
                       protocol);
}

bool kafka_is_purge(rd_kafka_resp_err_t code)
{
    return code == RD_KAFKA_RESP_ERR__PURGE_QUEUE || code == RD_KAFKA_RESP_ERR__PURGE_INFLIGHT;
}

/* Returns what to do about an error that will not pass by itself, or NULL if it may pass. */
static const char *fix_for_code(rd_kafka_resp_err_t code)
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
        return "start the brokers that are down, or set sink.replication_factor to no more than "
               "the number of brokers";
    case RD_KAFKA_RESP_ERR_UNSUPPORTED_FOR_MESSAGE_FORMAT:
    case RD_KAFKA_RESP_ERR_UNSUPPORTED_COMPRESSION_TYPE:
        return "a service that lacks the codec says this, so set compression.codec = none under "
               "[kafka]";
    case RD_KAFKA_RESP_ERR_INVALID_PARTITIONS:
        return "correct sink.partitions";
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

    if (!kafka_is_purge(code))
        return code;
    refusal = rd_kafka_begin_transaction(client->handle);
    if (refusal != NULL && rd_kafka_error_txn_requires_abort(refusal))
        code = rd_kafka_error_code(refusal);
    rd_kafka_error_destroy(refusal);
    return code;
}

static bool advise_grant(const KafkaClient *client, const char *right, Error *error)
{
    char *id = kafka_own_id(client->config);

    (void)error_advise(error, ERROR_USAGE, "grant this user %s %s", right, id);
    free(id);
    return false;
}

bool kafka_fail(KafkaClient *client, rd_kafka_resp_err_t code, Error *error, const char *format,
                ...)
{
    char doing[1024] = "";
    char cause[512];
    rd_kafka_resp_err_t fatal;
    const char *fix;
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(doing, sizeof(doing), format, arguments);
    va_end(arguments);

    /* After an earlier failure, calls report only that the handle is in the wrong state. */
    (void)rd_kafka_poll(client->handle, 0);
    /*
     * The report of the batch that was refused, which names its topic, follows those of the purge.
     */
    for (Millis until = clock_now() + CAUSE_PATIENCE;
         kafka_is_purge(client->delivery_error) && client->undelivered > 0 && clock_now() < until;)
        (void)rd_kafka_poll(client->handle, clock_until(until));
    print_to(cause, sizeof(cause), "%s", rd_kafka_err2str(code));
    fatal = rd_kafka_fatal_error(client->handle, NULL, 0);
    if (fatal != RD_KAFKA_RESP_ERR_NO_ERROR &&
        (fatal != RD_KAFKA_RESP_ERR__GAPLESS_GUARANTEE || kafka_is_purge(client->delivery_error))) {
        code = rd_kafka_fatal_error(client->handle, cause, sizeof(cause));
    } else if (client->delivery_error != RD_KAFKA_RESP_ERR_NO_ERROR) {
        code = cause_of_delivery_error(client);
        print_to(cause, sizeof(cause), "a record for \"%s\" was not delivered: %s",
                 client->delivery_topic, rd_kafka_err2str(code));
    }
    client->failure = code;
    error_set(error, ERROR_TRANSIENT, "%s: %s", doing, cause);
    if (client->is_transactional && client->features.refuses_coordinator)
        return fail_without_transactions(error);
    if (code == RD_KAFKA_RESP_ERR__MSG_TIMED_OUT || code == RD_KAFKA_RESP_ERR__FENCED)
        return error_advise(error, ERROR_TRANSIENT,
                            "if this recurs at one position, raise transaction.timeout.ms under "
                            "[kafka]");
    if (code == RD_KAFKA_RESP_ERR_TRANSACTIONAL_ID_AUTHORIZATION_FAILED)
        return advise_grant(client, "Write on the transactional id", error);
    if (code == RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED)
        return advise_grant(client, "Describe on the group", error);
    fix = fix_for_code(code);
    if (fix == NULL)
        return false;
    (void)error_advise(error, ERROR_USAGE, "%s", fix);
    error->may_pass = code == RD_KAFKA_RESP_ERR_INVALID_REPLICATION_FACTOR;
    return false;
}
