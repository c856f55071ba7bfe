/*
 * Kafka can tear a transaction. A coordinator is killed after it has decided to commit, and before
 * another replica has that decision. If it restarts before the controller has missed it, it writes
 * commit markers to the partitions that it can reach. Its successor knows the transaction only as
 * open, and aborts it in the others.
 *
 * A coordinator also writes no marker to a partition that has no leader. The records there stay
 * open, and the producer's next marker in that partition decides their fate. So an abort can take
 * the records of the commit before it along.
 *
 * This file therefore checks a predecessor's last commit, and then the transaction that followed
 * it. The last record of each lists its spans. Each span is in one of these states:
 *
 *   unseen      A subscriber sees no record from the span's beginning on.
 *   open        A transaction is open in the partition, despite the fencing. It is then ended.
 *   committed   The first record that a subscriber sees there is the span's.
 *   aborted     The span is unseen, and all of its records can still be read.
 *   unknown     Its records are gone, or are mixed with another producer's.
 *
 * If any span is committed, then all records had been delivered and the commit had been asked for.
 * So each aborted span is copied to the end of its partition, in a transaction of its own. The
 * invariant is that nothing else is written until every span is committed. A copy thus makes its
 * span committed, and the next daemon can go on with a repair that was cut short. The state's span
 * is copied last, because a newer state ends the search for the list.
 *
 * For example, rows 1 to 3 went to partitions 0 to 2 of a topic, with the position after row 3.
 * Partition 0 was committed, and the rest were aborted. Resuming from the stored position would
 * repeat row 1. Instead rows 2 and 3 and the position are copied, and the pipeline starts again.
 */
#include "sink/kafka_mend.h"

#include <inttypes.h>
#include <stdlib.h>

#include "kafka/failure.h"
#include "observe/log.h"
#include "service/signals.h"
#include "sink/kafka_spans.h"

#define TORN "Kafka committed only a part of a transaction when one of its brokers failed"

enum { POLL_SLICE = 100, SUSPECT_SILENCE = 2000, SLOWEST_LINK = 35 /* bytes in a millisecond */ };

typedef enum Fate { FATE_UNSEEN, FATE_OPEN, FATE_COMMITTED, FATE_ABORTED, FATE_UNKNOWN } Fate;

typedef enum ListKind {
    UNFINISHED_COMMIT,
    LATEST_COMMIT,
    EARLIER_COMMIT /* Only commits of the state have followed it, perhaps for a long time. */
} ListKind;

/* A probe is one span, and what has been learnt of it. */
typedef struct Probe {
    const char *topic;
    const Walferry__V1__Span *span;
    int64_t end; /* of its partition */
    Fate fate;

    /* These belong to the current scan. */
    rd_kafka_topic_t *handle; /* NULL unless the partition is being read */
    uint64_t count;
    uint64_t size;
} Probe;

typedef enum Purpose {
    FIND_COMMITTED, /* makes unseen spans committed, open or unknown */
    TOUCH_OPEN,     /* sends a record to each open span's partition, and makes it unseen */
    FIND_ABORTED,   /* makes unseen spans aborted or unknown */
    COPY_ABORTED    /* sends the records of an aborted span, and makes it committed */
} Purpose;

/* A scan reads many partitions at once, so that its time does not grow with their number. */
typedef struct Scan {
    const Mender *mender;
    KafkaClient *reader;
    Purpose purpose;
    Probe *probes; /* sorted */
    size_t count;
    size_t reading;
    uint64_t size_behind; /* of the records that follow these spans, and come in the same fetches */
} Scan;

static int compare_probes(const void *left, const void *right)
{
    const Probe *a = left;
    const Probe *b = right;
    int order = strcmp(a->topic, b->topic);

    if (order != 0)
        return order;
    return (a->span->partition > b->span->partition) - (a->span->partition < b->span->partition);
}

