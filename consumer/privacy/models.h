/* A model is a table with rules. A new table that has its columns takes over its rules. */
#ifndef WALFERRY_PRIVACY_MODELS_H
#define WALFERRY_PRIVACY_MODELS_H

#include "privacy/rulebook.h"

/* Lists a table under each name of a column that is hidden, or is under an allow-list. */
void models_list(Rulebook *book, uint32_t id, const ColumnLineage *column, Treatment treatment);
void models_forget(Rulebook *book);

/* Returns a model with rules that this table lacks, or NULL. An old table is asked about too. */
const Lineage *models_find(Rulebook *book, const Table *table);

/* Whether the table has rules to take over. */
bool models_have_one_for(Rulebook *book, const Table *table);

/* Gives the table's lineage the names of all such models. */
void models_pass_rules(Rulebook *book, const Table *table, Lineage *heir);

#endif
