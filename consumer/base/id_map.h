/* Structs by their id, over the C library's balanced tree. */
#ifndef WALFERRY_BASE_ID_MAP_H
#define WALFERRY_BASE_ID_MAP_H

#include <stddef.h>
#include <stdint.h>

/* All zeroes is an empty map. Each item is a struct whose first member is `uint32_t id`. */
typedef struct IdMap {
    void *root;
    size_t count;
    void *latest; /* the last one found: rows come in runs of one table */
} IdMap;

void *id_map_find(IdMap *map, uint32_t id);

/* The id must not be in the map yet. */
void id_map_add(IdMap *map, void *item);

/* Returns the item, for the caller to free, or NULL. */
void *id_map_remove(IdMap *map, uint32_t id);

/* The item with the lowest id above `id`, or NULL. The map may change between calls. */
void *id_map_next(const IdMap *map, uint32_t id);

/* All `count` items in the order of their ids, in an array for the caller to free. */
void **id_map_items(const IdMap *map);

void id_map_clear(IdMap *map, void (*free_item)(void *));

#endif
