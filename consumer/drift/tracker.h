/*
 * Keeps each subscriber's copy right through DDL, or marks it as stale.
 *
 * Changes of tables come from one of two places. Our plugin reports them in the stream. Otherwise
 * the catalog is compared with the stored outlines. Either way they only change the state, so they
 * are committed with the position, and taking one twice does no more harm than a needless copy.
 *
 *   track.c      says what a change does to the state
 *   departed.c   keeps the remains: the rows that tables have left under their former names
 *   note.c       adds to a table's drift, and ends it
 *   compare.c    makes changes out of the catalog and the settings
 *   sighting.c   notices rows that come under another name or key than their table has
 *   moved.c      notices keyless rows that have moved between partitions
 *   heal.c       decides, once a burst of DDL is over, between a copy and a mark
 *   announce.c   sends the schema events that no row follows
 *
 * For example, "price" is dropped and "price_next" takes its name. The first change leaves remains
 * under "price". The second finds them there, so the table has dead rows, and its drift is due. Two
 * seconds later it is weighed against snapshot.heal_limit, and gets a copy that begins with a
 * truncate. The end of that copy ends the drift.
 */
#ifndef WALFERRY_DRIFT_TRACKER_H
#define WALFERRY_DRIFT_TRACKER_H

#include "drift/judge.h"
#include "privacy/rulebook.h"
#include "snapshot/copier.h"

/* A TableChange, with what only the daemon can know of it. */
typedef struct Change {
    TableChange *sent;
    bool is_ahead;     /* It was found in the catalog, so earlier rows may be yet to come. */
    bool by_settings;  /* The selection has changed, and not the table. */
    bool is_born;      /* The stream has all of the table's rows under this name. */
    bool joins;        /* It gets a first copy, whatever its size. */
    bool is_rewritten; /* It may have been rewritten since its first rows under a new name. */
    bool is_listed;    /* A user's publication lists it, and will not list a successor. */

    const char *missed; /* why some of its changes may not be in the stream, or NULL */
    uint32_t file_xid;  /* Not 0 if it has a new file that may be harmless. */
    Buffer fingerprint;

    /* These say why a table whose name is selected is not delivered, and what mends that. */
    char *absence;
    char *remedy;
} Change;

/* Set the first three members, and leave the rest zero. Only the publishing thread uses it. */
typedef struct Tracker {
    const Config *config;
    State *state;
    Rulebook *rules; /* All outlines here are those of the rows as they are published. */
    Copier *copier;  /* NULL until the session streams */

    Change *changes; /* These take effect together. */
    size_t change_count;
    Lsn doubted_at; /* the last transaction that had a row with a column left out in doubt */
    uint32_t doubted_table;
    uint64_t ordinal; /* of the streamed change that they precede */

    bool plan_changed;  /* The copier must follow the state anew. */
    bool marks_changed; /* So must the metrics. */
    bool needs_scan;    /* The stream has shown something that the catalog has to explain. */
    bool has_sighted;   /* That is news, so the next look need not wait for its turn. */

    /* No truncate or schema event for a change is sent until the stream is past this. */
    Lsn publish_at;
    bool has_truncates; /* Some holder has `truncate_due`. */

    /* These are set while some table's drift is due. */
    Millis due_since;
    Millis quiet_at;
    Lsn heal_at; /* the end of WAL at `quiet_at`, or 0 before then */
} Tracker;

static inline const Layout *tracker_layout(const Tracker *tracker)
{
    return format_in_use(&tracker->config->sink)->layout;
}

static inline bool tracker_omits(const Tracker *tracker, Op op)
{
    return (tracker->state->position.tracking.omitted_operations & 1U << op) != 0;
}

static inline bool is_followed(const TableState *table)
{
    return table != NULL && table->coverage == COVERAGE_FOLLOWED;
}

/* Returns the outline, for message_free(), or NULL unless the table is followed and has one. */
static inline Outline *followed_outline(const TableState *table)
{
    return is_followed(table) ? table_state_outline(table) : NULL;
}

/* Whether the table is followed and has an outline, which 0.1.0 did not store. */
static inline bool is_outlined(const TableState *table)
{
    return is_followed(table) && table->outline.size > 0;
}

/* Returns the first such table with an id above `id`, or NULL. */
static inline TableState *tracker_next_outlined(const Tracker *tracker, uint32_t id)
{
    TableState *table;

    while ((table = id_map_next(&tracker->state->tables, id)) != NULL && !is_outlined(table))
        id = table->id;
    return table;
}

void tracker_close(Tracker *tracker);

/* track.c */

/* Returns a new change, which takes `sent`. It lasts until the next call. */
Change *tracker_add(Tracker *tracker, TableChange *sent);

/* Adds a change that the plugin has reported in the transaction at `at`. */
bool tracker_add_reported(Tracker *tracker, TableChange *sent, Lsn at, Error *error) MUST_CHECK;

/*
 * Applies the changes, which happened by the position `at`. `in_place` says that the stream is
 * exactly there, and that events may be published.
 */
