/*
 * compat.h
 *		Every difference between the supported PostgreSQL versions, behind stable names.
 *
 * The branches for 19 follow its development sources and have not been run.
 */
#ifndef WALFERRY_COMPAT_H
#define WALFERRY_COMPAT_H

#include "access/htup.h"
#include "access/xlog.h"
#include "catalog/pg_attribute.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_publication_rel.h"
#include "datatype/timestamp.h"
#include "miscadmin.h"
#include "replication/logical.h"
#include "replication/message.h"
#include "replication/output_plugin.h"
#include "replication/reorderbuffer.h"
#include "storage/condition_variable.h"
#include "utils/acl.h"
#include "utils/guc.h"
#include "utils/guc_tables.h"
#include "utils/syscache.h"

#if PG_VERSION_NUM < 140000
#error "walferry needs PostgreSQL 14 or later"
#endif

/* From 19 on, this header's macros take pointers only, never a Datum. */
#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#endif

#if PG_VERSION_NUM >= 150000
#include "access/xlogrecovery.h"
#endif

#if PG_VERSION_NUM >= 160000
#include "replication/walsender.h"
#include "replication/walsender_private.h"
#endif

#if PG_VERSION_NUM >= 170000
#include "storage/procnumber.h"
#define compat_my_proc_number() MyProcNumber
#else
#include "storage/backendid.h"
#define compat_my_proc_number() MyBackendId
#endif

/* Raise this only once the tests of a standby pass on the new version. */
#define COMPAT_STANDBY_LISTEN_TESTED (PG_VERSION_NUM < 190000)

#if PG_VERSION_NUM < 190000
typedef RepOriginId ReplOriginId;
#endif

/* The server's own constant for "no origin" is renamed in 19, along with the type. */
#define LOCAL_ORIGIN_ID ((ReplOriginId) 0)

/* These end the planner hook's parameters, and the arguments that it passes on. */
#if PG_VERSION_NUM >= 190000
#define COMPAT_PLANNER_PARAMETERS , struct ExplainState *explain
#define COMPAT_PLANNER_ARGUMENTS , explain
#else
#define COMPAT_PLANNER_PARAMETERS
#define COMPAT_PLANNER_ARGUMENTS
#endif

/*
 * Whether we ask for the rows of a table's rewrite. In 19, decoding those of REPACK (CONCURRENTLY)
 * has crashed the server, at every attempt to read past them. Tests turn this off on any version.
 */
#ifndef COMPAT_RECEIVES_REWRITES
#define COMPAT_RECEIVES_REWRITES (PG_VERSION_NUM < 190000)
#endif

#if PG_VERSION_NUM < 180000
#define ATTRIBUTE_GENERATED_VIRTUAL 'v'
#endif

/* From 18 on, NOT NULL can be NOT VALID, and older rows may then hold NULL. */
#if PG_VERSION_NUM >= 180000
#define compat_is_never_null(desc, i)                                                              \
	(TupleDescCompactAttr(desc, i)->attnullability == ATTNULLABLE_VALID)
#else
#define compat_is_never_null(desc, i) (TupleDescAttr(desc, i)->attnotnull)
#endif

/* Before 17, the bit patterns of the infinities are ordinary intervals. */
#if PG_VERSION_NUM < 170000
#define INTERVAL_NOT_FINITE(interval) false
#endif

/* The old or new tuple of a ReorderBufferChange as a HeapTuple, or NULL. */
#if PG_VERSION_NUM >= 170000
#define compat_heap_tuple(logged) (logged)
#else
#define compat_heap_tuple(logged) ((logged) != NULL ? &(logged)->tuple : NULL)
#endif

#if PG_VERSION_NUM < 150000
#define MarkGUCPrefixReserved(prefix) EmitWarningsOnPlaceholders(prefix)
#endif

/* Returns the setting of this name, or its placeholder, or NULL. */
static inline const struct config_generic *
compat_find_setting(const char *name)
{
#if PG_VERSION_NUM >= 160000
	return find_option(name, false, true, ERROR);
#else
	struct config_generic **settings = get_guc_variables();

	for (int i = 0; i < GetNumConfigOptions(); i++)
	{
		if (pg_strcasecmp(settings[i]->name, name) == 0)
			return settings[i];
	}
	return NULL;
#endif
}

