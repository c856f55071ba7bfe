#include "cli/status_text.h"

#include <math.h>

#include "base/text.h"
#include "observe/progress_display.h"

enum { TITLE_WIDTH = 10 };

typedef enum Form { AS_TEXT, AS_COUNT, AS_SIZE, AS_DURATION } Form;

/* A phrase is a fact with the words around it. If the fact is not known, all of it is left out. */
typedef struct Phrase {
    const char *before;
    const char *fact;
    Form form;
    const char *after;
} Phrase;

#define PHRASES(...) ((const Phrase[]){__VA_ARGS__, {0}})

static void add_size(Buffer *out, double bytes)
{
    static const char *const units[] = {"bytes", "kB", "MB", "GB", "TB"};
    size_t unit = 0;

    for (; bytes >= 1024 && unit < LENGTH_OF(units) - 1; unit++)
        bytes /= 1024;
    buffer_printf(out, "%.*f %s", unit > 0, bytes, units[unit]);
}

static void add_value(Buffer *out, const json_t *value, Form form)
{
    double number = json_number_value(value);

    if (json_is_string(value))
        add_printable(out, json_string_value(value));
    else if (form == AS_SIZE)
        add_size(out, number);
    else if (form == AS_DURATION && number > 0 && number < 1)
        buffer_printf(out, "%.0f ms", number * 1000);
    else if (form == AS_DURATION)
        progress_add_duration(out, (Millis)(fmin(fmax(number, 0), 1e12) * 1000));
    else
        buffer_printf(out, "%.0f", number);
}

/* Adds a line of phrases, unless the fact of the first one is not known. */
static void add_line(Buffer *out, const json_t *facts, const char *title, const Phrase *phrases)
{
    if (json_object_get(facts, phrases[0].fact) == NULL)
        return;
    buffer_printf(out, "%-*s", TITLE_WIDTH, title);
    for (const Phrase *phrase = phrases; phrase->fact != NULL; phrase++) {
        const json_t *value = json_object_get(facts, phrase->fact);

        if (value == NULL)
            continue;
        buffer_add_text(out, phrase->before);
        add_value(out, value, phrase->form);
        buffer_add_text(out, phrase->after);
    }
    buffer_add_char(out, '\n');
}

static void add_stored(Buffer *out, const json_t *facts)
{
    if (json_object_get(facts, "position") == NULL)
        add_line(out, facts, "position", PHRASES({"none in ", "location", AS_TEXT, ""}));
    add_line(
        out, facts, "position",
        PHRASES({"", "position", AS_TEXT, ""}, {", stored by ", "owner", AS_TEXT, ""},
                {"; its last transaction is ", "last_commit_age_seconds", AS_DURATION, " old"}));
    if (json_integer_value(json_object_get(facts, "snapshot_tables_pending")) > 0)
        add_line(out, facts, "snapshot",
                 PHRASES({"tables pending: ", "snapshot_tables_pending", AS_COUNT, ""},
                         {"; rows copied: ", "snapshot_rows_copied", AS_COUNT, ""},
                         {" of ~", "snapshot_rows_estimated", AS_COUNT, ""}));
}

static void add_stale(Buffer *out, const json_t *facts)
{
    const json_t *tables = json_object_get(facts, "stale");

    for (size_t i = 0; i < json_array_size(tables); i++) {
        add_line(out, json_array_get(tables, i), "stale",
                 PHRASES({"", "schema", AS_TEXT, ""}, {".", "table", AS_TEXT, ""},
                         {": ", "cause", AS_TEXT, ""}));
        add_line(out, json_array_get(tables, i), "",
                 PHRASES({"to mend it: ", "command", AS_TEXT, ""}));
    }
}

static void add_activity(Buffer *out, const json_t *facts)
{
    const json_t *tables = json_object_get(facts, "busiest_tables");

    add_line(
        out, facts, "queue",
        PHRASES({"", "queue_bytes", AS_SIZE, ""}, {" of ", "queue_capacity_bytes", AS_SIZE, ""}));
    add_line(
        out, facts, "events",
        PHRASES({"", "events", AS_COUNT, ""}, {" (", "event_bytes", AS_SIZE, ")"},
                {"; the latest commit's latency was ", "commit_latency_seconds", AS_DURATION, ""}));
    for (size_t i = 0; i < json_array_size(tables); i++)
        add_line(out, json_array_get(tables, i), "",
                 PHRASES({"", "events", AS_COUNT, ""}, {" (", "event_bytes", AS_SIZE, ")"},
                         {" of ", "schema", AS_TEXT, ""}, {".", "table", AS_TEXT, ""}));
}

void status_write_text(Buffer *out, const json_t *facts)
{
    add_line(out, facts, "daemon",
             PHRASES({"", "daemon", AS_TEXT, ""}, {", ", "phase", AS_TEXT, ""},
                     {" for ", "phase_seconds", AS_DURATION, ""},
                     {"; recoveries: ", "recoveries", AS_COUNT, ""},
                     {"; ", "daemon_error", AS_TEXT, ""}));
    add_line(out, facts, "waiting", PHRASES({"", "waiting_for", AS_TEXT, ""}));
    add_line(out, facts, "slot",
             PHRASES({"", "slot", AS_TEXT, ""}, {" in database ", "database", AS_TEXT, ""},
                     {", ", "slot_status", AS_TEXT, ""}));
    add_line(out, facts, "lag",
             PHRASES({"", "lag_bytes", AS_SIZE, ""}, {", ", "lag_seconds", AS_DURATION, ""}));
    add_line(out, facts, "WAL held",
             PHRASES({"", "wal_held_bytes", AS_SIZE, ""},
                     {", with ", "wal_remaining_bytes", AS_SIZE, " left before invalidation"}));
    add_stored(out, facts);
    add_activity(out, facts);
    add_stale(out, facts);
    add_line(out, facts, "problem", PHRASES({"", "problem", AS_TEXT, ""}));
    add_line(out, facts, "problem", PHRASES({"", "postgres_error", AS_TEXT, ""}));
    add_line(out, facts, "problem", PHRASES({"", "sink_error", AS_TEXT, ""}));
}
