/* What the state holds of one table. state.proto says what the members mean. */
#ifndef WALFERRY_POSITION_TABLE_STATE_H
#define WALFERRY_POSITION_TABLE_STATE_H

#include "event/schema.h"
#include "position/seal.h"
#include "walferry/v1/state.pb-c.h"

typedef enum Coverage { COVERAGE_UNKNOWN, COVERAGE_FOLLOWED, COVERAGE_LEFT_OUT } Coverage;

typedef struct KeyRange {
    Buffer cursor;
    Buffer end;
} KeyRange;

typedef struct Copy {
    bool pending;
    bool requested;
    bool at_first_start;
    bool joined;
    bool began_whole;
    bool truncates;
    bool spares_rows;
    uint64_t shape;
    KeyRange *ranges; /* none until a chunk has been published */
    size_t range_count;
    uint64_t rows;
} Copy;

/* All zeroes is no mark. */
typedef struct Stale {
    char *schema;
    char *table;
    char *cause;
    char *command;
    int64_t failed_at;
} Stale;

/* The numbers are those of walferry.v1.DriftStage. */
typedef enum DriftStage { DRIFT_NONE, DRIFT_DUE, DRIFT_HEALING, DRIFT_MARKED } DriftStage;

/* All zeroes is no drift. Otherwise no string of the mark is NULL. */
typedef struct Drift {
    DriftStage stage;
    bool lacks_rows;
    bool has_dead_rows;
    bool spares_rows;
    bool is_doubt;
    uint32_t file_xid;
    bool joins;
    bool overtook_copy;
    uint64_t size;
    int64_t noted_at;
    Stale mark;
} Drift;

/* Inserts a range at this place in the list. It copies the bytes. */
void copy_insert_range(Copy *copy, size_t place, Bytes cursor, Bytes end);
void copy_remove_range(Copy *copy, size_t place);

/* Each leaves all zeroes. */
void copy_clear(Copy *copy);
void stale_clear(Stale *stale);
void drift_clear(Drift *drift);

/* This is the horizon of a table that has just joined, until the copier has asked the server. */
#define HORIZON_UNKNOWN UINT64_MAX

/* The outlines stay encoded, since they are rarely read and a state can have many tables. */
typedef struct TableState {
    uint32_t id; /* first, for IdMap */
    Coverage coverage;
    uint64_t schema_hash;
    Copy copy;
    Buffer rereads;
    Lsn rereads_after;
    Stale stale;

    Buffer outline;
    Buffer fingerprint;
    uint64_t topic;
    Buffer retired_columns;
    Drift drift;
    bool was_born_empty;
    Buffer announced;
    bool is_bare;
    uint32_t news;
    Buffer sightings;
    uint32_t truncated_by;
    Buffer streamed_messages; /* an array of uint64_t */

    /* These are set only while the stored keys have not been opened. */
    Buffer sealed;
    bool seals_rereads;
    bool seals_repairs;

    /* Not stored. */
    uint32_t root_id; /* the outline's, like the next */
    bool is_outbox;
    size_t sorted_size;  /* of streamed_messages, when it was last sorted */
    uint32_t generation; /* rises when the copy is restarted or cancelled */
    uint64_t horizon;    /* Earlier xids may have changed it before it joined. 0 if none is open. */
    Lsn missing_since;   /* the end of WAL when the catalog was first seen to lack it, or 0 */
    uint64_t sighted_hash; /* of the description that was last compared with the outline */
} TableState;

/* This ends a line of `rereads` whose row is to be deleted if the table lacks it. */
#define REPAIR_LINE_END ",\"repair\":true}\n"

/* Whether keys of a repair are among those that are left to read again. */
bool rereads_have_repairs(Bytes rereads);

/* Forgets the keys that could not be opened. */
void table_state_drop_sealed(TableState *table);

void table_state_set_outline(TableState *table, const Outline *outline);

/* Returns a copy of the outline for message_free(), or NULL if there is none. */
static inline Outline *table_state_outline(const TableState *table)
{
    return outline_unpack(buffer_bytes(&table->outline));
}

static inline bool table_has_published_rows(const TableState *table)
{
    return table->schema_hash != 0 && !table->is_bare;
}

/* Returns why the table counts as stale, or NULL if it does not. A failing copy comes first. */
static inline const Stale *table_stale(const TableState *table)
{
    if (table->stale.cause != NULL)
        return &table->stale;
    return table->drift.stage != DRIFT_NONE && *table->drift.mark.command != '\0'
               ? &table->drift.mark
               : NULL;
}

/* The rest is for state.c. The table that is read into has only its id. */
void table_state_read(TableState *table, const Walferry__V1__TableState *stored);

/* Opens the table's sealed keys, if this is the key that they were sealed with. */
void table_state_unseal(TableState *table, const Seal *seal);

/* The result borrows from the table, and is for table_state_free_stored(). */
Walferry__V1__TableState *table_state_store(const TableState *table, const Seal *seal,
                                            Error *error);
void table_state_free_stored(Walferry__V1__TableState *stored);

/* Takes void so that it can be given to IdMap. */
void table_state_free(void *table);

#endif
