#include "session/rules_check.h"

#include <stdlib.h>

#include "event/message.h"
#include "observe/log.h"
#include "record/topic_names.h"
#include "snapshot/plan.h"
#include "snapshot/stale.h"

/* A longer list would not fit a message, so the next start names the rest. */
enum { LONGEST_COMMAND = 1200 };

typedef struct Requests {
    Buffer copied;    /* the patterns of all requests that wait */
    Buffer truncated; /* those of the requests that ask for a truncate too */
} Requests;

static bool collect_request(void *context, Bytes key, Bytes value)
{
    Requests *requests = context;
    Request *request = value.size > 0 ? request_decode(value) : NULL;

    (void)key;
    if (request != NULL)
        buffer_printf(&requests->copied, "%s,", request->tables);
    if (request != NULL && request->truncate)
        buffer_printf(&requests->truncated, "%s,", request->tables);
    message_free(request);
    return false;
}

/* Adds the table's pattern unless a request covers it. Returns whether it needs a truncate. */
static bool list_if_unrequested(const Outline *outline, Requests *requests, NameMap *listed,
                                Buffer *arguments)
{
    bool has_hash = false;
    bool moves_rows = outline->n_key == 0;
    size_t count = listed->count;
    char *argument;

    for (size_t i = 0; i < outline->n_columns; i++) {
        bool is_hashed = outline_treatment(outline->columns[i]) == TREAT_HASH;

        has_hash |= is_hashed;
        moves_rows |= is_hashed && outline_has_key_column(outline, outline->columns[i]);
    }
    if (!has_hash ||
        pattern_list_matches(buffer_text(moves_rows ? &requests->truncated : &requests->copied),
                             (const char *[]){outline->schema, outline->name}, 2))
        return false;
    argument = stale_argument(outline->schema, outline->name);
    (void)name_map_obtain(listed, argument, sizeof(char *));
    if (listed->count > count && arguments->size < LONGEST_COMMAND)
        buffer_printf(arguments, " %s", argument);
    free(argument);
    return moves_rows;
}

bool rules_check_mask_key(Session *session, Error *error)
{
    const State *state = &session->state;
    Sink *sink = session->sink;
    int64_t offset = state->position.request_offset;
    int64_t end = offset;
    Requests requests = {0};
    NameMap listed = {0};
    Buffer arguments = {0};
    bool truncates = false;
    const TableState *table;
    bool ok;

    if (state->status != STATE_PRESENT || state->position.shaping.mask_key == 0 ||
        state->seal.mask_key == 0 || state->seal.mask_key == state->position.shaping.mask_key)
        return true;
    ok = sink->ops->count_requests(sink, &end, error) &&
         (end <= offset ||
          sink->ops->read_requests(sink, &offset, collect_request, &requests, error));
    for (uint32_t id = 0; ok && (table = id_map_next(&state->tables, id)) != NULL; id = table->id) {
        Outline *outline =
            is_followed(table) && table_has_published_rows(table) && !table->is_outbox
                ? table_state_outline(table)
                : NULL;

        if (outline != NULL &&
            selection_has_table(&session->config->source.selection, outline->schema, outline->name))
            truncates |= list_if_unrequested(outline, &requests, &listed, &arguments);
        message_free(outline);
    }
    if (ok && listed.count > 0)
        ok = fail(error, ERROR_OPERATOR,
                  "mask.key_file holds another key than the published rows were hashed with, so no "
                  "hash would match an earlier one; put the earlier key back, or, while the daemon "
                  "is stopped, ask for new copies: walferry snapshot%s%s",
                  truncates ? " --truncate" : "", buffer_text(&arguments));
    name_map_clear(&listed);
    buffer_free(&arguments);
    buffer_free(&requests.copied);
    buffer_free(&requests.truncated);
    return ok;
}

/* 0.1.0 ignored source.publication with our plugin, so the setting may be a leftover. */
static bool check_upgrade(Session *session, const Catalog *catalog, Error *error)
{
    State *state = &session->state;
    const Selection *selection = &session->config->source.selection;

    if (state->status != STATE_PRESENT || state->position.tracking.heals ||
        state->position.shaping.honours_publication || session->source.plugin->uses_publication ||
        !session->config->source.publication_is_set)
        return true;
    if (catalog->unpublished[0] != '\0')
        return fail(
            error, ERROR_USAGE,
            "release 0.1.0 ignored source.publication with the walferry plugin, and "
            "publication \"%s\" leaves out every %s; remove the setting to go on as before, "
            "or take those out of source.operations",
            session->config->source.publication, catalog->unpublished);
    for (size_t i = 0; i < catalog->count; i++) {
        const CatalogTable *table = &catalog->tables[i];

        if (!table->selected && !table->unlogged &&
            is_followed(id_map_find(&state->tables, table->id)) &&
            selection_has_table(selection, table->schema, table->name))
            return fail(
                error, ERROR_USAGE,
                "release 0.1.0 ignored source.publication with the walferry plugin, and has "
                "been publishing \"%s\".\"%s\", which publication \"%s\" lacks; remove the "
                "setting to go on as before, add the table to the publication, or list it in "
                "source.exclude_tables to stop publishing it",
                table->schema, table->name, session->config->source.publication);
    }
    return true;
}

