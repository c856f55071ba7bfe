/* What the benchmark's two Kafka clients share. */
#ifndef BENCH_CLIENT_H
#define BENCH_CLIENT_H

#include <librdkafka/rdkafka.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* In a record of any format this is followed by the microsecond at which it was written. */
#define STAMP "sent@"

enum { TIMEOUT_MS = 120000 };

static inline _Noreturn void fail(const char *what, const char *detail)
{
    (void)fprintf(stderr, "%s: %s\n", what, detail);
    exit(1);
}

/* The clock of PostgreSQL's clock_timestamp() and of the broker's append times. */
static inline int64_t now_us(void)
{
    struct timespec now;

    if (clock_gettime(CLOCK_REALTIME, &now) != 0)
        fail("cannot read", "the clock");
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* The settings are names and values in turn, up to a NULL. */
static inline rd_kafka_t *open_client(rd_kafka_type_t type, rd_kafka_conf_t *conf,
                                      const char *const *settings)
{
    char error[512];

    for (; *settings != NULL; settings += 2)
        if (rd_kafka_conf_set(conf, settings[0], settings[1], error, sizeof error) !=
            RD_KAFKA_CONF_OK)
            fail(settings[0], error);

    rd_kafka_t *client = rd_kafka_new(type, conf, error, sizeof error);
    if (client == NULL)
        fail("cannot make a client", error);
    return client;
}

#endif
