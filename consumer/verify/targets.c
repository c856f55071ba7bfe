/* Lists the tables to verify, with what the settings and the state say of their rows. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "event/message.h"
#include "format/schemas.h"
#include "record/topic_names.h"
#include "service/signals.h"
#include "verify/verification.h"

uint32_t leaf_name_hash(TableNames names)
{
    uint64_t hash;

    if (*names.leaf_name == '\0')
        return 0;
    hash = hash_text(hash_text(HASH_START, names.leaf_schema), names.leaf_name);
    return (uint32_t)(hash ^ hash >> 32) | 1;
}

static char *make_key(const char *schema, const char *name)
{
    return xprintf("%zu %s %s", strlen(schema), schema, name);
}

Target *targets_look_up(Verification *verification, const char *schema, const char *name)
{
    Target *target = verification->last_target;
    char *key;

    if (target != NULL && strcmp(target->name, name) == 0 && strcmp(target->schema, schema) == 0)
        return target;
    key = make_key(schema, name);
    target = name_map_find(&verification->by_name, key);
    free(key);
    if (target != NULL)
        verification->last_target = target;
    return target;
}

void target_give_up(Verification *verification, Target *target, const char *format, ...)
{
    Leaf **leaves = (Leaf **)id_map_items(&target->leaves);
    char words[sizeof(((Error *)NULL)->message)];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(words, sizeof(words), format, arguments);
    va_end(arguments);
    if (target->problem == NULL)
        target->problem = xstrdup(words);
    for (size_t i = 0; i < target->leaves.count; i++)
        free(id_map_remove(&verification->ids, leaves[i]->relation->table->id));
    free(leaves);
}

static bool can_be_unchanged(const ValueType *type)
{
    return type->is_array || type->kind == VALUE_TEXT || type->kind == VALUE_BYTEA ||
           type->kind == VALUE_JSON || type->kind == VALUE_NUMERIC || type->kind == VALUE_LITERAL;
}

/* A publication can give each leaf its own list of columns. */
static void add_columns(const Format *format, const Leaf *leaf, const Table *published)
{
    Target *target = leaf->target;
    const Relation *relation = leaf->relation;
    const Table *table = relation->table;

    for (size_t i = 0; i < published->column_count; i++) {
        const char *name = format->column_name != NULL ? format->column_name(leaf->prepared, i)
                                                       : published->columns[i].name;
        uint32_t own = table_find_column(table, published->columns[i].name);
        size_t known = 0;

        while (known < target->column_count && strcmp(target->columns[known].name, name) != 0)
            known++;
        if (known < target->column_count)
            continue;
        target->columns = xrealloc(target->columns, known + 1, sizeof(TargetColumn));
        target->columns[target->column_count++] =
            (TargetColumn){xstrdup(name), strlen(name),
                           can_be_unchanged(&relation->types[own]) ? target->slot_count++ : 0,
                           table_is_key_column(table, own)};
    }
}

static Home home_of_relation(const Verification *verification, const Relation *relation)
{
    const Table *table = relation->table;

    if (verification->format->layout->topic_per_leaf)
        return (Home){{table_own_schema(table), table_own_name(table), "", ""}, table->id};
    return (Home){table_names(table), relation->root_id};
}

static Target *obtain_target(Verification *verification, const Table *table, Home home)
{
    char *key = make_key(home.names.schema, home.names.name);
    Target *target = name_map_obtain(&verification->by_name, key, sizeof(Target));

    free(key);
    if (target->name != NULL)
        return target;
    target->schema = xstrdup(home.names.schema);
    target->name = xstrdup(home.names.name);
    target->topic = table_topic_name(&verification->config->sink, table);
    target->slot_count = 1;
    target->index = (uint32_t)verification->target_count;
    verification->targets =
        xrealloc(verification->targets, verification->target_count + 1, sizeof(Target *));
    verification->targets[verification->target_count++] = target;
    return target;
}

/* Fills in what depends on how the leaf is published, or gives its target up. */
static bool shape_leaf(Verification *verification, Leaf *leaf, Error *error)
{
    const Format *format = verification->format;
    const Table *table = leaf->relation->table;
    Event start = {
        .op = OP_SNAPSHOT_START, .table = table, .id.commit_lsn = verification->began_at};
    const TableShape *shape = rulebook_shape(&verification->rules, &start, error);
    const Table *published = shape != NULL ? shape_table(shape, table) : NULL;
    Target *target = leaf->target;

    if (published == NULL) {
        target_give_up(verification, target, "%s", error->message);
        return error->kind == ERROR_USAGE;
    }
    leaf->published_hash = published->hash;
    leaf->is_keyed = published->key_count > 0;
    target->has_keyless_leaf |= !leaf->is_keyed;
    leaf->has_derived_key = shape->has_derived_key;
    target->keys_repeat |= published->key_may_repeat && table->key_count > 0;
    if (published->is_outbox)
        target_give_up(verification, target, "it is an outbox, of which no topic holds a copy");
    if (target->keys_repeat && format->layout->is_flat &&
        verification->config->sink.flat_deletes == FLAT_DELETES_TOMBSTONE)
        target_give_up(
            verification, target,
            "its rows can share a key, and a flat delete does not say which one is gone");
    if (format->prepare != NULL) {
        leaf->prepared = encoder_prepare(
            &verification->encoder, published,
            table_topic(&verification->config->sink, published, target->topic), error);
        if (leaf->prepared == NULL)
            return false;
    }
    add_columns(format, leaf, published);
    if (target->slot_count > verification->most_slots)
        verification->most_slots = target->slot_count;
    return true;
}

