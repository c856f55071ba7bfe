/* One look at the names and columns that tables have now. It takes no lock on any of them. */
#ifndef WALFERRY_PRIVACY_LOOK_H
#define WALFERRY_PRIVACY_LOOK_H

#include "event/table.h"
#include "postgres/connection.h"

typedef struct LookedColumn {
    bool is_text; /* Its type is of PostgreSQL's string category. */
    bool is_timestamp;
    bool is_integer;
    bool is_unsent; /* as in ColumnLineage of state.proto */
} LookedColumn;

/* An ordinary table, a leaf, or a partitioned table that is a root. */
typedef struct Looked {
    Table *table; /* It has every column, as its roster does. Its key is in no special order. */
    LookedColumn *columns;
    uint32_t last_number; /* the highest that a column has had */
    char *unique_keys;    /* For looked_is_unique(). */
} Looked;

typedef struct Look {
    Lsn began_at;   /* The look has seen every visible commit that ends by this position. */
    Lsn ended_at;   /* It has seen none that ends after this one. */
    Looked *tables; /* in the order of their ids */
    size_t count;
} Look;

/*
 * `ids` are numbers with commas between them, and the roots of those tables are included. NULL
 * means all tables. `publication` is NULL if none is read through.
 */
bool look_take(Connection *connection, const char *publication, const char *ids, Look *look,
               Error *error) MUST_CHECK;
void look_free(Look *look);

/* Returns NULL if the look has not found the table. */
const Looked *look_find(const Look *look, uint32_t id);

/* Whether an index keeps any two rows of the table from having the same values in these columns. */
bool looked_is_unique(const Looked *looked, const uint32_t *columns, size_t count);

#endif
