#include "session/topic_watch.h"

#include <stdlib.h>

#include "observe/log.h"
#include "observe/metrics.h"
#include "record/topic_names.h"

/* Many topics are surveyed so rarely that it takes a small share of the time. */
enum { SURVEY_REST_FACTOR = 50 };

/* Sessions in a row that may end because a topic seems to have lost partitions. */
enum { MAX_DOUBTS = 3 };

typedef enum Verdict { UNCHANGED, DELETED, REPLACED, SHRUNK, REPARTITIONED } Verdict;

/*
 * Until a fence has ended every transaction, a topic's end offset may still lack the last commit's
 * marker.
 */
static Verdict judge(const TopicState *known, const TopicSurvey *found, bool after_fence)
{
    int64_t end = found->end_offset;

    if (found->result != SURVEY_FOUND)
        return found->result == SURVEY_DELETED ? DELETED : UNCHANGED;
    if (end >= 0 && end + (end > 0 && !after_fence) < known->least_end)
        return REPLACED;
    if (found->partitions < known->partitions)
        return SHRUNK;
    return found->partitions > known->partitions ? REPARTITIONED : UNCHANGED;
}

static bool fail_on_partitions(const char *topic, Error *error)
{
    return fail(error, ERROR_TRANSIENT,
                "a broker reports fewer partitions of topic \"%s\" than it has had", topic);
}

static void report_deletion(Session *session, const char *topic, bool exists_again)
{
    char *requests = own_topic_name(&session->config->sink, ROLE_REQUESTS);

    log_warning("topic \"%s\" was deleted%s, and the records that it held are gone; %s", topic,
                exists_again ? " and made again" : "",
                strcmp(topic, requests) == 0
                    ? "repeat any snapshot request that was not served"
                    : "any table that it carries is copied again, or marked as stale");
    metrics_note_topic_change(TOPIC_DELETED);
    tracker_lose_topic(&session->tracker, topic);
    free(requests);
}

static void note_partitions(Session *session, const TopicState *known, int32_t partitions)
{
    log_warning("topic \"%s\" has %d partitions, up from %d; keys now move to other partitions, so "
                "a subscriber can see a key's later changes before its earlier ones",
                known->name, partitions, known->partitions);
    metrics_note_topic_change(TOPIC_REPARTITIONED);
    state_change_topic(&session->state, known->name)->partitions = partitions;
}

/*
 * A topic's end offset is stored only each time that it has doubled. That is enough to notice a
 * topic that has been made anew.
 */
static void note_landing(Session *session, const TopicState *known, int32_t partition,
                         int64_t offset)
{
    /* A marker follows the record, if it is in a transaction. */
    int64_t end = offset + (is_at_least_once(&session->config->sink) ? 1 : 2);
    TopicState *changed;

    if (known->least_end > 0 && partition != known->used_partition)
        return;
    if (known->least_end > 0 && (offset == 0 || end <= known->least_end))
        report_deletion(session, known->name, true);
    else if (end < 2 * known->least_end)
        return;
    changed = state_change_topic(&session->state, known->name);
    changed->used_partition = partition;
    changed->least_end = end;
}

/* The sink's on_topic. */
static void follow_topic(void *context, const Topic *topic, int32_t partition, int64_t offset)
{
    Session *session = context;
    State *state = &session->state;
    const TopicState *known = name_map_find(&state->topics, topic->name);

    if (known == NULL) {
        state_change_topic(state, topic->name)->partitions = topic->partitions;
        known = name_map_find(&state->topics, topic->name);
    }
    if (topic->partitions > known->partitions)
        note_partitions(session, known, topic->partitions);
    else if (topic->partitions < known->partitions)
        session->shrunk_topic = topic->name;
    if (partition >= 0)
        note_landing(session, known, partition, offset);
}

/* Surveys every remembered topic. The names are the state's own. The caller frees the array. */
static TopicSurvey *survey_all(Session *session, size_t *count, Error *error)
{
    State *state = &session->state;
    TopicState **known = (TopicState **)name_map_items(&state->topics);
    TopicSurvey *surveys = xcalloc(state->topics.count, sizeof(*surveys));

    *count = state->topics.count;
    for (size_t i = 0; i < *count; i++) {
        surveys[i].name = known[i]->name;
        surveys[i].partition = known[i]->used_partition;
    }
    if (!session->sink->ops->survey_topics(session->sink, surveys, *count, error)) {
        free(surveys);
        surveys = NULL;
    }
    /* A topic can hold records that this release did not see landing. */
    for (size_t i = 0; surveys != NULL && i < *count; i++) {
        if (known[i]->least_end == 0 && surveys[i].end_offset > 0)
            state_change_topic(state, known[i]->name)->least_end = surveys[i].end_offset;
    }
    free(known);
    return surveys;
}

/*
 * A topic cannot lose partitions. One that seems to have, and still has its records, is more likely
 * described by a broker that lags. It counts as made anew only once several sessions have seen it
 * so.
 */
