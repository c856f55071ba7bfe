/*
 * walferry.c
 *		The library's entry points. exports.map lists them for the linker.
 */
#include "postgres.h"

#include "fmgr.h"
#include "replication/output_plugin.h"

#include "decode/callbacks.h"

PG_MODULE_MAGIC;

/* NOLINTNEXTLINE(readability-redundant-declaration): only newer servers declare it */
extern PGDLLEXPORT void _PG_output_plugin_init(OutputPluginCallbacks *callbacks);

void
_PG_output_plugin_init(OutputPluginCallbacks *callbacks)
{
	decode_set_callbacks(callbacks);
}
