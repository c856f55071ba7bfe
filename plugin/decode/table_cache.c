/*
 * table_cache.c
 *		The tables of one decoding session, and which of them the reader knows.
 *
 * An invalidation can arrive during any catalog access, so also while an entry is in use. The
 * callbacks therefore only mark entries, and table_cache_sweep() frees them at a safe point.
 *Nothing is rebuilt in place, so a dropped table and a changed one take the same path.
 */
#include "postgres.h"

#include "lib/ilist.h"
#include "utils/hsearch.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "decode/table_cache.h"

typedef struct CacheEntry
{
	Oid relid;             /* the hash key */
	MemoryContext context; /* holds `table` */
	Table *table;
	bool stale; /* it is in the stale list */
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
	 * The dependencies of all entries, so that an unrelated invalidation costs one lookup. OIDs and
	 * hash values share the set: a collision only has a table read again.
	 */
	HTAB *watched;

	/*
	 * Evicted tables that the reader still knows. Announcing a table empties this first, so it
	 * never holds more than the cache once did.
	 */
	List *to_forget;
};

/* Invalidation callbacks cannot be removed, so they outlive a cache and find it through this. */
static TableCache *current_cache = NULL;

static void
mark_stale(TableCache *cache, CacheEntry *entry)
{
	if (!entry->stale)
		slist_push_head(&cache->stale, &entry->stale_link);
	entry->stale = true;
}

/* Zero stands for everything, in both kinds of callback. */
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

/* The shutdown callback would not do: it is skipped after an error. */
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
		CacheRegisterSyscacheCallback(NAMESPACEOID, on_catalog_change, (Datum) 0);
		CacheRegisterSyscacheCallback(TYPEOID, on_catalog_change, (Datum) 0);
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
		MemoryContext table_context = entry->context;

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

/*
 * The entry is added only once it is whole. An invalidation that it misses meanwhile comes from the
 * present, and will come again when decoding gets there.
 */
static CacheEntry *
add_entry(TableCache *cache, Relation relation)
{
	MemoryContext context =
		AllocSetContextCreate(cache->context, "walferry table", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Table *table = table_read(relation, cache->options, cache->settings);
	CacheEntry *entry;
	ListCell *cell;

	MemoryContextSwitchTo(caller);
	foreach (cell, table->dependencies)
		(void) hash_search(cache->watched, &lfirst_oid(cell), HASH_ENTER, NULL);
	entry = hash_search(cache->entries, &table->relid, HASH_ENTER, NULL);
	*entry = (CacheEntry){.relid = table->relid, .context = context, .table = table};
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
send_description(Table *table, FrameWriter *frame)
{
	Walferry__V1__Entry message = WALFERRY__V1__ENTRY__INIT;

	message.kind_case = WALFERRY__V1__ENTRY__KIND_TABLE;
	message.table = &table->description;
	frame_put_entry(frame, &message);
}

void
table_cache_announce(TableCache *cache, Table *table, FrameWriter *frame)
{
	if (unlikely(cache->to_forget != NIL))
		send_forgets(cache, frame);
	if (table != NULL && unlikely(!table->announced))
	{
		send_description(table, frame);
		table->announced = true;
	}
}
