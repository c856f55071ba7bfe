#include "pipeline/sequencer.h"

#include <stdlib.h>

#include "event/message.h"
#include "pipeline/outbox_copy.h"
#include "record/topic_names.h"

/*
 * A schema has a part of its own, so that a row's identity does not depend on whether one is due.
 */
#define SCHEMA_PART UINT32_MAX

void sequencer_open(Sequencer *sequencer, Rulebook *rules, RecordWriter *writer)
{
    *sequencer = (Sequencer){.config = rules->config,
                             .layout = format_in_use(&rules->config->sink)->layout,
                             .state = rules->state,
                             .rules = rules,
                             .transformer.config = rules->config,
                             .writer = writer,
                             .summary = WALFERRY__V1__TRANSACTION_SUMMARY__INIT};
}

static void clear_summary(Summary *summary)
{
    while (summary->n_tables > 0) {
        TableCount *count = summary->tables[--summary->n_tables];

        free(count->schema);
        free(count->table);
        free(count);
    }
    free(summary->tables);
    summary->tables = NULL;
    summary->events = 0;
}

void sequencer_close(Sequencer *sequencer)
{
    clear_summary(&sequencer->summary);
    transformer_free(&sequencer->transformer);
}

static TableCount *find_or_add_count(Summary *summary, const char *schema, const char *table)
{
    size_t low = 0;
    size_t high = summary->n_tables;
    TableCount *count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;
        int order = strcmp(summary->tables[middle]->schema, schema);

        if (order == 0)
            order = strcmp(summary->tables[middle]->table, table);
        if (order == 0)
            return summary->tables[middle];
        if (order < 0)
            low = middle + 1;
        else
            high = middle;
    }
    count = xcalloc(1, sizeof(*count));
    walferry__v1__table_count__init(count);
    count->schema = xstrdup(schema);
    count->table = xstrdup(table);
    summary->tables = xrealloc(summary->tables, summary->n_tables + 1, sizeof(TableCount *));
    memmove(&summary->tables[low + 1], &summary->tables[low],
            (summary->n_tables++ - low) * sizeof(TableCount *));
    summary->tables[low] = count;
    return count;
}

/* Adds the event to its transaction's summary, and gives it its rank if the layout has ranks. */
static void count_event(Sequencer *sequencer, Event *event)
{
    const Layout *layout = sequencer->layout;
    const Table *table = event->table;
    Summary *summary = &sequencer->summary;
    TableCount *count = NULL;

    if (table != NULL) {
        /* A truncate that goes to -schemas is no event that a subscriber could wait for. */
        if (!op_is_row(event->op) && !layout_carries_truncate(layout, event->op))
            return;
        count =
            find_or_add_count(summary, layout_schema(layout, table), layout_name(layout, table));
    } else if (layout->brackets_transactions) {
        if (event->op != OP_MESSAGE || !((const Message *)event->details)->transactional)
            return;
        count = find_or_add_count(summary, "", ""); /* Messages are ranked as one table. */
    }
    summary->events++;
    if (count == NULL)
        return;
    count->events++;
    if (layout->brackets_transactions)
        event->rank = (Rank){summary->events, count->events};
}

static bool write_event(Sequencer *sequencer, Event *event, Error *error)
{
    event->id.epoch = sequencer->state->position.epoch;
    if (sequencer->first_unsaved == 0)
        sequencer->first_unsaved = clock_now();
    return record_writer_send(sequencer->writer, event, error);
}

static bool continues_change(const Sequencer *sequencer, const Event *event)
{
    return event->id.commit_lsn == sequencer->latest.commit_lsn &&
           event->id.ordinal == sequencer->latest.ordinal;
}

/* The events of one change are numbered in the order in which they are sent. */
static bool write_next_part(Sequencer *sequencer, Event *event, Error *error)
{
    event->id.part = continues_change(sequencer, event) ? sequencer->latest.part + 1 : 0;
    if (event->id.part == SCHEMA_PART)
        return fail(error, ERROR_TRANSIENT,
                    "a table of over four billion rows with no key was changed while it was being "
                    "copied; give it a key");
    sequencer->latest = event->id;
    return write_event(sequencer, event, error);
}