static bool report_changes(Session *session, Error *error)
{
    static int doubts;
    size_t count;
    TopicSurvey *surveys = survey_all(session, &count, error);
    bool ok = surveys != NULL;

    for (size_t i = 0; ok && doubts < MAX_DOUBTS && i < count; i++) {
        if (judge(name_map_find(&session->state.topics, surveys[i].name), &surveys[i], true) ==
            SHRUNK) {
            doubts++;
            ok = fail_on_partitions(surveys[i].name, error);
        }
    }
    for (size_t i = 0; ok && i < count; i++) {
        const TopicState *known = name_map_find(&session->state.topics, surveys[i].name);
        Verdict verdict = judge(known, &surveys[i], true);

        if (verdict == REPARTITIONED) {
            note_partitions(session, known, surveys[i].partitions);
        } else if (verdict != UNCHANGED) {
            report_deletion(session, known->name, verdict != DELETED);
            state_remove_topic(&session->state, known->name);
        }
    }
    if (ok)
        doubts = 0;
    free(surveys);
    return ok;
}

/* A log of requests that has been deleted begins at 0 again, and so must our place in it. */
static bool open_requests(Session *session, Error *error)
{
    Sink *sink = session->sink;
    int64_t served = session->state.position.request_offset;
    char *name = own_topic_name(&session->config->sink, ROLE_REQUESTS);
    bool ok = sink->ops->open_topic(sink, name, own_topic_kind(ROLE_REQUESTS), error) != NULL;
    int64_t end = 0;

    free(name);
    if (!ok || (served > 0 && !sink->ops->count_requests(sink, &end, error)))
        return false;
    if (end < served)
        position_pass_requests(&session->state.position, 0);
    return true;
}

bool topic_watch_begin(Session *session, Error *error)
{
    /* A new pipeline owes nothing to the topics of an earlier one. */
    if (session->state.status != STATE_PRESENT)
        state_remove_all_topics(&session->state);
    if (session->sink->survey_interval != 0 && !report_changes(session, error))
        return false;
    session->sink->on_topic = follow_topic;
    return open_requests(session, error);
}

bool topic_watch_prepare(Session *session, char *const *names, size_t count, bool create,
                         Error *error)
{
    Sink *sink = session->sink;
    size_t known_count = session->state.topics.count;
    TopicState **known = (TopicState **)name_map_items(&session->state.topics);
    char **all = xcalloc(count + known_count, sizeof(char *));
    bool ok = true;

    for (size_t i = 0; i < count + known_count; i++)
        all[i] = i < count ? names[i] : known[i - count]->name;
    if (create && !sink->ops->prepare_topics(sink, names, count, true, error)) {
        /* The tables whose topics exist need not wait for brokers that only a new topic lacks. */
        ok = error->may_pass;
        if (ok)
            log_warning("%s", error->message);
    }
    ok = ok && sink->ops->prepare_topics(sink, all, count + known_count, false, error);
    free(all);
    free(known);
    /*
     * In a topic that has shrunk, keys would go to other partitions for as long as this session
     * lasts.
     */
    return ok &&
           (session->shrunk_topic == NULL || fail_on_partitions(session->shrunk_topic, error));
}

bool topic_watch_check(Session *session, Millis *next_check, Error *error)
{
    Millis interval = session->sink->survey_interval;
    Millis began = clock_now();
    TopicSurvey *surveys;
    char change[512] = "";
    size_t count;

    if (interval == 0) {
        *next_check = NEVER;
        return true;
    }
    surveys = survey_all(session, &count, error);
    if (surveys == NULL) {
        /* Trouble with Kafka is for the next commit to find. */
        log_debug("%s", error->message);
        *next_check = clock_now() + interval;
        return true;
    }
    for (size_t i = 0; i < count; i++) {
        if (judge(name_map_find(&session->state.topics, surveys[i].name), &surveys[i], false) !=
            UNCHANGED)
            print_to(change, sizeof(change), "topic \"%s\" has changed", surveys[i].name);
    }
    free(surveys);
    *next_check = clock_now() + interval + (clock_now() - began) * SURVEY_REST_FACTOR;
    return change[0] == '\0' || session_end_for(change, error);
}

static const char *refuse_outbox_topic(void *context, const char *topic)
{
    Session *session = context;
    State *state = &session->state;
    const TopicState *known = name_map_find(&state->topics, topic);
    TopicState **all = (TopicState **)name_map_items(&state->topics);
    uint64_t hash = hash_text(HASH_START, topic);
    const TableState *table;
    int64_t count = 0;

    for (size_t i = 0; i < state->topics.count; i++)
        count += all[i]->is_outbox;
    free(all);
    for (uint32_t id = 0; (table = id_map_next(&state->tables, id)) != NULL; id = table->id) {
        if (table->topic == hash)
            return "it is a table's";
    }
    if ((known == NULL || !known->is_outbox) && count >= session->config->sink.outbox.max_topics)
        return "it would pass outbox.max_topics";
    return NULL;
}

static void admit_outbox_topic(void *context, const char *topic)
{
    State *state = &((Session *)context)->state;
    const TopicState *known = name_map_find(&state->topics, topic);

    /* Opening the topic has made it known. */
    if (known != NULL && !known->is_outbox)
        state_change_topic(state, topic)->is_outbox = true;
}

TopicRegister topic_watch_register(Session *session)
{
    return (TopicRegister){session, refuse_outbox_topic, admit_outbox_topic};
}
