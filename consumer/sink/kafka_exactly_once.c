/*
 * Under sink.delivery = exactly_once, all that is sent between two commits, records and state
 * alike, is one Kafka transaction. So a read_committed subscriber sees a record if and only if the
 * stored position covers it.
 *
 * When a coordinator dies, Kafka can commit a transaction in only some of its partitions. So each
 * transaction lists its own records (kafka_spans.h), and a successor checks the last one and
 * finishes it (kafka_mend.c).
 *
 * For example, the stored position is 100. The daemon sends the rows up to 180, puts 180 into the
 * state, and commits, but the answer is lost. commit() fails, and the sink is closed. The next
 * sink's take_over() makes Kafka finish or abort that transaction, and the state then says which it
 * was. At 180 the rows are visible, and are skipped. At 100 they are aborted, and are sent again.
 */
#include <stdlib.h>

#include "kafka/failure.h"
#include "observe/log.h"
#include "service/signals.h"
#include "service/watchdog.h"
#include "sink/kafka_mend.h"
#include "sink/kafka_sink.h"

enum { FIRST_INIT_TIMEOUT = 4000, LAST_INIT_TIMEOUT = 16000, COURTESY_ABORT_TIMEOUT = 3000 };

/* Turns what a transactional call returned into an Error, and destroys it. NULL means success. */
static bool check_call(KafkaSink *sink, rd_kafka_error_t *failure, const char *doing, Error *error)
{
    if (failure == NULL)
        return true;
    sink->broken = true;
    log_debug("librdkafka: %s", rd_kafka_error_string(failure));
    (void)kafka_fail(sink->producer, rd_kafka_error_code(failure), error, "cannot %s", doing);
    rd_kafka_error_destroy(failure);
    return false;
}

static bool begin(KafkaSink *sink, Error *error)
{
    if (sink->producer->commits.resent)
        return fail(error, ERROR_TRANSIENT,
                    "a commit had to be sent to Kafka twice, and the first request could still end "
                    "a later transaction of this producer");
    pace_await_rest(&sink->pace);
    span_list_clear(&sink->transactions.spans);
    sink->transactions.is_open =
        check_call(sink, rd_kafka_begin_transaction(sink->producer->handle),
                   "begin a Kafka transaction", error);
    return sink->transactions.is_open;
}

static bool send_record(Sink *base, const Record *record, int64_t *offset, Error *error)
{
    KafkaSink *sink = (KafkaSink *)base;

    return (sink->transactions.is_open || begin(sink, error)) &&
           kafka_send(sink, record, &sink->transactions.spans, offset, error);
}

static bool send_state(void *context, Bytes key, Bytes value, Error *error)
{
    KafkaSink *sink = context;

    return send_record(&sink->base, &(Record){sink->state_topic, .key = key, .value = value}, NULL,
                       error);
}

/* If the predecessor has left a set, the first transaction begins by ending that. */
static bool put_state(Sink *base, Bytes key, Bytes value, Error *error)
{
    KafkaSink *sink = (KafkaSink *)base;

    return (!sets_hold_state(&sink->sets) ||
            sets_end(&sink->sets, sink->proven_end, send_state, sink, error)) &&
           send_state(sink, key, value, error);
}

/*
 * Every record is delivered first, because librdkafka's own flush inside a commit would wait out
 * its timeout after a refusal. The commit is then one call, as librdkafka mixes up its phases if
 * one is resumed.
 *
 * The call waits until a coordinator that has died is replaced, and has asked the new one too. The
 * old one may have decided to commit without telling any replica, and if it restarts early it acts
 * on that decision in the partitions that it can reach. Giving up would make the next producer
 * abort the same transaction in the other partitions.
 */
static bool end_transaction(Sink *base, Error *error)
{
    KafkaSink *sink = (KafkaSink *)base;
    Millis timeout = millis_min(base->max_open * 2, KAFKA_FAILOVER_TIME);
    int64_t began;
    bool ok;

    /* Full batches leave by themselves, and librdkafka would spin if they were flushed. */
    if (sink->producer->undelivered > ONE_BATCH && !kafka_drain(sink, ONE_BATCH, error))
        return false;
    began = clock_micros();
    if (!kafka_drain(sink, 0, error))
        return false;
    sink->transactions.is_open = false;
    watchdog_excuse(timeout);
    ok = check_call(sink, rd_kafka_commit_transaction(sink->producer->handle, (int)timeout),
                    "commit to Kafka", error);
    pace_note_commit(&sink->pace, began);
    return ok;
}

