#include "sink/kafka_requests.h"

#include <inttypes.h>

#include "kafka/create.h"
#include "kafka/failure.h"
#include "kafka/log.h"
#include "observe/log.h"

/*
 * COUNT_TIMEOUT is short, because the stream waits while the daemon counts the requests, and the
 * daemon can do without an answer.
 */
enum { COUNT_TIMEOUT = 1000, SEND_TIMEOUT = 30000 };

static bool send_copies(KafkaClient *client, const char *topic, Bytes request, int64_t copies,
                        Error *error)
{
    rd_kafka_resp_err_t code = RD_KAFKA_RESP_ERR_NO_ERROR;

    for (int64_t i = 0; i < copies && code == RD_KAFKA_RESP_ERR_NO_ERROR; i++) {
        code = rd_kafka_producev(client->handle, RD_KAFKA_V_TOPIC(topic), RD_KAFKA_V_PARTITION(0),
                                 RD_KAFKA_V_VALUE((void *)request.data, request.size),
                                 RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY), RD_KAFKA_V_END);
        if (code == RD_KAFKA_RESP_ERR_NO_ERROR)
            client->undelivered += request.size + KAFKA_RECORD_OVERHEAD;
    }
    if (code == RD_KAFKA_RESP_ERR_NO_ERROR)
        code = rd_kafka_flush(client->handle, SEND_TIMEOUT);
    if (code != RD_KAFKA_RESP_ERR_NO_ERROR || client->delivery_error != RD_KAFKA_RESP_ERR_NO_ERROR)
        return kafka_fail(client, code, error, "cannot add the request to \"%s\"", topic);
    return true;
}

static bool add_request(KafkaClient *client, const char *topic, Bytes request, int64_t served,
                        Error *error)
{
    TopicShape shape;
    int64_t end;

    if (!kafka_find_topic(client, topic, false, &shape, error))
        return false;
    if (shape.partitions == 0 &&
        !kafka_create_topic(client, &(TopicPlan){topic, TOPIC_HISTORY, NEVER}, &shape, error))
        return false;
    if (!kafka_await_offset(client, topic, 0, RD_KAFKA_OFFSET_END, &end, error))
        return false;
    if (end < served) {
        log_warning("topic \"%s\" was deleted; repeat any earlier request that was not served",
                    topic);
        if (!send_copies(client, topic, bytes_of(""), served - end, error))
            return false;
    }
    return send_copies(client, topic, request, 1, error);
}

bool kafka_add_request(const SinkConfig *config, const char *topic, Bytes request, int64_t served,
                       Error *error)
{
    KafkaClient *client = kafka_open_plain_producer(config, error);
    bool ok = client != NULL && add_request(client, topic, request, served, error);

    kafka_close(client);
    return ok;
}

/*
 * A topic that is missing is empty. The daemon then starts again from offset 0, so believing that
 * wrongly would serve every old request a second time, with its truncate.
 */
static bool find_end_patiently(KafkaClient *client, const char *topic, int64_t *end, Error *error)
{
    TopicShape shape;

    *end = 0;
    if (!kafka_find_topic_surely(client, topic, &shape, error))
        return false;
    return shape.partitions == 0 ||
           kafka_await_offset(client, topic, 0, RD_KAFKA_OFFSET_END, end, error);
}

bool kafka_count_requests(KafkaClient *client, const char *topic, int64_t *end, Error *error)
{
    rd_kafka_resp_err_t code;
    bool missing;

    /* A client's first count may have to connect, and a first start depends on it. */
    if (!client->has_counted) {
        client->has_counted = find_end_patiently(client, topic, end, error);
        return client->has_counted;
    }
    code = kafka_find_offset(client, topic, 0, RD_KAFKA_OFFSET_END, COUNT_TIMEOUT, end);
    if (code == RD_KAFKA_RESP_ERR_NO_ERROR)
        return true;
    /* Fetching the metadata also stops older librdkafkas from asking a former leader. */
    if (code != RD_KAFKA_RESP_ERR__TIMED_OUT &&
        kafka_broker_denies(client, topic, COUNT_TIMEOUT, &missing, error) && missing)
        return find_end_patiently(client, topic, end, error);
    return kafka_fail(client, code, error, "cannot look into \"%s\"", topic);
}

static bool read_requests(KafkaLog *log, int64_t *offset, Error *error)
{
    int64_t first;
    int64_t end;

    if (!kafka_await_offset(log->reader, log->topic, 0, RD_KAFKA_OFFSET_BEGINNING, &first, error) ||
        !kafka_await_offset(log->reader, log->topic, 0, RD_KAFKA_OFFSET_END, &end, error))
        return false;
    if (*offset >= end)
        return true;
    if (*offset < first)
        log_warning("Kafka has deleted %" PRId64 " snapshot requests from topic \"%s\" before they "
                    "were served; run `walferry snapshot` again",
                    first - *offset, log->topic);
    else
        first = *offset;
    if (first < end && !kafka_log_read(log, first, end, error))
        return false;
    *offset = end;
    return true;
}

bool kafka_read_requests(const SinkConfig *config, const char *topic, int64_t *offset,
                         StateVisitor visit, void *context, Error *error)
{
    KafkaLog log = {kafka_open_reader(config, error), topic, visit, .context = context};
    bool ok = log.reader != NULL && read_requests(&log, offset, error);

    kafka_close(log.reader);
    return ok;
}
