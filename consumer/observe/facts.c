#include "observe/facts.h"

#include <stdlib.h>

#include "base/json_tree.h"
#include "base/text.h"
#include "observe/metrics.h"
#include "observe/traffic.h"

enum { BUSIEST_TABLES = 5, SIGNIFICANT_DIGITS = 10 };

void fact_set_text(json_t *facts, const char *name, const char *text)
{
    char *spelled = utf8_name(text);

    json_set_member(facts, name, json_string(spelled));
    free(spelled);
}

void fact_set_count(json_t *facts, const char *name, uint64_t count)
{
    json_set_member(facts, name, json_integer((json_int_t)count));
}

void facts_write(Buffer *out, const json_t *facts)
{
    char *text = allocated(json_dumps(facts, JSON_COMPACT | JSON_ENSURE_ASCII |
                                                 JSON_REAL_PRECISION(SIGNIFICANT_DIGITS)));

    /* Jansson leaves this one control character as it is. */
    for (const char *c = text; *c != '\0'; c++) {
        if (*c == '\x7f')
            buffer_add_text(out, "\\u007F");
        else
            buffer_add_char(out, *c);
    }
    buffer_add_char(out, '\n');
    free(text);
}

static Volume sum_of(const Volume *volumes, size_t count)
{
    Volume sum = {0};

    for (size_t i = 0; i < count; i++) {
        sum.events += volumes[i].events;
        sum.bytes += volumes[i].bytes;
    }
    return sum;
}

static void set_volume(json_t *facts, Volume volume)
{
    fact_set_count(facts, "events", volume.events);
    fact_set_count(facts, "event_bytes", volume.bytes);
}

static int busier_first(const void *a, const void *b)
{
    uint64_t left = sum_of(((const TableVolume *)a)->ops, OP_LIMIT).events;
    uint64_t right = sum_of(((const TableVolume *)b)->ops, OP_LIMIT).events;

    return (left < right) - (left > right);
}

static void set_traffic(json_t *facts)
{
    Traffic traffic = traffic_read();
    json_t *busiest = allocated(json_array());

    set_volume(facts, sum_of(traffic.ops, OP_LIMIT));
    qsort(traffic.tables, traffic.table_count, sizeof(TableVolume), busier_first);
    for (size_t i = 0; i < traffic.table_count && i < BUSIEST_TABLES; i++) {
        json_t *table = allocated(json_object());

        fact_set_text(table, "schema", traffic.tables[i].schema);
        fact_set_text(table, "table", traffic.tables[i].name);
        set_volume(table, sum_of(traffic.tables[i].ops, OP_LIMIT));
        json_append_item(busiest, table);
    }
    json_set_member(facts, "busiest_tables", busiest);
    traffic_free(&traffic);
}

static void set_progress(json_t *facts, const Progress *progress)
{
    const ProgressCounts *counts = &progress->counts;

    fact_set_text(facts, "phase", phase_name(progress->phase));
    if (progress->phase != PHASE_STARTING)
        fact_set_count(facts, "phase_seconds",
                       (uint64_t)(clock_now() - progress->phase_started) / 1000);
    if (progress->waiting_for[0] != '\0')
        fact_set_text(facts, "waiting_for", progress->waiting_for);
    fact_set_count(facts, "snapshot_tables_pending", counts->tables_total - counts->tables_copied);
    fact_set_count(facts, "snapshot_rows_copied", counts->rows_copied);
    fact_set_count(facts, "snapshot_rows_estimated", counts->rows_estimate);
}

json_t *facts_of_daemon(const char *slot)
{
    Metrics metrics = metrics_read();
    json_t *facts = allocated(json_object());

    fact_set_text(facts, "slot", slot);
    fact_set_text(facts, "version", WALFERRY_VERSION);
    json_set_member(facts, "ready", json_boolean(metrics.ready));
    set_progress(facts, &metrics.progress);
    if (metrics.knows_lag)
        json_set_member(facts, "lag_seconds", json_real(metrics.lag_seconds));
    if (metrics.commit_latency.count > 0)
        json_set_member(facts, "commit_latency_seconds", json_real(metrics.commit_latency.latest));
    fact_set_count(facts, "queue_bytes", metrics.queue_bytes);
    fact_set_count(facts, "queue_capacity_bytes", metrics.queue_capacity);
    fact_set_count(facts, "recoveries", metrics.recoveries);
    fact_set_count(facts, "rejected_messages", rejection_count());
    set_traffic(facts);
    return facts;
}
