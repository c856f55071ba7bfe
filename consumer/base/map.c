#include "base/map.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

static int compare_ids(const void *a, const void *b)
{
    uint32_t left = *(const uint32_t *)a;
    uint32_t right = *(const uint32_t *)b;

    return (left > right) - (left < right);
}

void *id_map_find(IdMap *map, uint32_t id)
{
    if (map->latest == NULL || *(uint32_t *)map->latest != id) {
        void **node = tfind(&id, &map->root, compare_ids);

        map->latest = node != NULL ? *node : NULL;
    }
    return map->latest;
}

void id_map_add(IdMap *map, void *item)
{
    (void)allocated(tsearch(item, &map->root, compare_ids));
    map->count++;
}

void *id_map_obtain(IdMap *map, uint32_t id, size_t size)
{
    uint32_t *item = id_map_find(map, id);

    if (item == NULL) {
        item = xcalloc(1, size);
        *item = id;
        id_map_add(map, item);
    }
    return item;
}

void id_map_add_id(IdMap *map, uint32_t id)
{
    (void)id_map_obtain(map, id, sizeof(id));
}

void *id_map_remove(IdMap *map, uint32_t id)
{
    void *item = id_map_find(map, id);

    if (item != NULL) {
        (void)tdelete(&id, &map->root, compare_ids);
        map->count--;
        map->latest = NULL;
    }
    return item;
}

typedef struct Search {
    uint32_t after;
    void **best;
} Search;

/*
 * This comparison never reports a match, so tfind() goes down to a leaf. Each item above the id
 * that it passes is closer than the one before, and the last of them is the successor.
 */
static int note_successor(const void *key, const void *item)
{
    const Search *search = key;

    if (*(const uint32_t *)item <= search->after)
        return 1;
    *search->best = (void *)item;
    return -1;
}

void *id_map_next(const IdMap *map, uint32_t id)
{
    void *best = NULL;

    (void)tfind(&(Search){id, &best}, &map->root, note_successor);
    return best;
}

static void collect(const void *node, VISIT visit, void *context)
{
    void ***next = context;

    if (visit == postorder || visit == leaf)
        *(*next)++ = *(void *const *)node;
}

void **id_map_items(const IdMap *map)
{
    void **items = xcalloc(map->count, sizeof(void *));
    void **next = items;

    twalk_r(map->root, collect, &next);
    return items;
}

void id_map_clear(IdMap *map, void (*free_item)(void *))
{
    tdestroy(map->root, free_item);
    *map = (IdMap){0};
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void free_item(void *item)
{
    free(*(char **)item);
    free(item);
}

void *name_map_find(const NameMap *map, const char *name)
{
    void **node = tfind(&name, &map->root, compare_names);

    return node != NULL ? *node : NULL;
}

void *name_map_obtain(NameMap *map, const char *name, size_t size)
{
    void *item = name_map_find(map, name);

    if (item == NULL) {
        item = xcalloc(1, size);
        *(char **)item = xstrdup(name);
        (void)allocated(tsearch(item, &map->root, compare_names));
        map->count++;
    }
    return item;
}

void name_map_delete(NameMap *map, const char *name)
{
    void *item = name_map_find(map, name);

    if (item != NULL) {
        (void)tdelete(item, &map->root, compare_names);
        map->count--;
        free_item(item);
    }
}

/* Walking a tree is the same whatever its items are sorted by. */
void **name_map_items(const NameMap *map)
{
    return id_map_items(&(IdMap){.root = map->root, .count = map->count});
}

void name_map_clear(NameMap *map)
{
    tdestroy(map->root, free_item);
    *map = (NameMap){0};
}
