#include "catalog/catalog.h"

#include <stdlib.h>

#include "base/map.h"
#include "config/shaping.h"
#include "observe/log.h"
#include "postgres/server.h"

static int compare_names(const void *a, const void *b)
{
    return strcmp((*(CatalogTable *const *)a)->name, (*(CatalogTable *const *)b)->name);
}

/* The first place in `by_name` whose name is not before this one. */
static size_t find_name(const Catalog *catalog, const char *name)
{
    size_t low = 0;

    for (size_t high = catalog->count; low < high;) {
        size_t middle = low + (high - low) / 2;

        if (strcmp(catalog->by_name[middle]->name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/*
 * This steps through the logged tables that a pattern matches. A plain name is found by a search,
 * so that a list of every table does not take quadratic time.
 */
typedef struct Matches {
    const Catalog *catalog;
    Pattern pattern;
    size_t next;
    size_t end;
} Matches;

static Matches find_matches(const Catalog *catalog, Pattern pattern)
{
    Matches matches = {catalog, pattern, 0, catalog->count};
    char name[256];

    if (pattern_last_name(pattern, 2, name, sizeof(name))) {
        matches.next = matches.end = find_name(catalog, name);
        while (matches.end < catalog->count &&
               strcmp(catalog->by_name[matches.end]->name, name) == 0)
            matches.end++;
    }
    return matches;
}

static CatalogTable *next_match(Matches *matches)
{
    while (matches->next < matches->end) {
        CatalogTable *table = matches->catalog->by_name[matches->next++];
        const char *names[] = {table->schema, table->name};

        if (!table->unlogged && pattern_matches(matches->pattern, names, 2))
            return table;
    }
    return NULL;
}

static void mark_matches(Catalog *catalog, const char *patterns, bool selected)
{
    Pattern pattern;

    while (pattern_list_next(&patterns, &pattern)) {
        Matches matches = find_matches(catalog, pattern);

        for (CatalogTable *table; (table = next_match(&matches)) != NULL;)
            table->selected = selected;
    }
}

/* This marks the tables that selection_has_table() passes, and is faster for long lists. */
static void select_tables(Catalog *catalog, const Selection *selection)
{
    catalog->by_name = xcalloc(catalog->count, sizeof(CatalogTable *));
    for (size_t i = 0; i < catalog->count; i++)
        catalog->by_name[i] = &catalog->tables[i];
    qsort(catalog->by_name, catalog->count, sizeof(CatalogTable *), compare_names);
    mark_matches(catalog, pattern_list_is_empty(selection->tables) ? "*" : selection->tables, true);
    mark_matches(catalog, selection->exclude_tables, false);
    for (size_t i = 0; i < catalog->count; i++) {
        CatalogTable *table = &catalog->tables[i];

        table->selected = table->selected &&
                          !selection_excludes_by_case(selection, table->schema, table->name) &&
                          !selection_spares_repack(selection, table->schema, table->name);
    }
}

bool catalog_read(Connection *connection, const Selection *selection, Catalog *catalog,
                  Error *error)
{
    PGresult *result = connection_query(
        connection, error,
        "SELECT c.oid, n.nspname, r.relname, r.oid, c.relpersistence = 'u'" SQL_FROM_TABLES
            SQL_WHERE_USER_TABLES " ORDER BY 1");

    if (result == NULL)
        return false;
    *catalog = (Catalog){.count = (size_t)PQntuples(result)};
    catalog->tables = xcalloc(catalog->count, sizeof(CatalogTable));
    for (int row = 0; row < PQntuples(result); row++) {
        CatalogTable *table = &catalog->tables[row];

        table->id = result_id(result, row, 0);
        table->schema = result_name(result, row, 1);
        table->name = result_name(result, row, 2);
        table->root_id = result_id(result, row, 3);
        table->unlogged = result_bool(result, row, 4);
    }
    PQclear(result);
    select_tables(catalog, selection);
    if (server_read_wal_end(connection, &catalog->wal_end, error))
        return true;
    catalog_free(catalog);
    return false;
}

static int compare_id(const void *id, const void *table)
{
    uint32_t wanted = *(const uint32_t *)id;
    uint32_t found = ((const CatalogTable *)table)->id;

    return (wanted > found) - (wanted < found);
}

CatalogTable *catalog_find(const Catalog *catalog, uint32_t id)
{
    return bsearch(&id, catalog->tables, catalog->count, sizeof(CatalogTable), compare_id);
}

bool catalog_read_names(Connection *connection, uint32_t id, char **schema, char **name,
                        Error *error)
{
    PGresult *result = connection_query(
        connection, error, "SELECT n.nspname, r.relname" SQL_FROM_TABLES " WHERE c.oid = %u", id);

    if (result == NULL)
        return false;
    *schema = PQntuples(result) > 0 ? result_name(result, 0, 0) : NULL;
    *name = PQntuples(result) > 0 ? result_name(result, 0, 1) : NULL;
    PQclear(result);
    return true;
}

/* The statistics know of a table that was never analyzed. Neither source waits for a lock. */
bool catalog_estimate_rows(Connection *connection, const char *ids,
                           void (*note)(void *context, uint32_t id, uint64_t rows), void *context,
                           Error *error)
{
    PGresult *result =
        connection_query(connection, error,
                         "SELECT oid, greatest(reltuples::bigint, pg_stat_get_live_tuples(oid), 0)"
                         " FROM pg_class WHERE oid = ANY ('{%s}')",
                         ids);

    if (result == NULL)
        return false;
    for (int row = 0; row < PQntuples(result); row++)
        note(context, result_id(result, row, 0), (uint64_t)result_number(result, row, 1));
    PQclear(result);
    return true;
}

void catalog_free(Catalog *catalog)
{
    for (size_t i = 0; i < catalog->count; i++) {
        free(catalog->tables[i].schema);
        free(catalog->tables[i].name);
        free(catalog->tables[i].left_out.words);
        free(catalog->tables[i].left_out.remedy);
    }
    free(catalog->tables);
    free(catalog->by_name);
    *catalog = (Catalog){0};
}

void catalog_warn_left_out(const Catalog *catalog)
{
    static IdMap said; /* hashes of the warnings that still hold */
    IdMap now = {0};

    for (size_t i = 0; i < catalog->count; i++) {
        const char *why = catalog->tables[i].left_out.words;
        uint32_t hash = why != NULL ? bytes_crc32(bytes_of(why)) : 0;

        if (why == NULL || id_map_find(&now, hash) != NULL)
            continue;
        id_map_add_id(&now, hash);
        if (id_map_find(&said, hash) == NULL)
            log_warning("a selected table is left out: %s", why);
    }
    id_map_clear(&said, free);
    said = now;
}

bool catalog_has_match(const Catalog *catalog, Pattern pattern)
{
    Matches matches = find_matches(catalog, pattern);

    return next_match(&matches) != NULL;
}

static bool check_pattern(const Catalog *catalog, Pattern pattern, Error *error)
{
    bool exists = false;

    for (size_t i = 0; i < catalog->count; i++) {
        const CatalogTable *table = &catalog->tables[i];
        const char *names[] = {table->schema, table->name};

        if (!pattern_matches(pattern, names, 2))
            continue;
        if (table->selected)
            return true;
        exists = true;
    }
    return fail(error, ERROR_USAGE, "%.*s matches no %s", (int)pattern.length, pattern.text,
                exists ? "table that is captured; check source.tables and source.exclude_tables, "
                         "and that it is not unlogged"
                       : "table; check its spelling, quote a name that has capitals, and name a "
                         "partition by its root");
}

bool catalog_check_named(const Catalog *catalog, const char *patterns, Error *error)
{
    Pattern pattern;

    while (pattern_list_next(&patterns, &pattern)) {
        if (!check_pattern(catalog, pattern, error))
            return false;
    }
    return true;
}

bool catalog_is_wanted(const SinkConfig *config, const char *patterns, const CatalogTable *table)
{
    const char *names[] = {table->schema, table->name};

    return table->selected &&
           (pattern_list_is_empty(patterns) ? !is_outbox_table(config, table->schema, table->name)
                                            : pattern_list_matches(patterns, names, 2));
}

void catalog_warn_unmatched(const Catalog *catalog, const char *setting, const char *patterns)
{
    Pattern pattern;

    while (pattern_list_next(&patterns, &pattern)) {
        if (!catalog_has_match(catalog, pattern))
            log_warning("the pattern %.*s in %s matches no table; check its spelling, quote a name "
                        "that has capitals, and name a partition by its root",
                        (int)pattern.length, pattern.text, setting);
    }
}
