/*
 * A bare transactional producer: produce BROKERS TOPIC RECORDS BYTES RATE
 *
 * With a RATE of 0 it sends as fast as it can. Otherwise records fall due at random, as
 * pgbench's transactions do, and each transaction takes all that are due. A record is stamped with
 * the time at which it fell due. Prints the microsecond at which it began to send.
 */
#define _GNU_SOURCE
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "client.h"

enum { POOL_BYTES = 8 << 20, STAMP_BYTES = 32 };
enum { TRANSACTION_US = 1000000, MAX_REST_US = 10000, REGISTRATION_US = 1000 };

typedef struct {
    rd_kafka_t *client;
    rd_kafka_topic_t *topic;
    size_t bytes;
    int64_t sent;
    char pool[POOL_BYTES]; /* values are cut from here in turn */
} Producer;

static void require(rd_kafka_error_t *error)
{
    if (error != NULL)
        fail("the transaction failed", rd_kafka_error_string(error));
}

/* Without a callback to wake it, a commit looks for its acknowledgements only every 10 ms. */
static void on_delivery(rd_kafka_t *client, const rd_kafka_message_t *record, void *opaque)
{
    (void)client;
    (void)opaque;
    if (record->err != RD_KAFKA_RESP_ERR_NO_ERROR)
        fail("a record was not delivered", rd_kafka_err2str(record->err));
}

/* A third is random and the rest repeats, so that lz4 has about the work that rows give it. */
static void fill_pool(char *pool)
{
    for (size_t i = 0; i < POOL_BYTES; i++)
        pool[i] = (char)('a' + (i % 96 < 32 ? (size_t)lrand48() : i) % 16);
}

static void send_record(Producer *producer, int64_t stamp)
{
    size_t slots = POOL_BYTES / producer->bytes;
    char *value = producer->pool + (size_t)producer->sent % slots * producer->bytes;

    if (stamp != 0)
        (void)snprintf(value, STAMP_BYTES, STAMP "%" PRId64, stamp);
    while (rd_kafka_produce(producer->topic, 0, 0, value, producer->bytes, &producer->sent,
                            sizeof producer->sent, NULL) != 0) {
        if (rd_kafka_last_error() != RD_KAFKA_RESP_ERR__QUEUE_FULL)
            fail("cannot send", rd_kafka_err2str(rd_kafka_last_error()));
        rd_kafka_poll(producer->client, 1);
    }
    if (++producer->sent % 1024 == 0)
        rd_kafka_poll(producer->client, 0);
}

static void flood(Producer *producer, int64_t records)
{
    while (producer->sent < records) {
        int64_t deadline = now_us() + TRANSACTION_US;

        require(rd_kafka_begin_transaction(producer->client));
        while (producer->sent < records && now_us() < deadline)
            send_record(producer, 0);
        require(rd_kafka_commit_transaction(producer->client, TIMEOUT_MS));
    }
}

/* Rests after a commit as the daemon does (sink/kafka_pace.h), or it would be no limit. */
static void commit_and_rest(Producer *producer, int64_t *rest)
{
    int64_t began = now_us() + REGISTRATION_US;
    int64_t took;

    require(rd_kafka_commit_transaction(producer->client, TIMEOUT_MS));
    took = now_us() - began < MAX_REST_US ? now_us() - began : MAX_REST_US;
    *rest = took < *rest ? took : *rest + (took - *rest) / 16;
    if (*rest > 0 && usleep((useconds_t)*rest) != 0)
        fail("cannot wait", "interrupted");
}

static void pace(Producer *producer, int64_t records, double rate)
{
    int64_t due = now_us();
    int64_t rest = MAX_REST_US;

    while (producer->sent < records) {
        int64_t early = due - now_us();

        if (early > 0 && usleep((useconds_t)early) != 0)
            fail("cannot wait", "interrupted");
        require(rd_kafka_begin_transaction(producer->client));
        do {
            send_record(producer, due);
            due += (int64_t)(-log(1 - drand48()) * 1e6 / rate);
        } while (producer->sent < records && due <= now_us());
        commit_and_rest(producer, &rest);
    }
}

int main(int argc, char **argv)
{
    static Producer producer;

    if (argc != 6)
        fail("usage", "produce BROKERS TOPIC RECORDS BYTES RATE");

    int64_t records = strtoll(argv[3], NULL, 10);
    double rate = strtod(argv[5], NULL);
    /* clang-format off */
    const char *const settings[] = {
        "bootstrap.servers", argv[1],
        "transactional.id", argv[2],
        "compression.codec", "lz4",
        "linger.ms", "100", /* a commit sends what lingers at once */
        "retry.backoff.ms", "10",
        "socket.nagle.disable", "true",
        NULL,
    };
    /* clang-format on */

    producer.bytes = strtoul(argv[4], NULL, 10);
    if (producer.bytes < STAMP_BYTES || producer.bytes > POOL_BYTES)
        fail("BYTES is out of range", argv[4]);
    fill_pool(producer.pool);

    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    rd_kafka_conf_set_dr_msg_cb(conf, on_delivery);
    producer.client = open_client(RD_KAFKA_PRODUCER, conf, settings);
    producer.topic = rd_kafka_topic_new(producer.client, argv[2], NULL);
    if (producer.topic == NULL)
        fail("cannot use the topic", rd_kafka_err2str(rd_kafka_last_error()));
    require(rd_kafka_init_transactions(producer.client, TIMEOUT_MS));

    printf("%" PRId64 "\n", now_us());
    if (rate > 0)
        pace(&producer, records, rate);
    else
        flood(&producer, records);
    return fflush(stdout) != 0;
}
