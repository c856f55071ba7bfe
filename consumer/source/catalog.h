/* The tables that the selection picks in the database as it is now. */
#ifndef WALFERRY_SOURCE_CATALOG_H
#define WALFERRY_SOURCE_CATALOG_H

#include "source/connection.h"

/* A table that holds rows: an ordinary one, or a leaf, which is named here after its root. */
typedef struct CatalogTable {
    uint32_t id;
    char *schema;
    char *name;
    bool selected;
} CatalogTable;

typedef struct Catalog {
    CatalogTable *tables; /* in the order of their ids */
    size_t count;
} Catalog;

bool catalog_read(Connection *connection, Catalog *catalog, Error *error) MUST_CHECK;
void catalog_free(Catalog *catalog);

bool table_is_selected(const SourceConfig *config, const char *schema, const char *table);

/* Warns of each pattern in the list that matches no table. */
void catalog_warn_unmatched(const Catalog *catalog, const char *setting, const char *patterns);

/* Warns of unmatched patterns in source.exclude_columns, and refuses one that matches a key. */
bool catalog_check_excluded_columns(Connection *connection, Error *error) MUST_CHECK;

#endif
