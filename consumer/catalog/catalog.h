/* The tables that the selection picks in the database as it is now. */
#ifndef WALFERRY_CATALOG_CATALOG_H
#define WALFERRY_CATALOG_CATALOG_H

#include "pattern.h"
#include "postgres/connection.h"

/* The relations `c`, with their roots `r` in the schemas `n`. */
#define SQL_FROM_TABLES                                                                            \
    " FROM pg_class AS c JOIN pg_class AS r ON r.oid = CASE WHEN c.relispartition"                 \
    "  THEN pg_partition_root(c.oid) ELSE c.oid END"                                               \
    " JOIN pg_namespace AS n ON n.oid = r.relnamespace"

/* Five columns: the TableNames of the table `c` in their order, and its ReplicaIdentity. */
#define SQL_TABLE_NAMES                                                                            \
    "n.nspname, r.relname,"                                                                        \
    " (SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace AND c.oid <> r.oid),"           \
    " CASE WHEN c.oid <> r.oid THEN c.relname END, strpos('difn', c.relreplident)"

enum { NAMES_SCHEMA, NAMES_NAME, NAMES_LEAF_SCHEMA, NAMES_LEAF_NAME, NAMES_IDENTITY, NAMES_WIDTH };

#define SQL_WHERE_USER_TABLES                                                                      \
    " WHERE c.relkind = 'r' AND c.relpersistence <> 't' AND c.oid >= 16384"

/*
 * This changes with the catalog's rows for the table `c`, since each change gives a new xmin.
 * Validating a NOT NULL constraint touches only the constraint's own row.
 */
#define SQL_TABLE_VERSION                                                                          \
    "hashtextextended(ROW(c.xmin, r.oid, r.xmin, n.xmin,"                                          \
    " ARRAY(SELECT (a.xmin, t.xmin) FROM pg_attribute AS a JOIN pg_type AS t ON t.oid = atttypid"  \
    "  WHERE attrelid IN (c.oid, r.oid) AND attnum > 0 ORDER BY attrelid, attnum),"                \
    " ARRAY(SELECT (indexrelid, xmin) FROM pg_index WHERE indrelid IN (c.oid, r.oid)"              \
    "  ORDER BY indexrelid),"                                                                      \
    " ARRAY(SELECT oid FROM pg_constraint WHERE conrelid IN (c.oid, r.oid) AND contype = 'n'"      \
    "  AND NOT convalidated ORDER BY 1),"                                                          \
    " ARRAY(SELECT oid FROM pg_publication_rel WHERE prrelid IN (c.oid, r.oid) ORDER BY 1)"        \
    ")::text, 0) | 1"

/* Whether the index `i` is the key of the table `c`, by the plugin's rule. */
#define SQL_IS_KEY_INDEX                                                                           \
    "i.indrelid = c.oid AND i.indisvalid AND i.indimmediate AND CASE c.relreplident"               \
    " WHEN 'i' THEN i.indisreplident WHEN 'n' THEN false ELSE i.indisprimary END"

/* Whether this row of pg_attribute, which is one of the table `c`, is in that key. */
#define SQL_IS_KEY_COLUMN(row)                                                                     \
    "EXISTS (SELECT FROM pg_index AS i WHERE " SQL_IS_KEY_INDEX " AND " row                        \
    ".attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1]))"

/* The table `c` and its ancestors. */
#define SQL_LINE "ARRAY(SELECT relid::oid FROM pg_partition_ancestors(c.oid)) || c.oid"

/*
 * Whether a column list of the publication `pub` lacks the column `a` of the table `c`. Under
 * publish_via_partition_root that list can be an ancestor's. It needs PostgreSQL 15.
 */
#define SQL_IS_UNLISTED(pub)                                                                       \
    "EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = " pub " AND prattrs IS NOT NULL"       \
    " AND prrelid = ANY (" SQL_LINE ")"                                                            \
    " AND NOT EXISTS (SELECT FROM pg_attribute AS listed WHERE listed.attrelid = prrelid"          \
    "  AND listed.attname = a.attname AND listed.attnum = ANY (prattrs)))"

/* Why a plugin will not send a table though the patterns pick it. All zeroes if it will. */
typedef struct LeftOut {
    enum { LEFT_OUT_NO_IDENTITY = 1, LEFT_OUT_GENERATED, LEFT_OUT_UNLISTED } cause;
    char *words;  /* with the fix */
    char *remedy; /* one statement, or NULL */
} LeftOut;

/* A table that holds rows: an ordinary one, or a leaf, which is named here after its root. */
typedef struct CatalogTable {
    uint32_t id;
    char *schema;
    char *name;
    uint32_t root_id;
    bool unlogged;
    bool selected;     /* An unlogged table is never selected. */
    bool is_exception; /* It would be selected, but for the EXCEPT list of the publication. */
    LeftOut left_out;
    uint64_t version; /* 0 until survey_read_versions() sets it */
} CatalogTable;

typedef struct Catalog {
    CatalogTable *tables; /* in the order of their ids */
    CatalogTable **by_name;
    size_t count;
    Lsn wal_end; /* the end of WAL just after the catalog was read */

    /* Only source_read_catalog() sets these. */
    uint32_t publication_id; /* 0 if there is none */
    bool is_listed_by_user;  /* That publication is not ours, and does not have all tables. */
    char unpublished[64];    /* the operations that are selected and that it leaves out */
    bool joins_late;         /* a new table may have had changes that the plugin did not send */
    bool needs_preparing;    /* source_prepare() has something to do */

    /* If all it has to do is to add tables, this is a hash of which ones. Otherwise it is 0. */
    uint64_t additions;
} Catalog;

/* Reads every table, and selects by the selection's patterns alone. */
bool catalog_read(Connection *connection, const Selection *selection, Catalog *catalog,
                  Error *error) MUST_CHECK;
void catalog_free(Catalog *catalog);

/* Returns NULL if there is no such table. */
CatalogTable *catalog_find(const Catalog *catalog, uint32_t id);

/* Sets the names of a table or of its root, for free(). Both are NULL if the table is gone. */
bool catalog_read_names(Connection *connection, uint32_t id, char **schema, char **name,
                        Error *error) MUST_CHECK;

/* Tells `note` about how many rows each table has. `ids` are numbers with commas between them. */
bool catalog_estimate_rows(Connection *connection, const char *ids,
                           void (*note)(void *context, uint32_t id, uint64_t rows), void *context,
                           Error *error) MUST_CHECK;

/* Warns of each table that is left out, unless this process has said the same of it before. */
void catalog_warn_left_out(const Catalog *catalog);

bool catalog_has_match(const Catalog *catalog, Pattern pattern);

/* Fails, as a wrong argument, unless each pattern in the list matches a selected table. */
bool catalog_check_named(const Catalog *catalog, const char *patterns, Error *error) MUST_CHECK;

/*
 * Whether a command that was given these patterns means the table. With none, it means every
 * selected table but the outboxes.
 */
bool catalog_is_wanted(const SinkConfig *config, const char *patterns, const CatalogTable *table);

/* Warns of each pattern in the list that matches no table. */
void catalog_warn_unmatched(const Catalog *catalog, const char *setting, const char *patterns);

#endif
