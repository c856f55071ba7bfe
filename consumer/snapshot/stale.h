/* Shows operators which tables are stale, and ends a table's drift once that has been mended. */
#ifndef WALFERRY_SNAPSHOT_STALE_H
#define WALFERRY_SNAPSHOT_STALE_H

#include "config/config.h"
#include "position/state.h"

/* Tells the metrics which tables are stale. Call it after any of the changes below. */
void stale_report(const State *state);

/* These return the table as one word for a shell, and `walferry <command> <table>`, for free(). */
char *stale_argument(const char *schema, const char *table);
char *stale_command(const char *command, const char *schema, const char *table);

/* Whether the subscribers of a table's topic get the truncates that the daemon itself sends. */
bool stale_truncates_arrive(const Config *config);

/* Call this when a table has become stale or is no longer so, for its schema events. */
void stale_announce(const Config *config, State *state, const TableState *table);

/*
 * Makes the table's drift count as stale, and warns. `command` mends it, and `why` says why the
 * daemon does not. If `command` is NULL, the one that suits the drift is chosen.
 */
void stale_show_drift(const Config *config, State *state, TableState *table, const char *command,
                      const char *why);

void stale_end_drift(const Config *config, State *state, TableState *table);

/* Takes from the drift what a copy that has just finished has mended. */
void stale_pass_copy(const Config *config, State *state, TableState *table);

#endif
