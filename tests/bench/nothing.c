/*
 * An output plugin that only counts row changes: what decoding costs before any plugin's work.
 *
 * So that the count can be checked, a commit writes it once it has reached the only option's value.
 */
#include "postgres.h"

#include "commands/defrem.h"
#include "replication/logical.h"
#include "replication/output_plugin.h"

PG_MODULE_MAGIC;

extern PGDLLEXPORT void _PG_output_plugin_init(OutputPluginCallbacks *callbacks);

static int64 changes;
static int64 expected;

static void on_startup(LogicalDecodingContext *context, OutputPluginOptions *options, bool creating)
{
    options->output_type = OUTPUT_PLUGIN_TEXTUAL_OUTPUT;
    changes = 0;
    if (context->output_plugin_options != NIL)
        expected = strtoll(defGetString(linitial(context->output_plugin_options)), NULL, 10);
}

static void on_begin(LogicalDecodingContext *context, ReorderBufferTXN *transaction)
{
}

static void on_change(LogicalDecodingContext *context, ReorderBufferTXN *transaction,
                      Relation relation, ReorderBufferChange *change)
{
    changes++;
}

static void on_commit(LogicalDecodingContext *context, ReorderBufferTXN *transaction,
                      XLogRecPtr lsn)
{
    if (changes < expected)
        return;
    OutputPluginPrepareWrite(context, true);
    appendStringInfo(context->out, INT64_FORMAT, changes);
    OutputPluginWrite(context, true);
    changes = 0;
    expected = 1;
}

void _PG_output_plugin_init(OutputPluginCallbacks *callbacks)
{
    callbacks->startup_cb = on_startup;
    callbacks->begin_cb = on_begin;
    callbacks->change_cb = on_change;
    callbacks->commit_cb = on_commit;
}
