#include "pipeline/tally.h"

#include <stdlib.h>

static int compare(const TableCount *count, const char *schema, const char *table)
{
    int order = strcmp(count->schema, schema);

    return order != 0 ? order : strcmp(count->table, table);
}

static TableCount *count_of(Tally *tally, const char *schema, const char *table)
{
    size_t low = 0;
    size_t high = tally->table_count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;
        int order = compare(&tally->tables[middle], schema, table);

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
    tally->tables[low] = (TableCount){xstrdup(schema), xstrdup(table), 0};
    return &tally->tables[low];
}

Rank tally_add(Tally *tally, const char *schema, const char *table, uint64_t events)
{
    Rank rank = {.in_transaction = tally->events + 1};

    tally->events += events;
    if (table != NULL) {
        TableCount *count = count_of(tally, schema, table);

        rank.in_table = count->events + 1;
        count->events += events;
    }
    return rank;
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
