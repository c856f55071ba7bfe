/*
 * walferry.c
 *		The library's entry points. exports.map lists them for the linker.
 */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"
#include "replication/output_plugin.h"
#include "utils/memutils.h"

#include "compat.h"
#include "decode/callbacks.h"
#include "notify/capture.h"
#include "standby/standby.h"

PG_MODULE_MAGIC;

/* NOLINTNEXTLINE(readability-redundant-declaration): only newer servers declare it */
extern PGDLLEXPORT void _PG_output_plugin_init(OutputPluginCallbacks *callbacks);

/* NOLINTNEXTLINE(readability-redundant-declaration): likewise */
extern PGDLLEXPORT void _PG_init(void);

/*
 * The server has no flag for session_preload_libraries. It loads those just before a client's
 * session makes the MessageContext for its first command.
 */
static bool
being_preloaded(void)
{
	return process_shared_preload_libraries_in_progress ||
		   (MyProcPort != NULL && MessageContext == NULL);
}

void
_PG_init(void)
{
	/* Loaded for a slot or a function call, the library leaves the session as it found it. */
	if (!being_preloaded())
		return;

	capture_init();
	standby_init();

	/* Last, since it disowns every setting of ours that is not defined yet. */
	MarkGUCPrefixReserved("walferry");
}

void
_PG_output_plugin_init(OutputPluginCallbacks *callbacks)
{
	decode_set_callbacks(callbacks);
}