bool tracker_apply(Tracker *tracker, Lsn at, bool in_place, Error *error) MUST_CHECK;

/* Has the copier and the metrics follow what the tracker has changed. */
bool tracker_flush(Tracker *tracker, Error *error) MUST_CHECK;

/* Returns TableState.topic for a table with these names. */
uint64_t tracker_topic_of(const Tracker *tracker, TableNames names);

/* departed.c */

/* Notes that a table has left its rows at this home by `at`, and returns it as their holder. */
Holder *tracker_leave_remains(Tracker *tracker, uint32_t id, Home home, Lsn at);

/* Does the same for rows that were sighted, and notes what that means for any successor. */
void tracker_note_remains(Tracker *tracker, uint32_t id, Home home, uint64_t topic, bool dropped);

/*
 * Returns why the rows that subscribers hold at this home are dead, or NULL if none is. A truncate
 * of them that is still due could now wipe the table's own rows, so healing takes its place.
 */
const char *tracker_claim_remains(Tracker *tracker, uint32_t id, Home home);

/* Removes the holders that are dead for this table: another root's, and its own. */
void tracker_forget_dead_remains(Tracker *tracker, const TableState *table, bool kept_ones_too);

/* Publishes the truncates that source.on_drop asks for. */
bool tracker_truncate_departed(Tracker *tracker, Error *error) MUST_CHECK;

/* note.c */

/* Adds to the drift of a table that is followed. A doubt is marked, and never healed. */
void tracker_note(Tracker *tracker, TableState *table, const Harm *harm);
void tracker_doubt(Tracker *tracker, TableState *table, const char *cause);

/* Marks a table that is no longer delivered, though subscribers hold rows under its name. */
void tracker_mark_absent(Tracker *tracker, TableState *table, const char *cause,
                         const char *remedy);

void tracker_end_drift(Tracker *tracker, TableState *table);

/* What has been read of the table and not published is out of date, and so is read again. */
void tracker_spoil_readings(Tracker *tracker, TableState *table);

/* These say that a topic's records are gone, and that an operator has accepted a gap. */
void tracker_lose_topic(Tracker *tracker, const char *topic);
void tracker_accept_gap(Tracker *tracker);

/* These say that a truncate was published on request, and that `verify` found no difference. */
void tracker_pass_truncate(Tracker *tracker, uint32_t table_id);
void tracker_pass_repair(Tracker *tracker, uint32_t table_id, int64_t noted_at);

/* compare.c */

/*
 * Call this at a session's start, before the state is stored. `selection_is_new` at a first start,
 * and whenever the stream so far cannot be relied on.
 */
bool tracker_begin(Tracker *tracker, Connection *connection, Catalog *catalog,
                   TrackingMethod method, bool selection_is_new, Error *error) MUST_CHECK;

/* Compares a later catalog with the state. It does nothing if the plugin reports DDL. */
bool tracker_compare(Tracker *tracker, Connection *connection, Catalog *catalog,
                     Error *error) MUST_CHECK;

/* sighting.c */

/* Takes a streamed change of a table, before the copier does. */
bool tracker_see_change(Tracker *tracker, const Event *change, Error *error) MUST_CHECK;

/* Judges the stored sightings, once the outlines have been brought up to this catalog. */
void tracker_settle_sightings(Tracker *tracker, const Catalog *catalog);

/* moved.c */

/* Call this once a table has arrived, by a change that the plugin has reported at `at`. */
void tracker_check_reported_move(Tracker *tracker, const TableChange *sent, Lsn at);

/*
 * The first comes before a catalog is compared, and adds the bare ids of some of its leaves. The
 * second comes afterwards, and marks their roots.
 */
bool tracker_find_moves(const Tracker *tracker, Connection *connection, const Catalog *catalog,
                        IdMap *leaves, Error *error) MUST_CHECK;
void tracker_mark_moves(Tracker *tracker, const Catalog *catalog, const IdMap *leaves);

/* heal.c */

/* Whether the daemon may remove dead rows by a truncate of its own. */
bool tracker_may_truncate(const Tracker *tracker);

int64_t tracker_heal_limit(const Tracker *tracker);

/* Has the table's drift decided on, after a pause if more DDL may be worth waiting for. */
void tracker_make_due(Tracker *tracker, TableState *table);

/* Takes up the drift that the state holds, and what a higher limit may now heal. */
void tracker_resume(Tracker *tracker);

/* Sets `ready` if tracker_heal() has work. */
bool tracker_check_heal(Tracker *tracker, Connection *connection, bool *ready,
                        Error *error) MUST_CHECK;
bool tracker_heal(Tracker *tracker, Connection *connection, Error *error) MUST_CHECK;

/* announce.c */

/* Whether the position is all that tracker_announce() may be waiting for. */
bool tracker_has_announcements(const Tracker *tracker);

/* Publishes the truncates and schema events that are due. Call it between transactions. */
bool tracker_announce(Tracker *tracker, Error *error) MUST_CHECK;

#endif
