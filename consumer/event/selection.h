/*
 * Which changes a pipeline publishes.
 *
 * Our plugin gets these lists as its options and applies them inside the server. With pgoutput, and
 * for copies, the daemon applies them through the functions below, so that all give the same rows.
 */
#ifndef WALFERRY_EVENT_SELECTION_H
#define WALFERRY_EVENT_SELECTION_H

#include "base/error.h"

/* Each member holds the [source] setting of its name. No string is NULL. */
typedef struct Selection {
    char *tables;
    char *exclude_tables;
    char *exclude_columns;
    char *include_columns;
    char *public_columns;
    char *operations;
    char *origins;
    char *exclude_origins;
    char *message_prefixes;
    char *notify_channels;
} Selection;

/* This selection passes every change that any other one would. */
extern const Selection selection_of_everything;

/* A partition goes by the names of its root. */
bool selection_has_table(const Selection *selection, const char *schema, const char *table);

/*
 * selection_has_table() leaves these two kinds out, though no pattern does and our plugin sends
 * them. The first is missed by source.exclude_tables only by letter case, and is not spelled out in
 * source.tables. The second is a working table of pg_repack.
 */
bool selection_excludes_by_case(const Selection *selection, const char *schema, const char *table);
bool selection_spares_repack(const Selection *selection, const char *schema, const char *table);

/* These go by the present names alone, as our plugin does. privacy/ hides further columns. */
bool selection_has_column(const Selection *selection, const char *schema, const char *table,
                          const char *column, bool is_key);
bool selection_excludes_column(const Selection *selection, const char *schema, const char *table,
                               const char *column);

/* `operation` is "insert", "update", "delete" or "truncate". */
bool selection_has_operation(const Selection *selection, const char *operation);

/* A transaction with no replication origin has the origin "local". */
bool selection_has_origin(const Selection *selection, const char *origin);

bool selection_has_prefix(const Selection *selection, const char *prefix);
bool selection_has_channel(const Selection *selection, const char *channel);

/* Whether a table's name decides if it is selected, so that a rename can bring it in. */
bool selection_goes_by_name(const Selection *selection);

/* Fills the error for a key column that the selection leaves out. Returns false. */
bool selection_refuse_key(const char *schema, const char *table, const char *column, Error *error);

#endif
