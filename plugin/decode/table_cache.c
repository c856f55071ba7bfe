/*
 * table_cache.c
 *		The tables of one decoding session, and which of them the reader knows.
 *
 * The invariant is that the reader holds a current description of a table before it gets an entry
 * that uses the table's id.
 *
 * A cache entry is in one of three states:
 *
 *    read        table_cache_get() has read it from the catalogs, and the reader does not have it
 *    announced   table_cache_announce() has sent its description
 *    stale       an invalidation named the table, or an object in its `dependencies`
 *
 * An invalidation can arrive during any catalog access, so also while an entry is in use. The
 * callbacks therefore only mark entries as stale, and table_cache_sweep() frees them between
 * changes. If the reader knew a freed table, the next announcement first tells it to forget that
 * table. Nothing is rebuilt in place, so a dropped table and a changed one take the same path.
 *
 * For example:
 *
 *    INSERT INTO t ...      t is read and announced: the entries are table, insert
 *    ALTER TABLE t ADD c    on_relation_change() marks t as stale
 *    INSERT INTO t ...      the sweep frees t, and it is read again: forget, table, insert
 *
 * Enum labels are the exception. The invalidation for a new label does not say which type it
 * belongs to, so the callback only counts it. The next use of a table that has enums then compares
 * their labels, and describes the table again only if they differ.
 */
#include "postgres.h"

#include "lib/ilist.h"
#include "utils/hsearch.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "compat.h"
#include "decode/details.h"
#include "decode/table_cache.h"

typedef struct CacheEntry
{
	Oid relid; /* the hash key */
	Table *table;
	bool stale; /* the entry is in the cache's `stale` list */
	slist_node stale_link;
} CacheEntry;

struct TableCache
{
	MemoryContext context;
	MemoryContextCallback on_reset;
	const Options *options;
	FixedSettings *settings;

	HTAB *entries;
	slist_head stale;

	/*
	 * This is the set of the dependencies of all entries, so that an unrelated invalidation costs
	 * one lookup. OIDs and hash values share it. A collision only causes a table to be read again.
	 */
	HTAB *watched;

	/*
	 * These are the OIDs of freed tables that the reader still knows. The list is emptied before
	 * any table is announced, so it never holds more tables than the cache once did.
	 */
	List *to_forget;

	/* The number of invalidations of pg_enum so far. */
	uint64 enum_changes;
};

/* The syscaches of the objects, other than relations, whose names a description can hold. */
static const int watched_caches[] = {NAMESPACEOID, TYPEOID,     PROCOID,  OPEROID,
									 COLLOID,      TSCONFIGOID, TSDICTOID};

static const int publication_caches[] = {COMPAT_PUBLICATION_CACHES};

/* Invalidation callbacks cannot be removed, so they outlive a cache and find it through this. */
static TableCache *current_cache = NULL;

static void
mark_stale(TableCache *cache, CacheEntry *entry)
{
	if (!entry->stale)
		slist_push_head(&cache->stale, &entry->stale_link);
	entry->stale = true;
}

/* Marks the entries that have this dependency. Both kinds of callback pass 0 for "all". */
static void
mark_dependents(TableCache *cache, uint32 dependency)
{
	HASH_SEQ_STATUS scan;
	CacheEntry *entry;

	if (dependency != 0 && hash_search(cache->watched, &dependency, HASH_REMOVE, NULL) == NULL)
		return;
	hash_seq_init(&scan, cache->entries);
	while ((entry = hash_seq_search(&scan)) != NULL)
	{
		if (dependency == 0 || list_member_oid(entry->table->dependencies, dependency))
			mark_stale(cache, entry);
	}
}

static void
on_relation_change(Datum arg pg_attribute_unused(), Oid relid)
{
	CacheEntry *entry;

	if (current_cache == NULL)
		return;
	entry = hash_search(current_cache->entries, &relid, HASH_FIND, NULL);
	if (entry != NULL)
		mark_stale(current_cache, entry);
	mark_dependents(current_cache, relid);
}

static void
on_catalog_change(Datum arg pg_attribute_unused(), int catalog pg_attribute_unused(), uint32 hash)
{
	if (current_cache != NULL)
		mark_dependents(current_cache, hash);
}

static void
on_publication_change(Datum arg pg_attribute_unused(), int catalog pg_attribute_unused(),
					  uint32 hash pg_attribute_unused())
{
	if (current_cache != NULL && current_cache->options->publication != NULL)
		mark_dependents(current_cache, 0);
}

static void
on_enum_change(Datum arg pg_attribute_unused(), int catalog pg_attribute_unused(),
			   uint32 hash pg_attribute_unused())
{
	if (current_cache != NULL)
		current_cache->enum_changes++;
}

/*
 * Detaches the invalidation callbacks from a cache whose memory is going away. The plugin's
 * shutdown callback could not do this, because the server skips it after an error.
 */
static void
on_context_reset(void *cache)
{
	/* A failed session's memory can linger until after the next one has started. */
	if (current_cache == cache)
		current_cache = NULL;
}

