/*
 * A read_committed subscriber that costs little: subscribe MODE BROKERS RECORDS TOPIC...
 *
 * It reads partition 0 of each topic until it has RECORDS and has reached every end.
 *   count   prints the records, their bytes, and the first and last timestamp in milliseconds
 *   delays  prints "ready", and then the microseconds from each record's stamp to its arrival
 */
#define _GNU_SOURCE
#include <inttypes.h>
#include <stdbool.h>
#include <string.h>

#include "client.h"

typedef struct {
    int64_t records;
    int64_t bytes;
    int64_t first_ms;
    int64_t last_ms;
} Tally;

static rd_kafka_t *open_consumer(const char *brokers, char **topics, int count)
{
    /* clang-format off */
    const char *const settings[] = {
        "bootstrap.servers", brokers,
        "group.id", "walferry-bench",
        "enable.auto.commit", "false",
        "enable.partition.eof", "true",
        "isolation.level", "read_committed",
        "socket.nagle.disable", "true",
        "fetch.wait.max.ms", "100",
        /* A full queue pauses fetching for a second. */
        "queued.min.messages", "2000000",
        "queued.max.messages.kbytes", "1000000",
        NULL,
    };
    /* clang-format on */
    rd_kafka_t *consumer = open_client(RD_KAFKA_CONSUMER, rd_kafka_conf_new(), settings);
    rd_kafka_topic_partition_list_t *places = rd_kafka_topic_partition_list_new(count);

    for (int i = 0; i < count; i++)
        rd_kafka_topic_partition_list_add(places, topics[i], 0)->offset = 0;

    rd_kafka_resp_err_t error = rd_kafka_assign(consumer, places);
    if (error != RD_KAFKA_RESP_ERR_NO_ERROR)
        fail("cannot subscribe", rd_kafka_err2str(error));
    rd_kafka_topic_partition_list_destroy(places);
    return consumer;
}

static void add_record(Tally *tally, const rd_kafka_message_t *record)
{
    int64_t time_ms = rd_kafka_message_timestamp(record, NULL);

    if (tally->records++ == 0 || time_ms < tally->first_ms)
        tally->first_ms = time_ms;
    if (time_ms > tally->last_ms)
        tally->last_ms = time_ms;
    tally->bytes += (int64_t)(record->key_len + record->len);
}

static void print_delay(const rd_kafka_message_t *record)
{
    enum { DIGITS = 16 };
    int64_t arrived = now_us();
    const char *end = (const char *)record->payload + record->len;
    const char *stamp = memmem(record->payload, record->len, STAMP, strlen(STAMP));
    char digits[DIGITS + 1] = "";

    if (stamp == NULL || stamp + strlen(STAMP) + DIGITS > end)
        fail("a record has no stamp", rd_kafka_topic_name(record->rkt));
    memcpy(digits, stamp + strlen(STAMP), DIGITS);
    printf("%" PRId64 "\n", arrived - (int64_t)strtoll(digits, NULL, 10));
}

/* Returns the bit of the record's topic. */
static unsigned topic_bit(const rd_kafka_message_t *record, char **topics, int count)
{
    for (int i = 0; i < count - 1; i++)
        if (strcmp(topics[i], rd_kafka_topic_name(record->rkt)) == 0)
            return 1U << i;
    return 1U << (count - 1);
}

int main(int argc, char **argv)
{
    enum { FIRST_TOPIC = 4, MAX_TOPICS = 16 };
    char **topics = argv + FIRST_TOPIC;
    int count = argc - FIRST_TOPIC;

    if (count < 1 || count > MAX_TOPICS)
        fail("usage", "subscribe count|delays BROKERS RECORDS TOPIC...");

    bool delays = strcmp(argv[1], "delays") == 0;
    int64_t expected = strtoll(argv[3], NULL, 10);
    rd_kafka_t *consumer = open_consumer(argv[2], topics, count);
    unsigned unfinished = (1U << count) - 1;
    Tally tally = {0};

    while (unfinished != 0 || tally.records < expected) {
        rd_kafka_message_t *record = rd_kafka_consumer_poll(consumer, TIMEOUT_MS);

        if (record == NULL)
            break; /* whoever called compares the count */
        if (record->err == RD_KAFKA_RESP_ERR__PARTITION_EOF) {
            unfinished &= ~topic_bit(record, topics, count);
            if (delays && tally.records == 0 && (puts("ready") < 0 || fflush(stdout) != 0))
                fail("cannot write", "standard output");
        } else if (record->err != RD_KAFKA_RESP_ERR_NO_ERROR) {
            fail("cannot read", rd_kafka_message_errstr(record));
        } else {
            unfinished |= topic_bit(record, topics, count);
            add_record(&tally, record);
            if (delays)
                print_delay(record);
        }
        rd_kafka_message_destroy(record);
    }
    if (!delays)
        printf("%" PRId64 " %" PRId64 " %" PRId64 " %" PRId64 "\n", tally.records, tally.bytes,
               tally.first_ms, tally.last_ms);
    return fflush(stdout) != 0;
}