static size_t count_fate(const Scan *scan, Fate fate)
{
    size_t count = 0;

    for (size_t i = 0; i < scan->count; i++)
        count += scan->probes[i].fate == fate;
    return count;
}

static Probe *find_own_topic(const Scan *scan, const char *suffix)
{
    char *name = xprintf("%s%s", scan->mender->producer->config->topic_prefix, suffix);
    Probe *found = NULL;

    for (size_t i = 0; i < scan->count; i++) {
        if (strcmp(scan->probes[i].topic, name) == 0)
            found = &scan->probes[i];
    }
    free(name);
    return found;
}

/* Retention may have removed the marker at which a span begins, and kept the span's records. */
static bool start_reading(Scan *scan, Probe *probe, rd_kafka_queue_t *queue, Error *error)
{
    rd_kafka_t *handle = scan->reader->handle;
    rd_kafka_topic_conf_t *conf = allocated(rd_kafka_default_topic_conf_dup(handle));
    rd_kafka_topic_t *topic;

    if (rd_kafka_topic_conf_set(conf, "auto.offset.reset", "earliest", NULL, 0) != RD_KAFKA_CONF_OK)
        abort(); /* every version has this property */
    topic = rd_kafka_topic_new(handle, probe->topic, conf);
    if (topic == NULL || rd_kafka_consume_start_queue(topic, probe->span->partition,
                                                      probe->span->from, queue) != 0) {
        rd_kafka_resp_err_t code = rd_kafka_last_error();

        if (topic != NULL)
            rd_kafka_topic_destroy(topic);
        return kafka_fail(scan->reader, code, error, "cannot read \"%s\"", probe->topic);
    }
    probe->handle = topic;
    probe->count = probe->size = 0;
    scan->reading++;
    return true;
}

static void stop_reading(Scan *scan, Probe *probe, Fate fate)
{
    /* This fails only for a partition that is not being read. */
    (void)rd_kafka_consume_stop(probe->handle, probe->span->partition);
    rd_kafka_topic_destroy(probe->handle);
    probe->handle = NULL;
    probe->fate = fate;
    scan->reading--;
}

static bool send_copy(const Scan *scan, const Probe *probe, const rd_kafka_message_t *message,
                      Error *error)
{
    Sink *sink = scan->mender->sink;
    Headers headers = {0};
    Record record = {.topic = sink->ops->open_topic(sink, probe->topic, TOPIC_DATA, error),
                     .partition = message->partition,
                     .key = {message->key, message->key_len},
                     .value = {message->payload, message->len},
                     .headers = &headers};
    rd_kafka_headers_t *original;
    rd_kafka_resp_err_t code = rd_kafka_message_headers(message, &original);
    bool ok;

    if (record.topic == NULL)
        return false;
    if (record.partition >= record.topic->partitions)
        return fail(error, ERROR_TRANSIENT, "the brokers disagree on the partitions of \"%s\"",
                    probe->topic);
    if (code != RD_KAFKA_RESP_ERR_NO_ERROR && code != RD_KAFKA_RESP_ERR__NOENT)
        return kafka_fail(scan->reader, code, error, "cannot read \"%s\"", probe->topic);
    for (size_t i = 0; code == RD_KAFKA_RESP_ERR_NO_ERROR; i++) {
        const char *name;
        const void *value;
        size_t size;

        code = rd_kafka_header_get_all(original, i, &name, &value, &size);
        if (code == RD_KAFKA_RESP_ERR_NO_ERROR && value == NULL)
            headers_add_null(&headers, bytes_of(name));
        else if (code == RD_KAFKA_RESP_ERR_NO_ERROR)
            buffer_add(headers_add(&headers, bytes_of(name)), value, size);
    }
    /* An outbox's message can have its row's time, which must not be lost. */
    record.time = rd_kafka_message_timestamp(message, NULL);
    record.time = record.time > 0 ? record.time : 0;
    ok = sink->ops->send(sink, &record, NULL, error);
    headers_free(&headers);
    return ok;
}

