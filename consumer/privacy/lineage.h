/*
 * The names that a table and its columns have had, and what the rules make of them. state.proto
 * says what the members mean.
 *
 * A lineage stores names and no decisions. A column is hidden if a rule of today's settings matches
 * any name that it has had, under any name that its table has had or has taken over. So a rule
 * follows a rename, and ends when it leaves the settings.
 */
#ifndef WALFERRY_PRIVACY_LINEAGE_H
#define WALFERRY_PRIVACY_LINEAGE_H

#include "position/state.h"
#include "transform/shape.h"

typedef Walferry__V1__ColumnLineage ColumnLineage;

/* A treatment, with the names that its rule has matched. It borrows them. */
typedef struct Ruling {
    Treatment treatment;
    const char *setting;
    const char *schema;
    const char *table;
    const char *column;
} Ruling;

static inline Ruling stricter_ruling(Ruling a, Ruling b)
{
    return b.treatment > a.treatment ? b : a;
}

/* Whether any setting hides a column. */
bool rules_hide_columns(const Config *config);

/* This changes with the settings that hide columns. It is never 0. */
uint64_t rules_hash(const Config *config);

/* Whether source.include_columns names the table. */
bool rules_list_columns(const Config *config, const char *schema, const char *table);

/* Applies the rules to exactly these names, or with `any_case` also if letter case differs. */
Ruling rules_judge(const Config *config, TableNames names, const char *column, bool is_key,
                   bool any_case);

/* These apply the rules under all of the table's names. `names` are its present ones. */
Ruling lineage_judge_name(const Config *config, const Lineage *lineage, TableNames names,
                          const char *column, bool is_key);
Ruling lineage_judge_column(const Config *config, const Lineage *lineage, TableNames names,
                            const ColumnLineage *column);

/* Whether a new column would be left out, as under an allow-list. `lineage` may be NULL. */
bool lineage_hides_new_columns(const Config *config, const Lineage *lineage, TableNames names);

/* Returns the latest names. A lineage of a table always has some. */
TableNames lineage_names(const Lineage *lineage);

bool lineage_has_table_name(const Lineage *lineage, TableNames names);
bool column_has_name(const ColumnLineage *column, const char *name);

/* Returns NULL if there is no column with this number. */
ColumnLineage *lineage_find_column(const Lineage *lineage, uint32_t number);

ColumnLineage *lineage_add_column(Lineage *lineage, uint32_t number, Lsn since);

/* These return whether they have changed anything. A name that is not `latest` is only added. */
bool lineage_add_table_name(Lineage *lineage, TableNames names, bool latest);
bool column_add_name(ColumnLineage *column, const char *name);

/* Keeps only the name that was added last. */
void column_forget_names(ColumnLineage *column);

/* Once a list of names has grown long, this removes the old ones that decide nothing. */
void lineage_trim(const Config *config, Lineage *lineage);

#endif
