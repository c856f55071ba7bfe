/* Adds to Jansson's objects and arrays. Given UTF-8, that fails only for want of memory. */
#ifndef WALFERRY_BASE_JSON_TREE_H
#define WALFERRY_BASE_JSON_TREE_H

#include <jansson.h>

#include "base/memory.h"

/* Both take the reference to `value`, which may be the NULL of a failed constructor. */
static inline void json_set_member(json_t *object, const char *name, json_t *value)
{
    if (json_object_set_new(object, name, value) != 0)
        (void)allocated(NULL);
}

static inline void json_append_item(json_t *array, json_t *value)
{
    if (json_array_append_new(array, value) != 0)
        (void)allocated(NULL);
}

#endif