static bool take_record(Scan *scan, Probe *probe, const rd_kafka_message_t *message, Error *error)
{
    const Walferry__V1__Span *span = probe->span;
    Bytes key = {message->key, message->key_len};
    Bytes value = {message->payload, message->len};

    if (message->offset < span->from)
        return true;
    probe->count++;
    probe->size += key.size + value.size;
    if (scan->purpose == TOUCH_OPEN) {
        if (!send_copy(scan, probe, message, error))
            return false;
        stop_reading(scan, probe, FATE_UNSEEN);
        return true;
    }
    if ((probe->count == 1 && span_crc32(key, value) != span->first_crc32) ||
        (probe->count == span->count && probe->size != span->size))
        stop_reading(scan, probe, FATE_UNKNOWN);
    else if (scan->purpose == FIND_COMMITTED)
        stop_reading(scan, probe, FATE_COMMITTED);
    else if (scan->purpose == COPY_ABORTED && !send_copy(scan, probe, message, error))
        return false;
    else if (probe->count == span->count)
        stop_reading(scan, probe, scan->purpose == COPY_ABORTED ? FATE_COMMITTED : FATE_ABORTED);
    return true;
}

static bool take_message(Scan *scan, const rd_kafka_message_t *message, Error *error)
{
    Probe wanted = {.topic = message->rkt != NULL ? rd_kafka_topic_name(message->rkt) : "",
                    .span = &(Walferry__V1__Span){.partition = message->partition}};
    Probe *probe = bsearch(&wanted, scan->probes, scan->count, sizeof(Probe), compare_probes);

    if (probe == NULL || probe->handle == NULL)
        return true;
    switch (message->err) {
    case RD_KAFKA_RESP_ERR_NO_ERROR:
        return take_record(scan, probe, message, error);
    case RD_KAFKA_RESP_ERR__PARTITION_EOF:
        /* A leader that has just restarted can report an end that is short of the true one. */
        if (message->offset >= probe->end)
            stop_reading(scan, probe, scan->purpose == FIND_COMMITTED ? FATE_UNSEEN : FATE_UNKNOWN);
        return true;
    case RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED:
        log_warning("cannot check that the last commit to \"%s\" is whole; grant this user Read on "
                    "that topic",
                    probe->topic);
        stop_reading(scan, probe, FATE_UNKNOWN);
        return true;
    default:
        return kafka_fail(scan->reader, message->err, error, "cannot read \"%s\"", probe->topic);
    }
}

/* A reader downloads aborted records without a sign of progress, so each byte earns it time. */
static Millis patience_of(const Scan *scan)
{
    Millis patience = KAFKA_REQUEST_TIMEOUT + (uint32_t)(scan->size_behind / SLOWEST_LINK);

    for (size_t i = 0; i < scan->count; i++) {
        if (scan->probes[i].handle != NULL)
            patience += (uint32_t)(scan->probes[i].span->size / SLOWEST_LINK);
    }
    return patience;
}

static bool fail_to_hear(const Scan *scan, Error *error)
{
    const Probe *probe = scan->probes;

    while (probe->handle == NULL)
        probe++;
    return fail(error, ERROR_TRANSIENT,
                "cannot check that the last commit is whole in partition %" PRId32
                " of \"%s\": its broker does not answer",
                probe->span->partition, probe->topic);
}

/* For a reader of committed records, a partition ends at its first open transaction. */
static void find_open_spans(Scan *scan)
{
    for (Probe *probe = scan->probes; probe < scan->probes + scan->count; probe++) {
        int64_t stable_end;

        if (probe->handle == NULL)
            continue;
        if (kafka_find_offset(scan->reader, probe->topic, probe->span->partition,
                              RD_KAFKA_OFFSET_END, SUSPECT_SILENCE,
                              &stable_end) != RD_KAFKA_RESP_ERR_NO_ERROR)
            return;
        if (stable_end < probe->end)
            stop_reading(scan, probe, FATE_OPEN);
    }
}

