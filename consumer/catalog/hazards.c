#include "catalog/hazards.h"

#include <stdlib.h>

#include "observe/log.h"

static const Hazard kinds[] = {
    {HAZARD_CHILDREN, "children-unselected",
     "rows that live in INHERITS children are published only under the children's own names, and "
     "some children are not selected, of",
     "add the children to source.tables, and send them to one topic under [routes]", NULL},
    {HAZARD_FOREIGN, "partition-foreign",
     "a foreign partition writes no WAL here, so its rows are never published, in",
     "capture those rows on the server that holds them", NULL},
    {HAZARD_UNLOGGED, "table-unlogged", "no WAL is written, and so nothing is published, for",
     "run ALTER TABLE with SET LOGGED on it, or use source.exclude_tables", NULL},
    {HAZARD_UNMATCHED, "pattern-unmatched", "source.tables matches no table with the pattern",
     "check its spelling, quote a name that has capitals, and name a partition by its root", NULL},
    {HAZARD_UNPUBLISHED, "publication-empty", "no selected table is in the publication",
     "add the tables with ALTER PUBLICATION, also after one was dropped and made again", NULL},
};

typedef struct Finder {
    void (*take)(void *context, const Hazard *hazard);
    void *context;
    NameMap reported;
} Finder;

/* Many children of one table give the same hazard, which is passed on once. */
static void report(Finder *finder, HazardKind kind, const char *subject)
{
    Hazard hazard = kinds[kind];
    char *key = xprintf("%s %s", hazard.id, subject);

    hazard.subject = subject;
    if (name_map_find(&finder->reported, key) == NULL)
        finder->take(finder->context, &hazard);
    (void)name_map_obtain(&finder->reported, key, sizeof(char *));
    free(key);
}

static bool is_selected(const Selection *selection, const PGresult *result, int row, int column)
{
    char *schema = result_name(result, row, column);
    char *name = result_name(result, row, column + 1);
    bool selected = selection_has_table(selection, schema, name);

    free(schema);
    free(name);
    return selected;
}

/* An excluded child has been left out on purpose. */
static bool is_overlooked(const Selection *selection, const PGresult *result, int row, int column)
{
    Selection everything_else = *selection;

    everything_else.tables = "";
    return !is_selected(selection, result, row, column) &&
           is_selected(&everything_else, result, row, column);
}

/* Each row is a table `c` that may hold rows of the table `r`, which the selection would name. */
static bool find_in_families(Connection *connection, const Selection *selection, Finder *finder,
                             Error *error)
{
    enum { SCHEMA, NAME, OWN_SCHEMA, OWN_NAME, SQL_NAME, OWN_SQL_NAME, IS_FOREIGN, IS_CHILD };
    PGresult *result = connection_query(
        connection, error,
        "SELECT n.nspname, r.relname, own.nspname, c.relname, r.oid::regclass, c.oid::regclass,"
        " c.relkind = 'f', NOT c.relispartition AND r.oid <> c.oid FROM pg_class AS c"
        " JOIN pg_namespace AS own ON own.oid = c.relnamespace"
        " LEFT JOIN pg_inherits ON inhrelid = c.oid AND NOT c.relispartition"
        " JOIN pg_class AS r ON r.oid = CASE WHEN c.relispartition THEN pg_partition_root(c.oid)"
        "  ELSE coalesce(inhparent, c.oid) END JOIN pg_namespace AS n ON n.oid = r.relnamespace"
        " WHERE c.relpersistence <> 't' AND CASE c.relkind WHEN 'f' THEN r.oid <> c.oid"
        "  WHEN 'r' THEN inhparent IS NOT NULL OR c.relpersistence = 'u' END");

    if (result == NULL)
        return false;
    for (int row = 0; row < PQntuples(result); row++) {
        if (!is_selected(selection, result, row, SCHEMA))
            continue;
        if (result_bool(result, row, IS_FOREIGN)) {
            report(finder, HAZARD_FOREIGN, PQgetvalue(result, row, SQL_NAME));
        } else if (result_bool(result, row, IS_CHILD)) {
            if (is_overlooked(selection, result, row, OWN_SCHEMA))
                report(finder, HAZARD_CHILDREN, PQgetvalue(result, row, SQL_NAME));
        } else if (!pattern_list_is_empty(selection->tables) ||
                   strcmp(PQgetvalue(result, row, SQL_NAME),
                          PQgetvalue(result, row, OWN_SQL_NAME)) != 0) {
            report(finder, HAZARD_UNLOGGED, PQgetvalue(result, row, OWN_SQL_NAME));
        }
    }
    PQclear(result);
    return true;
}

bool hazards_find(Connection *connection, const SourceConfig *config, const Catalog *catalog,
                  void (*take)(void *context, const Hazard *hazard), void *context, Error *error)
{
    Finder finder = {.take = take, .context = context};
    const char *patterns = config->selection.tables;
    bool any_selected = false;
    Pattern pattern;
    bool ok;

    while (pattern_list_next(&patterns, &pattern)) {
        char *text = xmemdup(pattern.text, pattern.length);

        if (!catalog_has_match(catalog, pattern))
            report(&finder, HAZARD_UNMATCHED, text);
        free(text);
    }
    for (size_t i = 0; i < catalog->count; i++)
        any_selected |= catalog->tables[i].selected;
    if (catalog->is_listed_by_user && !any_selected)
        report(&finder, HAZARD_UNPUBLISHED, config->publication);
    ok = find_in_families(connection, &config->selection, &finder, error);
    name_map_clear(&finder.reported);
    return ok;
}

static NameMap said; /* the warnings that held at the last look */

static void warn(void *context, const Hazard *hazard)
{
    char *words = hazard->kind == HAZARD_UNMATCHED
                      ? xprintf("the pattern %s in source.tables matches no table; %s",
                                hazard->subject, hazard->fix)
                      : xprintf("%s %s; %s", hazard->problem, hazard->subject, hazard->fix);

    (void)name_map_obtain(context, words, sizeof(char *));
    if (name_map_find(&said, words) == NULL)
        log_warning("%s", words);
    free(words);
}

bool hazards_warn(Connection *connection, const SourceConfig *config, const Catalog *catalog,
                  Error *error)
{
    NameMap now = {0};
    bool ok = hazards_find(connection, config, catalog, warn, &now, error);

    name_map_clear(&said);
    said = now;
    return ok;
}
