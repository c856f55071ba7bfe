#include "observe/exposition.h"

#include <inttypes.h>
#include <libpq-fe.h>
#include <librdkafka/rdkafka.h>

#include "event/operation.h"
#include "observe/metrics.h"
#include "observe/traffic.h"

/* A test holds docs/operate/monitoring.md equal to the names, types, labels and help here. */
static void declare(Buffer *out, const char *name, const char *type, const char *help)
{
    buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void add_gauge(Buffer *out, const char *name, double value, const char *help)
{
    declare(out, name, "gauge", help);
    buffer_printf(out, "%s %.15g\n", name, value);
}

static void add_counter(Buffer *out, const char *name, uint64_t value, const char *help)
{
    declare(out, name, "counter", help);
    buffer_printf(out, "%s %" PRIu64 "\n", name, value);
}

static void add_histogram(Buffer *out, const char *name, const Histogram *histogram,
                          const char *help)
{
    declare(out, name, "histogram", help);
    for (size_t i = 0; i < HISTOGRAM_BOUNDS; i++)
        buffer_printf(out, "%s_bucket{le=\"%g\"} %" PRIu64 "\n", name, histogram_bounds[i],
                      histogram->up_to[i]);
    buffer_printf(out, "%s_bucket{le=\"+Inf\"} %" PRIu64 "\n%s_sum %.15g\n%s_count %" PRIu64 "\n",
                  name, histogram->count, name, histogram->sum, name, histogram->count);
}

/* `before` is the brace or the comma. The value must be UTF-8. */
static void add_label(Buffer *out, char before, const char *name, const char *value)
{
    buffer_add_char(out, before);
    buffer_add_text(out, name);
    buffer_add_text(out, "=\"");
    for (; *value != '\0'; value++) {
        if (*value == '\\' || *value == '"' || *value == '\n')
            buffer_add_char(out, '\\');
        buffer_add(out, *value == '\n' ? "n" : value, 1);
    }
    buffer_add_char(out, '"');
}

static void add_identity(Buffer *out, const Config *config)
{
    char libpq[32];

    print_to(libpq, sizeof(libpq), "%d.%d", PQlibVersion() / 10000, PQlibVersion() % 10000);
    declare(out, "walferry_build_info", "gauge", "Always 1. The versions that are running.");
    buffer_add_text(out, "walferry_build_info");
    add_label(out, '{', "version", WALFERRY_VERSION);
    add_label(out, ',', "libpq", libpq);
    add_label(out, ',', "librdkafka", rd_kafka_version_str());
    buffer_add_text(out, "} 1\n");

    declare(out, "walferry_pipeline_info", "gauge", "Always 1. The pipeline that is served.");
    buffer_add_text(out, "walferry_pipeline_info");
    add_label(out, '{', "slot", config->source.slot);
    add_label(out, ',', "topic_prefix", config->sink.topic_prefix);
    buffer_add_text(out, "} 1\n");
}

static void add_phase(Buffer *out, const Metrics *metrics)
{
    const Progress *progress = &metrics->progress;

    declare(out, "walferry_phase", "gauge", "1 for the present phase, 0 for each other.");
    for (Phase phase = PHASE_STARTING; phase < PHASE_COUNT; phase++)
        buffer_printf(out, "walferry_phase{phase=\"%s\"} %d\n", phase_name(phase),
                      phase == progress->phase);
    add_gauge(out, "walferry_ready", metrics->ready, "1 while changes are being published.");
    add_counter(out, "walferry_recoveries_total", metrics->recoveries,
                "Failures after which the daemon started over.");
}

static void add_server(Buffer *out, const Metrics *metrics)
{
    const SlotSample *slot = &metrics->slot;

    add_gauge(out, "walferry_postgres_up", metrics->server_answers, "1 if PostgreSQL answers.");
    if (!metrics->server_answers)
        return;
    add_gauge(out, "walferry_slot_valid", slot->valid,
              "1 if the slot exists and has not been invalidated.");
    add_gauge(out, "walferry_slot_wal_held_bytes", (double)slot->held_bytes,
              "The WAL that the server keeps for the slot.");
    if (slot->has_limit)
        add_gauge(out, "walferry_slot_wal_remaining_bytes", (double)slot->room_bytes,
                  "The WAL that can still be written before the slot may be invalidated.");
    if (!metrics->knows_lag)
        return;
    add_gauge(out, "walferry_lag_bytes", (double)metrics->lag_bytes,
              "The WAL past the stored position.");
    add_gauge(out, "walferry_lag_seconds", metrics->lag_seconds,
              "The age of the oldest WAL past the stored position.");
}

static void add_publishing(Buffer *out, const Metrics *metrics)
{
    add_histogram(out, "walferry_commit_latency_seconds", &metrics->commit_latency,
                  "From PostgreSQL's commit to the sink's, for the oldest transaction of each.");
    add_histogram(out, "walferry_sink_commit_duration_seconds", &metrics->commit_duration,
                  "How long the sink takes to flush and commit.");
    add_gauge(out, "walferry_queue_bytes", (double)metrics->queue_bytes,
              "Changes that are read and wait to be published.");
    add_gauge(out, "walferry_queue_capacity_bytes", (double)metrics->queue_capacity,
              "The size at which reading pauses.");
    add_counter(out, "walferry_rejected_messages_total", rejection_count(),
                "Malformed or forged messages in the WAL that were skipped.");
    add_counter(out, "walferry_outbox_unroutable_total", unroutable_count(),
                "Rows of an outbox that made no message, and went to their table's topic.");
    declare(out, "walferry_lossy_records_total", "counter",
            "Records from which a stock sink takes a wrong value.");
    for (Loss loss = 0; loss < LOSS_KINDS; loss++)
        buffer_printf(out, "walferry_lossy_records_total{cause=\"%s\"} %" PRIu64 "\n",
                      (const char *[]){"shortened", "unfit", "unchanged"}[loss], loss_count(loss));
    declare(out, "walferry_topic_changes_total", "counter",
            "Topics that were found deleted, or with more partitions.");
    for (TopicChange change = 0; change < TOPIC_CHANGES; change++)
        buffer_printf(out, "walferry_topic_changes_total{change=\"%s\"} %" PRIu64 "\n",
                      change == TOPIC_DELETED ? "deleted" : "repartitioned",
                      metrics->topic_changes[change]);
}

static void add_snapshot(Buffer *out, const ProgressCounts *counts)
{
    add_gauge(out, "walferry_snapshot_tables_pending",
              (double)(counts->tables_total - counts->tables_copied),
              "Tables whose copy is due or under way.");
    add_gauge(out, "walferry_snapshot_tables_copied", (double)counts->tables_copied,
              "Tables copied since the last recovery.");
    add_gauge(out, "walferry_snapshot_rows_copied", (double)counts->rows_copied,
              "Rows copied of those tables and of the pending ones.");
    add_gauge(out, "walferry_snapshot_rows_estimated", (double)counts->rows_estimate,
              "What the rows copied will come to, by the server's statistics.");
}

typedef enum VolumeUnit { UNIT_EVENTS, UNIT_BYTES } VolumeUnit;

static uint64_t amount(const Volume *volume, VolumeUnit unit)
{
    return unit == UNIT_BYTES ? volume->bytes : volume->events;
}

static void add_totals(Buffer *out, const char *name, const Traffic *traffic, VolumeUnit unit,
                       const char *help)
{
    declare(out, name, "counter", help);
    for (size_t op = OP_INSERT; op < OP_LIMIT; op++) {
        if (!operations[op].is_carrier)
            buffer_printf(out, "%s{op=\"%s\"} %" PRIu64 "\n", name, op_name(op),
                          amount(&traffic->ops[op], unit));
    }
}

static void add_tables(Buffer *out, const char *name, const Traffic *traffic, VolumeUnit unit,
                       const char *help)
{
    declare(out, name, "counter", help);
    for (size_t i = 0; i < traffic->table_count; i++) {
        const TableVolume *table = &traffic->tables[i];

        for (size_t op = OP_INSERT; op < OP_LIMIT; op++) {
            if (table->ops[op].events == 0)
                continue;
            buffer_add_text(out, name);
            add_label(out, '{', "schema", table->schema);
            add_label(out, ',', "table", table->name);
            buffer_printf(out, ",op=\"%s\"} %" PRIu64 "\n", op_name(op),
                          amount(&table->ops[op], unit));
        }
    }
}

static void add_traffic(Buffer *out)
{
    Traffic traffic = traffic_read();

    add_totals(out, "walferry_events_total", &traffic, UNIT_EVENTS, "Events committed.");
    add_totals(out, "walferry_event_bytes_total", &traffic, UNIT_BYTES,
               "The keys and values of the events committed, before compression.");
    add_tables(out, "walferry_table_events_total", &traffic, UNIT_EVENTS,
               "Events committed, by table.");
    add_tables(out, "walferry_table_event_bytes_total", &traffic, UNIT_BYTES,
               "The keys and values of the events committed, by table.");
    traffic_free(&traffic);
}

static void add_stale(Buffer *out)
{
    Buffer names = metrics_read_stale();
    const char *next = (const char *)names.data;

    declare(out, "walferry_table_stale", "gauge",
            "1 for each table that subscribers are known not to have as it is.");
    while (next < (const char *)names.data + names.size) {
        const char *table = next + strlen(next) + 1;

        buffer_add_text(out, "walferry_table_stale");
        add_label(out, '{', "schema", next);
        add_label(out, ',', "table", table);
        buffer_add_text(out, "} 1\n");
        next = table + strlen(table) + 1;
    }
    buffer_free(&names);
}

void exposition_write(Buffer *out, const Config *config)
{
    Metrics metrics = metrics_read();

    add_identity(out, config);
    add_phase(out, &metrics);
    add_server(out, &metrics);
    add_publishing(out, &metrics);
    add_snapshot(out, &metrics.progress.counts);
    add_stale(out);
    add_traffic(out);
}
