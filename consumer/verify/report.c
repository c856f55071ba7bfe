/* Counts what a verification has found, and puts it into words or JSON. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/json_text.h"
#include "base/text.h"
#include "snapshot/stale.h"
#include "verify/verification.h"

static const char *const verdict_names[VERDICT_COUNT] = {"missing", "extra", "different", "kept",
                                                         "unjudged"};

void target_count(Target *target, const Suspect *suspect)
{
    char **samples = target->samples[suspect->verdict];
    size_t place = 0;
    Buffer key = {0};

    target->counts[suspect->verdict] += suspect->rows;
    if (samples[SAMPLES - 1] != NULL || key_is_keyless(suspect->key))
        return;
    while (samples[place] != NULL)
        place++;
    key_add_json(target, suspect->key, &key);
    samples[place] = buffer_take_text(&key);
}

static uint64_t count_wrong(const Target *target)
{
    return target->counts[VERDICT_MISSING] + target->counts[VERDICT_EXTRA] +
           target->counts[VERDICT_DIFFERENT];
}

/* id_map_next() passes over the name 0, which a table with no partitions has. */
static const Leaf *target_any_leaf(const Target *target)
{
    const Leaf *first = id_map_next(&target->leaves, 0);

    return first != NULL ? first : id_map_find((IdMap *)&target->leaves, 0);
}

static void add_command(Buffer *out, const char *words, const char *command, const Target *target)
{
    const Table *table = target_any_leaf(target)->relation->table;
    char *line = stale_command(command, table->schema, table->name);

    buffer_printf(out, "  %s: ", words);
    add_printable(out, line);
    buffer_add_char(out, '\n');
    free(line);
}

static void add_advice(const Verification *verification, const Target *target, bool repaired,
                       Buffer *out)
{
    bool is_keyed = target_any_leaf(target)->is_keyed;

    if (target->suspects > 0 && target->lacks_topic)
        buffer_printf(out,
                      "  its topic, %s, does not exist; check sink.topic_prefix and [routes]\n",
                      target->topic);
    if (target->suspects > 0 && is_keyed && !repaired)
        add_command(out, "to mend it", "verify --repair", target);
    else if (target->suspects > 0 && is_keyed && !stale_truncates_arrive(verification->config))
        buffer_add_text(out,
                        "  these keys cannot be looked up in the table; to mend it, empty the "
                        "subscribers' copies and delete the topic, which is then filled anew\n");
    else if (target->suspects > 0)
        add_command(out, "only a new copy mends it", "snapshot --truncate", target);
    else if (target->is_stale && target->counts[VERDICT_UNJUDGED] > 0)
        add_command(out, "it stays marked as stale until its rows are published again", "snapshot",
                    target);
    else if (target->is_stale)
        add_command(out, "it is marked as stale; to clear the mark", "verify --repair", target);
    else if (target->was_stale)
        buffer_add_text(out, "  it is no longer marked as stale\n");
}

static void add_summary(const Target *target, Buffer *out)
{
    static const char *const words[VERDICT_COUNT] = {"missing", "extra", "different",
                                                     "kept on purpose",
                                                     "unjudged, since retention has cut the topic"};
    const char *result = !target_is_equal(target)               ? "NOT EQUAL"
                         : target->counts[VERDICT_UNJUDGED] > 0 ? "equal as far as the topic goes"
                                                                : "equal";

    buffer_printf(out, "%s, %" PRIu64 " row%s", result, target->rows, target->rows == 1 ? "" : "s");
    for (int verdict = 0; verdict < VERDICT_COUNT; verdict++) {
        if (target->counts[verdict] > 0)
            buffer_printf(out, "; %" PRIu64 " %s", target->counts[verdict], words[verdict]);
    }
    if (count_wrong(target) > target->suspects)
        buffer_printf(out, "; %" PRIu64 " repaired", count_wrong(target) - target->suspects);
    buffer_add_char(out, '\n');
    for (int verdict = 0; verdict < VERDICT_COUNT; verdict++) {
        char *const *samples = target->samples[verdict];

        for (int i = 0; i < SAMPLES && samples[i] != NULL; i++)
            buffer_printf(out, "  %-10s%s\n", verdict_names[verdict], samples[i]);
        if (samples[SAMPLES - 1] != NULL && target->counts[verdict] > SAMPLES)
            buffer_printf(out, "  %-10s... and %" PRIu64 " more\n", verdict_names[verdict],
                          target->counts[verdict] - SAMPLES);
    }
}

void report_add_text(const Verification *verification, bool repaired, Buffer *out)
{
    for (size_t i = 0; i < verification->target_count; i++) {
        const Target *target = verification->targets[i];

        add_printable(out, target->schema);
        buffer_add_char(out, '.');
        add_printable(out, target->name);
        buffer_add_text(out, ": ");
        if (target->problem != NULL) {
            buffer_add_text(out, "NOT COMPARED, because ");
            add_printable(out, target->problem);
            buffer_add_char(out, '\n');
        } else {
            add_summary(target, out);
            add_advice(verification, target, repaired, out);
        }
    }
}

static void add_string(Buffer *out, const char *member, const char *text)
{
    buffer_add_text(out, member);
    if (text != NULL)
        json_add_name(out, bytes_of(text));
    else
        buffer_add_text(out, "null");
}

static void add_target(const Target *target, Buffer *out)
{
    uint64_t wrong = count_wrong(target);

    add_string(out, "{\"schema\":", target->schema);
    add_string(out, ",\"table\":", target->name);
    add_string(out, ",\"topic\":", target->topic);
    add_string(out, ",\"problem\":", target->problem);
    buffer_printf(out, ",\"equal\":%s,\"stale\":%s,\"rows\":%" PRIu64 ",\"repaired\":%" PRIu64,
                  target_is_equal(target) ? "true" : "false", target->is_stale ? "true" : "false",
                  target->rows,
                  target->problem == NULL && wrong > target->suspects ? wrong - target->suspects
                                                                      : 0);
    for (int verdict = 0; verdict < VERDICT_COUNT; verdict++)
        buffer_printf(out, ",\"%s\":%" PRIu64, verdict_names[verdict], target->counts[verdict]);
    for (int verdict = 0; verdict < VERDICT_COUNT; verdict++) {
        buffer_printf(out, "%s\"%s\":[", verdict == 0 ? ",\"keys\":{" : "],",
                      verdict_names[verdict]);
        for (int i = 0; i < SAMPLES && target->samples[verdict][i] != NULL; i++)
            buffer_printf(out, "%s%s", i > 0 ? "," : "", target->samples[verdict][i]);
    }
    buffer_add_text(out, "]}}");
}

void report_add_json(const Verification *verification, bool is_equal, Buffer *out)
{
    buffer_printf(out, "{\"equal\":%s,\"tables\":[", is_equal ? "true" : "false");
    for (size_t i = 0; i < verification->target_count; i++) {
        buffer_add_text(out, i > 0 ? "," : "");
        add_target(verification->targets[i], out);
    }
    buffer_add_text(out, "]}\n");
}