static HTAB *
create_hash(const char *name, Size entry_size, MemoryContext context)
{
	HASHCTL control = {.keysize = sizeof(uint32), .entrysize = entry_size, .hcxt = context};

	return hash_create(name, 64, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

TableCache *
table_cache_create(MemoryContext context, const Options *options, FixedSettings *settings)
{
	static bool registered = false;
	TableCache *cache = MemoryContextAllocZero(context, sizeof(TableCache));

	if (!registered)
	{
		CacheRegisterRelcacheCallback(on_relation_change, (Datum) 0);
		for (Size i = 0; i < lengthof(watched_caches); i++)
			CacheRegisterSyscacheCallback(watched_caches[i], on_catalog_change, (Datum) 0);
		for (Size i = 0; i < lengthof(publication_caches); i++)
			CacheRegisterSyscacheCallback(publication_caches[i], on_publication_change, (Datum) 0);
		CacheRegisterSyscacheCallback(ENUMOID, on_enum_change, (Datum) 0);
		registered = true;
	}

	cache->context = context;
	cache->options = options;
	cache->settings = settings;
	cache->entries = create_hash("walferry tables", sizeof(CacheEntry), context);
	cache->watched = create_hash("walferry dependencies", sizeof(uint32), context);
	slist_init(&cache->stale);
	cache->on_reset = (MemoryContextCallback){.func = on_context_reset, .arg = cache};
	MemoryContextRegisterResetCallback(context, &cache->on_reset);
	current_cache = cache;
	return cache;
}

void
table_cache_sweep(TableCache *cache)
{
	while (!slist_is_empty(&cache->stale))
	{
		CacheEntry *entry =
			slist_container(CacheEntry, stale_link, slist_pop_head_node(&cache->stale));
		MemoryContext table_context = entry->table->context;

		if (entry->table->announced)
		{
			MemoryContext caller = MemoryContextSwitchTo(cache->context);

			cache->to_forget = lappend_oid(cache->to_forget, entry->relid);
			MemoryContextSwitchTo(caller);
		}
		if (hash_search(cache->entries, &entry->relid, HASH_REMOVE, NULL) == NULL)
			elog(ERROR, "walferry's table cache is corrupted");
		MemoryContextDelete(table_context);
	}
}

static void
watch_dependencies(TableCache *cache, const Table *table)
{
	ListCell *cell;

	foreach (cell, table->dependencies)
		(void) hash_search(cache->watched, &lfirst_oid(cell), HASH_ENTER, NULL);
}

/*
 * Reads a table into the cache. The entry is added only once it is complete, so it misses any
 * invalidation that arrives meanwhile. That is harmless: such an invalidation is about the present,
 * and comes again when decoding reaches its transaction.
 */
static CacheEntry *
add_entry(TableCache *cache, Relation relation)
{
	MemoryContext context =
		AllocSetContextCreate(cache->context, "walferry table", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Table *table = table_read(relation, cache->options, cache->settings);
	CacheEntry *entry;

	MemoryContextSwitchTo(caller);
	watch_dependencies(cache, table);
	entry = hash_search(cache->entries, &table->relid, HASH_ENTER, NULL);
	*entry = (CacheEntry){.relid = table->relid, .table = table};
	return entry;
}

Table *
table_cache_get(TableCache *cache, Relation relation)
{
	CacheEntry *entry = hash_search(cache->entries, &RelationGetRelid(relation), HASH_FIND, NULL);

	return (entry != NULL ? entry : add_entry(cache, relation))->table;
}

static void
send_forgets(TableCache *cache, FrameWriter *frame)
{
	Walferry__V1__Entry message = WALFERRY__V1__ENTRY__INIT;
	ListCell *cell;

	message.kind_case = WALFERRY__V1__ENTRY__KIND_FORGET;
	foreach (cell, cache->to_forget)
	{
		message.forget = lfirst_oid(cell);
		frame_put_entry(frame, &message);
	}
	list_free(cache->to_forget);
	cache->to_forget = NIL;
}

static void
send_description(TableCache *cache, Table *table, FrameWriter *frame)
{
	/* One truncate can describe thousands of tables, so their details must not pile up. */
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "walferry details", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	Walferry__V1__Entry message = WALFERRY__V1__ENTRY__INIT;
	Walferry__V1__Table description = table->description;

	table->enum_changes = cache->enum_changes;
	description.details = details_read(table, cache->settings);
	description.n_details = description.details != NULL ? description.n_columns : 0;
	watch_dependencies(cache, table);

	message.kind_case = WALFERRY__V1__ENTRY__KIND_TABLE;
	message.table = &description;
	frame_put_entry(frame, &message);
	table->announced = true;

	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}

void
table_cache_announce(TableCache *cache, Table *table, FrameWriter *frame)
{
	if (unlikely(cache->to_forget != NIL))
		send_forgets(cache, frame);
	if (table == NULL)
		return;
	if (unlikely(!table->announced))
		send_description(cache, table, frame);
	else if (unlikely(table->enum_changes != cache->enum_changes))
	{
		table->enum_changes = cache->enum_changes;
		if (details_labels_changed(table))
			send_description(cache, table, frame);
	}
}