static bool add_leaf(Verification *verification, uint32_t id, Error *error)
{
    Relation *relation = source_read_relation(&verification->session.source,
                                              verification->session.connection, id, error);
    Leaf *leaf;
    Home home;

    if (relation == NULL)
        return false;
    home = home_of_relation(verification, relation);
    leaf = xcalloc(1, sizeof(*leaf));
    *leaf = (Leaf){.name = leaf_name_hash(home.names),
                   .target = obtain_target(verification, relation->table, home),
                   .relation = relation};
    if (id_map_find(&leaf->target->leaves, leaf->name) != NULL) {
        target_give_up(verification, leaf->target,
                       "two of its partitions have names with one hash");
        relation_free(relation);
        free(leaf);
        return true;
    }
    id_map_add(&leaf->target->leaves, leaf);
    if (leaf->target->problem == NULL)
        id_map_add_id(&verification->ids, id);
    return shape_leaf(verification, leaf, error);
}

typedef struct TopicUse {
    char *topic;       /* first, for NameMap */
    uint32_t table_id; /* of the last table that was found to use it */
    bool is_shared;
} TopicUse;

static void note_use(NameMap *topics, const char *topic, uint32_t table_id)
{
    TopicUse *use = name_map_obtain(topics, topic, sizeof(*use));

    use->is_shared |= use->table_id != 0 && use->table_id != table_id;
    use->table_id = table_id;
}

/* Only a route, or a name that Kafka cannot spell, gives two tables one topic. */
static void find_shared_topics(Verification *verification, const Catalog *catalog)
{
    const SinkConfig *config = &verification->config->sink;
    bool by_leaf = verification->format->layout->topic_per_leaf;
    NameMap topics = {0};

    for (size_t i = 0; i < catalog->count; i++) {
        const CatalogTable *table = &catalog->tables[i];
        const char *names[] = {table->schema, table->name};
        Table root = {.schema = table->schema, .name = table->name, .leaf_name = ""};
        char *topic;

        if (!table->selected || (by_leaf && table->id != table->root_id &&
                                 routed_topic(&config->routes, names, 2) == NULL))
            continue;
        topic = table_topic_name(config, &root);
        note_use(&topics, topic, by_leaf ? table->id : table->root_id);
        free(topic);
    }
    for (size_t i = 0; i < verification->target_count; i++) {
        const TopicUse *use = name_map_find(&topics, verification->targets[i]->topic);

        verification->targets[i]->shares_topic = use != NULL && use->is_shared;
    }
    name_map_clear(&topics);
}

static void add_estimate(void *context, uint32_t id, uint64_t rows)
{
    (void)id;
    ((Verification *)context)->row_estimate += rows;
}

bool targets_find(Verification *verification, const char *patterns, Error *error)
{
    Session *session = &verification->session;
    Buffer ids = {0};
    Catalog catalog;
    bool ok;

    if (!source_read_catalog(&session->source, session->connection, &catalog, error))
        return false;
    verification->began_at = catalog.wal_end;
    ok = catalog_check_named(&catalog, patterns, error);
    for (size_t i = 0; ok && i < catalog.count; i++) {
        const CatalogTable *table = &catalog.tables[i];

        if (!catalog_is_wanted(&verification->config->sink, patterns, table))
            continue;
        buffer_printf(&ids, "%s%u", ids.size > 0 ? "," : "", table->id);
        ok = check_not_stopped(error) && add_leaf(verification, table->id, error);
    }
    if (ok && verification->target_count == 0)
        ok = fail(
            error, ERROR_USAGE,
            "no table is captured%s; check --dsn, source.tables and source.exclude_tables",
            pattern_list_is_empty(verification->config->sink.outbox.tables) ? "" : " but outboxes");
    find_shared_topics(verification, &catalog);
    verification->slots = xcalloc(2 * (size_t)verification->most_slots, sizeof(uint32_t));
    ok = ok && catalog_estimate_rows(session->connection, buffer_text(&ids), add_estimate,
                                     verification, error);
    catalog_free(&catalog);
    buffer_free(&ids);
    return ok;
}

static void free_tenures(void *tenures)
{
    free(((Tenures *)tenures)->items);
    free(tenures);
}