static bool take_messages(Scan *scan, rd_kafka_queue_t *queue, Error *error)
{
    const Sink *sink = scan->mender->sink;
    Millis heard_at = clock_now();
    Millis asked_at = heard_at;
    bool ok = true;

    while (ok && scan->reading > 0) {
        rd_kafka_message_t *message = rd_kafka_consume_queue(queue, POLL_SLICE);

        if (message != NULL) {
            ok = take_message(scan, message, error);
            rd_kafka_message_destroy(message);
            asked_at = heard_at = clock_now();
        } else if (clock_now() - heard_at >= patience_of(scan)) {
            return fail_to_hear(scan, error);
        } else if (scan->purpose == FIND_COMMITTED && clock_now() - asked_at >= SUSPECT_SILENCE) {
            find_open_spans(scan);
            asked_at = clock_now();
        }
        ok = ok && check_not_stopped(error) &&
             (sink->on_progress == NULL || sink->on_progress(sink->context, error));
    }
    return ok;
}

static bool run_scan(Scan *scan, KafkaClient *reader, Purpose purpose, Error *error)
{
    static const Fate wanted[] = {[FIND_COMMITTED] = FATE_UNSEEN,
                                  [TOUCH_OPEN] = FATE_OPEN,
                                  [FIND_ABORTED] = FATE_UNSEEN,
                                  [COPY_ABORTED] = FATE_ABORTED};
    rd_kafka_queue_t *queue = allocated(rd_kafka_queue_new(reader->handle));
    bool ok = true;

    scan->reader = reader;
    scan->purpose = purpose;
    for (size_t i = 0; ok && i < scan->count; i++) {
        if (scan->probes[i].fate == wanted[purpose])
            ok = start_reading(scan, &scan->probes[i], queue, error);
    }
    /* Fetching the metadata spares each new topic handle a wait for librdkafka's own timer. */
    if (ok && purpose != COPY_ABORTED) {
        const rd_kafka_metadata_t *metadata = kafka_metadata(reader, NULL, error);

        ok = metadata != NULL;
        if (ok)
            rd_kafka_metadata_destroy(metadata);
    }
    ok = ok && take_messages(scan, queue, error);
    for (size_t i = 0; i < scan->count; i++) {
        if (scan->probes[i].handle != NULL)
            stop_reading(scan, &scan->probes[i], FATE_UNKNOWN);
    }
    rd_kafka_queue_destroy(queue);
    return ok;
}

/* A span stays unseen if its partition is long enough to hold it. */
static bool find_ends(Scan *scan, Error *error)
{
    Sink *sink = scan->mender->sink;
    TopicSurvey *surveys = xcalloc(scan->count, sizeof(*surveys));
    bool ok;

    for (size_t i = 0; i < scan->count; i++) {
        surveys[i].name = scan->probes[i].topic;
        surveys[i].partition = scan->probes[i].span->partition;
    }
    ok = sink->ops->survey_topics(sink, surveys, scan->count, error);
    for (size_t i = 0; ok && i < scan->count; i++) {
        const TopicSurvey *survey = &surveys[i];
        Probe *probe = &scan->probes[i];
        bool is_gone = survey->result == SURVEY_DELETED ||
                       (survey->result == SURVEY_FOUND && survey->partition >= survey->partitions);

        probe->end = survey->end_offset;
        if (probe->end < 0 && !is_gone)
            ok = kafka_await_offset(scan->mender->producer, survey->name, survey->partition,
                                    RD_KAFKA_OFFSET_END, &probe->end, error);
        if (probe->end <= probe->span->from)
            probe->fate = FATE_UNKNOWN;
    }
    free(surveys);
    return ok;
}

static bool copy_span(const Scan *all, Probe *probe, Error *error)
{
    const Mender *mender = all->mender;
    Scan scan = {.mender = mender, .probes = probe, .count = 1, .size_behind = all->size_behind};

    if (!run_scan(&scan, all->reader, COPY_ABORTED, error))
        return false;
    if (probe->fate != FATE_COMMITTED)
        return fail(error, ERROR_TRANSIENT, "records of \"%s\" disappeared while they were copied",
                    probe->topic);
    return mender->commit(mender->sink, error);
}

