/* Finds the columns that [keys] chooses for a table, under any name that they have had. */
#ifndef WALFERRY_PRIVACY_CHOSEN_KEY_H
#define WALFERRY_PRIVACY_CHOSEN_KEY_H

#include "privacy/rulebook.h"

/* `choice` is what key_choice_of() returns, and so may be NULL. */
bool chosen_key_has(const char *choice, const ColumnLineage *column);

/* Sets the places of those columns in the table. `key` is for free(), even after a failure. */
bool chosen_key_find(const Rulebook *book, const Table *table, uint32_t **key, size_t *count,
                     Error *error) MUST_CHECK;

#endif