static void read_remains(Verification *verification, Target *target, Home home)
{
    State *state = &verification->session.state;
    const Remains *remains = state_find_remains(state, target->schema, target->name);

    id_map_clear(&target->tenures, free_tenures);
    for (size_t i = 0; remains != NULL && i < remains->holder_count; i++) {
        const Holder *holder = remains->holders[i];
        const TableState *present = id_map_find(&state->tables, holder->id);
        uint32_t name = leaf_name_hash(holder_names(remains, holder));
        Tenures *tenures = id_map_obtain(&target->tenures, name, sizeof(*tenures));

        tenures->items = xrealloc(tenures->items, tenures->count + 1, sizeof(Tenure));
        tenures->items[tenures->count++] =
            (Tenure){.left_at = holder->left_at,
                     .is_dead = holder_is_foreign(holder, home.root_id, home_is_leaf(home)) ||
                                (present != NULL && present->root_id == home.root_id)};
    }
}

/*
 * Where truncates or origins are left out, a row that only the topic has may be meant. It counts as
 * wrong only once the daemon knows, and does not just suspect, that the table has dead rows.
 */
static void read_target(Verification *verification, Target *target)
{
    State *state = &verification->session.state;
    const Tracking *tracking = &state->position.tracking;
    const Selection *selection = &verification->config->source.selection;
    Leaf **leaves = (Leaf **)id_map_items(&target->leaves);
    bool has_dead_rows = false;

    target->is_stale = false;
    for (size_t i = 0; i < target->leaves.count; i++) {
        const TableState *table = id_map_find(&state->tables, leaves[i]->relation->table->id);

        if (table == NULL)
            continue;
        if (table->stale.failed_at != 0)
            target_give_up(verification, target, "its snapshot is failing: %s", table->stale.cause);
        leaves[i]->drift = table->drift.stage == DRIFT_MARKED ? table->drift.noted_at : 0;
        has_dead_rows |= table->drift.has_dead_rows && !table->drift.is_doubt;
        target->is_stale |= table_stale(table) != NULL;
    }
    target->keeps_all = !selection_has_operation(selection, "delete") ||
                        (tracking->omitted_operations & 1U << OP_DELETE) != 0 ||
                        (!has_dead_rows && (tracking->omitted_origins != 0 ||
                                            (tracking->omitted_operations & 1U << OP_TRUNCATE)));
    read_remains(verification, target, home_of_relation(verification, leaves[0]->relation));
    free(leaves);
}

void targets_read_state(Verification *verification)
{
    for (size_t i = 0; i < verification->target_count; i++) {
        if (verification->targets[i]->problem == NULL)
            read_target(verification, verification->targets[i]);
    }
}

static void add_left_out(Verification *verification, const TableState *table,
                         const Outline *outline)
{
    Table names = {.schema = outline->schema,
                   .name = outline->name,
                   .leaf_schema = outline->leaf_schema,
                   .leaf_name = outline->leaf_name};
    Target *target = obtain_target(verification, &names,
                                   home_of(verification->format->layout, table->id, outline));

    target->is_stale = true;
    target_give_up(verification, target, "%s is not published: %s; to mend that, run %s",
                   *outline->leaf_name != '\0' ? "a partition of it" : "it",
                   table->drift.mark.cause, table->drift.mark.command);
}

void targets_add_left_out(Verification *verification, const char *patterns)
{
    const IdMap *tables = &verification->session.state.tables;
    const TableState *table;

    for (uint32_t id = 0; (table = id_map_next(tables, id)) != NULL; id = table->id) {
        bool is_left_out =
            table->coverage == COVERAGE_LEFT_OUT && table->drift.stage == DRIFT_MARKED;
        Outline *outline = is_left_out ? table_state_outline(table) : NULL;

        if (outline != NULL &&
            (pattern_list_is_empty(patterns) ||
             pattern_list_matches(patterns, (const char *[]){outline->schema, outline->name}, 2)))
            add_left_out(verification, table, outline);
        message_free(outline);
    }
}

static void free_marks(void *marks)
{
    free(((Marks *)marks)->partitions);
    free(marks);
}

static void free_target(const Verification *verification, Target *target)
{
    Leaf **leaves = (Leaf **)id_map_items(&target->leaves);

    for (size_t i = 0; i < target->leaves.count; i++) {
        if (leaves[i]->prepared != NULL)
            verification->format->release(leaves[i]->prepared);
        relation_free(leaves[i]->relation);
    }
    free(leaves);
    id_map_clear(&target->leaves, free);
    id_map_clear(&target->tenures, free_tenures);
    id_map_clear(&target->marks, free_marks);
    for (size_t i = 0; i < target->column_count; i++)
        free(target->columns[i].name);
    for (int verdict = 0; verdict < VERDICT_COUNT; verdict++) {
        for (int i = 0; i < SAMPLES; i++)
            free(target->samples[verdict][i]);
    }
    free(target->columns);
    free(target->cut);
    free(target->schema);
    free(target->name);
    free(target->topic);
    free(target->problem);
}

void targets_free(Verification *verification)
{
    for (size_t i = 0; i < verification->target_count; i++)
        free_target(verification, verification->targets[i]);
    name_map_clear(&verification->by_name);
    id_map_clear(&verification->ids, free);
    free(verification->targets);
    free(verification->slots);
}
