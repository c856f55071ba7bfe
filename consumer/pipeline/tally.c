#include "pipeline/tally.h"

#include <stdlib.h>

static int compare(const TableCount *count, const Table *table)
{
    int order = strcmp(count->schema, table->schema);

    return order != 0 ? order : strcmp(count->table, table->name);
}

static TableCount *count_of(Tally *tally, const Table *table)
{
    size_t low = 0;
    size_t high = tally->table_count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;
        int order = compare(&tally->tables[middle], table);

        if (order == 0)
            return &tally->tables[middle];
        if (order < 0)
            low = middle + 1;
        else
            high = middle;
    }
    tally->tables = xrealloc(tally->tables, tally->table_count + 1, sizeof(TableCount));
    memmove(&tally->tables[low + 1], &tally->tables[low],
            (tally->table_count++ - low) * sizeof(TableCount));
    tally->tables[low] = (TableCount){xstrdup(table->schema), xstrdup(table->name), 0};
    return &tally->tables[low];
}

void tally_add(Tally *tally, const Table *table, uint64_t events)
{
    tally->events += events;
    if (table != NULL)
        count_of(tally, table)->events += events;
}

void tally_clear(Tally *tally)
{
    for (size_t i = 0; i < tally->table_count; i++) {
        free((char *)tally->tables[i].schema);
        free((char *)tally->tables[i].table);
    }
    free(tally->tables);
    *tally = (Tally){0};
}