static bool write_schema(Sequencer *sequencer, const Event *row, TableState *known, Error *error)
{
    const Stale *stale = sequencer->config->sink.schema_changes ? table_stale(known) : NULL;
    Outline *announced = outline_unpack(buffer_bytes(&known->announced));
    Walferry__V1__TableSchema *details =
        schema_make(row->table, &(SchemaNews){announced, known->news, stale ? stale->cause : NULL,
                                              stale ? stale->command : NULL});
    Event schema = {.op = OP_SCHEMA,
                    .table = row->table,
                    .id = row->id,
                    .xid = row->xid,
                    .commit_time = row->commit_time,
                    .details = &details->base};
    bool ok;

    schema.id.part = SCHEMA_PART;
    /* The change whose ordinal a copied row has borrowed may have had a schema of its own. */
    if (row->xid == 0 && sequencer_has_begun_sending(sequencer))
        schema.id.ordinal = sequencer->next_ordinal;
    message_free(announced);
    announced = outline_of_table(row->table);
    buffer_free(&known->announced);
    message_pack(&announced->base, &known->announced);
    message_free(announced);
    ok = write_event(sequencer, &schema, error);
    message_free(details);
    return ok;
}

/* A start has compared the tables that it found, and the router forgets them with each session. */
static bool check_own_topic(const Sequencer *sequencer, const Table *table, Error *error)
{
    char *topic = table_topic_name(&sequencer->config->sink, table);
    uint64_t hash = hash_text(HASH_START, topic);
    TableState **all = (TableState **)id_map_items(&sequencer->state->tables);
    bool ok = true;

    for (size_t i = 0; ok && i < sequencer->state->tables.count; i++) {
        Outline *other = all[i]->topic == hash && all[i]->id != table->id &&
                                 all[i]->coverage == COVERAGE_FOLLOWED && !all[i]->is_outbox
                             ? table_state_outline(all[i])
                             : NULL;

        if (other != NULL && !names_have_same_table(outline_names(other), table_names(table)))
            ok = refuse_shared_topic(&sequencer->config->sink, table, topic, error);
        message_free(other);
    }
    free(all);
    free(topic);
    return ok;
}

/*
 * Sends the table's schema before a row, if it is due, or in the place of an OP_SCHEMA event. The
 * table's hash is committed with its schema, so a restart neither repeats nor misses one.
 */
static bool announce_schema(Sequencer *sequencer, const Event *event, Error *error)
{
    const Table *table = event->table;
    TableState *known = id_map_find(&sequencer->state->tables, table->id);
    bool is_row = event->op != OP_SCHEMA;
    bool is_known = is_row && known != NULL && known->schema_hash == table->hash;
    bool ok = true;

    if (is_known && !known->is_bare)
        return true;
    if (is_row && !table->is_outbox && needs_own_topic(&sequencer->config->sink, table) &&
        (known == NULL || (!table_has_published_rows(known) && !known->copy.at_first_start)) &&
        !check_own_topic(sequencer, table, error))
        return false;
    known = state_change_table(sequencer->state, table->id);
    known->is_bare = !is_row && !table_has_published_rows(known);
    known->schema_hash = table->hash;
    if (is_known)
        return true;
    /* Standard output is one sequence, in which identities must only rise. */
    if (!sequencer->config->sink.to_stdout)
        ok = write_schema(sequencer, event, known, error);
    known->news = 0;
    return ok;
}

static bool send_summary(Sequencer *sequencer, const Summary *summary, uint64_t ordinal,
                         Error *error)
{
    Event event = sequencer->transaction;

    event.op = OP_COMMIT;
    event.id.ordinal = ordinal;
    event.details = &summary->base;
    return write_next_part(sequencer, &event, error);
}

/* Sends an event that has been transformed, after whatever has to announce it. */
static bool send_event(Sequencer *sequencer, Event *event, Error *error)
{
    static const Summary no_events = WALFERRY__V1__TRANSACTION_SUMMARY__INIT;

    if (event->rank.in_transaction == 1 &&
        !send_summary(sequencer, &no_events, event->id.ordinal, error))
        return false;
    if (op_is_row(event->op) && !announce_schema(sequencer, event, error))
        return false;
    return write_next_part(sequencer, event, error);
}

