/* The operations of the Kafka sink that are the same for either sink.delivery. */
#include "sink/kafka_sink.h"

#include <stdlib.h>

#include "config/topics.h"
#include "sink/kafka_requests.h"

enum { QUICK_SURVEY_TIMEOUT = 3000 };

static bool open_reader(KafkaSink *sink, Error *error)
{
    if (sink->reader == NULL)
        sink->reader = kafka_open_reader(sink->config, error);
    return sink->reader != NULL;
}

static bool find_data(Sink *base, bool (*is_ours)(const SinkConfig *, const char *), char **topic,
                      Error *error)
{
    KafkaSink *sink = (KafkaSink *)base;
    const rd_kafka_metadata_t *metadata;
    bool holds = false;
    bool ok = true;

    *topic = NULL;
    if (!open_reader(sink, error) || (metadata = kafka_metadata(sink->reader, NULL, error)) == NULL)
        return false;
    for (int i = 0; ok && !holds && i < metadata->topic_cnt; i++) {
        if (is_ours(sink->config, metadata->topics[i].topic))
            ok = kafka_topic_holds_data(sink->reader, &metadata->topics[i], &holds, error);
        if (ok && holds)
            *topic = xstrdup(metadata->topics[i].topic);
    }
    rd_kafka_metadata_destroy(metadata);
    return ok;
}

static bool add_request(Sink *base, Bytes request, int64_t served, Error *error)
{
    KafkaSink *sink = (KafkaSink *)base;

    return kafka_add_request(sink->config, sink->requests_name, request, served, error);
}

static bool count_requests(Sink *base, int64_t *end_offset, Error *error)
{
    KafkaSink *sink = (KafkaSink *)base;

    if (sink->producer == NULL && !open_reader(sink, error))
        return false;
    return kafka_count_requests(sink->producer != NULL ? sink->producer : sink->reader,
                                sink->requests_name, end_offset, error);
}

static bool read_requests(Sink *base, int64_t *offset, StateVisitor visit, void *context,
                          Error *error)
{
    KafkaSink *sink = (KafkaSink *)base;

    return kafka_read_requests(sink->config, sink->requests_name, offset, visit, context, error);
}

static Topic *open_topic(Sink *base, const char *name, TopicKind kind, Error *error)
{
    return (Topic *)kafka_open_topic(&((KafkaSink *)base)->topics, name, kind, error);
}

static char *find_collision(Sink *base, const char *name)
{
    return kafka_find_collision(((KafkaSink *)base)->producer, name);
}

static bool prepare_topics(Sink *base, char *const *names, size_t count, bool create, Error *error)
{
    return kafka_prepare_topics(&((KafkaSink *)base)->topics, names, count, create, error);
}

static bool survey_topics(Sink *base, TopicSurvey *surveys, size_t count, Error *error)
{
    KafkaSink *sink = (KafkaSink *)base;

    /*
     * The survey before the first commit is needed to claim the pipeline, so it gets the full time.
     * A later one holds the stream up, and can be skipped.
     */
    return kafka_survey_topics(&sink->topics, surveys, count,
                               sink->has_committed ? QUICK_SURVEY_TIMEOUT : KAFKA_REQUEST_TIMEOUT,
                               error);
}

static void check_pointer(Sink *base, Topic *from, const Topic *pieces)
{
    kafka_check_pointer(&((KafkaSink *)base)->topics, (KafkaTopic *)from,
                        (const KafkaTopic *)pieces);
}

static bool take_over(Sink *base, Error *error)
{
    KafkaSink *sink = (KafkaSink *)base;

    return sink->guarantee->take_over(sink, error);
}

static bool send_record(Sink *base, const Record *record, int64_t *offset, Error *error)
{
    return ((KafkaSink *)base)->guarantee->send(base, record, offset, error);
}

static bool put_state(Sink *base, Bytes key, Bytes value, Error *error)
{
    return ((KafkaSink *)base)->guarantee->put_state(base, key, value, error);
}

static bool commit(Sink *base, bool is_renewal, Error *error)
{
    KafkaSink *sink = (KafkaSink *)base;
    bool ok = sink->guarantee->commit(sink, is_renewal, error);

    sink->has_committed = true;
    /* The reader's threads and sockets would idle for as long as the daemon runs. */
    kafka_close(sink->reader);
    sink->reader = NULL;
    sets_forget_records(&sink->sets);
    return ok;
}

static bool visit_state(void *context, Bytes key, Bytes value)
{
    KafkaSink *sink = context;

    sink->list_is_latest = bytes_equal(key, bytes_of(SPANS_KEY));
    if (sink->list_is_latest) {
        sink->committed_list.size = 0;
        buffer_add(&sink->committed_list, value.data, value.size);
    }
    return sets_take_record(&sink->sets, key, value);
}

static bool read_state(Sink *base, StateVisitor visit, void *context, bool *settled, Error *error)
{
    KafkaSink *sink = (KafkaSink *)base;
    KafkaLog *log = &sink->state_reader.log;

    log->on_progress = base->on_progress;
    log->progress_context = base->context;
    if (!open_reader(sink, error))
        return false;
    log->reader = sink->reader;
    log->visit = visit_state;
    log->context = sink;
    sink->sets.visit = visit;
    sink->sets.context = context;
    if (!kafka_read_state(&sink->state_reader, sink->proven_end, settled, error))
        return false;
    sets_finish_reading(&sink->sets);
    return sink->proven_end < 0 || sink->guarantee->check_predecessor == NULL ||
           sink->guarantee->check_predecessor(sink, error);
}

static void close_sink(Sink *base)
{
    KafkaSink *sink = (KafkaSink *)base;

    base->on_topic = NULL;
    if (sink->topics.producer != NULL)
        kafka_learn_from_failure(&sink->topics);
    sink->guarantee->close(sink);
    kafka_close_topics(&sink->topics);
    kafka_close(sink->producer);
    kafka_close(sink->reader);
    sets_free(&sink->sets);
    buffer_free(&sink->committed_list);
    free(sink->requests_name);
    free(sink->state_name);
    free(base->state_location);
    free(sink);
}

static const SinkOps kafka_ops = {
    .read_state = read_state,
    .find_data = find_data,
    .add_request = add_request,
    .count_requests = count_requests,
    .read_requests = read_requests,
    .take_over = take_over,
    .prepare_topics = prepare_topics,
    .survey_topics = survey_topics,
    .open_topic = open_topic,
    .find_collision = find_collision,
    .check_pointer = check_pointer,
    .send = send_record,
    .put_state = put_state,
    .commit = commit,
    .close = close_sink,
};

Sink *kafka_sink_open(const SinkConfig *config)
{
    KafkaSink *sink = xcalloc(1, sizeof(*sink));

    sink->config = config;
    sink->guarantee = is_at_least_once(config) ? &at_least_once : &exactly_once;
    sink->requests_name = xprintf("%s" SUFFIX_REQUESTS, config->topic_prefix);
    sink->state_name = xprintf("%s" SUFFIX_STATE, config->topic_prefix);
    sink->state_reader.log = (KafkaLog){.topic = sink->state_name};
    sink->proven_end = -1;
    sink->topics.sink = &sink->base;
    sink->base.ops = &kafka_ops;
    sink->base.state_location = xprintf("topic \"%s\"", sink->state_name);
    sink->base.keyed = true;
    return &sink->base;
}
