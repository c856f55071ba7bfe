/* Keeps the secrets of one librdkafka handle current, from before it is made until it is closed. */
#ifndef WALFERRY_KAFKA_LOGIN_H
#define WALFERRY_KAFKA_LOGIN_H

#include <librdkafka/rdkafka.h>

#include "config/config.h"

typedef struct KafkaLogin KafkaLogin;

/*
 * Puts what the files of secrets hold now into `conf`, and obtains a token if one is needed. The
 * strings of `config` must outlive the result.
 */
KafkaLogin *kafka_login_prepare(const SinkConfig *config, rd_kafka_conf_t *conf, Error *error);

/* Gives the new handle its token, and from then on renews that or its password. */
bool kafka_login_attach(KafkaLogin *login, rd_kafka_t *handle, Error *error) MUST_CHECK;

/* Call this before the handle is destroyed. */
void kafka_login_close(KafkaLogin *login);

/* Returns what to do when a broker refuses the token, or NULL if the login uses none of ours. */
const char *kafka_login_token_fix(const KafkaLoginConfig *config);

#endif