static bool shape_event(Sequencer *sequencer, Event *event, bool checks, Error *error)
{
    const TableShape *shape = rulebook_shape(sequencer->rules, event, error);

    return shape != NULL && transform_shape(&sequencer->transformer, shape, event, error) &&
           (!checks || transform_check(&sequencer->transformer, event, error));
}

bool sequencer_check_copied(Sequencer *sequencer, Event *event, Error *error)
{
    return shape_event(sequencer, event, true, error);
}

/* This is the one way that streamed and copied events take. */
static bool pass_on(Sequencer *sequencer, Event *event, bool counts, bool sends, Error *error)
{
    Transformed transformed;

    if (!shape_event(sequencer, event, sends, error))
        return false;
    if (sends && event->table != NULL && event->table->is_outbox &&
        !outbox_copy_admits(sequencer->state, event))
        return true;
    transform_apply(&sequencer->transformer, event, &transformed);
    for (size_t i = 0; i < transformed.count; i++) {
        if (counts && operations[transformed.events[i]->op].is_counted)
            count_event(sequencer, transformed.events[i]);
        if (sends && !send_event(sequencer, transformed.events[i], error))
            return false;
    }
    return true;
}

bool sequencer_add_copied(Sequencer *sequencer, Event *event, Error *error)
{
    if (sequencer_has_begun_sending(sequencer))
        event->id = sequencer->latest;
    else if (sequencer->in_transaction && position_may_repeat(&sequencer->state->position))
        /* A predecessor may have sent events at any position before this transaction. */
        event->id.commit_lsn =
            lsn_max(sequencer->state->position.lsn, sequencer->transaction.id.commit_lsn - 1);
    else
        event->id.commit_lsn = sequencer->state->position.lsn;
    if (event->op == OP_SCHEMA)
        return announce_schema(sequencer, event, error);
    return pass_on(sequencer, event, false, true, error);
}

void sequencer_begin(Sequencer *sequencer, const Event *transaction)
{
    sequencer->in_transaction = true;
    sequencer->transaction = *transaction;
    sequencer->next_ordinal =
        position_first_unpublished(&sequencer->state->position, transaction->id.commit_lsn);
}

bool sequencer_add_change(Sequencer *sequencer, Event *event, Error *error)
{
    bool begins_change = sequencer_can_split_before(sequencer, event);

    if (sequencer_is_skipping(sequencer))
        return true;
    if (begins_change)
        sequencer->next_ordinal = event->id.ordinal + 1;
    /* The summary of a split transaction also counts what a predecessor has published. */
    return pass_on(sequencer, event, sequencer->config->sink.transactions,
                   begins_change || continues_change(sequencer, event), error);
}

bool sequencer_end(Sequencer *sequencer, uint64_t changes, Lsn end, Error *error)
{
    const Event *transaction = &sequencer->transaction;
    CommitTimes *times = &sequencer->unsaved_times;

    if (sequencer->summary.events > 0) {
        if (!send_summary(sequencer, &sequencer->summary, changes, error))
            return false;
        clear_summary(&sequencer->summary);
    }
    if (!sequencer_is_skipping(sequencer) && transaction->commit_time != 0) {
        times->newest = transaction->commit_time;
        if (times->oldest == 0)
            times->oldest = transaction->commit_time;
    }
    sequencer->in_transaction = false;
    position_pass_commit(&sequencer->state->position, end, transaction->xid,
                         transaction->commit_time);
    return true;
}

void sequencer_end_unseen(Sequencer *sequencer, Lsn end)
{
    sequencer->in_transaction = false;
    position_advance(&sequencer->state->position, end);
}

CommitTimes sequencer_cut(Sequencer *sequencer)
{
    Lsn current = sequencer->transaction.id.commit_lsn;
    CommitTimes times = sequencer->unsaved_times;

    /* A transaction of which this session has sent nothing yet keeps the split that it has. */
    if (sequencer_has_begun_sending(sequencer))
        position_split(&sequencer->state->position, current, sequencer->next_ordinal);
    sequencer->first_unsaved = 0;
    sequencer->unsaved_times = (CommitTimes){0};
    return times;
}