/*
 * The state's span decides whether the pipeline sends the transaction again. If that span is not
 * committed and another cannot be copied, then repeating changes is better than losing them. Pieces
 * count as such, because a stub names their offset: after a copy, only the first stub is right.
 */
static bool finish_transaction(Scan *scan, Error *error)
{
    Probe *state = find_own_topic(scan, SUFFIX_STATE);
    const Probe *pieces = find_own_topic(scan, SUFFIX_LARGE);
    bool pieces_move = pieces != NULL && pieces->fate == FATE_ABORTED;
    bool has_copies = count_fate(scan, FATE_ABORTED) > 0;

    if (state == NULL ||
        (state->fate != FATE_COMMITTED && (pieces_move || count_fate(scan, FATE_UNKNOWN) > 0))) {
        log_warning(TORN ", and the other part cannot be copied; the transaction is sent again, so "
                         "subscribers get some of its changes twice");
        return true;
    }
    if (pieces_move)
        log_warning(TORN ", and the pieces in \"%s\" have to move; if a large record then fails "
                         "its checksum, run `walferry snapshot` for its table",
                    pieces->topic);
    for (size_t i = 0; i < scan->count; i++) {
        Probe *probe = &scan->probes[i];

        if (probe->fate == FATE_UNKNOWN)
            log_warning("the last commit had %" PRIu64 " records for \"%s\" that cannot be found, "
                        "so they may be lost; unless subscribers have them, run `walferry "
                        "snapshot` for its tables",
                        probe->span->count, probe->topic);
        if (probe != state && probe->fate == FATE_ABORTED && !copy_span(scan, probe, error))
            return false;
    }
    if (state->fate == FATE_ABORTED && !copy_span(scan, state, error))
        return false;
    return !has_copies || fail(error, ERROR_TRANSIENT,
                               TORN ", and the other part has now been published; a command that "
                                    "has ended here must be run again");
}

/*
 * Only a transaction that writes to a partition gets a marker there. What it writes is a copy of a
 * record, so that readers of uncommitted records meet nothing that they cannot decode.
 */
static bool end_open_spans(Scan scan, KafkaClient *uncommitted, bool commits, Error *error)
{
    const Mender *mender = scan.mender;
    size_t unseen = count_fate(&scan, FATE_UNSEEN);

    if (count_fate(&scan, FATE_OPEN) == 0)
        return true;
    return run_scan(&scan, uncommitted, TOUCH_OPEN, error) &&
           (count_fate(&scan, FATE_UNSEEN) == unseen ||
            (commits ? mender->commit : mender->abort)(mender->sink, error));
}

/*
 * Open spans are aborted, because a commit would show the copied record too. Committed pieces are
 * the exception: they must keep their offsets, and no stub names the spare one. This always fails,
 * so that the next attempt examines the spans afresh.
 */
static bool close_open_spans(const Scan *all, ListKind kind, KafkaClient *uncommitted, Error *error)
{
    const Probe *open = all->probes;
    Scan pieces = *all;

    while (open->fate != FATE_OPEN)
        open++;
    pieces.probes = find_own_topic(all, SUFFIX_LARGE);
    pieces.count = pieces.probes != NULL && kind != UNFINISHED_COMMIT;
    return end_open_spans(pieces, uncommitted, true, error) &&
           end_open_spans(*all, uncommitted, false, error) &&
           fail(error, ERROR_TRANSIENT,
                "a transaction was left open in partition %" PRId32 " of \"%s\", and Kafka has "
                "been asked to end it; if this recurs, run `kafka-transactions.sh find-hanging`",
                open->span->partition, open->topic);
}

