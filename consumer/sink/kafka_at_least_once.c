/*
 * Under sink.delivery = at_least_once there is no Kafka transaction, and a subscriber sees each
 * record as soon as it is stored. A commit waits for the records, then for the state's pieces, and
 * then for its head (kafka_sets.h). So the stored position never covers a record that is missing.
 *
 * A partition never has a gap either: a record is stored only after all that were sent there before
 * it. A subscriber that drops whatever is not above the highest identity so far relies on that.
 *
 * Nothing fences a predecessor. But this sink is meant to be the state's only writer, so it knows
 * the offset that each of its records must get, and a commit fails if one gets another.
 *
 * For example, the stored position is 100, and the daemon is killed when the rows up to 180 have
 * reached some partitions. The successor sends all of them again, with the same identities.
 */
#include <stdlib.h>

#include "observe/log.h"
#include "sink/kafka_sink.h"

/* A set is renewed once its changes outgrow both this and the state itself. */
enum { LEAST_CHANGES_FOR_RENEWAL = 1024 * 1024 };

static bool send_record(Sink *base, const Record *record, int64_t *offset, Error *error)
{
    return kafka_send((KafkaSink *)base, record, NULL, offset, error);
}

static bool send_state(void *context, Bytes key, Bytes value, Error *error)
{
    KafkaSink *sink = context;

    sink->set.next_offset++;
    return send_record(&sink->base, &(Record){sink->state_topic, .key = key, .value = value}, NULL,
                       error);
}

/* Waits for the state's records, and checks that they directly follow this sink's earlier ones. */
static bool await_state(KafkaSink *sink, Error *error)
{
    const KafkaTopic *topic = (const KafkaTopic *)sink->state_topic;

    if (!kafka_drain(sink, 0, error))
        return false;
    if (topic->last_offset + 1 == sink->set.next_offset)
        return true;
    if (topic->last_offset < 0)
        return fail(error, ERROR_TRANSIENT, "Kafka did not say where the state was stored");
    return fail(error, ERROR_TRANSIENT, "another process has written to %s%s",
                sink->base.state_location,
                sink->producer->is_idempotent ? "" : ", or Kafka has stored a record twice");
}

static bool put_state(Sink *base, Bytes key, Bytes value, Error *error)
{
    SetWriter *set = &((KafkaSink *)base)->set;

    (void)error;
    if (bytes_equal(key, bytes_of(POSITION_KEY))) {
        set->head.size = 0;
        buffer_add(&set->head, value.data, value.size);
    } else {
        set_add_entry(&set->entries, key, value);
    }
    return true;
}

static bool store_pieces(KafkaSink *sink, uint64_t claim, Error *error)
{
    SetWriter *set = &sink->set;
    size_t room = sink->state_topic->max_record / 2;

    for (size_t done = 0; done < set->entries.size; done += room) {
        size_t left = set->entries.size - done;

        if (!send_state(sink, bytes_of(set_piece_key(claim, set->end++).text),
                        (Bytes){set->entries.data + done, left < room ? left : room}, error))
            return false;
    }
    buffer_reset(&set->entries);
    return await_state(sink, error);
}

static bool store_head(KafkaSink *sink, uint64_t claim, Error *error)
{
    SetWriter *set = &sink->set;
    size_t position_size = set->head.size;
    bool ok;

    set_add_head(&set->head, set->first, set->end);
    ok = send_state(sink, bytes_of(set_head_key(claim).text), buffer_bytes(&set->head), error);
    set->head.size = position_size;
    return ok && await_state(sink, error);
}

/* A renewal replaces the set's earlier pieces, and the first one also all that was read. */
static bool remove_replaced(KafkaSink *sink, uint64_t claim, uint64_t earlier_first, Error *error)
{
    for (uint64_t number = earlier_first; number < sink->set.first; number++) {
        if (!send_state(sink, bytes_of(set_piece_key(claim, number).text), (Bytes){0}, error))
            return false;
    }
    return sets_remove_others(&sink->sets, claim, send_state, sink, error) &&
           await_state(sink, error);
}

static bool commit(KafkaSink *sink, bool is_renewal, Error *error)
{
    SetWriter *set = &sink->set;
    uint64_t claim = sets_next_claim(&sink->sets, sink->proven_end);
    uint64_t earlier_first = set->first;

    if (is_renewal) {
        set->first = set->end;
        set->renewal_size = set->entries.size;
        set->added_size = 0;
    } else {
        set->added_size += set->entries.size;
    }
    sink->base.wants_renewal =
        set->added_size > set->renewal_size && set->added_size > LEAST_CHANGES_FOR_RENEWAL;
    return kafka_drain(sink, 0, error) && store_pieces(sink, claim, error) &&
           store_head(sink, claim, error) &&
           (!is_renewal || remove_replaced(sink, claim, earlier_first, error));
}

static bool stop_at_position(void *context, Bytes key, Bytes value)
{
    bool *has_seen = context;

    (void)value;
    *has_seen |= bytes_equal(key, bytes_of(POSITION_KEY));
    return *has_seen;
}

/*
 * A predecessor with transactions is fenced, and its last one finished, as its like would do it.
 * That is impossible where the topics have been moved to a service that has no transactions.
 */
static bool end_transactions(KafkaSink *sink, Error *error)
{
    SinkConfig config = *sink->config;
    bool has_seen = false;
    bool settled;
    Sink *fencer;
    bool ok;

    config.delivery = DELIVERY_EXACTLY_ONCE;
    fencer = kafka_sink_open(&config);
    fencer->context = sink->base.context;
    fencer->on_progress = sink->base.on_progress;
    ok = (!features_lack_transactions(&sink->reader->features) ||
          fail_without_transactions(error)) &&
         fencer->ops->take_over(fencer, error) &&
         fencer->ops->read_state(fencer, stop_at_position, &has_seen, &settled, error);
    fencer->ops->close(fencer);
    if (!ok && error->kind == ERROR_USAGE && !error->login_refused) {
        log_warning("the pipeline has been run with transactions, and such a daemon cannot be "
                    "fenced here, so make sure that none is left: %.*s",
                    (int)strcspn(error->message, ";"), error->message);
        return true;
    }
    return ok;
}

/* The acknowledgement of this record proves where the state ends, as in kafka_exactly_once.c. */
static bool write_fence(KafkaSink *sink, bool is_idempotent, Error *error)
{
    int64_t offset;

    sink->producer = kafka_open_gapless_producer(sink->config, is_idempotent, error);
    if (sink->producer == NULL || !kafka_start_sending(sink, error) ||
        !send_record(&sink->base, &(Record){sink->state_topic, .key = bytes_of(FENCE_KEY)}, &offset,
                     error))
        return false;
    sink->proven_end = offset;
    sink->set.next_offset = offset + 1;
    return true;
}

static bool take_over(KafkaSink *sink, Error *error)
{
    if (sink->sets.has_position && !sets_hold_state(&sink->sets) && !end_transactions(sink, error))
        return false;
    if (write_fence(sink, true, error))
        return true;
    if (sink->producer == NULL || sink->producer->failure != RD_KAFKA_RESP_ERR__UNSUPPORTED_FEATURE)
        return false;
    log_info("Kafka has no idempotent producers, so batches are sent one at a time");
    kafka_close_topics(&sink->topics);
    kafka_close(sink->producer);
    sink->topics.producer = NULL;
    return write_fence(sink, false, error);
}

static void close_set(KafkaSink *sink)
{
    buffer_free(&sink->set.entries);
    buffer_free(&sink->set.head);
}

const Guarantee at_least_once = {take_over, NULL, send_record, put_state, commit, close_set};
