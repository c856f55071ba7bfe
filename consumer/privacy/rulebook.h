/*
 * Decides, for each description of a table, what the transform stage does with its columns.
 *
 * The plugin leaves out the columns that a pattern matches by their present names. That fails open
 * as soon as a name changes, so the rulebook keeps a lineage for each table that a rule concerns,
 * in the state, and hides whatever else the rules have once reached.
 *
 *   lineage.c      the names, and the rules that match them
 *   look.c         reads names and columns from the catalog
 *   identify.c     tells which columns a description of pgoutput's has
 *   follow.c       brings lineages up to date
 *   chosen_key.c   finds the columns that [keys] chooses
 *   models.c       lets a new table take over another's rules
 *   rulebook.c     decides, and remembers its decisions
 *   audit.c        checks the rules against the tables before a start, and for `doctor`
 *
 * For example, source.exclude_columns has public.card.pin. A migration creates card_new with the
 * same columns, and renames its pin to code. The new table has all of card's columns, so its
 * lineage gains the name public.card, and its second column has had the name pin. That column is
 * left out, and stays so when card is dropped.
 */
#ifndef WALFERRY_PRIVACY_RULEBOOK_H
#define WALFERRY_PRIVACY_RULEBOOK_H

#include "privacy/lineage.h"
#include "privacy/look.h"

/* Set the first two members, and leave the rest zero. One thread uses it. */
typedef struct Rulebook {
    const Config *config;
    State *state;

    Connection *connection; /* for looks at the catalog; its user may replace it */
    bool is_quiet;          /* It warns of nothing. */

    /* rulebook_begin() sets the rest. */
    bool is_in_use;          /* Some setting hides a column, chooses a key or names an outbox. */
    const char *publication; /* that the plugin reads through, or NULL */
    IdMap old_tables;        /* as in Lineage */
    NameMap models;          /* the tables that others can take rules from, by their ruled names */
    Lsn models_looked_at;
    struct KnownTable *latest; /* of those below, or NULL; most rows follow one of the same table */
    IdMap known;               /* what is remembered of each table for this session */
} Rulebook;

/*
 * Looks at all tables, and so binds the rules to the columns that they match now. `look` is NULL,
 * or gets what was seen, for look_free(). That is nothing if the rulebook is not in use.
 */
bool rulebook_begin(Rulebook *book, const char *publication, Look *look, Error *error) MUST_CHECK;
void rulebook_close(Rulebook *book);

/*
 * Returns the shape of the event's table, or NULL if the rules refuse it. The shape lasts until the
 * next call of any function here.
 */
const TableShape *rulebook_shape(Rulebook *book, const Event *event, Error *error);

/*
 * Makes an outline that of the published rows, as shape_outline() does. Its table had it at the
 * position `at`. `roster` is NULL for the outline's own. `kept` is NULL, or has room for a flag for
 * each column, which says whether it is still there.
 */
bool rulebook_shape_outline(Rulebook *book, uint32_t id, Outline *outline, const Roster *roster,
                            Lsn at, bool *kept, Error *error) MUST_CHECK;

/* Notes that a table has been dropped by this position. */
void rulebook_note_drop(Rulebook *book, uint32_t id, Lsn at);

/*
 * In another database an OID may mean another table. So all lineages become those of dropped
 * tables, whose rules the new ones take over.
 */
void rulebook_change_database(State *state);

#endif
