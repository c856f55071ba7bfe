#include "event/numberings.h"

#include <inttypes.h>
#include <stdlib.h>

#include "event/message.h"

typedef struct Item {
    char *name; /* first, for NameMap */
    Numbering *numbering;
} Item;

const Numbering *numberings_find(const Numberings *numberings, const char *name)
{
    const Item *item = name_map_find(&numberings->items, name);

    return item != NULL ? item->numbering : NULL;
}

typedef struct Origin {
    char *key; /* first, for NameMap */
    const Item *item;
} Origin;

typedef struct OriginKey {
    char text[sizeof("ffffffffffffffff")];
} OriginKey;

static OriginKey origin_key(uint64_t origin)
{
    OriginKey key;

    print_to(key.text, sizeof(key.text), "%" PRIx64, origin);
    return key;
}

const Numbering *numberings_find_origin(const Numberings *numberings, uint64_t origin)
{
    const Origin *found = name_map_find(&numberings->origins, origin_key(origin).text);

    return origin != 0 && found != NULL ? found->item->numbering : NULL;
}

/* The old numbering is freed last, since the name and the new one may borrow from it. */
void numberings_put(Numberings *numberings, const char *name, const Numbering *numbering)
{
    Item *item = name_map_obtain(&numberings->items, name, sizeof(*item));
    Numbering *old = item->numbering;

    if (old != NULL && numberings_find_origin(numberings, old->origin) == old)
        name_map_delete(&numberings->origins, origin_key(old->origin).text);
    if (numbering != NULL) {
        const Numbering *rival = numberings_find_origin(numberings, numbering->origin);

        item->numbering = message_copy(&numbering->base);
        if (numbering->origin != 0 && (rival == NULL || rival->changed_at <= numbering->changed_at))
            ((Origin *)name_map_obtain(&numberings->origins, origin_key(numbering->origin).text,
                                       sizeof(Origin)))
                ->item = item;
    } else {
        name_map_delete(&numberings->items, name);
    }
    message_free(old);
}

void numberings_change(Numberings *numberings, const char *name, const Numbering *numbering)
{
    (void)name_map_obtain(&numberings->changed, name, sizeof(char *));
    numberings_put(numberings, name, numbering);
}

static int compare_ages(const void *a, const void *b)
{
    int64_t first = (*(const Numbering *const *)a)->changed_at;
    int64_t second = (*(const Numbering *const *)b)->changed_at;

    return (first < second) - (first > second);
}

const Numbering **numberings_by_age(const Numberings *numberings)
{
    void **all = name_map_items(&numberings->items);

    for (size_t i = 0; i < numberings->items.count; i++)
        all[i] = ((Item *)all[i])->numbering;
    qsort(all, numberings->items.count, sizeof(void *), compare_ages);
    return (const Numbering **)all;
}

void numberings_free(Numberings *numberings)
{
    Item **all = (Item **)name_map_items(&numberings->items);

    for (size_t i = 0; i < numberings->items.count; i++)
        message_free(all[i]->numbering);
    free(all);
    name_map_clear(&numberings->items);
    name_map_clear(&numberings->origins);
    name_map_clear(&numberings->changed);
}