static uint64_t size_of_list(const Walferry__V1__Stored *list)
{
    uint64_t size = 0;

    for (size_t i = 0; list != NULL && i < list->n_spans; i++) {
        for (size_t j = 0; j < list->spans[i]->n_partitions; j++)
            size += list->spans[i]->partitions[j]->size;
    }
    return size;
}

static bool examine(const Mender *mender, const Walferry__V1__Stored *list, ListKind kind,
                    uint64_t size_behind, KafkaClient *uncommitted, Error *error)
{
    Buffer probes = {0};
    Scan scan = {.mender = mender, .size_behind = size_behind};
    Probe *state;
    bool ok;

    for (size_t i = 0; i < list->n_spans; i++) {
        for (size_t j = 0; j < list->spans[i]->n_partitions; j++) {
            Probe probe = {.topic = list->spans[i]->topic, .span = list->spans[i]->partitions[j]};

            buffer_add(&probes, &probe, sizeof(probe));
            scan.count++;
        }
    }
    if (scan.count == 0)
        return true;
    scan.probes = (Probe *)probes.data;
    qsort(scan.probes, scan.count, sizeof(Probe), compare_probes);
    /* Compaction may have thinned the state's span, but a committed list vouches for it. */
    state = find_own_topic(&scan, SUFFIX_STATE);
    if (kind != UNFINISHED_COMMIT && state != NULL)
        state->fate = FATE_COMMITTED;
    ok = find_ends(&scan, error) && run_scan(&scan, mender->state->reader, FIND_COMMITTED, error);
    if (ok && count_fate(&scan, FATE_OPEN) > 0)
        ok = close_open_spans(&scan, kind, uncommitted, error);
    /* Retention may have removed an earlier commit's spans, so only aborted ones count there. */
    if (ok && count_fate(&scan, FATE_COMMITTED) > 0 && count_fate(&scan, FATE_UNSEEN) > 0)
        ok = run_scan(&scan, uncommitted, FIND_ABORTED, error) &&
             ((kind == EARLIER_COMMIT && count_fate(&scan, FATE_ABORTED) == 0) ||
              finish_transaction(&scan, error));
    buffer_free(&probes);
    return ok;
}

static bool keep_latest_list(void *context, Bytes key, Bytes value)
{
    Walferry__V1__Stored **list = context;

    if (bytes_equal(key, bytes_of(SPANS_KEY))) {
        walferry__v1__stored__free_unpacked(*list, NULL);
        *list = walferry__v1__stored__unpack(NULL, value.size, value.data);
    }
    return true;
}

bool kafka_mend(const Mender *mender, Error *error)
{
    const KafkaLog *state = mender->state;
    Walferry__V1__Stored *committed = NULL;
    Walferry__V1__Stored *unfinished = NULL;
    KafkaLog tail = *state;
    bool ok;

    /*
     * A whole commit leaves one marker after its records. A torn one leaves a second marker or
     * aborted records, because the abort reaches the state's partition in either case.
     */
    if (state->after_latest == 0 || mender->state_end <= state->after_latest + 1)
        return true;
    if (mender->committed_list.size > 0)
        committed = walferry__v1__stored__unpack(NULL, mender->committed_list.size,
                                                 mender->committed_list.data);
    tail.reader = kafka_open_uncommitted_reader(mender->producer->config, error);
    tail.visit = keep_latest_list;
    tail.context = (void *)&unfinished;
    ok = tail.reader != NULL &&
         kafka_log_read(&tail, state->after_latest, mender->state_end, error) &&
         (committed == NULL ||
          examine(mender, committed, mender->list_is_latest ? LATEST_COMMIT : EARLIER_COMMIT,
                  size_of_list(unfinished), tail.reader, error)) &&
         (unfinished == NULL ||
          examine(mender, unfinished, UNFINISHED_COMMIT, 0, tail.reader, error));
    walferry__v1__stored__free_unpacked(committed, NULL);
    walferry__v1__stored__free_unpacked(unfinished, NULL);
    kafka_close(tail.reader);
    return ok;
}