static inline bool
compat_may_execute(Oid function, Oid role)
{
#if PG_VERSION_NUM >= 160000
	return object_aclcheck(ProcedureRelationId, function, role, ACL_EXECUTE) == ACLCHECK_OK;
#else
	return pg_proc_aclcheck(function, role, ACL_EXECUTE) == ACLCHECK_OK;
#endif
}

/* The commit flushes such a message. The flush argument that 17 added is for the other kind. */
static inline void
compat_log_transactional_message(const char *prefix, const char *content, size_t size)
{
#if PG_VERSION_NUM >= 170000
	LogLogicalMessage(prefix, content, size, true, false);
#else
	LogLogicalMessage(prefix, content, size, true);
#endif
}

typedef void (*CompatShmemRequestHook)(void);

/*
 * Arranges for `request` to be called when shared memory may be asked for. That function must call
 * *previous, if it is set.
 */
static inline void
compat_request_shmem(CompatShmemRequestHook request, CompatShmemRequestHook *previous)
{
#if PG_VERSION_NUM >= 150000
	*previous = shmem_request_hook;
	shmem_request_hook = request;
#else
	*previous = NULL;
	request();
#endif
}

/*
 * Returns the condition variable that replay broadcasts after each record, to wake logical
 * walsenders. Returns NULL if this server has none.
 */
static inline ConditionVariable *
compat_replay_condition(void)
{
#if PG_VERSION_NUM >= 160000
	if (max_wal_senders > 0)
		return &WalSndCtl->wal_replay_cv;
#endif
	return NULL;
}

/* Returns how far a walsender may read. */
static inline XLogRecPtr
compat_decodable_end(void)
{
	if (RecoveryInProgress())
		return GetXLogReplayRecPtr(NULL);
#if PG_VERSION_NUM >= 150000
	return GetFlushRecPtr(NULL);
#else
	return GetFlushRecPtr();
#endif
}

static inline TimestampTz
compat_commit_time(const ReorderBufferTXN *txn)
{
#if PG_VERSION_NUM >= 150000 && PG_VERSION_NUM < 190000
	return txn->xact_time.commit_time;
#else
	return txn->commit_time;
#endif
}

static inline void
compat_update_progress(LogicalDecodingContext *ctx, bool skipped_xact pg_attribute_unused())
{
#if PG_VERSION_NUM >= 150000
	OutputPluginUpdateProgress(ctx, skipped_xact);
#else
	OutputPluginUpdateProgress(ctx);
#endif
}

/*
 * From 15 on a publication can have schemas, row filters and column lists. A listing is a row of
 * pg_publication_rel, from the syscache PUBLICATIONRELMAP.
 */
#if PG_VERSION_NUM >= 150000
#define COMPAT_PUBLICATION_CACHES PUBLICATIONOID, PUBLICATIONRELMAP, PUBLICATIONNAMESPACEMAP
#define compat_publishes_schema(publication, schema)                                               \
	SearchSysCacheExists2(PUBLICATIONNAMESPACEMAP, ObjectIdGetDatum(schema),                       \
						  ObjectIdGetDatum(publication))
#define compat_listing_has_filter(listing)                                                         \
	(!heap_attisnull(listing, Anum_pg_publication_rel_prqual, NULL))

static inline const int2vector *
compat_listing_columns(HeapTuple listing)
{
	bool is_null;
	Datum list =
		SysCacheGetAttr(PUBLICATIONRELMAP, listing, Anum_pg_publication_rel_prattrs, &is_null);

	return is_null ? NULL : (const int2vector *) PG_DETOAST_DATUM(list);
}
#else
#define COMPAT_PUBLICATION_CACHES PUBLICATIONOID, PUBLICATIONRELMAP
#define compat_publishes_schema(publication, schema) false
#define compat_listing_has_filter(listing) false
#define compat_listing_columns(listing) NULL
#endif

#if PG_VERSION_NUM >= 180000
#define compat_publishes_generated(publication)                                                    \
	((publication)->pubgencols_type == PUBLISH_GENCOLS_STORED)
#else
#define compat_publishes_generated(publication) false
#endif

#endif
