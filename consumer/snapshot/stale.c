#include "snapshot/stale.h"

#include <stdlib.h>

#include "base/shell.h"
#include "event/message.h"
#include "format/format.h"
#include "observe/log.h"
#include "observe/metrics.h"

/* The leaves of one table drift together, and would each give the same line. */
#define REPEAT_LINE_AFTER SECONDS(1)

void stale_report(const State *state)
{
    const TableState *table;
    StaleName *names = NULL;
    size_t count = 0;

    for (uint32_t id = 0; (table = state_next_stale(state, id)) != NULL; id = table->id) {
        names = xrealloc(names, count + 1, sizeof(*names));
        names[count++] = (StaleName){table_stale(table)->schema, table_stale(table)->table};
    }
    metrics_set_stale(names, count);
    free(names);
}

/* Returns a pattern that matches this name alone. */
static char *quote_name(const char *name)
{
    Buffer out = {0};

    buffer_add_char(&out, '"');
    for (; *name != '\0'; name++) {
        if (*name == '"')
            buffer_add_char(&out, '"');
        buffer_add_char(&out, *name);
    }
    buffer_add_char(&out, '"');
    return buffer_take_text(&out);
}

char *stale_argument(const char *schema, const char *table)
{
    char *quoted_schema = quote_name(schema);
    char *quoted_table = quote_name(table);
    Buffer word = {0};

    shell_add_word(&word, "%s.%s", quoted_schema, quoted_table);
    free(quoted_schema);
    free(quoted_table);
    return buffer_take_text(&word);
}

char *stale_command(const char *command, const char *schema, const char *table)
{
    char *argument = stale_argument(schema, table);
    char *line = xprintf("walferry %s %s", command, argument);

    free(argument);
    return line;
}

bool stale_truncates_arrive(const Config *config)
{
    return !format_in_use(&config->sink)->layout->only_changes;
}

void stale_announce(const Config *config, State *state, const TableState *table)
{
    if (!config->sink.schema_changes)
        return;
    state_change_table(state, table->id)->news &= ~(1U << CHANGE_STALE | 1U << CHANGE_MENDED);
    state_note_news(state, table->id, table_stale(table) != NULL ? CHANGE_STALE : CHANGE_MENDED);
}

/*
 * A repair sends the least, and spares the rows of dropped partitions, which a requested truncate
 * does not. But it needs Kafka and a key.
 */
static const char *choose_command(const Config *config, const TableState *table)
{
    const Drift *drift = &table->drift;
    Outline *outline = table_state_outline(table);
    bool is_keyed = outline != NULL && outline->n_key > 0;
    bool can_repair = is_keyed && !outline->has_derived_key && !config->sink.to_stdout;
    bool is_leaf = outline != NULL && outline->root_id != table->id;
    bool truncate_suits = !drift->is_doubt && !drift->spares_rows && !is_leaf &&
                          stale_truncates_arrive(config) &&
                          selection_has_operation(&config->source.selection, "truncate");

    message_free(outline);
    if (!drift->has_dead_rows && (is_keyed || stale_truncates_arrive(config)))
        return "snapshot";
    if (can_repair && !truncate_suits)
        return "verify --repair";
    return "snapshot --truncate";
}

static bool is_repeat(uint64_t line)
{
    static uint64_t last_line;
    static Millis said_at;
    bool repeats = line == last_line && clock_now() < said_at + REPEAT_LINE_AFTER;

    last_line = line;
    said_at = clock_now();
    return repeats;
}

static uint64_t hash_line(const Stale *mark, const char *words)
{
    return hash_text(hash_text(hash_text(HASH_START, mark->schema), mark->table), words);
}

void stale_show_drift(const Config *config, State *state, TableState *table, const char *command,
                      const char *why)
{
    Stale *mark = &state_change_table(state, table->id)->drift.mark;

    free(mark->command);
    mark->command = command != NULL
                        ? xstrdup(command)
                        : stale_command(choose_command(config, table), mark->schema, mark->table);
    if (!is_repeat(hash_line(mark, mark->cause)))
        log_warning("table \"%s\".\"%s\" is stale: %s; %s; to mend it: %s", mark->schema,
                    mark->table, mark->cause, why, mark->command);
    stale_announce(config, state, table);
}

void stale_end_drift(const Config *config, State *state, TableState *table)
{
    const Stale *mark = &state_change_table(state, table->id)->drift.mark;
    bool was_shown = table->drift.stage != DRIFT_NONE && *mark->command != '\0';

    if (was_shown && !is_repeat(hash_line(mark, "")))
        log_info("table \"%s\".\"%s\" is no longer stale", mark->schema, mark->table);
    drift_clear(&table->drift);
    if (was_shown)
        stale_announce(config, state, table);
}

void stale_pass_copy(const Config *config, State *state, TableState *table)
{
    Drift *drift = &table->drift;

    if (drift->overtook_copy)
        return;
    drift->lacks_rows = drift->joins = false;
    if (!drift->has_dead_rows) {
        stale_end_drift(config, state, table);
    } else if (drift->stage == DRIFT_HEALING) {
        drift->stage = DRIFT_MARKED;
        drift->size = (uint64_t)config->snapshot.heal_limit;
        stale_show_drift(config, state, table, NULL,
                         "it has been copied, but subscribers still hold its dead rows");
    }
}