/* A transaction that holds only the state is in one partition, so it cannot be torn. */
static bool put_spans(KafkaSink *sink, Error *error)
{
    Buffer value = {0};
    bool ok = true;

    if (span_list_count(&sink->transactions.spans) < 2)
        return true;
    /* This wait is needed only for a partition that this producer has not written to before. */
    if (!span_list_is_located(&sink->transactions.spans) && !kafka_drain(sink, 0, error))
        return false;
    span_list_locate(&sink->transactions.spans);
    if (!span_list_is_located(&sink->transactions.spans))
        return fail(error, ERROR_TRANSIENT, "Kafka did not say where a record was stored");
    span_list_pack(&sink->transactions.spans, &value);
    if (strlen(SPANS_KEY) + value.size <= sink->state_topic->max_record) {
        ok = put_state(&sink->base, bytes_of(SPANS_KEY), buffer_bytes(&value), error);
    } else if (!sink->transactions.warned_of_spans) {
        sink->transactions.warned_of_spans = true;
        log_warning("a commit has too many partitions to list in one record of %s, so it would go "
                    "unnoticed if Kafka committed only a part of it",
                    sink->base.state_location);
    }
    buffer_free(&value);
    return ok;
}

static bool commit(KafkaSink *sink, bool is_renewal, Error *error)
{
    (void)is_renewal; /* Compaction removes what a renewal has replaced. */
    return put_spans(sink, error) && end_transaction(&sink->base, error);
}

static bool abort_transaction(KafkaSink *sink, Millis timeout, Error *error)
{
    sink->transactions.is_open = false;
    watchdog_excuse(timeout);
    return check_call(sink, rd_kafka_abort_transaction(sink->producer->handle, (int)timeout),
                      "abort a Kafka transaction", error);
}

static bool abort_patiently(Sink *base, Error *error)
{
    KafkaSink *sink = (KafkaSink *)base;

    /* An abort drops the records that have not left yet, and their partitions get no marker. */
    return kafka_drain(sink, 0, error) && abort_transaction(sink, KAFKA_REQUEST_TIMEOUT, error);
}

/*
 * A handle that began while the brokers were coming up can keep waiting for one of them after the
 * others are ready. So the first attempt is short, and each later one has a new handle.
 */
static bool start_transactions(KafkaSink *sink, Error *error)
{
    for (int timeout = FIRST_INIT_TIMEOUT;; timeout *= 2) {
        sink->producer = kafka_open_producer(sink->config, error);
        if (sink->producer == NULL)
            return false;
        watchdog_excuse(timeout);
        if (check_call(sink, rd_kafka_init_transactions(sink->producer->handle, timeout),
                       "start Kafka transactions", error))
            break;
        if (error->kind != ERROR_TRANSIENT || !check_not_stopped(error))
            return false;
        (void)error_advise(error, ERROR_TRANSIENT, "%s",
                           sink->producer->failure == RD_KAFKA_RESP_ERR_CONCURRENT_TRANSACTIONS
                               ? "Kafka is still ending the previous transaction, which can take "
                                 "the brokers' request.timeout.ms after one of them has failed"
                               : "if this lasts, check that there are as many brokers as "
                                 "transaction.state.log.replication.factor asks for");
        if (timeout >= LAST_INIT_TIMEOUT)
            return false;
        log_info("%s; retrying", error->message);
        kafka_close(sink->producer);
    }
    return kafka_start_sending(sink, error);
}

/*
 * Fencing ends the predecessor's writes, but does not show where they end. After a power cut, a
 * leader serves only what it remembers as replicated, which can be seconds short of what it has
 * acknowledged. Resuming from there would publish those seconds again.
 *
 * So this appends a record to the state. Its acknowledgement proves that everything before it is
 * replicated, and the next reading of the state goes on up to its offset. Only the offset is
 * wanted, so the record is aborted, and no reader ever sees it.
 */
static bool take_over(KafkaSink *sink, Error *error)
{
    Record fence = {.key = bytes_of(FENCE_KEY), .value = bytes_of("")};

    if (sink->reader != NULL && features_lack_transactions(&sink->reader->features))
        return fail_without_transactions(error);
    if (!start_transactions(sink, error))
        return false;
    fence.topic = sink->state_topic;
    return send_record(&sink->base, &fence, &sink->proven_end, error) &&
           abort_patiently(&sink->base, error);
}

/* A predecessor that has left a set had no transaction that could be torn. */
static bool check_predecessor(KafkaSink *sink, Error *error)
{
    if (!sink->transactions.has_checked)
        sink->transactions.has_checked =
            sets_hold_state(&sink->sets) ||
            kafka_mend(&(Mender){.sink = &sink->base,
                                 .producer = sink->producer,
                                 .state = &sink->state_reader.log,
                                 .state_end = sink->proven_end,
                                 .committed_list = buffer_bytes(&sink->committed_list),
                                 .list_is_latest = sink->list_is_latest,
                                 .commit = end_transaction,
                                 .abort = abort_patiently},
                       error);
    return sink->transactions.has_checked;
}

/* An abort spares subscribers the wait for the successor, or for the broker's timeout. */
static void close_transactions(KafkaSink *sink)
{
    Error error;

    if (sink->transactions.is_open && !sink->broken &&
        !abort_transaction(sink, COURTESY_ABORT_TIMEOUT, &error))
        log_debug("%s", error.message);
    span_list_free(&sink->transactions.spans);
}

const Guarantee exactly_once = {take_over, check_predecessor, send_record, put_state,
                                commit,    close_transactions};
