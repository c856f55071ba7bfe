#include "sink/kafka_requests.h"

#include "sink/kafka_admin.h"
#include "sink/kafka_log.h"

/*
 * The daemon counts between transactions, which wait meanwhile, and can do without an answer. A
 * client's first count may have to connect, and a first start depends on it.
 */
enum { COUNT_TIMEOUT = 1000, FIRST_COUNT_TIMEOUT = 5000, SEND_TIMEOUT = 30000 };

static bool send_request(KafkaClient *client, const char *topic, Bytes request, Error *error)
{
    rd_kafka_resp_err_t code =
        rd_kafka_producev(client->handle, RD_KAFKA_V_TOPIC(topic), RD_KAFKA_V_PARTITION(0),
                          RD_KAFKA_V_VALUE((void *)request.data, request.size),
                          RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY), RD_KAFKA_V_END);

    if (code == RD_KAFKA_RESP_ERR_NO_ERROR) {
        client->undelivered += request.size + KAFKA_RECORD_OVERHEAD;
        code = rd_kafka_flush(client->handle, SEND_TIMEOUT);
    }
    return (code == RD_KAFKA_RESP_ERR_NO_ERROR && client->delivery_error == code) ||
           kafka_fail(client, code, error, "cannot add the request to \"%s\"", topic);
}

bool kafka_add_request(const SinkConfig *config, const char *topic, Bytes request, Error *error)
{
    KafkaClient *client = kafka_open_plain_producer(config, error);
    int32_t partitions;
    bool ok =
        client != NULL && kafka_count_partitions(client, topic, &partitions, error) &&
        (partitions > 0 || kafka_create_topic(client, topic, TOPIC_HISTORY, &partitions, error)) &&
        send_request(client, topic, request, error);

    kafka_close(client);
    return ok;
}

/* A topic that is missing is empty. */
static bool find_end(KafkaClient *client, const char *topic, int64_t which, Millis timeout,
                     int64_t *offset, Error *error)
{
    rd_kafka_resp_err_t code = kafka_find_offset(client, topic, 0, which, timeout, offset);
    int32_t partitions = 1;

    if (code == RD_KAFKA_RESP_ERR_NO_ERROR)
        return true;
    *offset = 0;
    /* Fetching the metadata also stops older librdkafkas from asking a former leader. */
    if ((code == RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION ||
         code == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART ||
         code == RD_KAFKA_RESP_ERR__UNKNOWN_PARTITION ||
         code == RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC) &&
        !kafka_count_partitions(client, topic, &partitions, error))
        return false;
    return partitions == 0 || kafka_fail(client, code, error, "cannot look into \"%s\"", topic);
}

bool kafka_count_requests(KafkaClient *client, const char *topic, int64_t *end, Error *error)
{
    Millis timeout = client->has_counted ? COUNT_TIMEOUT : FIRST_COUNT_TIMEOUT;

    client->has_counted = true;
    return find_end(client, topic, RD_KAFKA_OFFSET_END, timeout, end, error);
}

bool kafka_read_requests(const SinkConfig *config, const char *topic, int64_t *offset,
                         StateVisitor visit, void *context, Error *error)
{
    KafkaClient *reader = kafka_open_reader(config, error);
    KafkaLog log = {topic, *offset, visit, context};
    int64_t low;
    int64_t high;
    bool settled;
    bool ok =
        reader != NULL &&
        find_end(reader, topic, RD_KAFKA_OFFSET_BEGINNING, KAFKA_REQUEST_TIMEOUT, &low, error) &&
        find_end(reader, topic, RD_KAFKA_OFFSET_END, KAFKA_REQUEST_TIMEOUT, &high, error);

    /* Outside the two, the topic has been trimmed or made anew. */
    if (ok && (*offset < low || *offset > high))
        log.next_offset = low;
    ok = ok && (log.next_offset == high || kafka_log_read(reader, &log, false, &settled, error));
    if (ok)
        *offset = log.next_offset;
    kafka_close(reader);
    return ok;
}