typedef struct Sharer {
    char *topic; /* first, for NameMap */
    const CatalogTable *first;
} Sharer;

static bool check_own_topics(const SinkConfig *config, const Catalog *catalog, Error *error)
{
    NameMap topics = {0};
    bool ok = true;

    for (size_t i = 0; ok && i < catalog->count; i++) {
        const CatalogTable *table = &catalog->tables[i];
        Table names = {.schema = table->schema, .name = table->name, .leaf_name = ""};
        char *topic = table->selected && needs_own_topic(config, &names)
                          ? table_topic_name(config, &names)
                          : NULL;
        Sharer *sharer = topic != NULL ? name_map_obtain(&topics, topic, sizeof(*sharer)) : NULL;

        if (sharer != NULL && sharer->first == NULL)
            sharer->first = table;
        else if (sharer != NULL && sharer->first->root_id != table->root_id)
            ok = refuse_shared_topic(config, &names, topic, error);
        free(topic);
    }
    name_map_clear(&topics);
    return ok;
}

typedef struct Examiner {
    Session *session;
    void (*take)(void *context, const Objection *objection);
    void *context;
} Examiner;

static void pass_objection(void *context, const Objection *objection)
{
    const Examiner *examiner = context;

    examiner->take(examiner->context, objection);
}

/* A topic that exists with a policy of its own is judged when the table's first row goes to it. */
static void check_repeating_key(void *context, const Table *table)
{
    const Examiner *examiner = context;
    const SinkConfig *config = &examiner->session->config->sink;
    Error words;

    for (size_t i = 0; !config->to_stdout && i < config->topics.count; i++) {
        if (strcmp(config->topics.items[i].key, "cleanup.policy") == 0 &&
            strstr(config->topics.items[i].value, "compact") != NULL) {
            char *topic = table_topic_name(config, table);

            (void)refuse_repeating_key(table, topic, &words);
            pass_objection(context, &(Objection){"key-repeats", WEIGHT_REFUSAL, &words});
            free(topic);
        }
    }
}

bool rules_examine(Session *session, void (*take)(void *context, const Objection *objection),
                   void *context, Error *error)
{
    Examiner examiner = {session, take, context};
    Catalog catalog;
    Error words;
    bool ok;

    if (!session_make_seal(session, error) ||
        !source_read_catalog(&session->source, session->connection, &catalog, error))
        return false;
    ok = audit_rules(&(Audit){.config = session->config,
                              .state = &session->state,
                              .connection = session->connection,
                              .catalog = &catalog,
                              .publication = source_publication(&session->source),
                              .take = pass_objection,
                              .take_repeating_key = check_repeating_key,
                              .context = &examiner},
                     error);
    if (ok && !check_upgrade(session, &catalog, &words))
        take(context, &(Objection){"publication-refused", WEIGHT_REFUSAL, &words});
    if (ok && !session->source.plugin->uses_publication && catalog.unpublished[0] != '\0') {
        error_set(&words, ERROR_USAGE,
                  "publication \"%s\" leaves out every %s; publish those, or take them out of "
                  "source.operations",
                  session->config->source.publication, catalog.unpublished);
        take(context, &(Objection){"publication-lacks-operations", WEIGHT_WARNING, &words});
    }
    if (ok && !check_own_topics(&session->config->sink, &catalog, &words))
        take(context, &(Objection){"flat-topic-shared", WEIGHT_REFUSAL, &words});
    if (ok && !rules_check_mask_key(session, error)) {
        ok = error->kind == ERROR_OPERATOR;
        if (ok)
            take(context, &(Objection){"mask-key-changed", WEIGHT_REFUSAL, error});
    }
    catalog_free(&catalog);
    return ok;
}

static void log_or_keep(void *context, const Objection *objection)
{
    Error *refusal = context;

    if (objection->weight == WEIGHT_WARNING)
        log_warning("%s", objection->words->message);
    else if (objection->weight == WEIGHT_REFUSAL && refusal->message[0] == '\0')
        *refusal = *objection->words;
}

bool rules_check(Session *session, Error *error)
{
    Error refusal = {0};

    if (!rules_examine(session, log_or_keep, &refusal, error))
        return false;
    if (refusal.message[0] != '\0')
        *error = refusal;
    return refusal.message[0] == '\0';
}
