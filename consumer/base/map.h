/* Maps of structs by their id or by their name, over the C library's balanced tree. */
#ifndef WALFERRY_BASE_MAP_H
#define WALFERRY_BASE_MAP_H

#include <stddef.h>
#include <stdint.h>

/* All zeroes is an empty map. Each item is a struct whose first member is `uint32_t id`. */
typedef struct IdMap {
    void *root;
    size_t count;
    void *latest; /* This caches the last item found, since rows come in runs of one table. */
} IdMap;

void *id_map_find(IdMap *map, uint32_t id);

/* The id must not be in the map yet. */
void id_map_add(IdMap *map, void *item);

/* Finds the item, or else adds one of `size` zeroed bytes with this id. */
void *id_map_obtain(IdMap *map, uint32_t id, size_t size) __attribute__((returns_nonnull));

/* For a map of bare ids, which is cleared with free(). An id that is there already stays. */
void id_map_add_id(IdMap *map, uint32_t id);

/* Returns the item, for the caller to free, or NULL. */
void *id_map_remove(IdMap *map, uint32_t id);

/* Returns the item with the lowest id above `id`, or NULL. The map may change between calls. */
void *id_map_next(const IdMap *map, uint32_t id);

/* Returns all `count` items in the order of their ids, in an array for the caller to free. */
void **id_map_items(const IdMap *map);

void id_map_clear(IdMap *map, void (*free_item)(void *));

/* All zeroes is an empty map. Each item is a struct whose first member is `char *name`. */
typedef struct NameMap {
    void *root;
    size_t count;
} NameMap;

void *name_map_find(const NameMap *map, const char *name);

/* Finds the item, or else adds one of `size` zeroed bytes with a copy of the name. */
void *name_map_obtain(NameMap *map, const char *name, size_t size) __attribute__((returns_nonnull));

/* Frees the item and its name, if there is one. */
void name_map_delete(NameMap *map, const char *name);

/* Returns all `count` items in the order of their names, in an array for the caller to free. */
void **name_map_items(const NameMap *map);

/* Frees every item and its name. */
void name_map_clear(NameMap *map);

#endif
