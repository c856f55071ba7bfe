#include "sink/kafka_refusal.h"

#include <string.h>

/* Older ones repeat their nonce in the last SCRAM message, which strict brokers refuse. */
#define FIRST_WITH_SOUND_SCRAM 0x02060100

#define WRONG_LOGIN "SASL authentication error"
#define CLIENT_CERTIFICATE_FIX                                                                     \
    "the broker wants a client certificate that it trusts: check ssl.certificate.location and "    \
    "ssl.key.location under [kafka]"

/* The error codes are too coarse: a TLS alert can come as a mere transport failure. */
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

static const char *fix_for(const char *problem)
{
    for (size_t i = 0; i < LENGTH_OF(refusals); i++) {
        if (strstr(problem, refusals[i][0]) != NULL)
            return refusals[i][1];
    }
    return NULL;
}

bool kafka_is_refusal(const char *problem)
{
    return fix_for(problem) != NULL;
}

static void advise_on_refusal(const char *problem, Error *error)
{
    (void)error_advise(error, ERROR_USAGE, "%s", fix_for(problem));
    if (rd_kafka_version() < FIRST_WITH_SOUND_SCRAM && strstr(problem, WRONG_LOGIN) != NULL &&
        strstr(problem, "SCRAM") != NULL)
        (void)error_advise(error, ERROR_USAGE,
                           "Kafka 4 refuses even the right password from this librdkafka (%s): "
                           "SCRAM needs 2.6.1 or later, while PLAIN and mutual TLS work",
                           rd_kafka_version_str());
    error->login_refused = true;
}

void kafka_advise_on_connection(rd_kafka_t *handle, const char *problem, Error *error)
{
    char protocol[32] = "";
    size_t size = sizeof(protocol);

    if (kafka_is_refusal(problem)) {
        advise_on_refusal(problem, error);
        return;
    }
    /* A listener of another protocol only hangs up, as a proxy does whose broker is down. */
    (void)rd_kafka_conf_get(rd_kafka_conf(handle), "security.protocol", protocol, &size);
    (void)error_advise(error, error->kind,
                       "check --brokers (sink.brokers), that a broker is running there, and that "
                       "its listener matches security.protocol under [kafka], which is %s",
                       protocol);
}
